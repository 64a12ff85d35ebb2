//! Runs tasks that share a template, in containers of one size.
//!
//! A pool takes in tasks and events here, and `dispatch` decides what to tell the cluster. Neither
//! waits, so tasks may be pushed at any time. A task is always in one of two places:
//!
//! - In the [`Backlog`], which asks for containers. Tasks that can run anywhere share one request,
//!   and a task that prefers some nodes has a request of its own.
//! - In the queue of a [`PoolContainer`], from when it is sent until its outcome arrives. If the
//!   container is lost, or the task fails and has retries left, the task returns to the backlog.
//!
//! With speculation, a straggler is in two places, since a copy of it joins the backlog. The first
//! of the two to have a result counts, and the other is stopped. If one is lost or has to be
//! retried, it is dropped and the other carries on alone, with no further copy.

mod attempts;
mod backlog;
mod container;
mod depth;
mod dispatch;
mod nodes;
mod outbox;
mod plan;
mod stragglers;
mod task;

use std::{collections::BTreeMap, mem::take, time::Duration};

use self::task::{PooledTask, Twin};
use self::{backlog::Backlog, container::PoolContainer, depth::QueueDepth};
pub use self::{nodes::NodeHealth, plan::Plan};
use self::{outbox::OrderOutbox, stragglers::Stragglers};
use crate::{Error, api::*};

/// A pool has room until this many tasks are waiting, plus two for each container.
const LOOKAHEAD: usize = 4096;
/// The memory that an empty pool counts for, beside its plan.
const POOL_BYTES: usize = 32 << 10;
/// The memory that a container counts for, beside its tasks.
const CONTAINER_BYTES: usize = 4 << 10;

pub struct TaskPool {
    plan: Plan,
    state: PoolState,
    pub keeps_idle_containers: bool,
    backlog: Backlog,
    containers: BTreeMap<Container, PoolContainer>,
    outbox: OrderOutbox,
    depth: QueueDepth,
    stragglers: Stragglers,
    /// The memory that the pool takes up with no task and no container.
    base_bytes: usize,
    /// The memory that the unfinished tasks take up.
    task_bytes: usize,
    pushed: u64,
    unfinished: u64,
    failed: u64,
    speculative_runs: u64,
    results: Vec<TaskResult>,
    /// Why the pool can run nothing, with the run that showed it if one did.
    fault: Option<(Error, Option<TaskResult>)>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum PoolState {
    Open,
    /// Running tasks may finish, but no others start.
    Draining,
    /// Every unfinished task has been dropped.
    Halted,
}

impl TaskPool {
    pub fn new(plan: Plan) -> Self {
        Self {
            base_bytes: Self::weight_when_empty(&plan),
            plan,
            state: PoolState::Open,
            keeps_idle_containers: false,
            backlog: Backlog::default(),
            containers: BTreeMap::new(),
            outbox: OrderOutbox::default(),
            depth: QueueDepth::default(),
            stragglers: Stragglers::default(),
            task_bytes: 0,
            pushed: 0,
            unfinished: 0,
            failed: 0,
            speculative_runs: 0,
            results: Vec::new(),
            fault: None,
        }
    }

    pub fn weight_when_empty(plan: &Plan) -> usize {
        POOL_BYTES + plan.weight()
    }

    pub fn task_weight(task: &Task, preferred_nodes: &[String]) -> usize {
        PooledTask::weight(task, preferred_nodes)
    }

    pub fn has_room(&self) -> bool {
        self.state == PoolState::Open && self.backlog.len() < LOOKAHEAD + 2 * self.containers.len()
    }

    /// Adds a task unless the pool is draining or halted, and returns the bytes that this adds.
    pub fn push(&mut self, task: Task, preferred_nodes: &[String]) -> usize {
        if self.state != PoolState::Open {
            return 0;
        }
        let bytes = PooledTask::weight(&task, preferred_nodes);
        self.pushed += 1;
        self.unfinished += 1;
        self.task_bytes += bytes;
        self.backlog.push(PooledTask::new(task, self.pushed, bytes), preferred_nodes);
        bytes
    }

    pub fn task_bytes(&self) -> usize {
        self.task_bytes
    }

    /// Estimates the memory that the pool takes up beside its tasks.
    pub fn overhead_bytes(&self) -> usize {
        self.base_bytes + CONTAINER_BYTES * self.containers.len()
    }

    pub fn unfinished(&self) -> u64 {
        self.unfinished
    }

    /// Counts the running tasks. A straggler and its copy count as one.
    pub fn running(&self) -> u64 {
        let tasks = self.containers.values().filter_map(PoolContainer::running_task);
        tasks.filter(|task| task.twin != Some(Twin::Copy)).count() as u64
    }

    pub fn speculative_runs(&self) -> u64 {
        self.speculative_runs
    }

    /// Whether the pool has results or a fault that have not been taken.
    pub fn has_output(&self) -> bool {
        !self.results.is_empty() || self.fault.is_some()
    }

    pub fn is_idle(&self) -> bool {
        self.unfinished == 0 && !self.has_output()
    }

    pub fn is_halted(&self) -> bool {
        self.state == PoolState::Halted
    }

    /// Whether the pool can be forgotten, because no event can be about it any more.
    pub fn is_finished(&self) -> bool {
        self.is_halted()
            && self.is_idle()
            && !self.backlog.has_requests()
            && self.containers.is_empty()
    }

    pub fn take_results(&mut self) -> Vec<TaskResult> {
        take(&mut self.results)
    }

    pub fn take_fault(&mut self) -> Option<(Error, Option<TaskResult>)> {
        self.fault.take()
    }

    /// Lets the running tasks finish, and drops the others.
    pub fn drain(&mut self) {
        if self.state == PoolState::Open {
            self.state = PoolState::Draining;
            self.backlog.clear().into_iter().for_each(|task| self.requeue(task));
        }
    }

    /// Drops every unfinished task. The next dispatch gives the containers back.
    pub fn halt(&mut self) {
        self.state = PoolState::Halted;
        self.unfinished = 0;
        self.task_bytes = 0;
        self.backlog.clear();
        self.outbox.discard_commands();
        for container in self.containers.values_mut() {
            container.release(&mut self.outbox);
        }
    }

    pub fn owns(&self, event: &Event) -> bool {
        match event {
            Event::Granted(Grant { request, .. }) | Event::Refused(Refusal { request, .. }) => {
                self.backlog.owns(*request)
            }
            Event::Outcomes(Outcomes { container, .. })
            | Event::Started(Started { container, .. })
            | Event::Returned(Returned { container, .. })
            | Event::Notice(Notice { container, .. })
            | Event::Ended(Ended { container, .. }) => self.containers.contains_key(container),
            Event::Call(_) => false,
        }
    }

    /// Takes in an event that the pool [owns](Self::owns).
    pub fn handle_event(&mut self, event: Event, nodes: &mut NodeHealth, now: Duration) {
        match event {
            Event::Granted(grant) => self.handle_grant(grant, nodes, now),
            Event::Refused(refusal) => self.fail(Error::from_api(refusal.error), None),
            Event::Outcomes(Outcomes { container, tasks }) => {
                for (id, outcome) in tasks {
                    self.handle_outcome(container, id, outcome, nodes, now);
                }
            }
            Event::Returned(Returned { container, tasks }) => {
                let returned = self.container(container).take_returned(&tasks);
                self.requeue_all(returned);
            }
            Event::Notice(notice) => self.container(notice.container).has_notice = true,
            Event::Ended(Ended { container, end }) => self.handle_end(container, end, nodes),
            Event::Started(_) | Event::Call(_) => {}
        }
    }

    fn container(&mut self, id: Container) -> &mut PoolContainer {
        self.containers.get_mut(&id).expect("the pool owns the container")
    }

    fn handle_grant(&mut self, grant: Grant, nodes: &mut NodeHealth, now: Duration) {
        nodes.add(&grant.node);
        let mut container = PoolContainer::new(grant.container, grant.node, self.plan.reuse);
        if let Some(task) = self.backlog.handle_grant(grant.request) {
            self.speculative_runs += u64::from(task.twin == Some(Twin::Copy));
            container.run([task], now, &mut self.outbox);
        } else if self.is_halted() {
            container.release(&mut self.outbox);
        }
        self.containers.insert(grant.container, container);
    }

    fn handle_outcome(
        &mut self,
        container: Container,
        id: u64,
        outcome: Outcome,
        nodes: &mut NodeHealth,
        now: Duration,
    ) {
        let container = self.container(container);
        let Some((mut task, elapsed)) = container.take_finished(id, now) else { return };
        let node = container.node.clone();
        let cause = outcome.failure.as_ref().map(|failure| failure.cause);
        // A task that its node could not set up says nothing of how long the others take.
        if cause != Some(Cause::Error) {
            self.depth.record_outcome(outcome.micros);
        }
        if self.plan.speculate && cause.is_none() {
            self.stragglers.record_success(elapsed.max(Duration::from_micros(outcome.micros)));
        }
        // The task's twin may have fetched the kept outputs before they were lost.
        if cause == Some(Cause::Lost) && self.container_of_twin(&task).is_some() {
            return self.requeue(task);
        }
        match task.attempts.should_retry(&outcome, self.plan.retries_for(cause), &node, nodes) {
            Ok(true) => self.requeue(task),
            Ok(false) => self.finish_task(task, node, outcome),
            // The program is the task's own, so the other tasks may well run.
            Err(_) if self.plan.has_no_program() => self.finish_task(task, node, outcome),
            Err(error) => self.fail(error, Some(task.into_result(node, outcome))),
        }
    }

    fn handle_end(&mut self, container: Container, end: End, nodes: &mut NodeHealth) {
        self.outbox.forget(container);
        let Some(container) = self.containers.remove(&container) else { return };
        let (node, mut queue) = container.into_node_and_queue();
        if end == End::NodeLost {
            nodes.record_loss(&node);
        }
        let Some(mut running) = queue.pop_front() else { return };
        if end.is_crash() {
            self.depth.record_crash(queue.len() + 1);
        }
        self.requeue_all(queue);
        match running.attempts.record_lost_container(end, &node, nodes) {
            Some(outcome) => self.finish_task(running, node, outcome),
            None => self.requeue(running),
        }
    }

    fn requeue_all(
        &mut self,
        tasks: impl IntoIterator<Item = PooledTask, IntoIter: DoubleEndedIterator>,
    ) {
        tasks.into_iter().rev().for_each(|task| self.requeue(task));
    }

    /// Puts a task first in line, since a client that prints in order waits for it. The task is
    /// dropped instead if its twin can take its place, or if the pool is draining.
    fn requeue(&mut self, task: PooledTask) {
        if task.twin.is_some() {
            let is_twin_running = self.container_of_twin(&task).is_some();
            let running = self.containers.values_mut().filter_map(PoolContainer::running_task_mut);
            let mut tasks = running.chain(self.backlog.located_mut());
            if let Some(twin) = tasks.find(|other| other.serial == task.serial) {
                twin.twin = None;
                twin.was_copied = is_twin_running;
                twin.attempts = task.attempts;
                return;
            }
        }
        match self.state {
            PoolState::Open => {
                self.backlog.push_front(PooledTask { twin: None, was_copied: false, ..task })
            }
            PoolState::Draining => self.uncount(&task),
            PoolState::Halted => {}
        }
    }

    /// Finds where the twin of a task is running. The task itself must have left its container.
    fn container_of_twin(&self, task: &PooledTask) -> Option<Container> {
        task.twin?;
        let is_twin = |other: &PooledTask| other.serial == task.serial;
        let mut containers = self.containers.iter();
        containers.find(|(_, it)| it.running_task().is_some_and(is_twin)).map(|(id, _)| *id)
    }

    /// Makes this run the task's result, and stops the task's twin if it has one.
    fn finish_task(&mut self, mut task: PooledTask, node: String, outcome: Outcome) {
        if let Some(id) = self.container_of_twin(&task)
            && let Some(container) = self.containers.get_mut(&id)
        {
            let mut queue = container.release(&mut self.outbox);
            queue.pop_front();
            self.requeue_all(queue);
            task.attempts.record_stopped_twin();
        } else if task.twin.is_some() {
            self.backlog.remove_located(task.serial);
        }
        self.uncount(&task);
        let has_failed = outcome.failure.is_some();
        self.results.push(task.into_result(node, outcome));
        self.failed += u64::from(has_failed);
        if has_failed && self.plan.max_fails.is_some_and(|most| self.failed >= most) {
            self.halt();
        }
    }

    fn uncount(&mut self, task: &PooledTask) {
        self.unfinished -= 1;
        self.task_bytes -= task.bytes;
    }

    fn fail(&mut self, error: Error, result: Option<TaskResult>) {
        if !self.is_halted() {
            self.fault = Some((error, result));
        }
        self.halt();
    }
}
