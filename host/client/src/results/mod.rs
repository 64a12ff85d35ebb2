//! From an application's journal to bytes on standard output and files in a folder.

mod arriving;
mod catalog;
mod collect;
mod courier;
mod destination;
mod feed;
mod live;
mod order;
mod outputs;
mod parts;
mod pieces;
mod printer;
mod tasks;

use creel_model::{AppStatus, Content, Outcome, Result};

pub use self::{collect::*, destination::Destination, feed::News, pieces::ResultPage, tasks::*};
pub(crate) use self::{destination::is_device, parts::part_name};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Channel {
    Stdout,
    Stderr,
}

impl Channel {
    const BOTH: [Self; 2] = [Self::Stdout, Self::Stderr];

    fn of(self, outcome: &Outcome) -> &Content {
        match self {
            Self::Stdout => &outcome.stdout,
            Self::Stderr => &outcome.stderr,
        }
    }
}

/// Is shown an application as it goes.
pub trait Observer: Send {
    /// Takes programs' output, which it may gather until [`Self::flush`].
    fn write(&mut self, channel: Channel, bytes: &[u8]) -> Result<()>;

    fn flush(&mut self) -> Result<()>;

    fn status(&mut self, status: &AppStatus);
}
