//! Users' own masters: the examples, and each part of the interface.

use std::collections::BTreeSet;

use crate::harness::*;

/// The arguments of `run` or `submit` for one of the test masters.
pub fn test_master<'a>(machine: &Workstation, args: &[&'a str]) -> Vec<&'a str> {
    machine.write("task.wasm", std::fs::read(TEST_MASTER).unwrap());
    [&["--input", "task.wasm", TEST_MASTER], args].concat()
}

pub fn run(machine: &Workstation, args: &[&str]) -> Ran {
    machine.creel(&["run"]).args(&test_master(machine, args)).run()
}

#[test]
fn the_first_program_and_the_array_example_run() {
    let machine = Workstation::new();
    assert_eq!(machine.creel(&["run", HELLO, "Zoë"]).ok().out(), "Hello, Zoë!\n");
    assert_eq!(machine.creel(&["run", "--array", "0-2", PRIMES]).ok().out(), "1229\n1033\n983\n");
}

#[test]
fn the_fan_out_example_counts_words_and_names_a_missing_input() {
    let machine = Workstation::new();
    machine.write("books/short.txt", "one two\r\nthree");
    machine.write("books/long.txt", "word ".repeat(100_000));
    let run = |files| {
        machine
            .creel(&["run", "--input", COUNT_WORDS, "--input", "books", FAN_OUT])
            .args(files)
            .run()
    };
    let counted = run(&["books/short.txt", "./books/long.txt"]).exits(0).says("100003 words");
    assert_eq!(counted.out(), "100003\n");
    run(&["other.txt"]).exits(1).says("help: add other.txt to the `input` option");
}

#[test]
fn a_container_changes_program_after_thousands_of_tasks() {
    let machine = Workstation::new();
    machine.write("guest.wasm", std::fs::read(GUEST_P2).unwrap());
    let run = machine.creel(&["run", "--input", "guest.wasm"]);
    assert_eq!(run.args(&test_master(&machine, &["switch"])).ok().out(), "second\n");
}

#[test]
fn the_search_example_finds_the_first_sparse_block() {
    let cluster = Cluster::start(2);
    assert_eq!(cluster.creel(&["run", "--input", PRIMES, SEARCH, "850"]).ok().out(), "11\n");
}

#[test]
fn a_master_learns_its_job_and_sets_the_exit_code() {
    let cluster = Cluster::start(1);
    let options =
        ["run", "--name", "probe", "--view", "@etl", "--memory", "1MiB", "--retries", "4"];
    let ran = cluster.creel(&options).args(&["--fuel", "5G", TEST_MASTER, "describe"]).run();
    let learnt = "1 default probe [\"@etl\"]\n1048576 4 Some(5000000000)\nSome(2000)\n";
    assert_eq!(ran.exits(7).says("described").out(), learnt);
}

#[test]
fn a_master_that_exits_without_finishing_has_failed() {
    let cluster = Cluster::start(1);
    run(&cluster, &["quit"]).exits(1).says("exited without finishing");
    assert_eq!(cluster.json(&["status", &cluster.newest_app()])["attempts"], 2);
}

#[test]
fn a_call_reaches_the_master_before_and_after_its_manager_restarts() {
    let mut cluster = Cluster::start(1);
    let id = cluster.submit(&[TEST_MASTER, "serve"]);
    let call = |cluster: &Cluster, message| {
        eventually("an answer", || {
            Some(cluster.creel(&["call", &id, message]).run()).filter(|ran| ran.code == 0)
        })
    };
    assert_eq!(call(&cluster, "hello").word(), "HELLO");
    wait_until("the tracking text", || {
        cluster.creel(&["status", &id]).ok().out().contains("called")
    });

    cluster.managers[0].kill();
    cluster.managers[0].start(&[]);
    assert_eq!(call(&cluster, "stop").word(), "STOP");
    cluster.creel(&["wait", &id]).ok();
    assert_eq!(cluster.json(&["status", &id])["attempts"], 1);
}

/// Checks that the journal has one result for each of so many tasks, and returns them.
#[track_caller]
fn results(cluster: &Cluster, id: &str, tasks: u64) -> Vec<serde_json::Value> {
    let results = cluster.json(&["tasks", id]).as_array().unwrap().clone();
    let indexes: BTreeSet<_> = results.iter().map(|task| task["index"].as_u64().unwrap()).collect();
    assert!(results.len() as u64 == tasks && indexes.into_iter().eq(1..=tasks));
    results
}

#[test]
fn a_restarted_master_skips_what_the_journal_holds() {
    let cluster = Cluster::start(2);
    let ran = run(&cluster, &["sum", "4000", "crash"]).exits(0).says("attempt 2 found 1 notes");
    assert_eq!(ran.out(), "7998000\n");
    results(&cluster, &cluster.newest_app(), 4000);
}

#[test]
fn a_container_for_each_task_survives_restarts_of_every_daemon() {
    let mut cluster = Cluster::start(2);
    let id = cluster.submit(&test_master(&cluster, &["sum", "3000", "per-task"]));
    for (finished, node) in [(1, Some("n1")), (500, Some("n2")), (1000, None)] {
        cluster.status_when(&id, |status| status["tasks"]["succeeded"].as_u64() >= Some(finished));
        let daemon = match node {
            Some(name) => cluster.node(name),
            None => &mut cluster.managers[0],
        };
        daemon.kill();
        daemon.start(&[]);
    }
    cluster.creel(&["wait", &id]).ok();
    assert_eq!(cluster.creel(&["fetch", &id]).ok().out(), "4498500\n");
    assert_eq!(cluster.json(&["status", &id])["attempts"], 1);
    results(&cluster, &id, 3000);
}

#[test]
fn contents_of_any_size_pass_from_the_master_through_tasks_and_back() {
    let machine = Workstation::new();
    for size in ["0", "32768", "32769", "20000000"] {
        run(&machine, &["pipe", size]).exits(0);
    }
}
