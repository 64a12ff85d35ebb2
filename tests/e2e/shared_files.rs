//! On one machine, blobs move by their paths, and an embedded cluster links the large ones.

use std::fs::{self, File};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};

use creel_model::wire::blob::{Download, FindFiles, Upload, UploadFiles};
use creel_model::{Blob, RefusalKind, bounds::LINK_BYTES};
use creel_rpc::{Calls, Dial, shared};

use crate::harness::{wire::connect, wire::in_time, *};

fn large(letter: &str) -> String {
    letter.repeat(LINK_BYTES as usize)
}

/// Changes one byte, and leaves the file's inode, size and time of modification as they were.
fn edit_unseen(path: &Path) {
    let file = File::options().write(true).open(path).unwrap();
    let modified = file.metadata().unwrap().modified().unwrap();
    file.write_all_at(b"!", LINK_BYTES - 1).unwrap();
    file.set_modified(modified).unwrap();
}

fn cached_inputs(machine: &Workstation) -> Vec<PathBuf> {
    files_under(&machine.cache().join("inputs"))
}

#[test]
fn an_unchanged_input_is_not_copied_again_and_no_change_goes_unseen() {
    let machine = Workstation::new();
    machine.write("big", large("a"));
    let seen = || machine.guest("run --input big", "cat big").ok().out().to_owned();
    assert!(seen() == large("a"));
    let copy = File::open(&cached_inputs(&machine)[0]).unwrap();
    assert!(seen() == large("a"));
    assert_eq!(copy.metadata().unwrap().nlink(), 1, "the first copy is still the cached one");

    edit_unseen(&cached_inputs(&machine)[0]);
    assert!(seen() == large("a"));
    edit_unseen(&machine.path("big"));
    assert!(seen() == machine.read("big"));
    assert_eq!(cached_inputs(&machine).len(), 1);
}

#[test]
fn editing_an_input_or_a_result_changes_nothing_in_a_run_that_was_kept() {
    let machine = Workstation::new();
    machine.write("big", large("a"));
    let run = "run --array 1-2 --input big --output out/{}";
    machine.guest(run, "upper big out/{} then exit {}").run().exits(1);
    let id = machine.newest_app();
    edit_unseen(&machine.path("big"));
    fs::remove_dir_all(machine.cache().join("inputs")).unwrap();

    machine.creel(&["retry", &id]).run().exits(1);
    for folder in ["first", "second"] {
        machine.creel(&["fetch", &id, "--failed", "--into", folder]).ok();
        let mut files = files_under(&machine.path(folder));
        files.retain(|file| file.parent().unwrap().ends_with("out"));
        assert_eq!(files.len(), 2);
        for file in files {
            assert!(fs::read_to_string(&file).unwrap() == large("A"), "{}", file.display());
            edit_unseen(&file);
        }
    }
}

#[test]
fn a_kept_runs_input_that_has_been_damaged_is_not_given_to_a_task() {
    let machine = Workstation::new();
    machine.write("big", large("a"));
    machine.guest("run --array 1-2 --input big", "exit 3").run().exits(1);
    edit_unseen(&cached_inputs(&machine)[0]);
    machine.creel(&["retry", &machine.newest_app()]).run().exits(1).says("do not match");
}

#[test]
fn a_cluster_for_several_users_links_nothing_to_its_blobs() {
    let cluster = Cluster::with_config(SHARED_FOLDER, 1);
    cluster.write("big", large("a"));
    cluster.guest("run --input big --output out", "upper big out").ok();
    let id = cluster.guest("submit --input out", "cat out").ok().word();
    cluster.creel(&["wait", &id]).ok();
    let blobs = files_under(&cluster.root().join("blobs"));
    assert!(blobs.len() >= 2 && blobs.iter().all(|blob| blob.metadata().unwrap().nlink() == 1));
    assert!(cached_inputs(&cluster).is_empty());
}

#[test]
fn paths_are_only_for_the_local_socket_and_need_the_authority_of_a_download() {
    let cluster = Cluster::start(0);
    let (ann, bob) = (cluster.user("ann", &[]), cluster.user("bob", &[]));
    ann.write("big", large("a"));
    let app = ann.guest("submit --input big", "true").ok().word().parse().unwrap();
    let blobs = vec![Blob::of(large("a").as_bytes())];
    in_time(async {
        let (ann, bob) = (connect(&ann.profile()), connect(&bob.profile()));
        assert!(shared::find(&ann, app, blobs.clone()).await.is_some());
        assert!(bob.dial_for_files().await.is_some());
        assert!(shared::find(&bob, app, blobs.clone()).await.is_none());

        let found = ann.call(FindFiles(Download { app, blobs: blobs.clone() })).await;
        assert_eq!(found.unwrap_err().kind, RefusalKind::Denied);
        let offered = ann.call(UploadFiles(Upload { app: None, blobs })).await;
        assert_eq!(offered.unwrap_err().kind, RefusalKind::Denied);
    });
}
