//! What is delivered, and what delivery leaves alone.

use std::fs;

use crate::harness::*;

#[test]
fn an_output_that_was_cut_fails_its_task_and_replaces_nothing() {
    let cluster = Cluster::start(1);
    cluster.write("out/f", "good");
    let many_names =
        String::from_iter((0..300).map(|name| format!("try write out/{name} x then ")));
    for guest in GUESTS {
        let run = |options: &str, script: &str| {
            crate::sandbox::run(&cluster, &format!("--disk 1MiB {options}"), guest, script).run()
        };
        for (output, script) in [
            ("out/f", "try fill out/f 2000000"),
            ("out/", "try fill out/f 2000000"),
            ("out/f", "try fill tmp/f 2000000 then mv tmp/f out/f"),
            ("out/", &format!("{many_names} true")),
        ] {
            run(&format!("--output {output}"), script)
                .exits(137)
                .says("was cut short")
                .says("--disk");
        }
        run("--stdout out/f", "print-regardless 2000000").exits(137);
        assert_eq!((cluster.list("out"), cluster.read("out/f")), (vec!["f".into()], "good".into()));
        // A program may recover from a full disk, if its outputs are whole in the end.
        run("--output a", "try fill a 2000000 then write a whole then try fill tmp/f 2000000")
            .exits(0);
        assert_eq!(cluster.read("a"), "whole");
    }
}

#[test]
fn only_what_a_task_changed_is_delivered() {
    let gate = Gate::closed();
    let cluster = Cluster::with_config(&gate.config(), 1);
    for name in ["d/edited", "d/changed", "d/moved", "d/gone/x", "single"] {
        cluster.write(name, "old");
    }
    let options = "run --input d --output d --input single --output single";
    let script = "append d/changed +new then mv d/moved d/renamed then wait";
    let run = gate.guest(&cluster, options, script).start();
    gate.wait_for(1);
    cluster.write("d/edited", "mine");
    cluster.write("single", "mine");
    fs::remove_dir_all(cluster.path("d/gone")).unwrap();
    gate.open();
    run.finish().exits(0);
    assert_eq!(cluster.list("d"), ["changed", "edited", "moved", "renamed"]);
    let contents = ["d/edited", "single", "d/changed", "d/renamed"].map(|name| cluster.read(name));
    assert_eq!(contents, ["mine", "mine", "old+new", "old"]);
}

#[test]
fn a_masters_tasks_return_whole_folders_but_only_their_changes_are_delivered() {
    let cluster = Cluster::start(1);
    cluster.write("d/kept", "old");
    let inputs = ["--input", &format!("{GUEST_P2}:guest.wasm"), "--input", "d", "--output", "d"];
    let id = cluster.submit(&[&inputs[..], &[TEST_MASTER, "relay"]].concat());
    cluster.creel(&["wait", &id]).ok();
    cluster.write("d/kept", "mine");
    assert_eq!(cluster.creel(&["fetch", &id]).ok().out(), "oldadded");
    assert_eq!([cluster.read("d/kept"), cluster.read("d/new")], ["mine", "added"]);
}

#[test]
fn a_failed_tasks_standard_output_replaces_nothing_and_can_still_be_read() {
    let machine = Workstation::new();
    machine.write("p.txt", "precious");
    machine.write("log", "stale");
    let ran = machine
        .guest("run --each-file p.txt --stdout {} --stderr log", "warn why then exit 1 then true");
    ran.run().exits(1).says("p.txt stays as it was");
    assert_eq!([machine.read("p.txt"), machine.read("log")], ["precious", "why\n"]);

    machine.link("link", "p.txt");
    let ran = machine.guest("run --stdout link", "echo partial then exit 2").run().exits(2);
    let id = machine.newest_app();
    ran.says(&format!("creel logs {id}"));
    assert_eq!(machine.creel(&["logs", &id]).ok().out(), "partial\n");
    machine
        .guest("run --each-file p.txt --stderr {}", "true")
        .run()
        .exits(125)
        .says("would replace");
    assert_eq!(machine.read("p.txt"), "precious");
    machine.guest("run --stdout fresh", "echo partial then exit 2").run().exits(2);
    assert_eq!(machine.read("fresh"), "partial\n");
}

#[test]
fn a_killed_fetch_leaves_the_old_file_and_nothing_else() {
    let cluster = Cluster::start(1);
    cluster.write("big", "old");
    let id = cluster.guest("submit --output big", "fill big 300000000").ok().word();
    cluster.creel(&["wait", &id]).ok();
    let fetch = cluster.creel(&["fetch", &id]).start();
    let is_arriving = |descriptor: fs::DirEntry| {
        fs::read_link(descriptor.path()).is_ok_and(|file| file.starts_with(cluster.path("")))
            && fs::metadata(descriptor.path()).is_ok_and(|file| file.is_file() && file.len() > 0)
    };
    wait_until("a part of the file", || {
        fs::read_dir(format!("/proc/{}/fd", fetch.pid())).unwrap().flatten().any(is_arriving)
    });
    drop(fetch);
    assert_eq!((cluster.list(""), cluster.read("big")), (vec!["big".into()], "old".into()));
}

#[test]
fn a_folder_that_ends_in_a_slash_is_made_in_the_task() {
    let machine = Workstation::new();
    machine.guest("run --output counts/", "write counts/a 1").ok();
    machine.guest("run --array 1-2 --output each/{}/", "write each/{}/b {}").ok();
    assert_eq!([machine.read("counts/a"), machine.read("each/2/b")], ["1", "2"]);
}

#[test]
fn a_link_that_the_user_named_is_followed_and_no_other() {
    let machine = Workstation::new();
    machine.write("../scratch/file", "old");
    machine.link("results", "../scratch");
    machine.link("file", "../scratch/file");
    machine
        .guest("run --output results/x --output file", "write results/x 1 then write file 2")
        .ok();
    machine.guest("run --output results/", "mkdir results/sub then write results/sub/y 3").ok();
    let contents = ["x", "file", "sub/y"].map(|name| machine.read(&format!("../scratch/{name}")));
    assert_eq!(contents, ["1", "2", "3"]);
    assert!(machine.path("file").is_symlink());

    let ran = machine.guest("run --output .", "mkdir results then write results/z 4").run();
    ran.exits(125).says("leads out of the folder");
    assert!(!machine.path("../scratch/z").exists());
}

#[test]
fn a_place_that_cannot_be_delivered_to_is_refused_before_the_work() {
    let cluster = Cluster::start(0);
    cluster.write("file", "");
    cluster.link("dangling", "nowhere");
    for (options, why) in
        [("--output file/x", "is not a folder"), ("--stdout dangling/x", "leads nowhere")]
    {
        cluster.guest(&format!("run {options}"), "true").run().exits(125).says(why);
    }
}

#[test]
fn a_stream_never_replaces_its_tasks_file_and_devices_are_shared() {
    let machine = Workstation::new();
    let ran = machine.guest("run --output d/ --stdout d/log", "write d/log file then echo stream");
    ran.run().exits(125).says("two results are both to be written to d/log");
    assert_eq!(machine.read("d/log"), "file");
    let ran = machine.guest("run --array 1-3 --max-running 1 --stdout /dev/stdout", "echo").ok();
    assert_eq!(ran.out(), numbered(3));
}

#[test]
fn the_item_is_appended_unless_the_task_can_see_a_placeholder() {
    let machine = Workstation::new();
    machine.guest("run --array 1-2 --stdout {}.log", "echo").ok();
    assert_eq!([machine.read("1.log"), machine.read("2.log")], ["1\n", "2\n"]);
    let lines =
        |options| machine.guest(&format!("run --dry-run --array 1 {options}"), "x").ok().stdout;
    assert_eq!(lines("--output {}.o"), b"guest.wasm x 1\n");
    for options in ["--env N={}", "--stdin {}.log", "--input {}.log:in"] {
        assert_eq!(lines(options), b"guest.wasm x\n", "{options}");
    }
}

#[test]
fn fetch_exits_as_wait_does_unless_less_is_asked_for() {
    let cluster = Cluster::start(1);
    for (options, script, code) in
        [("", "echo a then exit 3", 3), ("--array 0-1", "echo a then exit {}", 1)]
    {
        let id = cluster.guest(&format!("submit {options}"), script).ok().word();
        cluster.creel(&["wait", &id]).run().exits(code);
        assert!(cluster.creel(&["fetch", &id]).run().exits(code).out().starts_with("a\n"));
        cluster.creel(&["fetch", &id, "--partial"]).ok();
        cluster.creel(&["fetch", &id, "--failed", "--into", "failed"]).ok();
    }
}
