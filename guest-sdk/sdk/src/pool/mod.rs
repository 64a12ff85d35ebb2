//! Runs tasks that share a template, in containers of one size. This module takes in tasks and
//! events; `dispatch` decides what to tell the cluster. Neither ever waits.

mod dispatch;
mod nodes;
mod pace;

use std::collections::{BTreeMap, VecDeque};

pub use self::nodes::{Nodes, STRIKES};
use self::pace::Pace;
use crate::{Error, TaskSet, Tries, api::*};

/// How many tasks a pool likes to have waiting, beside two for each container.
const LOOKAHEAD: usize = 4096;

/// How a pool runs its tasks.
#[derive(Clone, Debug, PartialEq)]
pub struct Plan {
    pub template: Template,
    pub need: Need,
    /// Reruns after a task fails. Lost containers do not count.
    pub retries: u32,
    /// The pool halts once this many tasks have failed.
    pub max_fails: Option<u64>,
    pub max_running: Option<u64>,
    /// Whether a container may run more than one task.
    pub reuse: bool,
}

impl Plan {
    /// As the step was submitted.
    pub fn of(step: &Step) -> Self {
        Self {
            template: step.template.clone(),
            need: Need { resources: step.resources, priority: 0, locality: None },
            retries: step.retries,
            max_fails: step.max_fails,
            max_running: step.max_running,
            reuse: true,
        }
    }
}

pub struct Pool {
    plan: Plan,
    request: Option<Request>,
    /// The request's total, and how much of it has been granted.
    wanted: u64,
    granted: u64,
    waiting: VecDeque<Pending>,
    slots: BTreeMap<Container, Slot>,
    pace: Pace,
    /// What the unfinished tasks take up in memory; zero if there are none.
    bytes: usize,
    failed: u64,
    halted: bool,
    results: Vec<TaskResult>,
    /// With the run that showed it, if one did.
    fault: Option<(Error, Option<TaskResult>)>,
}

/// A task without a result.
struct Pending {
    task: Task,
    tries: Tries,
}

/// A container of the pool's.
struct Slot {
    node: String,
    phase: Phase,
    /// The first is taken to be running.
    queue: VecDeque<Pending>,
    /// Take-backs that are not yet answered.
    taking_back: u32,
    /// Set at a take-back until more tasks are sent. If nothing comes back, the tasks here have all
    /// started, and their results are being stored.
    asked: bool,
    noticed: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    Granted,
    Open,
    /// It takes no more tasks.
    Closed,
}

impl Pool {
    pub fn new(plan: Plan) -> Self {
        Self {
            plan,
            request: None,
            wanted: 0,
            granted: 0,
            waiting: VecDeque::new(),
            slots: BTreeMap::new(),
            pace: Pace::default(),
            bytes: 0,
            failed: 0,
            halted: false,
            results: Vec::new(),
            fault: None,
        }
    }

    pub fn has_room(&self) -> bool {
        !self.halted && self.waiting.len() < LOOKAHEAD + 2 * self.slots.len()
    }

    /// Returns the bytes that the task adds.
    pub fn push(&mut self, task: Task) -> usize {
        if self.halted {
            return 0;
        }
        let bytes = weigh(&task);
        self.bytes += bytes;
        self.waiting.push_back(Pending { task, tries: Tries::default() });
        bytes
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn running(&self) -> u64 {
        self.slots.values().filter(|slot| !slot.queue.is_empty()).count() as u64
    }

    /// Whether it has results or a fault to hand over.
    pub fn has_news(&self) -> bool {
        !self.results.is_empty() || self.fault.is_some()
    }

    pub fn is_idle(&self) -> bool {
        self.bytes == 0 && !self.has_news()
    }

    pub fn is_halted(&self) -> bool {
        self.halted
    }

    /// Whether no event can be about it any more.
    pub fn is_spent(&self) -> bool {
        self.halted && self.is_idle() && self.request.is_none() && self.slots.is_empty()
    }

    pub fn take_results(&mut self) -> Vec<TaskResult> {
        std::mem::take(&mut self.results)
    }

    pub fn take_fault(&mut self) -> Option<(Error, Option<TaskResult>)> {
        self.fault.take()
    }

    pub fn halt(&mut self) {
        self.halted = true;
        self.bytes = 0;
        self.waiting.clear();
        self.slots.values_mut().for_each(|slot| slot.queue.clear());
    }

    pub fn owns(&self, event: &Event) -> bool {
        match event {
            Event::Granted(Grant { request, .. }) | Event::Refused(Refusal { request, .. }) => {
                self.request == Some(*request)
            }
            Event::Outcomes(Outcomes { container, .. })
            | Event::Started(Started { container, .. })
            | Event::Returned(Returned { container, .. })
            | Event::Notice(Notice { container, .. })
            | Event::Ended(Ended { container, .. }) => self.slots.contains_key(container),
            Event::Call(_) => false,
        }
    }

    /// Takes in an event that it [owns](Self::owns).
    pub fn handle(&mut self, event: Event, nodes: &mut Nodes) {
        match event {
            Event::Granted(Grant { container, node, .. }) => {
                self.granted += 1;
                nodes.meet(&node);
                let (phase, queue) = (Phase::Granted, VecDeque::new());
                let slot =
                    Slot { node, phase, queue, taking_back: 0, asked: false, noticed: false };
                self.slots.insert(container, slot);
            }
            Event::Refused(refusal) => self.fail(Error::refused(refusal.error), None),
            Event::Outcomes(Outcomes { container, tasks }) => {
                tasks.into_iter().for_each(|(id, outcome)| self.ran(container, id, outcome, nodes));
            }
            Event::Returned(Returned { container, tasks }) => self.returned(container, &tasks),
            Event::Notice(notice) => self.slot(notice.container).noticed = true,
            Event::Ended(Ended { container, end }) => self.ended(container, end, nodes),
            Event::Started(_) | Event::Call(_) => {}
        }
    }

    fn slot(&mut self, container: Container) -> &mut Slot {
        self.slots.get_mut(&container).expect("the pool owns the container")
    }

    fn ran(&mut self, container: Container, id: u64, outcome: Outcome, nodes: &mut Nodes) {
        let slot = self.slot(container);
        let at = slot.queue.iter().position(|pending| pending.task.name.id == id);
        let Some(mut pending) = at.and_then(|at| slot.queue.remove(at)) else { return };
        let node = slot.node.clone();
        if outcome.failure.as_ref().is_none_or(|failure| failure.cause != Cause::Error) {
            self.pace.observe(outcome.micros);
        }
        match pending.tries.ran(&outcome, self.plan.retries, &node, nodes) {
            Ok(true) => self.waiting.push_front(pending),
            Ok(false) => self.conclude(pending, node, outcome),
            Err(fault) => {
                let (name, attempts) = (pending.task.name, pending.tries.attempts());
                self.fail(fault, Some(TaskResult { name, attempts, node, outcome }));
            }
        }
    }

    fn returned(&mut self, container: Container, ids: &[u64]) {
        let slot = self.slot(container);
        slot.taking_back = slot.taking_back.saturating_sub(1);
        slot.asked &= ids.is_empty();
        // Tasks may have been queued since the node gave these up, so they need not be last.
        let ids: TaskSet = ids.iter().copied().collect();
        let queue = std::mem::take(&mut slot.queue).into_iter();
        let (returned, kept) = queue.partition(|pending| ids.contains(pending.task.name.id));
        slot.queue = kept;
        self.requeue(returned);
    }

    fn ended(&mut self, container: Container, end: End, nodes: &mut Nodes) {
        let Some(Slot { node, mut queue, .. }) = self.slots.remove(&container) else { return };
        let Some(mut running) = queue.pop_front() else { return };
        if end.is_crash() {
            self.pace.suspect(queue.len() + 1);
        }
        self.requeue(queue);
        match running.tries.ended(end, &node, nodes) {
            Some(outcome) => self.conclude(running, node, outcome),
            None => self.waiting.push_front(running),
        }
    }

    /// Puts tasks first in line, since a client that prints in order waits for them.
    fn requeue(&mut self, tasks: VecDeque<Pending>) {
        tasks.into_iter().rev().for_each(|pending| self.waiting.push_front(pending));
    }

    fn conclude(&mut self, pending: Pending, node: String, outcome: Outcome) {
        self.bytes -= weigh(&pending.task);
        let (failed, attempts) = (outcome.failure.is_some(), pending.tries.attempts());
        self.results.push(TaskResult { name: pending.task.name, attempts, node, outcome });
        self.failed += u64::from(failed);
        if failed && self.plan.max_fails.is_some_and(|most| self.failed >= most) {
            self.halt();
        }
    }

    fn fail(&mut self, fault: Error, result: Option<TaskResult>) {
        if !self.halted {
            self.fault = Some((fault, result));
        }
        self.halt();
    }
}

/// Roughly what a task takes up while it is in the pool.
fn weigh(Task { name, invocation }: &Task) -> usize {
    size_of::<Pending>() + name.item.len() + invocation.weight()
}
