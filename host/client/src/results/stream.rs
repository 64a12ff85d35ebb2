//! The one reader of an application's results. Every front end sees them through this, so the rules
//! for what counts as a result are the same everywhere:
//!
//! - A task's entry is a result at once, unless its id is not one of the job's.
//! - A plain program or a user's own master may run several times. Only its last attempt is a
//!   result, and only once the application has ended.
//! - A result's outputs count only if it succeeded. For a program or a master, that means that the
//!   application did.

use std::vec;

use creel_model::index::Lookup;
use creel_model::journal::{Entry, TaskResult};
use creel_model::wire::user::Watch;
use creel_model::{AppState, AppStatus, File, JobKind, Result, TaskName};

use super::journal::{JournalStream, JournalUpdate, OpenJournal};
use super::submitted_job::SubmittedJob;

/// What ran to produce a result.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Producer {
    /// A task that a master started.
    Task,
    /// A plain program, which is its application's only task.
    Program,
    /// A user's own master, which is not one of its application's tasks.
    Master,
}

/// The run of a task, a plain program or a master that counted.
#[derive(Clone)]
pub struct RunResult {
    pub producer: Producer,
    /// The position of its step in the job.
    pub step: usize,
    /// Its position in that step, from 1.
    pub position: u64,
    pub succeeded: bool,
    pub task: TaskResult,
}

impl RunResult {
    /// The files among which the outputs are. A run that did not succeed has none.
    pub(super) fn output_files(&self) -> &[File] {
        if self.succeeded { &self.task.outcome.outputs } else { &[] }
    }
}

pub enum ResultEvent {
    /// Results come in the order in which they were recorded. A MapReduce may record a task again,
    /// and then the later result counts.
    Result(RunResult),
    /// An attempt's first container has ended. `attempts` is the number of that attempt.
    AttemptEnded(TaskResult),
    /// A batch of the journal is finished, and the next event may be a while in coming.
    BatchEnded,
    /// The status has changed, and more events will follow.
    Status(Box<AppStatus>),
    /// The last event, with the last status. If the stream follows, that status is a settled one.
    End(Box<AppStatus>),
}

pub struct ResultStream<'a> {
    /// The job against which the journal is read.
    pub(super) job: SubmittedJob<'a>,
    journal: JournalStream,
    /// The entries that are left of the batch being read.
    batch: Option<vec::IntoIter<Entry>>,
    /// Whether that batch has tasks that were listed after the job was read.
    is_job_stale: bool,
    last_attempt: Option<TaskResult>,
    last_status: Option<Box<AppStatus>>,
}

impl<'a> ResultStream<'a> {
    /// Reads from the batch at the offset `from`. With `follow` the stream goes on until the
    /// application has settled, and otherwise it ends with what has been recorded so far.
    pub fn new(job: SubmittedJob<'a>, from: u64, follow: bool) -> Self {
        let watch = Watch { app: job.app, journal: Some(from), only: None, follow };
        Self::read(job, watch, None)
    }

    /// Follows an application that has just been submitted, on the stream that submitted it.
    pub fn follow(job: SubmittedJob<'a>, journal: OpenJournal) -> Self {
        let watch = Watch { app: job.app, journal: Some(0), only: None, follow: true };
        Self::read(job, watch, Some(journal))
    }

    /// Like [`Self::new`], but leaves out most of the results that `lookup` does not want.
    pub(super) fn search(job: SubmittedJob<'a>, lookup: Lookup, follow: bool) -> Self {
        let watch = Watch { app: job.app, journal: Some(0), only: Some(lookup), follow };
        Self::read(job, watch, None)
    }

    fn read(job: SubmittedJob<'a>, watch: Watch, open: Option<OpenJournal>) -> Self {
        let journal = JournalStream::new(job.client, watch, open);
        Self {
            job,
            journal,
            batch: None,
            is_job_stale: false,
            last_attempt: None,
            last_status: None,
        }
    }

    /// Waits for the next event. No event is lost if the future is dropped.
    pub async fn next(&mut self) -> Result<ResultEvent> {
        loop {
            if self.is_job_stale {
                Box::pin(self.job.refresh()).await?;
                self.is_job_stale = false;
            }
            if let Some(event) = self.next_in_batch() {
                return Ok(event);
            }
            if let Some(status) = self.last_status.clone() {
                let result = self.first_container_result(&status);
                return Ok(result.map_or(ResultEvent::End(status), ResultEvent::Result));
            }
            match self.journal.next().await? {
                JournalUpdate::Batch(entries) => {
                    let is_new = |entry: &Entry| matches!(entry, Entry::Task(task) if self.job.lacks(task.name.id));
                    self.is_job_stale = entries.iter().any(is_new);
                    self.batch = Some(entries.into_iter());
                }
                JournalUpdate::Status(status) => return Ok(ResultEvent::Status(status)),
                JournalUpdate::LastStatus(status) => self.last_status = Some(status),
            }
        }
    }

    /// Waits for the next result and skips all other events. Returns `None` at the end.
    pub async fn next_result(&mut self) -> Result<Option<RunResult>> {
        loop {
            match self.next().await? {
                ResultEvent::Result(result) => return Ok(Some(result)),
                ResultEvent::End(_) => return Ok(None),
                _ => {}
            }
        }
    }

    fn next_in_batch(&mut self) -> Option<ResultEvent> {
        for entry in self.batch.as_mut()? {
            match entry {
                Entry::Task(task) => {
                    let Some((step, position)) = self.job.locate(task.name.id) else { continue };
                    let succeeded = task.outcome.failure.is_none();
                    let result =
                        RunResult { producer: Producer::Task, step, position, succeeded, task };
                    return Some(ResultEvent::Result(result));
                }
                Entry::Attempt { number, node, outcome } => {
                    let attempt = TaskResult {
                        name: TaskName::of_program(),
                        attempts: number,
                        node,
                        outcome,
                    };
                    self.last_attempt = Some(attempt.clone());
                    return Some(ResultEvent::AttemptEnded(attempt));
                }
                Entry::Note(_) => {}
            }
        }
        self.batch = None;
        Some(ResultEvent::BatchEnded)
    }

    /// Takes the result of the user's own program or master, if the application has ended.
    fn first_container_result(&mut self, status: &AppStatus) -> Option<RunResult> {
        let producer = match self.job.job.kind {
            JobKind::Program => Producer::Program,
            JobKind::Master => Producer::Master,
            JobKind::Tasks | JobKind::MapReduce => return None,
        };
        let task = self.last_attempt.take().filter(|_| status.state.has_ended())?;
        // A master may exit cleanly after it has finished its application with a failure.
        let succeeded = status.state == AppState::Succeeded;
        Some(RunResult { producer, step: 0, position: 1, succeeded, task })
    }
}
