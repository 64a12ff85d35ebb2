//! Advice names a flag on the command line and a key over REST, whichever way the job came in.

use std::fs;

use serde_json::{Value, json};

use crate::harness::*;

const FLAG: &str = "`--memory`";
const KEY: &str = "the job's `memory` key";

/// Starts a cluster whose administrator has put the guest in the upload folder `f`.
fn start() -> (Cluster, Http) {
    let mut cluster = Cluster::start(1);
    let http = Http::to(&mut cluster.managers[0]).by(&cluster);
    http.send("PUT", "/api/v1/uploads/f/guest.wasm", fs::read(GUEST_P2).unwrap()).is(201);
    (cluster, http)
}

#[track_caller]
fn assert_advises(message: &Value, advice: &str) {
    assert!(message.as_str().is_some_and(|text| text.contains(advice)), "no {advice} in {message}");
}

#[test]
fn a_refused_submission_names_a_flag_or_a_key() {
    let (cluster, http) = start();
    cluster.guest("submit --memory 64GiB", "true").run().exits(125).says(FLAG);
    let job = json!({"program": "guest.wasm", "memory": "64GiB"});
    http.send_json("POST", "/api/v1/apps?folder=f", job).is(400).says(KEY);

    // The router refuses a malformed id before any handler runs.
    http.get("/api/v1/apps/12").is(400).says("`GET /api/v1/apps` lists them");
}

#[test]
fn a_task_that_ran_out_of_memory_names_a_flag_or_a_key() {
    let (cluster, http) = start();
    let job = json!({"program": "guest.wasm", "memory": "16MiB", "args": ["allocate", "64"]});
    let submitted = http.send_json("POST", "/api/v1/apps?folder=f", job).json();
    let id = submitted["id"].as_str().unwrap();

    let app = http.get(&format!("/api/v1/apps/{id}?wait=10m")).json();
    assert_advises(&app["ending"]["message"], KEY);
    assert_advises(&app["history"][0]["message"], KEY);
    for (path, pointer) in [
        ("/api/v1/apps".to_owned(), "/0/ending/message"),
        (format!("/api/v1/apps/{id}/tasks"), "/0/message"),
        (format!("/api/v1/apps/{id}/results"), "/tasks/0/message"),
        ("/ws/v1/cluster/apps".to_owned(), "/apps/app/0/diagnostics"),
        (format!("/ws/v1/cluster/apps/{id}"), "/app/diagnostics"),
        (
            format!("/ws/v1/cluster/apps/{id}/appattempts"),
            "/appAttempts/appAttempt/0/diagnosticsInfo",
        ),
    ] {
        assert_advises(http.get(&path).json().pointer(pointer).unwrap(), KEY);
    }

    cluster.creel(&["wait", id]).run().exits(137).says(FLAG);
    assert_advises(&cluster.json(&["status", id])["message"], FLAG);
    assert_advises(&cluster.json(&["ls"])[0]["message"], FLAG);
    assert_advises(&cluster.json(&["tasks", id])[0]["message"], FLAG);
}
