//! How a front end is shown an application's output and progress.

use creel_model::{AppStatus, Content, Outcome, Result};

use super::stream::RunResult;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StdStream {
    Stdout,
    Stderr,
}

impl StdStream {
    /// An array with an element for each stream has them in this order.
    pub(super) const BOTH: [Self; 2] = [Self::Stdout, Self::Stderr];

    pub(super) fn of(self, outcome: &Outcome) -> &Content {
        match self {
            Self::Stdout => &outcome.stdout,
            Self::Stderr => &outcome.stderr,
        }
    }
}

/// A front end implements this to receive what an application prints, and its changes of status.
pub trait Observer: Send {
    /// Takes some of a program's output, which may be buffered until [`Self::flush`].
    fn write(&mut self, stream: StdStream, bytes: &[u8]) -> Result<()>;

    fn flush(&mut self) -> Result<()>;

    fn status(&mut self, status: &AppStatus);

    /// Whether [`Self::result`] is to be called.
    fn wants_results(&self) -> bool {
        false
    }

    /// Takes a result once its files have been written, with the streams that were not shown.
    fn result(&mut self, _: RunResult) {}
}
