//! Lists an application's tasks, with the state of each.

use std::collections::BTreeMap;

use creel_model::journal::TaskResult;
use creel_model::wire::user::GetJob;
use creel_model::{AppId, AppStatus, Cause, JobKind, NodeName, Result, TaskName, TaskPhase};
use creel_model::{bounds, refuse, units::Size};

use super::stream::{Producer, ResultEvent, ResultStream, RunResult};
use super::submitted_job::SubmittedJob;
use crate::client::Client;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum TaskState {
    /// The task has no result, and is not known to be running.
    #[default]
    Waiting,
    Running,
    Paused,
    Succeeded,
    Failed,
}

impl TaskState {
    pub(super) fn started(paused: bool) -> Self {
        if paused { Self::Paused } else { Self::Running }
    }
}

impl std::fmt::Display for TaskState {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(match self {
            Self::Waiting => "waiting",
            Self::Running => "running",
            Self::Paused => "paused",
            Self::Succeeded => "succeeded",
            Self::Failed => "failed",
        })
    }
}

/// One task and how it stands.
#[derive(Clone, Debug, Default)]
pub struct TaskRow {
    /// The name of the task's step, which is empty outside a workflow.
    pub step: String,
    pub index: u64,
    pub item: String,
    /// The names of its table's columns and of its parameters, each with its value.
    pub values: Vec<(String, String)>,
    pub state: TaskState,
    /// What is being done for it, while it is running or paused.
    pub phase: Option<TaskPhase>,
    pub attempts: u32,
    pub exit_code: Option<u8>,
    pub cause: Option<Cause>,
    pub message: Option<String>,
    pub node: Option<NodeName>,
    /// When the task started, in milliseconds since the Unix epoch, by its node's clock.
    pub started: Option<u64>,
    pub seconds: Option<f64>,
    pub fuel: Option<u64>,
    pub peak_memory: Option<u64>,
    /// Whether its result is that of an earlier run.
    pub cached: bool,
}

impl TaskRow {
    /// Estimates how many bytes the row takes.
    fn size_in_memory(&self) -> u64 {
        let values = self.values.iter().map(|pair| size_of_val(pair) + pair.0.len() + pair.1.len());
        let texts = self.item.len() + self.message.as_ref().map_or(0, String::len);
        (size_of::<Self>() + texts + values.sum::<usize>()) as u64
    }

    pub(super) fn waiting(step: String, name: TaskName) -> Self {
        Self { step, index: name.index, item: name.item, ..Self::default() }
    }

    pub(super) fn unfinished_program(AppStatus { attempts, node, tasks, .. }: AppStatus) -> Self {
        let state =
            if node.is_some() { TaskState::started(tasks.paused > 0) } else { TaskState::Waiting };
        Self { state, attempts, node, ..Self::waiting(String::new(), TaskName::of_program()) }
    }

    fn finished(step: String, TaskResult { name, attempts, node, outcome }: TaskResult) -> Self {
        Self {
            state: if outcome.failure.is_some() { TaskState::Failed } else { TaskState::Succeeded },
            attempts,
            exit_code: Some(outcome.exit_code),
            cause: outcome.failure.as_ref().map(|failure| failure.cause),
            message: outcome.failure.map(|failure| failure.message),
            node: Some(node),
            started: Some(outcome.started).filter(|started| *started > 0),
            seconds: Some(outcome.micros as f64 / 1e6),
            fuel: Some(outcome.fuel),
            peak_memory: Some(outcome.peak_memory),
            cached: outcome.cached,
            ..Self::waiting(step, name)
        }
    }
}

impl SubmittedJob<'_> {
    pub(super) async fn finished_row(
        &mut self,
        step: usize,
        result: TaskResult,
    ) -> Result<TaskRow> {
        let values = self.values(step, result.name.id).await?;
        Ok(TaskRow { values, ..TaskRow::finished(self.job.steps[step].name.clone(), result) })
    }

    pub(super) async fn waiting_row(&mut self, step: usize, id: u64) -> Result<Option<TaskRow>> {
        let Some(name) = self.task(id).await?.map(|task| task.name.clone()) else {
            return Ok(None);
        };
        let values = self.values(step, id).await?;
        Ok(Some(TaskRow { values, ..TaskRow::waiting(self.job.steps[step].name.clone(), name) }))
    }
}

/// Some of an application's finished tasks, in the order in which they were recorded.
#[derive(Default)]
pub struct ResultPage {
    /// A plain program has a row for each attempt.
    pub tasks: Vec<TaskRow>,
    /// The offset in the journal at which the next page starts.
    pub next: u64,
    /// Whether this page was cut short.
    pub more: bool,
}

/// Rows by their tasks' steps and ids, with a limit on the memory that they take.
struct TaskTable {
    app: AppId,
    rows: BTreeMap<(usize, u64), TaskRow>,
    bytes: u64,
    max_bytes: u64,
}

impl TaskTable {
    fn insert(&mut self, key: (usize, u64), row: TaskRow) -> Result<()> {
        self.bytes += row.size_in_memory();
        if self.bytes > self.max_bytes {
            refuse!(
                Limit,
                "the list of {}'s tasks comes to more than {}",
                self.app,
                Size(self.max_bytes)
            );
        }
        self.rows.insert(key, row);
        Ok(())
    }

    /// Adds a row for each submitted task that has none.
    async fn add_waiting(&mut self, submitted: &mut SubmittedJob<'_>) -> Result<()> {
        for step in 0..submitted.job.steps.len() {
            for id in submitted.ids(step) {
                if !self.rows.contains_key(&(step, id)) {
                    let Some(row) = submitted.waiting_row(step, id).await? else { break };
                    self.insert((step, id), row)?;
                }
            }
        }
        Ok(())
    }
}

impl Client {
    /// Lists the tasks in order. Those of a user's own master are known only once they start. The
    /// list is refused if it would take more than `max_bytes` of memory.
    pub async fn tasks(
        &self,
        app: AppId,
        failed_only: bool,
        max_bytes: u64,
    ) -> Result<Vec<TaskRow>> {
        let job = self.call(GetJob(app)).await?;
        let mut submitted = SubmittedJob::new(self, app, &job);
        let mut table = TaskTable { app, rows: BTreeMap::new(), bytes: 0, max_bytes };
        // The nodes are asked first, so that a result which comes meanwhile replaces their answer.
        if !failed_only {
            for (key, row) in submitted.running_rows(None).await? {
                table.insert(key, row)?;
            }
        }
        let mut results = ResultStream::new(submitted, 0, false);
        let is_listed = |result: &RunResult| {
            result.producer != Producer::Master
                && (!failed_only || result.task.outcome.failure.is_some())
        };
        let status = loop {
            match results.next().await? {
                ResultEvent::Result(result) if is_listed(&result) => {
                    let key = (result.step, result.task.name.id);
                    table.insert(key, results.job.finished_row(result.step, result.task).await?)?;
                }
                ResultEvent::End(status) => break *status,
                _ => {}
            }
        };
        match job.kind {
            JobKind::Program if !failed_only && table.rows.is_empty() => {
                table.insert((0, 0), TaskRow::unfinished_program(status))?;
            }
            JobKind::Tasks | JobKind::MapReduce if !failed_only => {
                table.add_waiting(&mut results.job).await?;
            }
            _ => {}
        }
        Ok(table.rows.into_values().collect())
    }

    /// Lists the results from the journal's batch `from`, up to the batch that makes them `enough`.
    pub async fn result_page(&self, app: AppId, from: u64, enough: usize) -> Result<ResultPage> {
        let job = self.call(GetJob(app)).await?;
        let mut results = ResultStream::new(SubmittedJob::new(self, app, &job), from, false);
        let mut page = ResultPage { next: from, ..ResultPage::default() };
        let mut bytes = 0;
        while !page.more {
            let (step, task) = match results.next().await? {
                ResultEvent::Result(result) if result.producer == Producer::Task => {
                    (result.step, result.task)
                }
                // A page cannot know whether a later page holds another attempt, so it lists each.
                ResultEvent::AttemptEnded(attempt) if job.kind == JobKind::Program => (0, attempt),
                ResultEvent::BatchEnded => {
                    page.next += 1;
                    page.more = page.tasks.len() >= enough || bytes >= bounds::PAGE_BYTES as u64;
                    continue;
                }
                ResultEvent::End(_) => break,
                _ => continue,
            };
            let row = results.job.finished_row(step, task).await?;
            bytes += row.size_in_memory();
            page.tasks.push(row);
        }
        Ok(page)
    }
}
