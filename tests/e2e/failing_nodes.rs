//! Nodes that fall silent, fall ill, or are taken out of service.

use std::{fs, os::unix::fs::PermissionsExt};

use creel_model::wire::{node::FromNode, node::ToNode, user::Submit};
use creel_model::{Acl, Job, bounds};
use creel_rpc::Calls;

use crate::harness::{wire::*, *};

const SHORT_EXPIRY: &str = "[timing]\nnode-expiry = \"4s\"\n";

/// The node on which a new program runs.
#[track_caller]
fn where_work_goes(cluster: &Cluster) -> String {
    let id = cluster.guest("submit", "true").ok().word();
    cluster.creel(&["wait", &id]).ok();
    cluster.json(&["tasks", &id])[0]["node"].as_str().unwrap().into()
}

/// Submits a program, and waits until `creel why` gives `reason` for its waiting.
#[track_caller]
fn held_back(cluster: &Cluster, reason: &str) -> String {
    let id = cluster.guest("submit", "true").ok().word();
    wait_until(reason, || cluster.creel(&["why", &id]).ok().out().contains(reason));
    assert_eq!(cluster.json(&["status", &id])["state"], "accepted");
    id
}

#[test]
fn the_work_of_a_machine_that_fails_moves_and_the_machine_can_rejoin() {
    let gate = Gate::closed();
    let mut cluster = Cluster::with_config(&(gate.config() + SHORT_EXPIRY), 2);
    let run = gate.guest(&cluster, "run --array 1-8", "wait then echo {}").start();
    gate.wait_for(4);
    let hosting = cluster.node_of(&cluster.newest_app());
    cluster.node(&hosting).power_off();
    gate.open();
    cluster.wait_for_node(&hosting, "lost");
    assert_eq!(run.finish().exits(0).out(), numbered(8));
    cluster.node(&hosting).start(&[]);
    cluster.wait_for_node(&hosting, "running");
}

#[test]
fn a_lost_node_that_wakes_ends_the_tasks_that_have_moved() {
    let gate = Gate::closed();
    let mut cluster = Cluster::with_config(&(gate.config() + SHORT_EXPIRY), 2);
    let run = gate.guest(&cluster, "run", "echo once then wait").start();
    gate.wait_for(1);
    let first = cluster.node_of(&cluster.newest_app());
    cluster.node(&first).process().signal(Signal::STOP);
    gate.wait_for(2);
    cluster.wait_for_node(&first, "lost");
    cluster.node(&first).process().signal(Signal::CONT);
    gate.wait_for(1);
    cluster.wait_for_node(&first, "running");
    gate.open();
    assert_eq!(run.finish().exits(0).out(), "once\n");
}

#[test]
fn a_node_that_is_interrupted_hands_its_work_back_at_once() {
    let gate = Gate::closed();
    let mut cluster = Cluster::with_config(&(gate.config() + "[timing]\nnode-expiry = \"1h\""), 2);
    let run = gate.guest(&cluster, "run", "wait then echo done").start();
    gate.wait_for(1);
    let first = cluster.node_of(&cluster.newest_app());
    cluster.node(&first).stop(Signal::INT).exits(0);
    gate.open();
    assert_eq!((run.finish().exits(0).out(), gate.arrivals()), ("done\n", 2));
}

#[test]
fn a_stranger_at_the_managers_address_ends_no_task() {
    let gate = Gate::closed();
    let mut cluster = Cluster::with_config(&gate.config(), 1);
    let id = gate.guest(&cluster, "submit", "wait").ok().word();
    gate.wait_for(1);
    cluster.managers[0].stop(Signal::TERM);
    let address = cluster.managers[0].last_address();
    let mut mistake = Daemon::new("manager", cluster.path("wrong-dir"), &["--listen", &address]);
    mistake.start(&[]);
    cluster.node("n1").process().wait_for("is not part of this cluster");
    drop(mistake);
    cluster.managers[0].start(&[]);
    gate.open();
    cluster.creel(&["wait", &id]).ok();
    assert_eq!(gate.arrivals(), 1);
}

#[test]
fn a_node_takes_no_work_while_its_health_script_fails() {
    let mut cluster = Cluster::with_config(SHORT_EXPIRY, 0);
    let (script, fault) = (cluster.path("check"), cluster.path("fault"));
    cluster.write("fault", "ERROR the fan has stopped");
    cluster.write("check", format!("#!/bin/sh\ncat {}\n", fault.display()));
    fs::set_permissions(&script, PermissionsExt::from_mode(0o755)).unwrap();
    cluster.add_node("n1", &["--health-script", script.to_str().unwrap()]);
    let shows = |why: &str| {
        wait_until(why, || cluster.creel(&["nodes"]).ok().out().contains(why));
        cluster.wait_for_node("n1", "unhealthy");
    };
    shows("the fan has stopped");
    let id = held_back(&cluster, "the fan has stopped");
    fs::remove_file(&fault).unwrap();
    shows("its health script failed: cat");
    cluster.write("fault", "all is well");
    cluster.creel(&["wait", &id]).ok();
}

#[test]
fn a_node_takes_no_work_before_its_first_health_check() {
    let mut cluster = Cluster::start(0);
    let (id, script) = (cluster.submit(&[GUEST_P2, "sleep"]), cluster.path("check"));
    cluster.write("check", "#!/bin/sh\nsleep 0.3\necho ERROR slow to find\n");
    fs::set_permissions(&script, PermissionsExt::from_mode(0o755)).unwrap();
    cluster.add_node("n1", &["--health-script", script.to_str().unwrap()]);
    cluster.wait_for_node("n1", "unhealthy");
    assert_eq!(cluster.json(&["status", &id])["state"], "accepted");
}

#[test]
fn a_node_that_is_short_of_disk_is_unhealthy_from_its_start() {
    let mut cluster = Cluster::start(0);
    let early = cluster.guest("submit", "true").ok().word();
    cluster.add_node("n1", &["--min-free-disk", "1000TiB"]);
    assert_eq!(cluster.json(&["nodes"])[0]["state"], "unhealthy");
    held_back(&cluster, "below the threshold");
    assert_eq!(cluster.json(&["status", &early])["attempts"], 0);
}

#[test]
fn a_node_that_keeps_failing_tasks_is_avoided() {
    let mut cluster = Cluster::start(2);
    // No runner can start without a folder.
    fs::write(cluster.node("n1").dir.join("users"), "").unwrap();
    assert_eq!(cluster.guest("run --array 1-200", "echo {}").ok().out(), numbered(200));
    assert_eq!(where_work_goes(&cluster), "n2");
}

#[test]
fn a_reload_applies_the_lists_of_nodes_and_of_administrators() {
    let cluster = Cluster::start(2);
    let alice = cluster.user("alice", &["--group", "ops"]);
    alice.creel(&["admin", "reload"]).run().exits(125).says("administrators");

    cluster.write_config("administrators = [\"@ops\"]\n[nodes]\nexclude = [\"n1\"]");
    cluster.creel(&["admin", "reload"]).ok();
    cluster.wait_for_node("n1", "decommissioned");
    assert_eq!(where_work_goes(&cluster), "n2");
    alice.creel(&["admin", "readmit", "n1"]).run().exits(125).says("`[nodes]`");

    cluster.write_config("[nodes]\ninclude = [\"n1\"]");
    alice.creel(&["admin", "reload"]).ok();
    cluster.wait_for_node("n2", "decommissioned");
    assert_eq!(where_work_goes(&cluster), "n1");
    alice.creel(&["admin", "reload"]).run().exits(125).says("administrators");
}

#[test]
fn a_draining_node_finishes_its_tasks_and_stays_out_until_readmitted() {
    let gate = Gate::closed();
    let mut cluster = Cluster::with_config(&gate.config(), 1);
    let run = gate.guest(&cluster, "run", "wait").start();
    gate.wait_for(1);
    let mut drain = cluster.creel(&["admin", "drain", "n1", "--wait"]).start();
    cluster.wait_for_node("n1", "draining");
    let id = held_back(&cluster, "draining");
    cluster.managers[0].kill();
    cluster.managers[0].start(&[]);
    cluster.wait_for_node("n1", "draining");
    assert!(!drain.has_ended());

    gate.open();
    drain.finish().exits(0);
    run.finish().exits(0);
    cluster.node("n1").kill();
    cluster.node("n1").start(&[]);
    cluster.wait_for_node("n1", "decommissioned");
    cluster.creel(&["admin", "readmit", "n1"]).ok();
    cluster.creel(&["wait", &id]).ok();
    assert_eq!(gate.arrivals(), 1);
}

#[test]
fn an_array_leaves_a_draining_node_without_rerunning_a_task() {
    let gate = Gate::closed();
    let cluster = Cluster::with_config(&gate.config(), 2);
    let run = gate.guest(&cluster, "run --array 1-40", "wait then echo {}").start();
    gate.wait_for(4);
    let other = if cluster.node_of(&cluster.newest_app()) == "n1" { "n2" } else { "n1" };
    let mut drain = cluster.creel(&["admin", "drain", other, "--wait"]).start();
    cluster.wait_for_node(other, "draining");
    wait_until("the drain", || {
        assert!(gate.arrivals() < 30, "the node is still being given tasks");
        gate.pass(1);
        cluster.json(&["nodes"]);
        drain.has_ended() || cluster.json(&["nodes"]).to_string().contains("decommissioned")
    });
    gate.open();
    assert_eq!((run.finish().exits(0).out(), gate.arrivals()), (&*numbered(40), 40));
}

#[test]
fn the_tasks_of_an_excluded_node_end_and_run_elsewhere() {
    let gate = Gate::closed();
    let cluster = Cluster::with_config(&gate.config(), 2);
    let id = gate.guest(&cluster, "submit", "wait").ok().word();
    gate.wait_for(1);
    let first = cluster.node_of(&id);
    cluster.creel(&["admin", "exclude", &first]).ok();
    wait_until("the rerun", || gate.arrivals() == 2);
    gate.wait_for(1);
    assert_ne!(cluster.node_of(&id), first);
    cluster.creel(&["admin", "exclude", "n3"]).run().exits(125).says("there is no node n3");
}

#[test]
fn an_application_is_retried_while_a_silent_node_holds_its_last_attempt() {
    let mut cluster = Cluster::start(1);
    let mut run = cluster.guest("run", "warn started then sleep").start();
    run.wait_for("started");
    let id = cluster.newest_app();
    cluster.node("n1").process().signal(Signal::STOP);
    cluster.creel(&["kill", &id]).ok();
    cluster.add_node("n2", &[]);
    let _retry = cluster.creel(&["retry", &id]).start();
    cluster.status_when(&id, |status| status["node"] == "n2");
}

#[test]
fn a_lost_node_may_rewrite_more_records_than_one_commit_holds() {
    const APPS: usize = 540;
    let cluster = Cluster::with_config("timing.node-expiry = '10m'", 0);
    let ticket = cluster.invite(&["node"]);
    let names = (0..bounds::LIST_ENTRIES).map(|number| format!("u{number:063}").parse().unwrap());
    let acl = Acl(names.collect());
    let job = Job { view: acl.clone(), modify: acl, ..empty_array() };
    in_time(async {
        let manager = connect(&cluster.profile());
        for key in 0..APPS as u128 {
            manager
                .call(Submit { key: key.into(), job: job.clone(), blobs: Vec::new() })
                .await
                .unwrap();
        }
        let node = FakeNode::join(&ticket, "n1", FakeNode::HOST).await;
        let mut session = node.register(&[]).await.unwrap();
        for _ in 0..APPS {
            session.next_launch().await;
        }
        session.send(FromNode::Leaving).await;
        while let Ok(Some(_)) = session.stream.reader.next::<ToNode>().await {}
    });
    cluster.wait_for_node("n1", "lost");
    let newest = cluster.json(&["ls"]).get(0).cloned().unwrap();
    assert!(newest["attempts"] == 1 && newest["node"].is_null());
}
