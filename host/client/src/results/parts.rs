//! The parts of a MapReduce's result, which are held back until the job has succeeded.

use std::collections::BTreeMap;

use creel_model::{Content, Job, JobKind, Outcome, refusal};

use super::courier::{Courier, Existing};

pub fn part_name(number: u64) -> String {
    format!("part-{number:05}")
}

/// By position in the last step.
#[derive(Default)]
pub struct Parts(BTreeMap<u64, Content>);

impl Parts {
    /// Takes a task's standard output, which is a part if it is of the last step. What it said on
    /// standard error is left for `creel logs`, unless it failed.
    pub fn take(&mut self, job: &Job, (step, position): (usize, u64), outcome: &mut Outcome) {
        let stdout = std::mem::take(&mut outcome.stdout);
        if outcome.failure.is_none() {
            outcome.stderr = Content::default();
            self.0.extend((step + 1 == job.steps.len()).then_some((position, stdout)));
        }
    }

    pub async fn deliver(self, job: &Job, courier: &mut Courier<'_>) {
        let folder = job.steps.last().and_then(|last| last.delivery.stdout.as_ref());
        let Some(folder) = folder.filter(|_| job.kind == JobKind::MapReduce) else { return };
        // With no input and no reducers there was no task.
        let parts = if self.0.is_empty() { [(1, Content::default())].into() } else { self.0 };
        let path = |number| format!("{folder}/{}", part_name(number));
        let stray = path(parts.len() as u64);
        if courier.destination.has(&stray) {
            return courier.note(Err(refusal!(
                Invalid,
                "{stray} is from another job, and would be taken for a part of this one\n\
                 help: remove {folder}, or fetch `--into` another folder"
            )));
        }
        for (position, content) in parts {
            courier.stream(&path(position - 1), &content, None, Existing::Replace).await;
        }
    }
}
