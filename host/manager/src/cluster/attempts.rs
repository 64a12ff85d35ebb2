//! Running a live application: carrying out what its lifecycle asks, from one attempt to the next.

use creel_model::index::BatchSummary;
use creel_model::units::Span;
use creel_model::wire::node::{Launch, MasterLaunch, ToNode};
use creel_model::{AppId, AppState, Cause, Content, End, JobOption, Need, Refusal, RequestId};
use creel_model::{Result, User, refuse};

use super::parts::apps::{
    AppEvent, Consequence, LiveApp, first_kind, job_checks, journal_cost, rows,
};
use super::parts::storage::accounts;
use super::{Cluster, Effect, Right, Timer};
use crate::schema::{Account, Finish};

/// The id of the request for an attempt's first container. It cannot clash with a master's own
/// requests, since those are dropped before it is made.
const FIRST_REQUEST: RequestId = 0;

impl Cluster {
    pub(super) fn load_apps(&mut self) -> Result<()> {
        for (record, job) in rows::live(&self.records)? {
            let job_bytes = job_checks::encoded_size(&job);
            self.make_live(LiveApp::new(record, job, job_bytes));
        }
        Ok(())
    }

    /// Takes up an application that is new, retried, or inherited from an earlier manager.
    pub(super) fn make_live(&mut self, app: LiveApp) {
        let id = app.record.id;
        self.scheduler.add_app(id, app.spec());
        self.scheduler.raise_time_needed(id, app.longest_timeout());
        self.scheduler.set_forecast(id, app.forecast());
        app.deadlines().for_each(|due| self.timers.set(due, Timer::Deadline(id)));
        let first = app.first_container();
        let is_stopping = app.record.verdict().is_some();
        self.apps.insert(app);
        match first {
            None => self.request_first_container(id),
            Some((_, node)) if self.nodes.get(&node).is_none() => {
                tracing::error!(app = %id, %node, "the store is damaged: a node is missing");
                self.handle_event(id, AppEvent::ContainerEnded(End::Revoked, None));
            }
            Some((container, node)) => {
                self.restore_container(&container, &node);
                if is_stopping {
                    self.stop_container(container.id, End::Killed);
                } else {
                    self.expect_master(id);
                }
            }
        }
    }

    /// Moves an application's lifecycle on, and does what follows. On return the application may
    /// have settled, which means that it has ended and is no longer in `self.apps`.
    pub(super) fn handle_event(&mut self, id: AppId, event: AppEvent) {
        // An event for an application that has settled is late.
        let Some(app) = self.apps.get_mut(id) else { return };
        let consequences = app.step(event, &self.config, self.now);
        self.save_app(id);
        for consequence in consequences {
            match consequence {
                Consequence::LaunchAttempt => self.launch_attempt(id),
                Consequence::Stop(container) => self.stop_container(container, End::Killed),
                Consequence::EndAttempt => self.end_attempt(id),
                Consequence::RecordOutcome(node, outcome) => {
                    let page = self.apps[id].attempt_page(node, *outcome);
                    self.append_to_journal(id, &page, None);
                }
                Consequence::Requeue => self.request_first_container(id),
                Consequence::Settle => self.settle_app(id),
            }
        }
        // The loss of one node may rewrite more records than a commit holds, so a commit may end
        // here.
        self.records.checkpoint();
    }

    pub(super) fn save_app(&mut self, id: AppId) {
        rows::save_record(&mut self.records, &self.apps[id].record);
        self.outbox.changed.insert(id);
    }

    pub(super) fn append_to_journal(
        &mut self,
        id: AppId,
        page: &Content,
        summary: Option<&BatchSummary>,
    ) {
        self.apps[id].append(&mut self.records, page, summary);
        self.save_app(id);
        let user = &self.apps[id].record.user;
        let cost = Account::of_bytes(journal_cost(page, summary));
        if let Err(refusal) = accounts::charge(&mut self.records, user, cost) {
            tracing::error!(%user, "a journal's bytes were not counted: {refusal}");
        }
        self.note_growth(&user.clone());
    }

    /// Fails an application because Creel cannot go on with it.
    pub(super) fn fail(&mut self, id: AppId, why: Refusal) {
        self.abort(id, AppState::Failed, Cause::Error, why.message);
    }

    fn abort(&mut self, id: AppId, state: AppState, cause: Cause, message: String) {
        let finish = Finish { exit_code: cause.exit_code(), message };
        self.handle_event(id, AppEvent::Abort(state, finish));
    }

    /// Asks for the next attempt's first container. A program that waits for its standard input
    /// does not ask until that has been supplied.
    pub(super) fn request_first_container(&mut self, id: AppId) {
        let app = &self.apps[id];
        if app.waits_for_stdin {
            return;
        }
        self.scheduler.set_avoided(id, &app.nodes_to_avoid());
        let need = Need { resource: app.job.first_resource(), ..Need::default() };
        if let Err(why) = self.scheduler.ask(id, FIRST_REQUEST, &need, 1, first_kind(&app.job)) {
            self.fail(id, why);
        }
    }

    fn launch_attempt(&mut self, id: AppId) {
        let app = &self.apps[id];
        let (container, node) = app.first_container().expect("the attempt has just been placed");
        let token = container.master.then(|| self.master_token(app)).flatten();
        let launch = Launch {
            container,
            template: app.job.first_template(),
            permit: app.permit(&self.scheduler),
            master: token.map(|token| MasterLaunch { token, job: app.job.clone() }),
        };
        let kind = first_kind(&app.job);
        self.track_container(&launch.container, &node, kind);
        self.tell_node_once_saved(&node, ToNode::Launch(Box::new(launch)));
        self.expect_master(id);
    }

    fn end_attempt(&mut self, id: AppId) {
        let app = &mut self.apps[id];
        let attempt = app.record.attempt_id();
        let nodes = app.nodes.clone();
        let session = app.end_attempt().and_then(|master| master.session_id());
        self.outbox.once_saved.extend(session.map(Effect::Close));
        self.scheduler.drop_requests(id);
        self.scheduler.set_blacklist(id, &[]);
        for container in self.scheduler.containers_of(id) {
            self.stop_container(container, End::Killed);
        }
        nodes.iter().for_each(|node| self.tell_node(node, ToNode::EndAttempt(attempt)));
    }

    /// Drops an ended application from memory and from the scheduler. Its record and journal stay
    /// in the store until they expire or are removed.
    fn settle_app(&mut self, id: AppId) {
        // Its last containers may outlive it, so its record is charged for them now.
        self.charge_up_to_now(self.scheduler.containers_of(id));
        self.usage.write(&mut self.records, self.now);
        self.save_app(id);
        let app = self.apps.remove(id);
        self.scheduler.remove_app(id);
        app.deadlines().for_each(|due| self.timers.cancel(due, Timer::Deadline(id)));
        app.nodes.iter().for_each(|node| self.end_app_on(node, id));

        let status = self.status(&app.record);
        let ending = status.ending.as_ref().expect("a settled application has a verdict");
        rows::mark_settled(&mut self.records, id, ending.expires);
        self.totals.count_ending(&status);
        tracing::info!(
            target: "summary",
            app = %id, name = ?status.name, user = %status.user, queue = %status.queue,
            state = %status.state, exit_code = ending.exit_code, attempts = status.attempts,
            succeeded = status.tasks.succeeded, failed = status.tasks.failed, fuel = status.fuel,
            seconds = (ending.at - app.record.opened).as_secs_f64(),
            "an application ended"
        );
    }

    /// Ends an application that has outlived its lifetime or its queue timeout.
    pub(super) fn check_deadlines(&mut self, id: AppId) {
        // Settling an application cancels these timers, so it is live.
        let app = &self.apps[id];
        let age = self.now - app.record.opened;
        match (app.job.lifetime, app.job.queue_timeout) {
            (Some(lifetime), _) if age >= lifetime => {
                let message = format!(
                    "it outlived its lifetime of {}\nhelp: raise {}",
                    Span(lifetime),
                    JobOption("lifetime")
                );
                self.abort(id, AppState::Killed, Cause::Timeout, message);
            }
            (_, Some(timeout)) if age >= timeout && app.has_had_no_room() => {
                let reasons = self.reasons(id, None).into_iter().map(|why| format!("; {why}"));
                let message = format!(
                    "it waited for its queue timeout of {}{}\nhelp: raise {}",
                    Span(timeout),
                    String::from_iter(reasons),
                    JobOption("queue-timeout")
                );
                self.abort(id, AppState::Failed, Cause::Timeout, message);
            }
            _ => {}
        }
    }

    pub fn kill(&mut self, user: &User, id: AppId) -> Result<()> {
        self.record_for(user, id, Right::Modify)?;
        self.abort(id, AppState::Killed, Cause::Killed, format!("killed by {}", user.name));
        Ok(())
    }

    pub fn set_priority(&mut self, user: &User, id: AppId, priority: i32) -> Result<()> {
        self.record_for(user, id, Right::Modify)?;
        let Some(app) = self.apps.get_mut(id) else { refuse!(Invalid, "{id} has ended") };
        app.record.priority = priority;
        app.record.priority_by_administrator = self.scheduler.administers(user, &app.record.queue);
        self.scheduler.set_priority(id, app.spec().priority);
        self.save_app(id);
        Ok(())
    }
}
