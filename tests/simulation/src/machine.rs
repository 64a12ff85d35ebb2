//! A machine: a daemon around the real [`Containers`], and a runner that outlives it.

use std::{collections::BTreeMap, mem::take, time::Duration};

use creel_model::token::NodeClaims;
use creel_model::units::GIB;
use creel_model::wire::lease::{FromLease, ToLease};
use creel_model::wire::node::{FromNode, Register};
use creel_model::wire::runner::{FromRunner, ToRunner};
use creel_model::{AttemptId, End, NodeOffer, NodeVitals, Resource, Time};
use creel_node::containers::{Containers, Effect};

use crate::names::{key_of, name_of, users};
use crate::network::{Delivery, Frame, Network, Party, StreamId};
use crate::{disk::Disk, runner::Runner};

pub const CAPACITY: Resource = Resource { millicores: 2000, memory: 4 * GIB, disk: 8 * GIB };
pub const ALLOWANCE: Resource = Resource { millicores: 400, memory: GIB, disk: GIB };

pub struct Machine {
    index: usize,
    /// How far ahead its clock is, and how many thousandths too fast it runs.
    skew: (Duration, u64),
    pub daemon: Option<Daemon>,
    /// When the daemon, if it is down, starts again.
    pub restarts: Time,
    /// One runner stands for those of all users.
    pub runner: Runner,
}

pub struct Daemon {
    pub containers: Containers,
    /// The stream to the manager, and whether it has answered.
    link: Option<(StreamId, bool)>,
    next_heartbeat: Time,
    sessions: BTreeMap<AttemptId, (StreamId, NodeClaims)>,
}

impl Machine {
    pub fn new(index: usize, disk: &Disk, network: &mut Network) -> Self {
        let skew = (Duration::from_secs(network.rng.u64(..7200)), network.rng.u64(..20));
        Self { index, skew, daemon: None, restarts: Time(0), runner: Runner::new(index, disk) }
    }

    fn clock(&self, network: &Network) -> Time {
        Time(network.now.0 + network.now.0 * self.skew.1 / 1000) + self.skew.0
    }

    pub fn crash_daemon(&mut self, restarts: Time, network: &mut Network) {
        (self.daemon, self.restarts) = (None, restarts);
        network.break_streams(|_, ends| ends.iter().any(|end| end.machine() == Some(self.index)));
    }

    pub fn crash_runner(&mut self, network: &mut Network) {
        self.runner.crash(network);
        if let Some(daemon) = &mut self.daemon {
            users().iter().for_each(|user| daemon.containers.runner_ended(user, End::Crashed));
        }
    }

    pub fn tick(&mut self, network: &mut Network) {
        if self.daemon.is_none() && self.restarts <= network.now {
            let mut containers = Containers::new(name_of(self.index));
            users().iter().for_each(|user| containers.attached(user, self.runner.attach(user)));
            self.daemon = Some(Daemon {
                containers,
                link: None,
                next_heartbeat: Time(0),
                sessions: BTreeMap::new(),
            });
        }
        let me = Party::Node(self.index);
        match &mut self.daemon {
            Some(Daemon { link: link @ None, containers, .. }) => {
                let register = Frame::Register(Register {
                    time_limit: None,
                    kept: Vec::new(),
                    offer: offer(self.index),
                    vitals: NodeVitals::default(),
                    apps: containers.apps().collect(),
                    containers: containers.register(),
                });
                *link = Some((network.dial(me, Party::Manager, register), false));
            }
            Some(Daemon { link: Some((stream, true)), next_heartbeat, containers, .. })
                if *next_heartbeat <= network.now =>
            {
                *next_heartbeat = network.now + containers.terms().unwrap().heartbeat;
                network.send(
                    *stream,
                    me,
                    Frame::FromNode(FromNode::Heartbeat(NodeVitals::default())),
                );
            }
            _ => {}
        }
        self.runner.tick(self.daemon.is_some(), network);
        self.flush(network);
    }

    pub fn receive(&mut self, delivery: Delivery, network: &mut Network) {
        let now = self.clock(network);
        match (&mut self.daemon, delivery.to) {
            (_, Party::Master(..)) => self.runner.receive(delivery, network),
            (Some(daemon), _) => daemon.receive(delivery, now, &mut self.runner, network),
            (None, to) => network.close(delivery.stream, to),
        }
        self.flush(network);
    }

    /// Passes messages between the daemon and the runner until neither has more to say.
    fn flush(&mut self, network: &mut Network) {
        let me = Party::Node(self.index);
        let Some(daemon) = &mut self.daemon else { return self.runner.outbox.clear() };
        while !(daemon.containers.effects.is_empty() && self.runner.outbox.is_empty()) {
            for effect in take(&mut daemon.containers.effects) {
                match (effect, daemon.link) {
                    (Effect::Manager(message), Some((stream, true))) => {
                        network.send(stream, me, Frame::FromNode(message));
                    }
                    (Effect::Runner(_, message), _) => self.runner.handle_command(message, network),
                    (Effect::EndAttempt(ended), _) => {
                        let over =
                            daemon.sessions.extract_if(..=ended, |at, _| at.app == ended.app);
                        over.for_each(|(_, (stream, _))| network.close(stream, me));
                    }
                    (Effect::Manager(_) | Effect::EndApp(_), _) => {}
                }
            }
            for message in take(&mut self.runner.outbox) {
                match message {
                    FromRunner::Completed(done) => users()
                        .iter()
                        .for_each(|user| daemon.containers.completed(user, done.clone())),
                    FromRunner::Packet(attempt, packet) => {
                        if let Some((stream, _)) = daemon.sessions.get(&attempt) {
                            network.send(*stream, me, Frame::FromLease(FromLease::Packet(packet)));
                        }
                    }
                    _ => {}
                }
            }
        }
    }
}

impl Daemon {
    fn receive(&mut self, delivery: Delivery, now: Time, runner: &mut Runner, net: &mut Network) {
        let Delivery { stream, from, to: me, frame } = delivery;
        let is_link = self.link.is_some_and(|(link, _)| link == stream);
        let holder = key_of(from.machine().unwrap_or_default());
        let session = self.sessions.values().find(|(open, _)| *open == stream).cloned();
        match (frame, session) {
            (Frame::Registered(registered), _) if is_link => {
                self.link = Some((stream, true));
                self.containers.registered(registered, now);
            }
            (Frame::ToNode(message), _) if is_link => self.containers.handle_message(message, now),
            (Frame::Closed, _) if is_link => self.link = None,
            (Frame::Open(token), _) => match self.containers.open(&token, holder, now) {
                Ok(claims) => {
                    let attempt = claims.attempt;
                    if let Some((old, _)) = self.sessions.insert(attempt, (stream, claims)) {
                        net.close(old, me);
                    }
                    net.send(stream, me, Frame::Opened);
                    runner.handle_command(ToRunner::Repeat(attempt), net);
                }
                Err(_) => net.close(stream, me),
            },
            (Frame::ToLease(ToLease::Packet(packet)), Some((_, claims))) => {
                runner.handle_command(ToRunner::Packet(claims.attempt, packet), net);
            }
            (Frame::ToLease(ToLease::Start(token)), Some((_, claims))) => {
                if let Some(refusal) = self.containers.start(&claims, &token, holder, now).err() {
                    let named = creel_node::containers::named_in(&token).unwrap();
                    net.send(stream, me, Frame::FromLease(FromLease::Refused(named, refusal)));
                }
            }
            (Frame::Closed, Some((_, claims))) => drop(self.sessions.remove(&claims.attempt)),
            _ => {}
        }
    }
}

fn offer(machine: usize) -> NodeOffer {
    NodeOffer {
        rack: "default".parse().unwrap(),
        labels: Vec::new(),
        address: ([127, 0, 0, 1], machine as u16).into(),
        capacity: CAPACITY,
        allowance: ALLOWANCE,
    }
}
