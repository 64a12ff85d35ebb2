//! Reading what earlier attempts left in the journal.

use std::{collections::BTreeMap, ops::Range, rc::Rc};

use crate::{Cluster, Result, api::Entry, past};

/// Earlier attempts' entries, oldest first, read a batch at a time. The notes that the SDK writes
/// for itself are left out.
pub struct Replay {
    cluster: Rc<dyn Cluster>,
    batches: Range<u64>,
    entries: std::vec::IntoIter<Entry>,
}

impl Replay {
    pub(crate) fn new(cluster: Rc<dyn Cluster>, batches: Range<u64>) -> Self {
        Self { cluster, batches, entries: Vec::new().into_iter() }
    }
}

impl Iterator for Replay {
    type Item = Result<Entry>;

    fn next(&mut self) -> Option<Result<Entry>> {
        while self.entries.len() == 0 {
            match self.cluster.read_journal(self.batches.next()?) {
                Ok(mut entries) => {
                    entries.retain(|entry| !past::is_own_note(entry));
                    self.entries = entries.into_iter();
                }
                Err(error) => return Some(Err(error)),
            }
        }
        self.entries.next().map(Ok)
    }
}

/// A set of task ids, which takes about two bits for each where they are dense.
#[derive(Default)]
pub struct TaskSet(BTreeMap<u64, u64>);

impl TaskSet {
    /// Returns whether `id` is new.
    pub fn insert(&mut self, id: u64) -> bool {
        let new = !self.contains(id);
        *self.0.entry(id / 64).or_default() |= 1 << (id % 64);
        new
    }

    pub fn contains(&self, id: u64) -> bool {
        self.0.get(&(id / 64)).is_some_and(|word| word >> (id % 64) & 1 == 1)
    }
}

impl FromIterator<u64> for TaskSet {
    fn from_iter<I: IntoIterator<Item = u64>>(ids: I) -> Self {
        let mut set = Self::default();
        for id in ids {
            set.insert(id);
        }
        set
    }
}
