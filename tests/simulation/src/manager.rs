//! One term of a manager: the real [`Cluster`], with commits that take time.

use std::{collections::BTreeMap, mem::take, sync::Arc};

use creel_manager::cluster::{Cluster, Effect};
use creel_model::wire::{Role, admin::Invitee};
use creel_model::{AppId, ClusterId, Term, Time, token::Secret};
use creel_store::Change;

use crate::blobs::{Garbage, Upload};
use crate::disk::Disk;
use crate::machine::{MOST_MACHINES, key_of, name_of};
use crate::network::{Delivery, Frame, Network, Party, StreamId};

/// What waits for a commit.
pub enum Held {
    Effect(Effect),
    /// The answer that opens a stream. What was sent on it meanwhile follows.
    Reply(StreamId, Frame),
    /// The answer to the submission with this key.
    Submitted(u128, AppId),
}

pub struct Manager {
    pub cluster: Cluster,
    pub held: Vec<Held>,
    /// Answers that have reached their users.
    pub acknowledged: Vec<(u128, AppId)>,
    commit: Option<(Time, Vec<Change>, Vec<Held>)>,
    /// With the frames that wait behind the opening reply, until that is sent.
    sessions: BTreeMap<StreamId, Option<Vec<Frame>>>,
    pub garbage: Garbage,
    /// The uploads for submissions, by their keys. They break off with the manager.
    pub uploads: BTreeMap<u128, Upload>,
    pub disk: Disk,
}

impl Manager {
    pub fn start(disk: &Disk, config: &str, term: Term, now: Time) -> Self {
        let (source, seed) = (Arc::new(disk.clone()), Secret([term as u8; 32]));
        let cluster = Cluster::load(source, ClusterId(1), Some(config.into()), term, seed, now);
        let mut cluster = cluster.unwrap();
        for machine in 0..MOST_MACHINES {
            // Refused if an earlier term has done it.
            cluster.enrol(key_of(machine), &Invitee::Node, Role::Node(name_of(machine))).ok();
        }
        Self {
            cluster,
            held: Vec::new(),
            acknowledged: Vec::new(),
            commit: None,
            sessions: BTreeMap::new(),
            garbage: Garbage::default(),
            uploads: BTreeMap::new(),
            disk: disk.clone(),
        }
    }

    pub fn is_saved(&self) -> bool {
        self.commit.is_none() && !self.cluster.records.has_changes()
    }

    /// A commit that is under way may or may not have reached the disk.
    pub fn crash(self, network: &mut Network) {
        if let Some((_, changes, _)) = self.commit.filter(|_| network.rng.bool()) {
            self.disk.commit(changes);
        }
        network.sever(|_, ends| ends.contains(&Party::Manager));
    }

    pub fn receive(&mut self, Delivery { stream, from, frame, .. }: Delivery, net: &mut Network) {
        let (cluster, machine) = (&mut self.cluster, from.machine().unwrap());
        let (name, key) = (name_of(machine), key_of(machine));
        cluster.advance(net.now);
        let reply = match (from, frame) {
            (_, Frame::Register(register)) => {
                Some(Frame::Registered(cluster.register(&name, key, stream, register)))
            }
            (_, Frame::Resume(resume)) => match cluster.resume(key, stream, resume) {
                Ok((_, resumed)) => Some(Frame::Resumed(resumed)),
                Err(_) => return net.close(stream, Party::Manager),
            },
            (from, frame) => {
                match (from, frame) {
                    (_, Frame::FromNode(message)) => cluster.hear_node(&name, stream, message),
                    (Party::Master(_, attempt), Frame::FromMaster(message)) => {
                        cluster.hear_master(attempt, stream, message);
                    }
                    (Party::Master(_, attempt), _) => {
                        cluster.master_disconnected(attempt.app, stream)
                    }
                    _ => cluster.node_disconnected(&name, stream),
                }
                None
            }
        };
        if let Some(reply) = reply {
            self.sessions.insert(stream, Some(Vec::new()));
            self.held.push(Held::Reply(stream, reply));
        }
        self.settle(net);
    }

    pub fn settle(&mut self, network: &mut Network) {
        self.cluster.advance(network.now);
        self.cluster.settle();
        let outbox = take(&mut self.cluster.outbox);
        outbox.now.into_iter().for_each(|effect| self.release(Held::Effect(effect), network));
        self.held.extend(outbox.once_saved.into_iter().map(Held::Effect));

        if let Some((_, changes, held)) = self.commit.take_if(|(done, ..)| *done <= network.now) {
            self.disk.commit(changes);
            self.cluster.records.saved();
            held.into_iter().for_each(|held| self.release(held, network));
        }
        match (&self.commit, self.cluster.records.has_changes()) {
            (Some(_), _) => {}
            (None, true) => {
                let changes = self.cluster.records.take_commits().concat();
                self.commit = Some((network.after(0..150), changes, take(&mut self.held)));
            }
            (None, false) => {
                take(&mut self.held).into_iter().for_each(|h| self.release(h, network))
            }
        }
    }

    fn release(&mut self, held: Held, network: &mut Network) {
        let (stream, frame) = match held {
            Held::Effect(Effect::Node(stream, message)) => (stream, Frame::ToNode(message)),
            Held::Effect(Effect::Master(stream, message)) => (stream, Frame::ToMaster(message)),
            Held::Effect(Effect::Close(stream)) => return network.close(stream, Party::Manager),
            Held::Effect(Effect::Disconnect(_)) => return,
            Held::Submitted(key, app) => return self.acknowledged.push((key, app)),
            Held::Reply(stream, reply) => {
                let behind = self.sessions.insert(stream, None).flatten();
                let frames = [reply].into_iter().chain(behind.into_iter().flatten());
                return frames.for_each(|frame| network.send(stream, Party::Manager, frame));
            }
        };
        match self.sessions.get_mut(&stream) {
            Some(Some(behind)) => behind.push(frame),
            _ => network.send(stream, Party::Manager, frame),
        }
    }
}
