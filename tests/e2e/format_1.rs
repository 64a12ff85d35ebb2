//! A real manager's state in format 1, which every release must open whole.
//!
//! `tests/fixtures/format-1` is never made anew: [`generate`] only shows how it was made, and is the
//! pattern for the next format's. It has no certificate, and its results are kept for a century.

use std::ops::ControlFlow;
use std::path::{Path, PathBuf};
use std::{fs, sync::Arc, time::Duration};

use creel_auth::{Authority, Member, PrivateKey};
use creel_manager::schema;
use creel_net::Credentials;
use creel_rpc::Stream;
use creel_store::{Network, Start, Store};
use serde_json::{Value, json};

use crate::harness::*;

/// The authority's key: its 32 bytes are the text `THIS KEY IS ONLY FOR CREEL TESTS`.
const TEST_KEY: &str = "MC4CAQAwBQYDK2VwBCIEIFRISVMgS0VZIElTIE9OTFkgRk9SIENSRUVMIFRFU1RT";
const CONFIG: &str = r#"
[timing]
retention = "36500d"
[queues.default]
[queues.etl]
guarantee = "50%"
[queues.closed]
"#;
/// The least program there is. It does nothing, and is small enough to keep.
const IDLE: &str = r#"(module (memory (export "memory") 1) (func (export "_start")))"#;
const WORKFLOW: &str = r#"
name = "workflow"
program = "guest.wasm"
[steps.first]
args = ["write", "middle", "passed on"]
output = "middle"
[steps.second]
after = ["first"]
args = ["cat", "middle"]
"#;
/// Blobs from this size on that are programs are left out, since no result needs them.
const LARGE_PROGRAM: usize = 1024;

fn fixture() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("fixtures/format-1")
}

fn copy_folder(from: &Path, to: &Path) {
    for file in files_under(from) {
        let copy = to.join(file.strip_prefix(from).unwrap());
        fs::create_dir_all(copy.parent().unwrap()).unwrap();
        fs::copy(file, copy).unwrap();
    }
}

#[test]
fn a_manager_carries_on_from_its_folder_or_its_backup() {
    let backup = fixture().join("backup");
    // Its nodes are long gone, which it should not take long to find.
    let config = CONFIG.replace("[timing]", "[timing]\nnode-expiry = \"4s\"");
    for (parts, args) in
        [(&["store", "blobs"][..], &[][..]), (&["blobs"], &["--restore", backup.to_str().unwrap()])]
    {
        let mut cluster = Cluster::unfounded(&config);
        let mut manager = cluster.new_manager();
        parts.iter().for_each(|part| copy_folder(&fixture().join(part), &manager.dir.join(part)));
        manager.args.extend(args.iter().map(|arg| arg.to_string()));
        cluster.enlist(manager);
        check_results(&cluster);
        check_members(&cluster);

        cluster.creel(&["admin", "revoke", "node", "n1"]).ok();
        cluster.creel(&["kill", &id_of(&cluster, "running")]).ok();
        cluster.add_node("n3", &[]);
        cluster.creel(&["wait", &id_of(&cluster, "waiting")]).ok();
    }
}

#[track_caller]
fn id_of(cluster: &Cluster, name: &str) -> String {
    let apps = cluster.json(&["ls"]);
    let app = apps.as_array().unwrap().iter().find(|app| app["name"] == name);
    app.expect(name)["id"].as_str().unwrap().into()
}

fn check_results(cluster: &Cluster) {
    for (name, state, tasks, stdout) in [
        ("program", "succeeded", 1, &*"x".repeat(40_000)),
        ("array", "failed", 3, "0\n1\n2\n"),
        ("workflow", "succeeded", 2, "passed on"),
        ("master", "succeeded", 10, "45\n"),
        ("mapreduce", "succeeded", 2, ""),
        ("killed", "killed", 1, ""),
    ] {
        let id = id_of(cluster, name);
        let status = cluster.json(&["status", &id]);
        assert_eq!((&status["user"], &status["state"]), (&json!("alice"), &json!(state)), "{name}");
        assert_eq!(cluster.json(&["tasks", &id]).as_array().unwrap().len(), tasks, "{name}");
        assert_eq!(cluster.creel(&["fetch", &id, "--partial"]).ok().out(), stdout, "{name}");
    }
    assert_eq!(cluster.read("folder/file"), "kept");
    assert_eq!(cluster.read("sorted/part-00000"), "a\t2\nb\t1\n");
    cluster.creel(&["logs", &id_of(cluster, "program")]).ok().says("aside");
    let log = cluster.creel(&["logs", &id_of(cluster, "array"), "--task", "2"]).ok();
    assert_eq!(log.out(), "2\n");
    let failed = cluster.json(&["tasks", &id_of(cluster, "array"), "--failed"]);
    assert_eq!((&failed[1]["exit_code"], &failed[1]["attempts"]), (&json!(2), &json!(2)));
}

fn check_members(cluster: &Cluster) {
    let n2 = cluster.wait_for_node("n2", "decommissioned");
    assert_eq!((&n2["rack"], &n2["labels"]), (&json!("r2"), &json!(["gpu"])));
    cluster.guest("submit --queue closed", "true").run().exits(125).says("stopped");
    let usage = cluster.json(&["admin", "usage"]);
    let has_burnt = |row: &Value| row["queue"] == "etl" && row["fuel"].as_u64() > Some(0);
    assert!(usage.as_array().unwrap().iter().any(has_burnt));
    cluster.creel(&["admin", "revoke", "user", "alice"]).ok();
}

struct Nobody;

#[async_trait::async_trait]
impl Network for Nobody {
    async fn dial(&self, _: &str) -> creel_model::Result<Stream> {
        unreachable!("a sole voter dials nobody")
    }
}

#[tokio::test]
async fn every_row_of_every_table_is_understood() {
    let dir = tempfile::tempdir().unwrap();
    copy_folder(&fixture().join("store"), dir.path());
    let (dir, address) = (dir.path().into(), "here".into());
    let options = creel_store::Options {
        dir,
        address,
        start: Start::Join,
        network: Arc::new(Nobody),
        syncs: Default::default(),
    };
    let store = Store::open(options).await.unwrap();
    macro_rules! rows {
        ($($table:ident)+) => { [$(schema::$table.all(&store).expect(stringify!($table)).len()),+] };
    }
    let understood = rows!(
        CLUSTER SETTINGS KEYS LAST_APP APPS JOBS LIVE EXPIRY SUBMISSIONS JOURNALS BLOBS ROOTS
        ACCOUNTS USAGE NODES NODE_KEYS USERS TICKETS DELEGATIONS
    );
    let mut stored = 0;
    let count = |_: &[u8], _: &[u8]| {
        stored += 1;
        ControlFlow::Continue(())
    };
    store.scan(.., false, count).unwrap();
    store.close().await;
    assert!(!understood.contains(&0), "{understood:?}");
    assert_eq!(understood.iter().sum::<usize>(), stored);
}

#[test]
#[ignore = "makes the fixture, which is done once"]
fn generate() {
    assert!(!fixture().exists(), "the fixture must stay as format 1's first release wrote it");
    let mut cluster = found_with_test_key();
    cluster.add_node("n2", &["--rack", "r2", "--label", "gpu"]);
    cluster.creel(&["admin", "drain", "n2", "--wait"]).ok();
    cluster.creel(&["admin", "queue", "stop", "closed"]).ok();
    cluster.add_node("n1", &[]);
    cluster.invite(&["node"]);
    let alice = cluster.user("alice", &["--group", "etl"]);
    alice.creel(&["token", "create"]).ok();
    run_each_kind(&alice);

    let running = alice.guest("submit --name running --array 0,9999", "sleep {}").ok().word();
    alice.status_when(&running, |status| status["tasks"]["succeeded"] == 1);
    cluster.node("n1").power_off();
    alice.write("idle.wasm", wat::parse_str(IDLE).unwrap());
    alice.submit(&["--name", "waiting", "--array", "1-2", "idle.wasm"]);

    fs::create_dir_all(fixture()).unwrap();
    cluster.creel(&["admin", "backup", fixture().join("backup").to_str().unwrap()]).ok();
    cluster.managers[0].kill();
    for part in ["store", "blobs"] {
        copy_folder(&cluster.managers[0].dir.join(part), &fixture().join(part));
    }
    for blob in files_under(&fixture().join("blobs")) {
        let bytes = fs::read(&blob).unwrap();
        if bytes.starts_with(b"\0asm") && bytes.len() >= LARGE_PROGRAM {
            fs::remove_file(blob).unwrap();
        }
    }
}

fn found_with_test_key() -> Cluster {
    let pem = format!("-----BEGIN {0}-----\n{TEST_KEY}\n-----END {0}-----\n", "PRIVATE KEY");
    let authority = Authority::with_key(PrivateKey::from_pem(&pem).unwrap());
    let own =
        Credentials::issue(&authority, &Member::Manager, Vec::new(), Duration::from_hours(24));
    let mut cluster = Cluster::unfounded(CONFIG);
    let manager = cluster.new_manager();
    own.unwrap().save(&manager.dir.join("manager-key.toml")).unwrap();
    cluster.enlist(manager);
    cluster
}

fn run_each_kind(machine: &Workstation) {
    let program =
        "run --name program --queue etl --view @etl --env K=v --timeout 1h --output folder/";
    machine
        .guest(program, "print 40000 then warn aside then mkdir folder then write folder/file kept")
        .ok();
    machine
        .guest("run --name array --array 0-2 --retries 1", "echo {} then exit {}")
        .run()
        .exits(1);
    fs::copy(GUEST_P1, machine.path("guest.wasm")).unwrap();
    machine.write("workflow.toml", WORKFLOW);
    machine.creel(&["run", "workflow.toml"]).ok();
    let task = format!("{TEST_MASTER}:task.wasm");
    machine.creel(&["run", "--name", "master", "--input", &task, TEST_MASTER, "sum", "10"]).ok();
    machine.write("lines", "b\t1\na\t2\n");
    let sort = ["--name", "mapreduce", "--input", "lines", "--output", "sorted", "--reducers", "1"];
    machine.creel(&["mapreduce"]).args(&sort).ok();
    let killed = machine.guest("submit --name killed", "sleep").ok().word();
    machine.status_when(&killed, |status| status["state"] == "running");
    machine.creel(&["kill", &killed]).ok();
    machine.creel(&["wait", &killed]).run().exits(137);
}
