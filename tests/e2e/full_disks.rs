//! Managers and nodes whose disks fill. `tests/suites/network` runs these.

use crate::harness::*;

fn on_a_small_disk() -> (Cluster, SmallDisk) {
    let mut cluster = Cluster::unfounded("");
    let manager = cluster.new_manager();
    let disk = SmallDisk::mount(&manager.dir, 64);
    cluster.enlist(manager);
    (cluster, disk)
}

#[test]
#[ignore = "mounts a disk, in the namespaces that tests/suites/network makes"]
fn in_namespaces_uploads_and_outputs_leave_the_state_its_reserve() {
    let (mut cluster, _disk) = on_a_small_disk();
    cluster.add_node("n1", &[]);
    (0..70).for_each(|file| cluster.write(&format!("in/{file}"), vec![file; 1 << 20]));
    cluster.guest("run --each-file in/*", "true").run().exits(125).says("disk has room for");
    let blobs = cluster.managers[0].dir.join("blobs");
    wait_until("the refused upload to be freed", || files_under(&blobs).is_empty());

    let greedy = cluster.guest("run --array 1-70 --output {}.o", "fill {}.o 10000{}0");
    greedy.run().exits(1).says("disk has room for");
    cluster.creel(&["rm", &cluster.newest_app()]).ok();
    wait_until("its outputs to be freed", || files_under(&blobs).is_empty());
    assert_eq!(cluster.guest("run --array 1-1000", "echo {}").ok().out(), numbered(1000));
}

#[test]
#[ignore = "mounts a disk, in the namespaces that tests/suites/network makes"]
fn in_namespaces_a_manager_on_a_disk_that_something_else_filled_can_free_space() {
    let (mut cluster, disk) = on_a_small_disk();
    cluster.write("large", vec![2; 20 << 20]);
    let [large, kept] =
        ["submit --input large", "submit"].map(|it| cluster.guest(it, "echo kept").ok().word());
    cluster.managers[0].kill();
    disk.fill();
    cluster.managers[0].start(&[]);
    cluster.write("more", vec![3; 5 << 20]);
    cluster.guest("submit --input more", "true").run().exits(125).says("`creel rm`");

    cluster.creel(&["kill", &large]).ok();
    cluster.creel(&["wait", &large]).run().exits(137);
    cluster.creel(&["rm", &large]).ok();
    wait_until("room", || cluster.guest("submit --input more", "true").run().code == 0);
    cluster.add_node("n1", &[]);
    cluster.creel(&["wait", &kept]).ok();
    assert_eq!(cluster.creel(&["fetch", &kept]).ok().out(), "kept\n");
}

#[test]
#[ignore = "mounts a disk, in the namespaces that tests/suites/network makes"]
fn in_namespaces_a_disk_that_fills_under_a_manager_harms_nothing_acknowledged() {
    let (mut cluster, disk) = on_a_small_disk();
    let mut acknowledged = vec![cluster.guest("submit", "echo kept").ok().word()];
    disk.fill();
    let padded = format!("echo kept then true {}", "p".repeat(30_000));
    let refused = eventually("a refusal", || {
        let ran = cluster.guest("submit", &padded).run();
        acknowledged.extend(ran.out().split_whitespace().map(String::from));
        (ran.code != 0).then_some(ran)
    });
    refused.exits(125).says("the manager's disk has only");

    disk.free();
    cluster.add_node("n1", &[]);
    for id in acknowledged {
        cluster.creel(&["wait", &id]).ok();
        assert_eq!(cluster.creel(&["fetch", &id]).ok().out(), "kept\n");
    }
}

#[test]
#[ignore = "mounts a disk, in the namespaces that tests/suites/network makes"]
fn in_namespaces_results_wait_while_the_managers_disk_is_full() {
    let (mut cluster, disk) = on_a_small_disk();
    let id = cluster.guest("submit --array 1-20", "echo {}").ok().word();
    // The first filling costs the manager its ballast, and the second most of what that freed.
    disk.fill();
    cluster.creel(&["priority", &id, "1"]).ok();
    disk.fill_leaving(1 << 20);
    cluster.add_node("n1", &[]);
    let why = || cluster.creel(&["why", &id]).ok().out().to_owned();
    wait_until("results to wait", || why().contains("running") && why().contains("disk is full"));

    disk.free();
    cluster.creel(&["wait", &id]).ok();
    assert_eq!(cluster.creel(&["fetch", &id]).ok().out(), numbered(20));
}

#[test]
#[ignore = "mounts a disk, in the namespaces that tests/suites/network makes"]
fn in_namespaces_a_node_with_a_full_disk_waits_for_room() {
    let mut cluster = Cluster::start(0);
    let dir = cluster.root().join("n1");
    let disk = SmallDisk::mount(&dir, 32);
    cluster.add_node("n1", &["--disk", "2GiB"]);
    disk.fill();
    cluster.wait_for_node("n1", "unhealthy");
    let run = cluster.guest("run", "echo room").start();
    disk.free();
    assert_eq!(run.finish().exits(0).out(), "room\n");
}

#[test]
#[ignore = "mounts a disk, in the namespaces that tests/suites/network makes"]
fn in_namespaces_an_input_cannot_put_a_node_out_of_service() {
    let mut cluster = Cluster::start(0);
    let dir = cluster.root().join("n1");
    let _disk = SmallDisk::mount(&dir, 32);
    cluster.add_node("n1", &["--disk", "2GiB", "--min-free-disk", "16MiB"]);
    cluster.write("big", vec![1; 20 << 20]);
    cluster.guest("run --input big", "true").run().exits(125).says("has room for");
    cluster.guest("run", "true").ok();
}

#[test]
#[ignore = "mounts a disk, in the namespaces that tests/suites/network makes"]
fn in_namespaces_copies_of_an_input_do_not_fill_a_nodes_disk() {
    let mut cluster = Cluster::start(0);
    let dir = cluster.root().join("n1");
    let _disk = SmallDisk::mount(&dir, 32);
    cluster.add_node("n1", &["--disk", "2GiB"]);
    cluster.write("data", vec![1; 1 << 20]);
    let inputs = String::from_iter((0..40).map(|copy| format!(" --input data:{copy}")));
    cluster.guest(&format!("run{inputs}"), "true").run().exits(125).says("the node has no room");
}

#[test]
#[ignore = "mounts a disk, in the namespaces that tests/suites/network makes"]
fn in_namespaces_tasks_whose_input_does_not_fit_on_one_node_run_on_another() {
    let mut cluster = Cluster::start(1);
    let _disk = SmallDisk::mount(&cluster.root().join("n2"), 32);
    cluster.add_node("n2", &["--disk", "2GiB", "--min-free-disk", "16MiB"]);
    cluster.write("big", vec![1; 20 << 20]);
    let ran = cluster.guest("run --array 1-40 --input big", "sleep 0.05 then echo {}").ok();
    assert_eq!(ran.out(), numbered(40));
}
