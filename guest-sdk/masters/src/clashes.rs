//! Fails a task that wrote the same path as another task, unless its step follows the other's.
//!
//! This is decided before the result is journalled, so every reader of the journal agrees on it.

use creel_clashes::{Clash, ClashDetector, EntryKind, StepOrder, Writer};
use creel_sdk::api::{Cause, Failure, FolderEntry, Step, TaskResult};
use creel_sdk::{Cluster, Result, steps::StepDetails};

use crate::{exit_code::CREEL_FAILED, outputs::each_entry};

/// The message of a task that failed for a clash starts with this.
const CLASH_PREFIX: &str = "it and task ";

pub struct ClashChecker {
    detector: ClashDetector,
    /// For each step, its name if its tasks could clash with others, and `None` if they cannot.
    checked_steps: Vec<Option<String>>,
}

impl ClashChecker {
    pub fn new(steps: &[Step], details: &[StepDetails], order: StepOrder) -> Self {
        let checked_steps = steps.iter().enumerate().map(|(at, step)| {
            let may_have_several = step.tasks > 1 || details[at].is_late;
            (may_have_several || !order.runs_alone(at)).then(|| step.name.clone())
        });
        Self { checked_steps: checked_steps.collect(), detector: ClashDetector::new(order) }
    }

    /// Records what a task of `step` wrote, or else makes its result a failure.
    pub fn check(
        &mut self,
        cluster: &dyn Cluster,
        step: usize,
        result: &mut TaskResult,
    ) -> Result<()> {
        let TaskResult { name, outcome, .. } = result;
        if outcome.failure.is_some() || self.checked_steps[step].is_none() {
            return Ok(());
        }
        let writer = Writer { step, index: name.index };
        let mut found = None;
        each_entry(cluster, &outcome.outputs, |entry| {
            found = found
                .take()
                .or_else(|| self.detector.check(writer, &entry.path, kind(&entry)).err());
            Ok(())
        })?;
        let Some(Clash { path, other }) = found else {
            return each_entry(cluster, &outcome.outputs, |entry| {
                self.detector.record(writer, &entry.path, kind(&entry));
                Ok(())
            });
        };
        let (whose, help) = match &self.checked_steps[other.step] {
            Some(name) if other.step != step => (
                format!(" of step {name}"),
                "give them different paths, or put one `after` the other",
            ),
            _ => (String::new(), "have each task name its files after its item"),
        };
        let message = format!(
            "{CLASH_PREFIX}{}{whose} both wrote {path}; task {0} ended first, and its file stands\nhelp: {help}",
            other.index
        );
        outcome.exit_code = CREEL_FAILED;
        outcome.failure = Some(Failure { cause: Cause::Error, message });
        Ok(())
    }
}

pub fn is_clash(failure: &Failure) -> bool {
    failure.cause == Cause::Error && failure.message.starts_with(CLASH_PREFIX)
}

fn kind(entry: &FolderEntry) -> EntryKind {
    if entry.content.is_some() { EntryKind::File } else { EntryKind::Folder }
}
