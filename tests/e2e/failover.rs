//! Several managers: joining, failing over, handing over and leaving.
//!
//! On a busy machine a manager can lose its lease at any moment, so no test here counts on one
//! staying active.

use std::fs;

use crate::harness::*;

/// Repeats an administrator's command until it succeeds, since an election may cut it short.
#[track_caller]
fn insist(cluster: &Cluster, args: &[&str]) {
    wait_until(&args.join(" "), || cluster.creel(&["admin"]).args(args).run().code == 0);
}

/// Removes a manager that is running, which then ends by itself.
#[track_caller]
fn remove(cluster: &mut Cluster, which: usize) {
    let address = cluster.managers[which].last_address();
    wait_until("the removal", || {
        cluster.creel(&["admin", "remove-manager", &address]).run();
        cluster.listed_managers().iter().all(|row| row["address"] != address)
    });
    cluster.managers[which].ended().exits(125).says("has been removed");
}

/// Kills each active manager in turn while an array runs, with results too large to go inline.
fn fail_over_under_load(mut cluster: Cluster, gate: &Gate) {
    let script = "wait then fill {}.o 4000{} then echo {}";
    let run = gate.guest(&cluster, "run --array 1-9 --output {}.o", script).start();
    for _ in 0..3 {
        gate.wait_for(2);
        let active = cluster.active();
        cluster.managers[active].kill();
        gate.pass(2);
        assert_ne!(cluster.active(), active);
        cluster.managers[active].start(&[]);
        cluster.wait_for_managers(3);
    }
    gate.open();
    assert_eq!((run.finish().exits(0).out(), gate.arrivals()), (&*numbered(9), 9));
    assert_eq!((cluster.read("1.o").len(), cluster.read("9.o").len()), (40_001, 40_009));
}

#[test]
fn a_run_carries_on_through_failovers_and_no_task_runs_twice() {
    let gate = Gate::closed();
    fail_over_under_load(Cluster::replicated(&gate.config(), 1), &gate);
}

#[test]
#[ignore = "needs the server that tests/suites/s3 starts"]
fn three_managers_share_s3_after_moving_there() {
    let gate = Gate::closed();
    let mut cluster = moved_to(&(gate.config() + &shared_s3()), 20 << 20);

    let mut keyless = cluster.new_manager();
    keyless.env.push(("AWS_ACCESS_KEY_ID".into(), String::new()));
    keyless.launch(&["--join", &cluster.invite(&["manager"])]);
    keyless.ended().exits(125).says("AWS_ACCESS_KEY_ID is not set");
    cluster.wait_for_managers(1);
    cluster.add_manager();
    cluster.add_manager();
    fail_over_under_load(cluster, &gate);
}

/// A cluster that has kept a result of `bytes` in its own folder, and then moved to `config`'s store.
fn moved_to(config: &str, bytes: usize) -> Cluster {
    let mut cluster = Cluster::start(1);
    let id = cluster.guest("submit", &format!("print {bytes}")).ok().word();
    cluster.creel(&["wait", &id]).ok();
    cluster.creel(&["admin", "invite", "manager"]).run().exits(125).says("`[storage]`");

    cluster.write_config(config);
    cluster.creel(&["admin", "reload"]).run().exits(125).says("`[storage]` cannot change");
    cluster.managers[0].stop(Signal::TERM);
    cluster.managers[0].start(&[]);
    fs::remove_dir_all(cluster.managers[0].dir.join("blobs")).unwrap();
    assert_eq!(cluster.creel(&["fetch", &id]).ok().stdout.len(), bytes);
    cluster
}

#[test]
fn a_second_manager_needs_shared_storage_and_the_first_moves_there() {
    let mut cluster = moved_to(SHARED_FOLDER, 5 << 20);
    cluster.add_manager();
    cluster.wait_for_managers(2);
}

#[test]
fn a_manager_that_has_another_folder_by_the_same_name_is_not_given_a_vote() {
    // This path leads each process to its own working folder.
    let config = "[storage]\nurl = \"file:///proc/self/cwd/blobs\"";
    let mut cluster = Cluster::unfounded(config);
    let in_own_folder = |cluster: &Cluster| {
        let mut manager = cluster.new_manager();
        fs::create_dir(&manager.dir).unwrap();
        manager.program =
            ["env", "-C", manager.dir.to_str().unwrap(), CREEL].map(String::from).into();
        manager
    };
    cluster.enlist(in_own_folder(&cluster));
    let mut second = in_own_folder(&cluster);
    second.launch(&["--join", &cluster.invite(&["manager"])]);
    second.ended().exits(125).says("is not the blob store that the other managers use");
    cluster.wait_for_managers(1);
}

#[test]
fn a_profile_and_a_node_work_when_the_only_manager_they_were_told_of_is_gone() {
    let mut cluster = Cluster::with_config(SHARED_FOLDER, 1);
    let alice = cluster.user("alice", &[]);
    cluster.add_manager();
    cluster.add_manager();
    alice.creel(&["ls"]).ok();
    let (key, last) =
        (cluster.node("n1").dir.join("node-key.toml"), cluster.managers[2].last_address());
    wait_until("the node to learn", || fs::read_to_string(&key).unwrap().contains(&last));
    cluster.managers[0].kill();
    cluster.node("n1").kill();
    cluster.node("n1").start(&[]);
    assert_eq!(alice.guest("run", "echo still").ok().out(), "still\n");
    let first = cluster.managers[0].last_address();
    let listed = cluster.listed_managers();
    assert_eq!(listed.iter().find(|row| row["address"] == first).unwrap()["answering"], false);
}

#[test]
fn the_lead_is_handed_to_each_manager_in_turn_while_a_task_runs() {
    let gate = Gate::closed();
    let cluster = Cluster::replicated(&gate.config(), 1);
    let run = gate.guest(&cluster, "run", "wait then echo done").start();
    gate.wait_for(1);
    for heir in [1, 2, 0] {
        wait_until("the heir", || {
            insist(&cluster, &["hand-over", &cluster.managers[heir].last_address()]);
            cluster.active() == heir
        });
    }
    wait_until("any heir", || {
        insist(&cluster, &["hand-over"]);
        cluster.active() != 0
    });
    cluster.creel(&["admin", "hand-over", "nowhere:1"]).run().exits(125);
    gate.open();
    assert_eq!((run.finish().exits(0).out(), gate.arrivals()), ("done\n", 1));
}

#[test]
fn a_paused_manager_wakes_as_a_standby() {
    let gate = Gate::closed();
    let mut cluster = Cluster::replicated(&gate.config(), 1);
    let run = gate.guest(&cluster, "run --array 1-6", "wait then echo {}").start();
    gate.wait_for(2);
    let paused = cluster.active();
    cluster.managers[paused].process().signal(Signal::STOP);
    gate.pass(2);
    assert_ne!(cluster.active(), paused);
    let meanwhile = cluster.guest("submit", "echo kept").ok().word();
    cluster.managers[paused].process().signal(Signal::CONT);
    cluster.wait_for_managers(3);

    // It has forgotten what it knew, and serves from the others' state.
    insist(&cluster, &["hand-over", &cluster.managers[paused].last_address()]);
    gate.open();
    assert_eq!((run.finish().exits(0).out(), gate.arrivals()), (&*numbered(6), 6));
    cluster.creel(&["wait", &meanwhile]).ok();
}

#[test]
fn without_a_majority_nothing_is_acknowledged_and_tasks_run_on() {
    let gate = Gate::closed();
    let mut cluster = Cluster::replicated(&gate.config(), 1);
    let run = gate.guest(&cluster, "run", "wait then echo done").start();
    gate.wait_for(1);
    let active = cluster.active();
    let standbys = [(active + 1) % 3, (active + 2) % 3];
    standbys.iter().for_each(|standby| cluster.managers[*standby].kill());
    cluster.creel(&["admin", "invite", "node"]).run().exits(125).says("cannot reach");
    gate.open();
    cluster.managers[standbys[0]].start(&[]);
    assert_eq!((run.finish().exits(0).out(), gate.arrivals()), ("done\n", 1));
}

#[test]
fn managers_are_removed_for_good_down_to_the_last() {
    let mut cluster = Cluster::replicated("", 1);
    let ticket = cluster.invite(&["manager"]);
    let active = cluster.active();
    let (standby, last) = ((active + 1) % 3, (active + 2) % 3);
    remove(&mut cluster, standby);
    cluster.managers[standby].launch(&["--join", &ticket]);
    cluster.managers[standby].ended().exits(125).says("has been removed");
    remove(&mut cluster, active);
    let address = cluster.managers[last].last_address();
    cluster.creel(&["admin", "remove-manager", &address]).run().exits(125).says("only manager");
    cluster.guest("run", "true").ok();
}

#[test]
fn a_manager_that_was_removed_while_it_was_down_is_told_so() {
    let mut cluster = Cluster::replicated("", 0);
    cluster.managers[2].kill();
    wait_until("the removal", || {
        cluster.creel(&["admin", "remove-manager", &cluster.managers[2].last_address()]).run();
        cluster.listed_managers().len() == 2
    });
    cluster.managers[2].launch(&[]);
    cluster.managers[2].ended().exits(125).says("has been removed");
    cluster.add_manager();
    cluster.wait_for_managers(3);
}

#[test]
fn a_manager_can_come_back_at_another_address_or_with_an_empty_folder() {
    let mut cluster = Cluster::replicated("", 0);
    cluster.managers[1].kill();
    cluster.managers[1].set_option("--listen", "127.0.0.2:0");
    cluster.managers[1].start(&[]);
    cluster.wait_for_managers(3);

    let (founder, ticket) = (cluster.managers[0].last_address(), cluster.invite(&["manager"]));
    let wiped = &mut cluster.managers[0];
    wiped.kill();
    fs::remove_dir_all(wiped.dir.join("store")).unwrap();
    wiped.launch(&[]);
    wiped.ended().exits(125).says("is missing");
    fs::remove_dir_all(&wiped.dir).unwrap();
    wiped.set_option("--listen", &founder);
    wiped.start(&["--join", &ticket]);
    cluster.wait_for_managers(3);
}

#[test]
fn up_refuses_a_ticket() {
    let cluster = Cluster::with_config(SHARED_FOLDER, 0);
    let up = ["up", "--dir", "second", "--join", &cluster.invite(&["manager"])];
    cluster.creel(&up).run().exits(125).says("creel manager --join");
}
