//! A blob store, a daemon or a whole embedded cluster that goes away for a while fails no task.

use std::{fs, thread, time::Duration};

use crate::harness::*;

/// Takes the store away while one task runs and another waits to, and brings it back.
fn survive_the_outage(cluster: &mut Cluster, gate: &Gate, set_away: impl Fn(bool)) {
    cluster.write("input", "i".repeat(100_000));
    let submit = |options: &str, script| {
        gate.guest(cluster, &format!("submit --cpu 2 {options}"), script).ok().word()
    };
    let running = submit("--output large", "wait then fill large 100000");
    gate.wait_for(1);
    let waiting = submit("--array 1-20 --input input", "cp input copy then echo {}");

    set_away(true);
    gate.open();
    let why = || cluster.creel(&["why", &running]).ok().out().to_owned();
    wait_until("the outage to be explained", || why().contains("the blob store is away"));
    let http = Http::to(&mut cluster.managers[0]);
    http.get("/metrics").says("creel_blob_store_up 0\n");
    cluster.managers[0].process().wait_for("the blob store is away");

    set_away(false);
    for id in [&running, &waiting] {
        cluster.creel(&["wait", id]).ok();
    }
    cluster.creel(&["fetch", &running]).ok();
    assert_eq!((cluster.read("large").len(), gate.arrivals()), (100_000, 1));
    assert_eq!(cluster.creel(&["fetch", &waiting]).ok().out(), numbered(20));
    http.get("/metrics").says("creel_blob_store_up 1\n");
}

#[test]
fn tasks_wait_for_a_blob_folder_that_is_unmounted() {
    let gate = Gate::closed();
    let mut cluster = Cluster::with_config(&format!("{SHARED_FOLDER}{}", gate.config()), 1);
    let (here, away) = (cluster.root().join("blobs"), cluster.root().join("away"));
    survive_the_outage(&mut cluster, &gate, |is_away| {
        if is_away { fs::rename(&here, &away) } else { fs::rename(&away, &here) }.unwrap();
    });
}

#[test]
fn a_manager_that_starts_during_an_outage_makes_no_empty_store() {
    let mut cluster = Cluster::with_config(SHARED_FOLDER, 0);
    cluster.write("input", "i".repeat(100_000));
    let id = cluster.guest("submit --input input", "true").ok().word();
    let (here, away) = (cluster.root().join("blobs"), cluster.root().join("away"));
    cluster.managers[0].kill();
    fs::rename(&here, &away).unwrap();
    cluster.managers[0].start(&[]);
    cluster.add_node("n1", &[]);
    cluster.managers[0].process().wait_for("tasks wait for it");

    assert!(!here.exists());
    fs::rename(&away, &here).unwrap();
    cluster.creel(&["wait", &id]).ok();
}

#[test]
fn tasks_wait_for_an_s3_server_that_does_not_answer() {
    let (gate, s3) = (Gate::closed(), FakeS3::start());
    let config = format!("[storage]\nurl = 's3://b/blobs'\n{}{}", s3.endpoint(), gate.config());
    let mut cluster = Cluster::unfounded(&config);
    let mut manager = cluster.new_manager();
    FakeS3::give_keys(&mut manager);
    cluster.enlist(manager);
    cluster.add_node("n1", &[]);
    survive_the_outage(&mut cluster, &gate, |is_away| s3.bucket().is_away = is_away);
}

#[test]
fn a_blob_missing_from_a_store_that_answers_fails_its_task() {
    let mut cluster = Cluster::with_config(SHARED_FOLDER, 0);
    cluster.write("input", "i".repeat(100_000));
    let id = cluster.guest("submit --input input", "true").ok().word();
    let blobs = files_under(&cluster.root().join("blobs"));
    let input = blobs.iter().max_by_key(|blob| blob.metadata().unwrap().len());
    fs::remove_file(input.unwrap()).unwrap();
    cluster.add_node("n1", &[]);
    cluster.creel(&["wait", &id]).run().exits(125).says("not in the store");
}

#[test]
fn one_unreadable_blob_is_no_outage() {
    let mut cluster = Cluster::with_config(SHARED_FOLDER, 0);
    cluster.write("input", "i".repeat(100_000));
    let id = cluster.guest("submit --input input", "true").ok().word();
    let blobs = files_under(&cluster.root().join("blobs"));
    let input = blobs.iter().max_by_key(|blob| blob.metadata().unwrap().len()).unwrap();
    fs::remove_file(input).unwrap();
    std::os::unix::fs::symlink(input, input).unwrap();
    cluster.add_node("n1", &[]);
    cluster.creel(&["wait", &id]).run().exits(125).says("could not read from the blob store");
}

#[test]
fn an_embedded_run_outlasts_ctrl_z() {
    let machine = Workstation::new();
    let script = "warn started then sleep 0.2 then echo {}";
    let mut run = machine.guest("run --array 1-20 --max-running 2", script).start();
    run.wait_for("started");
    let group = run.pid();
    rustix::process::kill_process_group(group, Signal::STOP).unwrap();
    // The fault itself: longer than a connection may be silent.
    thread::sleep(Duration::from_secs(12));
    rustix::process::kill_process_group(group, Signal::CONT).unwrap();
    assert_eq!(run.finish().exits(0).out(), numbered(20));
}

#[test]
fn a_fetch_that_waited_for_the_blob_store_says_that_the_store_is_back() {
    let cluster = Cluster::with_config(SHARED_FOLDER, 1);
    let id = cluster.guest("submit --output large", "fill large 100000").ok().word();
    cluster.creel(&["wait", &id]).ok();
    let here = cluster.root().join("blobs");
    let away = cluster.root().join("away");

    fs::rename(&here, &away).unwrap();
    let mut fetch = cluster.creel(&["fetch", &id]).start();
    fetch.wait_for("waiting for the blob store");
    fs::rename(&away, &here).unwrap();
    fetch.wait_for("the blob store is back");
    assert!(!fetch.stderr().contains("the manager"), "{}", fetch.stderr());
    fetch.finish().exits(0);
    assert_eq!(cluster.read("large").len(), 100_000);
}
