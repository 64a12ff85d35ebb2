//! One seed's story: faults for a while, then calm, in which everything must end well.

use std::{collections::BTreeSet, time::Duration};

use creel_manager::cluster::unnamed_blobs;
use creel_model::wire::admin::Service;
use creel_model::{Resource, Term, Time};

use crate::blobs::{BlobStore, Garbage};
use crate::machine::{ALLOWANCE, CAPACITY, MOST_MACHINES, Machine, name_of};
use crate::network::{Network, Party};
use crate::users::Order;
use crate::{disk::Disk, manager::Manager};

const START: Time = Time(1_800_000_000_000);
pub const TICK: Duration = Duration::from_millis(100);
const STORM: Duration = Duration::from_secs(60);
const CALM: Duration = Duration::from_secs(1200);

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

/// One that is listed twice is twice as likely.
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
/// How many of the first of those make no task run again.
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
    orders: Vec<Order>,
    /// In half of the seeds only daemons and streams fail, briefly, and no task may run twice.
    machines_fail: bool,
    next_fault: Time,
}

impl World {
    /// Panics if a promise is broken. Returns a fingerprint of all that happened.
    pub fn run(seed: u64, verbose: bool) -> u64 {
        let _culprit = Culprit(seed);
        let mut world = Self::new(seed, verbose);
        while world.network.now < START + STORM {
            world.make_trouble();
            world.tick();
        }
        world.heal();
        while let Some(unrest) = world.unrest() {
            assert!(world.network.now < START + STORM + CALM, "long after the faults, {unrest}");
            world.tick();
        }
        world.check_ending();
        world.network.fingerprint()
    }

    fn new(seed: u64, verbose: bool) -> Self {
        let (mut network, disk) = (Network::new(seed, START, verbose), Disk::default());
        let policy = network.rng.choice(["fair", "capacity", "fifo"]).unwrap();
        let key_roll = network.rng.choice(["7s", "1d"]).unwrap();
        let config = format!(
            "scheduler.policy = '{policy}'\n\
             timing = {{ key-roll = '{key_roll}', container-expiry = '10s' }}"
        );
        let (machines, orders) = (network.rng.usize(1..=MOST_MACHINES), network.rng.u128(1..7));
        Self {
            machines: (0..machines).map(|index| Machine::new(index, &disk, &mut network)).collect(),
            orders: (0..orders).map(|key| Order::random(key, &mut network)).collect(),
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
            self.orders.iter_mut().for_each(|order| order.tick(manager, &mut self.blobs, network));
            Garbage::tick(manager, &mut self.blobs, network);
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

    fn make_trouble(&mut self) {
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
                network.sever(|stream, _| Some(stream) == victim);
            }
            (Fault::Runner, _) => machine.crash_runner(network),
            (Fault::Machine, _) => {
                machine.crash_daemon(back, network);
                machine.crash_runner(network);
            }
            (Fault::Partition, _) if !network.isolated.remove(&index) => {
                network.isolated.insert(index);
                network.sever(|_, [a, b]| {
                    (a.machine() == Some(index)) != (b.machine() == Some(index))
                });
            }
            (Fault::Service, Some(manager)) => {
                let services = [Service::Admitted, Service::Draining, Service::Excluded];
                let service = network.rng.choice(services).unwrap();
                manager.cluster.set_service(&name_of(index), service).ok();
            }
            (Fault::Kill, Some(manager)) => {
                let order = network.rng.choice(&mut self.orders).unwrap();
                order.may_be_killed |=
                    order.app.is_some_and(|app| manager.cluster.kill(&order.user, app).is_ok());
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
            cluster.set_service(&name_of(index), Service::Admitted).ok();
        }
    }

    /// `None` once every application has ended, and nobody holds or counts anything for one.
    fn unrest(&self) -> Option<&'static str> {
        let cluster = &self.manager.as_ref().unwrap().cluster;
        let keeps_apps = |machine: &Machine| {
            machine.daemon.as_ref().is_none_or(|daemon| daemon.containers.apps().next().is_some())
        };
        if !self.orders.iter().all(|order| order.is_done(&self.disk)) {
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
        self.orders.iter().for_each(|order| order.check(&self.disk, self.machines_fail));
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
    // A pause and the start that it makes room for come by different ways, so vcores may briefly
    // be promised twice. The scheduler's own tests count those.
    assert!(
        held(false).without_vcores().fits_in(CAPACITY),
        "a node is overcommitted: {}",
        held(false)
    );
    assert!(held(true).fits_in(ALLOWANCE), "a node has too many masters: {}", held(true));
}

/// Names the seed if it fails.
struct Culprit(u64);

impl Drop for Culprit {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("replay with: cargo run -p creel-simulation {}", self.0);
        }
    }
}
