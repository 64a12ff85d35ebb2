//! One real manager, with simulated nodes and masters on real QUIC connections.
//!
//! A master hands each grant straight to its node, which reports it started and then completed.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};
use std::{collections::HashMap, sync::Arc};

use creel_model::wire::master::{Ask, FromMaster, ToMaster};
use creel_model::wire::node::{FromNode, Launch, ToNode};
use creel_model::{Completion, End, Job, Need, NodeName, NodeVitals, Resource};
use creel_rpc::Stream;
use futures::StreamExt;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};

use crate::harness::{wire::*, *};
use crate::measure::*;

const NODES: usize = 2000;
const MASTERS: usize = 200;
/// Containers on each node.
const SLOTS: u64 = 32;
const WINDOW: Duration = Duration::from_secs(10);

static GRANTS: AtomicU64 = AtomicU64::new(0);

type Outboxes = Arc<HashMap<NodeName, UnboundedSender<FromNode>>>;

pub fn allocations() {
    let mut cluster = Cluster::start(0);
    let manager = cluster.managers[0].process().pid();
    let ticket = cluster.invite(&["node", "--uses", &NODES.to_string()]);
    block_on(async {
        // All enrol before any connects. Each socket has a large buffer that it hardly touches,
        // unless the allocator hands it an earlier socket's, which must then be zeroed.
        let (mut outboxes, mut nodes) = (HashMap::new(), Vec::new());
        for name in (0..NODES).map(|n| format!("n{n}")) {
            let (sender, outbox) = unbounded_channel();
            outboxes.insert(name.parse().unwrap(), sender.clone());
            nodes.push((FakeNode::enrol(&ticket, &name).await, sender, outbox));
        }
        let outboxes = &Arc::new(outboxes);
        let connect_node = |(credentials, sender, outbox)| async move {
            let node = FakeNode::connect(credentials, offer());
            let link = node.register(&[]).await.unwrap();
            tokio::spawn(play_node(Arc::new(node), link, sender, outbox, outboxes.clone()));
        };
        futures::stream::iter(nodes).for_each_concurrent(16, connect_node).await;

        let busy = async || {
            let (start, cpu, grants) = (Instant::now(), cpu_time(manager), GRANTS.load(Relaxed));
            tokio::time::sleep(WINDOW).await;
            let (time, grants) = (start.elapsed(), GRANTS.load(Relaxed) - grants);
            (grants as f64 / time.as_secs_f64(), (cpu_time(manager) - cpu).div_duration_f64(time))
        };
        let ((_, cores), memory) = (busy().await, mebibytes(manager, "smaps_rollup", "Pss:"));
        report("the manager with 2,000 idle nodes", format!("{memory:.0} MiB, {cores:.3} cores"));

        let admin = connect(&cluster.profile());
        futures::future::join_all((0..MASTERS).map(|_| submit_array(&admin))).await;
        tokio::time::sleep(WINDOW / 3).await;
        let (rate, cores) = busy().await;
        report("allocations for 200 masters", format!("{rate:.0}/s, on {cores:.2} cores"));
    });
}

fn offer() -> [Resource; 2] {
    let capacity = SMALL.zip(SMALL, |amount, _| amount * SLOTS);
    [capacity, Resource { millicores: Job::MASTER_MILLICORES, ..FakeNode::HOST[1] }]
}

async fn play_node(
    node: Arc<FakeNode>,
    NodeSession { stream: Stream { mut reader, mut writer }, terms }: NodeSession,
    sender: UnboundedSender<FromNode>,
    mut outbox: UnboundedReceiver<FromNode>,
    outboxes: Outboxes,
) {
    let hear = async {
        while let Ok(message) = reader.receive().await {
            if let ToNode::Launch(launch) = message {
                tokio::spawn(play_master(node.clone(), *launch, outboxes.clone()));
            }
        }
    };
    let beat = async {
        while sender.send(FromNode::Heartbeat(NodeVitals::default())).is_ok() {
            tokio::time::sleep(terms.heartbeat).await;
        }
    };
    tokio::select! {
        () = hear => {}
        () = beat => {}
        _ = writer.forward(&mut outbox) => {}
    }
}

async fn play_master(host: Arc<FakeNode>, launch: Launch, outboxes: Outboxes) {
    let mut master = host.resume(&launch.master.unwrap().token).await.unwrap();
    let need = Need { resource: SMALL, ..Need::default() };
    master.send(FromMaster::Ask(Ask { request: 1, need, wanted: 1 << 40, received: 0 })).await;
    while let Ok(message) = master.stream.reader.receive().await {
        if let ToMaster::Granted(grant) = message {
            GRANTS.fetch_add(1, Relaxed);
            let (node, done) =
                (&outboxes[&grant.node], Completion::bare(grant.container, End::Finished));
            node.send(FromNode::Started(grant.container)).ok();
            node.send(FromNode::Completed(done)).ok();
        }
    }
}
