//! An application's life, from one attempt to the next. It knows nothing of the cluster around it.

use creel_model::config::Config;
use creel_model::units::Span;
use creel_model::{
    AppEnding, AppState, AttemptId, AttemptStatus, Cause, ContainerId, End, Job, JobKind,
};
use creel_model::{NodeName, Outcome, Time, bounds, clip};

use super::app::LiveApp;
use crate::schema::{AppPhase, AppRecord, Attempt, Finish, Verdict};

/// How many of its latest attempts an application's record describes.
const REMEMBERED_ATTEMPTS: usize = 20;

pub enum AppEvent {
    /// The scheduler granted the first container.
    Placed(ContainerId, NodeName),
    /// The master has declared the application's result.
    Finished(Finish),
    /// The master has stopped making calls.
    Hung,
    /// The first container is over.
    ContainerEnded(End, Option<Outcome>),
    /// The application is to end now, in this state.
    Abort(AppState, Finish),
}

/// What the cluster must do about a change.
pub enum Consequence {
    /// Tell the node to start the first container.
    LaunchAttempt,
    /// Kill this container.
    Stop(ContainerId),
    /// Take back all that the current attempt holds.
    EndAttempt,
    /// Append the current attempt's result to the journal.
    RecordOutcome(NodeName, Box<Outcome>),
    /// Ask for another first container.
    Requeue,
    /// Drop the application from memory, since its record will change no more.
    Settle,
}

/// What a transition may consult.
struct TransitionInputs<'a> {
    job: &'a Job,
    config: &'a Config,
    now: Time,
}

impl LiveApp {
    /// Moves the application's record on, and returns what must be done about that, in order.
    pub fn step(&mut self, event: AppEvent, config: &Config, now: Time) -> Vec<Consequence> {
        self.record.step(event, &TransitionInputs { job: &self.job, config, now })
    }
}

impl AppRecord {
    /// The id of the newest attempt, whether or not it still runs. Before the first, its number is
    /// 0.
    pub fn attempt_id(&self) -> AttemptId {
        AttemptId { app: self.id, number: self.history.last().map_or(0, |attempt| attempt.number) }
    }

    pub fn attempt(&self) -> Option<&Attempt> {
        match &self.phase {
            AppPhase::Running(attempt) | AppPhase::Stopping(attempt, _) => Some(attempt),
            AppPhase::Waiting | AppPhase::Settled(_) => None,
        }
    }

    pub fn verdict(&self) -> Option<&Verdict> {
        match &self.phase {
            AppPhase::Stopping(_, verdict) | AppPhase::Settled(verdict) => Some(verdict),
            AppPhase::Waiting | AppPhase::Running(_) => None,
        }
    }

    pub fn is_running(&self, attempt: AttemptId) -> bool {
        matches!(self.phase, AppPhase::Running(_)) && self.attempt_id() == attempt
    }

    fn step(&mut self, event: AppEvent, inputs: &TransitionInputs) -> Vec<Consequence> {
        use {AppEvent::*, AppPhase::*, Consequence::*};
        let (phase, consequences) = match (self.phase.clone(), event) {
            (Waiting, Placed(container, node)) => {
                self.open_attempt(node.clone(), inputs.now);
                (
                    Running(Attempt { container, node, finish: None, hung: false }),
                    vec![LaunchAttempt],
                )
            }
            (Waiting, Abort(state, finish)) => {
                (Settled(verdict(state, finish, inputs)), vec![Settle])
            }
            (Running(attempt), Finished(finish)) => {
                let finish = attempt.finish.clone().or(Some(finish));
                (Running(Attempt { finish, ..attempt }), vec![])
            }
            (Running(attempt), Hung) => {
                let stop = Stop(attempt.container);
                (Running(Attempt { hung: true, ..attempt }), vec![stop])
            }
            (Running(attempt), Abort(state, finish)) => {
                (Stopping(attempt, verdict(state, finish, inputs)), vec![EndAttempt])
            }
            (Running(attempt), ContainerEnded(end, outcome)) => {
                let outcome = self.close_attempt(&attempt, end, outcome, inputs);
                let judged = self.judge(&attempt, end, &outcome, inputs);
                let record = RecordOutcome(attempt.node, Box::new(outcome));
                match judged {
                    Some(verdict) => (Settled(verdict), vec![EndAttempt, record, Settle]),
                    None => (Waiting, vec![EndAttempt, record, Requeue]),
                }
            }
            (Stopping(attempt, verdict), ContainerEnded(end, outcome)) => {
                let outcome = self.close_attempt(&attempt, end, outcome, inputs);
                (Settled(verdict), vec![RecordOutcome(attempt.node, Box::new(outcome)), Settle])
            }
            // These events are late or repeated. There is no `_` arm, so that a new phase or event
            // has to be decided here.
            (Waiting, Finished(_) | Hung | ContainerEnded(..))
            | (Running(_), Placed(..))
            | (Stopping(..), Placed(..) | Finished(_) | Hung | Abort(..))
            | (Settled(_), Placed(..) | Finished(_) | Hung | ContainerEnded(..) | Abort(..)) => {
                return vec![];
            }
        };
        self.phase = phase;
        consequences
    }

    pub(super) fn has_task_results(&self) -> bool {
        self.journal.tally.succeeded > 0 || self.journal.tally.failed > 0
    }

    /// Whether results show that tasks have run since its last retry, under any manager.
    pub(in crate::cluster) fn has_new_results(&self) -> bool {
        self.has_task_results() && self.journal.batches > self.journal.retried_at
    }

    /// Makes a settled application wait for an attempt again. `key` is the retry's idempotency key.
    pub(in crate::cluster) fn reopen(&mut self, key: Option<u128>, now: Time) {
        self.phase = AppPhase::Waiting;
        self.opened = now;
        self.started = None;
        self.served = None;
        self.failures.clear();
        self.crashes = 0;
        self.retry = key;
        self.journal.retried_at = self.journal.batches;
        self.journal.tally.failed = 0;
    }

    fn open_attempt(&mut self, node: NodeName, now: Time) {
        let number = self.attempt_id().number + 1;
        let message = String::new();
        self.history.push(AttemptStatus { number, node, started: now, ended: None, message });
        self.history.drain(..self.history.len().saturating_sub(REMEMBERED_ATTEMPTS));
        self.started.get_or_insert(now);
    }

    /// Notes how the attempt ended, and returns that as an outcome even if none was reported.
    fn close_attempt(
        &mut self,
        attempt: &Attempt,
        end: End,
        reported: Option<Outcome>,
        inputs: &TransitionInputs,
    ) -> Outcome {
        let mut outcome =
            reported.unwrap_or_else(|| Outcome::failed(Cause::Killed, end.to_string()));
        let blame = if attempt.hung {
            let expiry = inputs.config.timing.master_expiry;
            Some(Outcome::failed(Cause::Timeout, format!("it made no call for {expiry}")))
        } else if inputs.job.has_master() && attempt.finish.is_none() && outcome.failure.is_none() {
            Some(Outcome::failed(Cause::Exit, "it exited without finishing the application"))
        } else {
            None
        };
        if let Some(Outcome { exit_code, failure, .. }) = blame {
            (outcome.exit_code, outcome.failure) = (exit_code, failure);
        }
        if let Some(status) = self.history.last_mut() {
            let message = outcome.failure.as_ref().map_or("it finished", |why| &why.message);
            status.message = clip(message.into(), bounds::TITLE_BYTES);
            status.ended = Some(inputs.now);
        }
        outcome
    }

    /// Returns the application's verdict, or `None` if it gets another attempt.
    fn judge(
        &mut self,
        attempt: &Attempt,
        end: End,
        outcome: &Outcome,
        inputs: &TransitionInputs,
    ) -> Option<Verdict> {
        let conclude = |exit_code, message: String, succeeded| {
            let state = if succeeded { AppState::Succeeded } else { AppState::Failed };
            Some(verdict(state, Finish { exit_code, message }, inputs))
        };
        // A user's own master is not done until its output is stored. If its container was taken
        // away before then, it runs again even though it has declared a result.
        let is_cut_short = inputs.job.kind == JobKind::Master
            && (end.is_crash() || matches!(end, End::Revoked | End::Preempted))
            && !attempt.hung;
        if let Some(Finish { exit_code, message }) =
            attempt.finish.clone().filter(|_| !is_cut_short)
        {
            return conclude(exit_code, message, exit_code == 0);
        }
        let Some(failure) = &outcome.failure else {
            return conclude(outcome.exit_code, String::new(), true);
        };
        if end != End::Finished && !attempt.hung {
            // A lost node never counts against a master, but a plain program may be what crashed
            // it.
            let counts = end == End::Crashed || (end.is_crash() && !inputs.job.has_master());
            self.crashes += u32::from(counts);
            let message =
                format!("it was running in {} crashes; the last time, {end}", self.crashes);
            return conclude(Cause::Crashes.exit_code(), message, false)
                .filter(|_| self.crashes >= bounds::CRASHES);
        }
        let (allowed, message) = self.count_failure(&failure.message, inputs);
        conclude(outcome.exit_code.max(1), message, false)
            .filter(|_| self.failures.len() as u32 >= allowed || failure.cause == Cause::Unrunnable)
    }

    /// Counts a failure. Returns how many end the application, and what to say if this one does.
    fn count_failure(&mut self, why: &str, inputs: &TransitionInputs) -> (u32, String) {
        self.failures.push(inputs.now);
        if inputs.job.kind == JobKind::Program {
            return (inputs.job.steps[0].retries + 1, why.into());
        }
        let Span(window) = inputs.config.timing.attempt_window;
        self.failures.retain(|at| inputs.now - *at <= window);
        (inputs.config.limits.master_attempts, format!("the master failed: {why}"))
    }
}

fn verdict(
    state: AppState,
    Finish { exit_code, message }: Finish,
    inputs: &TransitionInputs,
) -> Verdict {
    let (at, message) = (inputs.now, clip(message, bounds::MESSAGE_BYTES));
    let expires = at + inputs.config.timing.retention.0;
    Verdict { state, ending: AppEnding { exit_code, message, at, expires } }
}
