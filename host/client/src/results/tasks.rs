//! An application's tasks, one by one: how each stands, its output, and what failed ones left.

use std::collections::BTreeMap;

use creel_model::journal::{Entry, TaskResult};
use creel_model::wire::user::{GetJob, LogOf, ReadLog, Watch};
use creel_model::{AppId, AppStatus, Cause, File, JobKind, NodeName, Outcome, Refusal, Result};
use creel_model::{Job, Source, TaskName, TaskPath, Visibility, refusal, refuse, units::Size};
use creel_rpc::Calls;
use futures::{StreamExt, TryStreamExt, stream};
use serde::Serialize;

use super::courier::{Courier, Parcel};
use super::feed::no_last_status;
use super::{Channel, Destination, News, Observer, Show, Wants, catalog::Catalog, live::Live};
use crate::Client;

/// The manager counts running tasks but does not know which they are, so their nodes are asked
/// about this many of the likeliest.
const PROBES: usize = 256;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum TaskState {
    /// It has no result, and is not known to be running.
    #[default]
    Waiting,
    Running,
    Paused,
    Succeeded,
    Failed,
}

impl TaskState {
    fn begun(paused: bool) -> Self {
        if paused { Self::Paused } else { Self::Running }
    }
}

impl std::fmt::Display for TaskState {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.serialize(f)
    }
}

/// Serializes as `creel tasks --json` prints it.
#[derive(Clone, Debug, Default, Serialize)]
pub struct TaskRow {
    /// Empty outside a workflow.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub step: String,
    pub index: u64,
    pub item: String,
    pub state: TaskState,
    pub attempts: u32,
    pub exit_code: Option<u8>,
    pub cause: Option<Cause>,
    pub message: Option<String>,
    pub node: Option<NodeName>,
    /// In milliseconds since the Unix epoch, by its node's clock.
    pub started: Option<u64>,
    pub seconds: Option<f64>,
    pub fuel: Option<u64>,
    pub peak_memory: Option<u64>,
}

impl TaskRow {
    /// Roughly its bytes in memory.
    pub(super) fn weight(&self) -> u64 {
        (size_of::<Self>() + self.item.len() + self.message.as_ref().map_or(0, String::len)) as u64
    }

    fn waiting(step: String, name: TaskName) -> Self {
        Self { step, index: name.index, item: name.item, ..Self::default() }
    }

    pub(super) fn finished(
        step: String,
        TaskResult { name, attempts, node, outcome }: TaskResult,
    ) -> Self {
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
            ..Self::waiting(step, name)
        }
    }
}

/// A plain program is its application's one task.
pub(super) fn only_task() -> TaskName {
    TaskName { id: 0, index: 1, item: String::new() }
}

impl Catalog<'_> {
    pub(super) fn step_name(&self, id: u64) -> String {
        self.locate(id).map(|(step, _)| self.job.steps[step].name.clone()).unwrap_or_default()
    }

    /// Gives `each` the result of every task that has finished, and returns the status.
    async fn results(&self, mut each: impl FnMut(TaskResult) -> Result<()>) -> Result<AppStatus> {
        let mut feed = self.client.watch(Watch { app: self.app, journal: Some(0), follow: false });
        let mut attempt = None;
        while let Some(news) = feed.try_next().await? {
            let entries = match news {
                News::Entries(entries) => entries,
                News::Status(status) => {
                    if self.job.kind == JobKind::Program && status.state.has_ended() {
                        attempt.map(each).transpose()?;
                    }
                    return Ok(*status);
                }
            };
            for entry in entries {
                match entry {
                    Entry::Task(result) => each(result)?,
                    Entry::Attempt { number: attempts, node, outcome } => {
                        attempt = Some(TaskResult { name: only_task(), attempts, node, outcome });
                    }
                    Entry::Note(_) => {}
                }
            }
        }
        Err(no_last_status())
    }

    /// The id of the submitted task with this index.
    async fn find(&mut self, step: Option<&str>, index: u64) -> Result<u64> {
        let (app, steps) = (self.app, &self.job.steps);
        let position = match step {
            None if steps.len() == 1 => Some(0),
            _ => steps.iter().position(|known| Some(known.name.as_str()) == step),
        };
        let Some(position) = position else {
            let names: Vec<_> = steps.iter().map(|step| step.name.as_str()).collect();
            refuse!(NotFound, "which step?\nhelp: give `--step` one of: {}", names.join(", "));
        };
        let first: u64 = steps[..position].iter().map(|step| step.tasks).sum();
        for id in first..first + steps[position].tasks {
            if self.task(id).await?.is_some_and(|task| task.name.index == index) {
                return Ok(id);
            }
        }
        Err(no_task(app, index))
    }
}

fn no_task(app: AppId, index: u64) -> Refusal {
    refusal!(NotFound, "{app} has no task {index}\nhelp: `creel tasks {app}` lists them")
}

impl Client {
    /// The tasks in order. Those of a user's own master are known only once they finish. The list is
    /// refused if its items and messages come to more than `most_bytes`.
    pub async fn tasks(
        &self,
        app: AppId,
        failed_only: bool,
        most_bytes: u64,
    ) -> Result<Vec<TaskRow>> {
        let job = self.call(GetJob(app)).await?;
        let mut catalog = Catalog::new(self, app, &job);
        let (mut rows, mut bytes) = (BTreeMap::new(), 0);
        let mut weigh = |row: TaskRow| {
            bytes += row.weight();
            if bytes > most_bytes {
                refuse!(Limit, "the list of {app}'s tasks comes to more than {}", Size(most_bytes));
            }
            Ok(row)
        };
        let add = |result: TaskResult| {
            if !failed_only || result.outcome.failure.is_some() {
                let id = result.name.id;
                rows.insert(id, weigh(TaskRow::finished(catalog.step_name(id), result))?);
            }
            Ok(())
        };
        let status = catalog.results(add).await?;
        match job.kind {
            JobKind::Program if !failed_only && rows.is_empty() => {
                let AppStatus { attempts, node, tasks, .. } = status;
                let state = node
                    .as_ref()
                    .map_or(TaskState::Waiting, |_| TaskState::begun(tasks.paused > 0));
                let row = TaskRow::waiting(String::new(), only_task());
                rows.insert(0, TaskRow { state, attempts, node, ..row });
            }
            JobKind::Tasks | JobKind::MapReduce if !failed_only => {
                for id in 0..job.steps.iter().map(|step| step.tasks).sum() {
                    if let std::collections::btree_map::Entry::Vacant(row) = rows.entry(id) {
                        let Some(task) = catalog.task(id).await? else { break };
                        let name = task.name.clone();
                        row.insert(weigh(TaskRow::waiting(catalog.step_name(id), name))?);
                    }
                }
                if status.tasks.running + status.tasks.paused > 0 {
                    self.mark_running(app, &mut rows).await;
                }
            }
            _ => {}
        }
        Ok(rows.into_values().collect())
    }

    /// A container takes its tasks in order, so the likeliest follow one that has finished.
    async fn mark_running(&self, app: AppId, rows: &mut BTreeMap<u64, TaskRow>) {
        let waits = |id: u64| rows.get(&id).is_some_and(|row| row.state == TaskState::Waiting);
        let mut likely: Vec<u64> = rows.keys().copied().filter(|id| waits(*id)).collect();
        likely.sort_by_key(|id| waits(id.wrapping_sub(1)));
        likely.truncate(PROBES);
        let probe = |id| async move {
            let read =
                ReadLog { app, of: LogOf::Task(id), stdout: None, stderr: None, follow: false };
            self.manager().call(read).await.ok().map(|running| (id, running.paused))
        };
        let mut answers = stream::iter(likely).map(probe).buffer_unordered(16);
        while let Some(answer) = answers.next().await {
            if let Some((id, paused)) = answer
                && let Some(row) = rows.get_mut(&id)
            {
                (row.state, row.attempts) = (TaskState::begun(paused), 1);
            }
        }
    }

    /// Shows both streams of an application, or of the one task that a step and an index name.
    pub async fn log(
        &self,
        app: AppId,
        (step, index): (Option<&str>, Option<u64>),
        follow: bool,
        observer: &mut dyn Observer,
    ) -> Result<()> {
        let job = self.call(GetJob(app)).await?;
        match index.or(step.map(|_| 1)).filter(|index| (job.kind, *index) != (JobKind::Program, 1))
        {
            Some(index) => self.task_log(app, &job, (step, index), follow, observer).await,
            None => {
                let wants = Wants { follow, stdout: Show::Live, stderr: Show::Live, files: None };
                self.collect(app, &job, wants, observer).await.map(drop)
            }
        }
    }

    async fn task_log(
        &self,
        app: AppId,
        job: &Job,
        (step, index): (Option<&str>, u64),
        follow: bool,
        observer: &mut dyn Observer,
    ) -> Result<()> {
        let id = match job.kind {
            JobKind::Tasks | JobKind::MapReduce => {
                Some(Catalog::new(self, app, job).find(step, index).await?)
            }
            JobKind::Master => None,
            JobKind::Program => return Err(no_task(app, index)),
        };
        let wanted = |name: &TaskName| id.map_or(name.index == index, |id| name.id == id);
        // Until a master's task is in the journal, its id can only be taken to be the SDK's.
        let of = LogOf::Task(id.unwrap_or(index.saturating_sub(1)));
        let mut live = Live::new(self, app, [true; 2]);
        let mut found = None;
        let mut feed = self.watch(Watch { app, journal: Some(0), follow });
        loop {
            let news = tokio::select! {
                news = feed.try_next() => news?,
                Some(chunk) = live.next() => {
                    live.show(chunk, observer)?;
                    continue;
                }
            };
            let status = match news {
                // A MapReduce may journal a task again, and the last result counts.
                Some(News::Entries(entries)) => {
                    let mut results = entries.into_iter().rev().filter_map(|entry| match entry {
                        Entry::Task(result) => Some(result),
                        Entry::Note(_) | Entry::Attempt { .. } => None,
                    });
                    found = results.find(|result| wanted(&result.name)).or(found);
                    if found.is_none() || job.kind == JobKind::MapReduce {
                        continue;
                    }
                    None
                }
                Some(News::Status(status)) => Some(status),
                None if live.has_shown() => return Ok(()),
                None => refuse!(NotFound, "{app} ended with no result for a task {index}"),
            };
            if let Some(result) = found {
                if result.attempts > 1 {
                    live.restart();
                }
                live.finish(of, &result.outcome, observer).await?;
                return observer.flush();
            }
            if status.is_some_and(|status| !status.state.has_ended()) {
                live.start(of, follow);
                if !follow {
                    return live.snapshot(of, observer).await;
                }
            }
        }
    }

    /// Writes what each failed task left into `[STEP/]INDEX/`: its `stdout`, its `stderr` and any
    /// outputs. Returns how many tasks had failed, and what could not be written.
    pub async fn salvage(&self, app: AppId, into: Destination) -> Result<(usize, Vec<Refusal>)> {
        let job = self.call(GetJob(app)).await?;
        let mut catalog = Catalog::new(self, app, &job);
        let mut failed = Vec::new();
        let note = |task: TaskResult| {
            failed.extend(task.outcome.failure.is_some().then_some(task));
            Ok(())
        };
        catalog.results(note).await?;
        let mut courier = Courier::new(self, app, &job, into).await?;
        for TaskResult { name, outcome, .. } in &failed {
            let Some((step, _)) = catalog.locate(name.id) else { continue };
            let under = &format!("{}/{}", job.steps[step].name, name.index).parse()?;
            let (outputs, declared) = (&stream_files(outcome)?, &[TaskPath::default()]);
            courier.deliver(Parcel { outputs, declared, under, writer: None }).await?;
            let (outputs, declared) = (&outcome.outputs, &catalog.outputs(step, name.id).await?);
            courier.deliver(Parcel { outputs, declared, under, writer: None }).await?;
        }
        Ok((failed.len(), courier.problems))
    }
}

fn stream_files(outcome: &Outcome) -> Result<[File; 2]> {
    let file = |name: &str, channel: Channel| -> Result<File> {
        let source = Source::File(channel.of(outcome).clone());
        Ok(File { path: name.parse()?, source, visibility: Visibility::default() })
    };
    Ok([file("stdout", Channel::Stdout)?, file("stderr", Channel::Stderr)?])
}
