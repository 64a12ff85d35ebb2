//! What is done to the cluster's processes, and undone a few faults later.

use fastrand::Rng;
use rustix::process::kill_process;

use super::NODES;
use crate::harness::*;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Target {
    Manager(usize),
    Node(&'static str),
    /// Those on one node.
    Runners(&'static str),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Harm {
    Kill,
    Terminate,
    Pause,
    /// A node's daemon and its runners die together.
    PowerOff,
    /// A node's daemon is paused until the manager gives it up.
    Expire,
}

#[derive(Clone, Copy, Debug)]
pub struct Fault(Harm, Target);

impl Fault {
    pub fn may_crash_tasks(self) -> bool {
        matches!(self, Self(Harm::PowerOff | Harm::Expire, _) | Self(_, Target::Runners(_)))
    }
}

pub struct Faults {
    random: Rng,
    /// Those that have not been healed, oldest first.
    standing: Vec<Fault>,
}

impl Faults {
    pub fn new(random: Rng) -> Self {
        Self { random, standing: Vec::new() }
    }

    pub fn choose(&mut self) -> Fault {
        use {Harm::*, Target::*};
        let (manager, node) = (Manager(self.random.usize(..3)), NODES[self.random.usize(..3)]);
        match self.random.u32(..40) {
            0..9 => Fault(Kill, manager),
            9..11 => Fault(Terminate, manager),
            11..17 => Fault(Pause, manager),
            17..24 => Fault(Kill, Node(node)),
            24..26 => Fault(Terminate, Node(node)),
            26..30 => Fault(Pause, Node(node)),
            30..33 => Fault(PowerOff, Node(node)),
            33 => Fault(Expire, Node(node)),
            34..37 => Fault(Kill, Runners(node)),
            _ => Fault(Pause, Runners(node)),
        }
    }

    pub fn inflict(&mut self, fault @ Fault(harm, target): Fault, cluster: &mut Cluster) {
        if harm == Harm::Expire {
            self.heal_all(cluster);
        }
        self.standing.extract_if(.., |old| old.1 == target).for_each(|old| heal(old, cluster));
        match (harm, target) {
            (Harm::Pause, _) => signal(cluster, target, Signal::STOP),
            (_, Target::Runners(_)) => signal(cluster, target, Signal::KILL),
            (Harm::Expire, Target::Node(name)) => {
                signal(cluster, target, Signal::STOP);
                cluster.wait_for_node(name, "lost");
            }
            (Harm::Terminate, _) => end(daemon(cluster, target), Signal::TERM),
            _ => end(daemon(cluster, target), Signal::KILL),
        }
        if harm == Harm::PowerOff {
            daemon(cluster, target).power_off();
        }
        self.standing.push(fault);
    }

    /// Leaves up to two faults standing, so that they overlap with the next.
    pub fn heal_some(&mut self, cluster: &mut Cluster) {
        let healed = self.standing.len().saturating_sub(self.random.usize(..3));
        self.standing.drain(..healed).for_each(|fault| heal(fault, cluster));
    }

    pub fn heal_all(&mut self, cluster: &mut Cluster) {
        self.standing.drain(..).for_each(|fault| heal(fault, cluster));
    }
}

fn heal(Fault(harm, target): Fault, cluster: &mut Cluster) {
    match (harm, target) {
        (Harm::Pause | Harm::Expire, _) => signal(cluster, target, Signal::CONT),
        (_, Target::Runners(_)) => {}
        _ => daemon(cluster, target).launch(&[]),
    }
}

fn daemon(cluster: &mut Cluster, target: Target) -> &mut Daemon {
    match target {
        Target::Manager(at) => &mut cluster.managers[at],
        Target::Node(name) | Target::Runners(name) => cluster.node(name),
    }
}

fn signal(cluster: &mut Cluster, target: Target, signal: Signal) {
    let daemon = daemon(cluster, target);
    match target {
        Target::Runners(_) => {
            daemon.runners().into_iter().for_each(|pid| _ = kill_process(pid, signal))
        }
        _ => daemon.process().signal(signal),
    }
}

/// Ends a daemon, which must not have ended or panicked by itself.
pub fn end(daemon: &mut Daemon, signal: Signal) {
    assert!(!daemon.process().has_ended(), "{} has ended by itself", daemon.dir.display());
    let log = daemon.stop(signal).stderr;
    assert!(!log.contains("panicked"), "{log}");
}
