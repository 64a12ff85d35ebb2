//! A task's working directory: what it finds there, what it may change, and what it leaves.

use std::{fs, io};

use crate::harness::*;
use crate::sandbox::run;

/// Too large to travel inline, so that the node links its cached copy.
fn large(text: &str) -> String {
    text.repeat(40_000)
}

/// An array whose tasks follow one another in one working directory.
const IN_TURN: &str = "--array 1-3 --max-running 1";

#[test]
fn a_task_finds_its_inputs_its_outputs_folders_and_nothing_else() {
    let machine = Workstation::new();
    machine.write("data/deep/b é.txt", large("b"));
    machine.write("data/a", "a");
    fs::create_dir(machine.path("data/empty")).unwrap();
    for guest in GUESTS {
        let options = "--input data --input data/a:etc/conf --output out/sub/x --env K=v";
        let ran = run(&machine, options, guest, "tree then env then cp /etc/conf out/sub/x").ok();
        let expected = "/data/\n/data/a\n/data/deep/\n/data/deep/b é.txt\n/data/empty/\n\
                        /etc/\n/etc/conf\n/out/\n/out/sub/\n/tmp/\nK=v\n";
        assert_eq!(ran.out(), expected);
        assert_eq!(machine.read("out/sub/x"), "a");
    }
}

#[test]
fn a_folder_of_thousands_goes_in_and_comes_out_whole() {
    let machine = Workstation::new();
    let text = |number: usize| {
        format!("{number} ").repeat(if number.is_multiple_of(40) { 20_000 } else { 150 })
    };
    (0..3000).for_each(|number| machine.write(&format!("in/{number}"), text(number)));
    for guest in GUESTS {
        let ran = run(&machine, "--input in --output out", guest, "tree then mv in out").ok();
        assert_eq!(ran.out().lines().count(), 3002);
        assert!((0..3000).all(|number| machine.read(&format!("out/{number}")) == text(number)));
        fs::remove_dir_all(machine.path("out")).unwrap();
    }
}

#[test]
fn an_input_cannot_be_changed_by_any_route() {
    let machine = Workstation::new();
    machine.write("big", large("b"));
    machine.write("small", "s");
    let routes = [
        "write @ x",
        "append @ x",
        "write-at @ 1 x",
        "truncate @ 0",
        "touch @",
        "touch-path @",
        "ln @ second",
        "write link x",
        "touch-path link",
    ];
    for guest in GUESTS {
        for input in ["big", "small"] {
            let tries = routes.map(|route| format!("then try {route}")).join(" ");
            let script = format!(
                "symlink @ link {tries} then mv @ moved then try write moved x then cat moved"
            );
            let ran =
                run(&machine, &format!("--input {input}"), guest, &script.replace('@', input)).ok();
            let expected = "PermissionDenied\n".repeat(routes.len() + 1) + &machine.read(input);
            assert!(ran.out() == expected, "{input}: {:.300}", ran.out());
        }
    }
}

#[test]
fn a_path_that_is_input_and_output_is_the_tasks_own_copy() {
    let cluster = Cluster::start(1);
    for guest in GUESTS {
        cluster.write("db", large("d"));
        let options = "--input db --input db:same --output db";
        let ran = run(&cluster, options, guest, "append db ! then cat same").ok();
        assert!(ran.out() == large("d") && cluster.read("db") == large("d") + "!");
        run(&cluster, "--input db --output db --disk 16KiB", guest, "true").run().exits(137);
    }
}

#[test]
fn inputs_with_equal_bytes_are_different_files() {
    let machine = Workstation::new();
    machine.write("a", large("="));
    for guest in GUESTS {
        let ran = run(&machine, "--input a --input a:b", guest, "inode a then inode b").ok();
        let (a, b) = ran.out().trim().split_once('\n').unwrap();
        assert_ne!(a, b);
    }
}

#[test]
fn nothing_is_left_for_the_next_task() {
    let machine = Workstation::new();
    machine.write("in/deep/a", "a");
    machine.write("in/b", large("b"));
    for guest in GUESTS {
        for deed in [
            "write x 1 then write tmp/y 1 then write in/deep/z 1",
            "mkdir d/e/f then write d/e/f/g 1 then ln d/e/f/g h then symlink in i then mv d in/d",
            "write x 1 then ln x y then mv x y then rm y",
            "write x 1 then trap",
            "rm in/b",
            "rm tmp",
            "mv in/deep other",
            "write x 1 then mv x in/deep/a",
            "nest 900",
        ] {
            let script = format!("tree then cat in/deep/a then {deed} then true {{}}");
            let ran = run(&machine, &format!("{IN_TURN} --input in"), guest, &script).run();
            let fresh = "/in/\n/in/b\n/in/deep/\n/in/deep/a\n/tmp/\na";
            assert_eq!(ran.out(), fresh.repeat(3), "after {deed}: {}", ran.stderr);
        }
    }
}

#[test]
fn each_task_has_only_its_own_inputs_and_outputs() {
    let machine = Workstation::new();
    machine.write("in/1/a", "a");
    machine.write("in/2/b", large("b"));
    machine.write("in/2/c", large("b"));
    for guest in GUESTS {
        let options = "--each-file in/*/* --max-running 1 --output out/{/}/x";
        let ran = run(&machine, options, guest, "tree then cp {} out/{/}/x").ok();
        let sees = |folder, name| {
            format!("/in/\n/in/{folder}/\n/in/{folder}/{name}\n/out/\n/out/{name}/\n/tmp/\n")
        };
        assert_eq!(ran.out(), sees(1, "a") + &sees(2, "b") + &sees(2, "c"));
        assert!(machine.read("out/a/x") == "a" && machine.read("out/c/x") == large("b"));
    }
}

#[test]
fn no_path_or_link_leads_out_of_the_working_directory() {
    let cluster = Cluster::start(1);
    // Climbing from any working directory reaches this file, at one of these heights.
    fs::write(cluster.root().join("secret"), "the secret").unwrap();
    let climbs = (1..8).map(|height| "../".repeat(height) + "secret");
    for (guest, path) in
        GUESTS.into_iter().flat_map(|guest| climbs.clone().map(move |path| (guest, path)))
    {
        let script = format!(
            "try cat {path} then mkdir out then symlink {path} link then try cat link \
                              then symlink ../{path} out/link"
        );
        for output in ["link", "out"] {
            let ran = run(&cluster, &format!("--output {output}"), guest, &script).run().exits(125);
            assert!(!ran.out().contains("secret") && !cluster.path(output).exists(), "{path}");
        }
    }
}

#[test]
fn working_directories_go_with_their_application_however_deep() {
    let mut cluster = Cluster::start(1);
    run(&cluster, IN_TURN, GUEST_P2, "write a {}").ok();
    run(&cluster, "", GUEST_P1, "nest 5000").ok();
    let runner = cluster.node("n1").runners()[0];
    let work = format!("/proc/{}/cwd/work", runner.as_raw_nonzero());
    let is_blank = |folder: io::Result<fs::DirEntry>| {
        let names = |path| fs::read_dir(path).map(Iterator::count).ok();
        let path = folder.unwrap().path();
        (names(path.join("tmp")), names(path)) == (Some(0), Some(1))
    };
    wait_until("the working directories to go", || fs::read_dir(&work).unwrap().all(is_blank));
}

#[test]
fn nothing_is_left_for_the_next_application() {
    let cluster = Cluster::start(1);
    cluster.write("in/a", "a");
    for (options, deed) in [
        ("", "write x 1 then write tmp/y 1"),
        ("", "rm tmp"),
        ("--input in", "true"),
        (IN_TURN, "write x {}"),
        (&format!("{IN_TURN} --input in"), "true"),
    ] {
        run(&cluster, options, GUEST_P2, deed).ok();
        assert_eq!(run(&cluster, "", GUEST_P2, "tree").ok().out(), "/tmp/\n", "{options} {deed}");
    }
}

#[test]
fn files_that_are_stored_while_later_tasks_run_arrive_whole_and_in_order() {
    let machine = Workstation::new();
    let script = "fill out 40000 then append out {} then cat out then mv out out{}";
    let ran = run(&machine, "--array 1-200 --output out{}", GUEST_P2, script).ok();
    let expected = Vec::from_iter((1..=200).map(|item| format!("{}{item}", "x".repeat(40_000))));
    assert!(ran.out() == expected.concat());
    assert!((1..=200).map(|item| machine.read(&format!("out{item}"))).eq(expected));
}
