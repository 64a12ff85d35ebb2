//! Large inputs that nodes pass to each other, and transfers that break and go on.
//!
//! The blobs are in S3, since a node would take them straight from a folder on its own machine.

use std::os::unix::fs::FileExt;
use std::{fs, path::PathBuf};

use creel_auth::Member;
use creel_model::wire::peer::{FetchBlob, FindPeer, GetRangeHashes};
use creel_model::{AppId, Blob, RefusalKind};
use creel_net::Credentials;
use creel_rpc::Calls;
use tokio::io::AsyncReadExt;

use crate::harness::{wire::*, *};

const MIB: usize = 1 << 20;
/// This is enough for nodes to pass it on, and not a whole number of ranges.
const SIZE: usize = 20 * MIB + 5;

/// A cluster whose nodes have room for one task each, and a large file named `input`.
struct Site {
    cluster: Cluster,
    s3: FakeS3,
    gate: Gate,
    input: Vec<u8>,
    blob: Blob,
}

impl Site {
    fn new(nodes: usize) -> Self {
        let (s3, gate) = (FakeS3::start(), Gate::closed());
        let storage = format!("[storage]\nurl = 's3://b/blobs'\n{}", s3.endpoint());
        let mut cluster = Cluster::unfounded(&(storage + &gate.config()));
        let mut manager = cluster.new_manager();
        FakeS3::give_keys(&mut manager);
        cluster.enlist(manager);
        let mut input = vec![0; SIZE];
        fastrand::fill(&mut input);
        cluster.write("input", &input);
        let mut site = Self { cluster, s3, gate, blob: Blob::of(&input), input };
        (0..nodes).for_each(|_| site.add_node());
        site
    }

    fn add_node(&mut self) {
        let name = format!("n{}", self.cluster.nodes.len() + 1);
        let mut node =
            Daemon::new("node", self.cluster.root().join(&name), &["--name", &name, "--cpu", "1"]);
        node.env = vec![("CREEL_LOG".into(), "creel_node=debug".into())];
        node.start(&["--join", &self.cluster.invite(&["node"])]);
        self.cluster.nodes.insert(name, node);
    }

    /// Submits tasks that each get the input and then wait at the gate.
    fn submit(&self, tasks: usize, options: &str) -> AppId {
        let command = format!("submit --array 1-{tasks} --input input {options}");
        self.gate.guest(&self.cluster, &command, "wait then true").ok().word().parse().unwrap()
    }

    /// The node's files that hold the input or a part of it.
    fn copies(&mut self, node: &str) -> Vec<PathBuf> {
        let hash = self.blob.hash.to_string();
        let is_copy = |path: &PathBuf| path.to_str().unwrap().ends_with(&hash);
        files_under(&self.cluster.node(node).dir).into_iter().filter(is_copy).collect()
    }

    /// Waits until a node has the input, and returns how much came from the manager and from peers.
    fn sources(&mut self, node: &str) -> [usize; 2] {
        let daemon = self.cluster.node(node).process();
        daemon.wait_for("fetched a large input");
        let log = daemon.stderr();
        let is_whole = |path: &PathBuf| !path.to_str().unwrap().contains("/downloads/");
        let copy = eventually("the copy", || self.copies(node).into_iter().find(is_whole));
        assert!(fs::read(copy).unwrap() == self.input);
        ["from_manager=", "from_peers="].map(|field| {
            log.split_once(field).unwrap().1.split_whitespace().next().unwrap().parse().unwrap()
        })
    }

    /// Changes one byte of a node's copy.
    fn damage(&mut self, node: &str, offset: usize) {
        let file = fs::File::options().write(true).open(&self.copies(node)[0]).unwrap();
        file.write_all_at(&[!self.input[offset]], offset as u64).unwrap();
    }

    fn wait_for_bytes(&mut self, node: &str, bytes: usize) {
        wait_until(&format!("{bytes} bytes on {node}"), || {
            self.copies(node).iter().any(|copy| copy.metadata().unwrap().len() >= bytes as u64)
        });
    }

    /// How many times the store has been asked for a blob from its first byte.
    fn reads_from_the_start(&self, blob: Blob) -> usize {
        let (bucket, hash) = (self.s3.bucket(), blob.hash.to_string());
        bucket.reads.iter().filter(|(key, start)| key.ends_with(&hash) && *start == 0).count()
    }
}

#[test]
fn the_manager_sends_an_input_once_to_nodes_that_all_ask_at_once() {
    for (nodes, visibility) in [(8, "private"), (2, "application"), (2, "public")] {
        let mut site = Site::new(nodes);
        site.submit(nodes, &format!("--visibility {visibility}"));
        site.gate.wait_for(nodes);
        let mut sources = Vec::from_iter((1..=nodes).map(|at| site.sources(&format!("n{at}"))));
        sources.sort();
        assert_eq!(sources.pop(), Some([SIZE, 0]));
        assert_eq!(sources, vec![[0, SIZE]; nodes - 1]);
        // The second read was for the hashes of the ranges.
        assert_eq!(site.reads_from_the_start(site.blob), 2);
    }
}

#[test]
fn a_peer_is_left_at_its_first_wrong_range() {
    let mut site = Site::new(1);
    site.submit(2, "");
    site.gate.wait_for(1);
    site.damage("n1", 7 * MIB + 3);
    site.add_node();
    assert_eq!(site.sources("n2"), [SIZE - 7 * MIB, 8 * MIB]);
}

#[test]
fn a_peer_that_stalls_or_dies_midway_costs_only_time() {
    for is_killed in [false, true] {
        let mut site = Site::new(1);
        site.s3.bucket().hold_after = Some(6 * MIB);
        site.submit(2, "");
        site.wait_for_bytes("n1", 6 * MIB);
        // Only later reads go through, so the first node's download stays where it is.
        site.s3.bucket().hold_after = Some(SIZE);
        site.add_node();
        site.wait_for_bytes("n2", 6 * MIB);
        if is_killed {
            site.cluster.node("n1").kill();
        }
        assert_eq!(site.sources("n2"), [SIZE - 6 * MIB, 6 * MIB]);
        site.s3.bucket().hold_after = None;
    }
}

#[test]
fn a_restarted_node_keeps_the_ranges_that_are_right() {
    let mut site = Site::new(1);
    site.s3.bucket().hold_after = Some(10 * MIB);
    site.submit(1, "");
    site.wait_for_bytes("n1", 10 * MIB);
    site.cluster.node("n1").kill();
    site.damage("n1", 9 * MIB);
    site.s3.bucket().hold_after = None;
    site.cluster.node("n1").start(&[]);
    assert_eq!(site.sources("n1"), [SIZE - 9 * MIB, 0]);
    assert_eq!(site.copies("n1").len(), 1);
}

#[test]
fn a_partial_input_goes_with_its_application_unless_it_is_shared() {
    let mut site = Site::new(1);
    site.s3.bucket().hold_after = Some(4 * MIB);
    for visibility in ["application", "private"] {
        wait_until("the last partial input to go", || site.copies("n1").is_empty());
        let app = site.submit(1, &format!("--visibility {visibility}"));
        site.wait_for_bytes("n1", 4 * MIB);
        site.cluster.creel(&["kill", &app.to_string()]).ok();
    }
    site.s3.bucket().hold_after = Some(SIZE);
    site.submit(1, "--visibility private");
    assert_eq!(site.sources("n1"), [SIZE - 4 * MIB, 0]);
    site.s3.bucket().hold_after = None;
}

#[test]
fn downloads_that_keep_breaking_go_on_from_where_they_were() {
    let mut site = Site::new(1);
    site.cluster.guest("run", "true").ok();
    // The S3 library itself goes on four times, which is too few.
    site.s3.bucket().cut_after = Some(MIB);
    let script = "cp input output then append output !";
    site.cluster.guest("run --input input --output output", script).ok();
    let output = fs::read(site.cluster.path("output")).unwrap();
    assert!(output == [&site.input[..], b"!"].concat());
    assert_eq!(site.sources("n1"), [SIZE, 0]);
    assert_eq!([site.blob, Blob::of(&output)].map(|blob| site.reads_from_the_start(blob)), [1, 1]);
}

#[test]
fn a_large_blob_that_was_damaged_in_the_store_never_reaches_a_task() {
    let mut site = Site::new(0);
    let app = site.cluster.guest("submit --input input", "true").ok().word();
    site.s3.bucket().objects.values_mut().find(|object| object.len() == SIZE).unwrap()[MIB] ^= 1;
    site.add_node();
    site.cluster.creel(&["wait", &app]).run().exits(125).says("do not match");
    assert!(site.copies("n1").is_empty());
}

#[test]
fn a_node_gets_from_a_peer_only_what_the_manager_would_give_it() {
    let mut site = Site::new(1);
    let app = site.submit(2, "");
    site.gate.wait_for(1);
    site.add_node();
    site.gate.wait_for(2);
    site.cluster.write("other", &site.input[1..]);
    site.cluster.guest("submit --input other", "true").ok();
    let credentials =
        Credentials::load(&site.cluster.node("n2").dir.join("node-key.toml")).unwrap();
    in_time(async {
        let n2 = FakeNode::connect(credentials, FakeNode::HOST);
        let idle = FakeNode::join(&site.cluster.invite(&["node"]), "idle", FakeNode::HOST).await;
        let user = connect(&site.cluster.profile());
        let (blob, others) = (site.blob, Blob::of(&site.input[1..]));
        let find = |blob| FindPeer { app, blob, failed: Vec::new() };
        for (caller, blob) in [(&idle.managers, blob), (&user, blob), (&n2.managers, others)] {
            assert!(caller.call(find(blob)).await.is_err());
            assert!(caller.call(GetRangeHashes { app, blob }).await.is_err());
        }

        let peer = n2.managers.call(find(blob)).await.unwrap().unwrap();
        let (address, n1) = (peer.node.address.to_string(), Member::Node(peer.node.name));
        let read = async |from: &FakeNode, offset| {
            let connection = from.endpoint.connect(&address, &n1).await.unwrap();
            let fetch = FetchBlob { token: peer.token.clone(), offset };
            let ((), mut stream) = connection.open(fetch).await.map_err(|why| why.kind)?;
            Ok(stream.reader.read_to_end(&mut Vec::new()).await.unwrap())
        };
        assert_eq!(read(&n2, blob.size - 10).await, Ok(10));
        assert_eq!(read(&n2, u64::MAX).await, Ok(0));
        assert_eq!(read(&idle, 0).await, Err(RefusalKind::Denied));

        // A runner that had been taken over could leave a link to another user's file.
        let copy = site.copies("n1").remove(0);
        let elsewhere = site.cluster.node("n1").dir.join("elsewhere");
        fs::rename(&copy, &elsewhere).unwrap();
        std::os::unix::fs::symlink(elsewhere, copy).unwrap();
        assert_eq!(read(&n2, 0).await, Err(RefusalKind::NotFound));
    });
}
