//! Fails a task that wrote a path which another task, in no order with it, has written already.
//!
//! This is decided before the result is journalled, so every reader of the journal agrees on it.

use creel_clashes::{Clash, ClashDetector, EntryKind, StepOrder, Writer};
use creel_sdk::api::{Cause, Failure, FolderEntry, Step, TaskResult};
use creel_sdk::{Cluster, Result};

use crate::{COULD_NOT, outputs::each_entry};

/// Starts the message of a task that failed for a clash.
const CLASH: &str = "it and task ";

pub struct Clashes {
    detector: ClashDetector,
    /// By step: its name, if any other task could write what one of its tasks does.
    contested: Vec<Option<String>>,
}

impl Clashes {
    pub fn new(steps: &[Step], order: StepOrder) -> Self {
        let contested = steps
            .iter()
            .enumerate()
            .map(|(at, step)| (step.tasks > 1 || !order.runs_alone(at)).then(|| step.name.clone()));
        Self { contested: contested.collect(), detector: ClashDetector::new(order) }
    }

    /// Records what a task of `step` wrote, or else makes its result a failure.
    pub fn judge(
        &mut self,
        cluster: &dyn Cluster,
        step: usize,
        result: &mut TaskResult,
    ) -> Result<()> {
        let TaskResult { name, outcome, .. } = result;
        if outcome.failure.is_some() || self.contested[step].is_none() {
            return Ok(());
        }
        let (writer, mut found) = (Writer { step, index: name.index }, None);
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
        let (whose, help) = match &self.contested[other.step] {
            Some(name) if other.step != step => (
                format!(" of step {name}"),
                "give them different paths, or put one `after` the other",
            ),
            _ => (String::new(), "have each task name its files after its item"),
        };
        let message = format!(
            "{CLASH}{}{whose} both wrote {path}; task {0} ended first, and its file stands\nhelp: {help}",
            other.index
        );
        outcome.exit_code = COULD_NOT;
        outcome.failure = Some(Failure { cause: Cause::Error, message });
        Ok(())
    }
}

pub fn is_clash(failure: &Failure) -> bool {
    failure.cause == Cause::Error && failure.message.starts_with(CLASH)
}

fn kind(entry: &FolderEntry) -> EntryKind {
    if entry.content.is_some() { EntryKind::File } else { EntryKind::Folder }
}
