//! Decides how many tasks to queue on one container.

/// A container holds about this much work, which hides the round trip to the master. A task that
/// takes longer than this is never queued behind another.
const QUEUED_MICROS: u64 = 50_000;
const MAX_DEPTH: u64 = 2048;

#[derive(Default)]
pub struct QueueDepth {
    finished: u64,
    /// A moving average of the tasks' wall time.
    mean_micros: u64,
    /// Tasks are sent one at a time until this many more have finished.
    single_runs_left: usize,
}

impl QueueDepth {
    pub fn record_outcome(&mut self, micros: u64) {
        self.finished += 1;
        let window = self.finished.min(8);
        let total = self.mean_micros.saturating_mul(window - 1).saturating_add(micros);
        self.mean_micros = total / window;
        self.single_runs_left = self.single_runs_left.saturating_sub(1);
    }

    /// Records that a container crashed while it held this many tasks. Running them one at a time
    /// shows which of them, if any, is the cause.
    pub fn record_crash(&mut self, tasks: usize) {
        self.single_runs_left += tasks;
    }

    pub fn get(&self) -> usize {
        if self.single_runs_left > 0 {
            return 1;
        }
        // The depth grows gradually, because a few short tasks say little about the rest.
        let most = (4 * self.finished).clamp(1, MAX_DEPTH);
        (QUEUED_MICROS / self.mean_micros.max(1)).clamp(1, most) as usize
    }
}
