//! Decides how many nodes each pool should add for the work that waits. It changes nothing.
//!
//! This is first-fit-decreasing bin packing. Waiting containers, cut down to what their queues' and
//! users' limits allow, go on the nodes that are pending and then on new ones. Take a pool of
//! 8-vcore nodes with one pending, and a queue with 20 vcores left under its limit:
//!
//! | Waiting | Within the limit | Pending node | New node | New node |
//! | --- | --- | --- | --- | --- |
//! | 2 of 6 vcores | 2 | 6 | 6 | |
//! | 100 of 1 vcore | 8 | 2 | 2 | 4 |
//!
//! So three nodes are wanted, of which two have yet to be started.

use std::cmp::Reverse;

use creel_model::{PoolName, Resource};
use rustc_hash::FxHashMap;

use crate::api::{Forecast, PoolRoom, PoolShape};
use crate::apps::{AppEntry, AppKey, AppStage};
use crate::measure::{Partition, how_many, times};
use crate::placement::ContainerShape;
use crate::requests::RequestEntry;
use crate::tables::Tables;
use crate::tree::MemberKey;

/// A container that takes the least room that one can.
const SMALLEST: Resource = Resource { millicores: 1, memory: 1, disk: 0 };

/// Containers that are alike, and that one application waits for.
struct Demand {
    member: MemberKey,
    shape: ContainerShape,
    containers: u64,
}

/// Returns how many nodes of each pool the waiting work can use, the pending ones included. `rooms`
/// and the answer are in the order of the pools.
pub(crate) fn nodes_wanted(tables: &Tables, rooms: &[PoolRoom]) -> Vec<u32> {
    let mut plan = GrowthPlan {
        tables,
        rooms,
        wanted: vec![0; rooms.len()],
        nodes: Vec::new(),
        first_with_room: FxHashMap::default(),
        planned: FxHashMap::default(),
    };
    let apps = Vec::from_iter(tables.apps.iter().filter(|app| app.stage != AppStage::Queued));
    let mut demands = Vec::from_iter(apps.iter().flat_map(|app| task_demands(tables, app)));
    demands.sort_by_key(|Demand { shape, .. }| {
        Reverse((shape.labels.len(), shape.resource.millicores, shape.resource.memory))
    });
    demands.iter().for_each(|demand| plan.place(demand));
    apps.iter().for_each(|app| plan.place_master(app));
    plan.wanted
}

/// Lists the pools whose nodes would serve what an application waits for.
pub(crate) fn pools_for(tables: &Tables, key: AppKey) -> Vec<PoolName> {
    let app = &tables.apps[key];
    let mut requests = tables.asked_by(key);
    requests.retain(|&key| app.stage != AppStage::Queued && tables.limit_in_the_way(key).is_none());
    let shapes = requests.iter().map(|&key| &tables.requests.shapes()[tables.requests[key].shape]);
    let pools = tables.nodes.pools.iter();
    let pools = pools.filter(|pool| shapes.clone().any(|shape| shape.suits(pool)));
    pools.map(|pool| pool.name.clone()).collect()
}

/// An application's waiting requests in one partition. Those to resume a container are left out.
fn requests(tables: &Tables, app: &AppEntry, partition: Partition) -> impl Iterator<Item = Demand> {
    let waiting = tables.tree[app.members[partition]].requests();
    waiting.filter(|&(_, key)| tables.requests[key].resumes.is_none()).map(|(_, key)| {
        let RequestEntry { member, shape, outstanding, .. } = tables.requests[key];
        let shape = tables.requests.shapes()[shape].clone();
        Demand { member, shape, containers: outstanding }
    })
}

/// What an application has asked for, or will ask for once its master has a node.
fn task_demands(tables: &Tables, app: &AppEntry) -> Vec<Demand> {
    let partition = Partition::Ordinary;
    let mut demands = Vec::from_iter(requests(tables, app, partition));
    // With no node at all, waiting for the master to ask would mean two waits in a batch queue.
    if tables.nodes.open_totals()[Partition::Masters] == Resource::ZERO
        && let Some(master) = requests(tables, app, Partition::Masters).next()
    {
        demands.extend(app.forecast.iter().map(|&Forecast { resource, containers }| {
            let labels = app.labels.clone();
            let shape = ContainerShape { partition, resource, labels, ..master.shape.clone() };
            Demand { member: app.members[partition], shape, containers }
        }));
    }
    demands
}

struct GrowthPlan<'a> {
    tables: &'a Tables,
    rooms: &'a [PoolRoom],
    /// How many nodes the plan has of each pool.
    wanted: Vec<u32>,
    /// Each of those nodes, with the room that it has left.
    nodes: Vec<(&'a PoolShape, Resource)>,
    /// For each shape, no node before this one has room for it.
    first_with_room: FxHashMap<ContainerShape, usize>,
    /// What the plan adds below each queue and user that has a limit.
    planned: FxHashMap<MemberKey, Resource>,
}

impl<'a> GrowthPlan<'a> {
    fn place(&mut self, Demand { member, shape, containers }: &Demand) {
        let allowed = self.within_limits(*member, shape.resource).min(*containers);
        if allowed == 0 {
            return;
        }
        let mut left = allowed;
        let mut next = self.first_with_room.get(shape).copied().unwrap_or(0);
        while next < self.nodes.len() || self.add_node(shape, left) {
            let (pool, room) = &mut self.nodes[next];
            if shape.suits(pool) {
                let count = how_many(shape.resource, *room).min(left);
                *room -= times(shape.resource, count);
                left -= count;
            }
            if left == 0 {
                break;
            }
            next += 1;
        }
        self.first_with_room.insert(shape.clone(), next);
        let added = times(shape.resource, allowed - left);
        for (limited, _) in self.limits(*member) {
            *self.planned.entry(limited).or_default() += added;
        }
    }

    /// A waiting master gets a node only if the plan has none that it could use, so masters alone
    /// add one node at a time. Once they run, their tasks say how many more are needed.
    fn place_master(&mut self, app: &AppEntry) {
        let Some(Demand { shape, .. }) = &requests(self.tables, app, Partition::Masters).next()
        else {
            return;
        };
        let task = app.forecast.first().map_or(SMALLEST, |forecast| forecast.resource);
        if self.within_limits(app.members[Partition::Ordinary], task) > 0
            && !self.nodes.iter().any(|(pool, _)| shape.suits(pool))
        {
            let near_its_tasks = ContainerShape { labels: app.labels.clone(), ..shape.clone() };
            _ = self.add_node(&near_its_tasks, 1) || self.add_node(shape, 1);
        }
    }

    /// The queues and the user above a member that have limits, each with the room under its own.
    fn limits(&self, member: MemberKey) -> impl Iterator<Item = (MemberKey, Resource)> + use<'a> {
        let tree = &self.tables.tree;
        tree.path(member).filter_map(move |key| {
            Some((key, tree[key].limit? - tree[key].held() - tree[key].claimed))
        })
    }

    /// How many more containers of one size the limits above a member allow.
    fn within_limits(&self, member: MemberKey, each: Resource) -> u64 {
        let planned = |key| self.planned.get(&key).copied().unwrap_or_default();
        let counts = self.limits(member).map(|(key, room)| how_many(each, room - planned(key)));
        counts.min().unwrap_or(u64::MAX)
    }

    /// Adds a node for some containers, and says whether any pool had one. A pending node goes
    /// first, then the pool with the fewest labels, so that special machines are kept for the work
    /// that needs them. After that comes the pool that needs the fewest nodes, and the smallest.
    fn add_node(&mut self, shape: &ContainerShape, containers: u64) -> bool {
        let pools = self.tables.nodes.pools.iter().zip(self.rooms).enumerate();
        let available = pools.filter(|&(index, (pool, room))| {
            self.wanted[index] < room.pending + room.startable && shape.suits(pool)
        });
        let best = available.min_by_key(|&(index, (pool, room))| {
            let is_new = self.wanted[index] >= room.pending;
            let nodes = containers.div_ceil(how_many(shape.resource, pool.size(shape.partition)));
            (is_new, pool.labels.len(), nodes, pool.capacity.millicores)
        });
        let Some((index, (pool, _))) = best else { return false };
        self.wanted[index] += 1;
        self.nodes.push((pool, pool.capacity));
        true
    }
}
