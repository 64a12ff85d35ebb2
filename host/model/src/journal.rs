//! An application's append-only log of results.

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::index::BatchSummary;
use crate::{Content, NodeName, Outcome, Result, TaskName, codec};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Entry {
    /// The result of a task's last run. A master writes one for each task.
    Task(TaskResult),
    /// A master's own record, opaque to Creel.
    Note(Bytes),
    /// How an attempt's first container ended. A plain program's result is the last of these.
    Attempt { number: u32, node: NodeName, outcome: Outcome },
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TaskResult {
    pub name: TaskName,
    /// How many times it was started.
    pub attempts: u32,
    pub node: NodeName,
    pub outcome: Outcome,
}

/// Entries that are appended together. A journal's offsets count batches.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Batch {
    /// A [packed](codec::pack) page of [`Entry`].
    pub page: Content,
    pub tally: Tally,
    pub summary: Option<BatchSummary>,
}

/// The task results in a batch, so that the manager can count them without unpacking it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Tally {
    pub succeeded: u64,
    pub failed: u64,
    pub fuel: u64,
}

impl Tally {
    pub fn of(entries: &[Entry]) -> Self {
        let mut tally = Self::default();
        for entry in entries {
            if let Entry::Task(TaskResult { outcome, .. }) = entry {
                let failed = u64::from(outcome.failure.is_some());
                let fuel = if outcome.cached { 0 } else { outcome.fuel };
                tally.add(Self { succeeded: 1 - failed, failed, fuel });
            }
        }
        tally
    }

    pub fn add(&mut self, more: Self) {
        self.succeeded = self.succeeded.saturating_add(more.succeeded);
        self.failed = self.failed.saturating_add(more.failed);
        self.fuel = self.fuel.saturating_add(more.fuel);
    }
}

/// A batch as it is read back.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct StoredBatch {
    pub offset: u64,
    pub page: Content,
    /// `creel retry` came after this batch, so its failures no longer count.
    pub retried: bool,
}

impl StoredBatch {
    /// The entries that still count, given the bytes of [`Self::page`].
    pub fn entries(&self, page: &[u8]) -> Result<Vec<Entry>> {
        let mut entries = codec::unpack(page)?;
        if self.retried {
            entries.retain(|entry| match entry {
                Entry::Task(result) => result.outcome.failure.is_none(),
                Entry::Note(_) => true,
                Entry::Attempt { .. } => false,
            });
        }
        Ok(entries)
    }
}
