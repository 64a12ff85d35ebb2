//! What users are shown. Nothing here changes the cluster.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use creel_model::{AppId, AppStatus, Container, Explanation, Job, NodeDetail, NodeName};
use creel_model::{NodeStatus, QueueName, QueueStatus, Reason, Resource, Result, User};
use creel_scheduler::ContainerKind;

use super::parts::apps::{self, rows};
use super::parts::nodes::unknown_node;
use super::{Cluster, Right, SessionId};
use crate::schema::AppRecord;

/// How many of the nodes that do not answer are named to a user.
const NAMED_NODES: usize = 5;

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

    fn silent_nodes(&self, id: AppId) -> impl Iterator<Item = Reason> {
        let mut counts = BTreeMap::<NodeName, u64>::new();
        for container in self.scheduler.containers_of(id) {
            let name = self.lease(container).node;
            if self.nodes[&name].is_silent(self.config.timing.heartbeat(), self.now) {
                *counts.entry(name).or_default() += 1;
            }
        }
        let named = counts.into_iter().take(NAMED_NODES);
        named.map(|(node, containers)| Reason::NodeSilent { node, containers })
    }

    pub fn explain(&self, user: &User, id: AppId) -> Result<Explanation> {
        let record = self.record_for(user, id, Right::View)?;
        let status = self.status(&record);
        let mut reasons = self.reasons(id, Some(user));
        reasons.extend(self.silent_nodes(id));
        reasons.extend(self.disks.reason_for_waiting().filter(|_| !status.state.has_ended()));
        let may_modify = self.has_right(user, &record, Right::Modify);
        Ok(Explanation { status, reasons, attempts: record.history, may_modify })
    }

    /// Says to a user, or to anyone, why an application's requests wait.
    pub(super) fn reasons(&self, id: AppId, user: Option<&User>) -> Vec<Reason> {
        [self.scheduler.why(id), self.pool_reasons(id, user)].concat()
    }

    /// Lists the connected nodes on which an application, or only its first container, may be
    /// running.
    pub fn nodes_of(
        &self,
        user: &User,
        id: AppId,
        only_first: bool,
    ) -> Result<Vec<(NodeName, SessionId)>> {
        let record = self.record_for(user, id, Right::View)?;
        let nodes = match only_first {
            true => Vec::from_iter(record.attempt().map(|attempt| &attempt.node)),
            false => self.apps.get(id).into_iter().flat_map(|app| &app.nodes).collect(),
        };
        let with_session = |node: &NodeName| Some((node.clone(), self.nodes.session(node)?));
        Ok(nodes.into_iter().filter_map(with_session).collect())
    }

    /// The queues, each with the owners of those of its applications that `user` may view.
    pub fn queues_for(&self, user: &User) -> Vec<QueueStatus> {
        let mut held = BTreeMap::<QueueName, BTreeMap<_, Resource>>::new();
        for record in self.apps.iter().map(|app| &app.record) {
            let used = self.scheduler.held(record.id).ordinary;
            if used != Resource::ZERO && self.has_right(user, record, Right::View) {
                for queue in std::iter::successors(Some(record.queue.clone()), QueueName::parent) {
                    *held.entry(queue).or_default().entry(record.user.clone()).or_default() += used;
                }
            }
        }
        let mut queues = self.queues();
        for queue in &mut queues {
            queue.users.extend(held.remove(&queue.name).unwrap_or_default());
            queue.users.sort_by_key(|(_, used)| Reverse((used.millicores, used.memory)));
        }
        queues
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
