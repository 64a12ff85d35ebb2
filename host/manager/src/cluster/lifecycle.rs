//! An application's life, from one attempt to the next. It knows nothing of the cluster around it.

use creel_model::config::Config;
use creel_model::units::Span;
use creel_model::{
    AppState, AttemptId, AttemptStatus, Cause, ContainerId, End, Ending, Job, JobKind,
};
use creel_model::{NodeName, Outcome, Time, bounds, clip};

use crate::schema::{AppRecord, Attempt, Finish, Phase, Verdict};

const HISTORY: usize = 20;

pub enum Event {
    /// The scheduler granted the first container.
    Placed(ContainerId, NodeName),
    Finished(Finish),
    /// The master has stopped making calls.
    Hung,
    /// The first container is over.
    Over(End, Option<Outcome>),
    /// End it now, in this state.
    Abort(AppState, Finish),
}

/// What the cluster must do about a change.
pub enum Consequence {
    Launch,
    Stop(ContainerId),
    /// Take back all that the current attempt holds.
    EndAttempt,
    /// Append the current attempt's result to the journal.
    Record(NodeName, Box<Outcome>),
    /// Ask for another first container.
    Requeue,
    Settle,
}

/// What a transition may consult.
pub struct Context<'a> {
    pub job: &'a Job,
    pub config: &'a Config,
    pub now: Time,
}

impl AppRecord {
    /// The newest attempt, whether or not it still runs.
    pub fn attempt_id(&self) -> AttemptId {
        AttemptId { app: self.id, number: self.history.last().map_or(0, |attempt| attempt.number) }
    }

    pub fn attempt(&self) -> Option<&Attempt> {
        match &self.phase {
            Phase::Running(attempt) | Phase::Stopping(attempt, _) => Some(attempt),
            Phase::Waiting | Phase::Settled(_) => None,
        }
    }

    pub fn verdict(&self) -> Option<&Verdict> {
        match &self.phase {
            Phase::Stopping(_, verdict) | Phase::Settled(verdict) => Some(verdict),
            Phase::Waiting | Phase::Running(_) => None,
        }
    }

    pub fn is_running(&self, attempt: AttemptId) -> bool {
        matches!(self.phase, Phase::Running(_)) && self.attempt_id() == attempt
    }

    pub(super) fn step(&mut self, event: Event, context: &Context) -> Vec<Consequence> {
        use {Consequence::*, Event::*, Phase::*};
        let (phase, consequences) = match (self.phase.clone(), event) {
            (Waiting, Placed(container, node)) => {
                self.open_attempt(node.clone(), context.now);
                (Running(Attempt { container, node, finish: None, hung: false }), vec![Launch])
            }
            (Waiting, Abort(state, finish)) => {
                (Settled(verdict(state, finish, context)), vec![Settle])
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
                (Stopping(attempt, verdict(state, finish, context)), vec![EndAttempt])
            }
            (Running(attempt), Over(end, outcome)) => {
                let outcome = self.close_attempt(&attempt, end, outcome, context);
                let judged = self.judge(&attempt, end, &outcome, context);
                let record = Record(attempt.node, Box::new(outcome));
                match judged {
                    Some(verdict) => (Settled(verdict), vec![EndAttempt, record, Settle]),
                    None => (Waiting, vec![EndAttempt, record, Requeue]),
                }
            }
            (Stopping(attempt, verdict), Over(end, outcome)) => {
                let outcome = self.close_attempt(&attempt, end, outcome, context);
                (Settled(verdict), vec![Record(attempt.node, Box::new(outcome)), Settle])
            }
            // Late or repeated news. With no `_` arm, a new phase or event must be decided here.
            (Waiting, Finished(_) | Hung | Over(..))
            | (Running(_), Placed(..))
            | (Stopping(..), Placed(..) | Finished(_) | Hung | Abort(..))
            | (Settled(_), Placed(..) | Finished(_) | Hung | Over(..) | Abort(..)) => return vec![],
        };
        self.phase = phase;
        consequences
    }

    fn open_attempt(&mut self, node: NodeName, now: Time) {
        let (number, message) = (self.attempt_id().number + 1, String::new());
        self.history.push(AttemptStatus { number, node, started: now, ended: None, message });
        self.history.drain(..self.history.len().saturating_sub(HISTORY));
        self.started.get_or_insert(now);
    }

    /// Notes how the attempt ended, and returns that as an outcome even if none was reported.
    fn close_attempt(
        &mut self,
        attempt: &Attempt,
        end: End,
        reported: Option<Outcome>,
        context: &Context,
    ) -> Outcome {
        let mut outcome =
            reported.unwrap_or_else(|| Outcome::failed(Cause::Killed, end.to_string()));
        let blame = if attempt.hung {
            let expiry = context.config.timing.master_expiry;
            Some(Outcome::failed(Cause::Timeout, format!("it made no call for {expiry}")))
        } else if context.job.has_master() && attempt.finish.is_none() && outcome.failure.is_none()
        {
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
            status.ended = Some(context.now);
        }
        outcome
    }

    /// The application's verdict, or `None` if it gets another attempt.
    fn judge(
        &mut self,
        attempt: &Attempt,
        end: End,
        outcome: &Outcome,
        context: &Context,
    ) -> Option<Verdict> {
        let conclude = |exit_code, message: String, succeeded| {
            let state = if succeeded { AppState::Succeeded } else { AppState::Failed };
            Some(verdict(state, Finish { exit_code, message }, context))
        };
        // A user's master is not done until its output is in, which may go down with its node.
        let is_cut_short = context.job.kind == JobKind::Master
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
            // Losing a machine is never a master's fault. But a program may be what crashes them.
            let counts = end == End::Crashed || (end.is_crash() && !context.job.has_master());
            self.crashes += u32::from(counts);
            let message =
                format!("it was running in {} crashes; the last time, {end}", self.crashes);
            return conclude(Cause::Crashes.exit_code(), message, false)
                .filter(|_| self.crashes >= bounds::CRASHES);
        }
        let (allowed, message) = self.count_failure(&failure.message, context);
        conclude(outcome.exit_code.max(1), message, false)
            .filter(|_| self.failures.len() as u32 >= allowed || failure.cause == Cause::Unrunnable)
    }

    /// Returns how many failures end the application, and what to say if this one does.
    fn count_failure(&mut self, why: &str, context: &Context) -> (u32, String) {
        self.failures.push(context.now);
        if context.job.kind == JobKind::Program {
            return (context.job.steps[0].retries + 1, why.into());
        }
        let Span(window) = context.config.timing.attempt_window;
        self.failures.retain(|at| context.now - *at <= window);
        (context.config.limits.master_attempts, format!("the master failed: {why}"))
    }
}

fn verdict(state: AppState, Finish { exit_code, message }: Finish, context: &Context) -> Verdict {
    let (at, message) = (context.now, clip(message, bounds::MESSAGE_BYTES));
    let expires = at + context.config.timing.retention.0;
    Verdict { state, ending: Ending { exit_code, message, at, expires } }
}
