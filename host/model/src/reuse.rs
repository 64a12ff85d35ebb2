//! A task's success, as it is stored for later tasks with the same key.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::{Blob, Content, Hash, Outcome, bounds, codec, is_default};

/// The hash of all that a task can see, and all that judges it. `creel-reuse` works it out.
pub type ResultKey = Hash;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct StoredResult {
    /// The outcome of the run, with the time, fuel and memory that it used.
    pub outcome: Outcome,
    /// The most that counted against the run's disk limit at once.
    pub peak_disk: u64,
    /// Its container's memory, if its lines passed through the shuffle. With less, one might be too long.
    #[serde(skip_serializing_if = "is_default")]
    pub sort_memory: u64,
    /// Every blob that the outcome names, directly or inside its folders' pages.
    #[serde(skip_serializing_if = "is_default")]
    pub blobs: Vec<Blob>,
    /// The file of the output that a map kept on its node.
    #[serde(skip_serializing_if = "is_default")]
    pub kept: Option<Content>,
    /// Whether this is only a marker, which says that a program with standard input on demand read
    /// it. The result itself is under the key that includes that input.
    #[serde(skip_serializing_if = "is_default")]
    pub reads_stdin: bool,
}

impl StoredResult {
    pub fn kept_blob(&self) -> Option<Blob> {
        match self.kept {
            Some(Content::Blob(blob)) => Some(blob),
            _ => None,
        }
    }

    /// The blobs without which it cannot be reused.
    pub fn all_blobs(&self) -> impl Iterator<Item = Blob> {
        self.blobs.iter().copied().chain(self.kept_blob())
    }

    /// Whether it is a success, and small enough to be stored.
    pub fn is_storable(&self) -> bool {
        self.outcome.failure.is_none()
            && self.blobs.len() <= bounds::BLOBS_PER_RESULT
            && codec::encoded_len(self) <= bounds::RESULT_BYTES
    }
}

/// The limits that a task would run under, which a stored result must have kept within.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ResultLimits {
    pub fuel: Option<u64>,
    pub timeout: Option<Duration>,
    /// The memory and the disk of the task's container.
    pub memory: u64,
    pub disk: u64,
}

/// How much one user's stored results hold.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ResultUsage {
    pub results: u64,
    /// On a cluster this leaves out the blobs that an application is charged for.
    pub bytes: u64,
}
