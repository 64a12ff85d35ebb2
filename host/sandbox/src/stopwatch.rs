//! The clock that `--timeout` is measured by. It stands still while a task is held up by Creel.

use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

/// How often a timeout that is nearly due looks at a clock that stands still.
const STOPPED_POLL: Duration = Duration::from_millis(100);

pub struct Stopwatch(Mutex<StopwatchState>);

struct StopwatchState {
    /// The time that the clock had counted at `since`.
    counted: Duration,
    since: Instant,
    pauses: u32,
}

impl StopwatchState {
    fn elapsed(&self) -> Duration {
        self.counted + if self.pauses == 0 { self.since.elapsed() } else { Duration::ZERO }
    }
}

impl Default for Stopwatch {
    fn default() -> Self {
        Self(Mutex::new(StopwatchState {
            counted: Duration::ZERO,
            since: Instant::now(),
            pauses: 0,
        }))
    }
}

impl Stopwatch {
    pub fn elapsed(&self) -> Duration {
        self.0.lock().elapsed()
    }

    pub fn is_stopped(&self) -> bool {
        self.0.lock().pauses > 0
    }

    /// Stops the clock until the result is dropped.
    pub fn pause(&self) -> StopwatchPause<'_> {
        self.add_pauses(1);
        StopwatchPause(self)
    }

    /// Stops the clock while `wait` runs.
    pub async fn excluding<T>(&self, wait: impl Future<Output = T>) -> T {
        let _pause = self.pause();
        wait.await
    }

    /// Adds pauses, or removes them if `by` is negative. The clock runs while there are none.
    pub fn add_pauses(&self, by: i32) {
        let mut state = self.0.lock();
        let pauses = state.pauses.saturating_add_signed(by);
        *state = StopwatchState { counted: state.elapsed(), since: Instant::now(), pauses };
    }

    /// Completes once the clock has counted `timeout` from now. A timer is only registered when this
    /// is polled, which for a short task it never is.
    pub fn expiry(&self, timeout: Option<Duration>) -> impl Future<Output = ()> {
        let deadline = timeout.and_then(|timeout| self.elapsed().checked_add(timeout));
        async move {
            let Some(deadline) = deadline else { return std::future::pending().await };
            while let Some(left) = deadline.checked_sub(self.elapsed()).filter(|it| !it.is_zero()) {
                sleep(if self.is_stopped() { left.max(STOPPED_POLL) } else { left }).await;
            }
        }
    }
}

pub struct StopwatchPause<'a>(&'a Stopwatch);

impl Drop for StopwatchPause<'_> {
    fn drop(&mut self) {
        self.0.add_pauses(-1);
    }
}
