//! What is done to the cluster's processes and disks, and undone a few faults later.

use std::{fs, path::PathBuf};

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
    BlobStore,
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
    FillDisk,
    Unmount,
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
    /// By the folders of their daemons. Mounting them takes namespaces, so there may be none.
    disks: Vec<SmallDisk>,
}

impl Faults {
    pub fn new(random: Rng, disks: Vec<SmallDisk>) -> Self {
        Self { random, standing: Vec::new(), disks }
    }

    pub fn choose(&mut self) -> Fault {
        use {Harm::*, Target::*};
        let (manager, node) = (Manager(self.random.usize(..3)), NODES[self.random.usize(..3)]);
        match self.random.u32(..if self.disks.is_empty() { 44 } else { 52 }) {
            0..9 => Fault(Kill, manager),
            9..11 => Fault(Terminate, manager),
            11..17 => Fault(Pause, manager),
            17..24 => Fault(Kill, Node(node)),
            24..26 => Fault(Terminate, Node(node)),
            26..30 => Fault(Pause, Node(node)),
            30..33 => Fault(PowerOff, Node(node)),
            33 => Fault(Expire, Node(node)),
            34..37 => Fault(Kill, Runners(node)),
            37..40 => Fault(Pause, Runners(node)),
            40..44 => Fault(Unmount, BlobStore),
            44..49 => Fault(FillDisk, Node(node)),
            _ => Fault(FillDisk, manager),
        }
    }

    pub fn inflict(&mut self, fault @ Fault(harm, target): Fault, cluster: &mut Cluster) {
        if harm == Harm::Expire {
            self.heal_all(cluster);
        }
        self.standing
            .extract_if(.., |old| old.1 == target)
            .for_each(|old| heal(old, cluster, &self.disks));
        match (harm, target) {
            (Harm::Pause, _) => signal(cluster, target, Signal::STOP),
            (Harm::FillDisk, _) => disk_of(daemon(cluster, target), &self.disks).fill(),
            (Harm::Unmount, _) => {
                let (mounted, away) = blob_folders(cluster);
                fs::rename(mounted, away).unwrap();
            }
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
        self.standing.drain(..healed).for_each(|fault| heal(fault, cluster, &self.disks));
    }

    pub fn heal_all(&mut self, cluster: &mut Cluster) {
        self.standing.drain(..).for_each(|fault| heal(fault, cluster, &self.disks));
    }
}

/// Where the blobs belong, and where they are during an outage.
fn blob_folders(cluster: &Cluster) -> (PathBuf, PathBuf) {
    (cluster.root().join("blobs"), cluster.root().join("away"))
}

fn disk_of<'a>(daemon: &Daemon, disks: &'a [SmallDisk]) -> &'a SmallDisk {
    disks.iter().find(|disk| disk.path() == daemon.dir).unwrap()
}

fn heal(Fault(harm, target): Fault, cluster: &mut Cluster, disks: &[SmallDisk]) {
    match (harm, target) {
        (Harm::Unmount, _) => {
            let (mounted, away) = blob_folders(cluster);
            fs::rename(away, mounted).unwrap();
        }
        (Harm::FillDisk, _) => {
            let daemon = daemon(cluster, target);
            disk_of(daemon, disks).free();
            // A manager that cannot write its state exits, and may not have got that far yet.
            if matches!(target, Target::Manager(_)) {
                daemon.power_off();
                daemon.launch(&[]);
            }
        }
        (Harm::Pause | Harm::Expire, _) => signal(cluster, target, Signal::CONT),
        (_, Target::Runners(_)) => {}
        _ => daemon(cluster, target).launch(&[]),
    }
}

fn daemon(cluster: &mut Cluster, target: Target) -> &mut Daemon {
    match target {
        Target::Manager(at) => &mut cluster.managers[at],
        Target::Node(name) | Target::Runners(name) => cluster.node(name),
        Target::BlobStore => unreachable!("the blob store is a folder"),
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
