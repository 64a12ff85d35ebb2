//! Nodes that have only so long to run.

use std::time::{SystemTime, UNIX_EPOCH};

use crate::harness::*;

/// Waits until the first node by name has less than this left of its time.
fn wait_until_left(cluster: &Cluster, seconds: u64) {
    let ends = cluster.json(&["nodes"])[0]["ends"].clone();
    let ends = humantime::parse_rfc3339(ends.as_str().unwrap()).unwrap();
    let left = || ends.duration_since(SystemTime::now()).unwrap().as_secs();
    wait_until("the time to be too short", || left() < seconds);
}

#[test]
fn a_node_takes_no_task_whose_timeout_would_outlast_it() {
    let mut cluster = Cluster::start(0);
    let in_an_hour = SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_secs() + 3600;
    let mut node = Daemon::new("node", cluster.root().join("brief"), &["--name", "brief"]);
    node.env.push(("SLURM_JOB_END_TIME".into(), in_an_hour.to_string()));
    node.start(&["--join", &cluster.invite(&["node"])]);
    cluster.guest("run --array 1-2 --timeout 30m", "true").ok();
    let ids = ["submit --timeout 2h", "submit --array 1-2 --timeout 2h"]
        .map(|options| cluster.guest(options, "true {}").ok().word());
    for id in &ids {
        assert!(cluster.creel(&["why", id]).ok().out().contains("a task may take 2h"));
    }
    cluster.add_node("lasting", &["--time-limit", "3h"]);
    for id in &ids {
        cluster.creel(&["wait", id]).ok();
        assert_eq!(cluster.json(&["tasks", id])[0]["node"], "lasting");
    }
}

/// The container is granted while the timeout fits, and its second task comes when it does not.
#[test]
fn a_container_starts_no_task_once_too_little_time_is_left() {
    let gate = Gate::closed();
    let mut cluster = Cluster::with_config(&gate.config(), 0);
    // This node compiles the programs, so that the next one starts its first task at once.
    cluster.add_node("n1", &[]);
    cluster.guest("run --array 1", "true").ok();
    cluster.creel(&["admin", "exclude", "n1"]).ok();
    // Of a limit of an hour, 59m 30s are for tasks, which leaves 20s in which one of these may start.
    cluster.add_node("brief", &["--cpu", "1", "--time-limit", "1h"]);
    let id =
        gate.guest(&cluster, "submit --array 1-2 --timeout 3550s", "wait then true {}").ok().word();
    gate.wait_for(1);
    wait_until_left(&cluster, 3548);
    gate.open();
    cluster.status_when(&id, |status| status["tasks"]["succeeded"] == 1);
    wait_until("the second task to wait", || {
        let why = cluster.creel(&["why", &id]).ok();
        why.out().contains("less time left") && !why.out().contains("running longest")
    });
    assert_eq!(gate.arrivals(), 1);
}

#[test]
fn a_node_drains_and_exits_in_time_and_its_task_runs_elsewhere() {
    let gate = Gate::closed();
    let mut cluster = Cluster::with_config(&gate.config(), 0);
    let run = gate.guest(&cluster, "run --retries 0", "wait then echo done").start();
    let id = cluster.newest_app();
    cluster.add_node("brief", &["--time-limit", "24s"]);
    assert_eq!(cluster.node_of(&id), "brief");
    let reason = || cluster.json(&["nodes"])[0]["reason"].as_str().map(String::from);
    assert!(eventually("the drain", reason).contains("time limit"));
    cluster.node("brief").ended().exits(0);
    assert_eq!(cluster.node("brief").runners(), []);
    cluster.add_node("n1", &[]);
    gate.open();
    assert_eq!(run.finish().exits(0).out(), "done\n");
}

#[test]
fn a_task_that_no_node_of_a_pool_lasts_for_fails_and_starts_no_more_of_them() {
    let pool = local_pool("cpu = 1\nmax-nodes = 1", "--time-limit 20s");
    let cluster = Cluster::with_config(&pool, 0);
    for options in ["run --timeout 1h", "run"] {
        cluster.guest(options, "sleep").run().exits(125).says("nodes that suit it can give");
    }
    cluster.wait_for_empty_pool();
}

/// The first task leaves its node too little time for the second, and the pool has room for no other.
#[test]
fn a_master_gives_up_a_node_that_its_tasks_have_no_time_on() {
    let gate = Gate::closed();
    let pool = local_pool("cpu = 1\nmax-nodes = 1", "--time-limit 1h");
    let cluster = Cluster::with_config(&format!("{}{pool}", gate.config()), 0);
    let run = gate.guest(&cluster, "run --array 1-2 --timeout 3535s", "wait then echo {}").start();
    gate.wait_for(1);
    wait_until_left(&cluster, 3533);
    gate.open();
    assert_eq!(run.finish().exits(0).out(), numbered(2));
    cluster.wait_for_empty_pool();
}
