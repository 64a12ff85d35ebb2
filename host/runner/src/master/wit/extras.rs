//! Carries past the master what `wit/` has no place for.
//!
//! Records in `wit/` can gain no field. So a task loses some of its settings on its way into the
//! master, and an outcome loses the mark that it was reused. This module puts each back, by the
//! task's id, as it comes out again. The mark is only for display: a master may journal any outcome.

use std::collections::VecDeque;

use creel_model::journal::Entry;
use creel_model::{Job, Outcome, Result, StepRole, Task, TaskExtras, codec};
use rustc_hash::FxHashSet;

use super::MasterContext;

/// This is twice as many pages as the built-in master takes tasks from at once.
const KEPT_PAGES: usize = 16;
/// A master that never journals its results cannot make the set of reused tasks larger than this.
const UNRECORDED_REUSES: usize = 1 << 20;

pub struct Extras {
    first_ids: Vec<u64>,
    /// The pages that were read last, newest first: the id of the first task, and each task's extras.
    pages: VecDeque<(u64, Vec<Option<Box<TaskExtras>>>)>,
    /// The tasks whose last outcome was a stored result, until they are journalled.
    reused: FxHashSet<u64>,
}

impl Extras {
    pub fn new(job: &Job) -> Self {
        Self { first_ids: job.first_ids(), pages: VecDeque::new(), reused: FxHashSet::default() }
    }

    pub fn note_outcomes(&mut self, outcomes: &[(u64, Outcome)]) {
        for (id, outcome) in outcomes {
            if outcome.cached && self.reused.len() < UNRECORDED_REUSES {
                self.reused.insert(*id);
            } else if !self.reused.is_empty() {
                self.reused.remove(id);
            }
        }
    }

    pub fn mark_reused(&mut self, entries: &mut [Entry]) {
        for entry in entries {
            if let Entry::Task(result) = entry
                && !self.reused.is_empty()
            {
                result.outcome.cached = self.reused.remove(&result.name.id);
            }
        }
    }
}

impl MasterContext {
    /// Returns the position of a task's step. Every task of a user's own master is in the one step.
    fn step_of(&self, id: u64) -> usize {
        (0..self.job.steps.len()).find(|position| self.is_in_step(id, *position)).unwrap_or(0)
    }

    fn is_in_step(&self, id: u64, position: usize) -> bool {
        let step = self.job.steps.get(position).zip(self.extras.first_ids.get(position));
        step.is_some_and(|(step, first)| id.wrapping_sub(*first) < step.tasks)
    }

    /// Gives tasks that the master sends their step's mode, and the extras that a container needs.
    pub(super) async fn restore_extras(&mut self, tasks: &mut [Task]) -> Result<()> {
        let mut position = 0;
        for Task { name, invocation } in tasks {
            if !self.is_in_step(name.id, position) {
                position = self.step_of(name.id);
            }
            let Some(step) = self.job.steps.get(position) else { break };
            invocation.mode = step.template.invocation.mode;
            if step.has_own_programs() || self.job.role(position) == StepRole::Maps {
                let TaskExtras { program, files, .. } = Box::pin(self.extras_of(name.id)).await?;
                invocation.set_extras(TaskExtras { program, files, ..TaskExtras::default() });
            }
        }
        Ok(())
    }

    pub(super) async fn extras_of(&mut self, id: u64) -> Result<TaskExtras> {
        let find = |(first, page): &(u64, Vec<Option<Box<TaskExtras>>>)| {
            let extras = page.get(usize::try_from(id.checked_sub(*first)?).ok()?)?;
            Some(extras.as_deref().cloned().unwrap_or_default())
        };
        if let Some(extras) = self.extras.pages.iter().find_map(find) {
            return Ok(extras);
        }
        let position = self.step_of(id);
        let first_id = self.extras.first_ids[position];
        let Some((page, skipped)) = self.job.steps[position].page_of(id.wrapping_sub(first_id))
        else {
            return Ok(TaskExtras::default());
        };
        let tasks: Vec<Task> = codec::unpack(&self.fetch_page(page).await?)?;
        let extras = tasks.into_iter().map(|task| task.invocation.extras).collect();
        self.extras.pages.truncate(KEPT_PAGES - 1);
        self.extras.pages.push_front((first_id + skipped, extras));
        Ok(find(&self.extras.pages[0]).unwrap_or_default())
    }
}
