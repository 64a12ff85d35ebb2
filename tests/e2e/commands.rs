//! Looking at a cluster, steering it, and starting it.

use std::net::{SocketAddr, UdpSocket};

use serde_json::{Value, json};

use crate::harness::*;

/// The named fields of a JSON object, all of which must be there.
#[track_caller]
fn fields(object: &Value, names: &str) -> Value {
    names.split(' ').map(|name| object.get(name).expect(name).clone()).collect()
}

#[test]
fn a_submitted_array_is_followed_from_start_to_removal() {
    let cluster = Cluster::start(1);
    let submit = "submit --name sweep --array 0,9999 --output {}.o";
    let id = cluster.guest(submit, "write {}.o x then echo at {} then sleep {}").ok().word();
    let tasks =
        json!({"total": 2, "waiting": 0, "running": 1, "paused": 0, "succeeded": 1, "failed": 0});
    let status = cluster.status_when(&id, |status| status["tasks"] == tasks);
    let expected = json!([id, "sweep", "default", "running", 1, null]);
    assert_eq!(fields(&status, "id name queue state attempts expires"), expected);
    assert!(status["fuel"].as_u64() > Some(0) && status["user"].is_string());

    let mut logs = cluster.creel(&["logs", &id, "--task", "9999", "-f"]).start();
    logs.wait_for("at 9999");
    let tasks = cluster.json(&["tasks", &id]);
    let names = "index item state attempts exit_code cause node";
    assert_eq!(fields(&tasks[0], names), json!([0, "0", "succeeded", 1, 0, null, "n1"]));
    assert!(
        fields(&tasks[0], "seconds fuel peak_memory")
            .as_array()
            .unwrap()
            .iter()
            .all(Value::is_number)
    );
    assert_eq!(fields(&tasks[1], "index state"), json!([9999, "running"]));

    cluster.creel(&["fetch", &id]).run().exits(125).says("--partial");
    assert_eq!(cluster.creel(&["fetch", &id, "--partial"]).ok().out(), "at 0\n");
    assert_eq!(cluster.list(""), ["0.o"]);
    cluster.creel(&["priority", &id, "-3"]).ok();
    cluster.creel(&["rm", &id]).run().exits(125);
    cluster.creel(&["kill", &id]).ok();
    cluster.creel(&["wait", &id]).run().exits(137);
    assert_eq!(logs.finish().exits(0).out(), "at 9999\n");
    let listed = cluster.json(&["ls"]);
    assert_eq!(fields(&listed[0], "state priority"), json!(["killed", -3]));
    assert!(listed[0]["expires"].is_string());
    cluster.creel(&["rm", &id]).ok();
    assert_eq!(cluster.json(&["ls"]), json!([]));
}

#[test]
fn a_single_program_is_one_task_whose_logs_outlast_its_node() {
    let mut cluster = Cluster::start(1);
    let id = cluster.guest("submit", "echo out then warn err then exit 7").ok().word();
    cluster.creel(&["wait", &id]).run().exits(7);
    cluster.node("n1").power_off();
    let tasks = cluster.json(&["tasks", &id, "--failed"]);
    assert_eq!(fields(&tasks[0], "index state exit_code cause"), json!([1, "failed", 7, "exit"]));
    assert_eq!(cluster.creel(&["logs", &id, "--task", "1"]).ok().says("err").out(), "out\n");
    assert!(cluster.creel(&["why", &id]).ok().out().contains("exit code 7"));
}

#[test]
fn names_and_items_cannot_drive_the_terminal() {
    let cluster = Cluster::start(1);
    let submit =
        ["--name", "a\x1b[2J\nb", "--each-line", "-", GUEST_P2, "exit", "1", "then", "true"];
    let id = cluster.creel(&["submit"]).args(&submit).stdin("c\x1b]0;x\x07").ok().word();
    let waited = cluster.creel(&["wait", &id]).run().exits(1).stderr;
    let commands = [&["ls"][..], &["status", &id], &["tasks", &id], &["why", &id]];
    for shown in
        commands.map(|args| cluster.creel(args).ok().out().to_owned()).iter().chain([&waited])
    {
        assert!(shown.contains(r"\u{1b}") && !shown.contains(['\x1b', '\x07']), "{shown}");
    }
}

#[test]
fn up_serves_resumes_and_ends_its_tasks_only_on_ctrl_c() {
    let machine = Workstation::new();
    let mut up =
        Daemon::new("up", machine.path("state"), &["--listen", "127.0.0.1:0", "--rack", "r1"]);
    up.start(&[]);
    let creel = |args: &[&str]| machine.creel(args).env("CREEL_PROFILE", "state/admin.toml");
    assert_eq!(
        fields(&creel(&["nodes", "--json"]).ok().json()[0], "rack state"),
        json!(["r1", "running"])
    );
    let id = creel(&["submit", GUEST_P2, "echo", "started", "then", "sleep"]).ok().word();
    creel(&["logs", &id, "-f"]).start().wait_for("started");

    assert_eq!(up.stop(Signal::TERM).exits(0).out().lines().count(), 1);
    let runners = up.runners();
    up.start(&[]);
    wait_until("its logs", || creel(&["logs", &id]).ok().out() == "started\n");
    assert_eq!((runners.len(), &runners), (1, &up.runners()));
    up.stop(Signal::INT).exits(0);
    wait_until("the runner's end", || up.runners().is_empty());
}

#[test]
fn the_node_of_an_up_that_listens_everywhere_is_found_where_its_manager_is() {
    let (machine, args) =
        (Workstation::new(), ["--listen", "0.0.0.0:0", "--advertise", "127.0.0.2:7450"]);
    let mut up = Daemon::new("up", machine.path("state"), &args);
    up.start(&[]);
    let nodes = machine.creel(&["nodes", "--json"]).env("CREEL_PROFILE", "state/admin.toml").ok();
    let address: SocketAddr = nodes.json()[0]["address"].as_str().unwrap().parse().unwrap();
    assert_eq!(address.ip().to_string(), "127.0.0.2");
    assert_eq!(UdpSocket::bind(address).unwrap_err().kind(), std::io::ErrorKind::AddrInUse);
}

#[test]
fn an_administrator_steers_nodes_and_queues() {
    let cluster = Cluster::with_config("[queues.etl]\nguarantee = \"50%\"\n[queues.default]", 1);
    let node_state = || cluster.json(&["nodes"])[0]["state"].clone();
    cluster.creel(&["admin", "drain", "n1", "--wait"]).ok();
    assert_eq!(node_state(), "decommissioned");
    cluster.creel(&["admin", "readmit", "n1"]).ok();
    wait_until("n1 to be back", || node_state() == "running");

    cluster.creel(&["admin", "queue", "stop", "etl"]).ok();
    cluster.guest("run --queue etl", "true").run().exits(125).says("stopped");
    cluster.creel(&["admin", "queue", "start", "etl"]).ok();
    cluster.creel(&["admin", "roll-keys"]).ok();
    cluster.guest("run --queue etl", "true").ok();
    assert!(cluster.creel(&["queues"]).ok().out().contains("50%"));
    let usage = || cluster.json(&["admin", "usage", "--by", "queue", "--from", "2020-01-01"]);
    let etl = |row: &Value| row["queue"] == "etl" && row["fuel"].as_u64() > Some(0);
    wait_until("etl's usage", || usage().as_array().unwrap().iter().any(etl));

    cluster.write_config("[queues.etl]\nguarantea = \"50%\"");
    cluster.creel(&["admin", "reload"]).run().exits(125).says("line 2").says("guarantee");
    assert_eq!(cluster.json(&["admin", "managers"])[0]["state"], "active");
    assert!(cluster.creel(&["admin", "backup", "saved"]).ok().out().contains("not included"));
    assert!(cluster.path("saved").metadata().unwrap().len() > 0);
}

#[test]
fn a_ticket_and_a_token_each_work_until_they_are_spent() {
    let (cluster, machine) = (Cluster::start(0), Workstation::new());
    let ticket = cluster.invite(&["user", "alice", "--group", "etl"]);
    machine.creel(&["login", "-"]).stdin(format!("{ticket}\r\n")).ok().says("alice");
    machine.creel(&["login", &ticket]).run().exits(125);
    let token = machine.creel(&["token", "create"]).ok().word();
    machine.creel(&["token", "renew", &token]).ok().says("expires");
    machine.creel(&["token", "cancel", &token]).ok();
    machine.creel(&["token", "renew", &token]).run().exits(125);
    cluster.creel(&["admin", "revoke", "user", "alice"]).ok();
    machine.creel(&["ls"]).run().exits(125);
}

#[test]
fn completions_name_the_options() {
    assert!(Workstation::new().creel(&["completions", "bash"]).ok().out().contains("--each-file"));
}

#[test]
fn simulate_shows_the_effect_of_a_configuration() {
    let machine = Workstation::new();
    machine.write("cluster.toml", "[queues.etl]\nlimit = \"50%\"");
    let apps = "[[apps]]\nqueue = 'etl'\ntasks = 64\nduration = '30s'";
    machine.write("load.toml", format!("[[nodes]]\ncount = 4\ncpu = 8\n{apps}"));
    let report = machine.json(&["simulate", "--config", "cluster.toml", "load.toml"]);
    assert_eq!(fields(&report["queues"][0], "name tasks peak_share"), json!(["etl", 64, 0.5]));
    machine.write("load.toml", "[[nodes]]\ncuont = 4");
    machine.creel(&["simulate", "load.toml"]).run().exits(125).says("load.toml: line 2");
}

#[test]
fn a_nodes_code_cache_may_be_a_relative_path() {
    let machine = Workstation::new();
    let mut up =
        machine.creel(&["up", "--dir", "state", "--code-cache", "../.cache/creel/code"]).start();
    up.wait_for(" ready");
    machine.guest("run --profile state/admin.toml --disk 1MiB --memory 16MiB", "true").ok();
    up.signal(Signal::INT);
    up.finish().exits(0);
}
