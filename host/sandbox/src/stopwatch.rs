//! The clock that `--timeout` is measured by. It stands still while a task is held up by Creel.

use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

/// How often a timeout that is nearly due looks at a clock that stands still.
const STOPPED_POLL: Duration = Duration::from_millis(100);

pub struct Stopwatch(Mutex<State>);

struct State {
    /// The time that it had counted at `since`.
    counted: Duration,
    since: Instant,
    holds: u32,
}

impl State {
    fn elapsed(&self) -> Duration {
        self.counted + if self.holds == 0 { self.since.elapsed() } else { Duration::ZERO }
    }
}

impl Default for Stopwatch {
    fn default() -> Self {
        Self(Mutex::new(State { counted: Duration::ZERO, since: Instant::now(), holds: 0 }))
    }
}

impl Stopwatch {
    pub fn elapsed(&self) -> Duration {
        self.0.lock().elapsed()
    }

    /// Stops the clock until the result is dropped.
    pub fn hold(&self) -> Hold<'_> {
        self.change_holds(1);
        Hold(self)
    }

    pub async fn excluding<T>(&self, wait: impl Future<Output = T>) -> T {
        let _hold = self.hold();
        wait.await
    }

    /// The clock runs while there are none.
    pub fn change_holds(&self, by: i32) {
        let mut state = self.0.lock();
        let holds = state.holds.saturating_add_signed(by);
        *state = State { counted: state.elapsed(), since: Instant::now(), holds };
    }

    /// Completes once the clock has counted `timeout` from now. A timer is only registered when this
    /// is polled, which for a short task it never is.
    pub fn expiry(&self, timeout: Option<Duration>) -> impl Future<Output = ()> {
        let deadline = timeout.and_then(|timeout| self.elapsed().checked_add(timeout));
        async move {
            let Some(deadline) = deadline else { return std::future::pending().await };
            while let Some(left) = deadline.checked_sub(self.elapsed()).filter(|it| !it.is_zero()) {
                let is_stopped = self.0.lock().holds > 0;
                sleep(if is_stopped { left.max(STOPPED_POLL) } else { left }).await;
            }
        }
    }
}

pub struct Hold<'a>(&'a Stopwatch);

impl Drop for Hold<'_> {
    fn drop(&mut self) {
        self.0.change_holds(-1);
    }
}
