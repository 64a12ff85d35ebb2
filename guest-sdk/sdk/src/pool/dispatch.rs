//! Decides which tasks go to which of a pool's containers, and how many more containers it wants.

use std::time::Duration;

use super::container::PoolContainer;
use super::task::{PooledTask, Twin};
use super::{NodeHealth, PoolState, TaskPool};
use crate::{Result, async_cluster::AsyncCluster};

impl TaskPool {
    /// Sends tasks and requests to the cluster. It returns how long it will be until the pool must
    /// dispatch again even without an event: when a running task becomes a straggler, or at once if
    /// commands met back-pressure.
    ///
    /// Any other refusal halts the pool, since it cannot know which of its commands were sent.
    pub async fn dispatch(
        &mut self,
        cluster: &mut impl AsyncCluster,
        nodes: &NodeHealth,
        now: Duration,
    ) -> Result<Option<Duration>> {
        self.backlog.shrink();
        self.vacate(nodes);
        self.place_located_tasks(now);
        self.place_other_tasks(now);
        self.containers.values_mut().for_each(PoolContainer::shrink);
        let unplaced = self.rebalance();
        let next_straggler = self.copy_stragglers(nodes, now);
        let sent = self.send(cluster, unplaced).await;
        if sent.is_err() {
            self.halt();
        }
        sent.map(|()| self.outbox.has_commands().then_some(Duration::ZERO).or(next_straggler))
    }

    async fn send(&mut self, cluster: &mut impl AsyncCluster, unplaced: usize) -> Result<()> {
        let allowed = self.containers_allowed();
        self.backlog.update_requests(cluster, &self.plan.need, unplaced as u64, allowed).await?;
        self.outbox.send(cluster, &self.plan).await
    }

    /// How many more containers the pool may have than it has.
    fn containers_allowed(&self) -> u64 {
        if self.state != PoolState::Open {
            return 0;
        }
        let in_use = self.containers.values().filter(|it| it.is_in_use()).count() as u64;
        self.plan.max_running.unwrap_or(u64::MAX).max(1).saturating_sub(in_use)
    }

    /// Closes the containers that should end after their running task, and takes their others back.
    fn vacate(&mut self, nodes: &NodeHealth) {
        let is_draining = self.state == PoolState::Draining;
        for container in self.containers.values_mut().filter(|it| it.accepts_tasks()) {
            if is_draining || container.has_notice || nodes.is_blacklisted(&container.node) {
                if container.unstarted() > 0 {
                    container.take_back(container.queued(), &mut self.outbox);
                }
                container.close(&mut self.outbox);
            }
        }
    }

    /// Gives each idle container a task that prefers its node, if there is one.
    fn place_located_tasks(&mut self, now: Duration) {
        for container in self.containers.values_mut().filter(|it| it.is_idle()) {
            if let Some(task) = self.backlog.take_preferring(&container.node) {
                self.speculative_runs += u64::from(task.twin == Some(Twin::Copy));
                container.run([task], now, &mut self.outbox);
            }
        }
    }

    /// Shares the tasks that may run anywhere among the containers that are running low, idle
    /// containers first.
    fn place_other_tasks(&mut self, now: Duration) {
        // Tasks that each get a copy of the plan's outputs are too large to queue ahead.
        let may_queue = self.plan.reuse && self.plan.merge_outputs.is_empty();
        let depth = if may_queue { self.depth.get() } else { 1 };
        let containers = self.containers.values_mut();
        let low = containers.filter(|it| it.accepts_tasks() && it.queued() <= depth / 2);
        let (mut low, busy): (Vec<_>, Vec<_>) = low.partition(|container| container.is_idle());
        low.extend(busy);

        for (containers_left, container) in (1..=low.len()).rev().zip(low) {
            let share = self.backlog.anywhere_len().div_ceil(containers_left);
            let count = share.min(depth - container.queued());
            if count == 0 {
                break;
            }
            container.run(self.backlog.take_anywhere(count), now, &mut self.outbox);
        }
    }

    /// Takes unstarted tasks back for the idle containers, and closes those for which there is no
    /// work. It returns how many tasks that may run anywhere could use a new container.
    fn rebalance(&mut self) -> usize {
        let unstarted = self.containers.values().map(PoolContainer::unstarted).sum::<usize>();
        let mut kept_idle = 0;
        for container in self.containers.values_mut().filter(|it| it.is_idle()) {
            if kept_idle < unstarted {
                kept_idle += 1;
            } else if !self.keeps_idle_containers {
                container.close(&mut self.outbox);
            }
        }
        let returning = self.containers.values().filter(|it| it.is_returning_tasks()).count();
        for _ in returning..kept_idle {
            let containers = self.containers.values_mut();
            let donors = containers.filter(|it| !it.is_returning_tasks() && it.unstarted() > 0);
            let Some(donor) = donors.max_by_key(|container| container.queued()) else { break };
            donor.take_back(donor.queued() / 2, &mut self.outbox);
        }
        self.backlog.anywhere_len() + unstarted - kept_idle
    }

    /// Once no other task is waiting, adds a copy of each straggler that prefers the other nodes.
    /// It returns how long it will be until the next running task becomes a straggler.
    fn copy_stragglers(&mut self, nodes: &NodeHealth, now: Duration) -> Option<Duration> {
        if !self.plan.speculate || self.state != PoolState::Open || !self.backlog.has_only_copies()
        {
            return None;
        }
        let threshold = self.stragglers.threshold()?;
        let mut soonest = None;
        for container in self.containers.values_mut() {
            let left = (container.running_since() + threshold).saturating_sub(now);
            let Some(task) = container.running_task_mut().filter(|task| !task.was_copied) else {
                continue;
            };
            if left.is_zero() {
                task.twin = Some(Twin::Original);
                task.was_copied = true;
                let copy = PooledTask { twin: Some(Twin::Copy), ..task.clone() };
                self.backlog.push_located(copy, nodes.names().filter(|it| **it != container.node));
            } else {
                soonest = Some(left.min(soonest.unwrap_or(left)));
            }
        }
        soonest
    }
}
