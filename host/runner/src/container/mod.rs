//! A container at work: it runs tasks one after another, each from its inputs to its outcome.
//!
//! It hears from the control loop only through its [`Mailbox`], and knows nothing of channels or
//! acknowledgements.

mod mailbox;
mod piped;
mod results;
mod stdin;
mod verdict;

use std::sync::Arc;

use creel_model::{Cause, Completion, Container, Content, End, Invocation, Outcome, Permit};
use creel_model::{Refusal, RefusalKind, Result, TaskPath};
use creel_sandbox::fs::{FileEdits, TaskFs, WorkdirChanges};
use creel_sandbox::stdio::{InputReader, OnDemandStdin, TaskLogs};
use creel_sandbox::{
    Capabilities, GuestNetwork, LinkedProgram, Termination, run_guest, yield_if_due,
};
use futures::{SinkExt, channel::mpsc};
use tokio::sync::SemaphorePermit;

pub use self::mailbox::{Mailbox, QueuedTask};
use self::{piped::Pipes, results::Finished, verdict::TaskLimits};
use crate::app::{AppCache, PreparedTemplate};
use crate::{bounds, master::SessionHandle, upload::DeferredUploads, workdir::Workdir};

pub struct Worker {
    pub container: Container,
    pub permit: Permit,
    pub app: Arc<AppCache>,
    pub mailbox: Arc<Mailbox>,
}

/// One task.
struct Order<'a> {
    prepared: &'a PreparedTemplate,
    own: &'a Invocation,
    logs: &'a Arc<TaskLogs>,
    pipes: Option<&'a Pipes>,
    /// The fuel that the task's earlier programs used.
    burnt: u64,
}

/// A task that is ready to start.
struct Setup<'a> {
    program: &'a LinkedProgram,
    slot: Option<SemaphorePermit<'a>>,
    workdir: Workdir,
    ledger: TaskFs,
    stdin: Option<InputReader>,
}

/// A task that is over, with its results still to be gathered.
struct FinishedTask {
    outcome: Outcome,
    stopped: Option<End>,
    files: Option<(Workdir, WorkdirChanges)>,
    edits: FileEdits,
}

impl Worker {
    /// Runs what its master queues, until it is closed or stopped. A task that is cut short by the
    /// container's end has no outcome.
    pub async fn serve(self) -> Completion {
        let (sender, finished) = mpsc::channel(bounds::UNREPORTED_TASKS);
        let reported = self.mailbox.unless_stopped(self.report(finished));
        let ((end, fuel), reported) = tokio::join!(biased; self.run_all(sender), reported);
        let end = reported.err().unwrap_or(end);
        Completion { container: self.container.id, end, fuel, outcome: None }
    }

    /// Returns why it ended, and the fuel burnt.
    async fn run_all(&self, mut finished: mpsc::Sender<Finished>) -> (End, u64) {
        let (mut fuel, mut workdir, _slot) = (0_u64, None, self.container_slot().await);
        let end = loop {
            let QueuedTask { prepared, task, .. } = match self.mailbox.next().await {
                Ok(queued) => queued,
                Err(end) => break end,
            };
            let logs = TaskLogs::new(self.container.resource.disk);
            self.mailbox.begin(task.name.id, logs.clone());
            let order = Order {
                prepared: &prepared,
                own: &task.invocation,
                logs: &logs,
                pipes: None,
                burnt: 0,
            };

            let mut over = match order.is_piped() {
                true => Box::pin(self.execute_piped(&order, workdir.take())).await,
                false => self.execute(&order, workdir.take(), None).await,
            };
            logs.end();
            fuel = fuel.saturating_add(over.outcome.fuel);
            let deferred = &mut DeferredUploads::within(self.container.resource.disk);
            if over.stopped.is_none()
                && self
                    .mailbox
                    .unless_stopped(self.gather(&order, &mut over, deferred))
                    .await
                    .is_ok()
                && !self.is_excused(&logs, &mut over.outcome)
            {
                finished.feed((task.name.id, over.outcome, std::mem::take(deferred))).await.ok();
            }
            if let Some((used, changes)) = over.files {
                workdir = used.repair(changes, &order.outputs()).await;
            }
            yield_if_due().await;
        };
        if let Some(workdir) = workdir {
            self.app.keep_workdir(workdir);
        }
        (end, fuel)
    }

    /// Runs an attempt's first program. Even if it is stopped, what it printed is kept.
    pub async fn launch(
        self,
        prepared: Arc<PreparedTemplate>,
        logs: Arc<TaskLogs>,
        session: Option<SessionHandle>,
    ) -> Completion {
        let order = Order {
            prepared: &prepared,
            own: &Invocation::default(),
            logs: &logs,
            pipes: None,
            burnt: 0,
        };
        let _slot = self.container_slot().await;
        let mut over = self.execute(&order, None, session.as_ref()).await;
        logs.end();
        if let Some(session) = session.filter(|_| over.stopped.is_none()) {
            over.stopped = self.mailbox.unless_stopped(session.close()).await.err();
        }
        let now = &mut DeferredUploads::default();
        if over.stopped.is_none() {
            let gathered = self.gather(&order, &mut over, now);
            over.stopped = self.mailbox.unless_stopped(gathered).await.err();
        }
        if over.stopped.is_none() && self.is_excused(&logs, &mut over.outcome) {
            over.stopped = Some(End::Revoked);
        }
        if let Some(end) = over.stopped {
            fail_if_successful(&mut over.outcome, verdict::stopped(end));
            self.gather_logs(&logs, &mut over.outcome, now).await;
        }
        let FinishedTask { outcome, stopped, files, .. } = over;
        // Any other is removed meanwhile, which the result need not wait for.
        if let Some((workdir, WorkdirChanges::Added(0))) = files.filter(|(used, _)| used.is_blank())
        {
            self.app.keep_workdir(workdir);
        }
        let (end, fuel) = (stopped.unwrap_or(End::Finished), outcome.fuel);
        Completion { container: self.container.id, end, fuel, outcome: Some(Box::new(outcome)) }
    }

    /// Whether a task ran into a fault of the machine's, and so is to run again elsewhere with no
    /// outcome here. Its container is then stopped.
    fn is_excused(&self, logs: &TaskLogs, outcome: &mut Outcome) -> bool {
        if outcome.failure.is_some() {
            logs.quota.suspect();
        }
        let Some(fault) = logs.quota.fault() else {
            *self.app.fault_episodes.lock() = Default::default();
            return false;
        };
        if self.app.fault_episodes.lock().excuse() {
            self.mailbox.revoke(fault.clone());
            return true;
        }
        let failure = verdict::keeps_faulting(fault);
        (outcome.exit_code, outcome.failure) = (failure.exit_code, failure.failure);
        false
    }

    /// Waits until the process has the open files for one more container.
    async fn container_slot(&self) -> Option<SemaphorePermit<'_>> {
        let container_slot = self.app.resources.container_slots.acquire();
        if self.container.master {
            None
        } else {
            self.mailbox.unless_stopped(container_slot).await.ok()?.ok()
        }
    }

    async fn execute(
        &self,
        order: &Order<'_>,
        workdir: Option<Workdir>,
        session: Option<&SessionHandle>,
    ) -> FinishedTask {
        match self.prepare(order, workdir).await {
            Ok(setup) => self.run(order, setup, session).await,
            Err(over) => *over,
        }
    }

    async fn prepare<'a>(
        &'a self,
        order: &Order<'a>,
        workdir: Option<Workdir>,
    ) -> Result<Setup<'a>, Box<FinishedTask>> {
        match self.mailbox.unless_stopped(self.set_up(order, workdir)).await {
            Ok(set_up) => set_up.map_err(|outcome| FinishedTask::unstarted(*outcome, None).into()),
            Err(end) => Err(FinishedTask::unstarted(verdict::stopped(end), Some(end)).into()),
        }
    }

    async fn set_up<'a>(
        &'a self,
        order: &Order<'a>,
        workdir: Option<Workdir>,
    ) -> Result<Setup<'a>, Box<Outcome>> {
        let slot = self.app.programs.slot(self.container.resource.memory);
        let mut ledger = TaskFs::new(order.logs.quota.clone());
        let code = async {
            order.prepared.code(&self.app, slot.is_some()).await.map_err(|refusal| {
                match refusal.kind {
                    RefusalKind::Invalid => {
                        verdict::failed(Cause::Unrunnable, refusal.message).into()
                    }
                    _ => Box::new(order.error(refusal)),
                }
            })
        };
        let files = async {
            self.lay_out(order, workdir, &mut ledger).await.map_err(|refusal| {
                let too_large = order.logs.quota.was_refused();
                Box::new(if too_large {
                    self.limits(order).out_of_disk()
                } else {
                    order.error(refusal)
                })
            })
        };
        let (code, (workdir, stdin)) = tokio::try_join!(biased; code, files)?;
        let slot = slot.filter(|_| code.pooled);
        Ok(Setup { program: &code.linked, slot, workdir, ledger, stdin })
    }

    async fn lay_out(
        &self,
        order: &Order<'_>,
        workdir: Option<Workdir>,
        ledger: &mut TaskFs,
    ) -> Result<(Workdir, Option<InputReader>)> {
        let layout = order.prepared.layout(&self.app).await?;
        let workdir = workdir.map_or_else(|| self.app.take_workdir(layout), Ok)?;
        let workdir = workdir
            .arrange(
                &self.app.client,
                layout,
                order.layers(),
                ledger,
                self.app.resources.min_free_disk,
            )
            .await?;
        let stdin = match order.stdin() {
            None => None,
            Some(content) => Some(self.open_stdin(content).await?),
        };
        Ok((workdir, stdin))
    }

    async fn run(
        &self,
        order: &Order<'_>,
        setup: Setup<'_>,
        session: Option<&SessionHandle>,
    ) -> FinishedTask {
        let Setup { program, slot, workdir, ledger, stdin } = setup;
        let limits = self.limits(order);
        let on_demand = limits
            .template
            .stdin_on_demand
            .then(|| OnDemandStdin::new(self.mailbox.stopwatch.clone()));
        let capabilities = Capabilities {
            args: order.args(),
            env: order.env(),
            stdin,
            stdin_on_demand: on_demand.clone(),
            pipes: order.pipes.map(Pipes::ends),
            logs: order.logs,
            root: &workdir.root,
            ledger,
            network: GuestNetwork::between(
                &limits.template.allow_net,
                &self.permit.allow_net,
                &self.app.client.daemon,
            ),
            extension: session.map(|session| Box::new(session.guest()) as _),
            memory: limits.memory(),
            fuel: limits.fuel().map(|fuel| fuel.saturating_sub(order.burnt)),
        };
        let (started, clock) = (creel_os::now().0, self.mailbox.stopwatch.elapsed());
        let expiry = self.mailbox.stopwatch.expiry(limits.timeout());
        let interrupted = async {
            tokio::select! {
                biased;
                end = self.interrupted(order) => Termination::Stopped(end),
                refusal = self.supply_stdin(on_demand) => Termination::NoStdin(refusal),
            }
        };
        let run =
            self.mailbox.unless_paused(run_guest(program, capabilities, interrupted, expiry)).await;
        drop(slot);

        let outcome = Outcome {
            started,
            micros: (self.mailbox.stopwatch.elapsed() - clock).as_micros() as u64,
            fuel: run.fuel,
            peak_memory: run.peak_memory,
            ..limits.judge(&run, order.logs)
        };
        let stopped = if let Termination::Stopped(end) = run.ending { Some(end) } else { None };
        let edits = run.ledger.edits();
        let changes = run.ledger.close(matches!(run.ending, Termination::Exit(_)));
        FinishedTask { outcome, stopped, files: Some((workdir, changes)), edits }
    }

    async fn interrupted(&self, order: &Order<'_>) -> End {
        let Some(pipes) = order.pipes else { return self.mailbox.stopped().await };
        pipes.broken.run_until_cancelled(self.mailbox.stopped()).await.unwrap_or(End::Killed)
    }

    fn limits<'a>(&'a self, order: &Order<'a>) -> TaskLimits<'a> {
        let (template, is_piped) = (&order.prepared.template, order.pipes.is_some());
        TaskLimits { container: &self.container, template, permit: &self.permit, is_piped }
    }
}

impl Order<'_> {
    fn error(&self, refusal: Refusal) -> Outcome {
        self.logs.quota.note(&refusal);
        error(refusal)
    }

    fn layers(&self) -> [&Invocation; 2] {
        [&self.prepared.template.invocation, self.own]
    }

    fn stdin(&self) -> Option<&Content> {
        self.layers().into_iter().rev().find_map(|layer| layer.stdin.as_ref())
    }

    fn args(&self) -> Vec<&str> {
        let args = self.layers().into_iter().flat_map(|layer| &layer.args);
        [&self.prepared.template.program.name].into_iter().chain(args).map(String::as_str).collect()
    }

    /// Sorted by name. Of two with one name, the later counts.
    fn env(&self) -> Vec<(&str, &str)> {
        let all = self.layers().into_iter().flat_map(|layer| &layer.env);
        let env: std::collections::BTreeMap<_, _> =
            all.map(|(name, value)| (name.as_str(), value.as_str())).collect();
        env.into_iter().collect()
    }

    fn outputs(&self) -> Vec<&TaskPath> {
        let mut outputs: Vec<_> =
            self.layers().into_iter().flat_map(|layer| &layer.outputs).collect();
        outputs.sort_unstable();
        outputs.dedup();
        outputs
    }
}

impl FinishedTask {
    fn unstarted(outcome: Outcome, stopped: Option<End>) -> Self {
        let outcome = Outcome { started: creel_os::now().0, ..outcome };
        Self { outcome, stopped, files: None, edits: FileEdits::default() }
    }
}

fn error(refusal: Refusal) -> Outcome {
    verdict::failed(Cause::Error, refusal.message)
}

/// Makes a success into `failure`. A task that had failed already keeps its own reason.
fn fail_if_successful(outcome: &mut Outcome, failure: Outcome) {
    if outcome.failure.is_none() {
        (outcome.exit_code, outcome.failure) = (failure.exit_code, failure.failure);
    }
}
