//! A task whose standard streams pass through the shuffle: its program runs between a source and
//! a sink, and its combiner then does the same.
//!
//! Half of the container's memory is the program's. The merging and the sorting that go on beside
//! it share the other half.

use std::{pin::pin, time::Duration};

use creel_model::units::Size;
use creel_model::{Cause, Code, End, Feed, Flow, Invocation, JobOption, Keep, Outcome, Program};
use creel_model::{Shuffle, Template, Visibility};
use creel_sandbox::stdio::Pipe;
use creel_shuffle::{Partitioner, Pile, Room, Run};
use futures::TryFutureExt;
use tokio_util::sync::CancellationToken;

use super::{FinishedTask, Order, Worker, fail_if_successful, verdict};
use crate::shuffle::{self, Fault, Flowed};
use crate::workdir::Workdir;

/// What stands in for a program's standard input and output.
pub struct Pipes {
    stdin: Pipe,
    stdout: Pipe,
    /// Set when the source or the sink has failed, which ends the program.
    pub broken: CancellationToken,
}

impl Pipes {
    pub fn ends(&self) -> [Pipe; 2] {
        [self.stdin.clone(), self.stdout.clone()]
    }

    fn around(program: &Program) -> Self {
        let stdin = Pipe::default();
        let stdout =
            if program.code == Code::PassThrough { stdin.clone() } else { Pipe::default() };
        Self { stdin, stdout, broken: CancellationToken::new() }
    }
}

/// Why the host's work for a task came to nothing.
enum Halt {
    Fault(Fault),
    Timeout,
    Stopped(End),
}

impl<'a> Order<'a> {
    pub fn is_piped(&self) -> bool {
        let Template { program, shuffle, .. } = &self.prepared.template;
        program.code == Code::PassThrough || shuffle.is_some() || self.feed().is_some()
    }

    fn feed(&self) -> Option<&'a Feed> {
        self.own.feed.as_deref().or(self.prepared.template.invocation.feed.as_deref())
    }
}

impl Worker {
    pub(super) async fn execute_piped(
        &self,
        order: &Order<'_>,
        workdir: Option<Workdir>,
    ) -> FinishedTask {
        let started = creel_os::now().0;
        let pipes = Pipes::around(&order.prepared.template.program);
        let order = &Order { pipes: Some(&pipes), ..*order };
        let began = self.mailbox.stopwatch.elapsed();
        let mut task = Piped { worker: self, order, began, flow: Flow::default(), over: None };
        if let Err(halt) = task.run(&pipes, workdir).await {
            task.halt(halt);
        }
        let mut over =
            task.over.unwrap_or_else(|| FinishedTask::unstarted(Outcome::default(), None));
        let flow = Flow { read: pipes.stdin.passed(), printed: pipes.stdout.passed(), ..task.flow };
        let micros = (self.mailbox.stopwatch.elapsed() - began).as_micros() as u64;
        over.outcome = Outcome { started, micros, flow: Some(Box::new(flow)), ..over.outcome };
        over
    }
}

struct Piped<'a> {
    worker: &'a Worker,
    order: &'a Order<'a>,
    /// What the container's stopwatch showed when it began.
    began: Duration,
    flow: Flow,
    /// Of the programs that have run so far.
    over: Option<FinishedTask>,
}

impl<'a> Piped<'a> {
    async fn run(&mut self, pipes: &Pipes, workdir: Option<Workdir>) -> Result<(), Halt> {
        let (app, order, room) = (&self.worker.app.client, self.order, self.room());
        let stopwatch = &self.worker.mailbox.stopwatch;
        let source = async {
            match (order.feed(), order.stdin()) {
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
            let partitioner = match order.prepared.template.shuffle.as_deref() {
                None => return shuffle::print(&pipes.stdout, order.logs).await.map(|()| None),
                Some(Shuffle::Sample(keys)) => {
                    return shuffle::sample(&pipes.stdout, *keys, order.logs).await.map(|()| None);
                }
                Some(Shuffle::Keep(Keep { combiner: Some(_), .. })) => Partitioner::by_hash(1),
                Some(Shuffle::Keep(keep)) => shuffle::partitioner(keep),
            };
            shuffle::sort(&pipes.stdout, partitioner, room.clone()).await.map(Some)
        };
        let mut run = self.stage(order, workdir, source, sink).await?.flatten();
        if let Some((keep, combiner)) = self.combiner()
            && let Some(sorted) = run.take()
        {
            run = self.combine(sorted, keep, combiner).await?;
        }
        if let Some(run) = run {
            self.flow.kept = Some(self.watch(stopwatch.excluding(shuffle::keep(app, &run))).await?);
        }
        Ok(())
    }

    fn combiner(&self) -> Option<(&'a Keep, Template)> {
        let template = &self.order.prepared.template;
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
    ) -> Result<Option<Run>, Halt> {
        let burnt = self.over.as_ref().map_or(0, |over| over.outcome.fuel);
        let (pipes, room) = (Pipes::around(&combiner.program), self.room());
        let source = async {
            let mut pile = Pile::new(room.clone());
            pile.add(sorted).await?;
            shuffle::feed_merged(pile, &pipes.stdin).await
        };
        let sink = shuffle::sort(&pipes.stdout, shuffle::partitioner(keep), room.clone());
        let (prepared, own) = (&self.worker.app.prepare_template(combiner), &Invocation::default());
        let order = Order { prepared, own, logs: self.order.logs, pipes: Some(&pipes), burnt };
        let combined = self.stage(&order, None, source, sink).await;
        if let Some(failure) = self.over.as_mut().and_then(|over| over.outcome.failure.as_mut()) {
            failure.message.insert_str(0, "in the combiner, ");
        }
        combined
    }

    /// Runs one program with what fills and empties its pipes. `None` if the program failed.
    async fn stage<T>(
        &mut self,
        order: &Order<'_>,
        workdir: Option<Workdir>,
        source: impl Future<Output = Flowed>,
        sink: impl Future<Output = Flowed<T>>,
    ) -> Result<Option<T>, Halt> {
        let pipes = order.pipes.expect("the order is piped");
        let source = source.inspect_ok(|()| pipes.stdin.close());
        // A paused sink soon holds up the source too, through the pipes between them.
        let sink = self.worker.mailbox.unless_paused(sink);
        let flowing = futures::future::try_join(source, sink).map_ok(|((), end)| Some(end));
        if order.prepared.template.program.code == Code::PassThrough {
            return self.watch(flowing).await;
        }
        let worker = self.worker;
        let preparing = worker.mailbox.stopwatch.hold();
        let setup = match worker.prepare(order, workdir).await {
            Ok(setup) => setup,
            Err(over) => {
                self.record(*over);
                return Ok(None);
            }
        };
        drop(preparing);
        let (mut over, flowed) = {
            let (mut flowing, mut program) =
                (pin!(self.watch(flowing)), pin!(worker.run(order, setup, None)));
            tokio::select! {
                biased;
                over = &mut program => {
                    pipes.stdin.close();
                    pipes.stdout.close();
                    let succeeded = over.outcome.failure.is_none();
                    (over, if succeeded { flowing.await } else { Ok(None) })
                }
                // The sink cannot finish before the program, so this is a failure.
                flowed = &mut flowing => {
                    pipes.broken.cancel();
                    let over = program.await;
                    let outcome = Outcome { failure: None, exit_code: 0, ..over.outcome };
                    (FinishedTask { outcome, stopped: None, ..over }, flowed)
                }
            }
        };
        // A combiner's directory is laid out for the next map's.
        if let Some((used, changes)) = over.files.take_if(|_| self.over.is_some())
            && let Some(repaired) = used.repair(changes, &[]).await
        {
            worker.app.keep_workdir(repaired);
        }
        self.record(over);
        flowed
    }

    /// Holds the host's work to the task's time, and to its container's life.
    async fn watch<T>(&self, work: impl Future<Output = Flowed<T>>) -> Result<T, Halt> {
        let timeout = self.worker.limits(self.order).timeout();
        let stopwatch = &self.worker.mailbox.stopwatch;
        let left = timeout.map(|timeout| timeout.saturating_sub(stopwatch.elapsed() - self.began));
        tokio::select! {
            biased;
            end = self.worker.mailbox.stopped() => Err(Halt::Stopped(end)),
            flowed = work => flowed.map_err(Halt::Fault),
            () = stopwatch.expiry(left) => Err(Halt::Timeout),
        }
    }

    /// The files that count are the first program's.
    fn record(&mut self, deferred: FinishedTask) {
        let Some(FinishedTask { outcome, stopped, .. }) = &mut self.over else {
            return self.over = Some(deferred);
        };
        outcome.fuel = outcome.fuel.saturating_add(deferred.outcome.fuel);
        outcome.peak_memory = outcome.peak_memory.max(deferred.outcome.peak_memory);
        *stopped = deferred.stopped;
        fail_if_successful(outcome, deferred.outcome);
    }

    fn halt(&mut self, halt: Halt) {
        let (limits, mut stopped) = (self.worker.limits(self.order), None);
        let failure = match halt {
            Halt::Stopped(end) => verdict::stopped(*stopped.insert(end)),
            Halt::Timeout => limits.timed_out(),
            Halt::Fault(Fault::Lost(ids, why)) => {
                self.flow.lost = ids;
                verdict::failed(Cause::Lost, format!("an output that it reads is lost: {why}"))
            }
            Halt::Fault(Fault::LongLine { limit }) => {
                let (limit, memory) = (Size(limit as u64), Size(limits.container.resource.memory));
                let message = format!(
                    "a line is longer than the {limit} that can be sorted in {memory} of memory\n\
                     help: raise the limit with {}",
                    JobOption("memory")
                );
                verdict::failed(Cause::Memory, message)
            }
            Halt::Fault(_) if self.order.logs.quota.was_refused() => limits.out_of_disk(),
            Halt::Fault(Fault::Refused(refusal)) => self.order.error(refusal),
        };
        self.record(FinishedTask::unstarted(failure, stopped));
    }

    /// For each of the host's stages that may go on at once.
    fn room(&self) -> Room {
        let merges = matches!(self.order.feed(), Some(Feed::Merge { .. }));
        let stages = match self.order.prepared.template.shuffle.as_deref() {
            Some(Shuffle::Keep(keep)) if merges || keep.combiner.is_some() => 2,
            _ => 1,
        };
        shuffle::room(self.worker.container.resource.memory / 2 / stages, &self.order.logs.quota)
    }
}
