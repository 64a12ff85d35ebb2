//! `creel mapreduce` while nodes and masters die, stall and drain.

use creel_auth::{Member, token::sign};
use creel_model::wire::shuffle::{AskToFetch, Fetch};
use creel_model::{Hash, NodeName, Resource, Time, token::FetchClaims};
use creel_rpc::Calls;
use rustix::process::kill_process;

use crate::harness::{wire::FakeNode, *};
use crate::mapreduce::{counted, guest_as, mapreduce, parts, prose, sorted};

fn three_nodes(gate: &Gate) -> Cluster {
    Cluster::with_config(&format!("[timing]\nnode-expiry = '15s'\n{}", gate.config()), 3)
}

/// Options for a program that waits at the gate, and then passes its lines through.
fn gated(gate: &Gate, role: &str) -> String {
    let address = gate.address;
    format!("{} --allow-net {address}", guest_as(role, &format!("fetch {address} then cat")))
}

fn node_of_master(cluster: &Cluster) -> String {
    cluster.json(&["status", &cluster.newest_app()])["node"].as_str().unwrap().into()
}

/// A node that has finished a map, and does not have the master.
fn node_with_output(cluster: &Cluster) -> String {
    let master = node_of_master(cluster);
    eventually("a map away from the master", || {
        let tasks = cluster.json(&["tasks", &cluster.newest_app()]);
        let mut nodes = tasks.as_array()?.iter().filter_map(|task| task["node"].as_str());
        nodes.find(|node| *node != master).map(String::from)
    })
}

/// Counts or sorts `text` on three nodes, and does `harm` once the maps have finished. There are
/// more reduces than can run at once, so some have yet to fetch their share.
pub fn survive(text: &[u8], counts: bool, harm: impl FnOnce(&mut Cluster)) -> Ran {
    let gate = Gate::closed();
    let mut cluster = three_nodes(&gate);
    cluster.write("in", text);
    let job =
        if counts { "--mapper split-words.wasm --combiner sum.wasm" } else { "--total-order" };
    let (guard, size) = (gated(&gate, "reducer"), text.len() / 12);
    let options =
        format!("{job} {guard} --input in --output out --split-size {size}B --reducers 9");
    let run = mapreduce(&cluster, &options).start();
    let held = gate.detain();
    harm(&mut cluster);
    drop(held);
    gate.open();
    let ran = run.finish().exits(0);
    if counts {
        mapreduce(&cluster, "--reducer sum.wasm --input out --output sums").ok();
        assert!(sorted(&parts(&cluster, "sums").concat()) == counted(text));
    } else {
        assert!(parts(&cluster, "out").concat() == sorted(text));
    }
    ran
}

pub fn kill_a_node(cluster: &mut Cluster) {
    let node = node_with_output(cluster);
    cluster.node(&node).power_off();
}

pub fn kill_the_master(cluster: &mut Cluster) {
    let id = cluster.newest_app();
    cluster.status_when(&id, |status| {
        status["tasks"]["succeeded"].as_u64()
            >= status["tasks"]["total"].as_u64().map(|all| all.saturating_sub(9).max(1))
    });
    let node = node_of_master(cluster);
    cluster
        .node(&node)
        .runners()
        .into_iter()
        .for_each(|pid| kill_process(pid, Signal::KILL).unwrap());
    cluster.status_when(&id, |status| status["attempts"] == 2);
}

#[test]
fn the_maps_of_a_dead_node_run_again() {
    survive(&prose(30_000), true, kill_a_node)
        .says("maps run again")
        .says("map output: 90000 lines");
}

#[test]
fn a_new_master_keeps_the_finished_maps() {
    let ran = survive(&prose(30_000), false, kill_the_master).says("map input: 30000 lines");
    assert!(!ran.stderr.contains("run again"), "{}", ran.stderr);
}

#[test]
fn a_daemon_that_is_down_for_less_than_its_expiry_costs_no_map() {
    let gate = Gate::closed();
    let mut cluster = Cluster::with_config(&gate.config(), 3);
    let text = prose(30_000);
    cluster.write("in", &text);
    let job = "--total-order --input in --output out --split-size 40KiB --reducers 9";
    let run = mapreduce(&cluster, &format!("{job} {}", gated(&gate, "reducer"))).start();
    let held = gate.detain();
    let node = node_with_output(&cluster);
    cluster.node(&node).kill();
    drop(held);
    gate.open();
    // The fault itself: longer than a reduce waits for any one answer.
    std::thread::sleep(std::time::Duration::from_secs(20));
    cluster.node(&node).start(&[]);
    let ran = run.finish().exits(0);
    assert!(!ran.stderr.contains("run again"), "{}", ran.stderr);
    assert!(parts(&cluster, "out").concat() == sorted(&text));
}

#[test]
fn a_restarted_node_still_serves_its_outputs_but_not_damaged_ones() {
    let ran = survive(&prose(30_000), false, |cluster| {
        let node = node_with_output(cluster);
        let node = cluster.node(&node);
        node.kill();
        node.start(&[]);
        let kept =
            std::fs::read_dir(node.dir.join("users/admin/kept")).unwrap().next().unwrap().unwrap();
        let mut bytes = std::fs::read(kept.path()).unwrap();
        bytes.iter_mut().filter(|byte| **byte == b'a').for_each(|byte| *byte = b'b');
        std::fs::write(kept.path(), bytes).unwrap();
    });
    ran.says("maps run again");
}

#[test]
fn a_draining_node_waits_until_its_outputs_are_not_needed() {
    let gate = Gate::closed();
    let cluster = three_nodes(&gate);
    cluster.write("in", prose(30_000));
    let options = format!("{} --input in --output out --split-size 40KiB", gated(&gate, "reducer"));
    let run = mapreduce(&cluster, &options).start();
    let held = gate.detain();
    let states = || {
        Vec::from_iter(
            cluster.json(&["nodes"]).as_array().unwrap().iter().map(|it| it["state"].to_string()),
        )
    };
    for node in cluster.nodes.keys() {
        cluster.creel(&["admin", "drain", node]).ok();
    }
    // The master and the one reducer can be on two of them at most.
    assert_eq!(states(), [r#""draining""#; 3]);
    drop(held);
    gate.open();
    run.finish().exits(0);
    wait_until("the nodes to leave", || states() == [r#""decommissioned""#; 3]);
}

#[test]
fn a_stalled_map_gets_a_twin_and_counts_once() {
    let gate = Gate::closed();
    let (cluster, text) = (three_nodes(&gate), prose(3000));
    cluster.write("in", &text);
    let options = format!("{} --input in --output out --split-size 20KiB", gated(&gate, "mapper"));
    let run = mapreduce(&cluster, &options).start();
    let _stalled = gate.detain();
    gate.open();
    run.finish().exits(0).says("speculative twins").says("map input: 3000 lines");
    assert!(parts(&cluster, "out") == [sorted(&text)]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_node_that_does_not_run_the_application_cannot_fetch_its_outputs() {
    let gate = Gate::closed();
    let cluster = Cluster::with_config(&gate.config(), 1);
    cluster.write("in", "private\n");
    let options = format!("{} --input in --output out", gated(&gate, "reducer"));
    let (_run, _held) = (mapreduce(&cluster, &options).start(), gate.detain());
    let app = cluster.newest_app().parse().unwrap();
    let other = FakeNode::join(&cluster.invite(&["node"]), "other", [Resource::ZERO; 2]).await;
    let session = other.register(&[]).await.unwrap();

    let (manager, node) = (&other.managers, "n1".parse::<NodeName>().unwrap());
    let refusal = manager.call(AskToFetch { app, node: node.clone() }).await.unwrap_err();
    assert!(refusal.message.contains("is not running on node other"), "{refusal}");

    let address = cluster.json(&["nodes"])[0]["address"].as_str().unwrap().to_owned();
    let keeper = other.endpoint.connect(&address, &Member::Node(node)).await.unwrap();
    let token = sign(&session.terms.keys[0], Hash::of(b""), Time::NEVER, FetchClaims { app });
    let fetch = Fetch { token, partition: 0, outputs: Vec::new() };
    let refusal = keeper.call(fetch).await.unwrap_err();
    assert!(refusal.message.contains("signature is wrong"), "{refusal}");
}
