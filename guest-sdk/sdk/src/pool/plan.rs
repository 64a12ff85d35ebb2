//! The settings of a pool.

use crate::api::{Cause, Content, KeptId, Need, Step, Template};
use crate::weight;

/// How a pool runs its tasks.
#[derive(Clone, Debug, PartialEq)]
pub struct Plan {
    pub template: Template,
    pub need: Need,
    /// How many times a task that fails runs again. Lost containers do not count.
    pub retries: u32,
    /// The pool halts once this many tasks have failed.
    pub max_fails: Option<u64>,
    pub max_running: Option<u64>,
    /// Whether a container may run more than one task.
    pub reuse: bool,
    /// Whether a straggler gets a second run, best on another node, once no other task is waiting.
    /// A straggler has run for twice as long as the median task, and two seconds more.
    pub speculate: bool,
    /// The kept outputs, by node, for each task whose feed is a merge that names none. The pool
    /// adds them as it sends the task, so a long list is held once and not once for each task.
    /// If there are any, a task that fails with [`Cause::Lost`] is not retried.
    pub merge_outputs: Vec<(String, Vec<KeptId>)>,
}

impl Plan {
    /// The plan that runs a step as it was submitted.
    pub fn of(step: &Step) -> Self {
        Self {
            template: step.template.clone(),
            need: Need { resources: step.resources, priority: 0, locality: None },
            retries: step.retries,
            max_fails: step.max_fails,
            max_running: step.max_running,
            reuse: true,
            speculate: false,
            merge_outputs: Vec::new(),
        }
    }

    /// How many retries a task has if it fails with `cause`.
    pub(crate) fn retries_for(&self, cause: Option<Cause>) -> u32 {
        // A retry would merge the plan's outputs again, and only the master can replace those.
        let needs_new_plan = cause == Some(Cause::Lost) && !self.merge_outputs.is_empty();
        if needs_new_plan { 0 } else { self.retries }
    }

    pub(crate) fn has_no_program(&self) -> bool {
        matches!(&self.template.program.code, Content::Inline(code) if code.is_empty())
    }

    pub(crate) fn weight(&self) -> usize {
        let places = self.need.locality.iter().flat_map(|it| it.nodes.iter().chain(&it.racks));
        self.template.weight() + weight::of_strings(places) + weight::of_kept(&self.merge_outputs)
    }
}
