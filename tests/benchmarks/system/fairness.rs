//! What one tenant's load does to the others.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use creel_model::wire::admin::ListManagers;
use creel_model::wire::node::{FromNode, ToNode};
use creel_model::wire::user::{GetStatus, ListApps, ListNodes};
use creel_rpc::Calls;

use crate::harness::{wire::*, *};
use crate::measure::*;

/// More spinners than cores, of three users. Fuel stands for CPU time, since all run one loop.
pub fn shares() {
    const SPINNERS: [(&str, f64); 6] =
        [("a", 0.1), ("a", 0.1), ("a", 0.3), ("b", 0.2), ("b", 0.5), ("c", 0.8)];
    let cores = std::thread::available_parallelism().unwrap().get();
    let mut cluster = Cluster::start(0);
    cluster.add_node(
        "n1",
        &["--cpu", &(cores + 1).to_string(), "--memory", "64GiB", "--disk", "1TiB"],
    );
    let users = ["a", "b", "c"].map(|name| (name, cluster.user(name, &[])));
    users.iter().for_each(|(_, machine)| drop(machine.guest("run", "true").ok()));
    let submit = |(user, cpu): (&str, f64)| {
        let (_, machine) = users.iter().find(|(name, _)| *name == user).unwrap();
        (
            machine
                .guest(&format!("submit --cpu {cpu} --timeout 20s"), "sleep 1 then spin")
                .ok()
                .word(),
            cpu,
        )
    };
    let apps = Vec::from_iter(SPINNERS.repeat(cores.div_ceil(2)).into_iter().map(submit));

    let victim = users[0].1.guest("submit --cpu 0.001", "spin").ok().word();
    std::thread::sleep(Duration::from_secs(5));
    let start = Instant::now();
    cluster.creel(&["kill", &victim]).ok();
    cluster.creel(&["wait", &victim]).run().exits(137);
    report(
        "`creel kill`, then `wait`, of a spinner among them",
        format!("{:.0?}", start.elapsed()),
    );
    let mut beats = block_on(heartbeats(&cluster, 100));
    report("a heartbeat's round trip meanwhile", format!("{:.2?}", percentile(&mut beats, 50)));

    let fuel = |id: &str| cluster.status_when(id, |app| app["state"] == "failed")["fuel"].as_f64();
    let burnt = Vec::from_iter(apps.iter().map(|(id, cpu)| (fuel(id).unwrap(), cpu)));
    let mean = burnt.iter().map(|(fuel, _)| fuel).sum::<f64>()
        / burnt.iter().map(|(_, cpu)| *cpu).sum::<f64>();
    let errors =
        burnt.iter().map(|(fuel, cpu)| format!("{:+.1}%", (fuel / *cpu / mean - 1.0) * 100.0));
    report("each spinner's share against its vcores", Vec::from_iter(errors).join(" "));
}

/// Times `count` round trips, each after a pause.
async fn sample(count: usize, mut round_trip: impl AsyncFnMut()) -> Vec<Duration> {
    let mut times = Vec::new();
    for _ in 0..count {
        tokio::time::sleep(Duration::from_millis(5)).await;
        let start = Instant::now();
        round_trip().await;
        times.push(start.elapsed());
    }
    times
}

async fn heartbeats(cluster: &Cluster, count: usize) -> Vec<Duration> {
    let name = format!("probe{}", u32::from_ne_bytes(creel_os::random()));
    let node = FakeNode::join(&cluster.invite(&["node"]), &name, Default::default()).await;
    let mut link = node.register(&[]).await.unwrap();
    sample(count, async || {
        link.send(FromNode::Heartbeat(Default::default())).await;
        link.next(|message| matches!(message, ToNode::Clock(_)).then_some(())).await;
    })
    .await
}

/// Four users each keep 256 requests open, as fast as they are answered.
pub fn flood() {
    let cluster = warm_cluster();
    let users = Vec::from_iter((0..4).map(|n| cluster.user(&format!("u{n}"), &[])));
    let apps = Vec::from_iter(users.iter().map(|user| user.submit(&[GUEST_P2, "true"])));
    apps.iter().for_each(|app| drop(cluster.creel(&["wait", app]).ok()));
    let measure = || {
        let command = median_of(51, || time(cluster.creel(&["admin", "managers"])).0);
        block_on(async {
            let admin = connect(&cluster.profile());
            let call = async || drop(admin.call(ListManagers).await.unwrap());
            let (mut calls, mut beats) = (sample(300, call).await, heartbeats(&cluster, 300).await);
            [command, percentile(&mut calls, 50), percentile(&mut beats, 50)]
        })
    };
    let idle = measure();

    static ANSWERED: AtomicU64 = AtomicU64::new(0);
    let flood =
        tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
    for (user, app) in users.iter().zip(apps) {
        let (manager, app) =
            (flood.block_on(async { connect(&user.profile()) }), app.parse().unwrap());
        for manager in std::iter::repeat_n(manager, 256) {
            flood.spawn(async move {
                let manager = &manager;
                while manager.call(GetStatus(app)).await.is_ok()
                    && manager.call(ListApps::default()).await.is_ok()
                    && manager.call(ListNodes).await.is_ok()
                {
                    ANSWERED.fetch_add(3, Relaxed);
                }
            });
        }
    }
    std::thread::sleep(Duration::from_secs(1));
    let (start, before) = (Instant::now(), ANSWERED.load(Relaxed));
    let flooded = measure();
    let rate = (ANSWERED.load(Relaxed) - before) as f64 / start.elapsed().as_secs_f64();
    report("users' requests answered", format!("{rate:.0}/s"));
    let probes = ["`creel admin managers`", "the same call, connected", "a heartbeat's round trip"];
    for ((what, idle), flooded) in probes.iter().zip(idle).zip(flooded) {
        let ratio = flooded.div_duration_f64(idle);
        report(what, format!("{idle:.2?} idle, {flooded:.2?} flooded, {ratio:.1}x"));
    }
}
