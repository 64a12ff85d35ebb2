//! The run of one seed: faults for a while, and then none, until everything has ended well.

use std::{collections::BTreeSet, time::Duration};

use creel_manager::cluster::unnamed_blobs;
use creel_model::wire::admin::NodeService;
use creel_model::{Resource, Term, Time};

use crate::blobs::BlobStore;
use crate::machine::{ALLOWANCE, CAPACITY, Machine};
use crate::names::{MAX_MACHINES, name_of};
use crate::network::{Network, Party, TICK};
use crate::submissions::Submission;
use crate::{disk::Disk, manager::Manager};

const START: Time = Time(1_800_000_000_000);
const FAULTY_PERIOD: Duration = Duration::from_secs(60);
/// How long after the last fault every application must have ended.
const RECOVERY_LIMIT: Duration = Duration::from_secs(1200);

#[derive(Clone, Copy, Debug)]
enum Fault {
    Manager,
    Daemon,
    Stream,
    Runner,
    Machine,
    /// Cuts a machine off, or ends that.
    Partition,
    /// Drains, excludes or readmits a node.
    Service,
    Kill,
}

/// The faults to draw from. A fault that is listed twice is twice as likely.
const FAULTS: [Fault; 10] = [
    Fault::Manager,
    Fault::Manager,
    Fault::Daemon,
    Fault::Stream,
    Fault::Runner,
    Fault::Machine,
    Fault::Partition,
    Fault::Partition,
    Fault::Service,
    Fault::Kill,
];
/// This many faults at the start of [`FAULTS`] never make a task run again.
const MILD_FAULTS: u8 = 4;

pub struct World {
    network: Network,
    disk: Disk,
    blobs: BlobStore,
    config: String,
    term: Term,
    manager: Option<Manager>,
    manager_restarts: Time,
    machines: Vec<Machine>,
    submissions: Vec<Submission>,
    /// In half of the seeds only daemons and streams fail, briefly, and no task may run twice.
    machines_fail: bool,
    next_fault: Time,
}

impl World {
    /// Panics if a promise is broken. Returns a fingerprint of all that happened.
    pub fn run(seed: u64, verbose: bool) -> u64 {
        let _hint = ReplayHint(seed);
        let mut world = Self::new(seed, verbose);
        while world.network.now < START + FAULTY_PERIOD {
            world.inject_fault();
            world.tick();
        }
        world.heal();
        while let Some(unfinished) = world.unfinished() {
            assert!(
                world.network.now < START + FAULTY_PERIOD + RECOVERY_LIMIT,
                "long after the faults, {unfinished}"
            );
            world.tick();
        }
        world.check_ending();
        world.network.fingerprint()
    }

    fn new(seed: u64, verbose: bool) -> Self {
        let mut network = Network::new(seed, START, verbose);
        let disk = Disk::default();
        let policy = network.rng.choice(["fair", "capacity", "fifo"]).unwrap();
        let key_roll = network.rng.choice(["7s", "1d"]).unwrap();
        let config = format!(
            "scheduler.policy = '{policy}'\n\
             timing = {{ key-roll = '{key_roll}', container-expiry = '10s' }}"
        );
        let machines = network.rng.usize(1..=MAX_MACHINES);
        let submissions = network.rng.u128(1..7);
        Self {
            machines: (0..machines).map(|index| Machine::new(index, &disk, &mut network)).collect(),
            submissions: (0..submissions)
                .map(|key| Submission::random(key, &mut network))
                .collect(),
            machines_fail: network.rng.bool(),
            network,
            disk,
            blobs: BlobStore::default(),
            config,
            term: 0,
            manager: None,
            manager_restarts: START,
            next_fault: START,
        }
    }

    fn tick(&mut self) {
        let network = &mut self.network;
        if self.manager.is_none() && self.manager_restarts <= network.now {
            self.term += 1;
            self.manager = Some(Manager::start(&self.disk, &self.config, self.term, network.now));
        }
        if let Some(manager) = &mut self.manager {
            self.submissions
                .iter_mut()
                .for_each(|submission| submission.tick(manager, &mut self.blobs, network));
            manager.collect_garbage(&mut self.blobs, network);
            manager.acknowledged.clear();
            manager.settle(network);
        }
        self.machines.iter_mut().for_each(|machine| machine.tick(network));

        let until = network.now + TICK;
        while let Some(delivery) = network.next(until) {
            match (delivery.to.machine(), &mut self.manager) {
                (Some(index), _) => {
                    self.machines[index].receive(delivery, network);
                    check_room(&self.machines[index]);
                }
                (None, Some(manager)) => manager.receive(delivery, network),
                (None, None) => network.close(delivery.stream, Party::Manager),
            }
        }
        network.now = until;
        self.blobs.check_nothing_named_is_lost(&self.disk);
    }

    fn inject_fault(&mut self) {
        let network = &mut self.network;
        if network.now < self.next_fault {
            return;
        }
        let (pause, downtime, kinds) = if self.machines_fail {
            (0..6000, 0..45_000, FAULTS.len() as u8)
        } else {
            (6000..9000, 0..4000, MILD_FAULTS)
        };
        self.next_fault = network.after(pause);
        let (index, back) = (network.rng.usize(..self.machines.len()), network.after(downtime));
        let (machine, fault) =
            (&mut self.machines[index], FAULTS[usize::from(network.rng.u8(..kinds))]);
        let until = back.0 % 10_000_000;
        network.log(format_args!("FAULT {fault:?} on machine {index}, until {until}"));
        match (fault, &mut self.manager) {
            (Fault::Manager, manager) => {
                manager.take().into_iter().for_each(|manager| manager.crash(network));
                self.manager_restarts = back;
            }
            (Fault::Daemon, _) => machine.crash_daemon(back, network),
            (Fault::Stream, _) => {
                let victim = network.any_stream();
                network.break_streams(|stream, _| Some(stream) == victim);
            }
            (Fault::Runner, _) => machine.crash_runner(network),
            (Fault::Machine, _) => {
                machine.crash_daemon(back, network);
                machine.crash_runner(network);
            }
            (Fault::Partition, _) if !network.isolated.remove(&index) => {
                network.isolated.insert(index);
                network.break_streams(|_, [a, b]| {
                    (a.machine() == Some(index)) != (b.machine() == Some(index))
                });
            }
            (Fault::Service, Some(manager)) => {
                let services =
                    [NodeService::Admitted, NodeService::Draining, NodeService::Excluded];
                let service = network.rng.choice(services).unwrap();
                manager.cluster.set_service(&name_of(index), service).ok();
            }
            (Fault::Kill, Some(manager)) => {
                let submission = network.rng.choice(&mut self.submissions).unwrap();
                submission.may_be_killed |= submission
                    .app
                    .is_some_and(|app| manager.cluster.kill(&submission.user, app).is_ok());
            }
            (Fault::Partition, _) | (Fault::Service | Fault::Kill, None) => {}
        }
    }

    fn heal(&mut self) {
        self.network.is_faulty = false;
        self.network.isolated.clear();
        while self.manager.is_none() {
            self.tick();
        }
        let cluster = &mut self.manager.as_mut().unwrap().cluster;
        for index in 0..self.machines.len() {
            cluster.set_service(&name_of(index), NodeService::Admitted).ok();
        }
    }

    /// Says what is left to finish, or `None` once every application has ended and nobody holds or
    /// counts anything for one.
    fn unfinished(&self) -> Option<&'static str> {
        let cluster = &self.manager.as_ref().unwrap().cluster;
        let keeps_apps = |machine: &Machine| {
            machine.daemon.as_ref().is_none_or(|daemon| daemon.containers.apps().next().is_some())
        };
        if !self.submissions.iter().all(|submission| submission.is_done(&self.disk)) {
            Some("an application has not ended")
        } else if !self.machines.iter().all(|machine| machine.runner.is_empty()) {
            Some("a runner holds a container or an application")
        } else if self.machines.iter().any(keeps_apps) {
            Some("a node keeps an application's files")
        } else if cluster.nodes().iter().any(|n| n.containers > 0 || n.used != Resource::ZERO) {
            Some("the manager counts a container")
        } else if cluster.queues().iter().any(|q| q.used + q.masters + q.demand != Resource::ZERO) {
            Some("a queue's accounts are not zero")
        } else if !cluster.blobs.is_idle() {
            Some("an upload holds a blob or room")
        } else if !unnamed_blobs(&self.disk, None).unwrap().is_empty() {
            Some("a blob that nothing names has not been collected")
        } else {
            None
        }
    }

    fn check_ending(&self) {
        self.submissions
            .iter()
            .for_each(|submission| submission.check(&self.disk, self.machines_fail));
        let mut seen = BTreeSet::new();
        for task in self.machines.iter().flat_map(|machine| &machine.runner.started) {
            assert!(seen.insert(task) || self.machines_fail, "{task:?} was run twice");
        }
    }
}

fn check_room(machine: &Machine) {
    let held = |masters| {
        let containers = machine.runner.running().filter(|held| held.master == masters);
        containers.map(|container| container.resource).sum::<Resource>()
    };
    // A pause and the start that it makes room for come on different streams, so vcores may briefly
    // be promised twice. The scheduler's own tests count those.
    assert!(
        held(false).without_vcores().fits_in(CAPACITY),
        "a node is overcommitted: {}",
        held(false)
    );
    assert!(held(true).fits_in(ALLOWANCE), "a node has too many masters: {}", held(true));
}

/// Prints how to replay the seed if it is dropped by a panic.
struct ReplayHint(u64);

impl Drop for ReplayHint {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("replay with: cargo run -p creel-simulation {}", self.0);
        }
    }
}
