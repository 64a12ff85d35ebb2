//! Work that goes on while a manager, a node's daemon, a runner or a master does not.

use std::fs;

use creel_model::wire::user::Retry;
use creel_rpc::Calls;
use rustix::process::kill_process;

use crate::harness::{wire::*, *};

#[test]
fn waiting_runs_carry_on_through_restarts_of_the_manager() {
    let gate = Gate::closed();
    let mut cluster = Cluster::with_config(&gate.config(), 2);
    let script = "warn before then wait then print 100000 then write out done";
    let program = gate.guest(&cluster, "run --output out", script).start();
    gate.wait_for(1);
    let array = gate.guest(&cluster, "run --array 1-12", "wait then echo {}").start();
    gate.wait_for(4);

    cluster.managers[0].kill();
    cluster.managers[0].start(&[]);
    // The second time, tasks finish while it is away.
    cluster.managers[0].stop(Signal::TERM).exits(0);
    gate.pass(3);
    cluster.managers[0].start(&[]);
    gate.open();

    let ran = program.finish().exits(0).says("carrying on");
    assert_eq!((ran.stdout.len(), ran.stderr.matches("before").count()), (100_000, 1));
    assert_eq!(cluster.read("out"), "done");
    assert_eq!(array.finish().exits(0).out(), numbered(12));
    assert_eq!(gate.arrivals(), 13);
}

#[test]
fn an_acknowledged_application_outlives_its_manager_and_is_summed_up_once() {
    let mut cluster = Cluster::start(0);
    let id = cluster.guest("submit --name sweep --array 1-3", "echo {}").ok().word();
    cluster.managers[0].kill();
    cluster.managers[0].start(&[]);
    cluster.add_node("n1", &[]);
    cluster.creel(&["wait", &id]).ok();
    assert_eq!(cluster.creel(&["fetch", &id]).ok().out(), numbered(3));

    let mut log = cluster.managers[0].stop(Signal::TERM).stderr;
    cluster.managers[0].start(&[]);
    log += &cluster.managers[0].stop(Signal::TERM).stderr;
    let lines = Vec::from_iter(log.lines().filter(|line| line.contains("an application ended")));
    assert_eq!(lines.len(), 1, "{log}");
    for fact in [&*id, "sweep", "user=admin", "queue=default", "state=succeeded", "succeeded=3"] {
        assert!(lines[0].contains(fact), "{fact} is not in {log}");
    }
}

/// Runs a program and an array on one node, and lets tasks of both finish while it is `down`.
fn run_through(mut cluster: Cluster, gate: &Gate, down: impl FnOnce(&mut Daemon)) -> Cluster {
    let script = "wait then echo late then warn later then fill big 100000";
    let program = gate.guest(&cluster, "submit --output big", script).ok().word();
    gate.wait_for(1);
    let array = gate.guest(&cluster, "run --array 1-5", "wait then echo {}").start();
    gate.wait_for(2);
    let runners = cluster.node("n1").runners();

    down(cluster.node("n1"));
    gate.open();
    cluster.node("n1").start(&[]);

    assert_eq!(array.finish().exits(0).out(), numbered(5));
    cluster.creel(&["wait", &program]).ok();
    assert_eq!(cluster.creel(&["logs", &program]).ok().says("later").out(), "late\n");
    cluster.creel(&["fetch", &program]).ok();
    assert_eq!(cluster.read("big").len(), 100_000);
    assert!(cluster.json(&["ls"]).as_array().unwrap().iter().all(|app| app["attempts"] == 1));
    assert_eq!((gate.arrivals(), cluster.node("n1").runners()), (6, runners));
    cluster
}

#[test]
fn tasks_and_masters_run_on_while_their_daemon_is_killed_or_stopped() {
    for signal in [Signal::KILL, Signal::TERM] {
        let gate = Gate::closed();
        run_through(Cluster::with_config(&gate.config(), 1), &gate, |node| drop(node.stop(signal)));
    }
}

#[test]
fn a_runner_outlives_its_binary_and_can_still_compile() {
    let gate = Gate::closed();
    let mut cluster = Cluster::with_config(&gate.config(), 1);
    let installed = cluster.root().join("creel");
    let install = || {
        // Were it written by this process, another test's child could be holding it open.
        let mut install = std::process::Command::new("install");
        assert!(install.arg(CREEL).arg(&installed).status().unwrap().success());
    };
    install();
    let node = cluster.node("n1");
    node.stop(Signal::TERM);
    node.program = vec![installed.display().to_string()];
    node.start(&[]);

    let mut cluster = run_through(cluster, &gate, |node| {
        node.stop(Signal::TERM).exits(0);
        install();
    });
    let runner = cluster.node("n1").runners()[0].as_raw_nonzero();
    let binary = fs::read_link(format!("/proc/{runner}/exe")).unwrap();
    assert!(binary.display().to_string().ends_with("(deleted)"));
    let unseen = format!(
        "(module (memory (export \"memory\") 1) (func (export \"_start\")) (data \"{runner}\"))"
    );
    cluster.write("unseen.wasm", wat::parse_str(unseen).unwrap());
    cluster.creel(&["run", "unseen.wasm"]).ok();
}

#[test]
fn a_master_keeps_its_tasks_on_other_nodes_while_every_daemon_restarts() {
    let gate = Gate::closed();
    let mut cluster = Cluster::with_config(&gate.config(), 2);
    let array = gate.guest(&cluster, "run --array 1-10", "wait then echo {}").start();
    gate.wait_for(4);
    cluster.managers[0].kill();
    cluster.nodes.values_mut().for_each(Daemon::kill);
    gate.open();
    cluster.nodes.values_mut().for_each(|node| node.launch(&[]));
    cluster.managers[0].start(&[]);
    assert_eq!(array.finish().exits(0).out(), numbered(10));
    assert_eq!(gate.arrivals(), 10);
}

#[test]
fn a_runner_whose_daemon_stays_away_ends_its_tasks() {
    let gate = Gate::closed();
    let mut cluster = Cluster::with_config(&gate.config(), 0);
    cluster.add_node("n1", &["--orphan-limit", "200ms"]);
    let run = gate.guest(&cluster, "run", "wait then echo done").start();
    gate.wait_for(1);
    cluster.node("n1").kill();
    wait_until("the runner's end", || cluster.node("n1").runners().is_empty());
    gate.open();
    cluster.node("n1").start(&[]);
    assert_eq!((run.finish().exits(0).out(), gate.arrivals()), ("done\n", 2));
}

#[test]
fn a_crashed_runner_costs_only_its_users_running_tasks() {
    let (alices, bobs) = (Gate::closed(), Gate::closed());
    let mut cluster = Cluster::with_config(&Gate::config_for(&[&alices, &bobs]), 1);
    let (alice, bob) = (cluster.user("alice", &[]), cluster.user("bob", &[]));
    let bobs_run = bobs.guest(&bob, "run", "wait then echo bob").start();
    bobs.wait_for(1);
    let alices_run = alices.guest(&alice, "run", "echo alice then wait").start();
    alices.wait_for(1);

    let runner = runners_under(&cluster.node("n1").dir.join("users")).into_iter().find(|runner| {
        let line = fs::read_to_string(format!("/proc/{}/cmdline", runner.as_raw_nonzero()));
        line.unwrap().contains("users/alice")
    });
    kill_process(runner.unwrap(), Signal::KILL).unwrap();
    wait_until("the rerun", || alices.arrivals() == 2);
    assert!(cluster.node("n1").dir.join("runners/alice.crash").exists());
    alices.open();
    bobs.open();
    assert_eq!(alices_run.finish().exits(0).out(), "alice\n");
    assert_eq!((bobs_run.finish().exits(0).out(), bobs.arrivals()), ("bob\n", 1));
}

#[test]
fn a_program_that_is_in_five_crashes_fails() {
    let gate = Gate::closed();
    let mut cluster = Cluster::with_config(&gate.config(), 1);
    let run = gate.guest(&cluster, "run", "wait").start();
    for crash in 1..=5 {
        wait_until("an attempt", || gate.arrivals() == crash);
        kill_process(cluster.node("n1").runners()[0], Signal::KILL).unwrap();
    }
    assert_ne!(run.finish().says("5 crashes").code, 0);
}

#[test]
fn a_new_master_starts_on_another_node_and_skips_finished_work() {
    let gate = Gate::closed();
    let mut cluster = Cluster::with_config(&gate.config(), 2);
    gate.pass(6);
    let run = gate.guest(&cluster, "run --array 1-8", "wait then echo {}").start();
    let id = cluster.newest_app();
    cluster.status_when(&id, |status| status["tasks"]["succeeded"] == 6);
    gate.wait_for(2);

    let first = cluster.node_of(&id);
    kill_process(cluster.node(&first).runners()[0], Signal::KILL).unwrap();
    cluster.status_when(&id, |status| status["attempts"] == 2);
    assert_ne!(cluster.node_of(&id), first);
    wait_until("both unfinished tasks to run again", || gate.arrivals() == 10);
    gate.open();
    assert_eq!((run.finish().exits(0).out(), gate.arrivals()), (&*numbered(8), 10));
}

#[test]
fn a_master_that_is_lost_after_finishing_runs_again_for_its_output() {
    let mut cluster = Cluster::start(1);
    let mut run = cluster.creel(&["run", TEST_MASTER, "linger"]).start();
    run.wait_for("finished");
    kill_process(cluster.node("n1").runners()[0], Signal::KILL).unwrap();
    assert_eq!(run.finish().exits(0).out(), "attempt 2\n");
}

#[test]
fn results_and_logs_outlast_their_node_until_they_expire() {
    let mut cluster = Cluster::start(1);
    let id = cluster.guest("submit --array 1-2", "warn e{} then print 100000").ok().word();
    cluster.creel(&["wait", &id]).ok();
    cluster.node("n1").power_off();
    cluster.managers[0].kill();
    cluster.managers[0].start(&[]);
    let logs = cluster.creel(&["logs", &id, "--task", "2"]).ok().says("e2");
    assert_eq!(logs.stdout.len(), 100_000);

    cluster.write_config("[timing]\nretention = \"2s\"");
    cluster.creel(&["admin", "reload"]).ok();
    cluster.node("n1").start(&[]);
    let brief = cluster.guest("submit", "true").ok().word();
    wait_until("its expiry", || cluster.creel(&["status", &brief]).run().code == 125);
    cluster.creel(&["status", &id]).ok();
}

#[test]
fn a_retry_whose_answer_was_lost_can_be_repeated() {
    let cluster = Cluster::start(0);
    let id = cluster.submit(&[GUEST_P2, "true"]);
    cluster.creel(&["kill", &id]).ok();
    in_time(async {
        let (manager, app) = (connect(&cluster.profile()), id.parse().unwrap());
        let retry = |key| {
            manager.call(Retry { key: Some(key), app, changes: Default::default(), fix: None })
        };
        assert_eq!((retry(1).await, retry(1).await), (Ok(()), Ok(())));
        assert!(retry(2).await.unwrap_err().message.contains("has not ended"));
    });
}
