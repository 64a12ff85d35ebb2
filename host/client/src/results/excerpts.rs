//! The ends of tasks' streams, each apart from the others, for a page that shows them as they stand.

use std::collections::BTreeMap;

use creel_model::index::Lookup;
use creel_model::journal::TaskResult;
use creel_model::wire::user::{GetJob, GetStatus, LogChunk, LogOf, LogStart, ReadLog};
use creel_model::{AppId, AppStatus, JobKind, Result, TaskName, refusal};
use creel_rpc::Calls;

use super::logs::{LogError, find_task};
use super::observer::StdStream;
use super::stream::{Producer, ResultEvent, ResultStream};
use super::submitted_job::SubmittedJob;
use super::tasks::{TaskRow, TaskState};
use crate::client::Client;

/// How much of each stream is kept when one task is shown, and when several are.
const ALONE_BYTES: u64 = 128 << 10;
const LISTED_BYTES: u64 = 4 << 10;
/// A stored stream is read from its start, to check it. So among several, a longer one is left out.
const LISTED_STORED_BYTES: u64 = 1 << 20;
/// How many finished and how many running tasks are shown together.
const FINISHED_TASKS: usize = 50;
const RUNNING_TASKS: usize = 10;
/// The search for finished tasks that printed ends once it has read this many.
const SEARCHED_TASKS: usize = 20_000;

#[derive(Default)]
pub struct StreamExcerpt {
    /// How many bytes come before these.
    pub skipped: u64,
    pub bytes: Vec<u8>,
}

pub struct LogExcerpt {
    /// `None` for a user's own master.
    pub task: Option<TaskRow>,
    /// One for each [`StdStream`].
    pub streams: [StreamExcerpt; 2],
}

impl Client {
    /// Returns the ends of one task's streams. With no index, it returns those of the program or
    /// master, of the tasks that printed last, and of the longest-running ones.
    pub async fn log_excerpts(
        &self,
        app: AppId,
        (step, index): (Option<&str>, Option<u64>),
    ) -> Result<Vec<LogExcerpt>, LogError> {
        let (job, status) = tokio::try_join!(self.call(GetJob(app)), self.call(GetStatus(app)))?;
        let mut submitted = SubmittedJob::new(self, app, &job);
        Ok(match (job.kind, index) {
            (JobKind::Program, None | Some(1)) => vec![submitted.first_excerpt(&status).await?],
            (JobKind::Program, Some(index)) => return Err(LogError::UnknownTask { app, index }),
            (JobKind::Master, Some(index)) => vec![submitted.task_excerpt(index, None).await?],
            (_, Some(index)) => {
                let id = find_task(&mut submitted, step, index).await?;
                vec![submitted.task_excerpt(index, Some(id)).await?]
            }
            (JobKind::Master, None) => {
                let mut excerpts = vec![submitted.first_excerpt(&status).await?];
                excerpts.extend(submitted.recent_excerpts(&status).await?);
                excerpts
            }
            (_, None) => submitted.recent_excerpts(&status).await?,
        })
    }

    /// Returns `None` if that is not running.
    async fn live_excerpt(&self, app: AppId, of: LogOf, last: u64) -> Option<[StreamExcerpt; 2]> {
        let (stdout, stderr) = (Some(0), Some(0));
        let read = ReadLog { app, of, stdout, stderr, last: Some(last), follow: false };
        let (LogStart(start), mut stream) = self.manager().open(read).await.ok()?;
        let mut streams = start.map(|skipped| StreamExcerpt { skipped, bytes: Vec::new() });
        // A task may print faster than it is read.
        while streams.iter().all(|stream| stream.bytes.len() as u64 <= 2 * last) {
            match stream.reader.next().await {
                Ok(Some(LogChunk::Stdout(bytes))) => streams[0].bytes.extend(bytes),
                Ok(Some(LogChunk::Stderr(bytes))) => streams[1].bytes.extend(bytes),
                _ => break,
            }
        }
        Some(streams)
    }
}

impl SubmittedJob<'_> {
    async fn stored_excerpt(
        &mut self,
        (step, result): (usize, TaskResult),
        last: u64,
    ) -> Result<LogExcerpt> {
        let mut streams = <[StreamExcerpt; 2]>::default();
        for (which, StreamExcerpt { skipped, bytes }) in StdStream::BOTH.iter().zip(&mut streams) {
            let content = which.of(&result.outcome);
            let is_left_out = last == LISTED_BYTES && content.size() > LISTED_STORED_BYTES;
            *skipped = content.size().saturating_sub(if is_left_out { 0 } else { last });
            let keep = |chunk: &[u8]| {
                bytes.extend_from_slice(chunk);
                Ok(())
            };
            self.client.download(self.app, content, *skipped, keep).await?;
        }
        Ok(LogExcerpt { task: Some(self.finished_row(step, result).await?), streams })
    }

    /// The streams of the current or last attempt's program, or master.
    async fn first_excerpt(&mut self, status: &AppStatus) -> Result<LogExcerpt> {
        let is_task = self.job.kind == JobKind::Program;
        let of = LogOf::Attempt(status.attempts);
        if let Some(streams) = self.client.live_excerpt(self.app, of, ALONE_BYTES).await {
            let task = is_task.then(|| TaskRow::unfinished_program(status.clone()));
            return Ok(LogExcerpt { task, streams });
        }
        let mut results = ResultStream::new(self.fork(), status.journal.saturating_sub(1), false);
        let mut last = None;
        loop {
            match results.next().await? {
                ResultEvent::AttemptEnded(attempt) => last = Some((0, attempt)),
                ResultEvent::End(_) => break,
                _ => {}
            }
        }
        let excerpt = match last {
            Some(attempt) => self.stored_excerpt(attempt, ALONE_BYTES).await?,
            None => LogExcerpt::silent(TaskRow::unfinished_program(status.clone())),
        };
        Ok(LogExcerpt { task: excerpt.task.filter(|_| is_task), ..excerpt })
    }

    /// The `id` of a task of a user's own master is not known beforehand.
    async fn task_excerpt(&mut self, index: u64, id: Option<u64>) -> Result<LogExcerpt> {
        let (client, app) = (self.client, self.app);
        let step = id.and_then(|id| self.locate(id)).map_or(0, |(step, _)| step);
        let listed = match id {
            Some(id) => self.waiting_row(step, id).await?,
            None => None,
        };
        let of = id.map_or(LogOf::Index(index), LogOf::Task);
        if let Some(streams) = client.live_excerpt(app, of, ALONE_BYTES).await {
            let row = listed.unwrap_or(TaskRow { index, ..TaskRow::default() });
            return Ok(LogExcerpt {
                task: Some(TaskRow { state: TaskState::Running, ..row }),
                streams,
            });
        }
        let is_wanted = |name: &TaskName| id.map_or(name.index == index, |id| name.id == id);
        let mut results = ResultStream::search(self.fork(), Lookup::Task(index), false);
        let mut found = None;
        while let Some(result) = results.next_result().await? {
            if result.producer == Producer::Task && is_wanted(&result.task.name) {
                found = Some((result.step, result.task));
            }
        }
        match found {
            Some(result) => self.stored_excerpt(result, ALONE_BYTES).await,
            None => listed.map(LogExcerpt::silent).ok_or_else(|| {
                refusal!(NotFound, "{app} has no task {index} that is running or has finished")
            }),
        }
    }

    /// Leaves out the tasks that have printed nothing. The rest are in the order of the items.
    async fn recent_excerpts(&mut self, status: &AppStatus) -> Result<Vec<LogExcerpt>> {
        let mut excerpts = BTreeMap::new();
        let mut running = Vec::from_iter(self.running_rows(None).await?);
        running.sort_by_key(|(_, row)| row.started);
        for (key, row) in running.into_iter().take(RUNNING_TASKS) {
            let live = self.client.live_excerpt(self.app, LogOf::Task(key.1), LISTED_BYTES).await;
            if let Some(streams) = live.filter(|it| it.iter().any(|it| !it.bytes.is_empty())) {
                excerpts.insert(key, LogExcerpt { task: Some(row), streams });
            }
        }
        for (step, result) in self.last_to_print(status.journal).await? {
            let key = (step, result.name.id);
            excerpts.insert(key, self.stored_excerpt((step, result), LISTED_BYTES).await?);
        }
        Ok(excerpts.into_values().collect())
    }

    /// Reads ever more of the end of a journal of `batches`, until it has enough tasks that printed.
    async fn last_to_print(&mut self, batches: u64) -> Result<Vec<(usize, TaskResult)>> {
        let mut span = 2;
        loop {
            let mut results = ResultStream::new(self.fork(), batches.saturating_sub(span), false);
            let (mut found, mut searched) = (Vec::new(), 0);
            while let Some(result) = results.next_result().await? {
                let outcome = &result.task.outcome;
                searched += 1;
                if result.producer == Producer::Task
                    && outcome.stdout.size() + outcome.stderr.size() > 0
                {
                    found.push((result.step, result.task));
                }
            }
            if found.len() >= FINISHED_TASKS || searched >= SEARCHED_TASKS || span >= batches {
                return Ok(found.split_off(found.len().saturating_sub(FINISHED_TASKS)));
            }
            span *= 4;
        }
    }
}

impl LogExcerpt {
    fn silent(task: TaskRow) -> Self {
        Self { task: Some(task), streams: Default::default() }
    }
}
