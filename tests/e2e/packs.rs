//! Files that are too large to travel inline are stored and moved a batch at a time.

use std::fs;

use crate::harness::*;

const FILES: usize = 60;
const FILE_BYTES: usize = 50_000;
const COPY_EACH: &str = "--each-file in/* --output out/{/}";

fn text_of(number: usize) -> String {
    format!("{number:05}").repeat(FILE_BYTES / 5)
}

fn write_inputs(machine: &Workstation) {
    (0..FILES).for_each(|number| machine.write(&format!("in/{number}"), text_of(number)));
}

fn blob_sizes(cluster: &Cluster) -> Vec<usize> {
    let files = files_under(&cluster.root().join("blobs"));
    files.iter().filter_map(|file| Some(file.metadata().ok()?.len() as usize)).collect()
}

fn assert_outputs(machine: &Workstation, suffix: &str) {
    for number in 0..FILES {
        assert!(machine.read(&format!("out/{number}")) == text_of(number) + suffix, "{number}");
    }
}

#[test]
fn many_files_go_in_and_out_as_a_few_objects() {
    let cluster = Cluster::with_config(SHARED_FOLDER, 2);
    write_inputs(&cluster);
    let id = cluster.guest(&format!("submit {COPY_EACH}"), "cp {} out/{/}").ok().word();
    assert!(blob_sizes(&cluster).len() <= 2, "one pack, and perhaps the program");
    cluster.creel(&["wait", &id]).ok();
    cluster.creel(&["fetch", &id]).ok();
    assert_outputs(&cluster, "");

    cluster.guest(&format!("run {COPY_EACH}"), "cp {} out/{/} then append out/{/} !").ok();
    assert_outputs(&cluster, "!");
}

#[test]
fn removing_an_application_frees_its_part_of_a_pack_and_a_backup_still_reads_the_rest() {
    let mut cluster = Cluster::with_config(SHARED_FOLDER, 0);
    write_inputs(&cluster);
    let all = cluster.guest("submit --each-file in/*", "true").ok().word();
    let one = cluster.guest("submit --input in/37", "cat in/37").ok().word();
    let backup = cluster.root().join("backup");
    cluster.creel(&["admin", "backup", backup.to_str().unwrap()]).ok();

    let before: usize = blob_sizes(&cluster).iter().sum();
    cluster.creel(&["kill", &all]).ok();
    cluster.creel(&["rm", &all]).ok();
    let freed = || before.saturating_sub(blob_sizes(&cluster).iter().sum());
    wait_until("the other inputs to be freed", || freed() >= (FILES - 1) * FILE_BYTES);

    let manager = &mut cluster.managers[0];
    let address = manager.last_address();
    manager.kill();
    fs::remove_dir_all(&manager.dir).unwrap();
    manager.set_option("--listen", &address);
    manager.start(&["--restore", backup.to_str().unwrap()]);
    cluster.add_node("n1", &[]);
    cluster.creel(&["wait", &one]).ok();
    assert!(cluster.creel(&["fetch", &one]).ok().out() == text_of(37));
}

#[test]
fn a_damaged_file_in_a_pack_fails_only_its_own_task() {
    let mut cluster = Cluster::with_config(SHARED_FOLDER, 0);
    write_inputs(&cluster);
    let id = cluster.guest(&format!("submit {COPY_EACH}"), "cp {} out/{/}").ok().word();
    let files = files_under(&cluster.root().join("blobs"));
    let pack = files.iter().max_by_key(|file| file.metadata().unwrap().len()).unwrap();
    let mut bytes = fs::read(pack).unwrap();
    let at = bytes.windows(10).position(|text| text == b"0003700037").unwrap();
    bytes[at + 100] = b'x';
    fs::write(pack, bytes).unwrap();

    cluster.add_node("n1", &[]);
    cluster.creel(&["wait", &id]).run().exits(1).says("in/37").says("do not match");
    assert_eq!(cluster.json(&["status", &id])["tasks"]["failed"], 1);
}

#[test]
fn what_failed_tasks_left_is_fetched_whole() {
    let cluster = Cluster::start(1);
    write_inputs(&cluster);
    let id = cluster.guest(&format!("submit {COPY_EACH}"), "cp {} out/{/} then exit 3").ok().word();
    cluster.creel(&["wait", &id]).run().exits(1);
    cluster.creel(&["fetch", &id, "--failed", "--into", "left"]).ok();
    let sizes =
        files_under(&cluster.path("left")).into_iter().map(|file| file.metadata().unwrap().len());
    assert_eq!(sizes.sum::<u64>(), (FILES * FILE_BYTES) as u64);
}

#[test]
fn files_are_delivered_even_if_the_streams_cannot_be_printed() {
    let cluster = Cluster::start(1);
    write_inputs(&cluster);
    let id = cluster.guest("submit --each-file in/0 --output out/{/}", "cp {} out/{/} then cat {}");
    let id = id.ok().word();
    cluster.creel(&["wait", &id]).ok();
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let fetch = cluster.creel(&["fetch", &id]).start_with(|command| _ = command.stdout(writer));
    fetch.finish().exits(141);
    assert!(cluster.read("out/0") == text_of(0));
}
