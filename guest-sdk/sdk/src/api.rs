//! The types of `wit/`.

pub use crate::bindings::creel::cluster::{
    containers::{Command, Container, Locality, Need, Order, Request},
    contents::FolderEntry,
    journal::{Entry, TaskResult},
    master::{
        Call, End, Ended, Event, Grant, Job, JobKind, Notice, Outcomes, Progress, Refusal,
        Registration, Returned, Started, Step,
    },
    types::*,
};

#[expect(clippy::derivable_impls, reason = "the type is generated")]
impl Default for Invocation {
    fn default() -> Self {
        Self { args: vec![], env: vec![], inputs: vec![], outputs: vec![], stdin: None, feed: None }
    }
}

impl Default for Outcome {
    /// A success that printed nothing and took no time.
    fn default() -> Self {
        Self {
            exit_code: 0,
            failure: None,
            stdout: Content::Inline(Vec::new()),
            stderr: Content::Inline(Vec::new()),
            outputs: Vec::new(),
            started: 0,
            micros: 0,
            fuel: 0,
            peak_memory: 0,
            flow: None,
        }
    }
}

impl Outcome {
    /// The outcome of a task that left nothing behind.
    pub fn failed(exit_code: u8, cause: Cause, message: impl Into<String>) -> Self {
        let failure = Some(Failure { cause, message: message.into() });
        Self { exit_code, failure, ..Self::default() }
    }
}

impl End {
    /// Whether the container's node or process died, which a task may have caused.
    pub fn is_crash(self) -> bool {
        matches!(self, Self::NodeLost | Self::Crashed)
    }
}

impl Entry {
    pub fn into_result(self) -> Option<TaskResult> {
        match self {
            Self::Task(result) => Some(result),
            Self::Note(_) => None,
        }
    }
}
