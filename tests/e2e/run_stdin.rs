//! An attached run's standard input, which is read only if its program reads it.

use std::io::{Read, Write, pipe};

use crate::harness::*;

#[test]
fn input_that_the_program_never_reads_is_left_for_the_next_command() {
    let (machine, (mut source, mut sink)) = (Workstation::new(), pipe().unwrap());
    sink.write_all(b"a\nb\n").unwrap();
    for guest in GUESTS {
        let run = machine.creel(&["run", guest, "echo", "hi"]);
        let run = run.start_with(|command| _ = command.stdin(source.try_clone().unwrap()));
        assert_eq!(run.finish().exits(0).out(), "hi\n");
    }
    drop(sink);
    let mut left = String::new();
    source.read_to_string(&mut left).unwrap();
    assert_eq!(left, "a\nb\n");
}

#[test]
fn the_wait_for_input_is_not_counted_and_outlasts_the_manager() {
    let (mut cluster, (source, mut sink)) = (Cluster::start(1), pipe().unwrap());
    // The wait is announced two seconds into the run at the earliest.
    let mut run = cluster.guest("run --timeout 1s", "cat").start_with(|it| _ = it.stdin(source));
    run.wait_for("waiting for the end of standard input");
    cluster.managers[0].kill();
    cluster.managers[0].start(&[]);
    sink.write_all(b"late").unwrap();
    drop(sink);
    assert_eq!(run.finish().exits(0).out(), "late");
}

#[test]
fn a_pipeline_runs_though_its_reader_took_the_only_room() {
    let (cluster, (source, sink)) = (Cluster::start(1), pipe().unwrap());
    let mut reader = cluster.guest("run --cpu 2", "cat").start_with(|it| _ = it.stdin(source));
    reader.wait_for("waiting for the end of standard input");
    let writer = cluster.guest("run --cpu 2", "echo piped").start_with(|it| _ = it.stdout(sink));
    writer.finish().exits(0);
    assert_eq!(reader.finish().exits(0).out(), "piped\n");
}

#[test]
fn a_hang_up_hands_the_input_over_and_a_retry_never_does_without_it() {
    let gate = Gate::closed();
    let cluster = Cluster::with_config(&gate.config(), 1);
    let run = gate.guest(&cluster, "run", "wait then cat").stdin("kept").start();
    gate.wait_for(1);
    run.signal(Signal::HUP);
    run.finish().exits(129);
    gate.open();
    let id = cluster.newest_app();
    cluster.creel(&["wait", &id]).ok();
    assert_eq!(cluster.creel(&["fetch", &id]).ok().out(), "kept");

    cluster.guest("run --memory 16MiB", "allocate 32 then cat").stdin("unsent").run().exits(137);
    let retry = cluster.creel(&["retry", &cluster.newest_app(), "--memory", "128MiB"]);
    retry.run().exits(125).says("never sent");
}
