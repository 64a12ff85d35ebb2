//! Machines that are network namespaces, joined by a bridge with an ordinary MTU.
//!
//! Processes in different namespaces have no local socket in common, and so share no files: every
//! byte goes over QUIC.

use std::io::IoSliceMut;
use std::net::{SocketAddr, UdpSocket};
use std::os::fd::AsFd;
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};
use std::{fs, process::Command, thread};

use quinn::udp::{RecvMeta, Transmit, UdpSocketState};
use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};

use crate::harness::*;

const MANAGER: &str = "10.78.0.2:7450";
/// Where a distant client finds the manager.
const RELAY: &str = "10.79.0.1:7450";

pub fn is_in_namespaces() -> bool {
    std::env::var_os("CREEL_TEST_NAMESPACES").is_some()
}

/// Runs the benchmark called `name` in a new process that has namespaces of its own, where it calls
/// `run`.
pub fn apart(name: &str, run: fn()) {
    if is_in_namespaces() {
        in_namespaces("mount", &["-t", "tmpfs", "namespaces", "/run"]);
        ip("link set lo up mtu 1500");
        ip("link add hub up type bridge");
        ip("addr add 10.78.0.1/24 dev hub");
        return run();
    }
    let mut unshare = Command::new("unshare");
    unshare.args(["--map-root-user", "--net", "--mount"]).arg(std::env::current_exe().unwrap());
    unshare.arg(name).env("CREEL_TEST_NAMESPACES", "1");
    unshare.env("PATH", std::env::var("PATH").unwrap() + ":/usr/sbin:/sbin");
    assert!(unshare.status().unwrap().success());
}

fn ip(command: &str) {
    in_namespaces("ip", &Vec::from_iter(command.split(' ')));
}

/// Makes a namespace on the bridge, and has `daemon` start there.
fn plug_in(daemon: &mut Daemon, name: &str, host: usize) {
    ip(&format!("netns add {name}"));
    ip(&format!("link add {name} up master hub type veth peer name wire netns {name}"));
    ip(&format!("-n {name} addr add 10.78.0.{host}/24 dev wire"));
    ip(&format!("-n {name} link set wire up"));
    ip(&format!("-n {name} link set lo up"));
    daemon.program = ["ip", "netns", "exec", name, CREEL].map(String::from).into();
}

/// A manager and `nodes` nodes, each in a namespace of its own. The client is in this process's.
pub fn wired_cluster(config: &str, nodes: usize, vcores: &str) -> Cluster {
    let mut cluster = Cluster::unfounded(config);
    let mut manager = cluster.new_manager();
    plug_in(&mut manager, "manager", 2);
    manager.set_option("--listen", MANAGER);
    cluster.enlist(manager);
    for number in 1..=nodes {
        let name = format!("n{number}");
        let options = ["--name", &name, "--cpu", vcores];
        let mut node = Daemon::new("node", cluster.root().join(&name), &options);
        plug_in(&mut node, &name, 10 + number);
        node.start(&["--join", &cluster.invite(&["node"])]);
        cluster.nodes.insert(name, node);
    }
    cluster.guest("run --array 1-100", "true").ok();
    cluster
}

/// The bytes that the manager has put on its wire, headers and all.
pub fn sent_by_manager() -> u64 {
    let devices = fs::read_to_string("/proc/thread-self/net/dev").unwrap();
    let counters = devices.lines().find_map(|line| line.trim_start().strip_prefix("manager:"));
    counters.unwrap().split_whitespace().next().unwrap().parse().unwrap()
}

/// Moves this thread, and so the commands that it starts, to a namespace whose only way to the
/// manager takes `round_trip`. The delay is made here, since not every kernel has netem.
pub fn move_away(cluster: &Cluster, round_trip: Duration) {
    ip("netns add client");
    ip("link add client up type veth peer name wire netns client");
    ip("addr add 10.79.0.1/24 dev client");
    ip("-n client addr add 10.79.0.2/24 dev wire");
    ip("-n client link set wire up");
    ip("-n manager route add 10.79.0.1 via 10.78.0.1");
    let profile = fs::read_to_string(cluster.profile()).unwrap();
    fs::write(cluster.profile(), profile.replace(MANAGER, RELAY)).unwrap();
    relay(round_trip / 2);
    let namespace = fs::File::open("/run/netns/client").unwrap();
    move_into_link_name_space(namespace.as_fd(), Some(LinkNameSpaceType::Network)).unwrap();
}

/// Passes packets between the manager and whichever client spoke last, each after `delay`. It keeps
/// them in the kernel's batches, so that it takes little of the machine.
fn relay(delay: Duration) {
    let socket = Arc::new(UdpSocket::bind(RELAY).unwrap());
    let state = Arc::new(UdpSocketState::new((&*socket).into()).unwrap());
    socket.set_nonblocking(false).unwrap();
    state.set_recv_buffer_size((&*socket).into(), 4 << 20).unwrap();
    let (sender, delayed) = mpsc::channel();
    let (inbound, inbound_state) = (socket.clone(), state.clone());
    thread::spawn(move || {
        let manager: SocketAddr = MANAGER.parse().unwrap();
        let mut client = manager;
        let mut buffer = vec![0; 1 << 16];
        loop {
            let mut meta = [RecvMeta::default()];
            let buffers = &mut [IoSliceMut::new(&mut buffer)];
            inbound_state.recv((&*inbound).into(), buffers, &mut meta).unwrap();
            let [RecvMeta { addr: from, len, stride, .. }] = meta;
            if from != manager {
                client = from;
            }
            let to = if from == manager { client } else { manager };
            sender.send((Instant::now() + delay, to, buffer[..len].to_vec(), stride)).unwrap();
        }
    });
    thread::spawn(move || {
        for (due, destination, packets, stride) in delayed {
            thread::sleep(due.saturating_duration_since(Instant::now()));
            let segment_size = (stride < packets.len()).then_some(stride);
            let transmit =
                Transmit { destination, ecn: None, contents: &packets, segment_size, src_ip: None };
            state.send((&*socket).into(), &transmit).ok();
        }
    });
}
