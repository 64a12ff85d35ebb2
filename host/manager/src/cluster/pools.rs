//! Growing and shrinking the cluster. While there are pools or nodes with time limits, they are
//! reviewed every second. The scheduler says how many nodes the waiting work can use.

use std::collections::BTreeSet;
use std::time::Duration;

use creel_model::config::PoolConfig;
use creel_model::{AppId, NodeName, PoolName, PoolStatus, Reason, Resource, User};
use creel_scheduler::{PoolShape, Tenure};

use super::parts::nodes::KnownNode;
use super::{Cluster, Timer};

const REVIEW_INTERVAL: Duration = Duration::from_secs(1);
const UNKNOWN: Resource = Resource { millicores: u64::MAX, memory: u64::MAX, disk: u64::MAX };

impl Cluster {
    /// Follows a change in the pools or their nodes, and makes sure that reviews are under way.
    pub(super) fn note_pools_changed(&mut self) {
        let pools = self.config.pools.iter().map(|(name, config)| self.pool_shape(name, config));
        self.scheduler.set_pools(pools.collect());
        self.keep_reviewing();
    }

    pub(super) fn keep_reviewing(&mut self) {
        if !std::mem::replace(&mut self.is_review_set, true) {
            self.timers.set(self.now + REVIEW_INTERVAL, Timer::ReviewPools);
        }
    }

    /// A pool's nodes are taken to be like those that it has. While it has none, whatever its
    /// configuration leaves out is taken to be enough, so nothing stale can refuse work.
    fn pool_shape(&self, name: &PoolName, config: &PoolConfig) -> PoolShape {
        let nodes = self.pools.of(name).filter_map(|(node, _)| self.nodes.get(node));
        let nodes = nodes.filter(|node| node.session().is_some());
        let most = |size: fn(&KnownNode) -> Resource| {
            nodes.clone().map(size).reduce(|a, b| a.zip(b, u64::max))
        };
        let seen = most(|node| node.offer().capacity).unwrap_or(UNKNOWN);
        let lifetimes = nodes.clone().map(|node| Some(node.deadline?.time_when_new()));
        PoolShape {
            name: name.clone(),
            capacity: Resource {
                millicores: config.cpu.0,
                memory: config.memory.map_or(seen.memory, |size| size.0),
                disk: config.disk.map_or(seen.disk, |size| size.0),
            },
            allowance: most(|node| node.offer().allowance).unwrap_or(UNKNOWN),
            labels: config.labels.clone(),
            lifetime: lifetimes.reduce(|a, b| Some(a?.max(b?))).flatten(),
            max_nodes: config.max_nodes,
        }
    }

    /// Tells the scheduler whether a node comes and goes, and how much time it has left.
    pub(super) fn update_tenure(&mut self, name: &NodeName) {
        let node = &self.nodes[name];
        let time_left = node.deadline.map(|deadline| deadline.time_left(self.now));
        self.scheduler.set_tenure(name, Tenure { is_pooled: node.is_pooled(), time_left });
    }

    pub(super) fn review_pools(&mut self) {
        self.is_review_set = false;
        let has_deadlines = self.check_node_deadlines();
        for name in Vec::from_iter(self.pools.nodes.keys().cloned()) {
            self.review_pool_node(&name);
        }
        if has_deadlines || !self.config.pools.is_empty() || !self.pools.nodes.is_empty() {
            self.note_pools_changed();
            self.schedule();
            // After a failover, work may wait only because its nodes have yet to come back.
            if !self.nodes.iter().any(KnownNode::is_expected) {
                self.resize_pools();
                self.cancel_unneeded_starts();
            }
        }
    }

    /// Drains or empties the nodes whose time is running out. Returns whether any has a time limit.
    fn check_node_deadlines(&mut self) -> bool {
        let limited = self.nodes.iter().filter(|node| node.deadline.is_some() && !node.is_lost());
        let limited = BTreeSet::from_iter(limited.map(|node| node.name.clone()));
        for name in &limited {
            self.update_tenure(name);
            if self.nodes[name].deadline.as_mut().is_some_and(|it| it.check(self.now)) {
                self.apply_node_state(name);
            }
        }
        !limited.is_empty()
    }

    fn resize_pools(&mut self) {
        if self.config.pools.is_empty() {
            return;
        }
        let pools = self.config.pools.clone();
        let rooms = pools.iter().map(|(name, config)| self.pools.room(name, config, self.now));
        let rooms = Vec::from_iter(rooms);
        let plan = self.scheduler.nodes_wanted(&rooms);
        for (((name, config), room), wanted) in pools.iter().zip(rooms).zip(plan) {
            let pending = self.pools.pending(name);
            let unneeded = room.pending.saturating_sub(wanted) as usize;
            for (node, _) in &pending[..pending.len().saturating_sub(unneeded)] {
                self.pools.nodes.entry(node.clone()).and_modify(|node| node.needed = self.now);
            }
            // A node is started only if two reviews in a row want it, so a brief wait starts none.
            let before = std::mem::replace(&mut self.pools.history(name).last_wanted, wanted);
            for _ in room.pending..wanted.min(before) {
                if let Err(why) = self.start_pool_node(name, config) {
                    tracing::error!(pool = %name, "no node could be started: {why}");
                }
            }
        }
    }

    /// A start that cannot be cancelled is left to yield its node, which then leaves as idle.
    fn cancel_unneeded_starts(&mut self) {
        let unneeded = self.pools.nodes.iter().filter(|(name, node)| {
            let can_cancel = node.record.handle.is_some() && node.stop_command().is_some();
            let is_orphan = !self.config.pools.contains_key(&node.record.pool);
            node.is_pending() && (can_cancel || is_orphan) && self.is_unneeded(name)
        });
        for name in Vec::from_iter(unneeded.map(|(name, _)| name.clone())) {
            self.dismiss(&name);
        }
    }

    /// Describes the pools to a user, or to anyone.
    pub fn pools(&self, user: Option<&User>) -> Vec<PoolStatus> {
        let with_nodes = self.pools.nodes.values().map(|node| &node.record.pool);
        let names = BTreeSet::from_iter(self.config.pools.keys().chain(with_nodes));
        names.into_iter().map(|name| self.pool_status(name, user)).collect()
    }

    fn pool_status(&self, name: &PoolName, user: Option<&User>) -> PoolStatus {
        let max_nodes = self.config.pools.get(name).map_or(0, |pool| pool.max_nodes);
        self.pools.status(name, max_nodes, user.is_some_and(|user| user.administrator))
    }

    /// Says what the pools that could serve an application are doing.
    pub(super) fn pool_reasons(&self, app: AppId, user: Option<&User>) -> Vec<Reason> {
        let reason = |pool: PoolName| {
            let status = self.pool_status(&pool, user);
            let retry_at = status.retry_at.filter(|_| status.pending.is_empty());
            match (status.pending.first(), retry_at.zip(status.last_error)) {
                (Some(&(_, since)), _) => {
                    let nodes = status.pending.len() as u64;
                    Reason::PoolAsked { pool, nodes, since, waited: self.now - since }
                }
                _ if status.nodes.len() + status.stopping.len() >= status.max_nodes as usize => {
                    Reason::PoolFull {
                        pool,
                        max_nodes: status.max_nodes,
                        stopping: status.stopping.len() as u64,
                    }
                }
                (_, Some((at, error))) => {
                    Reason::PoolFailing { pool, error: error.message, pause: at - self.now }
                }
                _ => Reason::PoolAboutToStart { pool },
            }
        };
        self.scheduler.pools_for(app).into_iter().map(reason).collect()
    }
}
