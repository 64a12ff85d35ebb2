//! A container's life: granted, started, stopping, over.
//!
//! Its room is freed only when its node says that it is over, or the node is lost. So a master
//! cannot keep using what it has given back.

use creel_model::wire::master::{Grant, ToMaster};
use creel_model::wire::node::ToNode;
use creel_model::{Completion, Container, ContainerId, End, NodeName, QueueName, RequestId, Time};
use creel_scheduler::{Decision, Kind, Lease};

use super::{Cluster, apps::first_kind, lifecycle::Event};

pub struct Held {
    pub container: Container,
    pub node: NodeName,
    pub queue: QueueName,
    pub kind: Kind,
    /// Its use is recorded up to this moment.
    pub charged: Time,
    /// Why its node has been told to stop it.
    pub stopping: Option<End>,
}

impl Cluster {
    pub(super) fn schedule(&mut self) {
        loop {
            let decisions = self.scheduler.schedule(self.now);
            if decisions.is_empty() {
                return;
            }
            decisions.into_iter().for_each(|decision| self.decide(decision));
        }
    }

    fn decide(&mut self, decision: Decision) {
        match decision {
            Decision::Grant { request, lease } => {
                let id = lease.container;
                self.totals.containers_granted += 1;
                match lease.kind {
                    Kind::Task => self.grant(request, lease),
                    _ => self.happen(lease.app, Event::Placed(id, lease.node)),
                }
                // An earlier decision of this round may have ended the application.
                if !self.containers.contains_key(&id) {
                    self.scheduler.release(id);
                }
            }
            Decision::Notice { app, container, grace } => {
                self.tell_master(app, ToMaster::Notice { container, grace });
            }
            Decision::Kill { container, .. } => self.stop_container(container, End::Preempted),
            Decision::Pause { container, paused, .. } => {
                self.note_paused(container, paused);
                if let Some(node) = self.containers.get(&container).map(|held| held.node.clone()) {
                    self.tell_node(&node, ToNode::Pause(container, paused));
                }
            }
            Decision::Refuse { app, request, refusal } => {
                if self.apps.get(&app).is_some_and(|app| app.master.is_some()) {
                    self.refuse_request(app, request, refusal);
                } else {
                    self.fail(app, refusal);
                }
            }
        }
    }

    fn grant(&mut self, request: RequestId, lease: Lease) {
        let Lease { container: id, app, node, resource, kind } = lease;
        let Some((attempt, user)) = self.count_grant(app, request) else { return };
        let container = Container { id, attempt, user, resource, master: false, paused: false };
        let expires = self.now + self.config.timing.container_expiry.0;
        let token = self.container_token(container.clone(), &node, expires);
        self.hold_container(container, &node, kind);
        self.unstarted.insert(id, expires);
        self.give_access(app, &node);
        if let Some(token) = token {
            self.tell_master(app, ToMaster::Granted(Grant { request, container: id, node, token }));
        }
    }

    /// Enters a container of a live application in every index.
    pub(super) fn hold_container(&mut self, container: Container, name: &NodeName, kind: Kind) {
        let (id, app_id) = (container.id, container.attempt.app);
        let Some((app, node)) = self.apps.get_mut(&app_id).zip(self.nodes.get_mut(name)) else {
            return;
        };
        app.containers.insert(id);
        node.containers.insert(id);
        if node.apps.insert(app_id) {
            app.nodes.insert(name.clone());
        }
        let (node, queue) = (name.clone(), app.record.queue.clone());
        let held = Held { container, node, queue, kind, charged: self.now, stopping: None };
        self.containers.insert(id, held);
    }

    /// Holds a container that an earlier manager granted.
    pub(super) fn restore_container(&mut self, container: Container, node: &NodeName) {
        let (id, resource, app_id) = (container.id, container.resource, container.attempt.app);
        let Some(app) = self.apps.get(&app_id) else { return };
        let is_first = app.record.attempt().is_some_and(|attempt| attempt.container == id);
        let kind = if is_first { first_kind(&app.job) } else { Kind::Task };
        let lease = Lease { container: id, app: app_id, node: node.clone(), resource, kind };
        self.scheduler.restore(lease);
        let paused = container.paused;
        self.hold_container(Container { paused: false, ..container }, node, kind);
        if paused {
            self.restore_pause(id);
        }
    }

    /// Takes a node's word that an earlier manager paused a container.
    pub(super) fn restore_pause(&mut self, id: ContainerId) {
        self.scheduler.restore_pause(id);
        self.note_paused(id, true);
    }

    fn note_paused(&mut self, id: ContainerId, paused: bool) {
        let Some(mut held) = self.containers.remove(&id) else { return };
        self.charge(&mut held, 0);
        held.container.paused = paused;
        self.outbox.changed.insert(held.container.attempt.app);
        self.containers.insert(id, held);
    }

    /// Asks the node to end a container. If the node is away, it is asked when it registers.
    pub(super) fn stop_container(&mut self, id: ContainerId, end: End) {
        if let Some(held) = self.containers.get_mut(&id).filter(|held| held.stopping.is_none()) {
            held.stopping = Some(end);
            let node = held.node.clone();
            self.tell_node(&node, ToNode::Stop(id, end));
        }
    }

    pub(super) fn expire_unstarted(&mut self) {
        while let Some(oldest) = self.unstarted.first_entry().filter(|at| *at.get() <= self.now) {
            let (id, _) = oldest.remove_entry();
            self.stop_container(id, End::Expired);
        }
    }

    /// Frees a container that is over, and tells whom it concerns.
    pub(super) fn complete(
        &mut self,
        Completion { container: id, end, fuel, outcome }: Completion,
    ) {
        let Some(mut held) = self.containers.remove(&id) else { return };
        self.unstarted.remove(&id);
        self.scheduler.release(id);
        self.charge(&mut held, fuel);
        if let Some(node) = self.nodes.get_mut(&held.node) {
            node.containers.remove(&id);
            if node.containers.is_empty() {
                self.review_node(&held.node);
            }
        }
        let attempt = held.container.attempt;
        let Some(app) = self.apps.get_mut(&attempt.app) else { return };
        app.containers.remove(&id);
        if app.record.attempt().is_some_and(|current| current.container == id) {
            self.happen(attempt.app, Event::Over(end, outcome.map(|outcome| *outcome)));
        } else if app.record.is_running(attempt) {
            self.tell_master(attempt.app, ToMaster::Ended(id, end));
        }
    }
}
