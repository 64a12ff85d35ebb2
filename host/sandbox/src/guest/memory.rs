//! Holds all of a task's memories, tables and heap to one limit.

use wasmtime::{ResourceLimiter, Result};

use crate::bounds;

const ELEMENT_BYTES: u64 = size_of::<usize>() as u64;

pub struct MemoryLimit {
    limit: u64,
    /// Nothing is given back while a task runs, so this is also its peak.
    pub used: u64,
    pub refused: bool,
}

impl MemoryLimit {
    pub fn new(limit: u64) -> Self {
        Self { limit, used: 0, refused: false }
    }

    /// `possible` says whether the memory or table could grow that far under any limit.
    fn grow(&mut self, bytes: u64, possible: bool) -> bool {
        let fits = bytes <= self.limit - self.used;
        self.refused |= !fits;
        if fits && possible {
            self.used += bytes;
        }
        fits && possible
    }
}

impl ResourceLimiter for MemoryLimit {
    fn memory_growing(&mut self, now: usize, wanted: usize, most: Option<usize>) -> Result<bool> {
        Ok(self.grow(wanted.saturating_sub(now) as u64, most.is_none_or(|most| wanted <= most)))
    }

    fn table_growing(&mut self, now: usize, wanted: usize, most: Option<usize>) -> Result<bool> {
        let most = most.unwrap_or(usize::MAX).min(bounds::TABLE_ELEMENTS);
        let bytes = (wanted.saturating_sub(now) as u64).saturating_mul(ELEMENT_BYTES);
        Ok(self.grow(bytes, wanted <= most))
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
