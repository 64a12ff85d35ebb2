//! Each way in which one task can end, on both previews.

use crate::harness::*;

/// Runs `creel run OPTIONS GUEST COMMAND` on each preview. Both are split at spaces.
fn on_both(options: &str, command: &str, check: impl Fn(Ran)) {
    for guest in GUESTS {
        check(crate::sandbox::run(&Workstation::new(), options, guest, command).run());
    }
}

#[test]
fn a_programs_own_code_comes_through_whatever_it_is() {
    for code in [0, 3, 126, 255] {
        on_both("", &format!("echo out then warn err then exit {code}"), |ran| {
            assert_eq!(ran.exits(code).says("err\n").out(), "out\n");
        });
    }
}

#[test]
fn a_timeout_ends_a_spinner_and_a_sleeper_with_124() {
    for command in ["spin", "sleep"] {
        on_both("--timeout 200ms", command, |ran| {
            ran.exits(124).says("timed out after 200ms").says("--timeout");
        });
    }
}

#[test]
fn a_missing_output_is_125() {
    on_both("--output a --output b --output c", "write a 1 then write c 3", |ran| {
        ran.exits(125).says("did not write its output b");
    });
}

#[test]
fn a_trap_is_134_with_a_backtrace_and_what_was_printed() {
    on_both("", "echo before then trap", |ran| {
        let ran = ran.exits(134).says("asked to trap").says("backtrace:").says("guest::trap");
        assert_eq!(ran.out(), "before\n");
    });
    on_both("", "recurse", |ran| drop(ran.exits(134).says("call stack exhausted")));
}

#[test]
fn failing_for_want_of_memory_is_137() {
    on_both("--memory 32MiB", "allocate 24", |ran| drop(ran.exits(0)));
    for (memory, command) in [("32MiB", "allocate 33"), ("64KiB", "true")] {
        on_both(&format!("--memory {memory}"), command, |ran| {
            ran.exits(137).says(&format!("limit of {memory}")).says("--memory");
        });
    }
}

#[test]
fn failing_for_want_of_disk_is_137() {
    let sharing = "fill a 600000 then print 600000";
    for command in ["fill a 2000000", "print 2000000", sharing, "print-regardless 2000000"] {
        on_both("--disk 1MiB", command, |ran| {
            ran.exits(137).says("limit of 1MiB").says("--disk");
        });
    }
}

#[test]
fn a_program_that_copes_with_a_full_disk_succeeds() {
    on_both("--disk 1MiB", "try fill a 2000000 then rm a then fill b 1000000", |ran| {
        assert_ne!(ran.exits(0).out(), "ok\n");
    });
}

#[test]
fn running_out_of_fuel_is_152() {
    on_both("--fuel 5M", "spin", |ran| drop(ran.exits(152).says("limit of 5M").says("--fuel")));
}

#[test]
fn a_kill_is_137_and_keeps_the_output_and_the_fuel() {
    let cluster = Cluster::start(1);
    for guest in GUESTS {
        for command in
            ["spin", "sleep", "loop-on read", "loop-on write", "loop-on random", "loop-on stat"]
        {
            let script = format!("spin 100000 then warn started then {command}");
            let mut run = crate::sandbox::run(&cluster, "", guest, &script).start();
            run.wait_for("started\n");
            let id = cluster.newest_app();
            cluster.creel(&["kill", &id]).ok();
            run.finish().exits(137);
            cluster.status_when(&id, |status| status["fuel"].as_u64() > Some(100_000));
            let logs = cluster.creel(&["logs", &id]).ok();
            assert!(logs.stderr.contains("started") || logs.out().contains("started"), "{command}");
        }
    }
}

#[test]
fn the_same_work_burns_the_same_fuel_however_it_ends() {
    let cluster = Cluster::start(2);
    for guest in GUESTS {
        for end in ["exit 0", "trap"] {
            let script = format!("spin 1000000 then fill a 100000 then {end} then echo {{}}");
            let id = crate::sandbox::start(&cluster, "--array 1-4", guest, &script);
            cluster.creel(&["wait", &id]).run();
            let tasks = cluster.json(&["tasks", &id]);
            let fuel = Vec::from_iter((0..4).map(|task| tasks[task]["fuel"].as_u64().unwrap()));
            assert!(fuel[0] > 1_000_000 && fuel == [fuel[0]; 4], "{fuel:?}");
        }
    }
}

#[test]
fn standard_input_and_output_are_bytes_at_any_size() {
    for guest in GUESTS {
        for size in [0, 255, 32 * 1024, 32 * 1024 + 1, 5_000_000] {
            let bytes = Vec::from_iter((0..size).map(|at: u32| (at ^ at >> 9) as u8));
            let ran = Workstation::new().creel(&["run", guest, "cat"]).stdin(bytes.clone()).ok();
            assert!(ran.stdout == bytes, "{size} bytes came back as {}", ran.stdout.len());
        }
    }
}
