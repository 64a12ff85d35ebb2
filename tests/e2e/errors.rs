//! Mistakes get one clear message, and leave nothing behind.

use std::net::UdpSocket;

use crate::harness::*;

#[track_caller]
fn refused(command: Creel, words: &str) {
    let ran = command.run().exits(125).says(words);
    let help = ran.stderr.lines().last().is_some_and(|line| line.starts_with("help: "));
    assert!(help && ran.stdout.is_empty(), "{}", ran.stderr);
    assert_eq!(ran.stderr.matches(words).count(), 1, "{}", ran.stderr);
}

#[test]
fn what_cannot_run_is_refused_before_any_cluster_starts() {
    let machine = Workstation::new();
    machine.write("script.sh", "#!/bin/sh\necho hi\n");
    machine.write("cut.wasm", &std::fs::read(GUEST_P2).unwrap()[..2000]);
    machine.write("a/same", "a");
    machine.write("b/same", "b");
    refused(machine.creel(&["run", "script.sh"]), "script.sh is not a WASI program");
    refused(machine.creel(&["run", "cut.wasm"]), "cut short");
    refused(machine.creel(&["run", "absent.wasm"]), "absent.wasm does not exist");
    refused(machine.creel(&["run", "--array", "1-2", FAN_OUT]), "is a master");
    for (command, words) in [
        ("run --input absent.v", "absent.v does not exist"),
        ("run --input script.sh:../up", "`--input` a place without `..`, as in `script.sh:up`"),
        ("run --input a/same:x --input b/same:x", "two different inputs"),
        ("run --output ../up.txt", "`--output` to `up.txt`"),
        ("run --output /abs/x.txt", "`--output` to `x.txt`"),
        ("run --each-file *.png", "no file matches"),
        ("run --profile absent.toml", "no profile at absent.toml"),
        ("submit", "creel up"),
    ] {
        refused(machine.guest(command, "true"), words);
    }
    refused(machine.creel(&["status", "app-00000001-1"]), "no application");
    assert!(machine.embedded_runs().is_empty());
}

#[test]
fn usage_errors_exit_2_with_an_example() {
    let machine = Workstation::new();
    for (command, words) in [
        ("run --memory 64", "64MiB"),
        ("run --timeout 10", "10m"),
        ("run --cpu 0.0001", "0.5"),
        ("run --array 9-1", "1-100"),
        ("run --env =x", "KEY=VALUE"),
        ("run --array 1 --each-line x", "cannot be used with"),
        ("run --memroy 1G", "--memory"),
    ] {
        machine.guest(command, "true").run().exits(2).says(words);
    }
}

#[test]
fn a_missing_import_is_named_once_for_a_task_and_for_an_array() {
    let machine = Workstation::new();
    let module = r#"(module (import "env" "frobnicate" (func)) (memory (export "memory") 1)
                            (func (export "_start")))"#;
    machine.write("odd.wasm", wat::parse_str(module).unwrap());
    refused(machine.creel(&["run", "odd.wasm"]), "frobnicate");
    refused(machine.creel(&["run", "--array", "1-100", "odd.wasm"]), "frobnicate");
    assert!(machine.embedded_runs().is_empty());
}

#[test]
fn an_unreachable_manager_is_an_error_and_never_a_local_run() {
    let mut cluster = Cluster::start(0);
    let address = cluster.managers[0].address();
    cluster.managers[0].stop(Signal::TERM).exits(0);
    let ran = cluster.guest("run", "echo ran").run().exits(125).says(&address).says("help: ");
    assert!(ran.stdout.is_empty() && cluster.embedded_runs().is_empty());
}

#[test]
fn a_port_in_use_leaves_no_state_behind() {
    let (machine, taken) = (Workstation::new(), UdpSocket::bind("127.0.0.1:0").unwrap());
    let address = taken.local_addr().unwrap().to_string();
    refused(machine.creel(&["up", "--dir", "state", "--listen", &address]), &address);
    assert_eq!(machine.list("state"), [""; 0]);
}

#[test]
fn an_output_that_cannot_be_written_is_kept_for_fetch() {
    let machine = Workstation::new();
    machine.write("../elsewhere/mark", "");
    std::os::unix::fs::symlink("../elsewhere", machine.path("out")).unwrap();
    machine
        .guest("run --output .", "mkdir out then write out/x result")
        .run()
        .exits(125)
        .says("out/x");
    assert_eq!(machine.list("../elsewhere"), ["mark"]);
    machine.creel(&["fetch", &machine.newest_app(), "--into", "here"]).ok();
    assert_eq!(machine.read("here/out/x"), "result");
}

#[test]
fn fetching_another_users_job_writes_only_below_the_current_folder() {
    let cluster = Cluster::start(1);
    let owner = cluster.user("mallory", &[]);
    let id = owner.guest("submit --stdout ../escaped", "echo hi").ok().word();
    owner.creel(&["wait", &id]).ok();
    cluster.creel(&["fetch", &id]).run().exits(125).says("../escaped");
    assert!(!cluster.path("../escaped").exists());
    owner.creel(&["fetch", &id]).ok();
    assert_eq!(owner.read("../escaped"), "hi\n");
}
