//! Holds all of a task's memories, tables and heap to one limit.

use wasmtime::{ResourceLimiter, Result};

use crate::bounds;

const ELEMENT_BYTES: u64 = size_of::<usize>() as u64;

pub struct MemoryLimit {
    limit: u64,
    /// The bytes in use. Nothing is given back while a task runs, so this is also the task's peak.
    pub used: u64,
    refused: RefusedGrowth,
}

/// What has been refused room to grow. Wasmtime does not say which memory is asking, so each is
/// known by the size that it had.
#[derive(Clone, Copy, PartialEq)]
enum RefusedGrowth {
    Nothing,
    MemoryOf(usize),
    /// A table, or memories of more than one size.
    Several,
}

impl MemoryLimit {
    pub fn new(limit: u64) -> Self {
        Self { limit, used: 0, refused: RefusedGrowth::Nothing }
    }

    /// Whether anything was refused but the GC heap, which now has this size. The heap tries to
    /// double as a matter of routine, and is collected if it may not.
    pub fn refused_other_than(&self, gc_heap: usize) -> bool {
        match self.refused {
            RefusedGrowth::Nothing => false,
            RefusedGrowth::MemoryOf(size) => size == 0 || size != gc_heap,
            RefusedGrowth::Several => true,
        }
    }

    /// `possible` says whether the memory or table could grow that far under any limit.
    fn grow(&mut self, asker: RefusedGrowth, bytes: u64, possible: bool) -> bool {
        let fits = bytes <= self.limit - self.used;
        if !fits && self.refused != asker {
            self.refused =
                if self.refused == RefusedGrowth::Nothing { asker } else { RefusedGrowth::Several };
        }
        if fits && possible {
            self.used += bytes;
        }
        fits && possible
    }
}

impl ResourceLimiter for MemoryLimit {
    fn memory_growing(&mut self, now: usize, wanted: usize, most: Option<usize>) -> Result<bool> {
        let possible = most.is_none_or(|most| wanted <= most);
        Ok(self.grow(RefusedGrowth::MemoryOf(now), wanted.saturating_sub(now) as u64, possible))
    }

    fn table_growing(&mut self, now: usize, wanted: usize, most: Option<usize>) -> Result<bool> {
        let most = most.unwrap_or(usize::MAX).min(bounds::TABLE_ELEMENTS);
        let bytes = (wanted.saturating_sub(now) as u64).saturating_mul(ELEMENT_BYTES);
        Ok(self.grow(RefusedGrowth::Several, bytes, wanted <= most))
    }

    fn instances(&self) -> usize {
        bounds::INSTANCES
    }

    fn tables(&self) -> usize {
        bounds::TABLES
    }

    fn memories(&self) -> usize {
        bounds::MEMORIES
    }
}
