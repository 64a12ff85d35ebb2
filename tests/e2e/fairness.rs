//! With nothing configured, no user keeps another out, and no work is lost to that.

use crate::harness::*;

/// So that what is paused stays paused while a test looks.
const LONG_TURNS: &str = "[scheduler]\nturn = '1h'\n";

fn states(machine: &Workstation, id: &str) -> Vec<String> {
    let tasks = machine.json(&["tasks", id]);
    let states =
        tasks.as_array().unwrap().iter().map(|task| task["state"].as_str().unwrap().into());
    let mut states = Vec::from_iter(states);
    states.sort();
    states
}

#[test]
fn a_long_task_is_paused_for_another_user_through_restarts_and_loses_nothing() {
    let (long, short) = (Gate::closed(), Gate::closed());
    let config = format!("{LONG_TURNS}{}", Gate::config_for(&[&long, &short]));
    let mut cluster = Cluster::with_config(&config, 1);
    let (ann, bob) = (cluster.user("ann", &[]), cluster.user("bob", &[]));
    let first =
        long.guest(&ann, "submit --array 1-2 --priority 1000", "wait then echo {}").ok().word();
    long.wait_for(2);
    let second = short.guest(&bob, "submit", "wait").ok().word();
    short.wait_for(1);
    assert_eq!(states(&ann, &first), ["paused", "running"]);
    assert!(ann.creel(&["why", &first]).ok().out().contains("1 of its tasks is paused"));
    assert_eq!(ann.json(&["queues"])[0]["paused_containers"], 1);

    cluster.node("n1").kill();
    cluster.managers[0].stop(Signal::KILL);
    cluster.managers[0].start(&[]);
    cluster.node("n1").start(&[]);
    ann.status_when(&first, |status| status["tasks"]["paused"] == 1);
    long.open();
    ann.status_when(&first, |status| status["tasks"]["succeeded"] == 2);
    short.open();
    bob.creel(&["wait", &second]).ok();
    assert_eq!(ann.creel(&["fetch", &first]).ok().out(), numbered(2));
    assert_eq!((long.arrivals(), short.arrivals()), (2, 1));
}

#[test]
fn a_paused_task_neither_runs_nor_times_out_and_can_be_killed() {
    let (long, short) = (Gate::closed(), Gate::closed());
    let cluster = Cluster::with_config(&Gate::config_for(&[&long, &short]), 1);
    let ann = cluster.user("ann", &[]);
    ann.guest("run", "true").ok();
    let [timed, killed] = ["submit --timeout 4s", "submit"]
        .map(|command| long.guest(&ann, command, "wait then echo done").ok().word());
    long.wait_for(2);
    // Only an administrator's priority takes all. It keeps it for longer than the timeout.
    let urgent = short.guest(&cluster, "run --priority 1 --cpu 2", "sleep 5 then wait").start();
    for id in [&timed, &killed] {
        ann.status_when(id, |status| status["tasks"]["paused"] == 1);
    }
    long.open();
    short.wait_for(1);
    assert_eq!(states(&ann, &timed), ["paused"]);
    ann.creel(&["kill", &killed]).ok();
    ann.creel(&["wait", &killed]).run().exits(137);
    short.open();
    urgent.finish().exits(0);
    ann.creel(&["wait", &timed]).ok();
    assert_eq!(ann.creel(&["fetch", &timed]).ok().out(), "done\n");
}

#[test]
fn an_idle_master_makes_room_for_another_users_at_no_cost_in_attempts() {
    let gate = Gate::closed();
    let config = format!("[limits]\nmaster-attempts = 1\n{}", gate.config());
    let mut cluster = Cluster::with_config(&config, 0);
    cluster.add_node("n1", &["--master-memory", "512MiB"]);
    let [ann, bob, cy] = ["ann", "bob", "cy"].map(|name| cluster.user(name, &[]));
    ann.guest("submit --array 1-2 --master-memory 500MiB", "true").run().exits(125).says("384MiB");

    let submit = |machine| {
        gate.guest(machine, "submit --array 1-1 --cpu 2", "wait then echo {}").ok().word()
    };
    let anns = [(); 6].map(|()| submit(&ann));
    gate.wait_for(1);
    let bobs = submit(&bob);
    bob.status_when(&bobs, |status| status["attempts"] == 1);
    assert_eq!(cy.guest("run --array 1-2", "echo {}").ok().out(), numbered(2));

    gate.open();
    anns.iter().for_each(|id| drop(ann.creel(&["wait", id]).ok()));
    assert!(anns.iter().any(|id| ann.json(&["status", id])["attempts"] == 2));
}
