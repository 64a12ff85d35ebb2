//! What a task has used so far, for readers on other threads.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// A task may run several programs in turn, and these figures cover them all.
#[derive(Default)]
pub struct UsageMeter {
    fuel: AtomicU64,
    peak_memory: AtomicU64,
}

impl UsageMeter {
    pub fn fuel(&self) -> u64 {
        self.fuel.load(Relaxed)
    }

    pub fn peak_memory(&self) -> u64 {
        self.peak_memory.load(Relaxed)
    }

    /// Only the task's own thread calls this.
    pub(crate) fn record(&self, fuel: u64, memory: u64) {
        self.fuel.store(fuel, Relaxed);
        self.peak_memory.store(memory.max(self.peak_memory()), Relaxed);
    }
}
