//! Who gets in over HTTP, where it is served, and what it tells those who do not.

use std::io::{Read, Write};

use serde_json::json;

use crate::harness::*;
use crate::run_terminal::OnTerminal;

#[test]
fn rest_needs_a_live_token_and_applies_the_acls() {
    let mut cluster = Cluster::start(1);
    let http = Http::to(&mut cluster.managers[0]);
    let [alice, bob, eve] = ["alice", "bob", "eve"].map(|name| cluster.user(name, &[]));
    let id = alice.submit(&["--view", "bob", GUEST_P2, "sleep"]);
    let (yarn, own) = (format!("/ws/v1/cluster/apps/{id}"), format!("/api/v1/apps/{id}"));

    let token = alice.creel(&["token", "create"]).ok().word();
    let cancelled = http.with("Authorization", &format!("Bearer {token}"));
    cancelled.get(&yarn).is(200);
    alice.creel(&["token", "cancel", &token]).ok();
    let pages = ["", "/info", "/metrics", "/scheduler", "/nodes", "/nodes/n1", "/apps"];
    let pages = pages.map(|page| format!("/ws/v1/cluster{page}"));
    for path in pages.iter().chain([&yarn, &own, &"/api/v1/overview".into()]) {
        for stranger in [&http, &cancelled, &http.with("Authorization", "Bearer x")] {
            stranger.get(path).is(401);
        }
    }

    let [alice, bob, eve] = [alice, bob, eve].map(|machine| http.by(&machine));
    for part in ["", "/log", "/log?follow=true", "/stdout", "/outputs", "/tasks", "/results"] {
        eve.get(&format!("{own}{part}")).is(404);
    }
    assert_eq!(eve.get("/ws/v1/cluster/apps").json()["apps"]["app"], json!([]));
    let kill =
        |who: &Http| who.send_json("PUT", &format!("{yarn}/state"), json!({"state": "KILLED"}));
    kill(&eve).is(404);
    kill(&bob).is(403);
    assert_eq!(bob.get(&yarn).json()["app"]["finalStatus"], "UNDEFINED");
    assert_eq!(kill(&alice).json(), json!({"state": "KILLED"}));
    cluster.managers[0].process().wait_for(&format!("kill {id}"));
}

#[test]
fn a_link_works_once_and_neither_half_of_a_session_works_alone() {
    let mut cluster = Cluster::start(0);
    let http = Http::to(&mut cluster.managers[0]);
    let link = cluster.user("alice", &[]).creel(&["ui"]).ok().word();
    let code = link.strip_prefix(&format!("http://{}/#sign-in=", http.address)).unwrap();
    let sign_in = || http.with("Creel-Link", code).send("POST", "/api/v1/session", "");
    let session = sign_in().is(200);
    sign_in().is(401).says("has been used");

    let (cookie, rules) = session.header("set-cookie").split_once(';').unwrap();
    assert!(rules.contains("HttpOnly") && rules.contains("SameSite=Strict"), "{rules}");
    let half = session.json()["half"].as_str().unwrap().to_owned();
    http.with("Cookie", cookie).get("/api/v1/session").is(401);
    http.with("Creel-Session", &half).get("/api/v1/session").is(401);
    let browser = http.with("Cookie", &format!("a=b; {cookie}")).with("Creel-Session", &half);
    assert_eq!(browser.get("/api/v1/session").json()["user"]["name"], "alice");

    browser.send("DELETE", "/api/v1/session", "").is(204);
    browser.get("/api/v1/session").is(401);
}

#[test]
fn plain_http_answers_only_to_loopback_names() {
    let mut cluster = Cluster::start(0);
    let http = Http::to(&mut cluster.managers[0]);
    let page = http.with("Host", "localhost:9").get("/").is(200);
    assert!(page.header("content-security-policy").starts_with("default-src 'none'"));
    for host in ["rebound.example", "127.0.0.1.example:80", ""] {
        http.with("Host", host).get("/metrics").is(421);
    }
}

#[test]
fn the_port_outlasts_a_restart_and_beyond_loopback_it_is_not_plain() {
    let mut cluster = Cluster::start(0);
    let manager = &mut cluster.managers[0];
    let http = Http::to(manager);
    manager.kill();
    manager.start(&[]);
    assert_eq!(Http::to(manager).address, http.address);

    manager.kill();
    manager.start(&["--http", "0.0.0.0:0"]);
    assert!(manager.process().stdout().contains("https://"));
    let mut answer = Vec::new();
    Http::to(manager).open("GET", "/healthz", b"").read_to_end(&mut answer).ok();
    assert!(!answer.starts_with(b"HTTP"), "{answer:?}");
}

#[test]
fn bad_http_options_are_refused_before_anything_starts() {
    let machine = Workstation::new();
    let taken = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let refused =
        |args: &[&str]| machine.creel(&["manager", "--dir", "m", "--http"]).args(args).run();
    refused(&[&taken.local_addr().unwrap().to_string()]).exits(125).says("`--http`");
    refused(&["127.0.0.1:0", "--http-url", "http://creel.example"]).exits(125).says("https");
    refused(&["127.0.0.1:0", "--http-cert", "c", "--http-key", "k"]).exits(125).says("PEM");
    assert!(!machine.path("m").exists());
}

#[test]
fn a_standby_answers_info_and_redirects_the_rest() {
    let mut cluster = Cluster::with_config("storage.url = 'file://{root}/blobs'", 0);
    let active = Http::to(&mut cluster.managers[0]);
    let stranger = Http::to(cluster.add_manager());
    let standby = stranger.by(&cluster);
    let state =
        |http: &Http| http.get("/ws/v1/cluster/info").json()["clusterInfo"]["haState"].clone();
    wait_until("the token to be replicated", || standby.get("/ws/v1/cluster").status == 200);
    assert_eq!([state(&active.by(&cluster)), state(&standby)], ["ACTIVE", "STANDBY"]);
    let unknown = Cluster::start(0);
    stranger.by(&unknown).get("/ws/v1/cluster/info").is(401);

    let path = "/ws/v1/cluster/apps?states=RUNNING";
    let moved = standby.get(path).is(307);
    assert_eq!(moved.header("location"), format!("http://{}{path}", active.address));
    stranger.get("/healthz").is(200);
    stranger.get("/readyz").is(503);
    stranger.get("/cluster").is(503);

    cluster.creel(&["admin", "hand-over"]).ok();
    assert!(cluster.creel(&["ui"]).ok().word().contains(&standby.address));
    standby.get(path).is(200);
}

#[test]
fn metrics_count_work_and_name_no_tenant_without_a_token() {
    let mut cluster = Cluster::with_config("[queues.secretteam]", 0);
    let manager = Http::to(&mut cluster.managers[0]);
    let node = Http::to(cluster.add_node("n1", &["--http", "127.0.0.1:0"]));
    let user = cluster.user("secretuser", &[]);
    user.guest("run --queue secretteam --array 0-2", "exit {}").run().exits(1);
    let id = user.submit(&["--queue", "secretteam", "--name", "secretjob", GUEST_P2, "sleep"]);
    wait_until("the container", || node.get("/metrics").text().contains("node_used_vcores 1\n"));

    let open = manager.get("/metrics").says("creel_tasks_total{state=\"failed\"} 2\n");
    let open = open.says("creel_applications_submitted_total 2\n").says("creel_used_vcores 1\n");
    for text in [open.text(), node.get("/metrics").text()] {
        assert!(!text.contains("secret") && !text.contains(&id), "{text}");
    }
    manager.by(&user).get("/metrics").says("creel_queue_used_vcores{queue=\"secretteam\"} 1\n");
    manager.with("Authorization", "Bearer x").get("/metrics").is(401);
    node.get("/ws/v1/cluster/apps").is(404);

    node.get("/readyz").is(200);
    cluster.managers[0].stop(Signal::TERM);
    wait_until("the node to miss its manager", || node.get("/readyz").status == 503);
    node.get("/healthz").is(200);
}

#[test]
fn json_logs_hold_an_audit_line_for_a_refused_action() {
    let mut cluster = Cluster::start(0);
    cluster.managers[0].kill();
    cluster.managers[0].start(&["--log-format", "json"]);
    cluster.user("eve", &[]).creel(&["admin", "roll-keys"]).run().exits(125);
    let log = cluster.managers[0].process().stderr();
    let mut lines = log.lines().map(|line| line.parse::<serde_json::Value>().unwrap());
    let line = lines.find(|line| line["fields"]["user"] == "eve").unwrap();
    assert!(line["target"] == "audit" && line["fields"]["refused"].is_string(), "{line}");
}

#[test]
fn top_shows_live_applications_as_text() {
    let cluster = Cluster::start(1);
    let id = cluster.submit(&["--name", "a\u{1b}[2Jb", GUEST_P2, "sleep"]);
    cluster.status_when(&id, |status| status["state"] == "running");
    let top = cluster.creel(&["top"]).ok();
    for part in [&id, "1 of 1 running", "] 1 of 2", "default"] {
        assert!(top.out().contains(part), "{}", top.out());
    }
    assert!(!top.out().contains('\u{1b}'));
}

#[test]
fn top_keeps_up_on_a_terminal_and_gives_it_back() {
    let cluster = Cluster::start(0);
    let mut top = OnTerminal::start(cluster.creel(&["top"]));
    top.wait_for("q quits");
    top.wait_for(&cluster.submit(&[GUEST_P2, "true"]));
    top.screen.write_all(b"q").unwrap();
    let leave_alternate_screen = "\u{1b}[?1049l";
    top.wait_for(leave_alternate_screen);
    top.process.finish().exits(0);
}
