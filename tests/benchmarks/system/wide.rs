//! Jobs at ten times the usual size and more.

use std::time::{Duration, Instant};

use crate::{harness::*, measure::*};

/// Memory must not grow with the tasks still to run.
pub fn million() {
    for tasks in [100_000, 1_000_000] {
        let mut cluster = warm_cluster();
        let start = Instant::now();
        let mut run = cluster.guest(&format!("run --array 1-{tasks}"), "true").start();
        let runner = cluster.node("n1").runners()[0];
        let pids = [
            run.pid(),
            cluster.managers[0].process().pid(),
            cluster.node("n1").process().pid(),
            runner,
        ];
        let mut peaks = [0.0_f64; 4];
        while !run.has_ended() {
            peaks =
                std::array::from_fn(|at| peaks[at].max(mebibytes(pids[at], "status", "RssAnon:")));
            std::thread::sleep(Duration::from_millis(20));
        }
        run.finish().exits(0);
        let [client, manager, node, runner] = peaks;
        let memory = format!(
            "client {client:.0}, manager {manager:.0}, node {node:.0}, runner {runner:.0} MiB"
        );
        report(&format!("{tasks} tasks"), format!("{:.2?}; {memory}", start.elapsed()));
    }
}

pub fn folder() {
    let cluster = warm_cluster();
    (0..50_000).for_each(|n| cluster.write(&format!("in/{}/{n}", n / 500), format!("{n:>2000}")));
    let (time, ran) = time(cluster.guest("run --input in", "cat in/99/49999"));
    assert_eq!(ran.out().trim(), "49999");
    report("an input folder of 50,000 files", format!("{time:.2?}"));
}

pub fn users() {
    let cluster = warm_cluster();
    let users = Vec::from_iter((0..50).map(|n| cluster.user(&format!("u{n}"), &[])));
    let start = Instant::now();
    let run = |user: &Workstation| {
        user.guest("run --visibility public --array 1-1000", "echo {}").start()
    };
    for run in Vec::from_iter(users.iter().map(run)) {
        assert_eq!(run.finish().exits(0).out().lines().count(), 1000);
    }
    report("50 users at once, with 1,000 tasks each", format!("{:.2?}", start.elapsed()));
}
