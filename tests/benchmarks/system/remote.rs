//! Files between a client, a manager and nodes that share nothing but a network.

use std::net::Ipv4Addr;
use std::time::{Duration, Instant};
use std::{fs, io::Write};

use creel_auth::{Authority, Member};
use creel_net::{Connection, Credentials, Endpoint};
use creel_rpc::Dial;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::{harness::*, measure::*, network::*};

/// Each size of file, with its name and the number of tasks.
const SIZES: [(&str, usize, usize); 4] = [
    ("10 KB", 10_000, 10_000),
    ("100 KB", 100_000, 3000),
    ("1 MB", 1_000_000, 400),
    ("10 MB", 10_000_000, 40),
];
/// Each byte goes from the client to the manager to the node, and its result comes back.
const HOPS: usize = 4;

pub fn files() {
    apart("remote", || {
        let allowed = quic_rate() / HOPS as f64;
        report("what four hops of QUIC alone allow", format!("{:.0} MB/s", allowed / 1e6));
        let cluster = wired_cluster("", 1, "2");
        for (name, size, tasks) in SIZES {
            let rate = file_rate(&cluster, size, tasks);
            let share = 100.0 * rate * size as f64 / allowed;
            report(&format!("{name} in and out"), format!("{rate:.1}/s, {share:.0}% of that"));
        }
    });
}

pub fn distant_client() {
    apart("distant", || {
        let cluster = wired_cluster("", 1, "2");
        move_away(&cluster, Duration::from_millis(20));
        for (name, size, tasks) in SIZES {
            let rate = file_rate(&cluster, size, tasks);
            report(&format!("{name} in and out, 20 ms from the manager"), format!("{rate:.1}/s"));
        }
    });
}

/// Tasks a second, when each reads a file that the cluster has not seen and writes another.
fn file_rate(cluster: &Cluster, size: usize, tasks: usize) -> f64 {
    let mut bytes = vec![0; size];
    fastrand::fill(&mut bytes);
    let mut previous = None;
    let time = median_of(3, || {
        let round = fastrand::u64(..);
        for task in 0..tasks {
            fastrand::fill(&mut bytes[..16]);
            cluster.write(&format!("in{round}/{task}"), &bytes);
        }
        rustix::fs::sync();
        previous.take().into_iter().for_each(|round| empty_round(cluster, round));
        let out = format!("out{round}/{{/}}");
        let options = format!("run --each-file in{round}/* --output {out}");
        let (time, _) =
            time(cluster.guest(&options, &format!("cp {{}} {out} then append {out} !")));
        assert_eq!(cluster.list(&format!("out{round}")).len(), tasks);
        let last = fs::read(cluster.path(&format!("out{round}/{}", tasks - 1))).unwrap();
        assert!(last.strip_suffix(b"!") == Some(&bytes));
        previous = Some(round);
        time
    });
    previous.into_iter().for_each(|round| empty_round(cluster, round));
    tasks as f64 / time.as_secs_f64()
}

/// Frees the disk and the page cache that a round's files take on the client and the manager. The
/// client's are only emptied, since ext4 is slow to reuse inodes that were just freed.
fn empty_round(cluster: &Cluster, round: u64) {
    cluster.creel(&["rm", &cluster.newest_app()]).ok();
    for folder in [format!("in{round}"), format!("out{round}")] {
        for file in files_under(&cluster.path(&folder)) {
            fs::File::create(file).unwrap();
        }
    }
    let blobs = cluster.managers[0].dir.join("blobs");
    let size = |file: &std::path::PathBuf| file.metadata().map_or(0, |file| file.len());
    wait_until("the blobs to go", || files_under(&blobs).iter().map(size).sum::<u64>() < 10 << 20);
}

/// The bytes a second that one connection for each hop carries, all at once and with nothing else to
/// do, between Creel's own endpoints.
fn quic_rate() -> f64 {
    const MEBIBYTES: usize = 512;
    let life = Duration::from_secs(3600);
    let credentials =
        Credentials::issue(&Authority::generate(), &Member::Manager, vec![], life).unwrap();
    let discard = async |connection: Connection| {
        let mut buffer = vec![0; 1 << 20];
        while let Some(mut stream) = connection.accept().await {
            while stream.reader.read(&mut buffer).await.unwrap() > 0 {}
            stream.writer.reply(()).await.unwrap();
        }
    };
    let hop = move |credentials: Credentials| async move {
        let socket = creel_net::bind((Ipv4Addr::LOCALHOST, 0).into()).unwrap();
        let address = socket.local_addr().unwrap().to_string();
        let server = Endpoint::server(&credentials, socket).unwrap();
        tokio::spawn(async move { server.accept(discard).await });
        let client = Endpoint::client(&credentials).unwrap();
        let connection = client.connect(&address, &Member::Manager).await.unwrap();
        let creel_rpc::Stream { mut reader, mut writer } = connection.dial().await.unwrap();
        let mebibyte = vec![1; 1 << 20];
        for _ in 0..MEBIBYTES {
            writer.raw().write_all(&mebibyte).await.unwrap();
        }
        drop(writer);
        reader.reply::<()>().await.unwrap();
    };
    let time = median_of(3, || {
        let (runtime, start) = (tokio::runtime::Runtime::new().unwrap(), Instant::now());
        let hops = (0..HOPS).map(|_| runtime.spawn(hop(credentials.clone())));
        runtime.block_on(futures::future::try_join_all(hops)).unwrap();
        start.elapsed()
    });
    ((HOPS * MEBIBYTES) << 20) as f64 / time.as_secs_f64()
}

/// This needs 20 GB of disk.
pub fn spread() {
    const NODES: usize = 8;
    const MEGABYTES: u32 = 2000;
    apart("spread", || {
        let cluster = wired_cluster("", NODES, "1");
        let mut file = fs::File::create(cluster.path("big")).unwrap();
        (0..MEGABYTES).for_each(|n| file.write_all(&n.to_le_bytes().repeat(250_000)).unwrap());
        rustix::fs::sync();

        let sent_before = sent_by_manager();
        let command = format!("run --array 1-{NODES} --input big");
        let (time, _) = time(cluster.guest(&command, "inode big then true"));
        let size = u64::from(MEGABYTES) * 1_000_000;
        for node in cluster.nodes.values() {
            let is_copy =
                |path: &std::path::PathBuf| path.metadata().is_ok_and(|it| it.len() == size);
            assert!(files_under(&node.dir).iter().any(is_copy));
        }
        let times = (sent_by_manager() - sent_before) as f64 / size as f64;
        let figure = format!("{time:.1?}; the manager sent {times:.2} times its size");
        report("a 2 GB input, from client to tasks on 8 nodes", figure);
    });
}
