//! A container's life: granted, started, stopping, over.
//!
//! A container's room is freed only when its node says that it is over, or the node is lost. So a
//! master cannot keep using what it has given back.

use creel_model::token::ContainerClaims;
use creel_model::wire::master::{Grant, ToMaster};
use creel_model::wire::node::ToNode;
use creel_model::{Completion, Container, ContainerId, End, NodeName, RequestId};
use creel_scheduler::{ContainerKind, Decision, Lease};

use super::Cluster;
use super::parts::apps::{AppEvent, first_kind};
use super::parts::containers::ContainerFacts;

impl Cluster {
    pub(super) fn schedule(&mut self) {
        loop {
            let decisions = self.scheduler.schedule(self.now);
            if decisions.is_empty() {
                return;
            }
            decisions.into_iter().for_each(|decision| self.apply_decision(decision));
        }
    }

    /// The scheduler makes a round of decisions at once, so an earlier one may have ended the
    /// application that this one is about.
    fn apply_decision(&mut self, decision: Decision) {
        match decision {
            Decision::Grant { request, lease } => {
                let id = lease.container;
                self.totals.containers_granted += 1;
                match lease.kind {
                    ContainerKind::Task => self.grant_to_master(request, lease),
                    _ => self.handle_event(lease.app, AppEvent::Placed(id, lease.node)),
                }
                let is_unwanted = self.containers.get(id).is_none();
                if is_unwanted {
                    self.scheduler.release(id);
                }
            }
            Decision::Notice { app, container, grace } => {
                self.tell_master(app, ToMaster::Notice { container, grace });
            }
            Decision::Kill { container, .. } => self.stop_container(container, End::Preempted),
            Decision::Pause { app, container, paused } => {
                // The container may be a grant of this round that nobody wanted.
                if let Some(lease) = self.scheduler.container(container) {
                    self.charge(&lease, !paused, 0);
                    self.outbox.changed.insert(app);
                    self.tell_node(&lease.node, ToNode::Pause(container, paused));
                }
            }
            Decision::Refuse { app, request, refusal } => {
                if self.apps.master(app).is_some() {
                    self.refuse_request(app, request, refusal);
                } else {
                    self.fail(app, refusal);
                }
            }
        }
    }

    fn grant_to_master(&mut self, request: RequestId, lease: Lease) {
        let Lease { container: id, app, node, resource, .. } = lease;
        // A master that has gone since it asked cannot be told, so the grant is not taken up.
        if !self.apps.master_mut(app).is_some_and(|master| master.count_grant(request)) {
            return;
        }
        let record = &self.apps[app].record;
        let container = Container {
            id,
            attempt: record.attempt_id(),
            user: record.user.clone(),
            resource,
            master: false,
            paused: false,
        };
        let expires = self.now + self.config.timing.container_expiry.0;
        self.track_container(&container, &node, ContainerKind::Task);
        self.containers.expect_start(id, expires);
        self.give_access(app, &node);

        let holder = self.master_key(&self.apps[app]);
        match holder.zip(self.nodes[&node].registration()) {
            Some((holder, registration)) => {
                let claims = ContainerClaims { container, registration };
                let token = self.identities.keys.sign_for_node(&node, holder, expires, claims);
                let grant = Grant { request, container: id, node, token };
                self.tell_master(app, ToMaster::Granted(grant));
            }
            None => tracing::error!(%id, %node, "a bug: a grant cannot be signed, and will expire"),
        }
    }

    /// Takes up a container that the scheduler holds for a live application.
    pub(super) fn track_container(
        &mut self,
        container: &Container,
        node: &NodeName,
        kind: ContainerKind,
    ) {
        let id = container.attempt.app;
        let app = &mut self.apps[id];
        if self.nodes[node].add_app(id) {
            app.nodes.insert(node.clone());
        }
        if kind == ContainerKind::Task && !std::mem::replace(&mut app.has_had_task_container, true)
        {
            if !app.record.has_new_results() {
                app.record.served.get_or_insert(self.now);
            }
            self.outbox.changed.insert(id);
        }
        let facts = ContainerFacts {
            attempt: container.attempt,
            user: container.user.clone(),
            queue: app.record.queue.clone(),
            charged_until: self.now,
            stopping: None,
        };
        self.containers.insert(container.id, facts);
    }

    /// Takes up a container that an earlier manager granted to an application that is still live.
    pub(super) fn restore_container(&mut self, container: &Container, node: &NodeName) {
        let Container { id, attempt, resource, .. } = *container;
        let app = &self.apps[attempt.app];
        let kind =
            if app.is_first_container(id) { first_kind(&app.job) } else { ContainerKind::Task };
        let lease = Lease { container: id, app: attempt.app, node: node.clone(), resource, kind };
        self.scheduler.restore(lease);
        self.track_container(container, node, kind);
        if container.paused {
            self.restore_pause(id);
        }
    }

    /// Takes a node's word that an earlier manager paused a container.
    pub(super) fn restore_pause(&mut self, id: ContainerId) {
        let lease = self.lease(id);
        self.charge(&lease, false, 0);
        self.scheduler.restore_pause(id);
        self.outbox.changed.insert(lease.app);
    }

    /// The scheduler's record of a container that is known to exist.
    pub(super) fn lease(&self, id: ContainerId) -> Lease {
        self.scheduler.container(id).expect("the scheduler holds every container")
    }

    /// Asks a container's node to end it. If the node is away, it is asked when it registers.
    pub(super) fn stop_container(&mut self, id: ContainerId, end: End) {
        // The container may be over already, or on its way out for an earlier reason.
        if let Some(facts) = self.containers.get_mut(id).filter(|facts| facts.stopping.is_none()) {
            facts.stopping = Some(end);
            self.tell_node(&self.lease(id).node, ToNode::Stop(id, end));
        }
    }

    pub(super) fn expire_unstarted_containers(&mut self) {
        while let Some(id) = self.containers.pop_expired(self.now) {
            self.stop_container(id, End::Expired);
        }
    }

    /// Frees a container that is over, and tells its application.
    pub(super) fn complete_container(&mut self, lease: &Lease, completion: Completion) {
        let Completion { container: id, end, fuel, outcome, time_needed } = completion;
        self.pools.note_work(&lease.node, self.now);
        if let Some(needed) = time_needed {
            self.scheduler.raise_time_needed(lease.app, needed);
        }
        self.charge(lease, self.scheduler.is_paused(id), fuel);
        self.scheduler.release(id);
        let facts = self.containers.remove(id).expect("every container is tracked between rounds");
        self.check_drained(&lease.node);
        if self.apps.get(lease.app).is_some_and(|app| app.is_first_container(id)) {
            self.handle_event(
                lease.app,
                AppEvent::ContainerEnded(end, outcome.map(|boxed| *boxed)),
            );
        } else if self.apps.is_running(facts.attempt) {
            self.tell_master(lease.app, ToMaster::Ended(id, end));
        }
    }
}
