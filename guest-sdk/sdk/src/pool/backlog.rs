//! The tasks of a pool that are waiting for a container, and the requests that are open for them.

use std::collections::{BTreeMap, VecDeque};
use std::mem::take;

use super::task::{PooledTask, shrink};
use crate::api::{Locality, Need, Request};
use crate::{Result, async_cluster::AsyncCluster};

/// The shared request asks for at most this many containers beyond those that it has been granted.
const MAX_SHARED_UNMET: u64 = 1024;
/// At most this many tasks have requests of their own at once.
const MAX_LOCATED_REQUESTS: usize = 256;
/// A task's request names at most this many nodes.
const MAX_PREFERRED_NODES: usize = 100;

#[derive(Default)]
pub struct Backlog {
    /// The tasks that may run on any node.
    anywhere: VecDeque<PooledTask>,
    /// The request for all the tasks in `anywhere`.
    shared: Option<SharedRequest>,
    /// The tasks that prefer some nodes and have no request yet.
    located: VecDeque<LocatedTask>,
    /// The tasks that prefer some nodes, by their own requests for one container each.
    requested: BTreeMap<Request, LocatedTask>,
    /// The requests that are met or unwanted, and have yet to be cancelled.
    obsolete: Vec<Request>,
}

struct SharedRequest {
    id: Request,
    /// The request's total, which includes the containers that have been granted.
    wanted: u64,
    granted: u64,
}

struct LocatedTask {
    task: PooledTask,
    nodes: Vec<String>,
}

impl Backlog {
    pub fn len(&self) -> usize {
        self.anywhere.len() + self.located.len() + self.requested.len()
    }

    pub fn anywhere_len(&self) -> usize {
        self.anywhere.len()
    }

    /// Whether every waiting task is the copy of a straggler.
    pub fn has_only_copies(&self) -> bool {
        let mut located = self.located.iter().chain(self.requested.values());
        self.anywhere.is_empty() && located.all(|located| located.task.twin.is_some())
    }

    pub fn has_requests(&self) -> bool {
        self.shared.is_some() || !self.requested.is_empty() || !self.obsolete.is_empty()
    }

    pub fn owns(&self, request: Request) -> bool {
        self.shared.as_ref().is_some_and(|shared| shared.id == request)
            || self.requested.contains_key(&request)
            || self.obsolete.contains(&request)
    }

    pub fn push(&mut self, task: PooledTask, preferred_nodes: &[String]) {
        if preferred_nodes.is_empty() {
            self.anywhere.push_back(task);
        } else {
            self.push_located(task, preferred_nodes);
        }
    }

    /// Adds a task that gets a request of its own, even if it prefers no node.
    pub fn push_located<'a>(
        &mut self,
        task: PooledTask,
        nodes: impl IntoIterator<Item = &'a String>,
    ) {
        let nodes = nodes.into_iter().take(MAX_PREFERRED_NODES).cloned().collect();
        self.located.push_back(LocatedTask { task, nodes });
    }

    /// Puts a task first in line. It may run anywhere, since the nodes that it preferred may be why
    /// it has to run again.
    pub fn push_front(&mut self, task: PooledTask) {
        self.anywhere.push_front(task);
    }

    /// Takes the first `count` of the tasks that may run anywhere.
    pub fn take_anywhere(&mut self, count: usize) -> impl Iterator<Item = PooledTask> {
        self.anywhere.drain(..count)
    }

    /// Takes a task that prefers `node`, if one is near the front of the line. It never takes one
    /// ahead of an older task that may run anywhere, which could otherwise wait for ever.
    pub fn take_preferring(&mut self, node: &str) -> Option<PooledTask> {
        let oldest_other = self.anywhere.front().map_or(u64::MAX, |task| task.serial);
        self.take_located(MAX_LOCATED_REQUESTS, |located| {
            located.task.serial < oldest_other && located.nodes.iter().any(|it| it == node)
        })
    }

    pub fn remove_located(&mut self, serial: u64) {
        self.take_located(usize::MAX, |located| located.task.serial == serial);
    }

    /// Takes the first match among the tasks that have requests and the next `more` that have none.
    fn take_located(
        &mut self,
        more: usize,
        matches: impl Fn(&LocatedTask) -> bool,
    ) -> Option<PooledTask> {
        if let Some((&request, _)) = self.requested.iter().find(|(_, located)| matches(located)) {
            return self.take_requested(request);
        }
        let position = self.located.iter().take(more).position(matches)?;
        Some(self.located.remove(position)?.task)
    }

    fn take_requested(&mut self, request: Request) -> Option<PooledTask> {
        let located = self.requested.remove(&request)?;
        self.obsolete.push(request);
        Some(located.task)
    }

    pub fn located_mut(&mut self) -> impl Iterator<Item = &mut PooledTask> {
        self.located.iter_mut().chain(self.requested.values_mut()).map(|located| &mut located.task)
    }

    /// Counts a grant, and returns the task that it is for if the request was one task's own.
    pub fn handle_grant(&mut self, request: Request) -> Option<PooledTask> {
        if let Some(shared) = self.shared.as_mut().filter(|shared| shared.id == request) {
            shared.granted += 1;
        }
        self.take_requested(request)
    }

    /// Gives up every request, and returns all the tasks.
    pub fn clear(&mut self) -> Vec<PooledTask> {
        self.obsolete.extend(self.shared.take().map(|shared| shared.id));
        self.obsolete.extend(self.requested.keys());
        let located = take(&mut self.requested).into_values().chain(take(&mut self.located));
        take(&mut self.anywhere).into_iter().chain(located.map(|located| located.task)).collect()
    }

    pub fn shrink(&mut self) {
        shrink(&mut self.anywhere);
        shrink(&mut self.located);
    }

    /// Brings the requests up to date. `unplaced` tasks that may run anywhere could each use a new
    /// container, and the requests may ask for `allowed` containers in all.
    pub async fn update_requests(
        &mut self,
        cluster: &mut impl AsyncCluster,
        need: &Need,
        unplaced: u64,
        allowed: u64,
    ) -> Result<()> {
        for request in take(&mut self.obsolete) {
            cluster.cancel(request).await?;
        }
        let allowed = allowed.saturating_sub(self.requested.len() as u64);
        let located_count = self.located_among_oldest(allowed);
        for _ in 0..located_count {
            let Some(located) = self.located.pop_front() else { break };
            let request = cluster.ask(located.need(need), 1).await?;
            self.requested.insert(request, located);
        }
        let useful = unplaced.min(allowed - located_count).min(MAX_SHARED_UNMET);
        self.update_shared_request(cluster, need, useful).await
    }

    /// Counts the located tasks that can be given requests among the `oldest` tasks of both kinds.
    /// Under a `max_running`, this makes tasks start in the order that they were pushed.
    fn located_among_oldest(&self, oldest: u64) -> u64 {
        let room = MAX_LOCATED_REQUESTS.saturating_sub(self.requested.len());
        let is_among_oldest = |(earlier_located, located): &(usize, &LocatedTask)| {
            let earlier = self.anywhere.partition_point(|task| task.serial < located.task.serial);
            ((earlier_located + earlier) as u64) < oldest
        };
        self.located.iter().take(room).enumerate().take_while(is_among_oldest).count() as u64
    }

    /// Lowers the shared request at once, but raises it only when it is short by more than half.
    async fn update_shared_request(
        &mut self,
        cluster: &mut impl AsyncCluster,
        need: &Need,
        useful: u64,
    ) -> Result<()> {
        let unmet = self.shared.as_ref().map_or(0, |it| it.wanted.saturating_sub(it.granted));
        if unmet <= useful && 2 * unmet >= useful {
            return Ok(());
        }
        if let Some(shared) = &mut self.shared {
            shared.wanted = shared.granted + useful;
            return cluster.want(shared.id, shared.wanted).await;
        }
        let id = cluster.ask(need.clone(), useful).await?;
        self.shared = Some(SharedRequest { id, wanted: useful, granted: 0 });
        Ok(())
    }
}

impl LocatedTask {
    /// The task's preference takes the place of the pool's locality, unless that is strict.
    fn need(&self, pool_need: &Need) -> Need {
        if self.nodes.is_empty() || pool_need.locality.as_ref().is_some_and(|it| it.strict) {
            return pool_need.clone();
        }
        let locality = Locality { nodes: self.nodes.clone(), racks: Vec::new(), strict: false };
        Need { locality: Some(locality), ..*pool_need }
    }
}
