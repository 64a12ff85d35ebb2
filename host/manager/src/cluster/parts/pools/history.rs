//! How a pool has fared under this manager, and so how soon it may start another node.

use std::time::Duration;

use creel_model::{PoolError, Time};

const FIRST_PAUSE: Duration = Duration::from_secs(2);
const LONGEST_PAUSE: Duration = Duration::from_secs(10 * 60);

/// The pause after so many failures in a row. It doubles with each.
pub fn pause_after(failures: u32) -> Duration {
    FIRST_PAUSE.saturating_mul(2_u32.saturating_pow(failures.saturating_sub(1))).min(LONGEST_PAUSE)
}

/// What went wrong with one node.
#[derive(Clone, Debug, PartialEq)]
pub struct PoolFailure {
    pub cause: String,
    /// What a command printed. It may speak of accounts or keys, so only administrators see it.
    pub output: String,
}

impl From<String> for PoolFailure {
    fn from(cause: String) -> Self {
        Self { cause, output: String::new() }
    }
}

#[derive(Default)]
pub struct PoolHistory {
    pub failures: u64,
    last_failure: Option<(Time, PoolFailure)>,
    /// How many tries in a row have yielded no working node, and when the last of them failed.
    streak: Option<(u32, Time)>,
    /// How many nodes the last plan wanted.
    pub last_wanted: u32,
}

impl PoolHistory {
    pub fn note_failure(&mut self, failure: PoolFailure, now: Time) {
        self.failures += 1;
        self.last_failure = Some((now, failure));
    }

    /// Lengthens the pause for a start that came to nothing. Starts that were already under way at
    /// the last failure are part of the same try.
    pub fn note_failed_start(&mut self, asked: Time, now: Time) {
        self.streak = match self.streak {
            Some((count, last)) if asked > last => Some((count + 1, now)),
            Some(same_try) => Some(same_try),
            None => Some((1, now)),
        };
    }

    pub fn end_pause(&mut self) {
        self.streak = None;
    }

    pub fn retry_at(&self) -> Option<Time> {
        self.streak.map(|(count, last)| last + pause_after(count))
    }

    pub fn last_error(&self, shows_output: bool) -> Option<PoolError> {
        let (at, PoolFailure { cause, output }) = self.last_failure.as_ref()?;
        let message = match shows_output && !output.is_empty() {
            true => format!("{cause}: {output}"),
            false => cause.clone(),
        };
        Some(PoolError { at: *at, message })
    }
}
