//! Any number of runs, merged in as many passes as their memory needs.

use std::{cmp::Reverse, sync::Arc};

use creel_model::LineOrder;

use crate::merge::{Merge, memory_for};
use crate::run::{Run, RunWriter};
use crate::{Error, Result, SortBudget};

/// How many runs are read at once. Twice as many may be open.
const FAN_IN: usize = 128;

/// Sorted runs that are to be merged. They all have the same order and number of partitions.
pub struct RunSet {
    room: SortBudget,
    order: LineOrder,
    runs: Vec<Arc<Run>>,
}

impl RunSet {
    pub fn new(room: SortBudget, order: LineOrder) -> Self {
        Self { room, order, runs: Vec::new() }
    }

    pub async fn add(&mut self, run: Run) -> Result<()> {
        let limit = self.room.longest_line();
        if run.longest_line > limit as u64 {
            return Err(Error::LongLine { limit });
        }
        self.runs.push(Arc::new(run));
        if self.runs.len() >= 2 * FAN_IN {
            self.merge_smallest(FAN_IN).await?;
        }
        Ok(())
    }

    /// The lines of every run's first partition.
    pub async fn into_lines(mut self) -> Result<Merge> {
        while let excess @ 1.. = self.runs.len() - self.mergeable() {
            self.merge_smallest(excess + 1).await?;
        }
        Merge::new(&self.runs, 0, self.order)
    }

    /// Merges everything into one run, or returns `None` if there is no run.
    pub(crate) async fn into_run(mut self) -> Result<Option<Run>> {
        while self.runs.len() > 1 {
            self.merge_smallest(FAN_IN).await?;
        }
        Ok(self.runs.pop().and_then(Arc::into_inner))
    }

    /// Puts the smallest runs last, and says how many of them can be read at once.
    fn mergeable(&mut self) -> usize {
        self.runs.sort_by_key(|run| Reverse(run.size));
        let mut memory = 0;
        let fitting = self.runs.iter().rev().take_while(|run| {
            memory += memory_for(run.size, run.longest_line);
            memory <= self.room.memory
        });
        fitting.count().clamp(2, FAN_IN).min(self.runs.len())
    }

    async fn merge_smallest(&mut self, most: usize) -> Result<()> {
        let count = self.mergeable().min(most);
        let sources = self.runs.split_off(self.runs.len() - count);
        let partitions = sources[0].partitions();
        let mut merged = RunWriter::new(&self.room, partitions)?;
        for partition in 0..partitions {
            merged.skip_to(partition)?;
            let (mut merge, mut more) = (Merge::new(&sources, partition, self.order)?, true);
            while more {
                more = merge.copy_some(&mut merged)?;
                self.room.account.pace().await;
            }
        }
        self.runs.push(Arc::new(merged.finish()?));
        Ok(())
    }
}
