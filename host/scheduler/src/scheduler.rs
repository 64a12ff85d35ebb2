//! The public methods. Each looks up what it is told about, ignores it if it is unknown, and hands
//! the work to the part that owns it.

use std::{sync::Arc, time::Duration};

use creel_model::config::Config;
use creel_model::{
    AppId, ContainerId, Label, Need, NodeName, NodeOffer, PoolName, QueueName, QueueStatus, Reason,
    RequestId, Resource, Result, Term, Time, User,
};

use crate::api::{Admission, AppSpec, ContainerKind, Decision, Holdings, Lease, Priority};
use crate::api::{Forecast, PoolRoom, PoolShape, Tenure};
use crate::apps::{AppEntry, AppStage};
use crate::containers::ContainerEntry;
use crate::measure::Partition;
use crate::placement::sorted;
use crate::preemption::Preemption;
use crate::requests::RequestEntry;
use crate::tables::Tables;
use crate::{fit, growth, status, why};

pub struct Scheduler {
    tables: Tables,
    preemption: Preemption,
    /// Whether anything has changed since the last [`Scheduler::schedule`].
    changed: bool,
    /// Whether a request was made when there was no node to check it against, or before the pools
    /// were as they are now.
    has_unchecked_requests: bool,
}

impl Scheduler {
    /// `term` goes into the id of every container that the scheduler grants.
    pub fn new(config: &Config, term: Term) -> Self {
        Self {
            tables: Tables::new(config, term),
            preemption: Preemption::default(),
            changed: true,
            has_unchecked_requests: false,
        }
    }

    /// Grants all that fits, and sets about making room for the rest. It costs next to nothing
    /// when nothing has changed.
    pub fn schedule(&mut self, now: Time) -> Vec<Decision> {
        let mut decisions = Vec::new();
        let Tables { queues, tree, nodes, apps, .. } = &mut self.tables;
        queues.resize_if_stale(tree, nodes);
        queues.release_queued_apps(tree, apps);
        tree.take_removed().into_iter().for_each(|member| self.preemption.forget(member));
        if self.has_unchecked_requests && nodes.has_sizes() {
            self.refuse_unfit_requests(&mut decisions);
        }
        for request in self.tables.requests.relax(now, self.tables.settings.locality_delay.0) {
            self.change().reshape_request(request);
        }
        if std::mem::take(&mut self.changed) {
            self.preemption.meet_claims(&mut self.tables, now, &mut decisions);
            self.tables.allocate(now, &mut decisions);
            self.preemption.note_change();
        }
        self.preemption.review_if_due(&mut self.tables, now, &mut decisions);
        decisions
    }

    /// When [`Scheduler::schedule`] must next be called even if nothing changes. Ask after a call.
    pub fn next_wake(&self) -> Option<Time> {
        let relaxation = self.tables.requests.next_relaxation();
        relaxation.into_iter().chain(self.preemption.next_review()).min()
    }

    /// Gives the tables for a change that the next [`Scheduler::schedule`] must act on.
    fn change(&mut self) -> &mut Tables {
        self.changed = true;
        &mut self.tables
    }

    /// Refuses the waiting requests that no node can meet.
    fn refuse_unfit_requests(&mut self, decisions: &mut Vec<Decision>) {
        self.has_unchecked_requests = false;
        let asked = self.tables.requests.iter().filter(|(_, request)| request.resumes.is_none());
        for key in Vec::from_iter(asked.map(|(key, _)| key)) {
            let RequestEntry { app, id, member, ref need, kind, .. } = self.tables.requests[key];
            let entry = self.tables.app_of(member);
            if let Err(refusal) = self.check_request(entry, need.resource, kind) {
                self.change().drop_request(key);
                decisions.push(Decision::Refuse { app, request: id, refusal });
            }
        }
    }

    fn check_request(&self, app: &AppEntry, resource: Resource, kind: ContainerKind) -> Result<()> {
        let AppSpec { queue, require, .. } = &app.spec;
        self.check_fit(queue, resource, kind, require)?;
        fit::check_time(&self.tables.nodes, resource, kind, require, app.time_needed)
    }
}

/// Queues and their configuration.
impl Scheduler {
    /// Says whether [`Scheduler::reconfigure`] would succeed.
    pub fn check_config(&self, config: &Config) -> Result<()> {
        self.tables.queues.check_config(config, &self.tables.apps)
    }

    /// Applies all of a configuration or none. Refuses to remove a queue that has applications.
    pub fn reconfigure(&mut self, config: &Config) -> Result<()> {
        self.check_config(config)?;
        let tables = self.change();
        tables.drop_all_claims();
        for app in tables.apps.iter() {
            tables.requests.wake_to_rerank(&mut tables.tree, app);
        }
        tables.settings = config.scheduler.clone();
        tables.grace = config.timing.preemption_grace.0;
        tables.queues.reconfigure(&mut tables.tree, &tables.apps, config);
        Ok(())
    }

    /// Takes up an earlier stop, unless the queue is gone and could not be made on demand.
    pub fn keep_stopped(&mut self, queue: &QueueName) -> bool {
        self.tables.queues.keep_stopped(queue)
    }

    /// Stops or starts a queue and those below it. Refuses an unknown queue.
    pub fn set_stopped(&mut self, queue: &QueueName, stopped: bool) -> Result<()> {
        self.tables.queues.set_stopped(queue, stopped)
    }

    /// Applies placement, submit lists, stops and limits on waiting applications.
    pub fn admit(&self, user: &User, queue: Option<&QueueName>) -> Result<Admission> {
        self.tables.queues.admit(user, queue)
    }

    /// A queue's current terms, for an application that is already admitted.
    pub fn terms(&self, queue: &QueueName) -> Admission {
        self.tables.queues.catalog().terms(queue)
    }

    /// Whether the user administers the cluster, the queue or one above it.
    pub fn administers(&self, user: &User, queue: &QueueName) -> bool {
        self.tables.queues.catalog().administers(user, queue)
    }

    /// Every queue, each parent just before the queues below it.
    pub fn queues(&self) -> Vec<QueueStatus> {
        status::queues(&self.tables)
    }
}

/// Nodes.
impl Scheduler {
    /// Adds a node, open, or updates one and leaves it as open or closed as it was.
    pub fn set_node(&mut self, name: &NodeName, offer: &NodeOffer) {
        let Tables { nodes, claims, tree, queues, .. } = self.change();
        let key = nodes.set_offer(name, offer);
        claims.drop_on(tree, nodes, key);
        queues.note_cluster_resized();
    }

    /// With a cause, which completes "node n1 is ...", the node gets no work; `None` opens it.
    pub fn set_closed(&mut self, name: &NodeName, cause: Option<String>) {
        let Some(key) = self.tables.nodes.key(name) else { return };
        if self.tables.nodes[key].closed != cause {
            let tables = self.change();
            tables.nodes.set_closed(key, cause);
            tables.queues.note_cluster_resized();
        }
    }

    /// Removes a node and releases its containers.
    pub fn remove_node(&mut self, name: &NodeName) {
        let Some(key) = self.tables.nodes.key(name) else { return };
        let tables = self.change();
        tables.claims.drop_on(&mut tables.tree, &mut tables.nodes, key);
        tables.nodes[key].containers.clone().into_iter().for_each(|id| tables.release(id));
        tables.nodes.remove(key);
        tables.queues.note_cluster_resized();
    }

    /// What a node has given out.
    pub fn used(&self, node: &NodeName) -> Holdings {
        self.tables.nodes.get(node).map_or_else(Holdings::default, |node| Holdings {
            ordinary: node.bins[Partition::Ordinary].used,
            masters: node.bins[Partition::Masters].used,
            containers: node.containers.len() as u64,
            paused: node.paused_containers,
        })
    }
}

/// Nodes that come and go.
impl Scheduler {
    /// Replaces the pools. Work that only their nodes could hold then waits, and is not refused.
    pub fn set_pools(&mut self, pools: Vec<PoolShape>) {
        if self.tables.nodes.pools != pools {
            let tables = self.change();
            tables.nodes.pools = pools;
            tables.queues.note_cluster_resized();
            self.has_unchecked_requests = true;
        }
    }

    /// The scheduler reads no clock, so repeat this as a node's time runs down.
    pub fn set_tenure(&mut self, name: &NodeName, tenure: Tenure) {
        let Some(key) = self.tables.nodes.key(name) else { return };
        let old = self.tables.nodes[key].tenure;
        if old != tenure {
            let tables = self.change();
            tables.nodes.set_tenure(key, tenure);
            if old.is_pooled != tenure.is_pooled {
                tables.queues.note_cluster_resized();
            }
        }
    }

    /// Keeps an application's containers off the nodes that have less time left than `needed`. A
    /// shorter time than before changes nothing.
    pub fn raise_time_needed(&mut self, app: AppId, needed: Duration) {
        let Some(key) = self.tables.apps.live_key(app) else { return };
        if self.tables.apps[key].time_needed < needed {
            let tables = self.change();
            tables.apps[key].time_needed = needed;
            let requests = tables.asked_by(key);
            requests.iter().for_each(|&request| tables.reshape_request(request));
            self.has_unchecked_requests |= !requests.is_empty();
        }
    }

    /// Says what an application's master will ask for, so that pools can start nodes for that too.
    pub fn set_forecast(&mut self, app: AppId, forecast: Vec<Forecast>) {
        let Some(key) = self.tables.apps.live_key(app) else { return };
        self.tables.apps[key].forecast = forecast;
    }

    /// How many nodes of each pool the waiting work can use, the pending ones included. `rooms` and
    /// the answer are in the order of the pools. Ask after [`Scheduler::schedule`].
    pub fn nodes_wanted(&self, rooms: &[PoolRoom]) -> Vec<u32> {
        growth::nodes_wanted(&self.tables, rooms)
    }

    /// Lists the pools whose nodes would serve what an application waits for.
    pub fn pools_for(&self, app: AppId) -> Vec<PoolName> {
        let key = self.tables.apps.live_key(app);
        key.map_or_else(Vec::new, |key| growth::pools_for(&self.tables, key))
    }
}

/// Applications.
impl Scheduler {
    /// Adds an application, and makes its queue if there is none. Repeating it changes nothing. A
    /// removed application may be added again, even while its containers are on their way out.
    pub fn add_app(&mut self, id: AppId, spec: AppSpec) {
        let Tables { apps, queues, tree, .. } = self.change();
        let stage = queues.first_stage(&spec.queue);
        match apps.key(id) {
            Some(key) if apps[key].stage == AppStage::Ended => {
                queues.set_stage(tree, &mut apps[key], stage);
            }
            Some(_) => {}
            None => {
                let key = apps.add(tree, id, spec, stage);
                queues.join(tree, &apps[key]);
            }
        }
    }

    /// Ends an application. Its containers keep their room until they are released.
    pub fn remove_app(&mut self, app: AppId) {
        let Some(key) = self.tables.apps.live_key(app) else { return };
        self.change().end_app(key);
    }

    pub fn set_priority(&mut self, app: AppId, priority: Priority) {
        let Some(key) = self.tables.apps.live_key(app) else { return };
        let tables = self.change();
        if tables.queues.moves_in_tree(&tables.apps[key], priority) {
            tables.drop_all_claims();
        }
        tables.requests.wake_to_rerank(&mut tables.tree, &tables.apps[key]);
        tables.queues.set_priority(&mut tables.tree, &mut tables.apps[key], priority);
    }

    /// Replaces the nodes that the application's task containers must not be on.
    pub fn set_blacklist(&mut self, app: AppId, nodes: &[NodeName]) {
        let Some(key) = self.tables.apps.live_key(app) else { return };
        let blacklist: Arc<[NodeName]> = sorted(nodes);
        if self.tables.apps[key].blacklist != blacklist {
            let tables = self.change();
            tables.apps[key].blacklist = blacklist;
            tables.asked_by(key).into_iter().for_each(|request| tables.reshape_request(request));
        }
    }

    /// Replaces the nodes that the application's first containers go to only if no other has room.
    pub fn set_avoided(&mut self, app: AppId, nodes: &[NodeName]) {
        let Some(key) = self.tables.apps.live_key(app) else { return };
        self.tables.apps[key].avoided = nodes.to_vec();
    }

    /// What an application holds.
    pub fn held(&self, app: AppId) -> Holdings {
        let Tables { apps, tree, .. } = &self.tables;
        apps.key(app).map(|key| &apps[key]).map_or_else(Holdings::default, |app| Holdings {
            ordinary: tree[app.members[Partition::Ordinary]].held(),
            masters: tree[app.members[Partition::Masters]].used,
            containers: app.containers.len() as u64,
            paused: tree[app.members[Partition::Ordinary]].paused_containers,
        })
    }

    /// Explains why an application waits. The list is empty if it waits for nothing.
    pub fn why(&self, app: AppId) -> Vec<Reason> {
        self.tables.apps.live_key(app).map_or_else(Vec::new, |key| why::reasons(&self.tables, key))
    }
}

/// Requests.
impl Scheduler {
    /// Replaces a request; an `outstanding` of zero drops it. A request that can never fit is
    /// refused and dropped, and so is one too many for its user.
    pub fn ask(
        &mut self,
        app: AppId,
        id: RequestId,
        need: &Need,
        outstanding: u64,
        kind: ContainerKind,
    ) -> Result<()> {
        let tables = self.change();
        if let Some(key) = tables.requests.key(app, id) {
            let known = &tables.requests[key];
            if outstanding > 0 && known.need == *need && known.kind == kind {
                tables.requests.set_outstanding(key, outstanding);
                return Ok(());
            }
            tables.drop_request(key);
        }
        if let Some(app) = tables.apps.live_key(app).filter(|_| outstanding > 0) {
            self.tables.requests.check_user_bound(&self.tables.apps[app].spec.user)?;
            self.check_request(&self.tables.apps[app], need.resource, kind)?;
            let Tables { apps, requests, tree, nodes, .. } = &mut self.tables;
            let key = requests.add(tree, nodes, &apps[app], id, need, kind);
            requests.set_outstanding(key, outstanding);
            self.has_unchecked_requests |= !nodes.has_sizes();
        }
        Ok(())
    }

    /// Drops all of an application's requests.
    pub fn drop_requests(&mut self, app: AppId) {
        let Some(key) = self.tables.apps.live_key(app) else { return };
        for request in self.tables.asked_by(key) {
            self.change().drop_request(request);
        }
    }

    pub fn has_waiting_requests(&self) -> bool {
        !self.tables.requests.is_empty()
    }

    /// Refuses a container that can never fit. While there is no node and no pool, every container
    /// passes.
    pub fn check_fit(
        &self,
        queue: &QueueName,
        resource: Resource,
        kind: ContainerKind,
        require: &[Label],
    ) -> Result<()> {
        fit::check(&self.tables.nodes, self.tables.queues.catalog(), queue, resource, kind, require)
    }

    /// The most of each resource that one of the application's containers can have.
    pub fn largest(&self, app: AppId) -> Option<Resource> {
        let Tables { apps, nodes, queues, .. } = &self.tables;
        fit::largest(nodes, queues.catalog(), &apps[apps.live_key(app)?].spec)
    }
}

/// Containers.
impl Scheduler {
    /// Counts a container that a node reports. Add its node first, and its application if that has
    /// not ended. Repeating it changes nothing.
    pub fn restore(&mut self, Lease { container: id, app, node, resource, kind }: Lease) {
        let Tables { nodes, containers, apps, .. } = &self.tables;
        let Some(node) = nodes.key(&node).filter(|_| containers.get(id).is_none()) else { return };
        let member = apps.key(app).map(|key| apps[key].members[Partition::of(kind)]);
        self.change().add_container(id, ContainerEntry::new(app, member, node, resource, kind));
    }

    /// Takes note that a container which was just restored is paused. Masters never are.
    pub fn restore_pause(&mut self, id: ContainerId) {
        if self
            .tables
            .containers
            .get(id)
            .is_some_and(|it| !it.paused && it.kind != ContainerKind::Master)
        {
            self.change().pause(id, Time(0));
        }
    }

    /// Frees the room of a container that is over.
    pub fn release(&mut self, id: ContainerId) {
        if self.tables.containers.get(id).is_some() {
            self.change().release(id);
        }
    }

    /// Looks up a container that has been granted or restored, and not yet released.
    pub fn container(&self, id: ContainerId) -> Option<Lease> {
        let &ContainerEntry { app, node, resource, kind, .. } = self.tables.containers.get(id)?;
        let node = self.tables.nodes[node].name.clone();
        Some(Lease { container: id, app, node, resource, kind })
    }

    /// Whether the container exists and is paused.
    pub fn is_paused(&self, id: ContainerId) -> bool {
        self.tables.containers.get(id).is_some_and(|container| container.paused)
    }

    /// Lists the containers on a node, oldest first. [`Scheduler::used`] counts them.
    pub fn containers_on(&self, node: &NodeName) -> Vec<ContainerId> {
        self.tables.nodes.get(node).map_or_else(Vec::new, |node| sorted(&node.containers))
    }

    /// Lists an application's containers, oldest first, even after [`Scheduler::remove_app`].
    /// [`Scheduler::held`] counts them.
    pub fn containers_of(&self, app: AppId) -> Vec<ContainerId> {
        let apps = &self.tables.apps;
        apps.key(app).into_iter().flat_map(|key| &apps[key].containers).copied().collect()
    }
}
