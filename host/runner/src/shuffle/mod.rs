//! The host's own work on a task's lines: feeding them in, and sorting and keeping what comes out.
//!
//! All of it runs as part of the task's container, and so is charged to its CPU, and meets the
//! guest only through a [`GuestPipe`]. It knows nothing of WebAssembly.

mod feed;
mod gather;
mod keep;
mod lines;
mod object;
mod sink;
mod source;
#[cfg(test)]
mod tests;

use std::{io, sync::Arc};

use creel_model::{KeptId, Refusal, wire::runner::WORK};
use creel_sandbox::fs::DiskQuota;
use creel_shuffle::{Accounting, SortBudget};
use futures::future::BoxFuture;

pub use self::{feed::*, keep::*, sink::*};

/// How many bytes are read from a file or a stream at a time.
const CHUNK: usize = 128 << 10;

/// Why lines stopped flowing.
pub enum ShuffleError {
    /// The kept outputs with these ids could not be read, for the reason given.
    Lost(Vec<KeptId>, String),
    LongLine {
        limit: usize,
    },
    /// The input file is damaged, or in a format that is not read. The message names the file.
    Unreadable(String),
    Refused(Refusal),
}

pub type ShuffleResult<T = ()> = Result<T, ShuffleError>;

impl From<Refusal> for ShuffleError {
    fn from(refusal: Refusal) -> Self {
        Self::Refused(refusal)
    }
}

impl From<io::Error> for ShuffleError {
    fn from(error: io::Error) -> Self {
        Refusal::context("read or write its lines", &error).into()
    }
}

impl From<creel_shuffle::Error> for ShuffleError {
    fn from(error: creel_shuffle::Error) -> Self {
        use creel_shuffle::Error::*;
        match error {
            LongLine { limit } => Self::LongLine { limit },
            Damaged(Some(id)) => Self::Lost(vec![id], "it is damaged".into()),
            Damaged(None) => io::Error::other(error).into(),
            Io(error) => error.into(),
        }
    }
}

pub fn room(memory: u64, quota: &Arc<DiskQuota>) -> SortBudget {
    SortBudget {
        memory: memory as usize,
        folder: WORK.into(),
        account: Arc::new(QuotaAccount(quota.clone())),
    }
}

/// Charges the shuffle's scratch files to the task's disk quota.
struct QuotaAccount(Arc<DiskQuota>);

impl Accounting for QuotaAccount {
    fn charge(&self, bytes: u64) -> io::Result<()> {
        self.0.charge(bytes)
    }

    fn refund(&self, bytes: u64) {
        self.0.refund(bytes);
    }

    fn pace(&self) -> BoxFuture<'static, ()> {
        Box::pin(creel_sandbox::yield_if_due())
    }
}
