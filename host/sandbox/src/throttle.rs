//! Holds the use of something, such as CPU time or bytes, to a rate.
//!
//! The amount is charged after it has been used, and may put the throttle in debt. A rate limiter
//! such as `governor` must know the amount beforehand, which neither a turn on a core nor a read
//! from a socket allows.

use std::time::{Duration, Instant};

pub struct Throttle {
    per_second: u64,
    /// How much unused allowance can be saved up.
    burst: Duration,
    /// The time by which the rate will have paid for all that has been spent.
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

    /// Whether at least half of the burst is saved up.
    pub fn has_savings(&self) -> bool {
        self.paid_at.elapsed() >= self.burst / 2
    }

    /// The time at which spending may go on, or `None` if it may go on at once.
    pub fn closed_until(&self) -> Option<Instant> {
        Some(self.paid_at).filter(|paid_at| *paid_at > Instant::now())
    }
}
