//! A compact set of task ids.

use std::collections::BTreeMap;

/// A set of task ids, which takes about two bits for each where they are dense.
#[derive(Default)]
pub struct TaskSet(BTreeMap<u64, u64>);

impl TaskSet {
    /// Adds `id`, and returns whether it is new.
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
