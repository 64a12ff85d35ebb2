//! What `tasks`, `top`, `why` and REST say of tasks that are running.

use creel_model::wire::user::ListRunning;
use creel_rpc::Calls;
use rustix::process::Signal;
use serde_json::Value;

use crate::harness::*;
use crate::masters::test_master;

/// Waits until `creel tasks --json` has a first task that passes `condition`.
fn first_task_when(machine: &Workstation, id: &str, condition: impl Fn(&Value) -> bool) -> Value {
    eventually("the first task", || {
        Some(machine.json(&["tasks", id])[0].clone()).filter(&condition)
    })
}

#[test]
fn a_running_task_has_its_node_and_its_figures_so_far() {
    let cluster = Cluster::start(1);
    for options in ["submit", "submit --array 1"] {
        let id = cluster.guest(options, "allocate 40 then spin then true {}").ok().word();
        let task =
            first_task_when(&cluster, &id, |task| task["peak_memory"].as_u64() > Some(40 << 20));
        assert_eq!((&task["state"], &task["node"]), (&"running".into(), &"n1".into()));
        let later =
            first_task_when(&cluster, &id, |it| it["fuel"].as_u64() > task["fuel"].as_u64());
        assert!(later["seconds"].as_f64() > task["seconds"].as_f64());
        assert!(later["started"] == task["started"] && task["started"].is_u64());
        cluster.creel(&["kill", &id]).ok();
    }
}

#[test]
fn a_users_own_masters_task_is_listed_before_it_ends() {
    let cluster = Cluster::start(1);
    let id = cluster.submit(&test_master(&cluster, &["nap"]));
    let task = first_task_when(&cluster, &id, |task| task["phase"] == "executing");
    assert_eq!(task["node"], "n1");
    assert!(cluster.creel(&["why", &id]).ok().out().contains("running longest:\n  task"));
}

#[test]
fn why_and_top_name_the_slow_task() {
    let mut cluster = Cluster::start(1);
    cluster.write("naps", "0\n9000\n0\n");
    let id = cluster.guest("submit --each-line naps", "sleep {}").ok().word();
    cluster.status_when(&id, |status| status["tasks"]["succeeded"] == 2);
    let why = eventually("the slow task to execute", || {
        let why = cluster.creel(&["why", &id]).ok().out().to_owned();
        why.contains("task 2 (9000): running for").then_some(why)
    });
    assert!(why.contains("on n1; the median task took"), "{why}");
    assert!(why.contains("it has every container that it asked for"), "{why}");
    let top = cluster.creel(&["top", "--once"]).ok().out().to_owned();
    assert!(top.lines().any(|line| line.contains("n1") && line.ends_with("9000")), "{top}");

    let http = Http::to(&mut cluster.managers[0]);
    let (running, eve) = (format!("/api/v1/apps/{id}/running"), cluster.user("eve", &[]));
    assert_eq!(http.by(&cluster).get(&running).json()[0]["item"], "9000");
    http.by(&cluster).get(&format!("/api/v1/apps/{id}/report")).says(",9000,running,");
    http.by(&eve).get(&running).is(404);
    http.by(&eve).get(&format!("/api/v1/apps/{id}/excerpts")).is(404);
    wire::in_time(async {
        let list = || ListRunning { app: id.parse().unwrap(), node: None };
        assert!(wire::connect(&cluster.profile()).open(list()).await.is_ok());
        assert!(wire::connect(&eve.profile()).open(list()).await.is_err());
    });
    assert!(cluster.creel(&["queues"]).ok().out().contains("admin 1"));
    assert!(!eve.creel(&["queues"]).ok().out().contains("admin"));
}

#[test]
fn why_says_when_containers_are_short() {
    let cluster = Cluster::start(1);
    let id = cluster.guest("submit --array 1-1000", "sleep then true {}").ok().word();
    wait_until("a shortage", || {
        cluster.creel(&["why", &id]).ok().out().contains("it is short of containers")
    });
}

#[test]
fn a_node_that_hangs_hides_only_its_own_tasks() {
    let mut cluster = Cluster::start(0);
    for name in ["n1", "n2"] {
        cluster.add_node(name, &["--cpu", "1"]);
    }
    let id = cluster.guest("submit --array 1-2", "sleep then true {}").ok().word();
    let nodes = |cluster: &Cluster| {
        let tasks = cluster.json(&["tasks", &id]);
        Vec::from_iter(
            tasks.as_array().unwrap().iter().filter_map(|it| it["node"].as_str().map(String::from)),
        )
    };
    wait_until("both tasks to run", || nodes(&cluster).len() == 2);
    cluster.node("n2").process().signal(Signal::STOP);
    wait_until("only the other's to be listed", || nodes(&cluster) == ["n1"]);
    wait_until("`why` to name the node", || {
        cluster.creel(&["why", &id]).ok().out().contains("node n2 is not answering")
    });
    cluster.node("n2").process().signal(Signal::CONT);
}
