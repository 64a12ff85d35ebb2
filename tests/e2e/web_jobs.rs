//! Running jobs with nothing but HTTP.

use std::io::{BufRead, BufReader};
use std::{fs, process::Command};

use serde_json::{Value, json};

use crate::harness::*;

/// A cluster whose administrator has put the guest in the folder `f`.
fn start(nodes: usize) -> (Cluster, Http) {
    let mut cluster = Cluster::start(nodes);
    let http = Http::to(&mut cluster.managers[0]).by(&cluster);
    put(&http, "guest.wasm", fs::read(GUEST_P2).unwrap());
    (cluster, http)
}

fn put(http: &Http, path: &str, bytes: impl AsRef<[u8]>) {
    http.send("PUT", &format!("/api/v1/uploads/f/{path}"), bytes).is(201);
}

fn submit(http: &Http, mut job: Value) -> Reply {
    job.as_object_mut().unwrap().entry("program").or_insert("guest.wasm".into());
    http.send_json("POST", "/api/v1/apps?folder=f", job)
}

fn words(script: &str) -> Vec<&str> {
    script.split(' ').collect()
}

#[test]
fn an_array_is_uploaded_submitted_and_fetched() {
    let (cluster, http) = start(1);
    let (large, long) = ("x".repeat(300_001), "n".repeat(150));
    put(&http, "in/a%20b.txt", "old");
    put(&http, "in/a%20b.txt", "one\n");
    put(&http, &format!("in/{long}.txt"), &large);
    let args = words("cp {} out/{/} then cat {}");
    let job = json!({"each-file": "in/*.txt", "output": ["out/{/}"], "args": args, "cpu": 0.5});
    let app = submit(&http, job).is(201).header("location").to_owned();
    http.send("DELETE", "/api/v1/uploads/f", "").is(204);

    let status = http.get(&format!("{app}?wait=10m")).json();
    assert_eq!(
        (&status["state"], &status["ending"]["exit_code"]),
        (&json!("succeeded"), &json!(0))
    );
    assert!(http.get(&format!("{app}/stdout")).text() == format!("one\n{large}"));
    assert_eq!(http.get(&format!("{app}/log?task=1")).text(), "one\n");
    assert_eq!(http.get(&format!("{app}/outputs/out/a%20b.txt")).text(), "one\n");
    http.get(&format!("{app}/outputs/out/c.txt")).is(404);

    cluster.write("all.tar", http.get(&format!("{app}/outputs")).is(200).body);
    let untar = Command::new("tar").args(["-xf", "all.tar"]).current_dir(cluster.path("")).status();
    assert!(untar.unwrap().success());
    assert_eq!(cluster.list("out").len(), 2);
    assert!(cluster.read(&format!("out/{long}.txt")) == large);

    let page = http.get(&format!("{app}/results")).json();
    assert_eq!(page["tasks"].as_array().unwrap().len(), 2);
    assert_eq!(
        http.get(&format!("{app}/results?from={}", page["next"])).json()["tasks"],
        json!([])
    );
    http.send("DELETE", &app, "").is(204);
    http.get(&app).is(404);
}

#[test]
fn a_job_file_runs_and_its_log_is_live() {
    let (_cluster, http) = start(1);
    let job = "\u{feff}program = 'guest.wasm'\r\nargs = ['warn', 'begun', 'then', 'sleep']\r\n";
    let app = http.send("POST", "/api/v1/apps?folder=f", job).is(201).header("location").to_owned();
    let log = BufReader::new(http.open("GET", &format!("{app}/log?follow=true"), b""));
    let mut lines = log.lines().map(Result::unwrap);
    assert!(lines.any(|line| line == "begun"));
    assert_eq!(http.get(&format!("{app}?wait=1ms")).json()["state"], "running");
    http.get(&format!("{app}/stdout")).is(400).says("has not ended");
    http.get(&format!("{app}/stdout?partial=true")).is(200);

    http.send("POST", &format!("{app}/kill"), "").is(204);
    assert_eq!(lines.count(), 0);

    let job = json!({"output": "o", "args": words("write o fine")});
    let app = submit(&http, job).is(201).header("location").to_owned();
    http.get(&format!("{app}?wait=10m")).is(200);
    http.get(&format!("{app}/outputs/o")).is(200).says("fine");
}

#[test]
fn a_job_cannot_name_the_managers_files_or_another_users() {
    let (cluster, http) = start(0);
    let secret = cluster.managers[0].dir.join("admin.toml");
    put(&http, "items", "../../admin.toml\n");
    for job in [
        json!({"input": secret}),
        json!({"input": "../../admin.toml:x"}),
        json!({"stdin": secret}),
        json!({"stdout": secret}),
        json!({"each-line": "items", "stdout": "{}"}),
        json!({"report": secret.with_extension("csv")}),
        json!({"each-row": secret, "args": ["{name}"]}),
        json!({"program": GUEST_P2}),
        json!({"each-line": secret}),
        json!({"each-file": "/none/*"}),
        json!({"each-line": "items", "input": "{}:x"}),
        json!({"each-line": "items", "stdin": "{}"}),
        json!({"steps": {"a": {"each-line": secret}}}),
    ] {
        submit(&http, job).is(400).says("outside the job's folder");
    }
    submit(&http, json!({"each-file": ".*/.*/*.toml"})).is(400).says("start with a dot");
    submit(&http, json!({"stderr": "errors"})).is(400).says("your own machine");
    http.send("PUT", "/api/v1/uploads/f/..%2F..%2Fadmin.toml", "").is(400);
    submit(&http.by(&cluster.user("eve", &[])), json!({})).is(404).says("no upload folder");

    let missing = submit(&http, json!({"input": "nope"})).is(400).says("nope does not exist");
    assert!(!missing.text().contains("uploads"), "{}", missing.text());
    submit(&http, json!({"memroy": "1M"})).is(400).says("`memory`");
    assert_eq!(http.get("/api/v1/apps").json(), json!([]));
}

#[test]
fn what_a_user_can_make_the_manager_hold_is_bounded() {
    let (_cluster, http) = start(0);
    let huge = http.with("Content-Length", &(5_u64 << 30).to_string());
    huge.send("PUT", "/api/v1/uploads/f/huge", "").is(429).says("4GiB");
    let arg = "x".repeat(1 << 20) + "{}";
    submit(&http, json!({"array": "1-300", "args": [arg]})).is(400).says("256MiB");

    let app = submit(&http, json!({})).is(201).header("location").to_owned();
    let follow = || {
        let mut log = BufReader::new(http.open("GET", &format!("{app}/log?follow=true"), b""));
        let mut status = String::new();
        log.read_line(&mut status).unwrap();
        status.contains("200").then_some(log)
    };
    let readers = Vec::from_iter((0..128).map(|_| follow().unwrap()));
    http.get(&app).is(429);
    drop(readers);
    wait_until("readers who hung up to be forgotten", || http.get(&app).status == 200);
}

#[test]
fn yarns_filters_select_applications() {
    let (cluster, http) = start(1);
    cluster.guest("run --name good", "true").ok();
    cluster.user("alice", &[]).guest("run --name bad --array 1", "exit {}").run().exits(1);
    let id = cluster.submit(&["--name", "slow", GUEST_P2, "sleep"]);
    cluster.status_when(&id, |status| status["state"] == "running");
    let slow = &http.get(&format!("/ws/v1/cluster/apps/{id}")).json()["app"];
    for (query, expected) in [
        ("", "slow bad good"),
        ("states=finished,RUNNING", "slow good"),
        ("states=finished&states=RUNNING", "slow good"),
        ("state=NEW", ""),
        ("finalStatus=FAILED", "bad"),
        ("user=alice", "bad"),
        ("queue=root.default&limit=2", "slow bad"),
        ("queue=other", ""),
        ("name=good&limit=1", "good"),
        ("applicationTypes=tasks", "bad"),
        ("applicationTags=x", ""),
        ("finishedTimeBegin=1", "bad good"),
        (&format!("startedTimeBegin={}", slow["startedTime"]), "slow"),
    ] {
        let apps = http.get(&format!("/ws/v1/cluster/apps?{query}")).json();
        let names = apps["apps"]["app"].as_array().unwrap().iter().map(|app| app["name"].as_str());
        assert_eq!(Vec::from_iter(names.flatten()).join(" "), expected, "{query}");
    }
    for bad in ["apps?states=DONE", "apps?limit=x", "apps/12", "nodes?states=UP"] {
        http.get(&format!("/ws/v1/cluster/{bad}")).is(400).says("BadRequestException");
    }
    assert_eq!(http.get("/api/v1/apps?search=ALICE%20ba").json()[0]["name"], "bad");
}

#[test]
fn a_small_request_cannot_swell_inside_the_manager() {
    let (cluster, http) = start(0);
    let line = "x".repeat(127 << 10) + "\n";
    put(&http, "line", &line);
    for args in [vec!["{}".repeat(100_000)], vec!["{}".into(); 100_000]] {
        submit(&http, json!({"each-line": "line", "args": args})).is(400).says("more than 8MiB");
    }
    (0..30).for_each(|number| put(&http, &format!("d/{number}"), vec![number; 30_000]));
    submit(&http, json!({"array": "1-100000", "input": "d:x{}"})).is(400).says("more than 256MiB");

    cluster.write("lines", line.repeat(600));
    let id = cluster.guest("submit --each-line lines", "true {#}").ok().word();
    http.get(&format!("/api/v1/apps/{id}/tasks")).says("more than 64MiB");
}

#[test]
fn a_page_of_results_is_cut_short_by_its_bytes() {
    let (cluster, http) = start(1);
    let count = 2 * creel_model::bounds::PAGE_BYTES / 100_000;
    cluster.write("lines", ("x".repeat(100_000) + "\n").repeat(count));
    cluster.guest("run --each-line lines", "true {#}").ok();
    let page = http.get(&format!("/api/v1/apps/{}/results", cluster.newest_app())).json();
    assert!(page["more"] == true && page["tasks"].as_array().unwrap().len() < count);
}

#[test]
fn advice_names_an_option_as_each_interface_does() {
    let (cluster, http) = start(0);
    submit(&http, json!({"output": "../x"})).is(400).says("set the job's `output` key to `x`");
    cluster.guest("submit --output ../x", "true").run().exits(125).says("set `--output` to `x`");
    cluster.write("job.toml", format!("program = {GUEST_P2:?}\noutput = '../x'"));
    cluster.creel(&["submit", "job.toml"]).run().exits(125).says("set `output` to `x`");
}
