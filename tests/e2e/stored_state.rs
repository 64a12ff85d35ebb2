//! What a manager keeps: backups and formats.

use std::{fs, path::Path};

use crate::harness::*;

/// Replaces the manager with one in a new folder, at a new address, restored from `backup`.
#[track_caller]
fn restore(cluster: &mut Cluster, backup: &str) {
    cluster.managers[0].power_off();
    let mut restored = cluster.new_manager();
    restored.set_option("--listen", "127.0.0.2:0");
    restored.start(&["--restore", cluster.path(backup).to_str().unwrap()]);
    fs::copy(restored.dir.join("admin.toml"), cluster.profile()).unwrap();
    cluster.managers.push(restored);
}

#[test]
fn a_restored_manager_has_the_backups_applications_users_and_nodes() {
    let mut cluster = Cluster::with_config(SHARED_FOLDER, 1);
    let alice = cluster.user("alice", &[]);
    let finished = alice.guest("submit", "print 100000").ok().word();
    alice.creel(&["wait", &finished]).ok();
    cluster.node("n1").stop(Signal::INT);
    let waiting = alice.guest("submit --array 1-3", "echo {}").ok().word();
    let said = cluster.creel(&["admin", "backup", "saved"]).ok();
    assert!(said.out().contains("Blobs are not included"));
    let later = alice.guest("submit", "true").ok().word();

    restore(&mut cluster, "saved");
    let [old, new] = [0, 1].map(|at| cluster.managers[at].last_address());
    let profile = fs::read_to_string(alice.profile()).unwrap();
    fs::write(alice.profile(), profile.replace(&old, &new)).unwrap();
    assert_eq!(alice.creel(&["fetch", &finished]).ok().stdout.len(), 100_000);
    alice.creel(&["status", &later]).run().exits(125);
    let ticket = cluster.invite(&["node"]);
    cluster.node("n1").start(&["--join", &ticket]);
    alice.creel(&["wait", &waiting]).ok();
    assert_eq!(alice.creel(&["fetch", &waiting]).ok().out(), numbered(3));
}

#[test]
fn the_last_survivor_of_three_managers_is_restored_from_its_folder() {
    let gate = Gate::closed();
    let mut cluster = Cluster::replicated(&gate.config(), 1);
    let run = gate.guest(&cluster, "run", "wait then echo done").start();
    gate.wait_for(1);
    // With one standby gone, whatever is acknowledged has reached both of the others.
    cluster.managers[2].kill();
    let mut last = String::new();
    wait_until("a submission", || {
        last = cluster.guest("submit", "echo last").run().out().trim().into();
        !last.is_empty()
    });
    cluster.managers[0].kill();

    let (mut restored, survivor) = (cluster.new_manager(), &mut cluster.managers[1]);
    let folder = survivor.dir.display().to_string();
    let source = ["--restore", &folder];
    restored.launch(&source);
    restored.ended().exits(125).says("another manager is using");
    survivor.kill();
    restored.set_option("--listen", &survivor.last_address());
    restored.start(&source);

    gate.open();
    assert_eq!((run.finish().exits(0).out(), gate.arrivals()), ("done\n", 1));
    cluster.creel(&["wait", &last]).ok();
    cluster.wait_for_managers(1);
}

#[test]
fn a_manager_restored_without_its_blobs_takes_them_anew() {
    let mut cluster = Cluster::start(1);
    cluster.write("input", "i".repeat(100_000));
    let id = cluster.guest("submit --input input", "print 100000").ok().word();
    cluster.creel(&["wait", &id]).ok();
    cluster.creel(&["admin", "backup", "saved"]).ok();
    cluster.node("n1").stop(Signal::INT);

    restore(&mut cluster, "saved");
    cluster.creel(&["fetch", &id]).run().exits(125).says("is not in the store");
    cluster.add_node("n2", &[]);
    assert_eq!(cluster.guest("run --input input", "cat input").ok().stdout.len(), 100_000);
}

#[test]
fn a_backup_that_is_newer_or_damaged_is_refused_and_spoils_nothing() {
    let mut cluster = Cluster::start(0);
    cluster.creel(&["admin", "backup", "saved"]).ok();
    let saved = fs::read(cluster.path("saved")).unwrap();
    let mut newer = saved.clone();
    newer["creel state\n".len()..][..4].copy_from_slice(&7_u32.to_be_bytes());
    let wrong: [(&[u8], _); 3] = [
        (&newer, "has format version 7"),
        (&saved[..saved.len() - 1], "damaged or cut short"),
        (b"notes", "is not a backup"),
    ];
    let dir = cluster.new_manager().dir.clone();
    let attempt = |dir: &Path, file| {
        cluster.creel(&["manager", "--dir", dir.to_str().unwrap(), "--restore", file]).run()
    };
    for (bytes, cause) in wrong {
        cluster.write("wrong", bytes);
        attempt(&dir, "wrong").exits(125).says(cause);
    }
    restore(&mut cluster, "saved");
    cluster.managers[1].stop(Signal::TERM);
    let again = ["manager", "--dir", dir.to_str().unwrap(), "--restore", "saved"];
    cluster.creel(&again).run().exits(125).says("holds a manager already");
}

#[test]
fn a_manager_leaves_a_damaged_blob_store_only_when_told_to() {
    let mut cluster = Cluster::start(1);
    cluster.guest("run", "true").ok();
    cluster.managers[0].stop(Signal::TERM);
    for blob in files_under(&cluster.managers[0].dir.join("blobs")) {
        let size = blob.metadata().unwrap().len();
        fs::write(blob, vec![0; size as usize]).unwrap();
    }
    cluster.write_config(SHARED_FOLDER);
    cluster.managers[0].launch(&[]);
    cluster.managers[0].ended().exits(125).says("`--leave-blobs`");
    cluster.managers[0].start(&["--leave-blobs"]);
    assert_eq!(cluster.guest("run", "echo back").ok().out(), "back\n");
}
