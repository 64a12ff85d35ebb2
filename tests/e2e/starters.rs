//! `creel new` and `creel man`. Building the starters takes minutes, so `tests/suites/package` does it.

use crate::harness::Workstation;

#[test]
fn a_master_starter_carries_the_sdk() {
    let machine = Workstation::new();
    machine.creel(&["new", "master", "jobs/my-sweep"]).ok().says("my-sweep.wasm");
    let read = |path: &str| machine.read(&format!("jobs/my-sweep/{path}"));
    assert!(read("Cargo.toml").contains("name = \"my-sweep\""));
    assert!(read("vendor/creel/guest-sdk/sdk/Cargo.toml").contains("wit-bindgen = { version"));
    assert_eq!(read("vendor/creel/wit/master.wit"), include_str!("../../wit/master.wit"));
}

#[test]
fn a_starter_overwrites_nothing() {
    let machine = Workstation::new();
    machine.write("mine/src/main.rs", "my work");
    machine.creel(&["new", "task", "mine"]).run().exits(125).says("mine is not empty");
    assert_eq!(machine.read("mine/src/main.rs"), "my work");
}

#[test]
fn a_name_that_would_not_build_is_refused() {
    let machine = Workstation::new();
    for name in ["3d", "my sweep", "a\"b", "..", "build", "task"] {
        machine.creel(&["new", "master", name]).run().exits(125).says("\nhelp: ");
    }
    assert_eq!(machine.list(""), [""; 0]);
}

#[test]
fn every_command_that_help_shows_has_a_man_page() {
    let machine = Workstation::new();
    machine.creel(&["man", "man1"]).ok();
    assert!(machine.read("man1/creel-run.1").contains(r"\-\-each\-file"));
    assert!(machine.read("man1/creel-admin-invite-node.1").contains(r"\-\-expires"));
    assert!(!machine.path("man1/creel-internal.1").exists());
}
