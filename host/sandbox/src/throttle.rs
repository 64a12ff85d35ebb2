//! Holds spending to a rate, whatever it is that is spent.

use std::time::{Duration, Instant};

pub struct Throttle {
    per_second: u64,
    /// How much unused allowance can be saved up.
    burst: Duration,
    /// When all that has been spent will have been earned.
    paid_at: Instant,
}

impl Throttle {
    pub fn per_second(amount: u64, burst: Duration) -> Self {
        Self { per_second: amount.max(1), burst, paid_at: Instant::now() }
    }

    pub fn spend(&mut self, amount: u64) {
        let cost = Duration::from_secs_f64(amount as f64 / self.per_second as f64);
        self.paid_at = self.paid_at.max(Instant::now() - self.burst) + cost;
    }

    /// Whether it has saved up half of what it can, or more.
    pub fn has_savings(&self) -> bool {
        self.paid_at.elapsed() >= self.burst / 2
    }

    /// When spending may go on, unless it may now.
    pub fn closed_until(&self) -> Option<Instant> {
        Some(self.paid_at).filter(|paid_at| *paid_at > Instant::now())
    }
}
