//! Lists an application's tasks, with the state of each.

use std::collections::BTreeMap;

use creel_model::journal::TaskResult;
use creel_model::wire::user::{GetJob, LogOf, ReadLog};
use creel_model::{AppId, AppStatus, Cause, JobKind, NodeName, Result, TaskName};
use creel_model::{bounds, refuse, units::Size};
use creel_rpc::Calls;
use futures::{StreamExt, stream};
use roaring::RoaringTreemap;

use super::stream::{Producer, ResultEvent, ResultStream, RunResult, only_task};
use super::submitted_job::SubmittedJob;
use crate::client::Client;

/// The manager counts running tasks but does not know which they are, so the nodes are asked about
/// this many of the likeliest.
const PROBED_TASKS: usize = 256;
const CONCURRENT_PROBES: usize = 16;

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
    fn started(paused: bool) -> Self {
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

    fn unfinished_program(AppStatus { attempts, node, tasks, .. }: AppStatus) -> Self {
        let state =
            if node.is_some() { TaskState::started(tasks.paused > 0) } else { TaskState::Waiting };
        Self { state, attempts, node, ..Self::waiting(String::new(), only_task()) }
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

    /// Adds a row for each submitted task that has none, and returns the ids of those tasks.
    async fn add_unfinished(&mut self, submitted: &mut SubmittedJob<'_>) -> Result<RoaringTreemap> {
        let mut unfinished = RoaringTreemap::new();
        for step in 0..submitted.job.steps.len() {
            for id in submitted.ids(step) {
                if !self.rows.contains_key(&(step, id)) {
                    let Some(row) = submitted.waiting_row(step, id).await? else { break };
                    self.insert((step, id), row)?;
                    unfinished.insert(id);
                }
            }
        }
        Ok(unfinished)
    }

    /// Asks the nodes which of the `unfinished` tasks are running.
    async fn mark_running(
        &mut self,
        submitted: &mut SubmittedJob<'_>,
        unfinished: &RoaringTreemap,
    ) {
        // A container takes its tasks in order, so the likeliest follow one that has finished.
        let is_likely = |id: &u64| !unfinished.contains(id.wrapping_sub(1));
        let others = unfinished.iter().filter(|id| !is_likely(id));
        let ids =
            Vec::from_iter(unfinished.iter().filter(is_likely).chain(others).take(PROBED_TASKS));
        let (client, app) = (submitted.client, self.app);
        let probe = |id| async move {
            let read =
                ReadLog { app, of: LogOf::Task(id), stdout: None, stderr: None, follow: false };
            client.manager().call(read).await.ok().map(|running| (id, running.paused))
        };
        let mut answers = stream::iter(ids).map(probe).buffer_unordered(CONCURRENT_PROBES);
        while let Some(answer) = answers.next().await {
            if let Some((id, paused)) = answer
                && let Some((step, _)) = submitted.locate(id)
                && let Some(row) = self.rows.get_mut(&(step, id))
            {
                row.state = TaskState::started(paused);
                row.attempts = 1;
            }
        }
    }
}

impl Client {
    /// Lists the tasks in order. Those of a user's own master are known only once they finish. The
    /// list is refused if it would take more than `max_bytes` of memory.
    pub async fn tasks(
        &self,
        app: AppId,
        failed_only: bool,
        max_bytes: u64,
    ) -> Result<Vec<TaskRow>> {
        let job = self.call(GetJob(app)).await?;
        let mut results = ResultStream::new(SubmittedJob::new(self, app, &job), 0, false);
        let mut table = TaskTable { app, rows: BTreeMap::new(), bytes: 0, max_bytes };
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
                let unfinished = table.add_unfinished(&mut results.job).await?;
                if status.tasks.running + status.tasks.paused > 0 {
                    table.mark_running(&mut results.job, &unfinished).await;
                }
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
