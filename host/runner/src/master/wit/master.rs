//! `master`: registration, events, progress, calls and the finish.

use std::time::Duration;

use creel_model::{self as model, Result};
use creel_session::{SessionEvent, SessionState};

use super::types::{all_to_guest, nanoseconds};
use super::{HostCall, MasterContext, api::master::*};

impl Host for Option<&mut MasterContext> {
    async fn register(&mut self) -> Result<Registration> {
        let mut guest = HostCall::unregistered(self).await?;
        guest.shared.until(SessionState::has_resumed).await?;
        let resumed = guest.shared.update(|state| state.resumed.clone()).expect("it has resumed");
        guest.inherited_batches = Some(resumed.journal);
        Ok(Registration {
            application: guest.shared.attempt.app.to_string(),
            attempt: guest.shared.attempt.number,
            queue: resumed.queue.to_string(),
            largest: resumed.largest.map(Into::into),
            journal_batches: resumed.journal,
            job: model::Job::clone(&guest.job).into(),
        })
    }

    async fn events(&mut self, timeout: Option<u64>) -> Result<Vec<Event>> {
        let mut guest = HostCall::begin(self).await?;
        guest.check_has_no_pools()?;
        let next = async {
            loop {
                guest.shared.until(|state| !state.inbox.is_empty()).await?;
                let events = guest.shared.update(SessionState::take_events);
                if !events.is_empty() {
                    return Result::<_>::Ok(events);
                }
            }
        };
        let events = match timeout.map(Duration::from_nanos) {
            None => Some(next.await),
            Some(Duration::ZERO) => futures::FutureExt::now_or_never(next),
            Some(timeout) => tokio::time::timeout(timeout, next).await.ok(),
        };
        let events = events.unwrap_or(Ok(Vec::new()))?;
        for event in &events {
            if let SessionEvent::Outcomes(_, outcomes) = event {
                guest.extras.note_outcomes(outcomes);
            }
        }
        Ok(all_to_guest(events))
    }

    async fn report(&mut self, Progress { total, running, tracking }: Progress) -> Result<()> {
        let progress = model::Progress { total, running, tracking };
        HostCall::begin(self).await?.shared.update(|state| state.report(progress));
        Ok(())
    }

    async fn answer(&mut self, call: u64, message: Vec<u8>) -> Result<()> {
        HostCall::begin(self).await?.shared.update(|state| state.answer(call, message.into()))
    }

    async fn finish(&mut self, exit_code: u8, message: String) -> Result<()> {
        HostCall::begin(self).await?.shared.update(|state| state.finish(exit_code, message))
    }
}

fn texts(values: &[impl ToString]) -> Vec<String> {
    values.iter().map(ToString::to_string).collect()
}

impl From<model::Job> for Job {
    fn from(job: model::Job) -> Self {
        let kind = match job.kind {
            model::JobKind::Program | model::JobKind::Master => JobKind::Master,
            model::JobKind::Tasks => JobKind::Tasks,
            model::JobKind::MapReduce => JobKind::MapReduce,
        };
        Self {
            name: job.name,
            kind,
            priority: job.priority,
            view: texts(&job.view.0),
            modify: texts(&job.modify.0),
            require: texts(&job.require),
            steps: all_to_guest(job.steps),
        }
    }
}

impl From<model::Step> for Step {
    fn from(step: model::Step) -> Self {
        Self {
            name: step.name,
            after: step.after,
            template: step.template.into(),
            resources: step.resource.into(),
            retries: step.retries,
            max_fails: step.max_fails,
            max_running: step.max_running,
            pages: all_to_guest(step.pages),
            tasks: step.tasks,
        }
    }
}

impl From<SessionEvent> for Event {
    fn from(event: SessionEvent) -> Self {
        match event {
            SessionEvent::Granted { request, container, node, rack } => {
                let rack = rack.as_ref().map_or("", model::RackName::as_str).into();
                Self::Granted(Grant { request, container, node: node.as_str().into(), rack })
            }
            SessionEvent::Refused(request, refusal) => {
                Self::Refused(Refusal { request, error: refusal.into() })
            }
            SessionEvent::Started(container, said) => {
                let said = said.into_iter().map(|(name, bytes)| (name.to_string(), bytes.into()));
                Self::Started(Started { container, metadata: said.collect() })
            }
            SessionEvent::Outcomes(container, outcomes) => {
                let tasks = outcomes.into_iter().map(|(id, outcome)| (id, outcome.into()));
                Self::Outcomes(Outcomes { container, tasks: tasks.collect() })
            }
            SessionEvent::Returned(container, tasks) => {
                Self::Returned(Returned { container, tasks })
            }
            SessionEvent::Notice(container, grace) => {
                Self::Notice(Notice { container, grace: grace.map(nanoseconds) })
            }
            SessionEvent::Ended(container, end) => {
                Self::Ended(Ended { container, end: end.into() })
            }
            SessionEvent::Call { id, user, message } => {
                Self::Call(Call { id, user: user.to_string(), message: message.into() })
            }
        }
    }
}

impl From<model::End> for End {
    fn from(end: model::End) -> Self {
        match end {
            model::End::Finished => Self::Finished,
            model::End::Released => Self::Released,
            model::End::Expired => Self::Expired,
            model::End::Preempted => Self::Preempted,
            model::End::Killed => Self::Killed,
            model::End::Revoked => Self::Revoked,
            model::End::NodeLost => Self::NodeLost,
            model::End::Crashed => Self::Crashed,
        }
    }
}
