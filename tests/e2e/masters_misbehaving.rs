//! Masters that break the rules, each beside a tenant whose results must stay right.

use crate::harness::*;
use crate::masters::{run, test_master};

/// A cluster of one node, and the machine of a user who is about to misbehave.
fn cluster(config: &str) -> (Cluster, Workstation) {
    let cluster = Cluster::with_config(config, 1);
    let rogue = cluster.user("rogue", &[]);
    (cluster, rogue)
}

#[track_caller]
fn assert_others_are_served(cluster: &Cluster) {
    assert_eq!(cluster.creel(&["run", "--array", "0-1", PRIMES]).ok().out(), "1229\n1033\n");
    cluster.assert_daemons_are_small();
}

/// Checks the start of each line that a master printed about its refusals.
#[track_caller]
fn assert_refusals(ran: &Ran, expected: &[&str]) {
    let lines: Vec<_> = ran.out().lines().collect();
    let agree = lines.iter().zip(expected).all(|(line, start)| line.starts_with(start));
    assert!(agree && lines.len() == expected.len(), "{lines:#?}");
}

#[test]
fn hoarded_containers_are_taken_back() {
    let (cluster, rogue) = cluster("[timing]\ncontainer-expiry = \"2s\"");
    let id = rogue.submit(&test_master(&rogue, &["hoard"]));
    rogue.status_when(&id, |status| status["tasks"]["total"].as_u64() >= Some(2));
    assert_others_are_served(&cluster);
}

#[test]
fn floods_are_refused_or_coalesced() {
    let (cluster, rogue) = cluster("");
    for (flood, verdict) in [
        ("requests", "requests: Limit"),
        ("tasks", "tasks: End::Killed"),
        ("changes", "changes: allowed"),
    ] {
        let flooding = rogue.creel(&["run"]).args(&test_master(&rogue, &["flood", flood])).start();
        assert_others_are_served(&cluster);
        assert_refusals(&flooding.finish().exits(0), &[verdict]);
    }
}

#[test]
fn a_flood_of_notes_ends_at_the_users_quota() {
    let (cluster, rogue) = cluster("[limits]\nstored-bytes = \"8MiB\"");
    run(&rogue, &["flood", "notes"]).exits(125).says("the journal could not be stored");
    assert_others_are_served(&cluster);
}

#[test]
fn huge_diagnostics_are_cut_and_huge_messages_refused() {
    let (cluster, rogue) = cluster("");
    let options = ["run", "--master-memory", "256MiB"];
    let ran =
        rogue.creel(&options).args(&test_master(&rogue, &["shout"])).run().exits(1).says("é…");
    let refusals = ["answer", "note", "blacklist", "inline", "template"];
    let refusals = refusals.map(|what| format!("{what}: Limit"));
    assert_refusals(&ran, &refusals.each_ref().map(String::as_str));
    let status = rogue.creel(&["status", &rogue.newest_app()]).ok();
    assert!(ran.stderr.len() < 20_000 && status.stdout.len() < 20_000);
    assert_others_are_served(&cluster);
}

#[test]
fn another_applications_containers_and_blobs_are_out_of_reach() {
    let (cluster, rogue) = cluster("");
    // Not even the same user's other applications may read it.
    let kept = run(&cluster, &["keep"]).exits(0);
    let (hash, size) = kept.out().trim().split_once(' ').unwrap();
    for machine in [&rogue, &*cluster] {
        let ran = run(machine, &["steal", hash, size]).exits(0);
        let refusals = ["release: NotFound", "stop: NotFound", "read: Denied", "page: Denied"];
        assert_refusals(&ran, &[&refusals[..], &["task: Failed"]].concat());
    }
}

#[test]
fn a_task_cannot_act_as_a_master() {
    run(&Workstation::new(), &["delegate"]).exits(0).says("running as a task");
}

#[test]
fn a_master_that_stops_responding_is_ended_and_one_that_waits_is_not() {
    let (cluster, rogue) = cluster("[timing]\nmaster-expiry = \"5s\"");
    let patient = cluster.submit(&[TEST_MASTER, "serve"]);
    cluster.status_when(&patient, |status| status["state"] == "running");
    let silent = ["sleep", "spin"].map(|how| rogue.creel(&["run", TEST_MASTER, how]).start());
    assert_others_are_served(&cluster);
    for master in silent {
        master.finish().exits(124).says("no call for 5s");
    }
    assert_eq!(cluster.json(&["status", &patient])["attempts"], 1);
}

#[test]
fn a_blob_cannot_be_passed_off_as_a_smaller_one() {
    let (_cluster, rogue) = cluster("");
    assert_refusals(&run(&rogue, &["shrink"]).exits(0), &["true: allowed", "false: Denied"]);
}
