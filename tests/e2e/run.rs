//! `creel run` with one program or one master.

use std::io::{Read, Write};
use std::process::Stdio;

use crate::harness::*;

/// Bytes that are not text, and too many to travel inline.
fn binary(length: usize) -> Vec<u8> {
    (0..length).map(|at| (at * 7 + at / 255) as u8).collect()
}

#[test]
fn embedded_runs_go_at_once_and_leave_nothing_behind() {
    let machine = Workstation::new();
    let runs = ["a", "b", "c"].map(|name| (name, machine.creel(&["run", HELLO, name]).start()));
    for (name, run) in runs {
        let ran = run.finish().exits(0);
        assert_eq!(ran.out(), format!("Hello, {name}!\n"));
    }
    assert!(machine.embedded_runs().is_empty() && machine.list("").is_empty());
    wait_until("the runners' end", || runners_under(&machine.cache()).is_empty());
}

#[test]
fn everything_after_the_program_is_its_own_and_no_variable_is_inherited() {
    let machine = Workstation::new();
    let args = ["args", "--", "--help", "--profile", "", "a b", "{}", "é\n", "then", "env"];
    let ran = machine.creel(&["run", "--env", "A=x=1", GUEST_P1]).args(&args).env("B", "2").ok();
    assert_eq!(ran.out(), format!("guest.wasm\n{}\nA=x=1\n", args.join("\n")));
}

#[test]
fn each_ending_has_its_exit_code_on_both_previews() {
    let cluster = Cluster::start(1);
    for guest in GUESTS {
        for (options, script, code, words) in [
            ("", "exit 0", 0, ""),
            ("", "warn oops then exit 3", 3, "oops"),
            ("", "exit 200", 200, ""),
            ("--ok-exit 0,1", "exit 1", 1, ""),
            ("--timeout 100ms", "sleep", 124, "--timeout"),
            ("--output missing.txt", "true", 125, "missing.txt"),
            ("", "trap", 134, "trap"),
            ("--memory 16MiB", "allocate 64", 137, "--memory"),
            ("--disk 1MiB", "fill big 4000000", 137, "--disk"),
            ("--fuel 10M", "spin", 152, "--fuel"),
        ] {
            let words_of = |text: &'static str| Vec::from_iter(text.split_whitespace());
            let run = cluster.creel(&["run"]).args(&words_of(options)).args(&[guest]);
            run.args(&words_of(script)).run().exits(code).says(words);
        }
    }
}

#[test]
fn binary_streams_of_any_size_pass_through_unchanged() {
    let cluster = Cluster::start(1);
    for (guest, length) in [(GUEST_P1, 300), (GUEST_P1, 3_000_000), (GUEST_P2, 3_000_000)] {
        let ran = cluster.creel(&["run", guest, "cat"]).stdin(binary(length)).ok();
        assert!(ran.stdout == binary(length), "{length} bytes");
    }
    cluster.write("in", binary(100_000));
    let ran = cluster.guest("run --stdin in --stdout a/out --stderr err", "cat then warn w").ok();
    assert!(ran.stdout.is_empty() && !ran.stderr.contains("w\n"));
    assert!(std::fs::read(cluster.path("a/out")).unwrap() == binary(100_000));
    assert_eq!(cluster.read("err"), "w\n");
}

#[test]
fn silent_standard_input_is_announced_and_still_read_to_its_end() {
    let (machine, (source, mut sink)) = (Workstation::new(), std::io::pipe().unwrap());
    let mut run = machine.guest("run", "cat").start_with(|command| _ = command.stdin(source));
    run.wait_for("waiting for the end of standard input");
    sink.write_all(b"late").unwrap();
    drop(sink);
    assert_eq!(run.finish().exits(0).out(), "late");
}

#[test]
fn inputs_keep_their_relative_paths_and_output_folders_merge() {
    let machine = Workstation::new();
    machine.write("src/a b:é.txt", "odd");
    machine.write("share/deep/big", "x".repeat(100_000));
    machine.write("out/old", "kept");
    machine.write("../up.txt", "up");
    std::fs::create_dir(machine.path("share/empty")).unwrap();
    let inputs =
        ["run", "--input", "src/a b:é.txt", "--input", "share:lib", "--input", "../up.txt"];
    let script = ["tree", "then", "mkdir", "out/sub", "then", "cp", "lib/deep/big", "out/sub/new"];
    let ran = machine.creel(&inputs).args(&["--output", "out", GUEST_P2]).args(&script).ok();
    let seen =
        "/lib/\n/lib/deep/\n/lib/deep/big\n/lib/empty/\n/src/\n/src/a b:é.txt\n/tmp/\n/up.txt\n";
    assert_eq!(ran.out(), seen);
    assert_eq!(machine.list("out"), ["old", "sub"]);
    assert_eq!(machine.read("out/sub/new").len(), 100_000);
}

#[test]
fn a_rerun_prints_standard_output_once_and_a_failure_delivers_nothing() {
    let machine = Workstation::new();
    machine.write("result", "old");
    let script = "cat then warn noise then write result new then exit 4";
    let ran = machine.guest("run --retries 2 --output result", script).stdin("once").run().exits(4);
    assert_eq!((ran.out(), ran.stderr.matches("noise").count()), ("once", 3));
    assert_eq!(machine.read("result"), "old");
}

#[test]
fn standard_error_is_live_and_ctrl_c_kills() {
    let cluster = Cluster::start(1);
    let mut run = cluster.guest("run", "echo partial then warn started then sleep").start();
    run.wait_for("started");
    assert_eq!(run.stdout(), "");
    run.signal(Signal::INT);
    let ran = run.finish().exits(130);
    assert_eq!((ran.out(), ran.stderr.matches("started").count()), ("partial\n", 1));
    assert_eq!(cluster.json(&["ls"])[0]["state"], "killed");
}

#[test]
fn a_hang_up_detaches_from_a_cluster_and_ends_an_embedded_run() {
    let hang_up = |machine: &Workstation| {
        let mut run = machine.guest("run", "warn started then sleep").start();
        run.wait_for("started");
        run.signal(Signal::HUP);
        run.finish().exits(129)
    };
    let cluster = Cluster::start(1);
    hang_up(&cluster).says("creel wait");
    assert_eq!(cluster.json(&["ls"])[0]["state"], "running");
    let machine = Workstation::new();
    hang_up(&machine);
    assert!(machine.embedded_runs().is_empty());
}

#[test]
fn a_closed_pipe_quietly_kills_the_application() {
    let (cluster, (mut source, sink)) = (Cluster::start(1), std::io::pipe().unwrap());
    let run = cluster.guest("run --array 1-2000", "print 100000 then sleep 0.1 then true");
    let run = run.start_with(|command| _ = command.stdout(Stdio::from(sink)));
    source.read_exact(&mut [0]).unwrap();
    drop(source);
    let ran = run.finish().exits(141);
    assert!(!ran.stderr.contains("pipe"), "{}", ran.stderr);
    assert_eq!(cluster.json(&["ls"])[0]["state"], "killed");
}

#[test]
fn a_run_says_why_it_waits_and_outlasts_a_restart_of_the_manager() {
    let mut cluster = Cluster::start(0);
    let mut run = cluster.guest("run", "echo done").start();
    run.wait_for("is waiting: ");
    cluster.managers[0].kill();
    cluster.managers[0].start(&[]);
    cluster.add_node("late", &[]);
    assert_eq!(run.finish().exits(0).says("back in touch").out(), "done\n");
}

#[test]
fn a_master_prints_only_its_own_output_and_its_tasks_can_be_listed() {
    let cluster = Cluster::start(1);
    cluster.write("books/a", "one two");
    cluster.write("books/b", "three four five");
    let options = ["run", "--input", COUNT_WORDS, "--input", "books"];
    let ran = cluster.creel(&options).args(&[FAN_OUT, "books/a", "books/b"]).ok();
    assert_eq!(ran.says("counted 5 words").out(), "5\n");
    let id = cluster.newest_app();
    assert_eq!(cluster.json(&["tasks", &id])[1]["state"], "succeeded");
    assert_eq!(cluster.creel(&["logs", &id, "--task", "2"]).ok().out(), "3\n");
    assert_eq!(cluster.creel(&["logs", &id]).ok().out(), "5\n");
}

#[test]
fn a_log_that_nobody_reads_any_more_stops_nothing() {
    let machine = Workstation::new();
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let run = machine.guest("run", "echo done").env("CREEL_LOG", "info");
    let run = run.start_with(|command| _ = command.stderr(writer));
    assert_eq!(run.finish().exits(0).out(), "done\n");
}
