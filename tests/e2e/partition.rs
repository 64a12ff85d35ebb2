//! Managers in network namespaces of their own, with the wires between them cut.
//!
//! This process reaches every manager throughout, and so can ask each whether it is the active one.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::{thread, time::Duration};

use creel_auth::Member;
use creel_model::wire::{Call, Follow, user::CreateToken};
use creel_model::{Result, Term};
use creel_net::{Connection, Credentials, Endpoint};
use creel_rpc::Calls;
use tokio::runtime::Runtime;

use crate::harness::*;

const MANAGERS: usize = 3;

fn ip(command: &str) {
    in_namespaces("ip", &Vec::from_iter(command.split(' ')));
}

fn host(manager: usize) -> String {
    format!("10.77.0.{}", manager + 1)
}

/// Drops, without a word to either, what `from` sends to `to`.
fn cut(from: usize, to: usize) {
    ip(&format!("-n m{from} neigh replace {} lladdr 02:00:00:00:00:99 dev wire", host(to)));
}

fn mend(from: usize, to: usize) {
    ip(&format!("-n m{from} neigh del {} dev wire", host(to)));
}

fn wired_cluster(config: &str) -> Cluster {
    ip("link add hub up type bridge");
    ip("addr add 10.77.0.100/24 dev hub");
    let mut cluster = Cluster::unfounded(&format!("{config}{SHARED_FOLDER}"));
    for at in 0..MANAGERS {
        let name = format!("m{at}");
        ip(&format!("netns add {name}"));
        ip(&format!("link add {name} up master hub type veth peer name wire netns {name}"));
        ip(&format!("-n {name} addr add {}/24 dev wire", host(at)));
        ip(&format!("-n {name} link set wire up"));
        ip(&format!("-n {name} link set lo up"));
        let mut manager = cluster.new_manager();
        manager.program = ["ip", "netns", "exec", &name, CREEL].map(String::from).into();
        manager.set_option("--listen", &format!("{}:7450", host(at)));
        cluster.enlist(manager);
    }
    cluster.add_node("n1", &[]);
    cluster
}

/// A connection to each manager, whatever it says of itself.
struct Witness {
    connections: Vec<Connection>,
    runtime: Runtime,
}

impl Witness {
    fn of(cluster: &Cluster) -> Self {
        let runtime = Runtime::new().unwrap();
        let endpoint = Endpoint::client(&Credentials::load(&cluster.profile()).unwrap()).unwrap();
        let connect = |manager: &Daemon| {
            runtime.block_on(endpoint.connect(&manager.last_address(), &Member::Manager)).unwrap()
        };
        Self { connections: cluster.managers.iter().map(connect).collect(), runtime }
    }

    fn ask<C: Call>(&self, manager: usize, call: C) -> Result<C::Reply> {
        self.runtime.block_on(self.connections[manager].call(call))
    }

    /// Asks the managers in turn until `done`, and returns the last term. Were two ever active at
    /// once, the older would be heard again after the newer.
    fn watch(&self, done: &AtomicBool) -> Term {
        let mut newest = (0, 0);
        for manager in (0..MANAGERS).cycle().take_while(|_| !done.load(Relaxed)) {
            if let Some(term) = self.ask(manager, Follow).unwrap().active {
                let claim = (term, manager);
                assert!(term > newest.0 || claim == newest, "{claim:?} is active after {newest:?}");
                newest = claim;
            }
            thread::sleep(Duration::from_millis(1));
        }
        newest.0
    }

    /// Waits until one of `managers` is active, and returns it.
    fn active_among(&self, managers: &[usize]) -> usize {
        let is_active = |manager: &usize| self.ask(*manager, Follow).unwrap().active.is_some();
        eventually("an active manager", || managers.iter().copied().find(is_active))
    }
}

/// Cuts the active manager off in both directions, or only in one, and then lets it back.
fn depose(cluster: &Cluster, witness: &Witness, round: usize) {
    let old = witness.active_among(&[0, 1, 2]);
    let others = [(old + 1) % MANAGERS, (old + 2) % MANAGERS];
    let (outward, inward) = (others.map(|other| (old, other)), others.map(|other| (other, old)));
    let wires = match round % 3 {
        0 => [outward, inward].concat(),
        1 => outward.into(),
        _ => inward.into(),
    };
    wires.iter().for_each(|(from, to)| cut(*from, *to));
    let write = CreateToken { life: Duration::from_secs(60) };
    assert!(witness.ask(old, write).is_err(), "a manager acknowledged a write on its own");
    witness.active_among(&others);
    assert_eq!(cluster.guest("run", "echo served").ok().out(), "served\n");
    wires.iter().for_each(|(from, to)| mend(*from, *to));
    cluster.wait_for_managers(MANAGERS);
}

#[test]
#[ignore = "needs the namespaces that tests/suites/network makes"]
fn in_namespaces_a_partition_never_yields_two_active_managers() {
    const ROUNDS: usize = 6;
    let gate = Gate::closed();
    let cluster = wired_cluster(&gate.config());
    let run = gate.guest(&cluster, "run --array 1-9 --max-running 1", "wait then echo {}").start();
    let (witness, done) = (Witness::of(&cluster), AtomicBool::new(false));
    let last_term = thread::scope(|scope| {
        let watching = scope.spawn(|| witness.watch(&done));
        let partitions = scope.spawn(|| {
            for round in 0..ROUNDS {
                gate.wait_for(1);
                depose(&cluster, &witness, round);
                gate.pass(1);
            }
        });
        let partitioned = partitions.join();
        done.store(true, Relaxed);
        partitioned.and(watching.join()).unwrap()
    });
    assert!(last_term > ROUNDS as Term);
    gate.open();
    assert_eq!((run.finish().exits(0).out(), gate.arrivals()), (&*numbered(9), 9));
}
