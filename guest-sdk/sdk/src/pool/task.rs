//! A task while it is in a pool.

use std::collections::VecDeque;

use super::attempts::Attempts;
use crate::api::{Outcome, Task, TaskResult};
use crate::weight;

#[derive(Clone)]
pub struct PooledTask {
    pub task: Task,
    /// The pool's own number for the task, which a straggler shares with its copy. The task's id
    /// would not do, since a master may give two tasks the same one by mistake.
    pub serial: u64,
    /// What the task adds to its pool's memory.
    pub bytes: usize,
    pub attempts: Attempts,
    /// Present while both a straggler and its copy are in the pool.
    pub twin: Option<Twin>,
    /// Whether the task has been copied since it last waited in the backlog. It is not copied
    /// again, or each run's failure could be dropped in favour of a newer copy, without end.
    pub was_copied: bool,
}

/// Which of the two runs of a straggler this is.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Twin {
    Original,
    Copy,
}

impl PooledTask {
    pub fn new(task: Task, serial: u64, bytes: usize) -> Self {
        Self { task, serial, bytes, attempts: Attempts::default(), twin: None, was_copied: false }
    }

    /// Estimates the memory that a task takes up while it is in a pool.
    pub fn weight(Task { name, invocation }: &Task, preferred_nodes: &[String]) -> usize {
        size_of::<Self>()
            + name.item.len()
            + invocation.weight()
            + weight::of_strings(preferred_nodes)
    }

    pub fn into_result(self, node: String, outcome: Outcome) -> TaskResult {
        TaskResult { name: self.task.name, attempts: self.attempts.count(), node, outcome }
    }
}

/// Frees a queue's unused memory once that is most of it, so that a pool's memory follows its
/// tasks.
pub fn shrink<T>(queue: &mut VecDeque<T>) {
    if queue.capacity() > 4 * queue.len() + 8 {
        queue.shrink_to(2 * queue.len());
    }
}
