//! The containers that exist, by id. It knows nothing of what they mean.
//!
//! Ids are given out in order and most containers are young, so the latest are kept in that order
//! and found by subtraction. Only those that outlive their time move to a hash table.

use std::{
    collections::VecDeque,
    ops::{Index, IndexMut},
};

use creel_model::ContainerId;
use rustc_hash::FxHashMap;

/// So many of the latest ids are kept in order for each container that exists.
const RECENT_PER_CONTAINER: usize = 2;

pub(crate) struct Ledger<T> {
    /// The id of the first in `recent`.
    start: u64,
    recent: VecDeque<T>,
    /// Which of `recent` still exist. It is kept apart so that asking reads little memory.
    present: VecDeque<bool>,
    older: FxHashMap<ContainerId, T>,
    len: usize,
}

impl<T: Copy> Ledger<T> {
    pub fn starting_at(ContainerId(start): ContainerId) -> Self {
        let (recent, present, older) = Default::default();
        Self { start, recent, present, older, len: 0 }
    }

    /// The id for a new container.
    pub fn next_id(&self) -> ContainerId {
        ContainerId(self.start + self.recent.len() as u64)
    }

    fn recent_index(&self, id: ContainerId) -> Option<usize> {
        let index = usize::try_from(id.0.checked_sub(self.start)?).ok()?;
        self.present.get(index)?.then_some(index)
    }

    pub fn contains(&self, id: ContainerId) -> bool {
        self.recent_index(id).is_some() || self.older.contains_key(&id)
    }

    /// Only for an id that it does not contain.
    pub fn insert(&mut self, id: ContainerId, value: T) {
        self.len += 1;
        if id != self.next_id() {
            self.older.insert(id, value);
            return;
        }
        while self.recent.len() >= RECENT_PER_CONTAINER * self.len {
            if let (Some(oldest), Some(true)) = (self.recent.pop_front(), self.present.pop_front())
            {
                self.older.insert(ContainerId(self.start), oldest);
            }
            self.start += 1;
        }
        self.recent.push_back(value);
        self.present.push_back(true);
    }

    pub fn remove(&mut self, id: ContainerId) -> Option<T> {
        let value = match self.recent_index(id) {
            Some(index) => {
                self.present[index] = false;
                self.recent[index]
            }
            None => self.older.remove(&id)?,
        };
        self.len -= 1;
        Some(value)
    }
}

impl<T: Copy> Index<ContainerId> for Ledger<T> {
    type Output = T;

    fn index(&self, id: ContainerId) -> &T {
        self.recent_index(id).map_or_else(|| &self.older[&id], |index| &self.recent[index])
    }
}

impl<T: Copy> IndexMut<ContainerId> for Ledger<T> {
    fn index_mut(&mut self, id: ContainerId) -> &mut T {
        match self.recent_index(id) {
            Some(index) => &mut self.recent[index],
            None => self.older.get_mut(&id).expect("only containers that exist are changed"),
        }
    }
}
