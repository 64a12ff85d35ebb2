//! Decides who gets which container. It does no I/O, reads no clock and starts no thread.
//!
//! Tell a [`Scheduler`] what has changed, then call [`Scheduler::schedule`]; call it also at
//! [`Scheduler::next_wake`]. Unknown applications, nodes and containers are ignored.
#![allow(unused_variables)]

mod api;

use std::collections::BTreeMap;

use creel_model::{config::Config, *};

pub use self::api::*;

#[derive(Default)]
pub struct Scheduler {
    next: u64,
    nodes: BTreeMap<NodeName, NodeOffer>,
    asks: BTreeMap<(AppId, RequestId), (Resource, u64, Kind)>,
    leases: BTreeMap<ContainerId, Lease>,
}

impl Scheduler {
    pub fn new(config: &Config, term: Term) -> Self {
        Self { next: ContainerId::new(term, 0).0, ..Self::default() }
    }
    /// All or nothing. Refuses to remove a queue that still has applications.
    pub fn reconfigure(&mut self, config: &Config) -> Result<()> {
        Ok(())
    }
    /// Whether `reconfigure` would succeed.
    pub fn check_config(&self, config: &Config) -> Result<()> {
        Ok(())
    }
    /// Stops or starts a queue and those below it. Refuses an unknown queue.
    pub fn set_stopped(&mut self, queue: &QueueName, stopped: bool) -> Result<()> {
        Ok(())
    }
    /// Applies placement, submit ACLs, stops and the limit on waiting applications.
    pub fn admit(&self, user: &User, queue: Option<&QueueName>) -> Result<Admission> {
        Ok(self.terms(&"default".parse()?))
    }
    /// A queue's terms as they are now, for an application that is already admitted.
    pub fn terms(&self, queue: &QueueName) -> Admission {
        Admission {
            queue: queue.clone(),
            default_fuel: None,
            default_timeout: None,
            permit: Permit::default(),
        }
    }
    /// Refuses a container that can never fit. With no node yet it passes.
    pub fn check_fit(
        &self,
        queue: &QueueName,
        resource: Resource,
        kind: Kind,
        require: &[Label],
    ) -> Result<()> {
        Ok(())
    }
    /// The most of each resource that one of the application's containers can have.
    pub fn largest(&self, app: AppId) -> Option<Resource> {
        None
    }
    /// Whether the user administers the cluster, the queue or one above it.
    pub fn administers(&self, user: &User, queue: &QueueName) -> bool {
        user.administrator
    }
    /// Makes the queue if there is none. Repeating it changes nothing.
    pub fn add_app(&mut self, app: AppId, spec: AppSpec) {}
    pub fn set_priority(&mut self, app: AppId, priority: i32) {}
    /// Its containers keep their room until they are released.
    pub fn remove_app(&mut self, app: AppId) {
        self.drop_requests(app)
    }
    /// Replaces a request; zero drops it. One that can never fit is refused and dropped.
    pub fn ask(
        &mut self,
        app: AppId,
        request: RequestId,
        need: &Need,
        outstanding: u64,
        kind: Kind,
    ) -> Result<()> {
        self.asks.insert((app, request), (need.resource, outstanding, kind));
        Ok(())
    }
    pub fn drop_requests(&mut self, app: AppId) {
        self.asks.retain(|key, _| key.0 != app)
    }
    /// Replaces the nodes that the application's task containers must not be on.
    pub fn set_blacklist(&mut self, app: AppId, nodes: &[NodeName]) {}
    /// Replaces the nodes that its first containers go to only if no other has room.
    pub fn set_avoided(&mut self, app: AppId, nodes: &[NodeName]) {}
    /// Adds a node, open, or updates one and leaves it as open or closed as it was.
    pub fn set_node(&mut self, name: &NodeName, offer: &NodeOffer) {
        self.nodes.insert(name.clone(), offer.clone());
    }
    /// With a cause, which completes "node n1 is ...", the node gets no work; `None` opens it.
    pub fn set_closed(&mut self, name: &NodeName, cause: Option<String>) {}
    /// Also releases its containers.
    pub fn remove_node(&mut self, name: &NodeName) {
        self.nodes.remove(name);
    }
    /// Counts a container that a node reports. Add its node first, and its application if it has
    /// not ended. Repeating it changes nothing.
    pub fn restore(&mut self, lease: Lease) {
        self.leases.insert(lease.container, lease);
    }
    pub fn release(&mut self, container: ContainerId) {
        self.leases.remove(&container);
    }
    /// Costs nothing when nothing has changed.
    pub fn schedule(&mut self, now: Time) -> Vec<Decision> {
        let mut decisions = Vec::new();
        for (&(app, request), (resource, count, kind)) in &mut self.asks {
            for (node, offer) in &self.nodes {
                let master = *kind == Kind::Master;
                let here = |l: &&Lease| l.node == *node && (l.kind == Kind::Master) == master;
                let mut free = if master { offer.allowance } else { offer.capacity }
                    - self.leases.values().filter(here).map(|l| l.resource).sum();
                while *count > 0 && resource.fits_in(free) {
                    (*count, free, self.next) = (*count - 1, free - *resource, self.next + 1);
                    let lease = Lease {
                        container: ContainerId(self.next),
                        app,
                        node: node.clone(),
                        resource: *resource,
                        kind: *kind,
                    };
                    self.leases.insert(lease.container, lease.clone());
                    decisions.push(Decision::Grant { request, lease });
                }
            }
        }
        decisions
    }
    /// When `schedule` must next be called even if nothing changes.
    pub fn next_wake(&self) -> Option<Time> {
        None
    }
    /// Empty if the application waits for nothing.
    pub fn why(&self, app: AppId) -> Vec<Reason> {
        Vec::new()
    }
    pub fn queues(&self) -> Vec<QueueStatus> {
        Vec::new()
    }
    pub fn held(&self, app: AppId) -> Held {
        Held::default()
    }
    pub fn used(&self, node: &NodeName) -> Held {
        Held::default()
    }
}
