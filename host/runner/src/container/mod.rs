//! A container at work: it runs tasks one after another, each from its inputs to its outcome.
//!
//! It hears from the control loop only through its [`Mailbox`], and knows nothing of channels or
//! acknowledgements.

mod executor;
mod failure;
mod limits;
mod mailbox;
mod piped;
mod results;
mod reuse;
mod stdin;
mod streak;
mod task;

use std::sync::Arc;

use creel_model::{CacheMode, Cause, Completion, End, Invocation, Outcome, StoredResult};
use creel_sandbox::{fs::WorkdirChanges, stdio::TaskLogs, yield_if_due};
use futures::{SinkExt, channel::mpsc};
use tokio::sync::SemaphorePermit;

pub use self::executor::TaskExecutor;
pub use self::mailbox::{Mailbox, QueuedTask};
use self::results::UnreportedTask;
use self::reuse::{Lookup, QueueLookups};
use self::streak::TaskStreak;
use self::task::{FinishedTask, TaskSpec};
use crate::{app::PreparedTemplate, bounds, master::SessionHandle, upload::DeferredUploads};

/// Runs the tasks that a master queues, until the container is closed or stopped. A task that is
/// cut short by the container's end has no outcome.
pub async fn run_queued_tasks(executor: TaskExecutor) -> Completion {
    let TaskExecutor { container, app, mailbox, .. } = &executor;
    let (sender, unreported) = mpsc::channel(bounds::UNREPORTED_TASKS);
    let reported = mailbox.unless_stopped(results::report(&app.client, mailbox, unreported));
    let ((end, fuel), reported) = tokio::join!(biased; run_until_end(&executor, sender), reported);
    let end = reported.err().unwrap_or(end);
    Completion { fuel, ..Completion::bare(container.id, end) }
}

/// Returns why the container ended, and the fuel that its tasks used.
async fn run_until_end(
    executor: &TaskExecutor,
    mut unreported: mpsc::Sender<UnreportedTask>,
) -> (End, u64) {
    let TaskExecutor { container, app, mailbox, .. } = executor;
    let _slot = wait_for_slot(executor).await;
    let mut fuel = 0_u64;
    let mut workdir = None;
    let mut streak = TaskStreak::default();
    let mut lookups = QueueLookups::default();
    let upload_budget = DeferredUploads::budget(container.resource.disk);
    let end = loop {
        let QueuedTask { prepared, task, .. } = match mailbox.next().await {
            Ok(queued) => queued,
            Err(end) => break end,
        };
        let logs = TaskLogs::new(container.resource.disk);
        let id = task.name.id;
        mailbox.begin(task.name, logs.clone());
        let spec = TaskSpec::new(&prepared, &task.invocation, &logs);
        let lookup = match spec.mode().cache {
            CacheMode::Off => Ok(Lookup::NoKey),
            _ => {
                mailbox.unless_stopped(Box::pin(lookups.look_up(executor, &prepared, &spec))).await
            }
        };
        let key = match lookup {
            Err(end) => break end,
            Ok(Lookup::NoKey) => None,
            Ok(Lookup::Miss(key)) => Some(key),
            Ok(Lookup::Hit(outcome)) => {
                logs.end();
                unreported.feed(UnreportedTask::without_run(id, *outcome)).await.ok();
                yield_if_due().await;
                continue;
            }
        };
        if let Some(deadline) = app.resources.deadline
            && let Some(timeout) = executor.limits(&spec).timeout()
            && creel_os::now() + timeout > deadline
        {
            mailbox.time_needed.get_or_init(|| timeout);
            break End::Revoked;
        }
        let prepared = match task.invocation.extras.as_ref().and_then(|it| it.program.clone()) {
            None => prepared,
            Some(Ok(program)) => app.prepare_with_program(&prepared, program),
            Some(Err(why)) => {
                let outcome = failure::failed(Cause::Unrunnable, why);
                unreported.feed(UnreportedTask::without_run(id, outcome)).await.ok();
                continue;
            }
        };
        if task
            .invocation
            .input_blobs()
            .next()
            .is_some_and(|first| !app.client.has_prefetched(&first))
        {
            let upcoming = key.and_then(|key| lookups.inputs_of_misses_after(key));
            let upcoming = upcoming.unwrap_or_else(|| mailbox.upcoming_inputs());
            let wanted = Vec::from_iter(task.invocation.input_blobs().chain(upcoming));
            mailbox.unless_stopped(Box::pin(app.client.prefetch(wanted))).await.ok();
        }
        let dedicated = streak.add(executor, &prepared);
        let spec = TaskSpec { dedicated, ..TaskSpec::new(&prepared, &task.invocation, &logs) };

        let mut finished = match spec.is_piped() {
            true => Box::pin(piped::execute(executor, &spec, workdir.take())).await,
            false => executor.execute(&spec, workdir.take(), None).await,
        };
        logs.end();
        fuel = fuel.saturating_add(finished.outcome.fuel);
        let mut deferred = DeferredUploads::within(&upload_budget);
        if finished.stopped.is_none() {
            let gathered = results::gather(executor, &spec, &mut finished, &mut deferred);
            if mailbox.unless_stopped(gathered).await.is_ok()
                && !revoke_on_machine_fault(executor, &logs, &mut finished.outcome)
            {
                let outcome = finished.outcome;
                let mut result = None;
                if let Some(key) = key {
                    let made = Box::pin(reuse::result_of(&app.client, &logs, &outcome, &deferred));
                    let made = mailbox.unless_stopped(made).await.ok().flatten();
                    let sort_memory =
                        outcome.flow.as_ref().map_or(0, |_| container.resource.memory);
                    result = made.map(|made| Box::new((key, StoredResult { sort_memory, ..made })));
                }
                unreported.feed(UnreportedTask { id, outcome, deferred, result }).await.ok();
            }
        }
        if let Some((used, changes)) = finished.files {
            workdir = used.repair(changes, &spec.outputs()).await;
        }
        yield_if_due().await;
    };
    if let Some(workdir) = workdir {
        app.keep_workdir(workdir);
    }
    (end, fuel)
}

/// Runs an attempt's first program. Even if the program is stopped, what it printed is kept.
pub async fn run_first_program(
    executor: TaskExecutor,
    prepared: Arc<PreparedTemplate>,
    logs: Arc<TaskLogs>,
    session: Option<SessionHandle>,
) -> Completion {
    let TaskExecutor { container, app, mailbox, .. } = &executor;
    let own = Invocation::default();
    let spec = TaskSpec::new(&prepared, &own, &logs);
    let _slot = wait_for_slot(&executor).await;
    // A master always runs, though its tasks may be reused.
    let is_keyed = spec.mode().cache != CacheMode::Off && session.is_none() && !spec.is_piped();
    if is_keyed
        && let found = Box::pin(reuse::find_program(&executor, &spec))
        && let Ok(Some(outcome)) = mailbox.unless_stopped(found).await
    {
        logs.end();
        let outcome = Some(Box::new(outcome));
        return Completion { outcome, ..Completion::bare(container.id, End::Finished) };
    }
    let mut finished = executor.execute(&spec, None, session.as_ref()).await;
    logs.end();
    if let Some(session) = session.filter(|_| finished.stopped.is_none()) {
        finished.stopped = mailbox.unless_stopped(session.close()).await.err();
    }
    let upload_at_once = &mut DeferredUploads::default();
    if finished.stopped.is_none() {
        let gathered = results::gather(&executor, &spec, &mut finished, upload_at_once);
        finished.stopped = mailbox.unless_stopped(gathered).await.err();
    }
    if finished.stopped.is_none()
        && revoke_on_machine_fault(&executor, &logs, &mut finished.outcome)
    {
        finished.stopped = Some(End::Revoked);
    }
    if is_keyed && finished.stopped.is_none() {
        let saved = Box::pin(reuse::save_program(&executor, &spec, &finished, upload_at_once));
        mailbox.unless_stopped(saved).await.ok();
    }
    if let Some(end) = finished.stopped {
        failure::fail_if_successful(&mut finished.outcome, failure::stopped(end));
        results::gather_logs(&app.client, &logs, &mut finished.outcome, upload_at_once).await;
    }
    let FinishedTask { outcome, stopped, files, .. } = finished;
    // A directory that is not blank is dropped, which removes it without holding up the result.
    if let Some((workdir, WorkdirChanges::Added(0))) = files.filter(|(used, _)| used.is_blank()) {
        app.keep_workdir(workdir);
    }
    let (end, fuel) = (stopped.unwrap_or(End::Finished), outcome.fuel);
    Completion { fuel, outcome: Some(Box::new(outcome)), ..Completion::bare(container.id, end) }
}

/// Stops the container if its task met a fault of the machine, so that the task runs again
/// elsewhere and has no outcome here. Returns whether it did. After too many such faults, the task
/// fails instead.
fn revoke_on_machine_fault(
    executor: &TaskExecutor,
    logs: &TaskLogs,
    outcome: &mut Outcome,
) -> bool {
    if outcome.failure.is_some() {
        logs.quota.probe_machine();
    }
    let Some(fault) = logs.quota.machine_fault() else {
        *executor.app.fault_episodes.lock() = Default::default();
        return false;
    };
    if executor.app.fault_episodes.lock().allow_retry() {
        executor.mailbox.revoke(fault.clone());
        return true;
    }
    let failed = failure::keeps_faulting(fault);
    (outcome.exit_code, outcome.failure) = (failed.exit_code, failed.failure);
    false
}

/// Waits until the process has enough open files left for one more container. A master never waits.
async fn wait_for_slot(executor: &TaskExecutor) -> Option<SemaphorePermit<'_>> {
    if executor.container.master {
        return None;
    }
    let slot = executor.app.resources.container_slots.acquire();
    executor.mailbox.unless_stopped(slot).await.ok()?.ok()
}
