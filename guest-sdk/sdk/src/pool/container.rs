//! One of a pool's containers, and the tasks that have been sent to it.

use std::{collections::VecDeque, mem::take, time::Duration};

use super::outbox::OrderOutbox;
use super::task::{PooledTask, shrink};
use crate::TaskSet;
use crate::api::{Command, Container};

pub struct PoolContainer {
    id: Container,
    pub node: String,
    /// The manager has asked for the container back.
    pub has_notice: bool,
    is_reusable: bool,
    state: PoolContainerState,
    /// The tasks that have no outcome yet. The first is assumed to be running.
    queue: VecDeque<PooledTask>,
    /// When the first task in the queue became the first.
    running_since: Duration,
    unanswered_take_backs: u32,
    /// A take-back was sent, and since then no task has come back or been added. Once it is
    /// answered, all the queued tasks have started and their results are still being stored.
    has_nothing_to_return: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum PoolContainerState {
    /// The container has not been sent its template.
    Granted,
    Started,
    /// The container takes no more tasks, and ends once it has run those that it has.
    Closed,
    Released,
}

impl PoolContainer {
    pub fn new(id: Container, node: String, is_reusable: bool) -> Self {
        Self {
            id,
            node,
            has_notice: false,
            is_reusable,
            state: PoolContainerState::Granted,
            queue: VecDeque::new(),
            running_since: Duration::ZERO,
            unanswered_take_backs: 0,
            has_nothing_to_return: false,
        }
    }

    pub fn accepts_tasks(&self) -> bool {
        matches!(self.state, PoolContainerState::Granted | PoolContainerState::Started)
    }

    pub fn is_idle(&self) -> bool {
        self.accepts_tasks() && self.queue.is_empty()
    }

    /// Whether the container counts against its plan's `max_running`.
    pub fn is_in_use(&self) -> bool {
        self.accepts_tasks() || !self.queue.is_empty()
    }

    pub fn queued(&self) -> usize {
        self.queue.len()
    }

    /// Counts the queued tasks that could still be taken back.
    pub fn unstarted(&self) -> usize {
        if self.has_nothing_to_return && !self.is_returning_tasks() {
            return 0;
        }
        self.queue.len().saturating_sub(1)
    }

    pub fn is_returning_tasks(&self) -> bool {
        self.unanswered_take_backs > 0
    }

    pub fn running_task(&self) -> Option<&PooledTask> {
        self.queue.front()
    }

    pub fn running_task_mut(&mut self) -> Option<&mut PooledTask> {
        self.queue.front_mut()
    }

    pub fn running_since(&self) -> Duration {
        self.running_since
    }

    /// Queues tasks, and starts the container if these are its first.
    pub fn run(
        &mut self,
        tasks: impl IntoIterator<Item = PooledTask>,
        now: Duration,
        outbox: &mut OrderOutbox,
    ) {
        if self.state == PoolContainerState::Granted {
            outbox.start(self.id);
            self.state = PoolContainerState::Started;
        }
        let earlier = self.queue.len();
        if earlier == 0 {
            self.running_since = now;
        }
        self.queue.extend(tasks);
        let tasks = self.queue.range(earlier..).map(|pooled| pooled.task.clone());
        outbox.command(self.id, Command::Run(tasks.collect()));
        self.has_nothing_to_return = false;
        if !self.is_reusable {
            self.close(outbox);
        }
    }

    pub fn take_back(&mut self, tasks: usize, outbox: &mut OrderOutbox) {
        self.unanswered_take_backs += 1;
        self.has_nothing_to_return = true;
        outbox.command(self.id, Command::TakeBack(tasks as u64));
    }

    /// Lets the container end once it has run the tasks that it has.
    pub fn close(&mut self, outbox: &mut OrderOutbox) {
        match self.state {
            PoolContainerState::Granted => drop(self.release(outbox)),
            PoolContainerState::Started => {
                outbox.command(self.id, Command::Close);
                self.state = PoolContainerState::Closed;
            }
            PoolContainerState::Closed | PoolContainerState::Released => {}
        }
    }

    /// Ends the container at once, and returns the tasks that it had.
    pub fn release(&mut self, outbox: &mut OrderOutbox) -> VecDeque<PooledTask> {
        if self.state != PoolContainerState::Released {
            outbox.release(self.id);
            self.state = PoolContainerState::Released;
        }
        take(&mut self.queue)
    }

    /// Removes the task whose outcome has come, and returns it with how long it was seen to run.
    pub fn take_finished(&mut self, id: u64, now: Duration) -> Option<(PooledTask, Duration)> {
        let position = self.queue.iter().position(|pooled| pooled.task.name.id == id)?;
        let started = std::mem::replace(&mut self.running_since, now);
        Some((self.queue.remove(position)?, now.saturating_sub(started)))
    }

    /// Removes the tasks that the node gave up in answer to a take-back.
    pub fn take_returned(&mut self, ids: &[u64]) -> VecDeque<PooledTask> {
        self.unanswered_take_backs = self.unanswered_take_backs.saturating_sub(1);
        self.has_nothing_to_return &= ids.is_empty();
        // More tasks may have been queued since the node gave these up, so these need not be last.
        let ids: TaskSet = ids.iter().copied().collect();
        let queue = take(&mut self.queue).into_iter();
        let (returned, kept) = queue.partition(|pooled| ids.contains(pooled.task.name.id));
        self.queue = kept;
        returned
    }

    pub fn into_node_and_queue(self) -> (String, VecDeque<PooledTask>) {
        (self.node, self.queue)
    }

    pub fn shrink(&mut self) {
        shrink(&mut self.queue);
    }
}
