//! Decides when faults of the machine are to be blamed on the tasks that keep meeting them.

use std::time::{Duration, Instant};

/// Faults that come within this of the first are one episode.
const EPISODE: Duration = Duration::from_secs(2);
/// After this many episodes with no task done between them, the tasks are taken to cause the fault.
/// The node must have passed its health checks each time, or it would not have been given them
/// again.
const EPISODES: u32 = 5;

/// One application's faults since one of its tasks was last done.
#[derive(Default)]
pub struct FaultEpisodes {
    count: u32,
    last: Option<Instant>,
}

impl FaultEpisodes {
    /// Counts a fault, and says whether its task is to run again.
    pub fn allow_retry(&mut self) -> bool {
        if self.last.is_none_or(|last| last.elapsed() > EPISODE) {
            (self.count, self.last) = (self.count + 1, Some(Instant::now()));
        }
        self.count <= EPISODES
    }
}
