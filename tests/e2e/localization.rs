//! How often a node fetches and compiles, by visibility, and what its cache keeps.

use std::{fs, path::PathBuf};

use creel_model::Hash;

use crate::harness::*;

/// One node with an empty cache, which logs what it fetches and compiles.
struct Site {
    node: Daemon,
    cluster: Cluster,
}

impl Site {
    fn new(options: &[&str]) -> Self {
        let cluster = Cluster::start(0);
        let code = cluster.root().join("n1/code");
        let options =
            [&["--name", "n1", "--cpu", "8", "--code-cache", code.to_str().unwrap()], options];
        let mut node = Daemon::new("node", cluster.root().join("n1"), &options.concat());
        node.env = vec![("CREEL_LOG".into(), "creel_node=debug".into())];
        node.start(&["--join", &cluster.invite(&["node"])]);
        Self { node, cluster }
    }

    /// A user with a small program, and a large file whose first byte it exits with.
    fn user(&self, name: &str) -> Workstation {
        let machine = self.cluster.user(name, &[]);
        machine.write("read.wasm", program());
        machine.write("data", data(7));
        machine
    }

    fn count(&mut self, verb: &str, bytes: &[u8]) -> usize {
        let (log, hash) = (self.node.process().stderr(), Hash::of(bytes).to_string());
        log.lines().filter(|line| line.contains(verb) && line.contains(&hash)).count()
    }

    /// The node's files that hold `bytes`, or code compiled from them.
    fn copies(&self, bytes: &[u8]) -> Vec<PathBuf> {
        let hash = Hash::of(bytes).to_string();
        let is_copy = |path: &PathBuf| path.to_str().unwrap().contains(&hash);
        files_under(&self.node.dir).into_iter().filter(is_copy).collect()
    }
}

fn data(byte: u8) -> Vec<u8> {
    vec![byte; 1 << 20]
}

fn program() -> Vec<u8> {
    let text = r#"(module
        (import "wasi_snapshot_preview1" "path_open"
            (func $open (param i32 i32 i32 i32 i32 i64 i64 i32 i32) (result i32)))
        (import "wasi_snapshot_preview1" "fd_read" (func $read (param i32 i32 i32 i32) (result i32)))
        (import "wasi_snapshot_preview1" "proc_exit" (func $exit (param i32)))
        (memory (export "memory") 1)
        (data (i32.const 0) "data")
        (data (i32.const 8) "\20\00\00\00\01\00\00\00")
        (func (export "_start")
            (drop (call $open (i32.const 3) (i32.const 0) (i32.const 0) (i32.const 4) (i32.const 0)
                (i64.const 2) (i64.const 0) (i32.const 0) (i32.const 16)))
            (drop (call $read (i32.load (i32.const 16)) (i32.const 8) (i32.const 1) (i32.const 20)))
            (call $exit (i32.load8_u (i32.const 32)))))"#;
    wat::parse_str(text).unwrap()
}

fn run(machine: &Workstation, visibility: &str) -> Process {
    let options = ["--memory", "1MiB", "--visibility", visibility, "--input", "data", "read.wasm"];
    machine.creel(&["run"]).args(&options).start()
}

#[test]
fn each_visibility_is_fetched_and_compiled_once_for_those_who_share_it() {
    for (visibility, expected) in [("public", 1), ("private", 2), ("application", 6)] {
        let mut site = Site::new(&[]);
        let (alice, bob) = (site.user("alice"), site.user("bob"));
        // Two runs each at the same moment, and then one each with the cache warm.
        for machines in [&[&alice, &alice, &bob, &bob][..], &[&alice, &bob]] {
            let runs = Vec::from_iter(machines.iter().map(|machine| run(machine, visibility)));
            runs.into_iter().for_each(|run| drop(run.finish().exits(7)));
        }
        assert_eq!(site.count("fetching", &data(7)), expected, "{visibility}");
        assert_eq!(site.count("fetching", &program()), expected, "{visibility}");
        assert_eq!(site.count("compiling", &program()), expected, "{visibility}");
        if visibility == "application" {
            let are_gone =
                || site.copies(&data(7)).is_empty() && site.copies(&program()).is_empty();
            wait_until("the applications' files to go", are_gone);
        }
    }
}

#[test]
fn damaged_files_and_code_are_made_again() {
    let mut site = Site::new(&[]);
    let alice = site.user("alice");
    run(&alice, "private").finish().exits(7);
    site.node.stop(Signal::INT);
    for copy in site.copies(&program()) {
        let mut bytes = fs::read(&copy).unwrap();
        let middle = bytes.len() / 2;
        bytes[middle] ^= 1;
        fs::write(copy, bytes).unwrap();
    }
    site.node.start(&[]);
    run(&alice, "private").finish().exits(7);
    assert_eq!([site.count("compiling", &program()), site.count("fetching", &data(7))], [1, 0]);

    fs::write(&site.copies(&data(7))[0], data(9)).unwrap();
    run(&alice, "private").finish().exits(7);
    assert_eq!(site.count("fetching", &data(7)), 1);
}

#[test]
fn a_blob_that_was_damaged_in_the_store_never_reaches_a_task() {
    let site = Site::new(&[]);
    let alice = site.user("alice");
    run(&alice, "application").finish().exits(7);
    let files = files_under(&site.cluster.managers[0].dir.join("blobs"));
    let pack = files.iter().max_by_key(|file| file.metadata().unwrap().len()).unwrap();
    let mut bytes = fs::read(pack).unwrap();
    let at = bytes.windows(1000).position(|window| window == &data(7)[..1000]).unwrap();
    bytes[at + 500] = 9;
    fs::write(pack, bytes).unwrap();
    run(&alice, "application").finish().exits(125).says("do not match");
}

#[test]
fn the_cache_keeps_to_its_size_by_evicting_the_oldest() {
    let site = Site::new(&["--cache-size", "2.5MiB"]);
    let alice = site.user("alice");
    for byte in 1..=4 {
        alice.write("data", data(byte));
        run(&alice, "private").finish().exits(byte.into());
    }
    let kept = || Vec::from_iter((1..=4).filter(|byte| !site.copies(&data(*byte)).is_empty()));
    wait_until("the eviction", || kept().len() <= 2);
    assert_eq!(kept(), [3, 4]);
}

#[test]
fn a_compilation_that_takes_too_long_is_ended_and_holds_up_no_other() {
    let mut site = Site::new(&[]);
    let (alice, bob) = (site.user("alice"), site.user("bob"));
    run(&bob, "private").finish().exits(7);
    site.cluster.write_config("timing.compile-limit = '1ms'");
    site.cluster.creel(&["admin", "reload"]).ok();
    alice.guest("run", "true").run().exits(125).says("took more than 1ms to compile");
    run(&bob, "private").finish().exits(7);
    assert_eq!(site.count("compiling", &program()), 1);
}
