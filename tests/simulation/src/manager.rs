//! One term of a manager: the real [`Cluster`], with commits that take time.

use std::{collections::BTreeMap, mem::take, sync::Arc};

use creel_manager::cluster::{Cluster, Effect};
use creel_model::wire::{Role, admin::Invitee};
use creel_model::{AppId, ClusterId, Term, Time, token::Secret};
use creel_store::Change;

use crate::blobs::{BlobStore, GarbageCollector, Upload};
use crate::disk::Disk;
use crate::names::{MAX_MACHINES, key_of, name_of};
use crate::network::{Delivery, Frame, Network, Party, StreamId};

/// Something to do once the changes made before it are durable.
pub enum AfterCommit {
    Effect(Effect),
    /// The answer that opens a stream. What was sent on it meanwhile follows.
    Reply(StreamId, Frame),
    /// The answer to the submission with this key.
    Submitted(u128, AppId),
}

pub struct Manager {
    pub cluster: Cluster,
    pub after_commit: Vec<AfterCommit>,
    /// The answers to submissions that have reached their users in this tick.
    pub acknowledged: Vec<(u128, AppId)>,
    /// The commit under way: when it will be durable, its changes, and what waits for it.
    commit: Option<(Time, Vec<Change>, Vec<AfterCommit>)>,
    /// For each stream whose opening reply has not been sent, the frames that wait behind it.
    sessions: BTreeMap<StreamId, Option<Vec<Frame>>>,
    collector: GarbageCollector,
    /// The uploads for submissions, by their keys. They break off with the manager.
    pub uploads: BTreeMap<u128, Upload>,
    disk: Disk,
}

impl Manager {
    pub fn start(disk: &Disk, config: &str, term: Term, now: Time) -> Self {
        let source = Arc::new(disk.clone());
        let seed = Secret([term as u8; 32]);
        let cluster = Cluster::load(source, ClusterId(1), Some(config.into()), term, seed, now);
        let mut cluster = cluster.unwrap();
        for machine in 0..MAX_MACHINES {
            // This is refused if an earlier term has enrolled the machine.
            cluster.enrol(key_of(machine), &Invitee::Node, Role::Node(name_of(machine))).ok();
        }
        Self {
            cluster,
            after_commit: Vec::new(),
            acknowledged: Vec::new(),
            commit: None,
            sessions: BTreeMap::new(),
            collector: GarbageCollector::default(),
            uploads: BTreeMap::new(),
            disk: disk.clone(),
        }
    }

    pub fn collect_garbage(&mut self, store: &mut BlobStore, network: &mut Network) {
        let is_saved = self.commit.is_none() && !self.cluster.records.has_changes();
        self.collector.tick(&mut self.cluster, is_saved.then_some(&self.disk), store, network);
    }

    /// A commit that is under way may or may not have reached the disk.
    pub fn crash(self, network: &mut Network) {
        if let Some((_, changes, _)) = self.commit.filter(|_| network.rng.bool()) {
            self.disk.commit(changes);
        }
        network.break_streams(|_, ends| ends.contains(&Party::Manager));
    }

    pub fn receive(&mut self, Delivery { stream, from, frame, .. }: Delivery, net: &mut Network) {
        let cluster = &mut self.cluster;
        let machine = from.machine().unwrap();
        let name = name_of(machine);
        let key = key_of(machine);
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
                    (_, Frame::FromNode(message)) => {
                        cluster.handle_node_message(&name, stream, message)
                    }
                    (Party::Master(_, attempt), Frame::FromMaster(message)) => {
                        cluster.handle_master_message(attempt, stream, message);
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
            self.after_commit.push(AfterCommit::Reply(stream, reply));
        }
        self.settle(net);
    }

    pub fn settle(&mut self, network: &mut Network) {
        self.cluster.advance(network.now);
        self.cluster.settle();
        let outbox = take(&mut self.cluster.outbox);
        outbox
            .now
            .into_iter()
            .for_each(|effect| self.release(AfterCommit::Effect(effect), network));
        self.after_commit.extend(outbox.once_saved.into_iter().map(AfterCommit::Effect));

        if let Some((_, changes, after_commit)) =
            self.commit.take_if(|(done, ..)| *done <= network.now)
        {
            self.disk.commit(changes);
            self.cluster.records.saved();
            after_commit.into_iter().for_each(|action| self.release(action, network));
        }
        match (&self.commit, self.cluster.records.has_changes()) {
            (Some(_), _) => {}
            (None, true) => {
                let changes = self.cluster.records.take_commits().concat();
                self.commit = Some((network.after(0..150), changes, take(&mut self.after_commit)));
            }
            (None, false) => take(&mut self.after_commit)
                .into_iter()
                .for_each(|action| self.release(action, network)),
        }
    }

    fn release(&mut self, action: AfterCommit, network: &mut Network) {
        let (stream, frame) = match action {
            AfterCommit::Effect(Effect::Node(stream, message)) => (stream, Frame::ToNode(message)),
            AfterCommit::Effect(Effect::Master(stream, message)) => {
                (stream, Frame::ToMaster(message))
            }
            AfterCommit::Effect(Effect::Close(stream)) => {
                return network.close(stream, Party::Manager);
            }
            AfterCommit::Effect(Effect::Disconnect(_) | Effect::Pool(_)) => return,
            AfterCommit::Submitted(key, app) => return self.acknowledged.push((key, app)),
            AfterCommit::Reply(stream, reply) => {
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
