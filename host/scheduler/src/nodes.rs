//! The nodes and their free room. It knows nothing of queues, applications or requests.

use std::collections::{BTreeMap, BTreeSet};
use std::{ops::Index, time::Duration};

use creel_model::{ContainerId, Label, NodeName, NodeOffer, RackName, Resource};
use fixedbitset::FixedBitSet;
use rustc_hash::FxHashMap;
use slab::Slab;

use crate::api::{PoolShape, Tenure};
use crate::measure::{Partition, PerPartition, times};

/// However small they are, a node is given no more containers than this.
const CONTAINERS_PER_NODE: usize = 10_000;

pub(crate) type NodeKey = usize;

/// Numbers the changes to nodes, in order.
pub(crate) type Revision = u64;

/// The accounts of one partition of one node.
#[derive(Clone, Copy, Default)]
pub(crate) struct Bin {
    pub size: Resource,
    pub used: Resource,
    /// This much is kept back for claims, as it comes free.
    pub claimed: Resource,
    /// The revision and the room with which the bin is listed in [`Vacancies`].
    listing: Option<(Revision, Resource)>,
}

impl Bin {
    /// The room that no container uses, whether or not it is claimed.
    pub fn unused(&self) -> Resource {
        self.size - self.used
    }
}

pub(crate) struct NodeEntry {
    pub name: NodeName,
    pub rack: RackName,
    pub labels: Vec<Label>,
    /// Why the node takes no work.
    pub closed: Option<String>,
    pub bins: PerPartition<Bin>,
    pub containers: Vec<ContainerId>,
    pub paused_containers: u64,
    pub tenure: Tenure,
}

impl PoolShape {
    pub(crate) fn size(&self, partition: Partition) -> Resource {
        match partition {
            Partition::Ordinary => self.capacity,
            Partition::Masters => self.allowance,
        }
    }

    pub(crate) fn has_labels(&self, labels: &[Label]) -> bool {
        labels.iter().all(|label| self.labels.contains(label))
    }

    pub(crate) fn lasts(&self, needed: Duration) -> bool {
        self.lifetime.is_none_or(|lifetime| needed <= lifetime)
    }
}

impl NodeEntry {
    pub fn lasts(&self, needed: Duration) -> bool {
        self.tenure.time_left.is_none_or(|left| needed <= left)
    }

    pub fn is_temporary(&self) -> bool {
        self.tenure != Tenure::default()
    }

    pub fn has_labels(&self, labels: &[Label]) -> bool {
        labels.iter().all(|label| self.labels.contains(label))
    }

    /// What the node adds to the capacity that no pool started, and to the open part of that.
    fn unpooled_capacity(&self) -> (Resource, Resource) {
        let size = Some(self.bins[Partition::Ordinary].size).filter(|_| !self.tenure.is_pooled);
        (size.unwrap_or_default(), size.filter(|_| self.closed.is_none()).unwrap_or_default())
    }

    pub fn takes_work(&self) -> bool {
        self.closed.is_none() && self.containers.len() < CONTAINERS_PER_NODE
    }

    /// The room that is neither used nor claimed. Every container needs vcores, so a node that has
    /// none left has no room, and nor has one that takes no work.
    pub fn room(&self, partition: Partition) -> Option<Resource> {
        let bin = &self.bins[partition];
        Some(bin.unused() - bin.claimed).filter(|room| room.millicores > 0 && self.takes_work())
    }
}

/// The nodes that have room in one partition. In a busy cluster they are few.
#[derive(Default)]
struct Vacancies {
    keys: FixedBitSet,
    by_revision: BTreeMap<Revision, NodeKey>,
    by_vcores: BTreeSet<(u64, NodeKey)>,
    by_memory: BTreeSet<(u64, NodeKey)>,
    by_disk: BTreeSet<(u64, NodeKey)>,
}

impl Vacancies {
    fn insert(&mut self, key: NodeKey, revision: Revision, room: Resource) {
        self.keys.grow_and_insert(key);
        self.by_revision.insert(revision, key);
        self.by_vcores.insert((room.millicores, key));
        self.by_memory.insert((room.memory, key));
        self.by_disk.insert((room.disk, key));
    }

    fn remove(&mut self, key: NodeKey, revision: Revision, room: Resource) {
        self.keys.remove(key);
        self.by_revision.remove(&revision);
        self.by_vcores.remove(&(room.millicores, key));
        self.by_memory.remove(&(room.memory, key));
        self.by_disk.remove(&(room.disk, key));
    }
}

#[derive(Default)]
pub(crate) struct NodeTable {
    nodes: Slab<NodeEntry>,
    keys: FxHashMap<NodeName, NodeKey>,
    racks: FxHashMap<RackName, BTreeSet<NodeKey>>,
    vacancies: PerPartition<Vacancies>,
    /// The revision that the next change will have.
    next_revision: Revision,
    open_totals: PerPartition<Resource>,
    /// The capacity of the nodes that no pool started: all of them, and those that are open.
    unpooled_capacity: Resource,
    open_unpooled_capacity: Resource,
    pub pools: Vec<PoolShape>,
}

impl Index<NodeKey> for NodeTable {
    type Output = NodeEntry;

    fn index(&self, key: NodeKey) -> &NodeEntry {
        &self.nodes[key]
    }
}

impl NodeTable {
    pub fn key(&self, name: &NodeName) -> Option<NodeKey> {
        self.keys.get(name).copied()
    }

    pub fn get(&self, name: &NodeName) -> Option<&NodeEntry> {
        self.key(name).map(|key| &self[key])
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = &NodeEntry> + Clone {
        self.nodes.iter().map(|(_, node)| node)
    }

    pub fn is_empty(&self) -> bool {
        self.nodes.is_empty()
    }

    /// The nodes of these names that exist.
    pub fn named(&self, names: &[NodeName]) -> impl Iterator<Item = NodeKey> {
        names.iter().filter_map(|name| self.key(name))
    }

    pub fn in_rack(&self, rack: &RackName) -> impl Iterator<Item = NodeKey> {
        self.racks.get(rack).into_iter().flatten().copied()
    }

    /// The size of the open nodes together, which shares and percentages are taken of.
    pub fn open_totals(&self) -> PerPartition<Resource> {
        self.open_totals
    }

    /// The capacity that there would be with every node open, and every pool at its largest.
    pub fn full_capacity(&self) -> Resource {
        let reachable = self.unpooled_capacity + self.pools_at_most();
        reachable.zip(self.open_totals[Partition::Ordinary], u64::max)
    }

    /// What queues' limits are taken of. It counts every pool at its largest, since a limit of half
    /// of the nodes that exist would never let the first one start.
    pub fn limit_base(&self) -> Resource {
        let reachable = self.open_unpooled_capacity + self.pools_at_most();
        reachable.zip(self.open_totals[Partition::Ordinary], u64::max)
    }

    /// A pool that may have no node counts for one, so that its work waits and is not refused.
    fn pools_at_most(&self) -> Resource {
        self.pools.iter().map(|pool| times(pool.capacity, pool.max_nodes.max(1).into())).sum()
    }

    /// Whether there is a pool or a node to judge a container's size by.
    pub fn has_sizes(&self) -> bool {
        !(self.pools.is_empty() && self.is_empty())
    }

    /// The most room that any node has of each resource. No one node need have all of it.
    pub fn most_room(&self, partition: Partition) -> Resource {
        let Vacancies { by_vcores, by_memory, by_disk, .. } = &self.vacancies[partition];
        let most = |sorted: &BTreeSet<(u64, NodeKey)>| sorted.last().map_or(0, |&(most, _)| most);
        Resource { millicores: most(by_vcores), memory: most(by_memory), disk: most(by_disk) }
    }

    pub fn next_revision(&self) -> Revision {
        self.next_revision
    }

    /// The nodes that have room and last changed at `revision` or later, in that order.
    pub fn vacant_since(
        &self,
        partition: Partition,
        revision: Revision,
    ) -> impl Iterator<Item = (Revision, NodeKey)> {
        self.vacancies[partition].by_revision.range(revision..).map(|(&at, &key)| (at, key))
    }

    /// The nodes that have room among `count` keys from `start`, wrapping round to the first.
    pub fn vacant_from(
        &self,
        partition: Partition,
        start: NodeKey,
        count: usize,
    ) -> impl Iterator<Item = NodeKey> {
        let keys = &self.vacancies[partition].keys;
        (start..keys.len()).chain(0..start).take(count).filter(|&key| keys.contains(key))
    }

    /// Adds a node or brings it up to date.
    pub fn set_offer(&mut self, name: &NodeName, offer: &NodeOffer) -> NodeKey {
        let key = *self.keys.entry(name.clone()).or_insert_with(|| {
            self.nodes.insert(NodeEntry {
                name: name.clone(),
                rack: offer.rack.clone(),
                labels: Vec::new(),
                closed: None,
                bins: PerPartition::default(),
                containers: Vec::new(),
                paused_containers: 0,
                tenure: Tenure::default(),
            })
        });
        self.remove_from_indexes(key);
        let node = &mut self.nodes[key];
        node.rack = offer.rack.clone();
        node.labels = offer.labels.clone();
        node.bins[Partition::Ordinary].size = offer.capacity;
        node.bins[Partition::Masters].size = offer.allowance;
        self.add_to_indexes(key);
        key
    }

    pub fn set_closed(&mut self, key: NodeKey, cause: Option<String>) {
        self.remove_from_indexes(key);
        self.nodes[key].closed = cause;
        self.add_to_indexes(key);
    }

    pub fn set_tenure(&mut self, key: NodeKey, tenure: Tenure) {
        self.remove_from_indexes(key);
        self.nodes[key].tenure = tenure;
        self.add_to_indexes(key);
    }

    pub fn remove(&mut self, key: NodeKey) {
        self.remove_from_indexes(key);
        let node = self.nodes.remove(key);
        assert!(node.containers.is_empty(), "a node's containers are released before it goes");
        self.keys.remove(&node.name);
    }

    pub fn add_container(
        &mut self,
        key: NodeKey,
        id: ContainerId,
        part: Partition,
        size: Resource,
    ) {
        self.nodes[key].containers.push(id);
        self.change_bin(key, part, |bin| bin.used += size);
    }

    pub fn remove_container(
        &mut self,
        key: NodeKey,
        id: ContainerId,
        part: Partition,
        size: Resource,
    ) {
        let containers = &mut self.nodes[key].containers;
        let index = containers.iter().position(|&known| known == id);
        containers.swap_remove(index.expect("a container is listed on its node"));
        self.change_bin(key, part, |bin| bin.used -= size);
    }

    pub fn pause_container(&mut self, key: NodeKey, vcores: Resource) {
        self.nodes[key].paused_containers += 1;
        self.change_bin(key, Partition::Ordinary, |bin| bin.used -= vcores);
    }

    pub fn resume_container(&mut self, key: NodeKey, vcores: Resource) {
        self.nodes[key].paused_containers -= 1;
        self.change_bin(key, Partition::Ordinary, |bin| bin.used += vcores);
    }

    /// Changes what is used or claimed on a node.
    pub fn change_bin(&mut self, key: NodeKey, part: Partition, change: impl FnOnce(&mut Bin)) {
        change(&mut self.nodes[key].bins[part]);
        // The number of containers decides whether the other partition has room too.
        for partition in Partition::BOTH {
            self.list_room(key, partition, self[key].room(partition));
        }
    }

    /// Records a node's room in [`Vacancies`], under a new revision if it has changed.
    fn list_room(&mut self, key: NodeKey, partition: Partition, room: Option<Resource>) {
        let listing = &mut self.nodes[key].bins[partition].listing;
        if listing.map(|(_, listed)| listed) == room {
            return;
        }
        if let Some((revision, listed)) = listing.take() {
            self.vacancies[partition].remove(key, revision, listed);
        }
        if let Some(room) = room {
            *listing = Some((self.next_revision, room));
            self.vacancies[partition].insert(key, self.next_revision, room);
            self.next_revision += 1;
        }
    }

    /// Puts a node's offer in the totals and the indexes.
    fn add_to_indexes(&mut self, key: NodeKey) {
        self.racks.entry(self.nodes[key].rack.clone()).or_default().insert(key);
        let (all, open) = self.nodes[key].unpooled_capacity();
        self.unpooled_capacity += all;
        self.open_unpooled_capacity += open;
        for partition in Partition::BOTH {
            let node = &self.nodes[key];
            if node.closed.is_none() {
                self.open_totals[partition] += node.bins[partition].size;
            }
            self.list_room(key, partition, node.room(partition));
        }
    }

    /// Takes a node's offer out of the totals and the indexes.
    fn remove_from_indexes(&mut self, key: NodeKey) {
        let rack = &self.nodes[key].rack;
        if self.racks.get_mut(rack).is_some_and(|nodes| nodes.remove(&key) && nodes.is_empty()) {
            self.racks.remove(rack);
        }
        let (all, open) = self.nodes[key].unpooled_capacity();
        self.unpooled_capacity -= all;
        self.open_unpooled_capacity -= open;
        for partition in Partition::BOTH {
            let node = &self.nodes[key];
            if node.closed.is_none() {
                self.open_totals[partition] -= node.bins[partition].size;
            }
            self.list_room(key, partition, None);
        }
    }
}
