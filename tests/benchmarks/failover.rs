//! How long after `kill -9` on the active one of three managers a new job has finished.
//!
//! Every timing is the default. An array's task runs throughout, and must not be run again.

#[path = "../e2e/harness/mod.rs"]
#[allow(dead_code, unused_imports, reason = "the end-to-end tests use the rest")]
mod harness;

use std::time::{Duration, Instant};

use self::harness::*;

const ROUNDS: usize = 20;
const TARGET: Duration = Duration::from_secs(2);

fn main() {
    let gate = Gate::closed();
    let mut cluster = Cluster::replicated(&gate.config(), 2);
    let array = gate.guest(&cluster, "run --array 1-2", "wait then echo {}").start();
    gate.wait_for(2);
    cluster.guest("run --array 1-4", "true").ok();

    let mut times = Vec::from_iter((0..ROUNDS).map(|_| fail_over(&mut cluster)));
    gate.open();
    assert_eq!(array.finish().exits(0).out(), numbered(2));
    times.sort();
    let (best, median, worst) = (times[0], times[ROUNDS / 2], times[ROUNDS - 1]);
    println!("{ROUNDS} failovers: best {best:.2?}, median {median:.2?}, worst {worst:.2?}");
    println!("tasks rerun: {}", gate.arrivals() - 2);
    assert_eq!(gate.arrivals(), 2);
    assert!(worst <= TARGET, "the target is {TARGET:?}");
}

fn fail_over(cluster: &mut Cluster) -> Duration {
    let active = cluster.active();
    let start = Instant::now();
    cluster.managers[active].kill();
    let mut run = cluster.guest("run", "echo served").start();
    while !run.has_ended() {
        std::thread::sleep(Duration::from_millis(1));
    }
    let time = start.elapsed();
    assert_eq!(run.finish().exits(0).out(), "served\n");
    cluster.managers[active].start(&[]);
    cluster.wait_for_managers(3);
    time
}
