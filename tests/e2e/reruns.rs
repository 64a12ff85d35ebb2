//! Work that is done again, or asked for again, is never taken for other work.

use std::fs;

use serde_json::json;

use crate::harness::*;
use crate::mapreduce::{guest_as, mapreduce, parts};

/// Replaces the manager with one that is restored from `saved`, at the same address.
fn restore_in_place(cluster: &mut Cluster) {
    let (mut restored, old) = (cluster.new_manager(), cluster.managers.last_mut().unwrap());
    old.power_off();
    restored.set_option("--listen", &old.last_address());
    restored.start(&["--restore", cluster.path("saved").to_str().unwrap()]);
    cluster.managers.push(restored);
}

#[test]
fn no_id_is_given_out_again_after_a_restore() {
    let gate = Gate::closed();
    let mut cluster = Cluster::with_config(&format!("{SHARED_FOLDER}{}", gate.config()), 1);
    cluster.creel(&["admin", "backup", "saved"]).ok();
    let suspended = gate.guest(&cluster, "run", "wait then echo mine").start();
    gate.wait_for(1);
    suspended.signal(Signal::STOP);
    let mut ids = vec![cluster.newest_app()];
    for _ in 0..2 {
        restore_in_place(&mut cluster);
        assert_eq!(cluster.guest("run", "echo another").ok().out(), "another\n");
        assert!(!ids.contains(&cluster.newest_app()));
        ids.push(cluster.newest_app());
    }
    suspended.signal(Signal::CONT);
    assert_eq!(suspended.finish().exits(125).says("no application").out(), "");
}

#[test]
fn a_master_and_a_client_that_outlive_a_restore_lose_no_result_unnoticed() {
    let gate = Gate::closed();
    let mut cluster = Cluster::with_config(&format!("{SHARED_FOLDER}{}", gate.config()), 1);
    let mut run =
        gate.guest(&cluster, "run --array 1-6 --max-running 1", "wait then echo {}").start();
    gate.wait_for(1);
    cluster.creel(&["admin", "backup", "saved"]).ok();
    gate.pass(3);
    run.wait_for("3\n");
    let id = cluster.newest_app();

    restore_in_place(&mut cluster);
    gate.open();
    run.finish().exits(125).says("restored from a backup");
    cluster.creel(&["wait", &id]).ok();
    assert_eq!(cluster.creel(&["fetch", &id]).ok().out(), numbered(6));
}

#[test]
fn reduces_run_again_if_a_map_that_ran_again_printed_other_lines() {
    let gate = Gate::closed();
    let mut cluster = Cluster::with_config(&gate.config(), 1);
    cluster.write("in", numbered(2000));
    let address = gate.address;
    let programs =
        [guest_as("mapper", "salt"), guest_as("reducer", &format!("fetch {address} then cat"))];
    let options =
        format!("--allow-net {address} --input in --output out --reducers 4 --max-running 1");
    let run = mapreduce(&cluster, &format!("{} {options}", programs.join(" "))).start();
    gate.pass(1);
    let id = cluster.newest_app();
    cluster.status_when(&id, |status| status["tasks"]["succeeded"] == 2);
    let kept = files_under(&cluster.node("n1").dir.join("users/admin/kept"));
    kept.iter().for_each(|output| fs::remove_file(output).unwrap());
    gate.open();

    run.finish().exits(0).says("reduces run again").says("reduce output: 2000 lines");
    let lines = String::from_utf8(parts(&cluster, "out").concat()).unwrap();
    let mut records: Vec<u32> =
        Vec::from_iter(lines.lines().map(|line| line.split_once('\t').unwrap().1.parse().unwrap()));
    records.sort_unstable();
    assert!(records.into_iter().eq(1..=2000_u32));
    assert_eq!(cluster.json(&["status", &id])["tasks"]["succeeded"], 5);
}

#[test]
fn a_restarted_master_gets_each_tasks_own_result_in_whatever_order_it_asks() {
    let cluster = Cluster::start(1);
    let run = cluster.creel(&[
        "run",
        "--input",
        &format!("{TEST_MASTER}:task.wasm"),
        TEST_MASTER,
        "reorder",
    ]);
    assert_eq!(run.ok().out(), "every result is its task's own\n");
    assert_eq!(cluster.json(&["status", &cluster.newest_app()])["tasks"]["succeeded"], 100);
}

#[test]
fn the_search_example_carries_on_from_its_journal() {
    let cluster = Cluster::start(1);
    let id = cluster.submit(&["--input", PRIMES, SEARCH, "700"]);
    cluster.status_when(&id, |status| status["tasks"]["succeeded"].as_u64() > Some(0));
    cluster.creel(&["kill", &id]).ok();
    let before = cluster.json(&["tasks", &id]);
    cluster.creel(&["retry", &id]).ok();
    let (after, status) = (cluster.json(&["tasks", &id]), cluster.json(&["status", &id]));
    assert_eq!(after[0], before[0]);
    assert_eq!(status["tasks"]["succeeded"], after.as_array().unwrap().len());
}

#[test]
fn a_submission_that_is_repeated_with_its_key_runs_once() {
    let mut cluster = Cluster::start(0);
    let (site, bob) = (Http::to(&mut cluster.managers[0]), cluster.user("bob", &[]));
    let [admin, bob] =
        [&*cluster, &bob].map(|machine| site.by(machine).with("Idempotency-Key", "k"));
    let submit = |http: &Http, word: &str| {
        http.send_json("POST", "/api/v1/apps?folder=f", json!({"program": "p.wasm", "args": word}))
    };
    let ids = [&admin, &bob].map(|http| {
        http.send("PUT", "/api/v1/uploads/f/p.wasm", fs::read(HELLO).unwrap()).is(201);
        submit(http, "a").is(201).json()
    });
    admin.send("DELETE", "/api/v1/uploads/f", "").is(204);
    assert_eq!(submit(&admin, "a").is(201).json(), ids[0]);
    submit(&admin, "b").is(400).says("another job");
    assert_eq!(cluster.json(&["ls"]).as_array().unwrap().len(), 2);
}

#[test]
fn up_restores_a_backup_of_its_own_machine() {
    let machine = Workstation::new();
    for options in [&["--dir", "old"][..], &["--dir", "new", "--restore", "saved"]] {
        let mut up = machine.creel(&[&["up"], options].concat()).start();
        up.wait_for("ready");
        let profile = format!("{}/admin.toml", options[1]);
        machine.creel(&["admin", "backup", "--profile", &profile, "saved"]).ok();
    }
}
