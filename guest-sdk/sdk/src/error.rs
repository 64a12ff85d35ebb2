//! The error type of everything in the SDK.

use std::fmt;

use crate::api::{self, ErrorKind};

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A refused call, a failed task, or any other error that `?` converts. It prints as its message
/// alone, so `main` can return it.
#[derive(Clone, PartialEq)]
pub struct Error {
    pub kind: ErrorKind,
    pub message: String,
    /// The task that failed, if that is what happened.
    pub task: Option<Box<api::TaskResult>>,
}

impl Error {
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into(), task: None }
    }

    pub(crate) fn from_api(error: api::Error) -> Self {
        Self::new(error.kind, error.message)
    }

    /// Whether a `send` sent nothing, and can be made again once the master has read its events.
    /// `wit/` has no kind for this refusal, so it promises how the message starts.
    pub(crate) fn is_back_pressure(&self) -> bool {
        self.kind == ErrorKind::Limit && self.message.starts_with("the nodes are waiting")
    }
}

impl<E: std::error::Error> From<E> for Error {
    fn from(error: E) -> Self {
        Self::new(ErrorKind::Failed, error.to_string())
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
