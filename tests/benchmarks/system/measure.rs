//! Clocks, gauges and the peers' figures.

use std::time::{Duration, Instant};
use std::{fmt::Display, fs};

use rustix::process::{Pid, WaitId, WaitIdOptions, waitid};

use crate::harness::*;

pub fn report(what: &str, figure: impl Display) {
    println!("  {what:<58}{figure}");
}

/// Runs a command that must succeed, and returns the time from its start to its exit.
pub fn time(command: Creel) -> (Duration, Ran) {
    let start = Instant::now();
    let process = command.start();
    waitid(WaitId::Pid(process.pid()), WaitIdOptions::EXITED | WaitIdOptions::NOWAIT).unwrap();
    (start.elapsed(), process.finish().exits(0))
}

pub fn percentile(times: &mut [Duration], percent: usize) -> Duration {
    times.sort();
    times[times.len() * percent / 100]
}

pub fn median_of(rounds: usize, round: impl FnMut() -> Duration) -> Duration {
    percentile(&mut Vec::from_iter(std::iter::repeat_with(round).take(rounds)), 50)
}

/// The CPU time of a process's live threads.
pub fn cpu_time(pid: Pid) -> Duration {
    let threads = fs::read_dir(format!("/proc/{pid}/task")).unwrap().flatten();
    let stats =
        threads.filter_map(|thread| fs::read_to_string(thread.path().join("schedstat")).ok());
    stats.map(|stat| Duration::from_nanos(stat.split(' ').next().unwrap().parse().unwrap())).sum()
}

/// Says how `ours` compares with the best peer's `figure`, if the peers were measured.
pub fn beside_peers(figure: &str, ours: f64) -> String {
    let Some(file) = std::env::var_os("CREEL_PEERS") else { return String::new() };
    let lines = fs::read_to_string(file).unwrap();
    let peers = lines.lines().map(|line| serde_json::from_str::<serde_json::Value>(line).unwrap());
    let compared = peers.filter_map(|peer| {
        let theirs = peer[figure].as_f64()?;
        let ratio = if figure == "tasks_per_second" { ours / theirs } else { theirs / ours };
        Some((ratio, format!(", {ratio:.1}x {} at {theirs:.1}", peer["name"].as_str()?)))
    });
    compared.min_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, text)| text).unwrap_or_default()
}

/// A manager and one node of two vcores, with the test guest and the built-in master compiled.
pub fn warm_cluster() -> Cluster {
    let cluster = Cluster::start(1);
    cluster.guest("run --array 1-100", "true").ok();
    cluster
}

pub fn block_on<T>(future: impl Future<Output = T>) -> T {
    tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(future)
}
