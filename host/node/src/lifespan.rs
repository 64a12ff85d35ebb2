//! The time for which a node may run, as under a batch system.

use std::time::Duration;

use creel_model::{Time, TimeLimit};

/// The last twentieth of the time, within these bounds, is kept for ending tasks and cleaning up.
const SHORTEST_MARGIN: Duration = Duration::from_secs(4);
const LONGEST_MARGIN: Duration = Duration::from_secs(30);

#[derive(Clone, Copy)]
pub struct Lifespan {
    began: Time,
    limit: Duration,
}

impl Lifespan {
    pub fn from_now(limit: Duration) -> Self {
        Self { began: creel_os::now(), limit }
    }

    fn margin(self) -> Duration {
        (self.limit / 20).clamp(SHORTEST_MARGIN, LONGEST_MARGIN)
    }

    /// When the manager ends the tasks that are still running.
    pub(crate) fn tasks_end(self) -> Time {
        self.began + self.limit.saturating_sub(self.margin())
    }

    pub(crate) fn for_manager(self) -> TimeLimit {
        let ends = self.tasks_end();
        TimeLimit { lifetime: ends - self.began, left: ends - creel_os::now() }
    }

    /// Waits until the node must leave, whatever the manager has done.
    pub(crate) async fn run_out(self) {
        tokio::time::sleep(self.tasks_end() + self.margin() / 2 - creel_os::now()).await;
    }
}
