//! Nodes on demand. The scheduler's and the simulation's tests have the decisions themselves.

use std::fs;

use rustix::process::{Pid, Signal, kill_process};
use serde_json::json;

use crate::harness::*;

fn why(machine: &Workstation, id: &str) -> String {
    machine.creel(&["why", id]).ok().out().into()
}

#[test]
fn an_array_brings_up_the_nodes_that_it_can_use_and_they_leave_after_it() {
    let gate = Gate::closed();
    let pool = local_pool("cpu = 2\nmemory = '1GiB'\nlabels = ['spot']\nmax-nodes = 3", "");
    let mut cluster = Cluster::with_config(&format!("{}{pool}", gate.config()), 0);
    let run = gate.guest(&cluster, "run --array 1-20", "wait then echo {}").start();
    gate.wait_for(6);
    let node = &cluster.json(&["nodes"])[0];
    assert_eq!((&node["pool"], &node["labels"]), (&json!("local"), &json!(["spot"])));
    assert_eq!(node["capacity"]["memory"], 1 << 30);
    assert!(why(&cluster, &cluster.newest_app()).contains("pool local is at its `max-nodes` of 3"));
    assert!(cluster.creel(&["pools"]).ok().out().contains("local  3/3"));
    let http = Http::to(&mut cluster.managers[0]).by(&cluster);
    http.get("/metrics").says("creel_pool_nodes{pool=\"local\"} 3");
    assert_eq!(http.get("/api/v1/pools").json()[0], cluster.pool());

    gate.open();
    assert_eq!(run.finish().exits(0).out(), numbered(20));
    cluster.wait_for_empty_pool();
    assert_eq!((cluster.pool_processes().len(), &cluster.pool()["failures"]), (3, &json!(0)));
}

#[test]
fn work_that_only_a_pool_could_hold_waits_for_it_and_other_work_starts_nothing() {
    let pool = local_pool("cpu = 4\nlabels = ['big']\nmax-nodes = 2", "");
    let cluster = Cluster::with_config(&format!("[nodes]\ninclude = ['n1']\n{pool}"), 1);
    cluster.guest("run", "true").ok();
    cluster.guest("run --cpu 5", "true").run().exits(125).says("can never fit");
    assert_eq!(cluster.pool_processes(), []);
    assert_eq!(cluster.guest("run --cpu 4 --require big", "echo here").ok().out(), "here\n");
    // The pool does not say how much memory its nodes have, so that shows only once one is up.
    cluster.guest("run --memory 900TiB", "true").run().exits(125).says("can never fit");
    cluster.wait_for_empty_pool();
}

#[test]
fn a_failing_start_is_retried_and_only_administrators_see_what_it_printed() {
    let start = "echo >>tries; echo account secret, $CREEL_TICKET >&2; exit 3";
    let settings = "cpu = 1\nmax-nodes = 1";
    let failing = format!("[pools.local]\nstart = ['sh', '-c', '{start}']\n{settings}");
    let mut cluster = Cluster::with_config(&failing, 0);
    let ana = cluster.user("ana", &[]);
    let id = ana.guest("submit", "true").ok().word();
    wait_until("a second failure", || cluster.pool()["failures"].as_u64() >= Some(2));
    let error = "`start` failed (exit status: 3)";
    assert_eq!(
        cluster.pool()["last_error"]["message"],
        format!("{error}: account secret, (the ticket)")
    );
    assert_eq!(ana.json(&["pools"])[0]["last_error"]["message"], error);
    let told =
        eventually("the pause", || Some(why(&ana, &id)).filter(|it| it.contains("tries again")));
    assert!(told.contains(error) && !told.contains("secret"), "{told}");
    let log = cluster.managers[0].process().stderr();
    assert!(log.contains("account secret") && !log.contains("creel-ticket-"), "{log}");

    cluster.write_config(&local_pool(settings, ""));
    cluster.creel(&["admin", "reload"]).ok();
    ana.creel(&["wait", &id]).ok();
    cluster.wait_for_empty_pool();
}

#[test]
fn a_start_that_hangs_is_killed_with_its_children() {
    let start = "sleep 999 & echo $! >child.tmp; mv child.tmp child; wait";
    let pool = format!("[pools.p]\nstart = ['sh', '-c', '{start}']\ncpu = 1\nmax-nodes = 1\n");
    let cluster = Cluster::with_config(&format!("{pool}start-timeout = '2s'"), 0);
    let id = cluster.guest("submit", "true").ok().word();
    let child = eventually("the start", || fs::read_to_string(cluster.root().join("child")).ok());
    cluster.creel(&["kill", &id]).ok();
    wait_until("its end", || !is_running(Pid::from_raw(child.trim().parse().unwrap()).unwrap()));
    assert!(cluster.creel(&["pools"]).ok().out().contains("`start-timeout`"));
}

#[test]
fn a_node_may_run_in_the_foreground_of_its_start() {
    let start = format!("exec {}", pool_node_command(""));
    let pool =
        format!("[pools.p]\nstart = ['sh', '-c', '{start}']\ncpu = 1\nmax-nodes = 1\nidle = '1s'");
    let cluster = Cluster::with_config(&pool, 0);
    cluster.guest("run", "true").ok();
    wait_until("the folder to go", || {
        fs::read_dir(cluster.root().join("nodes")).unwrap().count() == 0
    });
    cluster.wait_for_empty_pool();
    assert_eq!(cluster.pool()["failures"], 0);
}

/// A pool whose `start` only saves its ticket, and whose `stop` notes its argument.
const MANUAL_POOL: &str = r#"
[pools.p]
start = ["sh", "-c", "echo $CREEL_TICKET >$$; mv $$ $CREEL_NODE; echo job-of-$CREEL_NODE"]
stop = ["sh", "-c", 'echo "$0" >>stopped', "{}"]
cpu = 1
max-nodes = 2
idle = "1s"
"#;

fn ticket_of(cluster: &Cluster, node: &str) -> String {
    eventually("a ticket", || fs::read_to_string(cluster.root().join(node)).ok()).trim().into()
}

#[test]
fn a_ticket_works_once_for_its_own_node_and_not_after_its_start_is_cancelled() {
    let cluster = Cluster::with_config(MANUAL_POOL, 0);
    let ids = [(); 2].map(|()| cluster.guest("submit", "sleep").ok().word());
    let [first, second] = ["p-1", "p-2"].map(|node| ticket_of(&cluster, node));
    assert!(
        why(&cluster, &ids[0]).contains("2 nodes have been asked for from pool p, the first at 2")
    );
    let node = |ticket: &str, more: &[&str]| {
        cluster.creel(&["node", "--dir", "elsewhere"]).args(more).env("CREEL_TICKET", ticket)
    };
    node(&first, &["--name", "other"]).run().exits(125).says("for node p-1");
    node(&first, &["--cpu", "0.5"]).run().exits(125).says("less than the `cpu`");
    let mut daemon = Daemon::new("node", cluster.root().join("nodes"), &[]);
    daemon.env.push(("CREEL_TICKET".into(), first.clone()));
    daemon.start(&[]);
    node(&first, &[]).run().exits(125).says("has been used");

    ids.iter().for_each(|id| _ = cluster.creel(&["kill", id]).ok());
    daemon.ended().exits(0);
    cluster.wait_for_empty_pool();
    node(&second, &[]).run().exits(125).says("withdrawn");
    let stopped = fs::read_to_string(cluster.root().join("stopped")).unwrap();
    let mut stopped = Vec::from_iter(stopped.lines());
    stopped.sort_unstable();
    assert_eq!(stopped, ["job-of-p-1", "job-of-p-2"]);
}

#[test]
fn an_administrator_cancels_a_start_and_a_pool_with_no_nodes_to_give_keeps_work_waiting() {
    let cluster = Cluster::with_config(MANUAL_POOL, 0);
    let id = cluster.guest("submit", "true").ok().word();
    ticket_of(&cluster, "p-1");
    cluster.write_config(&MANUAL_POOL.replace("max-nodes = 2", "max-nodes = 0"));
    cluster.creel(&["admin", "reload"]).ok();
    cluster.creel(&["admin", "revoke", "node", "p-1"]).ok();
    cluster.wait_for_empty_pool();
    assert!(why(&cluster, &id).contains("`max-nodes` of 0"));
}

#[test]
fn the_next_manager_counts_a_pending_start_and_stops_it() {
    let mut cluster = Cluster::replicated(MANUAL_POOL, 0);
    let id = cluster.guest("submit", "true").ok().word();
    ticket_of(&cluster, "p-1");
    // With a second start, the first one's `start` has long ended and its handle is stored.
    let other = cluster.guest("submit", "true").ok().word();
    ticket_of(&cluster, "p-2");
    let active = cluster.active();
    cluster.managers[active].kill();
    cluster.listed_managers();
    assert_eq!(cluster.pool()["pending"].as_array().unwrap().len(), 2);
    [id, other].iter().for_each(|id| _ = cluster.creel(&["kill", id]).ok());
    let stopped = || fs::read_to_string(cluster.root().join("stopped")).unwrap_or_default();
    wait_until("the first to be stopped", || stopped().contains("job-of-p-1"));
    assert!(!cluster.root().join("p-3").exists());
}

#[test]
fn a_restart_of_the_manager_disturbs_no_node() {
    let gate = Gate::closed();
    let pool = local_pool("cpu = 1\nmax-nodes = 5", "");
    let mut cluster = Cluster::with_config(&format!("{}{pool}", gate.config()), 0);
    let run = gate.guest(&cluster, "run --array 1-2", "wait then echo {}").start();
    gate.wait_for(2);
    cluster.managers[0].kill();
    cluster.managers[0].start(&[]);
    gate.open();
    assert_eq!(run.finish().exits(0).out(), numbered(2));
    cluster.wait_for_empty_pool();
    assert_eq!((gate.arrivals(), cluster.pool_processes().len()), (2, 2));
}

/// Nodes never expire here, and five crashes would fail the task.
#[test]
fn sigterm_moves_a_task_at_once_and_counts_for_nothing() {
    let gate = Gate::closed();
    let pool = local_pool("cpu = 1\nmax-nodes = 1", "");
    let config = format!("{}{pool}[timing]\nnode-expiry = '1d'", gate.config());
    let cluster = Cluster::with_config(&config, 0);
    let run = gate.guest(&cluster, "run --retries 0", "wait then echo done").start();
    for round in 1..=6 {
        wait_until("the task to start", || gate.arrivals() >= round);
        gate.wait_for(1);
        cluster.terminate_pool_nodes();
    }
    gate.open();
    assert_eq!(run.finish().exits(0).out(), "done\n");
    cluster.wait_for_empty_pool();
}

/// `scancel` signals every process of a job, and a runner may die before its node has heard.
#[test]
fn sigterm_to_a_runner_alone_counts_for_nothing() {
    let gate = Gate::closed();
    let mut cluster = Cluster::with_config(&gate.config(), 1);
    let run = gate.guest(&cluster, "run --retries 0", "wait then echo done").start();
    for round in 1..=6 {
        wait_until("the task to start", || gate.arrivals() >= round);
        for runner in cluster.node("n1").runners() {
            kill_process(runner, Signal::TERM).unwrap();
        }
    }
    gate.open();
    assert_eq!(run.finish().exits(0).out(), "done\n");
}

#[test]
fn a_master_keeps_its_own_node_and_no_other() {
    let gate = Gate::closed();
    let pool = local_pool("cpu = 1\nlabels = ['x']\nmax-nodes = 3", "");
    let cluster = Cluster::with_config(&format!("{}{pool}", gate.config()), 0);
    let run = gate.guest(&cluster, "run --array 1-3", "wait then echo {}").start();
    gate.wait_for(3);
    let (id, last) = (cluster.newest_app(), gate.detain());
    gate.open();
    // What stays is the master's node and the last task's, which may be the same.
    wait_until("an idle node to leave", || cluster.pool()["nodes"].as_array().unwrap().len() < 3);
    assert_eq!(cluster.json(&["status", &id])["attempts"], 1);
    drop(last);
    assert_eq!((run.finish().exits(0).out(), gate.arrivals()), (&*numbered(3), 3));
}

#[test]
fn a_drained_node_is_replaced_even_if_a_master_is_on_it() {
    let gate = Gate::closed();
    let pool = local_pool("cpu = 1\nmax-nodes = 1", "");
    let cluster = Cluster::with_config(&format!("{}{pool}", gate.config()), 0);
    let run = gate.guest(&cluster, "run --array 1-300", "wait then echo {}").start();
    gate.wait_for(1);
    cluster.creel(&["admin", "drain", "local-1"]).ok();
    wait_until("the next node", || {
        gate.pass(1);
        cluster.pool()["nodes"] == json!(["local-2"])
    });
    gate.open();
    assert_eq!(run.finish().exits(0).out(), numbered(300));
}

#[test]
fn a_pools_mistakes_are_named_with_their_lines() {
    let cluster = Cluster::start(0);
    for (pool, error) in [
        ("start = []\ncpu = 1\nmax-nodes = 1", "`start` is empty"),
        ("start = ['x']\ncpu = 1", "max-nodes"),
        ("start = ['x']\ncpu = 0\nmax-nodes = 1", "line 3"),
        ("start = ['x']\ncpu = 1\nmax_nodes = 1", "did you mean `max-nodes`"),
    ] {
        cluster.write_config(&format!("[pools.p]\n{pool}"));
        cluster.creel(&["admin", "reload"]).run().exits(125).says(error);
    }
}
