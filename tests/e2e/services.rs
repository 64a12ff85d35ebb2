//! Auxiliary services: what they are told, what masters hear from them, and how they fail.

use std::{fs, path::Path};

use rustix::process::{Pid, kill_process};

use crate::harness::*;

/// Masters wait for it however slow the machine is.
fn visits() -> String {
    format!("visits={VISITS},timeout=10m,wait=10m")
}

fn cluster_with(services: &[String]) -> Cluster {
    let mut cluster = Cluster::start(0);
    let args = Vec::from_iter(services.iter().flat_map(|service| ["--service", service]));
    let node = cluster.add_node("n1", &args).process();
    wait_until("the services", || node.stderr().matches(" is running").count() >= services.len());
    cluster
}

/// Runs a master that starts two containers in turn, and prints the metadata of each.
fn listen(cluster: &Cluster) -> Ran {
    let input = format!("{TEST_MASTER}:task.wasm");
    cluster.creel(&["run", "--input", &input, TEST_MASTER, "listen"]).ok()
}

/// The processes that work in `folder` or below it.
fn processes_in(folder: &Path) -> Vec<Pid> {
    let inside = |entry: fs::DirEntry| {
        let pid = Pid::from_raw(entry.file_name().to_str()?.parse().ok()?)?;
        fs::read_link(entry.path().join("cwd")).ok()?.starts_with(folder).then_some(pid)
    };
    fs::read_dir("/proc").unwrap().flatten().filter_map(inside).collect()
}

#[test]
fn a_service_hears_each_event_once_and_the_master_gets_its_metadata() {
    let mut cluster = cluster_with(&[visits()]);
    assert_eq!(listen(&cluster).out(), "visits=2\nran\nvisits=3\nran\n");

    let (app, node) = (cluster.newest_app(), cluster.node("n1"));
    node.process().wait_for(&format!("{app} has left, after 3 containers"));
    let log = node.process().stderr();
    let said = log.lines().filter(|line| line.contains("service visits says"));
    let said = said.map(|line| line.rsplit_once(" has ").unwrap().1.split(['"', ',']).next());
    assert_eq!(Vec::from_iter(said.flatten()), ["arrived", "gone", "gone", "gone", "left"]);
    assert!(files_under(&node.dir.join("services")).is_empty());
}

#[test]
fn a_node_with_no_services_sends_no_metadata() {
    assert_eq!(listen(&Cluster::start(1)).out(), "ran\nran\n");
}

#[test]
fn a_service_that_fails_is_restarted_and_harms_no_task_or_other_service() {
    let faults = [
        ("trap", "", "it trapped"),
        ("exit", "", "it exited"),
        ("spin", ",fuel=10M", "it needed more `fuel` than 10M"),
        ("hang", ",timeout=3s", "it passed its `timeout` of 3s"),
        ("hoard", ",memory=16MiB", "it needed more `memory` than 16"),
        ("fill", ",disk=1MiB", "it trapped"),
        ("shout", "", "it printed more than 8"),
        ("ramble", "", "it returned more than 16"),
    ];
    let faulty =
        faults.map(|(name, limit, _)| format!("{name}={FAULTY},timeout=10m,wait=10m{limit}"));
    let mut cluster = cluster_with(&[&faulty[..], &[visits()]].concat());
    assert_eq!(listen(&cluster).out(), "visits=2\nran\nvisits=3\nran\n");

    let node = cluster.node("n1").process();
    for (name, _, cause) in faults {
        let failure = format!("service {name} restarts in 250ms: {cause}");
        node.wait_for(&failure);
        let running = format!("service {name} is running");
        wait_until(&running, || node.stderr().split_once(&failure).unwrap().1.contains(&running));
    }
    assert!(node.stderr().contains("no room"));
}

#[test]
fn a_stuck_service_holds_up_no_start_for_long_and_ends_with_its_daemon() {
    let stuck = ["hang", "spin"].map(|name| format!("{name}={FAULTY},timeout=1h,fuel=1000T"));
    let mut cluster = cluster_with(&stuck);
    assert_eq!(listen(&cluster).out(), "ran\nran\n");

    let node = cluster.node("n1");
    let folder = node.dir.join("services");
    assert_eq!(processes_in(&folder).len(), 2);
    node.kill();
    wait_until("the services to end", || processes_in(&folder).is_empty());
}

#[test]
fn a_service_keeps_its_folder_when_it_dies_and_when_its_node_restarts() {
    let mut cluster = cluster_with(&[visits()]);
    let blocker = cluster.guest("submit --cpu 2", "sleep").ok().word();
    cluster.status_when(&blocker, |status| status["state"] == "running");
    let app = cluster.guest("submit --array 1-2", "sleep").ok().word();
    let node = cluster.node("n1");
    let folder = node.dir.join("services/visits");
    let counts = |count| fs::read_to_string(folder.join(&app)).is_ok_and(|read| read == count);
    wait_until("the master to be counted", || counts("1"));

    node.stop(Signal::TERM);
    wait_until("the service to end", || processes_in(&folder).is_empty());
    node.start(&[]);
    for (life, pause) in [(1, "250ms"), (2, "500ms"), (3, "")] {
        let log = node.process();
        wait_until("the service", || log.stderr().matches("visits is running").count() == life);
        if !pause.is_empty() {
            kill_process(processes_in(&folder)[0], Signal::KILL).unwrap();
            log.wait_for(&format!("service visits restarts in {pause}: its process died"));
        }
    }
    cluster.creel(&["kill", &blocker]).ok();
    wait_until("the tasks to be counted", || counts("3"));
}

#[test]
fn a_service_that_cannot_work_stops_the_node_from_starting() {
    let machine = Workstation::new();
    let (command, visits) = (format!("a={HELLO}"), visits());
    for (services, code, cause) in [
        (&["a=absent.wasm"][..], 125, "service a: could not read"),
        (&[&command], 125, "hello.wasm is not an auxiliary service"),
        (&[&visits, &visits], 125, "two services are named visits"),
        (&["a.wasm"], 2, "NAME=FILE"),
        (&["../a=a.wasm"], 2, "not a valid service name"),
        (&["a=a.wasm,cpu=2"], 2, "not a limit of a service"),
    ] {
        let args = Vec::from_iter(services.iter().flat_map(|service| ["--service", service]));
        machine.creel(&["up", "--dir", "state"]).args(&args).run().exits(code).says(cause);
    }
}
