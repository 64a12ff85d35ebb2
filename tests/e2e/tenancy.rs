//! Identity, access, quotas and use, among users who do not trust each other.

use std::{fs, os::unix::fs::PermissionsExt, path::Path, pin::pin};

use creel_model::wire::blob::{Download, Upload};
use creel_model::wire::user::WhoAmI;
use creel_model::{Blob, RefusalKind, bounds};
use creel_net::Credentials;
use creel_rpc::Calls;
use serde_json::Value;

use crate::harness::{wire::connect, wire::in_time, *};

fn blobs_of(cluster: &Cluster, user: &str) -> usize {
    let is_theirs = |file: &&std::path::PathBuf| file.parent().unwrap().ends_with(user);
    files_under(&cluster.managers[0].dir.join("blobs")).iter().filter(is_theirs).count()
}

#[test]
fn an_application_is_seen_and_changed_only_by_those_whom_it_names() {
    let cluster = Cluster::with_config("[queues.default]\nadminister = ['quentin']", 1);
    let [alice, viewer, stranger, quentin] =
        ["alice", "vera", "sam", "quentin"].map(|name| cluster.user(name, &[]));
    let operator = cluster.user("otto", &["--group", "ops"]);
    let submit = || {
        alice.submit(&[
            "--view", "vera", "--modify", "@ops", GUEST_P2, "echo", "secret", "then", "sleep",
        ])
    };
    let id = submit();

    assert_eq!(stranger.json(&["ls"]), Value::Array(vec![]));
    for command in ["status", "tasks", "why", "logs", "wait", "fetch", "retry", "kill", "rm"] {
        let refused = stranger.creel(&[command, &id]).run().exits(125).says("no application");
        assert_eq!(refused.out(), "");
    }
    wait_until("the output", || viewer.creel(&["logs", &id]).ok().out() == "secret\n");
    assert_eq!(viewer.json(&["ls"])[0]["id"], id);
    for command in [&["kill", &id][..], &["rm", &id], &["priority", &id, "3"], &["retry", &id]] {
        viewer.creel(command).run().exits(125).says("not change it");
    }
    for killer in [&operator, &quentin, &*cluster] {
        let id = submit();
        killer.creel(&["kill", &id]).ok();
        assert_eq!(alice.json(&["status", &id])["state"], "killed");
    }
}

#[test]
fn only_administrators_administer_and_each_try_is_audited() {
    let mut cluster = Cluster::start(1);
    let mallory = cluster.user("mallory", &[]);
    let commands = "invite node,invite user eve --admin,revoke user admin,reload,drain n1,exclude n1,\
                    readmit n1,roll-keys,hand-over,backup b,usage,queue stop default";
    for command in commands.split(',') {
        mallory
            .creel(&["admin"])
            .args(&Vec::from_iter(command.split(' ')))
            .run()
            .exits(125)
            .says("administ");
    }
    let log = cluster.managers[0].process().stderr();
    let is_audit =
        |line: &&str| line.contains("invite administrator eve") && line.contains("mallory");
    assert!(log.lines().find(is_audit).is_some_and(|line| line.contains("refused")), "{log}");
    cluster.user("root2", &["--admin"]).creel(&["admin", "roll-keys"]).ok();
}

#[test]
fn a_ticket_is_not_spent_on_the_wrong_command_and_expires() {
    let cluster = Cluster::start(0);
    let (machine, ticket) = (Workstation::new(), cluster.invite(&["user", "alice"]));
    let as_node = ["node", "--dir", "n", "--name", "n", "--join", &ticket];
    machine.creel(&as_node).run().exits(125).says("creel login");
    machine.creel(&["login", &ticket]).ok();
    let brief = cluster.invite(&["user", "bob", "--expires", "1ms"]);
    machine.creel(&["login", &brief]).run().exits(125).says("expired");
}

#[test]
fn revoking_a_user_closes_their_connections_and_withdraws_all_that_they_hold() {
    in_time(async {
        let cluster = Cluster::start(1);
        let alice = cluster.user("alice", &[]);
        let (ticket, token) =
            (cluster.invite(&["user", "alice"]), alice.creel(&["token", "create"]).ok().word());
        let mut run = alice.guest("run", "warn up then sleep").start();
        run.wait_for("up");
        let managers = connect(&alice.profile());
        let connection = managers.connection().await.unwrap();
        connection.call(WhoAmI).await.unwrap();

        cluster.creel(&["admin", "revoke", "user", "alice"]).ok();
        connection.closed().await;
        run.finish().exits(125).says("revoked");
        Workstation::new().creel(&["login", &ticket]).run().exits(125).says("withdrawn");
        let again = cluster.user("alice", &[]);
        again.creel(&["token", "renew", &token]).run().exits(125).says("cancelled");
        again.creel(&["ls"]).ok();
        alice.creel(&["ls"]).run().exits(125).says("revoked");
    });
}

#[test]
fn a_revoked_node_stops_and_its_work_moves() {
    let mut cluster = Cluster::start(1);
    let id = cluster.submit(&[GUEST_P2, "sleep"]);
    cluster.status_when(&id, |status| status["state"] == "running");
    cluster.add_node("n2", &[]);
    cluster.creel(&["admin", "revoke", "node", "n1"]).ok();
    cluster.node("n1").process().wait_for("revoked");
    cluster.status_when(&id, |status| status["attempts"] == 2);
    assert_eq!(cluster.json(&["nodes"]).as_array().unwrap().len(), 1);
    wait_until("the runner's end", || cluster.node("n1").runners().is_empty());
}

#[test]
fn certificates_renew_themselves_and_an_expired_one_says_so() {
    let mut cluster = Cluster::start(0);
    cluster.write_config("timing.certificate-life = '20s'");
    cluster.creel(&["admin", "reload"]).ok();
    let (absent, active) = (cluster.user("absent", &[]), cluster.user("active", &[]));
    let node_file = cluster.add_node("n1", &[]).dir.join("node-key.toml");
    let certificate = |file: &Path| Credentials::load(file).unwrap().certificate;
    let first = certificate(&node_file);
    let untouched = fs::read(absent.profile()).unwrap();

    wait_until("a certificate's expiry", || {
        active.creel(&["ls"]).ok();
        fs::write(absent.profile(), &untouched).unwrap();
        absent.creel(&["ls"]).run().stderr.contains("certificate expired")
    });
    wait_until("the node's renewal", || certificate(&node_file) != first);
    cluster.node("n1").kill();
    cluster.node("n1").start(&[]);
    assert_eq!(active.guest("run", "echo hi").ok().out(), "hi\n");
}

#[test]
fn keys_are_private_and_no_secret_reaches_a_log() {
    let cluster = Cluster::start(0);
    let debug = vec![("CREEL_LOG".to_string(), "debug".to_string())];
    let mut up = Daemon::new("up", cluster.root().join("up"), &["--listen", "127.0.0.1:0"]);
    up.env = debug;
    up.start(&[]);
    let (machine, admin) = (Workstation::new(), up.dir.join("admin.toml"));
    let ticket =
        machine.creel(&["admin", "invite", "user", "al"]).env("CREEL_PROFILE", &admin).ok().word();
    machine.creel(&["login", &ticket]).ok();
    let token = machine.creel(&["token", "create"]).ok().word();
    machine.guest("run --array 1-2 --env PASSWORD=hunter2", "true").ok();

    let mut secrets = vec![ticket, token, "hunter2".into()];
    let holds_key = |file: &std::path::PathBuf| {
        fs::read_to_string(file).is_ok_and(|t| t.contains("PRIVATE KEY"))
    };
    let keys: Vec<_> =
        files_under(&up.dir).into_iter().chain([machine.profile()]).filter(holds_key).collect();
    assert_eq!(keys.len(), 4, "{keys:?}");
    for file in keys {
        assert_eq!(fs::metadata(&file).unwrap().permissions().mode() & 0o777, 0o600, "{file:?}");
        secrets.push(Credentials::load(&file).unwrap().key.lines().nth(1).unwrap().into());
    }
    assert_eq!(fs::metadata(&up.dir).unwrap().permissions().mode() & 0o777, 0o700);
    let log = up.process().stderr();
    assert!(log.contains("DEBUG") && !secrets.iter().any(|secret| log.contains(secret)), "{log}");
}

#[test]
fn a_file_is_uploaded_once_for_each_user_and_its_hash_grants_nothing() {
    in_time(async {
        let cluster = Cluster::start(1);
        let (alice, bob) = (cluster.user("alice", &[]), cluster.user("bob", &[]));
        let data = "secret ".repeat(10_000);
        alice.write("data", &data);
        alice.guest("run --input data", "true").ok();
        let hers = alice.newest_app().parse().unwrap();
        bob.guest("run", "true").ok();
        let his = bob.newest_app().parse().unwrap();

        let blob = Blob::of(data.as_bytes());
        let (alice, bob) = (connect(&alice.profile()), connect(&bob.profile()));
        let (alice, bob) = (&alice, &bob);
        let offer = Upload { app: None, blobs: vec![blob] };
        assert_eq!(alice.call(offer.clone()).await, Ok(vec![]));
        assert_eq!(bob.call(offer).await, Ok(vec![0]));
        assert_eq!(alice.call(Download { app: hers, blobs: vec![blob] }).await, Ok(()));
        assert_eq!(
            bob.call(Download { app: hers, blobs: vec![blob] }).await.unwrap_err().kind,
            RefusalKind::NotFound
        );
        assert_eq!(
            bob.call(Download { app: his, blobs: vec![blob] }).await.unwrap_err().kind,
            RefusalKind::Denied
        );
    });
}

#[test]
fn stored_bytes_are_limited_for_each_user_and_rm_frees_them() {
    let cluster = Cluster::with_config("limits.stored-bytes = '4MiB'", 1);
    let (alice, bob) = (cluster.user("alice", &[]), cluster.user("bob", &[]));
    for machine in [&alice, &bob] {
        machine.write("a", vec![b'a'; 2 << 20]);
        machine.write("b", vec![b'b'; 2 << 20]);
    }
    alice.guest("run --input a", "true").ok();
    alice.guest("run --input b", "true").run().exits(125).says("limits.stored-bytes");
    let full = alice.newest_app();
    bob.guest("run --input b", "true").ok();
    bob.guest("run --output big", "fill big 3000000").run().exits(125).says("limits.stored-bytes");

    alice.creel(&["rm", &full]).ok();
    wait_until("the collector", || blobs_of(&cluster, "alice") == 0);
    alice.guest("run --input b", "true").ok();
}

#[test]
fn a_task_whose_output_cannot_be_stored_has_failed() {
    let cluster = Cluster::with_config("limits.stored-bytes = '2MiB'", 1);
    let script = "fill out{} 100000 then append out{} {}";
    let ran = cluster.guest("run --array 1-40 --output out{}", script).run();
    ran.exits(1).says("limits.stored-bytes");
    let id = cluster.newest_app();
    let succeeded = cluster.json(&["status", &id])["tasks"]["succeeded"].clone();
    assert_eq!(succeeded, cluster.list("").len());
}

#[test]
fn a_task_does_not_fail_for_its_neighbours_output() {
    let cluster = Cluster::with_config("limits.stored-bytes = '2MiB'", 1);
    cluster.write("stored", "x".repeat(100_000));
    cluster.write("ballast", vec![0; 1 << 20]);
    cluster.write("sizes", "100000\n1000000\n".repeat(20));
    let options = "run --input stored --input ballast --each-line sizes --output out{#}";
    cluster.guest(options, "fill out{#} {}").run().exits(1).says("limits.stored-bytes");
    assert_eq!(cluster.json(&["status", &cluster.newest_app()])["tasks"]["succeeded"], 20);
}

#[test]
fn transfers_past_a_users_bound_wait_and_hold_up_nobody_else() {
    in_time(async {
        let cluster = Cluster::start(0);
        let [alice, bob] = ["alice", "bob"].map(|name| connect(&cluster.user(name, &[]).profile()));
        let offer = || Upload { app: None, blobs: vec![Blob::of(b"never sent")] };
        let mut open = Vec::new();
        for _ in 0..bounds::TRANSFERS_PER_USER {
            open.push(alice.open(offer()).await.unwrap());
        }
        let mut one_more = pin!(alice.call(offer()));
        tokio::select! {
            biased;
            answer = &mut one_more => panic!("it did not wait: {answer:?}"),
            answer = bob.call(offer()) => assert_eq!(answer, Ok(vec![0])),
        }
        open.pop();
        assert_eq!(one_more.await, Ok(vec![0]));
    });
}

#[test]
fn applications_and_journals_are_limited() {
    let limits =
        "[limits]\nactive-applications = 1\nretained-applications = 3\njournal-bytes = '1KiB'";
    let cluster = Cluster::with_config(limits, 1);
    let id = cluster.submit(&[GUEST_P2, "sleep"]);
    cluster.guest("submit", "true").run().exits(125).says("limits.active-applications");
    cluster.user("bob", &[]).guest("run", "true").ok();
    cluster.creel(&["kill", &id]).ok();
    cluster.creel(&["wait", &id]).run().exits(137);
    cluster.guest("run --array 1-5000", "echo {}").run().exits(125).says("limits.journal-bytes");
    cluster.guest("run", "true").ok();
    cluster.guest("run", "true").run().exits(125).says("limits.retained-applications");
}

#[test]
fn expired_results_and_their_blobs_are_collected_and_live_ones_stay() {
    let cluster = Cluster::with_config("timing.retention = '3s'", 1);
    let (alice, bob) = (cluster.user("alice", &[]), cluster.user("bob", &[]));
    bob.submit(&[GUEST_P2, "sleep"]);
    alice.submit(&["--output", "big", GUEST_P2, "fill", "big", "100000"]);
    wait_until("the expiry", || alice.json(&["ls"]) == Value::Array(vec![]));
    wait_until("the collector", || blobs_of(&cluster, "alice") == 0);
    assert_eq!(blobs_of(&cluster, "bob"), 1);
}

#[test]
fn use_counts_fuel_after_an_exit_a_trap_and_a_kill_and_outlives_rm() {
    let cluster = Cluster::start(1);
    for (name, ending, code) in [("exit", "true", 0), ("trap", "trap", 134), ("kill", "spin", 137)]
    {
        let machine = cluster.user(name, &[]);
        let mut run =
            machine.guest("run", &format!("spin 10000000 then warn spun then {ending}")).start();
        run.wait_for("spun");
        let id = machine.newest_app();
        if name == "kill" {
            machine.creel(&["kill", &id]).ok();
        }
        run.finish().exits(code);
        machine.creel(&["rm", &id]).ok();
        // Until then the program's bytes are in every report, in a row with no queue.
        wait_until("the collector", || blobs_of(&cluster, name) == 0);
    }
    let rows = cluster.json(&["admin", "usage", "--by", "user"]);
    assert_eq!(rows.as_array().unwrap().len(), 3, "{rows}");
    for row in rows.as_array().unwrap() {
        assert!(row["fuel"].as_u64().unwrap() > 10_000_000, "{row}");
        for figure in ["vcore_seconds", "memory_seconds"] {
            assert!(row[figure].as_f64().unwrap() > 0.0, "{row}");
        }
    }
    let by_queue = cluster.json(&["admin", "usage", "--by", "queue"]);
    assert!(by_queue[0]["fuel"].as_u64().unwrap() > 30_000_000, "{by_queue}");
    assert_eq!(cluster.json(&["admin", "usage", "--to", "2020-01-01"]), Value::Array(vec![]));
}
