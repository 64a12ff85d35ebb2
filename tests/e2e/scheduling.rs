//! Sharing a cluster: queues, limits, priorities, preemption and reasons for waiting.

use crate::harness::*;

/// Submits the test guest, and returns the application's id.
#[track_caller]
fn submit(machine: &Workstation, options: &str, script: &str) -> String {
    machine.guest(&format!("submit {options}"), script).ok().word()
}

#[track_caller]
fn wait_running(machine: &Workstation, id: &str, tasks: u64) {
    machine.status_when(id, |status| status["tasks"]["running"] == tasks);
}

/// Starts a program that never ends.
#[track_caller]
fn occupy(machine: &Workstation, options: &str) -> String {
    let id = submit(machine, options, "sleep");
    machine.status_when(&id, |status| status["state"] == "running");
    id
}

#[track_caller]
fn wait_for_reason(machine: &Workstation, id: &str, reason: &str) {
    wait_until(reason, || machine.creel(&["why", id]).ok().out().contains(reason));
}

fn reload(cluster: &Cluster, config: &str) -> Ran {
    cluster.write_config(config);
    cluster.creel(&["admin", "reload"]).run()
}

#[test]
fn a_reload_changes_a_limit_under_running_work_and_a_bad_one_changes_nothing() {
    let cluster = Cluster::with_config("[queues.etl]\nlimit = { cpu = 1 }", 1);
    let array = submit(&cluster, "--queue etl --array 1-3", "sleep then echo {}");
    wait_running(&cluster, &array, 1);
    wait_for_reason(&cluster, &array, "queue etl is at its limit, 1 of 1 vcore");

    reload(&cluster, "[queues.web]\n[queues.etl]\nlimt = '100%'").exits(125).says("line 3");
    let queues = cluster.json(&["queues"]);
    assert_eq!(queues.as_array().unwrap().len(), 1);
    assert_eq!(queues[0]["limit"]["millicores"], 1000);

    reload(&cluster, "[queues.web]\n[queues.etl]").exits(0);
    wait_running(&cluster, &array, 2);
    assert!(cluster.creel(&["queues"]).ok().out().contains("web"));
}

#[test]
fn a_stopped_queue_stays_stopped_drains_and_is_then_removed() {
    let mut cluster = Cluster::with_config("[queues.old]\n[queues.new]", 1);
    let last = occupy(&cluster, "--queue old");
    cluster.creel(&["admin", "queue", "stop", "old"]).ok();
    cluster.managers[0].kill();
    cluster.managers[0].start(&[]);
    cluster.guest("run --queue old", "true").run().exits(125).says("stopped");
    reload(&cluster, "[queues.new]").exits(125).says("while it has applications");

    cluster.creel(&["kill", &last]).ok();
    wait_until("the queue to drain", || reload(&cluster, "[queues.new]").code == 0);
    cluster.guest("run --queue old", "true").run().exits(125).says("no queue old");
}

#[test]
fn lists_and_placement_rules_decide_who_uses_a_queue() {
    let config = "queues.etl = { submit = ['@etl'], administer = ['olga'], max-fuel = '1G' }
        placement = [{ match = ['@etl'], queue = 'etl' }, { queue = 'users/{user}', create = true }]";
    let cluster = Cluster::with_config(config, 1);
    let alice = cluster.user("alice", &["--group", "etl"]);
    let [bob, olga] = ["bob", "olga"].map(|name| cluster.user(name, &[]));
    bob.guest("run --queue etl", "true").run().exits(125).says("bob may not submit to queue etl");
    alice.guest("run --fuel 2G", "true").run().exits(125).says("1G");
    alice.guest("run", "spin").run().exits(152);

    let [hers, his] = [&alice, &bob].map(|machine| occupy(machine, ""));
    assert_eq!(alice.json(&["status", &hers])["queue"], "etl");
    assert_eq!(bob.json(&["status", &his])["queue"], "users/bob");
    olga.creel(&["kill", &his]).run().exits(125);
    olga.creel(&["kill", &hers]).ok();
}

#[test]
fn tasks_run_only_on_nodes_that_have_their_labels_and_their_size() {
    let mut cluster = Cluster::start(1);
    cluster.guest("run --require ssd", "true").run().exits(125).says("no node is labelled ssd");
    cluster.guest("run --cpu 3", "true").run().exits(125).says("lower `--cpu` to 2");
    cluster.add_node("fast", &["--label", "ssd"]);
    let id = submit(&cluster, "--require ssd --array 1-6", "echo {}");
    cluster.creel(&["wait", &id]).ok();
    let tasks = cluster.json(&["tasks", &id]);
    assert_eq!(Vec::from_iter(tasks.as_array().unwrap().iter().map(|t| &t["node"])), ["fast"; 6]);
}

#[test]
fn a_raised_priority_goes_first() {
    let cluster = Cluster::start(1);
    let blocker = occupy(&cluster, "--cpu 2");
    let [early, late] = [(); 2].map(|()| submit(&cluster, "--cpu 2", "sleep"));
    cluster.creel(&["priority", &late, "5"]).ok();
    cluster.creel(&["kill", &blocker]).ok();
    cluster.status_when(&late, |status| status["state"] == "running");
    assert_eq!(cluster.json(&["status", &early])["state"], "accepted");
}

#[test]
fn a_wait_is_explained_unasked_and_can_be_bounded_as_a_life_can() {
    let cluster = Cluster::start(1);
    cluster.guest("run --lifetime 300ms", "sleep").run().exits(124).says("--lifetime");
    occupy(&cluster, "--cpu 2");
    let reason = "the cluster is full, 2 of 2 vcores";
    let mut waiting = cluster.guest("run", "true").start();
    cluster.guest("run --queue-timeout 300ms", "true").run().exits(124).says(reason);
    waiting.wait_for(reason);
}

#[test]
fn a_short_job_does_not_wait_for_a_long_array() {
    let cluster = Cluster::start(1);
    let array = submit(&cluster, "--array 1-100000", "sleep 1 then echo {}");
    wait_running(&cluster, &array, 2);
    assert_eq!(cluster.guest("run", "echo quick").ok().out(), "quick\n");
    wait_running(&cluster, &array, 2);
    let tasks = cluster.json(&["status", &array])["tasks"].clone();
    assert!(tasks["failed"] == 0 && tasks["waiting"].as_u64() > Some(99_000), "{tasks}");
}

#[test]
fn a_guarantee_is_taken_back_by_force_at_no_cost_in_retries() {
    let config = "timing.preemption-grace = '200ms'
        scheduler.pause-after = 'never'
        queues = { a.guarantee = '50%', b.guarantee = '50%' }";
    let cluster = Cluster::with_config(config, 1);
    let array = submit(&cluster, "--queue a --array 1-2", "sleep then echo {}");
    wait_running(&cluster, &array, 2);
    assert_eq!(cluster.guest("run --queue b", "echo mine").ok().out(), "mine\n");
    wait_running(&cluster, &array, 2);
    cluster.creel(&["kill", &array]).ok();

    let programs = [(); 2].map(|()| occupy(&cluster, "--queue a"));
    cluster.guest("run --queue b", "true").ok();
    let rerun =
        cluster.status_when(&programs[1], |s| s["attempts"] == 2 && s["state"] == "running");
    assert_eq!(rerun["tasks"]["failed"], 0);
    assert_eq!(cluster.json(&["status", &programs[0]])["attempts"], 1);
}

#[test]
fn ten_masters_on_four_slots_all_finish() {
    let cluster = Cluster::start(2);
    let ids = [(); 10].map(|()| submit(&cluster, "--array 1-8", "sleep 0.05 then echo {}"));
    for id in ids {
        cluster.creel(&["wait", &id]).ok();
        assert_eq!(cluster.json(&["status", &id])["tasks"]["succeeded"], 8);
    }
}
