//! The nodes that have registered, and what is known of each apart from its containers.

mod node;
mod reach;
mod time_limit;

use std::ops::{Index, IndexMut};

use creel_model::wire::admin::NodeService;
use creel_model::{Action, Hash, NodeName, NodeOffer, Refusal, Registration, Result, Term, Time};
use creel_model::{NodeVitals, PoolName, TimeLimit, config, refusal, refuse};
use rustc_hash::FxHashMap;

pub use self::node::{KnownNode, NodeLink};
pub use self::reach::{ProbePlan, ProbeVerdict};
pub use self::time_limit::NodeDeadline;
use crate::cluster::effects::SessionId;
use crate::schema::{self, NodeRecord};
use crate::table::Records;

/// Indexing panics for a node that is not here, so use [`Self::get`] for a name from a peer or a
/// timer.
pub struct NodeRegistry {
    nodes: FxHashMap<NodeName, KnownNode>,
    last_registration: Registration,
}

impl NodeRegistry {
    pub fn load(records: &Records, term: Term, now: Time) -> Result<Self> {
        let mut nodes = FxHashMap::default();
        for (name, record) in schema::NODES.all(records.durable())? {
            let key = records.get(schema::NODE_KEYS, &name)?;
            nodes.insert(name.clone(), KnownNode::new(name, record, key, now));
        }
        Ok(Self { nodes, last_registration: Registration { term, serial: 0 } })
    }

    pub fn get(&self, name: &NodeName) -> Option<&KnownNode> {
        self.nodes.get(name)
    }

    pub fn get_mut(&mut self, name: &NodeName) -> Option<&mut KnownNode> {
        self.nodes.get_mut(name)
    }

    pub fn iter(&self) -> impl Iterator<Item = &KnownNode> {
        self.nodes.values()
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = &mut KnownNode> {
        self.nodes.values_mut()
    }

    /// Lists every node's name, in order.
    pub fn names(&self) -> Vec<NodeName> {
        let mut names = Vec::from_iter(self.nodes.keys().cloned());
        names.sort_unstable();
        names
    }

    pub fn session(&self, name: &NodeName) -> Option<SessionId> {
        self.get(name)?.session()
    }

    pub fn is_lost(&self, name: &NodeName) -> bool {
        self.get(name).is_some_and(KnownNode::is_lost)
    }

    /// Connects a node, which may be new. Returns its registration, and the link that it had
    /// before.
    pub fn register(
        &mut self,
        records: &mut Records,
        name: &NodeName,
        Greeting { key, session, offer, vitals, pool, time_limit }: Greeting,
        now: Time,
    ) -> (Registration, NodeLink) {
        self.last_registration.serial += 1;
        let known = self.get(name).map(|node| &node.record);
        let service = known.map(|record| record.service).unwrap_or_default();
        let record = NodeRecord { offer, service, lost: None, unheard: false, pool };
        if known != Some(&record) {
            records.put(schema::NODES, name, &record);
        }
        let new = || KnownNode::new(name.clone(), record.clone(), None, now);
        let node = self.nodes.entry(name.clone()).or_insert_with(new);
        node.record = record;
        node.key = Some(key);
        node.vitals = vitals;
        node.heard = now;
        node.deadline = time_limit.map(|limit| NodeDeadline::new(limit, now));
        let link = NodeLink::Connected(session, self.last_registration);
        (self.last_registration, std::mem::replace(&mut node.link, link))
    }

    pub fn set_service(
        &mut self,
        records: &mut Records,
        lists: &config::Nodes,
        name: &NodeName,
        service: NodeService,
    ) -> Result<()> {
        let node = self.get_mut(name).ok_or_else(|| unknown_node(name))?;
        if service == NodeService::Admitted && !node.is_listed(lists) {
            refuse!(
                Invalid,
                "the configuration's `[nodes]` lists keep {name} out\n\
                 help: change them, and run `creel admin reload`"
            );
        }
        node.record.service = service;
        node.save(records);
        Ok(())
    }

    pub fn remove(&mut self, records: &mut Records, name: &NodeName) {
        self.nodes.remove(name);
        records.delete(schema::NODES, name);
    }
}

/// What is learnt of a node itself when it opens a session.
pub struct Greeting {
    pub key: Hash,
    pub session: SessionId,
    pub offer: NodeOffer,
    pub vitals: NodeVitals,
    pub pool: Option<PoolName>,
    pub time_limit: Option<TimeLimit>,
}

impl Index<&NodeName> for NodeRegistry {
    type Output = KnownNode;

    #[track_caller]
    fn index(&self, name: &NodeName) -> &KnownNode {
        self.get(name).expect("the node has registered")
    }
}

impl IndexMut<&NodeName> for NodeRegistry {
    #[track_caller]
    fn index_mut(&mut self, name: &NodeName) -> &mut KnownNode {
        self.get_mut(name).expect("the node has registered")
    }
}

pub fn unknown_node(name: &NodeName) -> Refusal {
    refusal!(NotFound, "there is no node {name}\nhelp: {} lists them", Action::ListNodes)
}
