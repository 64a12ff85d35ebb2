//! What users are shown. Nothing here changes the cluster.

use creel_model::wire::user::LogOf;
use creel_model::{AppId, AppStatus, Container, Explanation, Job, NodeDetail, NodeName};
use creel_model::{NodeStatus, QueueStatus, Result, User};
use creel_scheduler::ContainerKind;

use super::parts::apps::{self, rows};
use super::parts::nodes::unknown_node;
use super::{Cluster, Right, SessionId};
use crate::schema::AppRecord;

impl Cluster {
    pub fn has_right(&self, user: &User, app: &AppRecord, right: Right) -> bool {
        apps::has_right(&self.scheduler, user, app, right)
    }

    /// Returns an application's record, if `user` has this right over it.
    pub fn record_for(&self, user: &User, id: AppId, right: Right) -> Result<AppRecord> {
        let record = self.record(id)?;
        apps::check_right(&self.scheduler, user, &record, right).map(|()| record)
    }

    pub fn record(&self, id: AppId) -> Result<AppRecord> {
        self.apps.record(&self.records, id)
    }

    pub fn status_for(&self, user: &User, id: AppId) -> Result<AppStatus> {
        self.record_for(user, id, Right::View).map(|record| self.status(&record))
    }

    pub fn job_for(&self, user: &User, id: AppId) -> Result<Job> {
        self.record_for(user, id, Right::View)?;
        rows::job(&self.records, id)
    }

    /// The status of an application, which is newer than `stored` if it is live.
    pub fn status(&self, stored: &AppRecord) -> AppStatus {
        apps::status(stored, self.apps.get(stored.id), &self.scheduler)
    }

    pub fn explain(&self, user: &User, id: AppId) -> Result<Explanation> {
        let record = self.record_for(user, id, Right::View)?;
        let status = self.status(&record);
        let mut reasons = self.scheduler.why(id);
        reasons.extend(self.disks.reason_for_waiting().filter(|_| !status.state.has_ended()));
        Ok(Explanation { status, reasons, attempts: record.history })
    }

    /// Lists the sessions of the nodes on which the attempt or task that wrote a log may be
    /// running.
    pub fn log_sources(&self, user: &User, id: AppId, of: LogOf) -> Result<Vec<SessionId>> {
        let record = self.record_for(user, id, Right::View)?;
        let nodes = match of {
            LogOf::Attempt(_) => Vec::from_iter(record.attempt().map(|attempt| &attempt.node)),
            LogOf::Task(_) => self.apps.get(id).into_iter().flat_map(|app| &app.nodes).collect(),
        };
        Ok(nodes.into_iter().filter_map(|node| self.nodes.session(node)).collect())
    }

    pub fn queues(&self) -> Vec<QueueStatus> {
        self.scheduler.queues()
    }

    pub fn nodes(&self) -> Vec<NodeStatus> {
        self.nodes.names().iter().map(|name| self.node_status(name)).collect()
    }

    /// Describes a node, with those of its containers whose applications `user` may view.
    pub fn node(&self, user: &User, name: &NodeName) -> Result<NodeDetail> {
        self.nodes.get(name).ok_or_else(|| unknown_node(name))?;
        let containers = self.scheduler.containers_on(name).into_iter().filter_map(|id| {
            let lease = self.lease(id);
            let facts = self.containers.get(id)?;
            let app = self.apps.get(lease.app)?;
            self.has_right(user, &app.record, Right::View).then(|| Container {
                id,
                attempt: facts.attempt,
                user: facts.user.clone(),
                resource: lease.resource,
                master: lease.kind == ContainerKind::Master,
                paused: self.scheduler.is_paused(id),
            })
        });
        Ok(NodeDetail { status: self.node_status(name), containers: containers.collect() })
    }

    fn node_status(&self, name: &NodeName) -> NodeStatus {
        let used = self.scheduler.used(name);
        self.nodes[name].status(&self.config.nodes, used.ordinary, used.containers)
    }
}
