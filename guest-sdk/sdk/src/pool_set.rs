//! All the pools of one master, which share a blacklist and a stream of events.
//!
//! A [`Master`](crate::Master) drives one of these inside a guest. The runner drives one for each
//! master that calls the `pool` interface of `wit/`. Both go round the same loop: push tasks,
//! [`PoolSet::dispatch`], [`PoolSet::wait`], and take the results.

use std::{collections::BTreeMap, time::Duration};

use crate::api::{Event, Started, Task, TaskResult};
use crate::pool::{NodeHealth, Plan, TaskPool};
use crate::{Error, Result, async_cluster::AsyncCluster};

/// No pool has room once the tasks in all of them take up this much memory.
const TASK_BYTES: usize = 32 << 20;

/// Names one of a master's pools.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct PoolId(#[doc(hidden)] pub u64);

/// Why a pool can run nothing: its program cannot start, or its request was refused.
pub struct PoolFault {
    pub pool: PoolId,
    pub error: Error,
    /// The run that showed the fault, if one did. It is not in the journal.
    pub result: Option<TaskResult>,
}

/// The events that the pools leave for their master.
#[derive(Default)]
pub struct MasterEvents {
    /// The events that are not about any pool.
    pub others: Vec<Event>,
    /// The start of every container, whether or not it is a pool's.
    pub started: Vec<Started>,
}

/// A pool that has halted and given back its containers is forgotten, and reads as halted and idle.
#[derive(Default)]
pub struct PoolSet {
    pools: BTreeMap<PoolId, TaskPool>,
    opened: u64,
    nodes: NodeHealth,
    /// The sums of [`TaskPool::task_bytes`] and of [`TaskPool::overhead_bytes`].
    task_bytes: usize,
    overhead_bytes: usize,
    /// How long after the last dispatch the next one is due, even if no event comes.
    next_dispatch: Option<Duration>,
}

impl PoolSet {
    pub fn open(&mut self, plan: Plan) -> PoolId {
        let pool = TaskPool::new(plan);
        self.opened += 1;
        self.overhead_bytes += pool.overhead_bytes();
        self.pools.insert(PoolId(self.opened), pool);
        PoolId(self.opened)
    }

    /// How many pools have ever been opened. Their ids count from 1.
    pub fn opened(&self) -> u64 {
        self.opened
    }

    /// Estimates the memory that the pools take up.
    pub fn bytes(&self) -> usize {
        self.task_bytes + self.overhead_bytes
    }

    /// What [`Self::open`] would add to [`Self::bytes`].
    pub fn bytes_to_open(plan: &Plan) -> usize {
        TaskPool::weight_when_empty(plan)
    }

    /// What [`Self::push`] would add to [`Self::bytes`].
    pub fn bytes_to_push(task: &Task, preferred_nodes: &[String]) -> usize {
        TaskPool::task_weight(task, preferred_nodes)
    }

    pub fn has_room(&self, pool: PoolId) -> bool {
        self.task_bytes < TASK_BYTES && self.pools.get(&pool).is_some_and(TaskPool::has_room)
    }

    pub fn push(&mut self, pool: PoolId, task: Task, preferred_nodes: &[String]) {
        if let Some(pool) = self.pools.get_mut(&pool) {
            self.task_bytes += pool.push(task, preferred_nodes);
        }
    }

    pub fn keep_idle_containers(&mut self, pool: PoolId, keeps: bool) {
        if let Some(pool) = self.pools.get_mut(&pool) {
            pool.keeps_idle_containers = keeps;
        }
    }

    pub fn unfinished(&self, pool: PoolId) -> u64 {
        self.pools.get(&pool).map_or(0, TaskPool::unfinished)
    }

    pub fn speculative_runs(&self, pool: PoolId) -> u64 {
        self.pools.get(&pool).map_or(0, TaskPool::speculative_runs)
    }

    pub fn is_idle(&self, pool: PoolId) -> bool {
        self.pools.get(&pool).is_none_or(TaskPool::is_idle)
    }

    pub fn is_halted(&self, pool: PoolId) -> bool {
        self.pools.get(&pool).is_none_or(TaskPool::is_halted)
    }

    /// Counts the running tasks of all the pools.
    pub fn running(&self) -> u64 {
        self.pools.values().map(TaskPool::running).sum()
    }

    pub fn has_unfinished_tasks(&self) -> bool {
        self.pools.values().any(|pool| pool.unfinished() > 0)
    }

    /// Whether any pool has results or a fault that have not been taken.
    pub fn has_output(&self) -> bool {
        self.pools.values().any(TaskPool::has_output)
    }

    pub fn drain(&mut self, pool: PoolId) {
        if let Some(pool) = self.pools.get_mut(&pool) {
            pool.drain();
            self.recount();
        }
    }

    pub async fn close(&mut self, cluster: &mut impl AsyncCluster, pool: PoolId) -> Result<()> {
        let Some(pool) = self.pools.get_mut(&pool) else { return Ok(()) };
        pool.halt();
        let now = cluster.now();
        let sent = pool.dispatch(cluster, &self.nodes, now).await;
        self.recount();
        sent.map(drop)
    }

    /// Sends the blacklist, and each pool's tasks and requests, to the cluster.
    pub async fn dispatch(&mut self, cluster: &mut impl AsyncCluster) -> Result<()> {
        if let Some(nodes) = self.nodes.take_changed_blacklist() {
            cluster.blacklist(nodes).await?;
        }
        let now = cluster.now();
        let mut soonest = None;
        for pool in self.pools.values_mut() {
            cluster.yield_if_due().await;
            match pool.dispatch(cluster, &self.nodes, now).await {
                Ok(due) => soonest = sooner(soonest, due),
                Err(error) => {
                    self.recount();
                    return Err(error);
                }
            }
        }
        let is_stalled = self.has_unfinished_tasks() && self.running() == 0;
        self.next_dispatch = sooner(soonest, self.nodes.check_stall(is_stalled, now));
        Ok(())
    }

    /// Does what [`Self::receive`] does, but returns early if the next dispatch falls due.
    pub async fn wait(
        &mut self,
        cluster: &mut impl AsyncCluster,
        timeout: Option<Duration>,
    ) -> Result<MasterEvents> {
        self.receive(cluster, sooner(timeout, self.next_dispatch)).await
    }

    /// Waits for events, gives each pool its own, and returns the rest.
    pub async fn receive(
        &mut self,
        cluster: &mut impl AsyncCluster,
        timeout: Option<Duration>,
    ) -> Result<MasterEvents> {
        let events = cluster.events(timeout.map(crate::nanoseconds)).await?;
        let now = cluster.now();
        let mut rest = MasterEvents::default();
        for event in events {
            cluster.yield_if_due().await;
            if let Event::Started(started) = &event {
                rest.started.push(started.clone());
            }
            match self.pools.values_mut().find(|pool| pool.owns(&event)) {
                Some(pool) => pool.handle_event(event, &mut self.nodes, now),
                None => rest.others.push(event),
            }
        }
        self.recount();
        Ok(rest)
    }

    pub fn take_results(&mut self) -> Vec<TaskResult> {
        let results = self.pools.values_mut().flat_map(TaskPool::take_results).collect();
        self.recount();
        results
    }

    pub fn take_fault(&mut self) -> Option<PoolFault> {
        self.pools.iter_mut().find_map(|(&id, pool)| {
            pool.take_fault().map(|(error, result)| PoolFault { pool: id, error, result })
        })
    }

    pub fn take_lost_nodes(&mut self) -> Vec<String> {
        self.nodes.take_lost()
    }

    /// Forgets the finished pools, and adds up the memory of the others. This must follow anything
    /// that can drop a task, or the pools would go on having no room.
    fn recount(&mut self) {
        self.pools.retain(|_, pool| !pool.is_finished());
        self.task_bytes = self.pools.values().map(TaskPool::task_bytes).sum();
        self.overhead_bytes = self.pools.values().map(TaskPool::overhead_bytes).sum();
    }
}

/// The shorter of two timeouts, where `None` means for ever.
fn sooner(a: Option<Duration>, b: Option<Duration>) -> Option<Duration> {
    a.into_iter().chain(b).min()
}
