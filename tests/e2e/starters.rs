//! `creel new` and `creel man`. Building the starters takes minutes, so `tests/suites/package` does it.

use crate::harness::Desk;

#[test]
fn a_master_starter_carries_the_sdk() {
    let desk = Desk::new();
    desk.creel(&["new", "master", "jobs/my-sweep"]).ok().says("my-sweep.wasm");
    let read = |path: &str| desk.read(&format!("jobs/my-sweep/{path}"));
    assert!(read("Cargo.toml").contains("name = \"my-sweep\""));
    assert!(read("vendor/creel/guest-sdk/sdk/Cargo.toml").contains("wit-bindgen = { version"));
    assert_eq!(read("vendor/creel/wit/master.wit"), include_str!("../../wit/master.wit"));
}

#[test]
fn a_starter_overwrites_nothing() {
    let desk = Desk::new();
    desk.write("mine/src/main.rs", "my work");
    desk.creel(&["new", "task", "mine"]).run().exits(125).says("mine is not empty");
    assert_eq!(desk.read("mine/src/main.rs"), "my work");
}

#[test]
fn a_name_that_would_not_build_is_refused() {
    let desk = Desk::new();
    for name in ["3d", "my sweep", "a\"b", "..", "build", "task"] {
        desk.creel(&["new", "master", name]).run().exits(125).says("\nhelp: ");
    }
    assert_eq!(desk.list(""), [""; 0]);
}

#[test]
fn every_command_that_help_shows_has_a_man_page() {
    let desk = Desk::new();
    desk.creel(&["man", "man1"]).ok();
    assert!(desk.read("man1/creel-run.1").contains(r"\-\-each\-file"));
    assert!(desk.read("man1/creel-admin-invite-node.1").contains(r"\-\-expires"));
    assert!(!desk.path("man1/creel-internal.1").exists());
}
