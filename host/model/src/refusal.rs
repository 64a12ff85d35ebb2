//! The one error that crosses the wire.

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
    /// The peer tried and failed: a full disk, a damaged file.
    Failed,
}

impl Refusal {
    /// Whether the same request may succeed if it is simply made again.
    pub fn is_transient(&self) -> bool {
        self.kind == RefusalKind::Unavailable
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
pub trait Doing<T> {
    /// `what` completes "could not ...".
    fn doing<D: std::fmt::Display>(self, what: impl FnOnce() -> D) -> Result<T>;
}

impl<T, E: std::error::Error> Doing<T> for Result<T, E> {
    fn doing<D: std::fmt::Display>(self, what: impl FnOnce() -> D) -> Result<T> {
        self.map_err(|error| refusal!(Failed, "could not {}: {error}", what()))
    }
}
