//! What follows when a node registers, speaks, falls silent or is taken out of service.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use creel_model::wire::admin::NodeService;
use creel_model::wire::master::ToMaster;
use creel_model::wire::node::{FromNode, Register, Registered, ToNode};
use creel_model::{AppId, AttemptId, Completion, Container, ContainerId, End, Hash, NodeName};
use creel_model::{Result, UserName, refuse};
use creel_scheduler::{ContainerKind, Lease};

use super::parts::nodes::{Greeting, NodeLink, ProbePlan, ProbeVerdict};
use super::{Cluster, Effect, SessionId, Timer};

/// How long after one probe of a node in doubt the next is made.
const PROBE_INTERVAL: Duration = Duration::from_secs(5);

impl Cluster {
    /// Gives the nodes that an earlier manager knew until their expiry to register with this one.
    pub(super) fn expect_nodes(&mut self) {
        for name in self.nodes.names() {
            self.scheduler.set_node(&name, self.nodes[&name].offer());
            self.update_tenure(&name);
            self.check_node_expiry(&name);
            self.open_or_close_node(&name);
        }
    }

    /// Takes what a node says it holds as the truth. A grant that the node does not list is void.
    pub fn register(
        &mut self,
        name: &NodeName,
        key: Hash,
        session: SessionId,
        Register { offer, vitals, containers, apps, kept, time_limit }: Register,
    ) -> Registered {
        self.scheduler.set_node(name, &offer);
        let pool = self.pools.note_joined(&mut self.records, name, self.now);
        let is_temporary = pool.is_some() || time_limit.is_some();
        let greeting = Greeting { key, session, offer, vitals, pool, time_limit };
        let (registration, old_link) =
            self.nodes.register(&mut self.records, name, greeting, self.now);
        if let NodeLink::Connected(old_session, _) = old_link {
            self.outbox.now.push(Effect::Close(old_session));
        }
        tracing::info!(node = %name, containers = containers.len(), "a node registered");
        self.update_tenure(name);
        if is_temporary {
            self.keep_reviewing();
        }

        self.reconcile_containers(name, containers, old_link == NodeLink::Expected);
        apps.into_iter().for_each(|app| self.reconcile_app(name, app));
        kept.into_iter().for_each(|app| self.note_kept(name, app, 0));
        self.renew_access_to(name);
        self.check_node_expiry(name);
        if self.nodes.doubt_reachability(name) {
            self.probe(name);
        }
        // The newcomer may be the first witness for nodes that have been alone.
        self.nodes.unprobed().iter().for_each(|node| self.probe(node));
        self.apply_node_state(name);
        Registered { registration, terms: self.terms_for(name) }
    }

    /// `is_first` says that this is the node's first report to this manager, so that it may list
    /// containers which an earlier manager granted.
    fn reconcile_containers(&mut self, name: &NodeName, reported: Vec<Container>, is_first: bool) {
        let mut missing = BTreeSet::from_iter(self.scheduler.containers_on(name));
        let mut claims = self.nodes[name].take_claims();
        let mut strays = BTreeSet::new();
        for container in reported {
            let is_claimed = claims.remove(&container.id).is_some();
            if missing.remove(&container.id) {
                self.repeat_orders(name, &container, is_first);
            } else if is_first && self.is_still_wanted(&container, is_claimed) {
                self.restore_container(&container, name);
            } else {
                strays.insert(container.id);
                self.tell_node(name, ToNode::Stop(container.id, End::Killed));
            }
        }
        self.nodes[name].strays = strays;
        self.end_containers(missing, claims, End::Revoked);
    }

    /// Repeats any order to stop, pause or resume a known container that its node has missed.
    fn repeat_orders(&mut self, name: &NodeName, reported: &Container, is_first: bool) {
        let id = reported.id;
        self.containers.note_started(id);
        if let Some(end) = self.containers.get(id).and_then(|facts| facts.stopping) {
            self.tell_node(name, ToNode::Stop(id, end));
        }
        match self.scheduler.is_paused(id) {
            false if is_first && reported.paused => self.restore_pause(id),
            paused if paused != reported.paused => self.tell_node(name, ToNode::Pause(id, paused)),
            _ => {}
        }
    }

    /// Whether to keep a container from an earlier term. It is kept if its master has claimed it,
    /// or has not yet said what it holds.
    fn is_still_wanted(&self, container: &Container, is_claimed: bool) -> bool {
        let master = self.apps.master(container.attempt.app);
        self.containers.get(container.id).is_none()
            && self.apps.is_running(container.attempt)
            && master.is_some_and(|master| is_claimed || !master.has_resumed())
    }

    /// Ends containers that their node does not have: those that are `tracked`, and those that are
    /// only `claimed` by masters.
    fn end_containers(
        &mut self,
        tracked: impl IntoIterator<Item = ContainerId>,
        claimed: BTreeMap<ContainerId, AttemptId>,
        end: End,
    ) {
        for id in tracked {
            self.complete_container(&self.lease(id), Completion::bare(id, end));
        }
        for (id, attempt) in claimed {
            if self.apps.is_running(attempt) {
                self.tell_master(attempt.app, ToMaster::Ended(id, end));
            }
        }
    }

    /// Tells a node that has files of an application how much of that application is over.
    fn reconcile_app(&mut self, name: &NodeName, id: AppId) {
        let Some(app) = self.apps.get_mut(id) else { return self.end_app_on(name, id) };
        app.nodes.insert(name.clone());
        self.nodes[name].add_app(id);
        let newest = app.record.attempt_id();
        let number = newest.number.saturating_sub(app.record.is_running(newest).into());
        self.tell_node(name, ToNode::EndAttempt(AttemptId { number, ..newest }));
    }

    pub(super) fn end_app_on(&mut self, name: &NodeName, app: AppId) {
        self.nodes[name].remove_app(app);
        self.check_drained(name);
        self.tell_node_once_saved(name, ToNode::EndApp(app));
    }

    pub fn handle_node_message(&mut self, name: &NodeName, session: SessionId, message: FromNode) {
        // A message from a session that has been closed or replaced is late.
        if self.nodes.session(name) != Some(session) {
            return;
        }
        let node = &mut self.nodes[name];
        node.heard = self.now;
        match message {
            FromNode::Heartbeat(vitals) => {
                if node.set_vitals(vitals) {
                    self.apply_node_state(name);
                }
                self.tell_node(name, ToNode::Clock(self.now));
            }
            FromNode::Started(id) => {
                if self.lease_on(name, id).is_some() {
                    self.containers.note_started(id);
                }
            }
            FromNode::Completed(completion) => self.handle_completion(name, completion),
            FromNode::Activity(id, text) => {
                // The application may have ended since the node sent this.
                if node.runs(id) {
                    self.apps[id].set_activity(name, text);
                    self.outbox.changed.insert(id);
                }
            }
            FromNode::Kept(app, bytes) => self.note_kept(name, app, bytes),
            FromNode::Probed(other, failure) => self.handle_probe_report(name, &other, failure),
            FromNode::Leaving => self.lose_node(name, End::Revoked),
        }
    }

    /// Looks up a container that a node speaks of. A node has no say over another's containers.
    fn lease_on(&self, name: &NodeName, id: ContainerId) -> Option<Lease> {
        self.scheduler.container(id).filter(|lease| lease.node == *name)
    }

    /// A node repeats a completion until it is acknowledged, so the container may be long gone.
    fn handle_completion(&mut self, name: &NodeName, completion: Completion) {
        let id = completion.container;
        let lease = self.lease_on(name, id);
        if let Some(lease) = &lease {
            self.complete_container(lease, completion);
        } else if self.nodes[name].strays.remove(&id) {
            self.apply_node_state(name);
        }
        if lease.is_some_and(|lease| lease.kind == ContainerKind::Task) {
            self.tell_node(name, ToNode::Acknowledge(id));
        } else {
            // A first container's completion carries a result, which must be durable first.
            self.tell_node_once_saved(name, ToNode::Acknowledge(id));
        }
    }

    /// Notes that a node keeps map outputs for an application, whose owner pays for the bytes.
    fn note_kept(&mut self, name: &NodeName, id: AppId, bytes: u64) {
        let node = &mut self.nodes[name];
        // The application may have ended since the node sent this.
        if node.runs(id) {
            node.note_kept(id);
            let app = &mut self.apps[id];
            app.kept_bytes = app.kept_bytes.saturating_add(bytes);
        }
    }

    /// Returns the owner of a live application, if node `name` is one that runs it.
    pub fn owner_for_node(&self, name: &NodeName, id: AppId) -> Result<UserName> {
        match self.apps.get(id) {
            Some(app) if self.nodes.get(name).is_some_and(|node| node.runs(id)) => {
                Ok(app.record.user.clone())
            }
            Some(_) if self.nodes.session(name).is_none() => {
                refuse!(Unavailable, "node {name} has not registered yet")
            }
            _ => refuse!(Denied, "{id} is not running on node {name}"),
        }
    }

    pub fn node_disconnected(&mut self, name: &NodeName, session: SessionId) {
        // The node may have been revoked, or have registered again on another session.
        if self.nodes.get_mut(name).is_some_and(|node| node.disconnect(session)) {
            self.apply_node_state(name);
        }
    }

    pub(super) fn check_node_expiry(&mut self, name: &NodeName) {
        // The node may have left or been revoked since the timer was set.
        let Some(node) = self.nodes.get_mut(name).filter(|node| !node.is_lost()) else { return };
        let expires = node.heard + self.config.timing.node_expiry.0;
        let earlier = std::mem::replace(&mut node.check_at, expires);
        self.timers.cancel(earlier, Timer::NodeExpiry(name.clone()));
        if expires <= self.now {
            self.lose_node(name, End::NodeLost);
        } else {
            self.timers.set(expires, Timer::NodeExpiry(name.clone()));
        }
    }

    pub(super) fn lose_node(&mut self, name: &NodeName, end: End) {
        let containers = self.scheduler.containers_on(name);
        match containers.len() {
            0 if end == End::Revoked => tracing::info!(node = %name, "a node has left"),
            containers => tracing::warn!(node = %name, containers, "a node is gone"),
        }
        let node = &mut self.nodes[name];
        self.outbox.now.extend(node.session().map(Effect::Close));
        let claims = node.take_claims();
        for app in node.mark_lost() {
            self.apps[app].forget_node(name);
        }
        self.apply_node_state(name);
        self.end_containers(containers, claims, end);
        // The node is saved last. If only some of these changes are stored, the next manager still
        // expects the node, and loses it again.
        self.nodes[name].save(&mut self.records);
    }

    pub fn set_service(&mut self, name: &NodeName, service: NodeService) -> Result<()> {
        self.nodes.set_service(&mut self.records, &self.config.nodes, name, service)?;
        self.apply_node_state(name);
        Ok(())
    }

    /// Opens or closes a node to new work, and asks for its containers if it is out of service.
    pub(super) fn apply_node_state(&mut self, name: &NodeName) {
        self.open_or_close_node(name);
        match self.nodes[name].service(&self.config.nodes) {
            NodeService::Admitted => {}
            NodeService::Draining => {
                for container in self.scheduler.containers_on(name) {
                    let notice = ToMaster::Notice { container, grace: None };
                    self.tell_master(self.lease(container).app, notice);
                }
            }
            NodeService::Excluded => {
                for container in self.scheduler.containers_on(name) {
                    self.stop_container(container, End::Revoked);
                }
            }
        }
    }

    /// Lets a draining node become decommissioned, now that it holds less than it did.
    pub(super) fn check_drained(&mut self, name: &NodeName) {
        if self.nodes[name].service(&self.config.nodes) == NodeService::Draining {
            self.open_or_close_node(name);
        }
    }

    /// A node that takes no work stays in the scheduler, closed, so that a request which fits only
    /// that node waits instead of being refused.
    fn open_or_close_node(&mut self, name: &NodeName) {
        let containers = self.scheduler.used(name).containers;
        let reason = self.nodes[name].reason_closed(&self.config.nodes, containers);
        self.scheduler.set_closed(name, reason);
    }

    /// Asks other nodes to connect to a node, if it is not known that they can.
    pub(super) fn probe(&mut self, name: &NodeName) {
        match self.nodes.begin_probe(name) {
            ProbePlan::Unneeded => {}
            ProbePlan::NoWitnesses => self.apply_node_state(name),
            ProbePlan::Ask(witnesses) => {
                for witness in &witnesses {
                    self.tell_node(witness, ToNode::Probe(self.nodes[name].address()));
                }
                self.timers.set(self.now + PROBE_INTERVAL, Timer::Probe(name.clone()));
            }
        }
    }

    fn handle_probe_report(
        &mut self,
        witness: &NodeName,
        name: &NodeName,
        failure: Option<String>,
    ) {
        match self.nodes.record_probe(witness, name, failure) {
            ProbeVerdict::Undecided => {}
            ProbeVerdict::Reached => self.apply_node_state(name),
            ProbeVerdict::Unreachable => {
                for id in self.scheduler.containers_on(name) {
                    if self.containers.is_unstarted(id) {
                        self.stop_container(id, End::Revoked);
                    }
                }
                self.apply_node_state(name);
            }
        }
    }
}
