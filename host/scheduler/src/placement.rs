//! Chooses the node for a container.
//!
//! Requests that could use the same nodes share a [`ContainerShape`]. Each shape remembers how far
//! through the changes to nodes it has found no room, so it looks at a node again only after that
//! node has changed. A shape takes no memory for each node, and a change to a node takes no time
//! for each shape.

use std::{cell::Cell, cmp::Reverse, collections::BTreeSet, ops::Index, sync::Arc, time::Duration};

use creel_model::{Label, Locality, NodeName, RackName, Resource};
use rustc_hash::FxHashMap;
use slab::Slab;

use crate::api::PoolShape;
use crate::measure::{Partition, PerPartition};
use crate::nodes::{NodeEntry, NodeKey, NodeTable, Revision};

/// Containers are spread over the nodes in turn. When none of the next so many has room, the
/// container goes to the node with room that has been unchanged for longest.
const NODES_TRIED_IN_TURN: usize = 32;

pub(crate) type ShapeKey = usize;

/// Sorts a list and drops its repeats, so that equal lists make equal shapes.
pub(crate) fn sorted<'a, T: Ord + Clone + 'a, C: FromIterator<T>>(
    items: impl IntoIterator<Item = &'a T>,
) -> C {
    BTreeSet::from_iter(items).into_iter().cloned().collect()
}

/// The racks that a locality names, and those of the nodes that it names.
pub(crate) fn racks_of<'a>(
    nodes: &'a NodeTable,
    locality: &'a Locality,
) -> impl Iterator<Item = &'a RackName> {
    nodes.named(&locality.nodes).map(|key| &nodes[key].rack).chain(&locality.racks)
}

/// Some nodes, named directly or by rack. Both lists are sorted.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Places {
    pub nodes: Vec<NodeName>,
    pub racks: Vec<RackName>,
}

/// Everything that decides which nodes a container can go on.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct ContainerShape {
    pub partition: Partition,
    pub resource: Resource,
    pub labels: Arc<[Label]>,
    /// With `None`, the container may go anywhere.
    pub within: Option<Places>,
    /// This list is sorted.
    pub blacklist: Arc<[NodeName]>,
    pub time_needed: Duration,
}

impl ContainerShape {
    /// Whether the container may go on the node, room aside.
    pub fn allows(&self, node: &NodeEntry) -> bool {
        node.lasts(self.time_needed) && self.allows_but_for_time(node)
    }

    pub fn allows_but_for_time(&self, node: &NodeEntry) -> bool {
        let named = |Places { nodes, racks }: &Places| {
            nodes.binary_search(&node.name).is_ok() || racks.binary_search(&node.rack).is_ok()
        };
        node.has_labels(&self.labels)
            && self.within.as_ref().is_none_or(named)
            && self.blacklist.binary_search(&node.name).is_err()
    }

    /// Whether a new node of the pool could take the container.
    pub fn suits(&self, pool: &PoolShape) -> bool {
        self.within.is_none()
            && pool.has_labels(&self.labels)
            && pool.lasts(self.time_needed)
            && self.resource.fits_in(pool.size(self.partition))
    }

    /// Whether only time limits could keep the container off a node.
    pub fn allows_every_node(&self) -> bool {
        self.labels.is_empty() && self.within.is_none() && self.blacklist.is_empty()
    }

    /// The only nodes that the container may go on, if it names them one by one.
    fn pinned_to(&self) -> Option<&[NodeName]> {
        self.within.as_ref().filter(|places| places.racks.is_empty()).map(|it| &it.nodes[..])
    }

    fn fits_on(&self, node: &NodeEntry) -> bool {
        node.room(self.partition).is_some_and(|room| self.resource.fits_in(room))
            && self.allows(node)
    }
}

struct SharedShape {
    shape: ContainerShape,
    requests: usize,
    /// No node that last changed before this revision has room for the shape.
    no_room_before: Cell<Revision>,
}

/// The shapes of the waiting requests.
#[derive(Default)]
pub(crate) struct ShapeTable {
    shapes: Slab<SharedShape>,
    keys: FxHashMap<ContainerShape, ShapeKey>,
    /// The node whose turn it is to get a container.
    next_node: PerPartition<NodeKey>,
    /// How many nodes and names [`ShapeTable::has_room`] has looked at.
    lookups: Cell<u64>,
}

impl Index<ShapeKey> for ShapeTable {
    type Output = ContainerShape;

    fn index(&self, key: ShapeKey) -> &ContainerShape {
        &self.shapes[key].shape
    }
}

impl ShapeTable {
    /// Counts one more request for a shape, until [`ShapeTable::release`].
    pub fn acquire(&mut self, shape: ContainerShape) -> ShapeKey {
        let key = *self.keys.entry(shape).or_insert_with_key(|shape| {
            let shape = shape.clone();
            self.shapes.insert(SharedShape { shape, requests: 0, no_room_before: Cell::new(0) })
        });
        self.shapes[key].requests += 1;
        key
    }

    /// Returns the shape if this was its last request. Its key may then be given to another.
    pub fn release(&mut self, key: ShapeKey) -> Option<ContainerShape> {
        self.shapes[key].requests -= 1;
        (self.shapes[key].requests == 0).then(|| {
            let shape = self.shapes.remove(key).shape;
            self.keys.remove(&shape);
            shape
        })
    }

    pub fn lookups(&self) -> u64 {
        self.lookups.get()
    }

    /// Whether some node has room for the shape. It looks at the nodes that have changed, unless
    /// they outnumber those that the shape is pinned to.
    pub fn has_room(&self, key: ShapeKey, nodes: &NodeTable) -> bool {
        let SharedShape { shape, no_room_before, .. } = &self.shapes[key];
        let count_lookup = || self.lookups.set(self.lookups.get() + 1);
        let fits = |node: NodeKey| shape.fits_on(&nodes[node]);
        let changed = nodes.vacant_since(shape.partition, no_room_before.get());
        for (looked_at, (revision, node)) in changed.enumerate() {
            no_room_before.set(revision);
            if let Some(names) = shape.pinned_to().filter(|names| names.len() == looked_at) {
                let names = names.iter().inspect(|_| count_lookup());
                if names.filter_map(|name| nodes.key(name)).any(fits) {
                    return true;
                }
                break;
            }
            count_lookup();
            if fits(node) {
                return true;
            }
        }
        no_room_before.set(nodes.next_revision());
        false
    }

    /// Yields every node that has room for the shape, some twice, in turn from `start`.
    pub fn nodes_with_room(
        &self,
        key: ShapeKey,
        nodes: &NodeTable,
        start: NodeKey,
    ) -> impl Iterator<Item = NodeKey> {
        let SharedShape { shape, no_room_before, .. } = &self.shapes[key];
        let unpinned = shape.pinned_to().is_none().then(|| {
            let others = nodes.vacant_since(shape.partition, no_room_before.get());
            (nodes.vacant_from(shape.partition, start, NODES_TRIED_IN_TURN))
                .chain(others.map(|(_, node)| node))
        });
        (nodes.named(shape.pinned_to().unwrap_or_default()))
            .chain(unpinned.into_iter().flatten())
            .filter(|&node| shape.fits_on(&nodes[node]))
    }

    /// Chooses a node with room for the shape: the nearest to `locality`, and one that is not
    /// `avoided` where there is one.
    pub fn place(
        &mut self,
        key: ShapeKey,
        nodes: &NodeTable,
        locality: &Locality,
        avoided: &[NodeName],
    ) -> Option<NodeKey> {
        let partition = self[key].partition;
        let same_racks = racks_of(nodes, locality).flat_map(|rack| nodes.in_rack(rack));
        let is_welcome = |&node: &NodeKey| !avoided.contains(&nodes[node].name);
        let node = (nodes.named(&locality.nodes).chain(same_racks))
            .find(|&node| self[key].fits_on(&nodes[node]))
            .or_else(|| {
                let in_turn = self.nodes_with_room(key, nodes, self.next_node[partition]);
                let mut temporary = Vec::new();
                let mut welcome = in_turn.filter(is_welcome).inspect(|&node| {
                    temporary.extend(nodes[node].is_temporary().then_some(node));
                });
                let permanent = welcome.find(|&node| !nodes[node].is_temporary());
                drop(welcome);
                permanent.or(temporary.into_iter().min_by_key(|&it| packing(&nodes[it], partition)))
            })
            .or_else(|| self.nodes_with_room(key, nodes, 0).next())?;
        self.next_node[partition] = node + 1;
        Some(node)
    }
}

/// Orders temporary nodes for a container, the best first. They are filled one by one, so that the
/// others can become idle and leave. A master takes the one with most time left, since its tasks are
/// lost with it.
fn packing(node: &NodeEntry, partition: Partition) -> impl Ord {
    let time_left = node.tenure.time_left.unwrap_or(Duration::MAX);
    let for_master = (partition == Partition::Masters).then_some(time_left);
    let load = (node.bins[partition].used.millicores, node.containers.len());
    Reverse((for_master, load))
}
