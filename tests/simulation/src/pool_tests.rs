//! Drives the real manager against a model of a cloud, whose commands and machines fail by a seed.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use creel_manager::cluster::{Cluster, CommandEnd, Effect, PoolCommand, PoolEffect, PoolStep};
use creel_model::units::GIB;
use creel_model::wire::node::{FromNode, Register, ToNode};
use creel_model::wire::{Join, Role, user::Submit};
use creel_model::{token::Secret, *};

use crate::disk::Disk;

const MAX_NODES: usize = 4;
const CONFIG: &str = "[pools.cloud]\nstart = ['start']\nstop = ['stop']\ncpu = 1\nmax-nodes = 4\n\
                      idle = '10s'\nstart-timeout = '20s'\njoin-timeout = '60s'";
const ROOM: Resource = Resource { millicores: 1000, memory: GIB, disk: GIB };

#[derive(Clone, Copy, PartialEq)]
enum Fate {
    Boots,
    Fails,
    Hangs,
    NeverJoins,
    /// Its node joins, and is unhealthy.
    Sickens,
    /// Its node joins with no time left.
    Expires,
}

/// A machine exists from its `start` to its `stop`, whatever its node does.
struct Machine {
    ticket: Secret,
    fate: Fate,
    /// When its node starts, unless that has happened or never will.
    boots: Option<Time>,
    is_up: bool,
    session: Option<u64>,
    /// Each container, with when its program ends.
    containers: Vec<(Container, Time)>,
}

struct World {
    rng: fastrand::Rng,
    fates: Vec<Fate>,
    disk: Disk,
    cluster: Cluster,
    machines: BTreeMap<NodeName, Machine>,
    /// When each `start` ran.
    starts: Vec<Time>,
    sessions: u64,
}

fn user() -> User {
    User { name: "ann".parse().unwrap(), groups: Vec::new(), administrator: true }
}

fn load(disk: &Disk, term: Term, now: Time) -> Cluster {
    let (source, seed) = (Arc::new(disk.clone()), Secret([term as u8; 32]));
    Cluster::load(source, ClusterId(1), Some(CONFIG.into()), term, seed, now).unwrap()
}

impl World {
    fn new(seed: u64, fates: &[Fate]) -> Self {
        let disk = Disk::default();
        Self {
            rng: fastrand::Rng::with_seed(seed),
            fates: fates.to_vec(),
            cluster: load(&disk, 1, Time(0)),
            disk,
            machines: BTreeMap::new(),
            starts: Vec::new(),
            sessions: 0,
        }
    }

    fn submit(&mut self) -> AppId {
        let program =
            Program { name: "p".into(), code: Code::BuiltIn, visibility: Default::default() };
        let job = Job::of(JobKind::Program, vec![Step::of(Template::of(program), ROOM)]);
        let submit = Submit { key: self.rng.u128(..).into(), job, blobs: Vec::new() };
        let app = self.cluster.submit(&user(), submit).unwrap();
        self.save();
        app
    }

    fn save(&mut self) {
        self.disk.commit(self.cluster.records.take_commits().concat());
        self.cluster.records.saved();
    }

    /// Lets one second pass. With `fails_over`, the manager dies in it, before or after its commit.
    fn tick(&mut self, fails_over: bool) {
        self.cluster.advance(self.cluster.now() + Duration::from_secs(1));
        self.cluster.settle();
        if fails_over {
            if self.rng.bool() {
                self.save();
            }
            self.cluster = load(&self.disk, self.cluster.term() + 1, self.cluster.now());
            return self.machines.values_mut().for_each(|machine| machine.session = None);
        }
        self.save();
        let outbox = std::mem::take(&mut self.cluster.outbox);
        outbox.now.into_iter().chain(outbox.once_saved).for_each(|effect| self.perform(effect));
        assert!(self.machines.len() <= MAX_NODES);
        Vec::from_iter(self.machines.keys().cloned()).iter().for_each(|name| self.run_node(name));
        self.save();
    }

    fn perform(&mut self, effect: Effect) {
        let now = self.cluster.now();
        match effect {
            Effect::Pool(PoolEffect::Run(command)) => self.run_command(*command),
            Effect::Node(session, ToNode::Launch(launch)) => {
                let ends = now + Duration::from_secs(self.rng.u64(1..30));
                if let Some(on) = self.machines.values_mut().find(|it| it.session == Some(session))
                {
                    on.containers.push((launch.container, ends));
                }
            }
            Effect::Close(session) => {
                self.machines
                    .values_mut()
                    .for_each(|it| _ = it.session.take_if(|it| *it == session));
            }
            _ => {}
        }
    }

    fn run_command(&mut self, PoolCommand { node, step, .. }: PoolCommand) {
        let PoolStep::Start(ticket, _) = step else {
            self.machines.remove(&node);
            return self.cluster.stop_ended(&node, None);
        };
        let (now, fate) = (self.cluster.now(), self.fates[self.rng.usize(..self.fates.len())]);
        self.starts.push(now);
        let boots = matches!(fate, Fate::Boots | Fate::Sickens | Fate::Expires)
            .then(|| now + Duration::from_secs(self.rng.u64(..15)));
        let machine =
            Machine { ticket, fate, boots, is_up: false, session: None, containers: Vec::new() };
        assert!(self.machines.insert(node.clone(), machine).is_none(), "{node} started twice");
        if fate != Fate::Hangs {
            let failure = (fate == Fate::Fails).then(|| String::from("no quota").into());
            self.cluster.start_ended(&node, CommandEnd { printed: "id".into(), failure });
        }
    }

    fn run_node(&mut self, name: &NodeName) {
        let (cluster, key) = (&mut self.cluster, Hash::of(name.as_str().as_bytes()));
        let (machine, now) = (self.machines.get_mut(name).unwrap(), cluster.now());
        if machine.boots.take_if(|boots| *boots <= now).is_some() {
            let join = Join { secret: machine.ticket, role: Role::Node(name.clone()) };
            machine.is_up = cluster.join(key, join).is_ok();
        }
        machine.is_up &= cluster.check_node_key(name, key).is_ok();
        if !machine.is_up {
            return;
        }
        let unhealthy = (machine.fate == Fate::Sickens).then(|| "its disk is full".into());
        let vitals = NodeVitals { unhealthy, ..NodeVitals::default() };
        let over = TimeLimit { lifetime: Duration::ZERO, left: Duration::ZERO };
        let session = *machine.session.get_or_insert_with(|| {
            let (rack, address) = ("r".parse().unwrap(), ([127, 0, 0, 1], 1).into());
            let register = Register {
                offer: NodeOffer {
                    rack,
                    labels: Vec::new(),
                    address,
                    capacity: ROOM,
                    allowance: ROOM,
                },
                vitals: vitals.clone(),
                containers: machine.containers.iter().map(|(it, _)| it.clone()).collect(),
                apps: Vec::new(),
                kept: Vec::new(),
                time_limit: (machine.fate == Fate::Expires).then_some(over),
            };
            self.sessions += 1;
            cluster.register(name, key, self.sessions, register);
            self.sessions
        });
        cluster.handle_node_message(name, session, FromNode::Heartbeat(vitals));
        for (container, _) in machine.containers.extract_if(.., |(_, ends)| *ends <= now) {
            let bare = Completion::bare(container.id, End::Finished);
            let completion = Completion { outcome: Some(Box::default()), ..bare };
            cluster.handle_node_message(name, session, FromNode::Completed(completion));
        }
    }

    fn pass(&mut self, seconds: u64) {
        (0..seconds).for_each(|_| self.tick(false));
    }
}

#[test]
fn through_faults_and_failovers_no_machine_is_doubled_or_leaked_and_all_work_is_done() {
    use Fate::*;
    for seed in 0..200 {
        let mut world = World::new(seed, &[Boots, Boots, Boots, Fails, Hangs, NeverJoins, Sickens]);
        let mut apps = Vec::new();
        for _ in 0..300 {
            apps.extend((world.rng.u32(..15) == 0).then(|| world.submit()));
            if world.rng.u32(..100) == 0 {
                world.machines.values_mut().take(1).for_each(|machine| machine.is_up = false);
            }
            let fails_over = world.rng.u32(..20) == 0;
            world.tick(fails_over);
        }
        world.fates = vec![Boots];
        world.pass(1500);
        for app in apps {
            let state = world.cluster.status_for(&user(), app).unwrap().state;
            assert_eq!(state, AppState::Succeeded, "seed {seed}");
        }
        let pool = &world.cluster.pools(None)[0];
        let known = pool.nodes.len() + pool.pending.len() + pool.stopping.len();
        let left = (world.machines.len(), known, world.cluster.nodes().len());
        assert_eq!(left, (0, 0, 0), "seed {seed}");
    }
}

#[test]
fn starts_that_fail_hang_or_yield_nothing_are_tried_one_at_a_time_with_growing_pauses() {
    for (fate, error) in [
        (Fate::Fails, "no quota"),
        (Fate::Hangs, "`start-timeout`"),
        (Fate::NeverJoins, "`join-timeout`"),
        (Fate::Sickens, "its disk is full"),
        (Fate::Expires, "its time limit"),
    ] {
        let mut world = World::new(0, &[fate]);
        (0..10).for_each(|_| _ = world.submit());
        world.pass(1500);
        let (first_try, later) = world.starts.split_at(MAX_NODES);
        assert!(first_try.iter().all(|at| *at == first_try[0]));
        let pauses = Vec::from_iter(later.windows(2).map(|pair| pair[1] - pair[0]));
        // A node takes up to 15 s to boot, which blurs the first few.
        let last = &pauses[pauses.len() - 4..];
        assert!(pauses.len() < 12 && last.is_sorted_by(|a, b| a < b), "{pauses:?}");
        assert!(world.cluster.pools(None)[0].last_error.as_ref().unwrap().message.contains(error));
    }
}

#[test]
fn a_brief_wait_starts_nothing_and_an_unneeded_start_is_cancelled() {
    let mut world = World::new(0, &[Fate::NeverJoins]);
    for (seconds, starts) in [(1, 0), (5, 1)] {
        let app = world.submit();
        world.pass(seconds);
        world.cluster.kill(&user(), app).unwrap();
        assert_eq!(world.machines.len(), starts);
        // That is longer than `idle`, and shorter than `join-timeout`.
        world.pass(15);
        assert_eq!((world.starts.len(), world.machines.len()), (starts, 0));
    }
}
