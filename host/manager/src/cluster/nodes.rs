//! A node's life: expected, connected, away, lost; and what administrators want of it.

use std::collections::{BTreeMap, BTreeSet};

use creel_model::wire::admin::Service;
use creel_model::wire::master::ToMaster;
use creel_model::wire::node::{FromNode, Register, Registered, ToNode};
use creel_model::{
    Action, AppId, AttemptId, Completion, Container, ContainerId, End, Hash, NodeName,
};
use creel_model::{NodeState, Registration, Result, Time, Vitals, bounds, clip, refusal};
use creel_scheduler::Kind;
use rustc_hash::FxHashSet;

use super::{Cluster, Effect, SessionId, Timer, reach::Reach};
use crate::schema::{self, NodeRecord};

pub struct Node {
    pub record: NodeRecord,
    pub link: Link,
    /// The hash of its key.
    pub key: Option<Hash>,
    pub vitals: Vitals,
    pub reach: Reach,
    pub heard: Time,
    /// When its timer is set for.
    pub check_at: Time,
    pub containers: BTreeSet<ContainerId>,
    /// The live applications that have had a container on it.
    pub apps: FxHashSet<AppId>,
    /// Those of them for which it keeps outputs.
    pub keeps: BTreeSet<AppId>,
    /// Containers that it holds and should not. It gets no work until they are over.
    strays: BTreeSet<ContainerId>,
    /// While it is expected: what masters say they hold on it.
    pub claims: BTreeMap<ContainerId, AttemptId>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Link {
    /// An earlier manager knew it, and it has yet to say what it holds.
    Expected,
    Connected(SessionId, Registration),
    /// Its session broke. Its containers are taken to be running until it expires.
    Away(Registration),
    Lost,
}

impl Node {
    fn new(record: NodeRecord, key: Option<Hash>, now: Time) -> Self {
        Self {
            link: if record.lost.is_some() { Link::Lost } else { Link::Expected },
            heard: record.lost.unwrap_or(now),
            record,
            key,
            vitals: Vitals::default(),
            reach: Reach::default(),
            check_at: now,
            containers: BTreeSet::new(),
            apps: FxHashSet::default(),
            keeps: BTreeSet::new(),
            strays: BTreeSet::new(),
            claims: BTreeMap::new(),
        }
    }

    /// Why it should be given no more work.
    pub fn problem(&self) -> Option<&str> {
        match &self.reach {
            Reach::Unreachable(why) if self.vitals.unhealthy.is_none() => Some(why),
            _ => self.vitals.unhealthy.as_deref(),
        }
    }

    pub fn registration(&self) -> Option<Registration> {
        match self.link {
            Link::Connected(_, registration) | Link::Away(registration) => Some(registration),
            Link::Expected | Link::Lost => None,
        }
    }
}

impl Cluster {
    pub(super) fn load_nodes(&mut self) -> Result<()> {
        for (name, record) in schema::NODES.all(self.records.durable())? {
            let key = self.records.get(schema::NODE_KEYS, &name)?;
            self.scheduler.set_node(&name, &record.offer);
            self.nodes.insert(name.clone(), Node::new(record, key, self.now));
            self.check_node(&name);
            self.close_if_unfit(&name);
        }
        Ok(())
    }

    /// Takes what a node says it holds as the truth. Its grants that are not there are void.
    pub fn register(
        &mut self,
        name: &NodeName,
        key: Hash,
        session: SessionId,
        Register { offer, vitals, containers, apps, kept }: Register,
    ) -> Registered {
        self.registrations += 1;
        let registration = Registration { term: self.term, serial: self.registrations };
        self.scheduler.set_node(name, &offer);
        let known = self.nodes.get(name).map(|node| node.record.clone());
        let service = known.as_ref().map(|record| record.service).unwrap_or_default();
        let record = NodeRecord { offer, service, lost: None };
        if known.as_ref() != Some(&record) {
            self.records.put(schema::NODES, name, &record);
        }
        let new = || Node::new(record.clone(), None, self.now);
        let node = self.nodes.entry(name.clone()).or_insert_with(new);
        let was = std::mem::replace(&mut node.link, Link::Connected(session, registration));
        (node.record, node.key, node.vitals, node.heard) = (record, Some(key), vitals, self.now);
        if let Link::Connected(old, _) = was {
            self.outbox.now.push(Effect::Close(old));
        }
        tracing::info!(node = %name, containers = containers.len(), "a node registered");

        self.reconcile(name, containers, was == Link::Expected);
        apps.into_iter().for_each(|app| self.note_app_on(name, app));
        kept.into_iter().for_each(|app| self.note_kept(name, app, 0));
        self.renew_access_to(name);
        self.check_node(name);
        self.probe_after_registering(name);
        self.review_node(name);
        Registered { registration, terms: self.terms_for(name) }
    }

    /// `inherited` says that these are the node's first words to this manager.
    fn reconcile(&mut self, name: &NodeName, reported: Vec<Container>, inherited: bool) {
        let Some(node) = self.nodes.get_mut(name) else { return };
        let (mut missing, mut claims) = (node.containers.clone(), std::mem::take(&mut node.claims));
        let mut strays = BTreeSet::new();
        for container in reported {
            let (id, is_claimed) = (container.id, claims.remove(&container.id).is_some());
            if missing.remove(&id) {
                self.unstarted.remove(&id);
                if let Some(end) = self.containers.get(&id).and_then(|held| held.stopping) {
                    self.tell_node(name, ToNode::Stop(id, end));
                }
                match self.containers.get(&id).map(|held| held.container.paused) {
                    Some(false) if inherited && container.paused => self.restore_pause(id),
                    Some(paused) if paused != container.paused => {
                        self.tell_node(name, ToNode::Pause(id, paused));
                    }
                    _ => {}
                }
            } else if inherited && self.is_still_wanted(&container, is_claimed) {
                self.restore_container(container, name);
            } else {
                strays.insert(id);
                self.tell_node(name, ToNode::Stop(id, End::Killed));
            }
        }
        self.nodes.entry(name.clone()).and_modify(|node| node.strays = strays);
        self.end_containers(missing, claims, End::Revoked);
    }

    /// A master that has not yet said what it holds is given the benefit of the doubt.
    fn is_still_wanted(&self, container: &Container, is_claimed: bool) -> bool {
        let app = self.apps.get(&container.attempt.app);
        let master = app.filter(|app| app.record.is_running(container.attempt));
        let master = master.and_then(|app| app.master.as_ref());
        !self.containers.contains_key(&container.id)
            && master.is_some_and(|master| is_claimed || !master.has_resumed)
    }

    fn end_containers(
        &mut self,
        held: BTreeSet<ContainerId>,
        claimed: BTreeMap<ContainerId, AttemptId>,
        end: End,
    ) {
        held.into_iter().for_each(|id| self.complete(Completion::bare(id, end)));
        for (id, attempt) in claimed {
            if self.apps.get(&attempt.app).is_some_and(|app| app.record.is_running(attempt)) {
                self.tell_master(attempt.app, ToMaster::Ended(id, end));
            }
        }
    }

    fn note_app_on(&mut self, name: &NodeName, id: AppId) {
        match self.apps.get_mut(&id).zip(self.nodes.get_mut(name)) {
            Some((app, node)) => {
                app.nodes.insert(name.clone());
                node.apps.insert(id);
                let current = app.record.attempt_id();
                let number = current.number.saturating_sub(app.record.is_running(current).into());
                self.tell_node(name, ToNode::EndAttempt(AttemptId { number, ..current }));
            }
            None => self.forget_app_on(name, id),
        }
    }

    pub(super) fn forget_app_on(&mut self, name: &NodeName, app: AppId) {
        if let Some(node) = self.nodes.get_mut(name) {
            node.apps.remove(&app);
            if node.keeps.remove(&app) {
                self.close_if_unfit(name);
            }
        }
        if let Some(session) = self.node_session(name) {
            self.outbox.once_saved.push(Effect::Node(session, ToNode::EndApp(app)));
        }
    }

    pub fn hear_node(&mut self, name: &NodeName, session: SessionId, message: FromNode) {
        let is_current =
            |node: &&mut Node| matches!(node.link, Link::Connected(s, _) if s == session);
        let Some(node) = self.nodes.get_mut(name).filter(is_current) else { return };
        node.heard = self.now;
        match message {
            FromNode::Heartbeat(vitals) => {
                let was = std::mem::replace(&mut node.vitals, vitals);
                if was.unhealthy != node.vitals.unhealthy {
                    self.review_node(name);
                }
                self.tell_node(name, ToNode::Clock(self.now));
            }
            FromNode::Started(id) => {
                if node.containers.contains(&id) {
                    self.unstarted.remove(&id);
                }
            }
            FromNode::Completed(completion) => {
                let id = completion.container;
                let is_task = self.containers.get(&id).is_some_and(|held| held.kind == Kind::Task);
                if node.containers.contains(&id) {
                    self.complete(completion);
                } else if node.strays.remove(&id) {
                    self.review_node(name);
                }
                // A first container's completion carries a result, which must be safe first.
                let lane = if is_task { &mut self.outbox.now } else { &mut self.outbox.once_saved };
                lane.push(Effect::Node(session, ToNode::Acknowledge(id)));
            }
            FromNode::Activity(id, text) => {
                if let Some(app) = self.apps.get_mut(&id).filter(|_| node.apps.contains(&id)) {
                    app.activity.take_if(|(on, _)| on == name);
                    if let Some(text) = text {
                        app.activity = Some((name.clone(), clip(text, bounds::TITLE_BYTES)));
                    }
                    self.outbox.changed.insert(id);
                }
            }
            FromNode::Kept(app, bytes) => self.note_kept(name, app, bytes),
            FromNode::Probed(other, failure) => self.hear_probe(name, &other, failure),
            FromNode::Leaving => self.lose_node(name, End::Revoked),
        }
    }

    pub fn node_disconnected(&mut self, name: &NodeName, session: SessionId) {
        if let Some(node) = self.nodes.get_mut(name)
            && let Link::Connected(current, registration) = node.link
            && current == session
        {
            node.link = Link::Away(registration);
            self.review_node(name);
        }
    }

    pub(super) fn check_node(&mut self, name: &NodeName) {
        let Some(node) = self.nodes.get_mut(name).filter(|node| node.link != Link::Lost) else {
            return;
        };
        let expires = node.heard + self.config.timing.node_expiry.0;
        let stale = std::mem::replace(&mut node.check_at, expires);
        self.timers.remove(&(stale, Timer::Node(name.clone())));
        if expires <= self.now {
            self.lose_node(name, End::NodeLost);
        } else {
            self.set_timer(expires, Timer::Node(name.clone()));
        }
    }

    pub(super) fn lose_node(&mut self, name: &NodeName, end: End) {
        let Some(node) = self.nodes.get_mut(name) else { return };
        tracing::warn!(node = %name, containers = node.containers.len(), "a node is gone");
        if let Link::Connected(session, _) = std::mem::replace(&mut node.link, Link::Lost) {
            self.outbox.now.push(Effect::Close(session));
        }
        node.keeps.clear();
        node.record.lost = Some(node.heard);
        let (held, claimed) = (node.containers.clone(), std::mem::take(&mut node.claims));
        for id in std::mem::take(&mut node.apps) {
            self.apps.entry(id).and_modify(|app| {
                app.nodes.remove(name);
                app.activity.take_if(|(on, _)| on == name);
            });
        }
        self.review_node(name);
        self.end_containers(held, claimed, end);
        // Last, so that if only some of this is stored, the next manager loses the node again.
        self.records.put(schema::NODES, name, &self.nodes[name].record);
    }

    pub fn set_service(&mut self, name: &NodeName, service: Service) -> Result<()> {
        let is_listed_out = !self.config.nodes.admit(name);
        let node = self.nodes.get_mut(name).ok_or_else(|| no_node(name))?;
        if service == Service::Admitted && is_listed_out {
            return Err(refusal!(
                Invalid,
                "the configuration's `[nodes]` lists keep {name} out\n\
                 help: change them, and run `creel admin reload`"
            ));
        }
        node.record.service = service;
        self.records.put(schema::NODES, name, &node.record);
        self.review_node(name);
        Ok(())
    }

    pub(super) fn service_of(&self, name: &NodeName, node: &Node) -> Service {
        if self.config.nodes.admit(name) { node.record.service } else { Service::Excluded }
    }

    pub(super) fn state_of(&self, name: &NodeName, node: &Node) -> NodeState {
        let is_idle =
            node.containers.is_empty() && node.keeps.is_empty() && node.link != Link::Expected;
        match self.service_of(name, node) {
            Service::Draining if !is_idle => NodeState::Draining,
            Service::Draining | Service::Excluded => NodeState::Decommissioned,
            Service::Admitted if node.link == Link::Lost => NodeState::Lost,
            Service::Admitted if node.problem().is_some() => NodeState::Unhealthy,
            Service::Admitted => NodeState::Running,
        }
    }

    /// Acts on the node's state as it now stands.
    pub(super) fn review_node(&mut self, name: &NodeName) {
        self.close_if_unfit(name);
        let Some(node) = self.nodes.get(name) else { return };
        let service = self.service_of(name, node);
        if service == Service::Admitted {
            return;
        }
        for id in node.containers.clone() {
            let app = self.containers.get(&id).map(|held| held.container.attempt.app);
            match (service, app) {
                (Service::Draining, Some(app)) => {
                    self.tell_master(app, ToMaster::Notice { container: id, grace: None });
                }
                _ => self.stop_container(id, End::Revoked),
            }
        }
    }

    /// A node that is out of service stays in the scheduler, closed: what only it can run waits.
    fn close_if_unfit(&mut self, name: &NodeName) {
        let Some(node) = self.nodes.get(name) else { return };
        let cause = match (self.state_of(name, node), node.problem()) {
            (NodeState::Unhealthy, Some(why)) => Some(format!("unhealthy: {why}")),
            (NodeState::Running, _) => match node.link {
                Link::Connected(..) if node.strays.is_empty() => None,
                Link::Connected(..) => Some("ending its old containers".into()),
                _ => Some("not connected".into()),
            },
            (state, _) => Some(state.to_string()),
        };
        self.scheduler.set_closed(name, cause);
    }

    pub fn node_session(&self, name: &NodeName) -> Option<SessionId> {
        match self.nodes.get(name)?.link {
            Link::Connected(session, _) => Some(session),
            Link::Expected | Link::Away(_) | Link::Lost => None,
        }
    }

    pub(super) fn tell_node(&mut self, name: &NodeName, message: ToNode) {
        if let Some(session) = self.node_session(name) {
            self.outbox.now.push(Effect::Node(session, message));
        }
    }
}

pub fn no_node(name: &NodeName) -> creel_model::Refusal {
    refusal!(NotFound, "there is no node {name}\nhelp: {} lists them", Action::ListNodes)
}
