//! Reads an application's results as they come, and hands each to where it belongs.

use std::collections::BTreeMap;

use creel_clashes::Writer;
use creel_model::journal::TaskResult;
use creel_model::wire::user::LogOf;
use creel_model::{
    AppId, AppState, AppStatus, Failure, Job, Refusal, Result, Step, StepRole, TaskName,
};

use futures::FutureExt;

use super::destination::Destination;
use super::journal::OpenJournal;
use super::live::LiveOutput;
use super::observer::{Observer, StdStream};
use super::part_files::PartFiles;
use super::printer::{Printout, TaskPrinter};
use super::reorder::TaskPlace;
use super::routes::{Show, StreamRoutes};
use super::stream::{Producer, ResultEvent, ResultStream, RunResult};
use super::submitted_job::SubmittedJob;
use super::writer::{IfExists, OutputWriter};
use crate::client::Client;

/// A [`ResultSummary`] names at most this many failed tasks.
const NAMED_FAILURES: usize = 100;
/// Queued files do not wait for another batch of results once this many printouts wait for them.
const MAX_HELD_BACK: usize = 256;

/// What to do with an application's results. By default they are only summed up.
#[derive(Default)]
pub struct CollectOptions {
    /// Whether to go on until the application has ended.
    pub follow: bool,
    pub stdout: Show,
    pub stderr: Show,
    /// Where to write the outputs, and the streams that the job sends to files.
    pub files: Option<Destination>,
    /// The stream to read on, if the application has just been submitted and `follow` is set.
    pub journal: Option<OpenJournal>,
}

pub struct ResultSummary {
    pub status: AppStatus,
    /// How the user's own program or master failed, if it did.
    pub failure: Option<Failure>,
    /// The first of the failed tasks, in order.
    pub failed: Vec<FailedTask>,
    /// Why results that exist were not written.
    pub problems: Vec<Refusal>,
    /// The first of the files that were to take a task's standard output, and were left as they
    /// were because the task failed.
    pub kept: Vec<String>,
    /// How many results were read, and how many of those were reused from earlier runs.
    pub results: u64,
    pub reused: u64,
}

impl ResultSummary {
    fn of(status: AppStatus) -> Self {
        let (failed, problems, kept) = (Vec::new(), Vec::new(), Vec::new());
        Self { status, failure: None, failed, problems, kept, results: 0, reused: 0 }
    }
}

pub struct FailedTask {
    /// The name of the task's step, which is empty outside a workflow.
    pub step: String,
    pub name: TaskName,
    /// Its named values.
    pub values: Vec<(String, String)>,
    pub failure: Failure,
}

impl Client {
    /// Prints and writes an application's results as `options` ask, and sums them up.
    pub async fn collect(
        &self,
        app: AppId,
        job: &Job,
        options: CollectOptions,
        observer: &mut dyn Observer,
    ) -> Result<ResultSummary> {
        // With nothing to print or write, the journal is needed only to explain a failure.
        if [options.stdout, options.stderr] == [Show::Never; 2] && options.files.is_none() {
            let status = self.last_status(app, options.follow, |it| observer.status(it)).await?;
            if status.state == AppState::Succeeded && status.tasks.failed == 0 {
                return Ok(ResultSummary::of(status));
            }
        }
        ResultCollector::new(self, app, job, options, observer).run().await
    }
}

struct ResultCollector<'a> {
    /// The job as it was before any of its steps was listed in the cluster.
    job: &'a Job,
    results: ResultStream<'a>,
    observer: &'a mut dyn Observer,
    follow: bool,
    /// Where the streams of each step go.
    routes: Vec<StreamRoutes>,
    /// There is no writer if the caller wants no files.
    writer: Option<OutputWriter<'a>>,
    part_files: PartFiles,
    printer: TaskPrinter<'a>,
    /// Tasks' streams that wait for queued files, since a reader may open a file that one names.
    held_back: Vec<(TaskPlace, Printout)>,
    /// The results that wait for those files, if the observer wants them.
    finished: Vec<RunResult>,
    /// This shows the user's own program or master while it runs.
    live: LiveOutput<'a>,
    /// The result of the user's own program or master, which is handed over last.
    first_container: Option<RunResult>,
    /// The first of the failed tasks.
    failed: BTreeMap<TaskPlace, FailedTask>,
    /// How many results there have been, and how many of those were reused.
    counts: (u64, u64),
}

impl<'a> ResultCollector<'a> {
    fn new(
        client: &'a Client,
        app: AppId,
        job: &'a Job,
        options: CollectOptions,
        observer: &'a mut dyn Observer,
    ) -> Self {
        let submitted = SubmittedJob::new(client, app, job);
        let CollectOptions { follow, stdout, stderr, files, journal } = options;
        let route =
            |step: &Step| StreamRoutes::new(&step.delivery, [stdout, stderr], files.is_some());
        let routes = Vec::from_iter(job.steps.iter().map(route));
        let live = if job.kind.is_built_in() { [false; 2] } else { routes[0].shown(Show::Live) };
        Self {
            job,
            results: match journal {
                Some(journal) => ResultStream::follow(submitted, journal),
                None => ResultStream::new(submitted, 0, follow),
            },
            observer,
            follow,
            routes,
            writer: files.map(|files| OutputWriter::new(client, app, job, files)),
            part_files: PartFiles::default(),
            printer: TaskPrinter::new(client, app, job.steps.len()),
            held_back: Vec::new(),
            finished: Vec::new(),
            live: LiveOutput::new(client, app, live),
            first_container: None,
            failed: BTreeMap::new(),
            counts: (0, 0),
        }
    }

    async fn run(mut self) -> Result<ResultSummary> {
        let handled = self.handle_all().await;
        // Even after an error, the files of the tasks that were handled are delivered.
        let unwritten = match self.writer {
            Some(writer) => writer.finish().await,
            None => Default::default(),
        };
        let mut summary = handled?;
        (summary.problems, summary.kept) = unwritten;
        (summary.results, summary.reused) = self.counts;
        summary.failed = self.failed.into_values().collect();
        Ok(summary)
    }

    /// Finishes the queued files, and then prints what was held back for them.
    async fn flush(&mut self) -> Result<()> {
        if let Some(writer) = &mut self.writer {
            writer.flush().await;
        }
        for (place, printout) in std::mem::take(&mut self.held_back) {
            self.printer.add(&self.results.job.job.steps, place, printout, self.observer).await?;
        }
        self.finished.drain(..).for_each(|result| self.observer.result(result));
        Ok(())
    }

    /// Delivers all that has been handled, unless files are queued and the next event has come
    /// already, which is then returned. Each delivery costs a round trip, so results that came during
    /// one share the next.
    async fn flush_unless_ready(&mut self) -> Result<Option<Result<ResultEvent>>> {
        let may_wait = self.writer.as_ref().is_some_and(OutputWriter::has_queued)
            && self.held_back.len() < MAX_HELD_BACK;
        let ready = may_wait.then(|| self.results.next().now_or_never()).flatten();
        if !matches!(ready, Some(Ok(_))) {
            self.flush().await?;
            self.observer.flush()?;
        }
        Ok(ready)
    }

    async fn handle_all(&mut self) -> Result<ResultSummary> {
        let mut ready = None;
        loop {
            let event = match ready.take() {
                Some(event) => event,
                None => self.live.show_until(self.results.next(), self.observer).await,
            };
            match event? {
                ResultEvent::Result(result) => match result.producer {
                    Producer::Task => self.handle_task(result).await?,
                    Producer::Program | Producer::Master => self.first_container = Some(result),
                },
                ResultEvent::AttemptEnded(TaskResult { attempts, outcome, .. }) => {
                    self.live.finish(LogOf::Attempt(attempts), &outcome, self.observer).await?;
                }
                ResultEvent::BatchEnded => {
                    ready = self.flush_unless_ready().await?;
                }
                ResultEvent::Status(status) => {
                    if status.node.is_some() {
                        self.live.start(LogOf::Attempt(status.attempts), self.follow);
                    }
                    self.observer.status(&status);
                    ready = self.flush_unless_ready().await?;
                }
                ResultEvent::End(status) => return self.finish(*status).await,
            }
        }
    }

    /// The futures that write files are boxed, or their kilobytes would be copied for every task.
    async fn handle_task(&mut self, mut result: RunResult) -> Result<()> {
        if !result.output_files().is_empty() {
            Box::pin(self.write_outputs(&result)).await?;
        }
        self.count(&result);
        // A user's own master decides what becomes of its tasks' streams.
        if self.job.kind.is_built_in() {
            let delivery = &self.job.steps[result.step].delivery;
            if self.job.role(result.step) != StepRole::Tasks {
                self.part_files.take(self.job, &mut result);
            } else if delivery.stdout.is_some() || delivery.stderr.is_some() {
                Box::pin(self.write_streams(&result)).await?;
            }
            self.print(&mut result).await?;
        }
        self.finished.extend(self.observer.wants_results().then(|| result.clone()));
        let TaskResult { name, outcome, .. } = result.task;
        if let Some(failure) = outcome.failure {
            let step = self.job.steps[result.step].name.clone();
            let values = Box::pin(self.results.job.values(result.step, name.id)).await?;
            self.failed
                .insert((result.step, result.position), FailedTask { step, name, values, failure });
            if self.failed.len() > NAMED_FAILURES {
                self.failed.pop_last();
            }
        }
        Ok(())
    }

    fn count(&mut self, result: &RunResult) {
        self.counts.0 += 1;
        self.counts.1 += u64::from(result.task.outcome.cached);
    }

    async fn write_outputs(&mut self, result: &RunResult) -> Result<()> {
        let files = result.output_files();
        let Some(writer) = self.writer.as_mut().filter(|_| !files.is_empty()) else {
            return Ok(());
        };
        let TaskName { id, index, .. } = result.task.name;
        // The tasks of a user's own master may replace each other's files.
        let may_replace = result.producer == Producer::Task && !self.job.kind.is_built_in();
        let owner = (!may_replace).then_some(Writer { step: result.step, index });
        self.results
            .job
            .outputs(id, files, async |entry| {
                writer.write_output(entry, owner).await;
                Ok(())
            })
            .await
    }

    /// Writes the streams that go to files. Standard error is a log, so the latest always replaces
    /// what is there. Standard output is a result, so that of a failed task replaces nothing.
    async fn write_streams(&mut self, result: &RunResult) -> Result<()> {
        let Some(writer) = &mut self.writer else { return Ok(()) };
        let RunResult { step, succeeded, ref task, .. } = *result;
        for stream in StdStream::BOTH {
            if let Some(path) = self.results.job.stream_path(result, stream).await? {
                let replaces = succeeded || stream == StdStream::Stderr;
                let if_exists = if replaces { IfExists::Replace } else { IfExists::Keep };
                let owner = Some(Writer { step, index: task.name.index });
                writer.write_stream(&path, stream.of(&task.outcome), owner, if_exists).await;
            }
        }
        Ok(())
    }

    /// Moves the streams that are to be shown out of `result`, and prints them in their turn.
    async fn print(&mut self, result: &mut RunResult) -> Result<()> {
        let step = &self.job.steps[result.step];
        let routes = &self.routes[result.step];
        let TaskResult { name, outcome, .. } = &mut result.task;
        let streams =
            [(StdStream::Stdout, &mut outcome.stdout), (StdStream::Stderr, &mut outcome.stderr)];
        let streams = streams.map(|(stream, content)| {
            (routes.is_shown(stream) && content.size() > 0).then(|| std::mem::take(content))
        });
        let mut tag = None;
        if step.delivery.tag {
            let values = Box::pin(self.results.job.values(result.step, name.id)).await?;
            let values = Vec::from_iter(values.into_iter().map(|(_, value)| value)).join(" ");
            tag = Some(match &name.item {
                item if item.is_empty() => step.name.clone(),
                item if values.is_empty() || values == *item => item.clone(),
                item => format!("{item} {values}"),
            });
        }
        let (place, printout) = ((result.step, result.position), Printout { tag, streams });
        if self.held_back.is_empty() && !self.writer.as_ref().is_some_and(OutputWriter::has_queued)
        {
            return self
                .printer
                .add(&self.results.job.job.steps, place, printout, self.observer)
                .await;
        }
        self.held_back.push((place, printout));
        Ok(())
    }

    /// Hands over what the user's own program or master left.
    async fn handle_first_container(&mut self, result: &RunResult) -> Result<()> {
        let SubmittedJob { client, app, .. } = self.results.job;
        let TaskResult { attempts, outcome, .. } = &result.task;
        if result.producer == Producer::Program {
            self.count(result);
        }
        self.write_outputs(result).await?;
        self.write_streams(result).await?;
        self.finished.extend(self.observer.wants_results().then(|| result.clone()));
        self.flush().await?;
        let mut once = LiveOutput::new(client, app, self.routes[0].shown(Show::Once));
        once.finish(LogOf::Attempt(*attempts), outcome, self.observer).await
    }

    async fn finish(&mut self, status: AppStatus) -> Result<ResultSummary> {
        self.flush().await?;
        self.printer.finish(&self.results.job.job.steps, self.observer).await?;
        if status.node.is_some() {
            self.live.snapshot(LogOf::Attempt(status.attempts), self.observer).await?;
        }
        let mut summary = ResultSummary::of(status);
        if let Some(result) = self.first_container.take() {
            self.handle_first_container(&result).await?;
            summary.failure = result.task.outcome.failure;
        }
        self.observer.flush()?;
        if let Some(writer) = &mut self.writer {
            let SubmittedJob { client, app, ref job, .. } = self.results.job;
            std::mem::take(&mut self.part_files).write(job, summary.status.state, writer).await;
            if let Some(report) = &job.report {
                let written = client.write_report(app, &mut writer.destination, report).await;
                writer.record(written);
            }
        }
        Ok(summary)
    }
}
