//! One task, before it runs and after.

use std::sync::Arc;

use creel_model::{Code, Content, End, Feed, Invocation, Outcome, Program, Refusal};
use creel_model::{SecretName, SecretValue, TaskMode, TaskPath, Template};
use creel_sandbox::LinkedProgram;
use creel_sandbox::fs::{FileEdits, WorkdirChanges};
use creel_sandbox::stdio::{GuestPipe, TaskLogs};
use tokio_util::sync::CancellationToken;

use super::failure;
use crate::{app::PreparedTemplate, workdir::Workdir};

/// All that is needed to run one task: a template, and the task's own additions to it.
pub struct TaskSpec<'a> {
    pub prepared: &'a PreparedTemplate,
    pub own: &'a Invocation,
    pub logs: &'a Arc<TaskLogs>,
    pub pipes: Option<&'a TaskPipes>,
    /// The fuel that the task's earlier programs used.
    pub fuel_used: u64,
    /// The program in the container's own engine, if it has one.
    pub dedicated: Option<&'a LinkedProgram>,
}

impl<'a> TaskSpec<'a> {
    pub fn new(
        prepared: &'a PreparedTemplate,
        own: &'a Invocation,
        logs: &'a Arc<TaskLogs>,
    ) -> Self {
        Self { prepared, own, logs, pipes: None, fuel_used: 0, dedicated: None }
    }

    /// The outcome of a task that met `refusal`. If the machine was at fault, that is recorded.
    pub fn error(&self, refusal: Refusal) -> Outcome {
        self.logs.quota.record_if_machine_fault(&refusal);
        failure::from_refusal(refusal)
    }

    /// The template's invocation, and then the task's own, which adds to it.
    pub fn layers(&self) -> [&Invocation; 2] {
        [&self.prepared.template.invocation, self.own]
    }

    pub fn mode(&self) -> TaskMode {
        let is_set = |mode: &TaskMode| *mode != TaskMode::default();
        Some(self.own.mode).filter(is_set).unwrap_or(self.prepared.template.invocation.mode)
    }

    pub fn stdin(&self) -> Option<&Content> {
        self.layers().into_iter().rev().find_map(|layer| layer.stdin.as_ref())
    }

    pub fn args(&self) -> Vec<&str> {
        let args = self.layers().into_iter().flat_map(|layer| &layer.args);
        [&self.prepared.template.program.name].into_iter().chain(args).map(String::as_str).collect()
    }

    /// The variables, sorted by name. Of two with one name the later counts, and secrets come last.
    pub fn env<'s>(&'s self, secrets: &'s [(SecretName, SecretValue)]) -> Vec<(&'s str, &'s str)> {
        let all = self.layers().into_iter().flat_map(|layer| &layer.env);
        let all = all.map(|(name, value)| (name.as_str(), value.as_str()));
        let secrets = secrets.iter().map(|(name, value)| (name.as_str(), value.expose()));
        std::collections::BTreeMap::from_iter(all.chain(secrets)).into_iter().collect()
    }

    pub fn outputs(&self) -> Vec<&TaskPath> {
        let mut outputs: Vec<_> =
            self.layers().into_iter().flat_map(|layer| &layer.outputs).collect();
        outputs.sort_unstable();
        outputs.dedup();
        outputs
    }

    pub fn is_piped(&self) -> bool {
        let Template { program, shuffle, .. } = &self.prepared.template;
        program.code == Code::PassThrough || shuffle.is_some() || self.feed().is_some()
    }

    pub fn feed(&self) -> Option<&'a Feed> {
        self.own.feed.as_deref().or(self.prepared.template.invocation.feed.as_deref())
    }
}

/// The pipes that stand in for a program's standard input and output.
pub struct TaskPipes {
    pub stdin: GuestPipe,
    pub stdout: GuestPipe,
    /// This is cancelled when the source or the sink fails, which ends the program.
    pub broken: CancellationToken,
}

impl TaskPipes {
    pub fn ends(&self) -> [GuestPipe; 2] {
        [self.stdin.clone(), self.stdout.clone()]
    }

    pub fn around(program: &Program) -> Self {
        let stdin = GuestPipe::default();
        let stdout =
            if program.code == Code::PassThrough { stdin.clone() } else { GuestPipe::default() };
        Self { stdin, stdout, broken: CancellationToken::new() }
    }
}

/// A task that is over, with its results still to be gathered.
pub struct FinishedTask {
    pub outcome: Outcome,
    /// Why the container stopped, if that cut the task short.
    pub stopped: Option<End>,
    /// The working directory, if the program started.
    pub files: Option<(Workdir, WorkdirChanges)>,
    pub edits: FileEdits,
    pub stdin: StdinUse,
}

/// What a program did with standard input on demand.
pub enum StdinUse {
    Untouched,
    /// It asked for the input, and ended before that came.
    Awaited,
    Read(Content),
}

impl FinishedTask {
    pub fn unstarted(outcome: Outcome, stopped: Option<End>) -> Self {
        let outcome = Outcome { started: creel_os::now().0, ..outcome };
        Self {
            outcome,
            stopped,
            files: None,
            edits: FileEdits::default(),
            stdin: StdinUse::Untouched,
        }
    }
}
