//! The placement engine: the nodes, their room, and where a container should go. It knows nothing
//! of queues or applications.

mod node_set;
mod shapes;

use std::{collections::BTreeSet, ops::Index};

use creel_model::{ContainerId, Label, Locality, NodeName, NodeOffer, RackName, Resource};
use rustc_hash::FxHashMap;
use slab::Slab;

use self::node_set::NodeSet;
pub(crate) use self::shapes::{Places, SHAPE_BITS, Shape, ShapeKey, Shapes};
use crate::measure::{Pool, Pools};

/// However small they are, a node is given no more containers than this.
const CONTAINERS_PER_NODE: usize = 10_000;

pub(crate) type NodeKey = usize;

/// One pool's part of one node.
#[derive(Clone, Copy, Default)]
pub(crate) struct Bin {
    pub size: Resource,
    pub used: Resource,
    /// Kept back for claims, as it comes free.
    pub claimed: Resource,
}

pub(crate) struct Node {
    pub name: NodeName,
    pub rack: RackName,
    pub labels: Vec<Label>,
    /// Why it takes no work.
    pub closed: Option<String>,
    pub bins: Pools<Bin>,
    pub containers: Vec<ContainerId>,
}

impl Node {
    pub fn has(&self, labels: &[Label]) -> bool {
        labels.iter().all(|label| self.labels.contains(label))
    }

    pub fn takes_work(&self) -> bool {
        self.closed.is_none() && self.containers.len() < CONTAINERS_PER_NODE
    }

    /// What is neither used nor claimed, or `None` if it takes no work.
    pub fn room(&self, pool: Pool) -> Option<Resource> {
        let bin = &self.bins[pool];
        self.takes_work().then(|| bin.size - bin.used - bin.claimed)
    }
}

#[derive(Default)]
pub(crate) struct Cluster {
    nodes: Slab<Node>,
    names: FxHashMap<NodeName, NodeKey>,
    racks: FxHashMap<RackName, BTreeSet<NodeKey>>,
    pub shapes: Shapes,
    /// The sum of the open nodes, which shares and percentages are taken of.
    pub totals: Pools<Resource>,
    /// The capacity that there would be with every node open.
    pub potential: Resource,
    /// Where the next search starts, which spreads containers over the nodes.
    cursors: Pools<NodeKey>,
}

impl Index<NodeKey> for Cluster {
    type Output = Node;

    fn index(&self, key: NodeKey) -> &Node {
        &self.nodes[key]
    }
}

impl Cluster {
    pub fn key(&self, name: &NodeName) -> Option<NodeKey> {
        self.names.get(name).copied()
    }

    pub fn nodes(&self) -> impl ExactSizeIterator<Item = &Node> + Clone {
        self.nodes.iter().map(|(_, node)| node)
    }

    pub fn is_empty(&self) -> bool {
        self.nodes.is_empty()
    }

    /// Adds a node or brings it up to date.
    pub fn offer(&mut self, name: &NodeName, offer: &NodeOffer) -> NodeKey {
        let key = *self.names.entry(name.clone()).or_insert_with(|| {
            self.nodes.insert(Node {
                name: name.clone(),
                rack: offer.rack.clone(),
                labels: Vec::new(),
                closed: None,
                bins: Pools::default(),
                containers: Vec::new(),
            })
        });
        self.withdraw(key);
        let node = &mut self.nodes[key];
        (node.rack, node.labels) = (offer.rack.clone(), offer.labels.clone());
        node.bins[Pool::Ordinary].size = offer.capacity;
        node.bins[Pool::Masters].size = offer.allowance;
        self.enrol(key);
        key
    }

    pub fn set_closed(&mut self, key: NodeKey, cause: Option<String>) {
        self.withdraw(key);
        self.nodes[key].closed = cause;
        self.enrol(key);
    }

    /// Puts a node's offer in the totals and the indexes.
    fn enrol(&mut self, key: NodeKey) {
        let node = &self.nodes[key];
        self.racks.entry(node.rack.clone()).or_default().insert(key);
        self.potential += node.bins[Pool::Ordinary].size;
        for pool in Pool::BOTH.into_iter().filter(|_| node.closed.is_none()) {
            self.totals[pool] += node.bins[pool].size;
        }
        self.shapes.judge_node(key, node);
    }

    pub fn remove(&mut self, key: NodeKey) {
        self.withdraw(key);
        self.names.remove(&self.nodes.remove(key).name);
    }

    /// Takes a node's offer out of the totals and the indexes.
    fn withdraw(&mut self, key: NodeKey) {
        let node = &self.nodes[key];
        self.shapes.forget_node(key);
        self.potential -= node.bins[Pool::Ordinary].size;
        for pool in Pool::BOTH.into_iter().filter(|_| node.closed.is_none()) {
            self.totals[pool] -= node.bins[pool].size;
        }
        if self.racks.get_mut(&node.rack).is_some_and(|rack| rack.remove(&key) && rack.is_empty()) {
            self.racks.remove(&node.rack);
        }
    }

    /// Changes a node's accounts.
    pub fn change(&mut self, key: NodeKey, change: impl FnOnce(&mut Node)) {
        let node = &mut self.nodes[key];
        let before = Pools::from_fn(|pool| node.room(pool));
        change(node);
        for pool in Pool::BOTH {
            if node.room(pool) != before[pool] {
                self.shapes.update(key, node, pool, before[pool]);
            }
        }
    }

    /// Counts one more request for a shape, until [`Shapes::release`].
    pub fn track(&mut self, shape: Shape) -> ShapeKey {
        if let Some(key) = self.shapes.share(&shape) {
            return key;
        }
        let Some(Places { nodes, racks }) = &shape.within else {
            return self.shapes.insert(shape, self.nodes.iter());
        };
        let keys: Vec<_> =
            self.named(nodes).chain(racks.iter().flat_map(|r| self.rack(r))).collect();
        self.shapes.insert(shape, keys.into_iter().map(|key| (key, &self.nodes[key])))
    }

    fn named(&self, names: &[NodeName]) -> impl Iterator<Item = NodeKey> {
        names.iter().filter_map(|name| self.key(name))
    }

    fn rack(&self, name: &RackName) -> impl Iterator<Item = NodeKey> {
        self.racks.get(name).into_iter().flatten().copied()
    }

    /// The racks that a locality names, and those of the nodes that it names.
    pub fn racks_of<'a>(&'a self, locality: &'a Locality) -> impl Iterator<Item = &'a RackName> {
        self.named(&locality.nodes).map(|key| &self[key].rack).chain(&locality.racks)
    }

    /// A node with room for the shape: the nearest to `locality`, and one that is not `avoided`
    /// where there is one.
    pub fn place(
        &mut self,
        shape: ShapeKey,
        locality: &Locality,
        avoided: &[NodeName],
    ) -> Option<NodeKey> {
        let tracked = &self.shapes[shape];
        let (pool, open) = (tracked.shape.pool, &tracked.nodes);
        let near = self.racks_of(locality).flat_map(|rack| self.rack(rack));
        let node = (self.named(&locality.nodes).chain(near).find(|&key| open.contains(key)))
            .or_else(|| open.around(self.cursors[pool]).find(|&k| !avoided.contains(&self[k].name)))
            .or_else(|| open.around(0).next())?;
        self.cursors[pool] = node + 1;
        Some(node)
    }
}
