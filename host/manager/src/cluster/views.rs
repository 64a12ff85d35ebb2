//! What each user may see and change, decided here for every interface, and what they are shown.

use creel_model::wire::user::LogOf;
use creel_model::{
    Action, AppId, AppState, AppStatus, Explanation, Job, JobKind, JobOption, NodeDetail, NodeName,
};
use creel_model::{
    NodeStatus, QueueStatus, Refusal, Result, TaskCounts, User, Vitals, refusal, refuse,
};

use super::{Cluster, SessionId, apps::App, nodes, nodes::Node};
use crate::schema::{self, AppRecord, Phase};

#[derive(Clone, Copy, PartialEq)]
pub enum Right {
    View,
    Modify,
}

fn unknown(id: AppId) -> Refusal {
    refusal!(
        NotFound,
        "there is no application {id} that you may see\nhelp: {} lists them",
        Action::ListApps
    )
}

impl Cluster {
    pub fn may(&self, user: &User, app: &AppRecord, right: Right) -> bool {
        user.name == app.user
            || app.modify.names(user)
            || (right == Right::View && app.view.names(user))
            || self.scheduler.administers(user, &app.queue)
    }

    /// One who may not view an application is not told that it exists.
    pub fn record_for(&self, user: &User, id: AppId, right: Right) -> Result<AppRecord> {
        let record = self.record(id)?;
        if !self.may(user, &record, Right::View) {
            return Err(unknown(id));
        }
        if !self.may(user, &record, right) {
            refuse!(
                Denied,
                "{} may view {id} but not change it\nhelp: its owner names who may with {}",
                user.name,
                JobOption("modify")
            );
        }
        Ok(record)
    }

    pub fn record(&self, id: AppId) -> Result<AppRecord> {
        match self.apps.get(&id) {
            Some(app) => Ok(app.record.clone()),
            None => {
                let stored = self.records.get(schema::APPS, &id.number)?;
                stored.filter(|record| record.id == id).ok_or_else(|| unknown(id))
            }
        }
    }

    pub fn status_for(&self, user: &User, id: AppId) -> Result<AppStatus> {
        self.record_for(user, id, Right::View).map(|record| self.status(&record))
    }

    pub fn job_for(&self, user: &User, id: AppId) -> Result<Job> {
        self.record_for(user, id, Right::View).and_then(|_| self.job(id))
    }

    pub(super) fn job(&self, id: AppId) -> Result<Job> {
        self.records.get(schema::JOBS, &id.number)?.ok_or_else(|| unknown(id))
    }

    /// The status of an application, which is newer than `stored` if it is live.
    pub fn status(&self, stored: &AppRecord) -> AppStatus {
        let live = self.apps.get(&stored.id);
        let record = live.map_or(stored, |app| &app.record);
        let state = match &record.phase {
            Phase::Waiting if record.started.is_none() => AppState::Accepted,
            Phase::Waiting | Phase::Running(_) => AppState::Running,
            Phase::Stopping(_, verdict) | Phase::Settled(verdict) => verdict.state,
        };
        let running = live.and_then(|app| app.master.as_ref()).map_or(0, |master| master.running);
        let held = self.scheduler.held(record.id);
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
            activity: live.and_then(App::activity),
            submitted: record.submitted,
            started: record.started,
            ending: record.verdict().map(|verdict| verdict.ending.clone()),
            journal: record.journal.batches,
        }
    }

    pub fn explain(&self, user: &User, id: AppId) -> Result<Explanation> {
        let record = self.record_for(user, id, Right::View)?;
        let (status, mut reasons) = (self.status(&record), self.scheduler.why(id));
        reasons.extend(self.disks.reason().filter(|_| !status.state.has_ended()));
        Ok(Explanation { status, reasons, attempts: record.history })
    }

    /// The sessions of the nodes on which something of an application's may be running.
    pub fn log_sources(&self, user: &User, id: AppId, of: LogOf) -> Result<Vec<SessionId>> {
        let record = self.record_for(user, id, Right::View)?;
        let nodes: Vec<_> = match of {
            LogOf::Attempt(_) => {
                record.attempt().map(|attempt| &attempt.node).into_iter().collect()
            }
            LogOf::Task(_) => self.apps.get(&id).into_iter().flat_map(|app| &app.nodes).collect(),
        };
        Ok(nodes.into_iter().filter_map(|node| self.node_session(node)).collect())
    }

    pub fn queues(&self) -> Vec<QueueStatus> {
        self.scheduler.queues()
    }

    pub fn nodes(&self) -> Vec<NodeStatus> {
        let mut all =
            Vec::from_iter(self.nodes.iter().map(|(name, node)| self.node_status(name, node)));
        all.sort_unstable_by(|a, b| a.name.cmp(&b.name));
        all
    }

    pub fn node(&self, user: &User, name: &NodeName) -> Result<NodeDetail> {
        let node = self.nodes.get(name).ok_or_else(|| nodes::no_node(name))?;
        let containers = node.containers.iter().filter_map(|id| {
            let container = &self.containers.get(id)?.container;
            let app = self.apps.get(&container.attempt.app)?;
            self.may(user, &app.record, Right::View).then(|| container.clone())
        });
        Ok(NodeDetail { status: self.node_status(name, node), containers: containers.collect() })
    }

    fn node_status(&self, name: &NodeName, node: &Node) -> NodeStatus {
        NodeStatus {
            name: name.clone(),
            state: self.state_of(name, node),
            offer: node.record.offer.clone(),
            vitals: Vitals { unhealthy: node.problem().map(String::from), ..node.vitals.clone() },
            used: self.scheduler.used(name).ordinary,
            containers: node.containers.len() as u64,
            heard: node.heard,
        }
    }
}

/// The counts always add up to the total, whatever a master has claimed.
fn count_tasks(
    record: &AppRecord,
    state: AppState,
    claimed_running: u64,
    paused: u64,
) -> TaskCounts {
    let (succeeded, failed, running) = if record.kind == JobKind::Program {
        let has_run = record.started.is_some() && state.has_ended();
        let succeeded = state == AppState::Succeeded;
        let running = matches!(record.phase, Phase::Running(_));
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
