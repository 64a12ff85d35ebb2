//! Secrets, variables that are copied from the caller, and the network of an embedded run.

use std::fs;

use crate::harness::*;

const VALUE: &str = "hunter2-é";

fn set_key(machine: &Workstation, value: &str) {
    machine.creel(&["secret", "set", "KEY"]).stdin(format!("{value}\r\n")).ok();
}

fn check_round_trip(machine: &Workstation) {
    machine.guest("run --secret KEY", "env").run().exits(125).says("creel secret set KEY");
    set_key(machine, VALUE);
    assert_eq!(machine.guest("run --secret KEY", "env").ok().out(), format!("KEY={VALUE}\n"));
    let array = machine.guest("run --secret KEY --env N={} --array 1-2", "env").ok();
    assert_eq!(array.out(), format!("KEY={VALUE}\nN=1\nKEY={VALUE}\nN=2\n"));
    assert_eq!(machine.guest("run", "env").ok().out(), "");
    assert_eq!(machine.json(&["secret", "ls"])[0]["name"], "KEY");

    machine.creel(&["secret", "rm", "KEY"]).ok();
    machine.creel(&["secret", "rm", "KEY"]).run().exits(125).says("no secret KEY");
    machine.guest("run --secret KEY", "env").run().exits(125).says("no secret KEY");
}

#[test]
fn a_secret_reaches_just_the_jobs_that_name_it() {
    check_round_trip(&Workstation::new());
    check_round_trip(&Cluster::start(2));
}

#[test]
fn a_secret_is_its_owners_alone_and_is_shown_nowhere() {
    let mut cluster = Cluster::start(1);
    let (ann, bob) = (cluster.user("ann", &[]), cluster.user("bob", &[]));
    set_key(&ann, VALUE);
    bob.guest("run --secret KEY", "env").run().exits(125).says("no secret KEY of bob's");
    set_key(&bob, "another");
    assert_eq!(bob.guest("run --secret KEY", "env").ok().out(), "KEY=another\n");

    let id = ann.guest("submit --secret KEY --view bob --array 1-2", "true").ok().word();
    bob.creel(&["wait", &id]).ok();
    let mut shown = String::from(ann.creel(&["secret", "ls"]).ok().out());
    for command in ["status", "tasks"] {
        shown += &bob.json(&[command, &id]).to_string();
    }
    let mistake = ann.creel(&["secret", "set", &format!("KEY={VALUE}")]).run().exits(125);
    shown += &mistake.stderr;
    shown += &cluster.managers[0].process().stderr();
    shown += &cluster.node("n1").process().stderr();
    assert!(shown.contains("KEY") && !shown.contains(VALUE), "{shown}");
    for file in files_under(&cluster.node("n1").dir) {
        let text = fs::read(&file).unwrap_or_default();
        assert!(!String::from_utf8_lossy(&text).contains(VALUE), "{}", file.display());
    }

    cluster.creel(&["admin", "revoke", "user", "ann"]).ok();
    assert_eq!(cluster.user("ann", &[]).json(&["secret", "ls"]), serde_json::json!([]));
}

#[test]
fn a_variable_with_no_value_is_copied_from_the_caller_and_never_from_a_manager() {
    let machine = Workstation::new();
    let copied = machine.guest("run --array 1-1 --env N={} --env A", "env").env("A", "{}").ok();
    assert_eq!(copied.out(), "A={}\nN=1\n");
    machine.guest("run --env UNSET", "env").run().exits(125).says("could not copy UNSET");

    let spec = format!("program = {GUEST_P2:?}\nenv = ['PATH']");
    let spec = creel_client::JobSpec::from_toml(&spec, "/".as_ref()).unwrap();
    let refusal = creel_client::PreparedJob::confined(spec, &|_| Ok(())).err().unwrap();
    assert!(refusal.message.contains("none is copied here"), "{refusal}");
}

#[test]
fn embedded_the_flag_alone_opens_just_its_address() {
    let (machine, gate, other) = (Workstation::new(), Gate::closed(), Gate::closed());
    gate.open();
    gate.guest(&machine, "run", "wait").ok();
    gate.guest(&machine, "run", &format!("fetch {}", other.address)).run().exits(1);
    assert_eq!((gate.arrivals(), other.arrivals()), (1, 0));
}
