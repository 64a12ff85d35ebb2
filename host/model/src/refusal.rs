//! The one error that crosses the wire.

use std::{error::Error, io};

use serde::{Deserialize, Serialize};

/// Why something was not done. The message names the cause and the values; a last line that
/// starts with `help:` gives the next step.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[error("{message}")]
pub struct Refusal {
    pub kind: RefusalKind,
    pub message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum RefusalKind {
    /// The request is malformed, or impossible as things stand.
    Invalid,
    /// The caller lacks the authority.
    Denied,
    /// It does not exist, or the caller may not know that it does.
    NotFound,
    /// A quota or a named bound would be passed.
    Limit,
    /// The peer is out of reach or is not the active manager. Trying again may work.
    Unavailable,
    /// The peer tried and failed, as with a damaged file.
    Failed,
    /// The machine that tried is short of disk, memory or open files, or its disk is broken.
    MachineFault,
    /// The blob store, or S3, does not answer. What it holds is not known to be lost.
    StoreAway,
    /// The cluster's disk has no room but its reserve.
    StoreFull,
}

/// Whose fault a refusal is, which decides whether to fail, move the work or wait.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Blame {
    /// The request is at fault, and would be refused again on any machine.
    Request,
    /// This machine is at fault, and another may do better.
    Machine,
    /// A service is away and may come back, so the caller should wait.
    Service,
}

impl RefusalKind {
    pub fn blame(self) -> Blame {
        match self {
            Self::Unavailable | Self::StoreAway => Blame::Service,
            Self::MachineFault => Blame::Machine,
            Self::Invalid
            | Self::Denied
            | Self::NotFound
            | Self::Limit
            | Self::Failed
            | Self::StoreFull => Blame::Request,
        }
    }
}

impl Refusal {
    /// Wraps a local error. `what` completes "could not ...".
    pub fn context(what: impl std::fmt::Display, error: &(dyn Error + 'static)) -> Self {
        let kind =
            if is_machine_fault(error) { RefusalKind::MachineFault } else { RefusalKind::Failed };
        Self { kind, message: format!("could not {what}: {error}") }
    }

    /// Changes the kind and keeps the message, for a caller who knows better whose fault it is.
    pub fn of_kind(self, kind: RefusalKind) -> Self {
        Self { kind, ..self }
    }

    /// Its first line, without the help.
    pub fn cause(&self) -> &str {
        self.message.lines().next().unwrap_or_default()
    }

    /// Whether the same request may succeed if it is simply made again.
    pub fn is_transient(&self) -> bool {
        self.kind.blame() == Blame::Service
    }
}

/// Builds a [`Refusal`] from its kind and a format string: `refusal!(NotFound, "no node {name}")`.
#[macro_export]
macro_rules! refusal {
    ($kind:ident, $($message:tt)+) => {
        $crate::Refusal { kind: $crate::RefusalKind::$kind, message: format!($($message)+) }
    };
}

/// Returns early with a [`refusal!`].
#[macro_export]
macro_rules! refuse {
    ($($refusal:tt)+) => {
        return Err($crate::refusal!($($refusal)+).into())
    };
}

pub type Result<T, E = Refusal> = std::result::Result<T, E>;

/// Turns a local error into a [`Refusal`] that says what was being done.
pub trait Context<T> {
    /// `what` completes "could not ...".
    fn context<D: std::fmt::Display>(self, what: impl FnOnce() -> D) -> Result<T>;
}

impl<T, E: Error + 'static> Context<T> for Result<T, E> {
    fn context<D: std::fmt::Display>(self, what: impl FnOnce() -> D) -> Result<T> {
        self.map_err(|error| Refusal::context(what(), &error))
    }
}

/// The operating system's error among the causes of `error`.
pub fn io_cause<'a>(error: &'a (dyn Error + 'static)) -> Option<&'a io::Error> {
    std::iter::successors(Some(error), |&error| error.source()).find_map(|it| it.downcast_ref())
}

fn is_machine_fault(error: &(dyn Error + 'static)) -> bool {
    use io::ErrorKind::*;
    /// `EIO`, `ENFILE` and `EMFILE`, which have no kind of their own.
    const CODES: [i32; 3] = [5, 23, 24];
    io_cause(error).is_some_and(|error| {
        matches!(
            error.kind(),
            StorageFull | QuotaExceeded | OutOfMemory | ReadOnlyFilesystem | StaleNetworkFileHandle
        ) || error.raw_os_error().is_some_and(|code| CODES.contains(&code))
    })
}
