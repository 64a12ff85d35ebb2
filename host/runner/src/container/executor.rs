//! Takes one task from its inputs to the end of its program.

use std::sync::{Arc, OnceLock};

use creel_model::{
    Cause, Container, End, Outcome, Permit, RefusalKind, Result, SecretName, SecretValue, TaskPhase,
};
use creel_sandbox::fs::TaskFs;
use creel_sandbox::stdio::{InputReader, OnDemandStdin};
use creel_sandbox::{Capabilities, GuestNetwork, LinkedProgram, Termination, run_guest};
use tokio::sync::SemaphorePermit;

use super::task::{FinishedTask, StdinUse, TaskPipes, TaskSpec};
use super::{failure, limits::TaskLimits, mailbox::Mailbox, stdin};
use crate::{app::AppCache, master::SessionHandle, workdir::Workdir};

/// All that one container needs in order to run a task.
pub struct TaskExecutor {
    pub container: Container,
    pub permit: Permit,
    pub app: Arc<AppCache>,
    pub mailbox: Arc<Mailbox>,
}

/// A task that is ready to start.
pub(super) struct ReadyTask<'a> {
    program: &'a LinkedProgram,
    /// The task's place in the shared pool of instances, if its program runs in that pool.
    slot: Option<SemaphorePermit<'a>>,
    workdir: Workdir,
    fs: TaskFs,
    stdin: Option<InputReader>,
    secrets: &'a [(SecretName, SecretValue)],
}

impl TaskExecutor {
    pub(super) async fn execute(
        &self,
        spec: &TaskSpec<'_>,
        workdir: Option<Workdir>,
        session: Option<&SessionHandle>,
    ) -> FinishedTask {
        match self.prepare(spec, workdir).await {
            Ok(ready) => self.run(spec, ready, session).await,
            Err(finished) => *finished,
        }
    }

    pub(super) async fn prepare<'a>(
        &'a self,
        spec: &TaskSpec<'a>,
        workdir: Option<Workdir>,
    ) -> Result<ReadyTask<'a>, Box<FinishedTask>> {
        match self.mailbox.unless_stopped(self.set_up(spec, workdir)).await {
            Ok(set_up) => set_up.map_err(|outcome| FinishedTask::unstarted(*outcome, None).into()),
            Err(end) => Err(FinishedTask::unstarted(failure::stopped(end), Some(end)).into()),
        }
    }

    async fn set_up<'a>(
        &'a self,
        spec: &TaskSpec<'a>,
        workdir: Option<Workdir>,
    ) -> Result<ReadyTask<'a>, Box<Outcome>> {
        let mut fs = TaskFs::new(spec.logs.quota.clone());
        let code = async {
            match spec.dedicated {
                Some(program) => Ok((program, None)),
                None => self.shared_program(spec).await,
            }
        };
        let files = async {
            self.prepare_files(spec, workdir, &mut fs).await.map_err(|refusal| {
                let too_large = spec.logs.quota.was_refused();
                Box::new(if too_large {
                    self.limits(spec).out_of_disk()
                } else {
                    spec.error(refusal)
                })
            })
        };
        let ((program, slot), (workdir, stdin)) = tokio::try_join!(biased; code, files)?;
        let secrets = match self.permit.has_secrets {
            true => Box::pin(self.app.secrets()).await.map_err(|refusal| spec.error(refusal))?,
            false => &[],
        };
        Ok(ReadyTask { program, slot, workdir, fs, stdin, secrets })
    }

    /// Returns the task's program in one of the runner's shared engines, and its place in the pool.
    async fn shared_program<'a>(
        &'a self,
        spec: &TaskSpec<'a>,
    ) -> Result<(&'a LinkedProgram, Option<SemaphorePermit<'a>>), Box<Outcome>> {
        let slot = self.app.programs.slot(self.container.resource.memory);
        self.mailbox.enter(TaskPhase::Compiling);
        let code = spec.prepared.code(&self.app, slot.is_some()).await;
        self.mailbox.enter(TaskPhase::Fetching);
        match code {
            Ok(code) => Ok((&code.linked, slot.filter(|_| code.pooled))),
            Err(refusal) if refusal.kind == RefusalKind::Invalid => {
                Err(failure::failed(Cause::Unrunnable, refusal.message).into())
            }
            Err(refusal) => Err(spec.error(refusal).into()),
        }
    }

    async fn prepare_files(
        &self,
        spec: &TaskSpec<'_>,
        workdir: Option<Workdir>,
        fs: &mut TaskFs,
    ) -> Result<(Workdir, Option<InputReader>)> {
        let layout = spec.prepared.layout(&self.app).await?;
        let workdir = workdir.map_or_else(|| self.app.take_workdir(layout), Ok)?;
        let workdir = workdir
            .materialize(
                &self.app.client,
                layout,
                spec.layers(),
                fs,
                self.app.resources.min_free_disk,
            )
            .await?;
        let stdin = match spec.stdin() {
            None => None,
            Some(content) => Some(stdin::open(&self.app.client, content).await?),
        };
        Ok((workdir, stdin))
    }

    pub(super) async fn run(
        &self,
        spec: &TaskSpec<'_>,
        ready: ReadyTask<'_>,
        session: Option<&SessionHandle>,
    ) -> FinishedTask {
        let ReadyTask { program, slot, workdir, fs, stdin, secrets } = ready;
        let limits = self.limits(spec);
        let on_demand = limits
            .template
            .stdin_on_demand
            .then(|| OnDemandStdin::new(self.mailbox.stopwatch.clone()));
        let capabilities = Capabilities {
            args: spec.args(),
            env: spec.env(secrets),
            stdin,
            stdin_on_demand: on_demand.clone(),
            pipes: spec.pipes.map(TaskPipes::ends),
            logs: spec.logs,
            root: &workdir.root,
            fs,
            network: GuestNetwork::allowed_by_both(
                &limits.template.allow_net,
                &self.permit.allow_net,
                &self.app.client.daemon,
            ),
            extension: session.map(|session| Box::new(session.guest()) as _),
            memory: limits.memory(),
            fuel: limits.fuel().map(|fuel| fuel.saturating_sub(spec.fuel_used)),
        };
        let (started, clock) = (creel_os::now().0, self.mailbox.stopwatch.elapsed());
        let expiry = self.mailbox.stopwatch.expiry(limits.timeout());
        let supplied = OnceLock::new();
        let interrupted = async {
            tokio::select! {
                biased;
                end = self.interrupted(spec) => Termination::Stopped(end),
                refusal = stdin::supply(&self.app.client, on_demand.as_ref(), &supplied) => {
                    Termination::NoStdin(refusal)
                }
            }
        };
        self.mailbox.enter(TaskPhase::Executing);
        let run =
            self.mailbox.unless_paused(run_guest(program, capabilities, interrupted, expiry)).await;
        self.mailbox.enter(TaskPhase::Storing);
        drop(slot);

        let outcome = Outcome {
            started,
            micros: (self.mailbox.stopwatch.elapsed() - clock).as_micros() as u64,
            fuel: run.fuel,
            peak_memory: run.peak_memory,
            ..limits.outcome_of(&run, spec.logs)
        };
        let stopped = if let Termination::Stopped(end) = run.ending { Some(end) } else { None };
        let stdin = match supplied.into_inner() {
            Some(content) => StdinUse::Read(content),
            None if on_demand.is_some_and(|stdin| stdin.is_wanted()) => StdinUse::Awaited,
            None => StdinUse::Untouched,
        };
        FinishedTask {
            outcome,
            stopped,
            files: Some((workdir, run.changes)),
            edits: run.edits,
            stdin,
        }
    }

    async fn interrupted(&self, spec: &TaskSpec<'_>) -> End {
        let Some(pipes) = spec.pipes else { return self.mailbox.stopped().await };
        pipes.broken.run_until_cancelled(self.mailbox.stopped()).await.unwrap_or(End::Killed)
    }

    pub(super) fn limits<'a>(&'a self, spec: &TaskSpec<'a>) -> TaskLimits<'a> {
        let (template, is_piped) = (&spec.prepared.template, spec.pipes.is_some());
        TaskLimits { container: &self.container, template, permit: &self.permit, is_piped }
    }
}
