//! How many tasks to queue on one container.

/// A container holds about this much work, which hides the trip to the master and back. A task
/// that is longer than this is never queued behind another.
const HORIZON_MICROS: u64 = 50_000;
const DEEPEST: u64 = 2048;

#[derive(Default)]
pub struct Pace {
    finished: u64,
    /// A moving average of the tasks' wall time.
    micros: u64,
    /// For so many more outcomes, tasks go one at a time.
    caution: usize,
}

impl Pace {
    pub fn observe(&mut self, micros: u64) {
        self.finished += 1;
        let window = self.finished.min(8);
        self.micros = (self.micros.saturating_mul(window - 1).saturating_add(micros)) / window;
        self.caution = self.caution.saturating_sub(1);
    }

    /// These many tasks were in a container that crashed. Running them singly shows which of
    /// them, if any, is the cause.
    pub fn suspect(&mut self, tasks: usize) {
        self.caution += tasks;
    }

    pub fn depth(&self) -> usize {
        // A few short tasks say little about the rest.
        let trusted = if self.caution > 0 { 1 } else { (4 * self.finished).clamp(1, DEEPEST) };
        (HORIZON_MICROS / self.micros.max(1)).clamp(1, trusted) as usize
    }
}
