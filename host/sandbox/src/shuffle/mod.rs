//! The host's own work on a task's lines: feeding them in, and sorting and keeping what comes out.
//!
//! All of it runs as part of the task's container, and so is charged to its CPU, and meets the
//! guest only through a [`Pipe`]. It knows nothing of WebAssembly.

mod feed;
mod gather;
mod keep;
mod object;
mod pipe;

use std::{io, sync::Arc};

use creel_model::{KeptId, Refusal, wire::runner::WORK};
use creel_shuffle::{Account, Room};
use futures::future::BoxFuture;

pub use self::{feed::*, keep::*, pipe::Pipe};
use crate::disk::Quota;

/// Why lines stopped flowing.
pub enum Fault {
    /// These kept outputs could not be read, for this reason.
    Lost(Vec<KeptId>, String),
    LongLine {
        limit: usize,
    },
    Refused(Refusal),
}

pub type Flowed<T = ()> = Result<T, Fault>;

impl From<Refusal> for Fault {
    fn from(refusal: Refusal) -> Self {
        Self::Refused(refusal)
    }
}

impl From<io::Error> for Fault {
    fn from(error: io::Error) -> Self {
        Refusal::doing("read or write its lines", &error).into()
    }
}

impl From<creel_shuffle::Error> for Fault {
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

pub fn room(memory: u64, quota: &Arc<Quota>) -> Room {
    Room { memory: memory as usize, folder: WORK.into(), account: quota.clone() }
}

impl Account for Quota {
    fn charge(&self, bytes: u64) -> io::Result<()> {
        Self::charge(self, bytes)
    }

    fn refund(&self, bytes: u64) {
        Self::refund(self, bytes);
    }

    fn pace(&self) -> BoxFuture<'static, ()> {
        Box::pin(crate::cpu::pace())
    }
}
