//! The manual's recipe, on the real Slurm that `tests/suites/slurm` starts.

use std::{fs, process::Command};

use crate::harness::*;

#[track_caller]
fn slurm(program: &str, args: &[&str]) -> Vec<String> {
    assert!(std::env::var_os("CREEL_TEST_SLURM").is_some(), "run this through tests/suites/slurm");
    let ran = Command::new(program).args(args).output().unwrap();
    assert!(ran.status.success(), "{program}: {}", String::from_utf8_lossy(&ran.stderr));
    String::from_utf8(ran.stdout).unwrap().lines().map(String::from).collect()
}

fn jobs(states: &str) -> Vec<String> {
    slurm("squeue", &["--noheader", "--format=%i", &format!("--states={states}")])
}

#[test]
#[ignore = "needs Slurm: tests/suites/slurm"]
fn an_array_survives_scancel_and_a_time_limit_on_slurm_and_leaves_nothing() {
    let gate = Gate::closed();
    let pool = r#"
        [pools.batch]
        start = ["sbatch", "--parsable", "--cpus-per-task=2", "--time=1", "node.sh"]
        stop = ["scancel", "{}"]
        cpu = 2
        memory = "2GiB"
        max-nodes = 3
        idle = "2s"
        [timing]
        node-expiry = "1d"
    "#;
    let cluster = Cluster::with_config(&format!("{}{pool}", gate.config()), 0);
    // Slurm alone is to end these jobs, so a newer one must not tell the node its time.
    let script = format!("#!/bin/sh\nunset SLURM_JOB_END_TIME\nexec {}\n", pool_node_command(""));
    fs::write(cluster.root().join("node.sh"), script).unwrap();
    let run = gate.guest(&cluster, "run --array 1-100 --retries 0", "wait then echo {}").start();

    gate.wait_for(6);
    let first = jobs("RUNNING");
    assert_eq!(first.len(), 3);
    slurm("scancel", &[&first[0]]);
    wait_until("a node in its place", || jobs("RUNNING").iter().any(|job| !first.contains(job)));
    gate.pass(30);
    wait_until("a time limit", || !jobs("TIMEOUT").is_empty());
    gate.open();

    assert_eq!(run.finish().exits(0).out(), numbered(100));
    assert!(gate.arrivals() > 100);
    cluster.wait_for_empty_pool();
    wait_until("an empty queue", || slurm("squeue", &["--noheader"]).is_empty());
    assert_eq!(cluster.json(&["nodes"]), serde_json::json!([]));
}
