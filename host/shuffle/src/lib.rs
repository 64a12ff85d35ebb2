//! Partitions, sorts, spills and merges lines, within a memory budget and a disk quota.
//!
//! A [`Sorter`] turns lines into a [`Run`]: a file with a sorted segment for each partition. A
//! [`RunSet`] turns any number of runs back into sorted lines. A line's key is what comes before its
//! first tab. Lines are in the order of their bytes, except that a tab comes before every other
//! byte, which is what keeps the lines of one key together. A [`creel_model::LineOrder`] can put the
//! keys' numbers before that, and can reverse it all. Runs do not record their order, so whoever
//! merges them must name the one that they were sorted in.
//!
//! This crate knows nothing of sandboxes, tasks or the network.

mod buffer;
mod entry;
mod merge;
mod numeric;
mod order;
mod prefetch;
mod run;
mod run_set;
mod sample;
mod scratch;
mod sort;
mod sorter;
#[cfg(test)]
mod tests;

use std::{io, path::PathBuf, sync::Arc};

use futures::future::BoxFuture;

pub use self::{merge::Merge, order::Partitioner, run::Run, run_set::RunSet, sample::Sampler};
pub use self::{scratch::Scratch, sorter::Sorter};

/// How much is read, written or handed over at a time.
const CHUNK: usize = 64 << 10;

/// The task on whose behalf lines are sorted: it limits the disk and shares out the CPU.
pub trait Accounting: Send + Sync {
    /// Charges for bytes that are about to be written to disk, or refuses them.
    fn charge(&self, bytes: u64) -> io::Result<()>;
    fn refund(&self, bytes: u64);
    /// Called every few milliseconds of work, so that other tasks get their turn.
    fn pace(&self) -> BoxFuture<'static, ()>;
}

/// What one sorter or pile may use.
#[derive(Clone)]
pub struct SortBudget {
    /// The memory budget in bytes, on top of about a mebibyte of fixed buffers.
    pub memory: usize,
    /// The folder for scratch files.
    pub folder: PathBuf,
    pub account: Arc<dyn Accounting>,
}

impl SortBudget {
    /// The longest line that fits the budget. Sorting holds a line twice, and merging holds at
    /// least two lines.
    fn longest_line(&self) -> usize {
        (self.memory / 2).min(1 << 30)
    }
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("a line is longer than {limit} bytes")]
    LongLine { limit: usize },
    /// A run's file is damaged. This is the label that it was [opened](Run::open) with.
    #[error("a sorted file is damaged")]
    Damaged(Option<u64>),
    #[error(transparent)]
    Io(#[from] io::Error),
}

pub type Result<T, E = Error> = std::result::Result<T, E>;
