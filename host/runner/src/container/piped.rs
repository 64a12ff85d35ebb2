//! A task whose standard streams pass through the shuffle: its program runs between a source and
//! a sink, and its combiner then does the same.
//!
//! Half of the container's memory is the program's. The merging and the sorting that go on beside
//! it share the other half.

use std::{pin::pin, time::Duration};

use creel_model::units::Size;
use creel_model::{Cause, Code, End, Feed, Invocation, JobOption, Keep, Outcome, ShuffleStats};
use creel_model::{Shuffle, Template, Visibility};
use creel_shuffle::{Partitioner, Run, RunSet, SortBudget};
use futures::TryFutureExt;

use super::executor::TaskExecutor;
use super::failure::{self, fail_if_successful};
use super::task::{FinishedTask, TaskPipes, TaskSpec};
use crate::shuffle::{self, ShuffleError, ShuffleResult};
use crate::workdir::Workdir;

/// Why the host's work for a task came to nothing.
enum PipelineError {
    Shuffle(ShuffleError),
    Timeout,
    Stopped(End),
}

pub async fn execute(
    executor: &TaskExecutor,
    spec: &TaskSpec<'_>,
    workdir: Option<Workdir>,
) -> FinishedTask {
    let started = creel_os::now().0;
    let pipes = TaskPipes::around(&spec.prepared.template.program);
    let spec = &TaskSpec { pipes: Some(&pipes), ..*spec };
    let began = executor.mailbox.stopwatch.elapsed();
    let mut task =
        PipedTask { executor, spec, began, flow: ShuffleStats::default(), finished: None };
    if let Err(error) = task.run(&pipes, workdir).await {
        task.record_error(error);
    }
    let mut finished =
        task.finished.unwrap_or_else(|| FinishedTask::unstarted(Outcome::default(), None));
    let flow =
        ShuffleStats { read: pipes.stdin.passed(), printed: pipes.stdout.passed(), ..task.flow };
    let micros = (executor.mailbox.stopwatch.elapsed() - began).as_micros() as u64;
    finished.outcome = Outcome { started, micros, flow: Some(Box::new(flow)), ..finished.outcome };
    finished
}

struct PipedTask<'a> {
    executor: &'a TaskExecutor,
    spec: &'a TaskSpec<'a>,
    /// What the container's stopwatch showed when the task began.
    began: Duration,
    flow: ShuffleStats,
    /// The combined result of the programs that have run so far.
    finished: Option<FinishedTask>,
}

impl<'a> PipedTask<'a> {
    async fn run(
        &mut self,
        pipes: &TaskPipes,
        workdir: Option<Workdir>,
    ) -> Result<(), PipelineError> {
        let (app, spec, room) = (&self.executor.app.client, self.spec, self.room());
        let stopwatch = &self.executor.mailbox.stopwatch;
        let source = async {
            match (spec.feed(), spec.stdin()) {
                (Some(feed), _) => {
                    shuffle::feed(app, feed, room.clone(), &pipes.stdin, stopwatch).await
                }
                (None, Some(content)) => {
                    shuffle::feed_content(
                        app,
                        content,
                        Visibility::Application,
                        &pipes.stdin,
                        stopwatch,
                    )
                    .await
                }
                (None, None) => Ok(()),
            }
        };
        let sink = async {
            let partitioner = match spec.prepared.template.shuffle.as_deref() {
                None => return shuffle::print(&pipes.stdout, spec.logs).await.map(|()| None),
                Some(Shuffle::Sample(keys)) => {
                    return shuffle::sample(&pipes.stdout, *keys, spec.logs).await.map(|()| None);
                }
                Some(Shuffle::Keep(Keep { combiner: Some(_), .. })) => Partitioner::by_hash(1),
                Some(Shuffle::Keep(keep)) => shuffle::partitioner(keep),
            };
            shuffle::sort(&pipes.stdout, partitioner, room.clone()).await.map(Some)
        };
        let mut run = self.run_stage(spec, workdir, source, sink).await?.flatten();
        if let Some((keep, combiner)) = self.combiner()
            && let Some(sorted) = run.take()
        {
            run = self.combine(sorted, keep, combiner).await?;
        }
        if let Some(run) = run {
            self.flow.kept =
                Some(self.within_limits(stopwatch.excluding(shuffle::keep(app, &run))).await?);
        }
        Ok(())
    }

    fn combiner(&self) -> Option<(&'a Keep, Template)> {
        let template = &self.spec.prepared.template;
        let Shuffle::Keep(keep) = template.shuffle.as_deref()? else { return None };
        let (program, args) = keep.combiner.clone()?;
        let (env, inputs) = (template.invocation.env.clone(), template.invocation.inputs.clone());
        let invocation = Invocation { args, env, inputs, ..Invocation::default() };
        Some((keep, Template { program, invocation, shuffle: None, ..template.clone() }))
    }

    async fn combine(
        &mut self,
        sorted: Run,
        keep: &Keep,
        combiner: Template,
    ) -> Result<Option<Run>, PipelineError> {
        let fuel_used = self.finished.as_ref().map_or(0, |finished| finished.outcome.fuel);
        let (pipes, room) = (TaskPipes::around(&combiner.program), self.room());
        let source = async {
            let mut pile = RunSet::new(room.clone());
            pile.add(sorted).await?;
            shuffle::feed_merged(pile, &pipes.stdin).await
        };
        let sink = shuffle::sort(&pipes.stdout, shuffle::partitioner(keep), room.clone());
        let (prepared, own) =
            (&self.executor.app.prepare_template(combiner), &Invocation::default());
        let spec = TaskSpec {
            pipes: Some(&pipes),
            fuel_used,
            ..TaskSpec::new(prepared, own, self.spec.logs)
        };
        let combined = self.run_stage(&spec, None, source, sink).await;
        if let Some(failure) =
            self.finished.as_mut().and_then(|finished| finished.outcome.failure.as_mut())
        {
            failure.message.insert_str(0, "in the combiner, ");
        }
        combined
    }

    /// Runs one program between the `source` that fills its input and the `sink` that empties its
    /// output. Returns `None` if the program failed.
    async fn run_stage<T>(
        &mut self,
        spec: &TaskSpec<'_>,
        workdir: Option<Workdir>,
        source: impl Future<Output = ShuffleResult>,
        sink: impl Future<Output = ShuffleResult<T>>,
    ) -> Result<Option<T>, PipelineError> {
        let pipes = spec.pipes.expect("the order is piped");
        let source = source.inspect_ok(|()| pipes.stdin.close());
        // A paused sink soon holds up the source too, through the pipes between them.
        let sink = self.executor.mailbox.unless_paused(sink);
        let flowing = futures::future::try_join(source, sink).map_ok(|((), end)| Some(end));
        if spec.prepared.template.program.code == Code::PassThrough {
            return self.within_limits(flowing).await;
        }
        let executor = self.executor;
        let preparing = executor.mailbox.stopwatch.pause();
        let ready = match executor.prepare(spec, workdir).await {
            Ok(ready) => ready,
            Err(finished) => {
                self.record(*finished);
                return Ok(None);
            }
        };
        drop(preparing);
        let (mut finished, flowed) = {
            let (mut flowing, mut program) =
                (pin!(self.within_limits(flowing)), pin!(executor.run(spec, ready, None)));
            tokio::select! {
                biased;
                finished = &mut program => {
                    pipes.stdin.close();
                    pipes.stdout.close();
                    let succeeded = finished.outcome.failure.is_none();
                    (finished, if succeeded { flowing.await } else { Ok(None) })
                }
                // The sink cannot finish before the program, so this is a failure.
                flowed = &mut flowing => {
                    pipes.broken.cancel();
                    let finished = program.await;
                    let outcome = Outcome { failure: None, exit_code: 0, ..finished.outcome };
                    (FinishedTask { outcome, stopped: None, ..finished }, flowed)
                }
            }
        };
        // A combiner's working directory is kept for the next map's combiner.
        if let Some((used, changes)) = finished.files.take_if(|_| self.finished.is_some())
            && let Some(repaired) = used.repair(changes, &[]).await
        {
            executor.app.keep_workdir(repaired);
        }
        self.record(finished);
        flowed
    }

    /// Holds the host's work to the task's time, and to its container's life.
    async fn within_limits<T>(
        &self,
        work: impl Future<Output = ShuffleResult<T>>,
    ) -> Result<T, PipelineError> {
        let timeout = self.executor.limits(self.spec).timeout();
        let stopwatch = &self.executor.mailbox.stopwatch;
        let left = timeout.map(|timeout| timeout.saturating_sub(stopwatch.elapsed() - self.began));
        tokio::select! {
            biased;
            end = self.executor.mailbox.stopped() => Err(PipelineError::Stopped(end)),
            flowed = work => flowed.map_err(PipelineError::Shuffle),
            () = stopwatch.expiry(left) => Err(PipelineError::Timeout),
        }
    }

    /// Adds a program's result to the task's. The task's files remain those of its first program.
    fn record(&mut self, next: FinishedTask) {
        let Some(FinishedTask { outcome, stopped, .. }) = &mut self.finished else {
            return self.finished = Some(next);
        };
        outcome.fuel = outcome.fuel.saturating_add(next.outcome.fuel);
        outcome.peak_memory = outcome.peak_memory.max(next.outcome.peak_memory);
        *stopped = next.stopped;
        fail_if_successful(outcome, next.outcome);
    }

    fn record_error(&mut self, error: PipelineError) {
        let (limits, mut stopped) = (self.executor.limits(self.spec), None);
        let failure = match error {
            PipelineError::Stopped(end) => failure::stopped(*stopped.insert(end)),
            PipelineError::Timeout => limits.timed_out(),
            PipelineError::Shuffle(ShuffleError::Lost(ids, why)) => {
                self.flow.lost = ids;
                failure::failed(Cause::Lost, format!("an output that it reads is lost: {why}"))
            }
            PipelineError::Shuffle(ShuffleError::LongLine { limit }) => {
                let (limit, memory) = (Size(limit as u64), Size(limits.container.resource.memory));
                let message = format!(
                    "a line is longer than the {limit} that can be sorted in {memory} of memory\n\
                     help: raise the limit with {}",
                    JobOption("memory")
                );
                failure::failed(Cause::Memory, message)
            }
            PipelineError::Shuffle(_) if self.spec.logs.quota.was_refused() => limits.out_of_disk(),
            PipelineError::Shuffle(ShuffleError::Refused(refusal)) => self.spec.error(refusal),
        };
        self.record(FinishedTask::unstarted(failure, stopped));
    }

    /// The memory and disk for one of the host's stages. Stages that run at once divide the host's
    /// half of the memory.
    fn room(&self) -> SortBudget {
        let merges = matches!(self.spec.feed(), Some(Feed::Merge { .. }));
        let stages = match self.spec.prepared.template.shuffle.as_deref() {
            Some(Shuffle::Keep(keep)) if merges || keep.combiner.is_some() => 2,
            _ => 1,
        };
        shuffle::room(self.executor.container.resource.memory / 2 / stages, &self.spec.logs.quota)
    }
}
