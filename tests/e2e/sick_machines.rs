//! What is wrong with a node's own machine is said, worked round, and never charged to a task.

use std::{fs, net::UdpSocket};

use crate::harness::*;

#[test]
fn a_low_limit_on_open_files_fails_no_task() {
    let mut cluster = Cluster::start(0);
    let options = ["--name", "n1", "--cpu", "600", "--memory", "64GiB", "--disk", "64GiB"];
    let mut node = Daemon::new("node", cluster.root().join("n1"), &options);
    let limited = ["sh", "-c", "ulimit -n 1024 && exec \"$@\"", "-", CREEL];
    node.program = limited.map(String::from).into();
    node.start(&["--join", &cluster.invite(&["node"])]);
    cluster.nodes.insert("n1".into(), node);

    let run = "run --array 1-600 --memory 16MiB --disk 1MiB --output {}.o";
    let ran = cluster.guest(run, "write {}.o x then sleep 0.5 then echo {}").ok();
    assert_eq!(ran.out(), numbered(600));
}

#[test]
fn a_node_whose_folder_goes_turns_unhealthy_and_its_tasks_run_elsewhere() {
    let gate = Gate::closed();
    let mut cluster = Cluster::with_config(&gate.config(), 1);
    let run = gate.guest(&cluster, "run --array 1-6 --output {}.o", "wait then write {}.o {}");
    let run = run.start();
    gate.wait_for(2);
    cluster.add_node("n2", &[]);
    fs::remove_dir_all(&cluster.node("n1").dir).unwrap();
    gate.open();

    run.finish().exits(0);
    (1..=6).for_each(|item| assert_eq!(cluster.read(&format!("{item}.o")), item.to_string()));
    let sick = cluster.wait_for_node("n1", "unhealthy");
    assert!(sick["vitals"]["unhealthy"].as_str().unwrap().contains("could not write"), "{sick}");
}

#[test]
fn a_node_that_others_cannot_reach_is_named_and_given_no_work() {
    let mut cluster = Cluster::start(1);
    let deaf = UdpSocket::bind("127.0.0.1:0").unwrap();
    cluster.add_node("n2", &["--cpu", "3", "--advertise", &deaf.local_addr().unwrap().to_string()]);
    let early = cluster.guest("run --array 1-50", "echo {}").start();
    cluster.wait_for_node("n2", "unhealthy");
    assert!(cluster.creel(&["nodes"]).ok().out().contains("other nodes cannot reach it"));
    assert_eq!(early.finish().exits(0).out(), numbered(50));

    let too_wide_for_n1 = cluster.guest("submit --cpu 3", "true").ok().word();
    let why = cluster.creel(&["why", &too_wide_for_n1]).ok();
    assert!(why.out().contains("other nodes cannot reach it"), "{}", why.out());
}
