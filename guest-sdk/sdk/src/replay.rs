//! Reading what earlier attempts left in the journal.

use std::{ops::Range, rc::Rc};

use crate::{Cluster, Result, api::Entry, history};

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
                    entries.retain(|entry| !history::is_fingerprint_note(entry));
                    self.entries = entries.into_iter();
                }
                Err(error) => return Some(Err(error)),
            }
        }
        self.entries.next().map(Ok)
    }
}
