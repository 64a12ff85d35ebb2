//! Telling this machine's faults from a task's own.
//!
//! A task that meets a full disk or runs the process out of files sees only an error, which it may
//! ignore. So whenever a task meets an error that could be the machine's, the machine is tried.

use std::io::Write;
use std::time::{Duration, Instant};

use creel_model::{Doing, Refusal, RefusalKind, wire::runner::WORK};

/// Faults that come within this of the first are one episode.
const EPISODE: Duration = Duration::from_secs(2);
/// After this many episodes with no task done between them, the fault is taken to be the tasks' own
/// doing: the node has passed its checks each time, or it would not have been given them again.
const EPISODES: u32 = 5;

/// What is wrong with the runner's disk or its open files, if anything is now.
pub fn probe() -> Option<Refusal> {
    let written = tempfile::tempfile_in(WORK).and_then(|mut file| file.write_all(&[0; 16 << 10]));
    written
        .doing(|| "write in its tasks' folder")
        .err()
        .map(|why| why.of_kind(RefusalKind::MachineFault))
}

/// One application's faults since one of its tasks was last done.
#[derive(Default)]
pub struct Episodes {
    count: u32,
    last: Option<Instant>,
}

impl Episodes {
    /// Counts a fault, and says whether its task is to run again.
    pub fn excuse(&mut self) -> bool {
        if self.last.is_none_or(|last| last.elapsed() > EPISODE) {
            (self.count, self.last) = (self.count + 1, Some(Instant::now()));
        }
        self.count <= EPISODES
    }
}
