//! A task whose standard streams pass through the shuffle: its program runs between a source and
//! a sink, and its combiner then does the same. A mapper runs once for each file in its split,
//! and all of those runs share one sink.
//!
//! Half of the container's memory is the program's. The merging and the sorting that go on beside
//! it share the other half.

mod record;

use std::{pin::pin, time::Duration};

use creel_model::{Code, End, Feed, Invocation, Keep, Outcome, Shuffle, ShuffleStats, Template};
use creel_shuffle::{Run, RunSet, SortBudget};
use futures::TryFutureExt;

use super::executor::TaskExecutor;
use super::limits::TaskLimits;
use super::task::{FinishedTask, TaskPipes, TaskSpec};
use crate::shuffle::{self, Feeder, LineSink, RunInput, ShuffleError, ShuffleResult};
use crate::workdir::Workdir;

/// The variable in which a mapper finds the name of its file, as in Hadoop Streaming.
const INPUT_FILE_VARIABLE: &str = "mapreduce_map_input_file";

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
    let began = executor.mailbox.stopwatch.elapsed();
    let flow = ShuffleStats::default();
    let mut task = PipedTask { executor, spec, began, flow, file: None, finished: None };
    if let Err(error) = task.run(workdir).await {
        task.record_error(error);
    }
    if let Some(file) = task.file {
        task.locate_failure(&format!("while reading {file}"));
    }
    let mut finished =
        task.finished.unwrap_or_else(|| FinishedTask::unstarted(Outcome::default(), None));
    let micros = (executor.mailbox.stopwatch.elapsed() - began).as_micros() as u64;
    finished.outcome =
        Outcome { started, micros, flow: Some(task.flow.into()), ..finished.outcome };
    finished
}

struct PipedTask<'a> {
    executor: &'a TaskExecutor,
    spec: &'a TaskSpec<'a>,
    /// What the container's stopwatch showed when the task began.
    began: Duration,
    flow: ShuffleStats,
    /// The input file that is being read, which a failure is to name.
    file: Option<&'a str>,
    /// The combined result of the programs that have run so far.
    finished: Option<FinishedTask>,
}

impl<'a> PipedTask<'a> {
    async fn run(&mut self, workdir: Option<Workdir>) -> Result<(), PipelineError> {
        let (executor, spec) = (self.executor, self.spec);
        let shuffle = spec.prepared.template.shuffle.as_deref();
        let mut sink = LineSink::for_program(shuffle, spec.mode().order, self.room(), spec.logs);
        self.run_each_input(workdir, &mut sink).await?;
        let mut run = self.finish_sink(sink).await?;
        if let Some((keep, combiner)) = self.combiner()
            && let Some(sorted) = run.take()
        {
            run = self.combine(sorted, keep, combiner).await?;
        }
        if let Some(run) = run {
            let kept = shuffle::keep(&executor.app.client, &run, spec.mode().cache);
            self.flow.kept =
                Some(self.within_limits(executor.mailbox.stopwatch.excluding(kept)).await?);
        }
        Ok(())
    }

    /// Runs the task's own program on each of its inputs in turn, until a run fails.
    async fn run_each_input(
        &mut self,
        mut workdir: Option<Workdir>,
        sink: &mut LineSink<'_>,
    ) -> Result<(), PipelineError> {
        let (executor, spec) = (self.executor, self.spec);
        let files = spec.own.extras.as_ref().map_or(&[][..], |extras| &extras.files);
        let inputs = RunInput::list(spec.feed(), spec.stdin(), files);
        let mut feeder = Feeder::new(
            &executor.app.client,
            &executor.mailbox.stopwatch,
            spec.mode(),
            self.room(),
        );
        let mut own = spec.own.clone();
        for (at, input) in inputs.iter().enumerate() {
            if let Some((used, changes)) = self.finished.as_mut().and_then(|it| it.files.take()) {
                workdir = used.repair(changes, &spec.outputs()).await;
            }
            self.file = input.file_name();
            own.env.truncate(spec.own.env.len());
            own.env.extend(self.file.map(|name| (INPUT_FILE_VARIABLE.into(), name.into())));
            let pipes = TaskPipes::around(&spec.prepared.template.program);
            let spec =
                TaskSpec { own: &own, pipes: Some(&pipes), fuel_used: self.fuel_used(), ..*spec };
            let source = feeder.feed(&inputs[at..], &pipes.stdin);
            let ran = self.run_stage(&spec, workdir.take(), source, sink).await;
            self.record_flow(&pipes);
            if ran.is_err() || self.has_failed() {
                return ran;
            }
        }
        self.file = None;
        Ok(())
    }

    /// Returns the sink's sorted run, if it makes one and no program has failed.
    async fn finish_sink(&self, sink: LineSink<'_>) -> Result<Option<Run>, PipelineError> {
        if self.has_failed() {
            return Ok(None);
        }
        self.within_limits(self.executor.mailbox.unless_paused(sink.finish())).await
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
        let (pipes, room) = (TaskPipes::around(&combiner.program), self.room());
        let order = self.spec.mode().order;
        let source = async {
            let mut pile = RunSet::new(room.clone(), order);
            pile.add(sorted).await?;
            shuffle::feed_merged(pile, &pipes.stdin).await
        };
        let mut sink = LineSink::partitioned(keep, order, room.clone(), self.spec.logs);
        let (prepared, own) =
            (&self.executor.app.prepare_template(combiner), &Invocation::default());
        let spec = TaskSpec {
            pipes: Some(&pipes),
            fuel_used: self.fuel_used(),
            ..TaskSpec::new(prepared, own, self.spec.logs)
        };
        self.run_stage(&spec, None, source, &mut sink).await?;
        self.locate_failure("in the combiner");
        self.finish_sink(sink).await
    }

    /// Runs one program between the `source` that fills its input and the `sink` that empties its
    /// output, and records how the program ended.
    async fn run_stage(
        &mut self,
        spec: &TaskSpec<'_>,
        workdir: Option<Workdir>,
        source: impl Future<Output = ShuffleResult>,
        sink: &mut LineSink<'_>,
    ) -> Result<(), PipelineError> {
        let pipes = spec.pipes.expect("the order is piped");
        let source = source.inspect_ok(|()| pipes.stdin.close());
        // A paused sink soon holds up the source too, through the pipes between them.
        let sink = self.executor.mailbox.unless_paused(sink.drain(&pipes.stdout));
        let flowing = futures::future::try_join(source, sink).map_ok(drop);
        if spec.prepared.template.program.code == Code::PassThrough {
            self.executor.mailbox.enter(creel_model::TaskPhase::Executing);
            return self.within_limits(flowing).await;
        }
        let executor = self.executor;
        let preparing = executor.mailbox.stopwatch.pause();
        let ready = match executor.prepare(spec, workdir).await {
            Ok(ready) => ready,
            Err(finished) => {
                self.record(*finished);
                return Ok(());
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
                    (finished, if succeeded { flowing.await } else { Ok(()) })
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
        let has_files = self.finished.as_ref().is_some_and(|earlier| earlier.files.is_some());
        if let Some((used, changes)) = finished.files.take_if(|_| has_files)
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
        let timeout = self.limits().timeout();
        let stopwatch = &self.executor.mailbox.stopwatch;
        let left = timeout.map(|timeout| timeout.saturating_sub(stopwatch.elapsed() - self.began));
        tokio::select! {
            biased;
            end = self.executor.mailbox.stopped() => Err(PipelineError::Stopped(end)),
            flowed = work => flowed.map_err(PipelineError::Shuffle),
            () = stopwatch.expiry(left) => Err(PipelineError::Timeout),
        }
    }

    fn limits(&self) -> TaskLimits<'a> {
        TaskLimits { is_piped: true, ..self.executor.limits(self.spec) }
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
