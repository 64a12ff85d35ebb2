//! The state of the whole cluster, for dashboards and metrics.

use std::sync::Arc;
use std::time::{Duration, Instant};

use creel_model::config::PolicyName;
use creel_model::{NodeState, NodeStatus, PoolStatus, QueueStatus, Resource, Term};
use parking_lot::Mutex;

use crate::active::ActiveTerm;
use crate::cluster::{Cluster, Totals};

/// A snapshot that was quicker than this to make is not cached.
const MIN_CACHED_COST: Duration = Duration::from_millis(1);
/// A cached snapshot is reused for this many times as long as it took to make.
const REUSE_FACTOR: u32 = 20;

/// The whole cluster at one moment, as any user may see it.
pub struct ClusterSnapshot {
    pub term: Term,
    pub policy: PolicyName,
    pub nodes: Vec<NodeStatus>,
    pub queues: Vec<QueueStatus>,
    pub pools: Vec<PoolStatus>,
    pub totals: Totals,
    pub is_store_away: bool,
}

impl ClusterSnapshot {
    fn of(cluster: &Cluster) -> Self {
        Self {
            term: cluster.term(),
            policy: cluster.config().scheduler.policy,
            nodes: cluster.nodes(),
            queues: cluster.queues(),
            pools: cluster.pools(None),
            totals: cluster.totals(),
            is_store_away: cluster.disks.is_store_away(),
        }
    }

    /// What the nodes that take work offer, and what is still in use on the others.
    pub fn capacity(&self) -> Resource {
        self.nodes.iter().map(NodeStatus::usable).sum()
    }

    /// Whether a node has yet to tell a new manager what it holds, so that the figures are too low.
    pub fn is_recovering(&self) -> bool {
        self.nodes_in(NodeState::Running).any(|node| node.heard.is_none())
    }

    pub fn nodes_in(&self, state: NodeState) -> impl Iterator<Item = &NodeStatus> {
        self.nodes.iter().filter(move |node| node.state == state)
    }

    pub fn containers(&self) -> u64 {
        self.nodes.iter().map(|node| node.containers).sum()
    }

    /// Adds up a figure over the top-level queues, each of which counts the queues below it too.
    pub fn sum<T: std::iter::Sum>(&self, part: impl Fn(&QueueStatus) -> T) -> T {
        self.queues.iter().filter(|queue| !queue.name.as_str().contains('/')).map(part).sum()
    }
}

/// The last snapshot, with when it goes stale. Anyone may ask for a snapshot, and making one holds
/// the cluster's lock, so reusing it bounds the share of time for which they can hold that lock.
#[derive(Default)]
pub struct SnapshotCache(Mutex<Option<(Arc<ClusterSnapshot>, Instant)>>);

impl SnapshotCache {
    pub fn get(&self, active: &ActiveTerm) -> Arc<ClusterSnapshot> {
        let mut last = self.0.lock();
        if let Some((snapshot, _)) = last.as_ref().filter(|(_, stale)| Instant::now() < *stale) {
            return snapshot.clone();
        }
        let (snapshot, cost) = active.with(|cluster| {
            let began = Instant::now();
            (Arc::new(ClusterSnapshot::of(cluster)), began.elapsed())
        });
        let stale = Instant::now() + REUSE_FACTOR * cost;
        *last = (cost > MIN_CACHED_COST).then(|| (snapshot.clone(), stale));
        snapshot
    }
}
