//! The sandbox's edges: tasks that try to take more than they were given, or to get out.

use std::{fs, process::Stdio};

use rustix::process::Pid;

use crate::harness::*;

fn command(machine: &Workstation, verb: &str, options: &str, guest: &str, script: &str) -> Creel {
    let words = options.split_whitespace().chain([guest]).chain(script.split_whitespace());
    machine.creel(&[verb]).args(&Vec::from_iter(words))
}

/// `creel run OPTIONS GUEST SCRIPT`, where the options and the script are split at spaces.
pub fn run(machine: &Workstation, options: &str, guest: &str, script: &str) -> Creel {
    command(machine, "run", options, guest, script)
}

/// The same with `creel submit`. Returns the application's id.
pub fn start(machine: &Workstation, options: &str, guest: &str, script: &str) -> String {
    command(machine, "submit", options, guest, script).ok().word()
}

/// Writes a preview-1 module with these fields and an exported memory.
fn module(machine: &Workstation, fields: &str) -> &'static str {
    let text = format!(r#"(module {fields} (memory (export "memory") 1))"#);
    machine.write("odd.wasm", wat::parse_str(text).unwrap());
    "odd.wasm"
}

#[test]
fn misbehaving_tasks_fail_alone_while_a_neighbour_gets_right_answers() {
    let mut cluster = Cluster::start(0);
    cluster.add_node("n1", &["--cpu", "8"]);
    let (rogue, neighbour) = (cluster.user("rogue", &[]), cluster.user("neighbour", &[]));
    let spinner = start(&rogue, "", GUEST_P1, "loop-on random");
    let misdeeds = [
        ("hoard-memory", 137, "--memory"),
        ("recurse", 134, "call stack exhausted"),
        ("write a 1 then hoard-files a", 1, "hoard-files"),
        ("hoard-names", 137, "--disk"),
        ("hoard-removed 1000000", 137, "--disk"),
        ("truncate a 9000000", 137, "--disk"),
        ("write-at a 9000000 x", 137, "--disk"),
        ("print 9000000", 137, "--disk"),
    ];
    let answers = String::from_iter((1..=200).map(|item| format!("{item}\n")));
    for guest in GUESTS {
        for (script, code, cause) in misdeeds {
            let misdeed = run(&rogue, "--memory 64MiB --disk 8MiB", guest, script).start();
            let honest = run(&neighbour, "--array 1-200", guest, "write a {} then cat a then echo");
            assert_eq!(honest.ok().out(), answers, "beside {script}");
            misdeed.finish().exits(code).says(cause);
            cluster.assert_daemons_are_small();
        }
    }
    assert_eq!(rogue.json(&["status", &spinner])["attempts"], 1, "the rogue's runner survived");
}

#[test]
fn open_files_are_bounded() {
    for guest in GUESTS {
        let ran =
            run(&Workstation::new(), "", guest, "write a 1 then hoard-files a").run().exits(1);
        assert!((1000..=1024).contains(&ran.word().parse::<u32>().unwrap()), "{}", ran.out());
    }
}

#[test]
fn every_memory_and_table_counts_against_one_limit() {
    let machine = Workstation::new();
    let start = r#"(func (export "_start"))"#;
    for hoard in ["(memory 200) (memory 200)", "(memory 200) (table 900000 funcref)"] {
        let program = module(&machine, &format!("{hoard} {start}"));
        run(&machine, "--memory 32MiB", program, "").ok();
        run(&machine, "--memory 16MiB", program, "").run().exits(137).says("--memory");
    }
    let heap = r#"(type $bytes (array (mut i8)))
        (func (export "_start") (drop (array.new_default $bytes (i32.const 20000000))))"#;
    run(&machine, "--memory 256MiB", module(&machine, heap), "").ok();
    run(&machine, "--memory 16MiB", module(&machine, heap), "").run().exits(137).says("--memory");
}

#[test]
fn a_loop_of_bare_host_calls_cannot_outlast_its_timeout() {
    let machine = Workstation::new();
    let program = module(
        &machine,
        r#"(import "wasi_snapshot_preview1" "random_get" (func $random (param i32 i32) (result i32)))
        (func (export "_start")
            (drop (memory.grow (i32.const 512)))
            (loop (drop (call $random (i32.const 0) (i32.const 33554432))) (br 0)))"#,
    );
    run(&machine, "--timeout 100ms", program, "").run().exits(124);
}

#[test]
fn a_write_larger_than_one_host_call_is_a_short_one() {
    let machine = Workstation::new();
    let program = module(
        &machine,
        r#"(import "wasi_snapshot_preview1" "fd_write" (func $write (param i32 i32 i32 i32) (result i32)))
        (import "wasi_snapshot_preview1" "proc_exit" (func $exit (param i32)))
        (func (export "_start")
            (drop (memory.grow (i32.const 1600)))
            (i32.store (i32.const 4) (i32.const 100000000))
            (call $exit (call $write (i32.const 1) (i32.const 0) (i32.const 1) (i32.const 8))))"#,
    );
    assert_eq!(run(&machine, "", program, "").ok().stdout.len(), 32 << 20);
}

#[test]
fn what_cannot_be_run_is_refused_with_its_reason() {
    let machine = Workstation::new();
    for (fields, reason) in [
        (r#"(import "env" "launch" (func)) (func (export "_start"))"#, "env::launch"),
        (r#"(func (export "add"))"#, "_start"),
        (r#"(memory 1 1 shared) (func (export "_start"))"#, "has a shared memory"),
    ] {
        run(&machine, "", module(&machine, fields), "").run().exits(125).says(reason);
    }
    let component = r#"(component (import "acme:gpu/kernels" (instance (export "f" (func)))))"#;
    machine.write("odd.wasm", wat::parse_str(component).unwrap());
    run(&machine, "", "odd.wasm", "").run().exits(125).says("acme:gpu/kernels");
}

#[test]
fn atomic_instructions_work_on_a_memory_that_is_not_shared() {
    let machine = Workstation::new();
    let fields = r#"(memory 1) (func (export "_start")
        (drop (i32.atomic.rmw.add (i32.const 0) (i32.const 7)))
        (drop (memory.atomic.notify (i32.const 0) (i32.const 1)))
        (if (i32.ne (i32.atomic.load (i32.const 0)) (i32.const 7)) (then unreachable)))"#;
    run(&machine, "", module(&machine, fields), "").ok();
}

#[test]
fn the_compiler_takes_no_native_code_not_even_its_own() {
    let machine = Workstation::new();
    let wasm = fs::read(machine.path(module(&machine, r#"(func (export "_start"))"#))).unwrap();
    let native = machine.creel(&["internal", "compile"]).stdin(wasm).ok().stdout;
    let again = machine.creel(&["internal", "compile"]).stdin(native).run();
    assert_eq!(again.exits(3).says("not a WebAssembly file").stdout, b"");
}

#[test]
fn more_sandboxes_than_the_pool_holds_run_at_once() {
    let mut cluster = Cluster::start(0);
    cluster.add_node("n1", &["--cpu", "4"]);
    let options = "--array 1-300 --cpu 0.01 --memory 4MiB --disk 1MiB";
    let id = start(&cluster, options, GUEST_P2, "echo awake {} then sleep");
    for task in ["1", "150", "300"] {
        wait_until("every task to start", || {
            cluster.creel(&["logs", &id, "--task", task]).run().out().contains("awake")
        });
    }
    assert_eq!(run(&cluster, "", GUEST_P1, "echo one more").ok().out(), "one more\n");
    assert_eq!(cluster.json(&["status", &id])["tasks"]["failed"], 0);
}

/// A line of one of the files in which the kernel describes a process.
fn fact(process: Pid, file: &str, name: &str) -> String {
    let text = fs::read_to_string(format!("/proc/{}/{file}", process.as_raw_nonzero())).unwrap();
    text.lines().find_map(|line| line.strip_prefix(name)).unwrap().trim().into()
}

/// Landlock shows only as the promise that a process must make before it can use it.
fn is_confined(process: Pid) -> bool {
    fact(process, "status", "NoNewPrivs:") == "1"
}

#[test]
fn the_compiler_is_limited_and_confined_before_it_reads_a_program() {
    let machine = Workstation::new();
    let compiler = machine.creel(&["internal", "compile"]).start_with(|command| {
        command.stdin(Stdio::piped());
    });
    wait_until("the compiler to confine itself", || is_confined(compiler.pid()));
    assert!(fact(compiler.pid(), "limits", "Max data size").starts_with("6442450944"));
}

#[test]
fn a_confined_runner_finishes_without_its_daemon_and_delivers_once_it_is_back() {
    let mut cluster = Cluster::start(1);
    let script = "warn started then sleep 1 then print 3000000 then fill out 3000000";
    let mut task = run(&cluster, "--output out", GUEST_P2, script).start();
    task.wait_for("started");
    let runner = cluster.node("n1").runners()[0];
    assert!(is_confined(runner));

    cluster.node("n1").kill();
    // On a slow machine, the task may have delivered before its daemon was killed.
    wait_until("the task to write its output", || {
        let work = fs::read_dir(format!("/proc/{}/cwd/work", runner.as_raw_nonzero())).unwrap();
        let written = |folder: fs::DirEntry| fs::metadata(folder.path().join("out")).ok();
        let mut folders = work.flatten().filter(|entry| entry.path().is_dir());
        folders.all(|folder| written(folder).is_some_and(|file| file.len() == 3_000_000))
    });
    cluster.node("n1").start(&[]);
    assert_eq!(task.finish().exits(0).stdout.len(), 3_000_000);
    assert_eq!(cluster.read("out").len(), 3_000_000);
    assert_eq!(cluster.json(&["ls"])[0]["attempts"], 1);
}
