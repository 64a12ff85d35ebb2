//! Matches the results that earlier attempts' fan-outs left to the tasks that this one asks for.
//!
//! A restarted master may list its tasks in another order, as it does if it walks a `HashMap`. So
//! each result is journalled after a note with its task's fingerprint, and is replayed only for a
//! task with the same one. Each result is replayed once, so equal tasks still each have their own.

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};

use crate::api::{Entry, TaskResult};
use crate::{Cluster, Result, TaskSet};

/// Each of the SDK's own notes is this tag, and then some tasks' ids and fingerprints,
/// little-endian.
const NOTE_TAG: &[u8] = b"\0creel-sdk fan-out\0";
const ID_BYTES: usize = size_of::<u64>();
const RECORD_BYTES: usize = ID_BYTES + size_of::<TaskFingerprint>();

/// A task's id has its number within its fan-out in this many low bits, and the fan-out's above
/// them.
pub const POSITION_BITS: u32 = 40;

/// 96 bits of a hash of all that a task was asked to do. Every attempt runs the same program, so
/// the standard hasher gives the same answer in each.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct TaskFingerprint([u8; 12]);

impl TaskFingerprint {
    pub fn of(task: &impl Hash) -> Self {
        let mut hasher = DefaultHasher::new();
        task.hash(&mut hasher);
        let low = hasher.finish();
        hasher.write_u8(0);
        let bytes = (u128::from(hasher.finish()) << 64 | u128::from(low)).to_le_bytes();
        Self(std::array::from_fn(|at| bytes[at]))
    }
}

/// A fan-out's task that has no result yet.
pub struct UnfinishedTask {
    pub fingerprint: TaskFingerprint,
    /// The task's position in its fan-out, from 0.
    pub position: u64,
}

/// The note that must come before `results` in the journal, if any of them is a fan-out's.
pub fn fingerprint_note(
    tasks: &BTreeMap<u64, UnfinishedTask>,
    results: &[TaskResult],
) -> Option<Entry> {
    let mut bytes = Vec::new();
    for id in results.iter().map(|result| result.name.id) {
        if let Some(UnfinishedTask { fingerprint, .. }) = tasks.get(&id) {
            bytes.extend(id.to_le_bytes().into_iter().chain(fingerprint.0));
        }
    }
    (!bytes.is_empty()).then(|| Entry::Note([NOTE_TAG, &bytes].concat()))
}

pub fn is_fingerprint_note(entry: &Entry) -> bool {
    matches!(entry, Entry::Note(bytes) if bytes.starts_with(NOTE_TAG))
}

fn read_note(bytes: &[u8]) -> impl Iterator<Item = (u64, TaskFingerprint)> {
    let (records, _) = bytes.strip_prefix(NOTE_TAG).unwrap_or_default().as_chunks::<RECORD_BYTES>();
    records.iter().map(|record| {
        let id = u64::from_le_bytes(std::array::from_fn(|at| record[at]));
        (id, TaskFingerprint(std::array::from_fn(|at| record[ID_BYTES + at])))
    })
}

/// Where a result is in the journal.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct JournalPosition {
    pub batch: u32,
    pub entry: u32,
}

/// The results that earlier attempts' fan-outs left in the journal.
#[derive(Default)]
pub struct FanOutHistory {
    /// The list is sorted, so equal tasks' results are together, oldest first.
    results: Vec<(TaskFingerprint, JournalPosition)>,
    /// For the first of each run of equal fingerprints in `results`, how many have been taken.
    taken: Vec<u32>,
    /// The ids of all the results.
    pub ids: TaskSet,
    /// For each fan-out's number, the count of earlier tasks from which its indexes went on.
    pub index_offsets: BTreeMap<u64, u64>,
}

impl FanOutHistory {
    pub fn read(cluster: &dyn Cluster, batches: u64) -> Result<Self> {
        let mut history = Self::default();
        let mut noted = BTreeMap::new();
        for batch in 0..batches {
            for (entry, read) in (0..).zip(cluster.read_journal(batch)?) {
                let name = match read {
                    Entry::Task(result) => result.name,
                    Entry::Note(bytes) => {
                        noted.extend(read_note(&bytes));
                        continue;
                    }
                };
                history.ids.insert(name.id);
                if let Some(fingerprint) = noted.remove(&name.id) {
                    history
                        .results
                        .push((fingerprint, JournalPosition { batch: batch as u32, entry }));
                    let count = name.id % (1 << POSITION_BITS) + 1;
                    history
                        .index_offsets
                        .insert(name.id >> POSITION_BITS, name.index.saturating_sub(count));
                }
            }
        }
        history.results.sort_unstable();
        history.taken = vec![0; history.results.len()];
        Ok(history)
    }

    /// Takes the oldest result with this fingerprint that has not been taken yet.
    pub fn take(&mut self, fingerprint: TaskFingerprint) -> Option<JournalPosition> {
        let first = self.results.partition_point(|(other, _)| *other < fingerprint);
        let taken = self.taken.get_mut(first)?;
        let next = self.results.get(first + *taken as usize);
        let (_, position) = next.filter(|(other, _)| *other == fingerprint)?;
        *taken += 1;
        Some(*position)
    }
}
