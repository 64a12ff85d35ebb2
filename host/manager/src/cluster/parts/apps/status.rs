//! An application as users are shown it.

use creel_model::{AppState, AppStatus, JobKind, TaskCounts};
use creel_scheduler::Scheduler;

use super::app::LiveApp;
use crate::schema::{AppPhase, AppRecord};

/// Builds an application's status. If it is `live`, its record in memory is newer than `stored`.
pub fn status(stored: &AppRecord, live: Option<&LiveApp>, scheduler: &Scheduler) -> AppStatus {
    let record = live.map_or(stored, |app| &app.record);
    let is_queued = record.started.is_none() || live.is_some_and(LiveApp::waits_for_first_task);
    let state = match record.verdict() {
        Some(verdict) => verdict.state,
        None if is_queued => AppState::Accepted,
        None => AppState::Running,
    };
    let running = live.and_then(|app| app.master.as_ref()).map_or(0, |master| master.running_tasks);
    let held = scheduler.held(record.id);
    AppStatus {
        id: record.id,
        name: record.name.clone(),
        user: record.user.clone(),
        queue: record.queue.clone(),
        kind: record.kind,
        priority: record.priority,
        state,
        attempts: record.attempt_id().number,
        node: record.attempt().map(|attempt| attempt.node.clone()),
        fuel: record.journal.tally.fuel,
        tasks: count_tasks(record, state, running, held.paused),
        held: held.ordinary + held.masters,
        containers: held.containers,
        usage: record.usage,
        tracking: record.tracking.clone(),
        activity: live.and_then(LiveApp::activity),
        submitted: record.submitted,
        opened: record.opened,
        started: match record.kind.is_built_in() {
            true => record.served.or(record.started.filter(|_| record.has_new_results())),
            false => record.started,
        },
        ending: record.verdict().map(|verdict| verdict.ending.clone()),
        journal: record.journal.batches,
    }
}

/// Counts tasks so that they add up to the total, whatever a master has claimed.
fn count_tasks(
    record: &AppRecord,
    state: AppState,
    claimed_running: u64,
    paused: u64,
) -> TaskCounts {
    let (succeeded, failed, running) = if record.kind == JobKind::Program {
        let has_run = record.started.is_some() && state.has_ended();
        let succeeded = state == AppState::Succeeded;
        let running = matches!(record.phase, AppPhase::Running(_));
        (succeeded.into(), (has_run && !succeeded).into(), running.into())
    } else {
        (record.journal.tally.succeeded, record.journal.tally.failed, claimed_running)
    };
    // A MapReduce journals a task again if its first result has become stale.
    let succeeded = match record.kind {
        JobKind::MapReduce => succeeded.min(record.tasks.saturating_sub(failed)),
        _ => succeeded,
    };
    let done = succeeded.saturating_add(failed);
    let total = record.tasks.max(done);
    let begun = running.min(total - done);
    let (paused, running) = (paused.min(begun), begun.saturating_sub(paused));
    TaskCounts { total, waiting: total - done - begun, running, paused, succeeded, failed }
}
