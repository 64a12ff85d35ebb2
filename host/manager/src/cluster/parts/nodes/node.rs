//! One node: its link to this manager, its health, and what administrators want of it.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use creel_model::wire::{NodeAddress, admin::NodeService};
use creel_model::{AppId, AttemptId, ContainerId, Hash, NodeName, NodeOffer, NodeState};
use creel_model::{NodeStatus, NodeVitals, Registration, Resource, Time, config};
use rustc_hash::FxHashSet;

use super::NodeDeadline;
use crate::cluster::effects::SessionId;
use crate::schema::{self, NodeRecord};
use crate::table::Records;

pub struct KnownNode {
    pub name: NodeName,
    pub(super) record: NodeRecord,
    pub(super) link: NodeLink,
    pub(super) vitals: NodeVitals,
    pub(super) reach: Reachability,
    /// The hash of the node's key.
    pub key: Option<Hash>,
    /// When the node last sent anything, or else when this manager began to expect it.
    pub heard: Time,
    /// When the node's expiry timer is set for.
    pub check_at: Time,
    pub deadline: Option<NodeDeadline>,
    /// The live applications that have had a container on the node.
    apps: FxHashSet<AppId>,
    /// The applications for which the node keeps map outputs.
    kept_for: BTreeSet<AppId>,
    /// Containers that the node holds and should not. It gets no work until they are over.
    pub strays: BTreeSet<ContainerId>,
    /// What masters say they hold on the node, until it registers and says so itself.
    claims: BTreeMap<ContainerId, AttemptId>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum NodeLink {
    /// An earlier manager knew the node, and it has yet to say what it holds.
    Expected,
    Connected(SessionId, Registration),
    /// The node's session broke. Its containers are taken to be running until it expires.
    Away(Registration),
    Lost,
}

/// Whether other nodes can connect to a node.
#[derive(Clone, PartialEq)]
pub(super) enum Reachability {
    Untried,
    /// These nodes have been asked to try, and have yet to answer.
    Trying(Vec<NodeName>),
    Reached,
    /// Nobody got through, and this is the reason to show.
    Unreachable(String),
}

impl KnownNode {
    pub(super) fn new(name: NodeName, record: NodeRecord, key: Option<Hash>, now: Time) -> Self {
        Self {
            name,
            link: if record.lost.is_some() { NodeLink::Lost } else { NodeLink::Expected },
            heard: record.lost.unwrap_or(now),
            record,
            key,
            vitals: NodeVitals::default(),
            reach: Reachability::Untried,
            check_at: now,
            deadline: None,
            apps: FxHashSet::default(),
            kept_for: BTreeSet::new(),
            strays: BTreeSet::new(),
            claims: BTreeMap::new(),
        }
    }

    pub fn save(&self, records: &mut Records) {
        records.put(schema::NODES, &self.name, &self.record);
    }

    pub fn offer(&self) -> &NodeOffer {
        &self.record.offer
    }

    pub fn address(&self) -> NodeAddress {
        NodeAddress { name: self.name.clone(), address: self.record.offer.address }
    }

    pub fn session(&self) -> Option<SessionId> {
        match self.link {
            NodeLink::Connected(session, _) => Some(session),
            NodeLink::Expected | NodeLink::Away(_) | NodeLink::Lost => None,
        }
    }

    pub fn registration(&self) -> Option<Registration> {
        match self.link {
            NodeLink::Connected(_, registration) | NodeLink::Away(registration) => {
                Some(registration)
            }
            NodeLink::Expected | NodeLink::Lost => None,
        }
    }

    pub fn is_lost(&self) -> bool {
        self.link == NodeLink::Lost
    }

    pub fn is_expected(&self) -> bool {
        self.link == NodeLink::Expected
    }

    pub fn is_pooled(&self) -> bool {
        self.record.pool.is_some()
    }

    pub fn keeps_outputs(&self) -> bool {
        !self.kept_for.is_empty()
    }

    /// Whether the node could leave with nothing lost, given how many containers it has.
    pub fn is_idle(&self, containers: u64) -> bool {
        containers == 0 && !self.keeps_outputs() && !self.is_expected()
    }

    fn has_been_heard(&self) -> bool {
        self.link != NodeLink::Expected && !self.record.unheard
    }

    /// Whether the node is not connected, or has missed several heartbeats.
    pub fn is_silent(&self, heartbeat: Duration, now: Time) -> bool {
        self.session().is_none() || now - self.heard > heartbeat * 3
    }

    /// Notes that a session broke, and returns whether it was the node's current one.
    pub fn disconnect(&mut self, session: SessionId) -> bool {
        match self.link {
            NodeLink::Connected(current, registration) if current == session => {
                self.link = NodeLink::Away(registration);
                true
            }
            _ => false,
        }
    }

    /// Gives the node up, and returns the applications that were on it. The caller saves it.
    pub fn mark_lost(&mut self) -> FxHashSet<AppId> {
        self.record.unheard = !self.has_been_heard();
        self.link = NodeLink::Lost;
        self.record.lost = Some(self.heard);
        self.kept_for.clear();
        std::mem::take(&mut self.apps)
    }

    /// Takes a heartbeat's vitals, and returns whether the node's health has changed.
    pub fn set_vitals(&mut self, vitals: NodeVitals) -> bool {
        std::mem::replace(&mut self.vitals, vitals).unhealthy != self.vitals.unhealthy
    }

    pub fn apps(&self) -> Vec<AppId> {
        self.apps.iter().copied().collect()
    }

    pub fn runs(&self, app: AppId) -> bool {
        self.apps.contains(&app)
    }

    /// Returns whether the application is new to the node.
    pub fn add_app(&mut self, app: AppId) -> bool {
        self.apps.insert(app)
    }

    /// Notes that the node keeps map outputs, so it cannot finish draining until `app` ends.
    pub fn note_kept(&mut self, app: AppId) {
        self.kept_for.insert(app);
    }

    pub fn remove_app(&mut self, app: AppId) {
        self.apps.remove(&app);
        self.kept_for.remove(&app);
    }

    /// Notes a master's word that it holds a container here. Returns false, and notes nothing, if
    /// the node has registered or been lost, since the truth is then known.
    pub fn claim(&mut self, container: ContainerId, attempt: AttemptId) -> bool {
        let is_expected = self.is_expected();
        if is_expected {
            self.claims.entry(container).or_insert(attempt);
        }
        is_expected
    }

    /// Drops an attempt's claim to a container, and returns whether it had one here.
    pub fn drop_claim(&mut self, container: ContainerId, attempt: AttemptId) -> bool {
        self.claims.get(&container) == Some(&attempt) && self.claims.remove(&container).is_some()
    }

    pub fn take_claims(&mut self) -> BTreeMap<ContainerId, AttemptId> {
        std::mem::take(&mut self.claims)
    }

    /// Whether the configuration's lists let the node in. Nobody could list a pool's nodes ahead, so
    /// `include` does not apply to them.
    pub(super) fn is_listed(&self, lists: &config::Nodes) -> bool {
        let is_included = lists.include.is_empty() || lists.include.contains(&self.name);
        (is_included || self.is_pooled()) && !lists.exclude.contains(&self.name)
    }

    /// The strictest of what administrators, the configuration and its time limit make of the node.
    pub fn service(&self, lists: &config::Nodes) -> NodeService {
        let by_time = self.deadline.map(|deadline| deadline.service).unwrap_or_default();
        if self.is_listed(lists) { self.record.service.max(by_time) } else { NodeService::Excluded }
    }

    /// Why the node is unhealthy, if it is.
    fn problem(&self) -> Option<&str> {
        match &self.reach {
            Reachability::Unreachable(why) if self.vitals.unhealthy.is_none() => Some(why),
            _ => self.vitals.unhealthy.as_deref(),
        }
    }

    fn state(&self, lists: &config::Nodes, containers: u64) -> NodeState {
        match self.service(lists) {
            NodeService::Draining if !self.is_idle(containers) => NodeState::Draining,
            NodeService::Draining | NodeService::Excluded => NodeState::Decommissioned,
            NodeService::Admitted if self.is_lost() => NodeState::Lost,
            NodeService::Admitted if self.problem().is_some() => NodeState::Unhealthy,
            NodeService::Admitted => NodeState::Running,
        }
    }

    /// Why the node may be given no work, in words that complete "node n1 is ...".
    pub fn reason_closed(&self, lists: &config::Nodes, containers: u64) -> Option<String> {
        match (self.state(lists, containers), self.problem()) {
            (NodeState::Unhealthy, Some(why)) => Some(format!("unhealthy: {why}")),
            (NodeState::Running, _) => match self.link {
                NodeLink::Connected(..) if self.strays.is_empty() => None,
                NodeLink::Connected(..) => Some("ending its old containers".into()),
                _ => Some("not connected".into()),
            },
            (state, _) => Some(state.to_string()),
        }
    }

    /// Like [`Self::reason_closed`], with every cause, for a list that shows the state beside it.
    pub fn explain_state(&self, lists: &config::Nodes) -> Option<String> {
        let service = match self.service(lists) {
            NodeService::Admitted => None,
            _ if !self.is_listed(lists) => Some("the configuration's `[nodes]` lists keep it out"),
            service if service != self.record.service => Some("its time limit is near or over"),
            NodeService::Draining => Some("an administrator drained it"),
            NodeService::Excluded => Some("an administrator excluded it"),
        };
        let link = match self.link {
            NodeLink::Connected(..) if self.strays.is_empty() => self.problem(),
            NodeLink::Connected(..) => Some("it is ending its old containers"),
            NodeLink::Expected => Some("it has not connected since the manager took over"),
            NodeLink::Away(_) => Some("its connection broke"),
            NodeLink::Lost => Some("it has stopped answering"),
        };
        let causes = Vec::from_iter(service.into_iter().chain(link));
        (!causes.is_empty()).then(|| causes.join(", and "))
    }

    pub fn status(&self, lists: &config::Nodes, used: Resource, containers: u64) -> NodeStatus {
        NodeStatus {
            name: self.name.clone(),
            state: self.state(lists, containers),
            offer: self.record.offer.clone(),
            vitals: NodeVitals {
                unhealthy: self.problem().map(String::from),
                ..self.vitals.clone()
            },
            used,
            containers,
            heard: self.has_been_heard().then_some(self.heard),
            connected: self.session().is_some(),
            reason: self.explain_state(lists),
            pool: self.record.pool.clone(),
            ends: self.deadline.map(|deadline| deadline.ends),
        }
    }
}
