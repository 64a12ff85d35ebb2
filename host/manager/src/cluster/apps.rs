//! Live applications: doing what their lifecycles ask, and what their users do.

use std::collections::BTreeSet;

use creel_model::journal::Entry;
use creel_model::units::Span;
use creel_model::wire::node::{Launch, MasterLaunch, ToNode};
use creel_model::{
    Action, AppId, AppState, Cause, Container, ContainerId, Content, End, Job, JobKind, JobOption,
    Need,
};
use creel_model::{NodeName, Outcome, Permit, Refusal, Result, User, codec, refuse};
use creel_scheduler::{AppSpec, Kind, Priority};

use super::lifecycle::{Consequence, Context, Event};
use super::{Cluster, Effect, Right, Timer, admission::weigh, masters::Master};
use crate::schema::{self, AppRecord, Finish, Phase};

/// The first container's request. A master's requests are dropped before it is made.
const FIRST_REQUEST: u32 = 0;

pub struct App {
    pub record: AppRecord,
    pub job: Job,
    /// What the job counts towards its owner's unfinished ones.
    weight: u64,
    /// The current attempt's master, while there is one.
    pub master: Option<Master>,
    /// Of every attempt.
    pub containers: BTreeSet<ContainerId>,
    /// Those that have been given any of its containers.
    pub nodes: BTreeSet<NodeName>,
    pub activity: Option<(NodeName, String)>,
    /// Its program has begun to read standard input that the client has yet to supply.
    pub waits_for_stdin: bool,
    /// The size of the outputs that nodes have kept for it in this term.
    pub kept_bytes: u64,
}

pub fn first_kind(job: &Job) -> Kind {
    if job.has_master() { Kind::Master } else { Kind::Program }
}

impl App {
    /// Something slow that it is waiting for, other than room.
    pub fn activity(&self) -> Option<String> {
        if self.waits_for_stdin {
            return Some("waiting for the end of standard input, from `creel run`".into());
        }
        self.activity.as_ref().map(|(_, text)| text.clone())
    }

    /// The first container of the attempt that has one.
    pub fn first_container(&self) -> Option<Container> {
        Some(Container {
            id: self.record.attempt()?.container,
            attempt: self.record.attempt_id(),
            user: self.record.user.clone(),
            resource: self.job.first_resource(),
            master: self.job.has_master(),
            paused: false,
        })
    }
}

impl Cluster {
    pub(super) fn load_apps(&mut self) -> Result<()> {
        for (number, ()) in schema::LIVE.all(self.records.durable())? {
            let record = self.records.get(schema::APPS, &number)?;
            if let Some((record, job)) = record.zip(self.records.get(schema::JOBS, &number)?) {
                let weight = weigh(&job);
                self.make_live(record, job, weight);
            }
        }
        Ok(())
    }

    /// Takes up an application that is new, retried, or inherited from an earlier manager.
    pub(super) fn make_live(&mut self, record: AppRecord, job: Job, weight: u64) {
        let id = record.id;
        let AppRecord { user, queue, priority: level, priority_by_administrator, .. } =
            record.clone();
        let priority = Priority { level, by_administrator: priority_by_administrator };
        let all = self.unfinished.entry(user.clone()).or_default();
        (all.apps, all.bytes) = (all.apps + 1, all.bytes + weight);
        self.scheduler.add_app(id, AppSpec { user, queue, priority, require: job.require.clone() });
        for limit in [job.lifetime, job.queue_timeout].into_iter().flatten() {
            self.set_timer(record.opened + limit, Timer::Deadline(id));
        }
        let app = App {
            record,
            job,
            weight,
            master: None,
            containers: BTreeSet::new(),
            nodes: BTreeSet::new(),
            activity: None,
            waits_for_stdin: false,
            kept_bytes: 0,
        };
        let first = app.first_container().zip(app.record.attempt().map(|at| at.node.clone()));
        let is_stopping = app.record.verdict().is_some();
        self.apps.insert(id, app);

        let Some((container, node)) = first else { return self.request_first_container(id) };
        let first = container.id;
        self.restore_container(container, &node);
        if is_stopping {
            self.stop_container(first, End::Killed);
        } else {
            self.expect_master(id);
        }
    }

    /// Moves an application's lifecycle on, and does what follows.
    pub(super) fn happen(&mut self, id: AppId, event: Event) {
        let Some(app) = self.apps.get_mut(&id) else { return };
        let context = Context { job: &app.job, config: &self.config, now: self.now };
        let consequences = app.record.step(event, &context);
        self.save_app(id);
        for consequence in consequences {
            match consequence {
                Consequence::Launch => self.launch(id),
                Consequence::Stop(container) => self.stop_container(container, End::Killed),
                Consequence::EndAttempt => self.end_attempt(id),
                Consequence::Record(node, outcome) => self.record_attempt(id, node, *outcome),
                Consequence::Requeue => self.request_first_container(id),
                Consequence::Settle => self.settle_app(id),
            }
        }
        // One event, such as a node's loss, may rewrite more records than a commit holds.
        self.records.checkpoint();
    }

    pub(super) fn save_app(&mut self, id: AppId) {
        if let Some(app) = self.apps.get(&id) {
            self.records.put(schema::APPS, &id.number, &app.record);
            self.outbox.changed.insert(id);
        }
    }

    /// Fails an application because Creel cannot go on with it.
    pub(super) fn fail(&mut self, id: AppId, why: Refusal) {
        let finish = Finish { exit_code: Cause::Error.exit_code(), message: why.message };
        self.happen(id, Event::Abort(AppState::Failed, finish));
    }

    pub(super) fn request_first_container(&mut self, id: AppId) {
        let Some(App { record, job, waits_for_stdin: false, .. }) = self.apps.get(&id) else {
            return;
        };
        let tried: Vec<_> = record.history.iter().rev().take(3).map(|at| at.node.clone()).collect();
        self.scheduler.set_avoided(id, &tried);
        let need = Need { resource: job.first_resource(), ..Need::default() };
        if let Err(refusal) = self.scheduler.ask(id, FIRST_REQUEST, &need, 1, first_kind(job)) {
            self.fail(id, refusal);
        }
    }

    fn launch(&mut self, id: AppId) {
        self.expect_master(id);
        let Some(app) = self.apps.get(&id) else { return };
        let Some((container, attempt)) = app.first_container().zip(app.record.attempt()) else {
            return;
        };
        let node = attempt.node.clone();
        let token = self.master_token(container.attempt, &node).filter(|_| container.master);
        let launch = Launch {
            container: container.clone(),
            template: app.job.first_template(),
            permit: self.permit(app),
            master: token.map(|token| MasterLaunch { token, job: app.job.clone() }),
        };
        self.hold_container(container, &node, first_kind(&app.job));
        if let Some(session) = self.node_session(&node) {
            self.outbox.once_saved.push(Effect::Node(session, ToNode::Launch(Box::new(launch))));
        }
    }

    /// What the queue allows, with only those addresses that the job asked for.
    pub(super) fn permit(&self, app: &App) -> Permit {
        let mut permit = self.scheduler.terms(&app.record.queue).permit;
        let asked = || app.job.steps.iter().flat_map(|step| &step.template.allow_net);
        permit.allow_net.retain(|allowed| asked().any(|asked| asked.eq_ignore_ascii_case(allowed)));
        permit
    }

    fn end_attempt(&mut self, id: AppId) {
        let Some(app) = self.apps.get_mut(&id) else { return };
        let (attempt, nodes) = (app.record.attempt_id(), app.nodes.clone());
        let containers = app.containers.clone();
        app.activity = None;
        if let Some(session) = app.master.take().and_then(|master| master.session) {
            self.outbox.once_saved.push(Effect::Close(session.id));
        }
        self.scheduler.drop_requests(id);
        self.scheduler.set_blacklist(id, &[]);
        containers.into_iter().for_each(|container| self.stop_container(container, End::Killed));
        nodes.iter().for_each(|node| self.tell_node(node, ToNode::EndAttempt(attempt)));
    }

    fn record_attempt(&mut self, id: AppId, node: NodeName, outcome: Outcome) {
        let Some(App { record, .. }) = self.apps.get_mut(&id) else { return };
        let fuel = &mut record.journal.tally.fuel;
        *fuel = match record.kind {
            JobKind::Program => outcome.fuel,
            JobKind::Master => fuel.saturating_add(outcome.fuel),
            _ => *fuel,
        };
        let entry = Entry::Attempt { number: record.attempt_id().number, node, outcome };
        self.append(id, Content::Inline(codec::pack(&[entry])));
    }

    fn settle_app(&mut self, id: AppId) {
        self.count_ending(id);
        self.charge_app(id);
        let Some(App { record, job, weight, nodes, .. }) = self.apps.remove(&id) else { return };
        self.scheduler.remove_app(id);
        for limit in [job.lifetime, job.queue_timeout].into_iter().flatten() {
            self.timers.remove(&(record.opened + limit, Timer::Deadline(id)));
        }
        let all = self.unfinished.entry(record.user.clone()).or_default();
        (all.apps, all.bytes) = (all.apps - 1, all.bytes - weight);
        for name in &nodes {
            self.forget_app_on(name, id);
        }
        self.write_usage();
        let Phase::Settled(verdict) = &record.phase else { return };
        self.records.delete(schema::LIVE, &id.number);
        self.records.put(schema::EXPIRY, &(verdict.ending.expires, id.number), &());
        let (AppRecord { user, queue, name, .. }, tasks) = (&record, self.status(&record).tasks);
        tracing::info!(
            target: "summary",
            app = %id, ?name, %user, %queue, state = %verdict.state,
            exit_code = verdict.ending.exit_code, attempts = record.attempt_id().number,
            succeeded = tasks.succeeded, failed = tasks.failed, fuel = record.journal.tally.fuel,
            seconds = (verdict.ending.at - record.opened).as_secs_f64(),
            "an application ended"
        );
    }

    pub(super) fn check_deadlines(&mut self, id: AppId) {
        let Some(App { record, job, .. }) = self.apps.get(&id) else { return };
        let age = self.now - record.opened;
        let (state, message) = match (job.lifetime, job.queue_timeout) {
            (Some(lifetime), _) if age >= lifetime => {
                let message = format!(
                    "it outlived its lifetime of {}\nhelp: raise {}",
                    Span(lifetime),
                    JobOption("lifetime")
                );
                (AppState::Killed, message)
            }
            (_, Some(timeout)) if age >= timeout && self.has_had_no_room(id) => {
                let reasons = self.scheduler.why(id).into_iter().map(|why| format!("; {why}"));
                let reasons: String = reasons.collect();
                let waited = Span(timeout);
                (
                    AppState::Failed,
                    format!(
                        "it waited for its queue timeout of {waited}{reasons}\nhelp: raise {}",
                        JobOption("queue-timeout")
                    ),
                )
            }
            _ => return,
        };
        let finish = Finish { exit_code: Cause::Timeout.exit_code(), message };
        self.happen(id, Event::Abort(state, finish));
    }

    /// A master starts at once on the allowance, so what counts is whether its tasks have.
    fn has_had_no_room(&self, id: AppId) -> bool {
        self.apps.get(&id).is_some_and(|App { record, master, .. }| {
            let is_unserved = master.as_ref().is_some_and(Master::waits_for_first_grant);
            let tally = record.journal.tally;
            record.started.is_none() || (is_unserved && tally.succeeded + tally.failed == 0)
        })
    }

    pub fn kill(&mut self, user: &User, id: AppId) -> Result<()> {
        self.record_for(user, id, Right::Modify)?;
        let message = format!("killed by {}", user.name);
        let finish = Finish { exit_code: Cause::Killed.exit_code(), message };
        self.happen(id, Event::Abort(AppState::Killed, finish));
        Ok(())
    }

    pub fn set_priority(&mut self, user: &User, id: AppId, priority: i32) -> Result<()> {
        self.record_for(user, id, Right::Modify)?;
        let Some(app) = self.apps.get_mut(&id) else { refuse!(Invalid, "{id} has ended") };
        let by_administrator = self.scheduler.administers(user, &app.record.queue);
        (app.record.priority, app.record.priority_by_administrator) = (priority, by_administrator);
        self.scheduler.set_priority(id, Priority { level: priority, by_administrator });
        self.save_app(id);
        Ok(())
    }

    /// The record of an application that has ended. One that is still stopping is waited for no
    /// longer, and loses the last of its first container's output.
    pub(super) fn ended_record(&mut self, user: &User, id: AppId) -> Result<AppRecord> {
        if self.record_for(user, id, Right::Modify)?.verdict().is_none() {
            refuse!(
                Invalid,
                "{id} has not ended\nhelp: wait for it, or end it with {}",
                Action::Kill
            );
        }
        self.happen(id, Event::Over(End::Killed, None));
        self.record(id)
    }

    pub fn remove(&mut self, user: &User, id: AppId) -> Result<()> {
        let record = self.ended_record(user, id)?;
        self.erase(&record)
    }

    /// Removes an application if its results have expired.
    pub fn expire(&mut self, number: u64) -> Result<()> {
        match self.records.get(schema::APPS, &number)? {
            Some(record) if matches!(&record.phase, Phase::Settled(v) if v.ending.expires <= self.now) => {
                self.erase(&record)
            }
            _ => Ok(()),
        }
    }

    fn erase(&mut self, record: &AppRecord) -> Result<()> {
        self.change_account(&record.user, |account| {
            account.apps = account.apps.saturating_sub(1);
            account.bytes = account.bytes.saturating_sub(record.bytes);
        })?;
        let (number, records) = (record.id.number, &mut self.records);
        if let Some(verdict) = record.verdict() {
            records.delete(schema::EXPIRY, &(verdict.ending.expires, number));
        }
        records.delete(schema::APPS, &number);
        records.delete(schema::JOBS, &number);
        records.delete(schema::SUBMISSIONS, &(record.user.clone(), record.submission));
        records.delete_under(schema::JOURNALS, &number);
        records.delete_under(schema::ROOTS, &number);
        self.outbox.changed.insert(record.id);
        self.outbox.garbage = true;
        Ok(())
    }
}
