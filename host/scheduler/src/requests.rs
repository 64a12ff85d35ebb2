//! The waiting requests, and how a request's locality relaxes as it waits.

use std::collections::BTreeSet;
use std::{ops::Index, sync::Arc, time::Duration};

use creel_model::{
    AppId, ContainerId, Locality, Need, NodeName, RequestId, Result, Time, UserName, refuse,
};
use rustc_hash::FxHashMap;
use slab::Slab;

use crate::api::ContainerKind;
use crate::apps::AppEntry;
use crate::containers::ContainerEntry;
use crate::measure::Partition;
use crate::nodes::{NodeKey, NodeTable};
use crate::parking::ParkingTable;
use crate::placement::{ContainerShape, Places, ShapeKey, ShapeTable, racks_of, sorted};
use crate::tree::{MemberKey, Rank, RequestKey, ShareTree};

/// The most requests that one user may have waiting, over all of their applications.
const REQUESTS_PER_USER: usize = 50_000;
/// This stands for the end of a delay that starts at the next call that knows the time.
const DELAY_NOT_STARTED: Time = Time(0);

/// How far from the places that it names a request may go for now.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum LocalityLevel {
    /// The request keeps to the nodes and racks that it names, for ever.
    Strict,
    Nodes,
    Racks,
    Anywhere,
}

impl LocalityLevel {
    fn at_first(locality: &Locality) -> Self {
        match (locality.nodes.is_empty(), locality.racks.is_empty()) {
            (true, true) => Self::Anywhere,
            _ if locality.strict => Self::Strict,
            (true, false) => Self::Racks,
            (false, _) => Self::Nodes,
        }
    }

    /// The level that this one relaxes to.
    pub fn next(self) -> Option<Self> {
        match self {
            Self::Nodes => Some(Self::Racks),
            Self::Racks => Some(Self::Anywhere),
            Self::Strict | Self::Anywhere => None,
        }
    }

    fn places(self, locality: &Locality, nodes: &NodeTable) -> Option<Places> {
        let (nodes, racks) = match self {
            Self::Anywhere => return None,
            Self::Nodes => (sorted(&locality.nodes), Vec::new()),
            Self::Strict => (sorted(&locality.nodes), sorted(&locality.racks)),
            // The racks cover the nodes that exist, so requests near one another share a shape.
            Self::Racks => (
                sorted(locality.nodes.iter().filter(|name| nodes.key(name).is_none())),
                sorted(racks_of(nodes, locality)),
            ),
        };
        Some(Places { nodes, racks })
    }
}

/// Where a request has waited for containers to end by themselves.
#[derive(Default)]
pub(crate) struct ReservationHistory {
    /// The node that is reserved, and when the reservation lapses.
    pub current: Option<(NodeKey, Time)>,
    /// The nodes on which a reservation has lapsed.
    pub tried: Vec<NodeKey>,
    /// How often the request has run out of nodes to try. It waits twice as long each time.
    pub rounds: u32,
}

pub(crate) struct RequestEntry {
    pub app: AppId,
    /// The application's member in the request's partition.
    pub member: MemberKey,
    pub id: RequestId,
    pub need: Need,
    pub kind: ContainerKind,
    /// How many containers are still wanted, which is never zero.
    pub outstanding: u64,
    pub shape: ShapeKey,
    pub level: LocalityLevel,
    pub reservations: ReservationHistory,
    /// If this is set, the scheduler made the request, for the vcores of this paused container.
    pub resumes: Option<ContainerId>,
    rank: Rank,
    /// When the request's locality next relaxes.
    relax_at: Option<Time>,
}

#[derive(Default)]
pub(crate) struct RequestTable {
    requests: Slab<RequestEntry>,
    /// The requests that applications made. Requests to resume are not here, nor in `per_user`.
    keys: FxHashMap<(AppId, RequestId), RequestKey>,
    per_user: FxHashMap<UserName, usize>,
    shapes: ShapeTable,
    relaxing: BTreeSet<(Time, RequestKey)>,
    parking: ParkingTable,
}

impl Index<RequestKey> for RequestTable {
    type Output = RequestEntry;

    fn index(&self, key: RequestKey) -> &RequestEntry {
        &self.requests[key]
    }
}

impl RequestTable {
    pub fn key(&self, app: AppId, id: RequestId) -> Option<RequestKey> {
        self.keys.get(&(app, id)).copied()
    }

    pub fn get(&self, key: RequestKey) -> Option<&RequestEntry> {
        self.requests.get(key)
    }

    pub fn iter(&self) -> impl Iterator<Item = (RequestKey, &RequestEntry)> {
        self.requests.iter()
    }

    pub fn is_empty(&self) -> bool {
        self.requests.is_empty()
    }

    pub fn shapes(&self) -> &ShapeTable {
        &self.shapes
    }

    pub fn set_outstanding(&mut self, key: RequestKey, outstanding: u64) {
        assert_ne!(outstanding, 0, "a request for nothing is removed");
        self.requests[key].outstanding = outstanding;
    }

    pub fn reservations_mut(&mut self, key: RequestKey) -> &mut ReservationHistory {
        &mut self.requests[key].reservations
    }

    /// Refuses a user who may not have one more request waiting.
    pub fn check_user_bound(&self, user: &UserName) -> Result<()> {
        if self.per_user.get(user).is_some_and(|&waiting| waiting >= REQUESTS_PER_USER) {
            refuse!(
                Limit,
                "{user} has {REQUESTS_PER_USER} requests waiting, which is the most allowed\n\
                 help: ask for containers that are alike in one request"
            );
        }
        Ok(())
    }

    /// Adds an application's request for one container.
    pub fn add(
        &mut self,
        tree: &mut ShareTree,
        nodes: &NodeTable,
        app: &AppEntry,
        id: RequestId,
        need: &Need,
        kind: ContainerKind,
    ) -> RequestKey {
        let level = LocalityLevel::at_first(&need.locality);
        let key = self.requests.insert(RequestEntry {
            app: app.id,
            member: app.members[Partition::of(kind)],
            id,
            need: need.clone(),
            kind,
            outstanding: 1,
            shape: self.shapes.acquire(shape_of(app, need, kind, level, nodes)),
            level,
            reservations: ReservationHistory::default(),
            resumes: None,
            rank: Rank { tier: Rank::tier_of(need.priority), position: 1, tie: id.into() },
            relax_at: None,
        });
        self.keys.insert((app.id, id), key);
        *self.per_user.entry(app.spec.user.clone()).or_default() += 1;
        self.set_relax_at(key, Some(DELAY_NOT_STARTED));
        self.join_line(tree, key);
        key
    }

    /// Adds a request for a paused container's vcores, on its own node and first in its
    /// application's line. So it resumes in the same order, and by the same rights, as anything
    /// else is granted.
    pub fn add_resume(
        &mut self,
        tree: &mut ShareTree,
        nodes: &NodeTable,
        id: ContainerId,
        container: &ContainerEntry,
    ) -> RequestKey {
        let node = &nodes[container.node];
        // The node may have started again with fewer vcores.
        let capacity = node.bins[Partition::Ordinary].size;
        let resource = container.resource.only_vcores().zip(capacity, u64::min);
        let shape = self.shapes.acquire(ContainerShape {
            partition: Partition::Ordinary,
            resource,
            labels: Arc::default(),
            within: Some(Places { nodes: vec![node.name.clone()], racks: Vec::new() }),
            blacklist: Arc::default(),
            time_needed: Duration::ZERO,
        });
        let key = self.requests.insert(RequestEntry {
            app: container.app,
            member: container.member.expect("only an application's container resumes"),
            id: 0,
            need: Need { resource, ..Need::default() },
            kind: container.kind,
            outstanding: 1,
            shape,
            level: LocalityLevel::Strict,
            reservations: ReservationHistory::default(),
            resumes: Some(id),
            rank: Rank { tie: container.switched_at.0, ..Rank::FIRST },
            relax_at: None,
        });
        self.join_line(tree, key);
        key
    }

    /// Removes a request of `user`'s. Its claims must have been dropped.
    pub fn remove(&mut self, tree: &mut ShareTree, key: RequestKey, user: &UserName) {
        self.set_relax_at(key, None);
        self.parking.wake(tree, &self.shapes, key);
        let request = self.requests.remove(key);
        tree.remove_request(request.member, request.rank, key);
        self.release_shape(request.shape);
        if request.resumes.is_none() {
            self.keys.remove(&(request.app, request.id));
            let waiting = self.per_user.get_mut(user).expect("each request is counted");
            *waiting -= 1;
            if *waiting == 0 {
                self.per_user.remove(user);
            }
        }
    }

    /// Follows a change in a request's locality level, or in where its application may run.
    pub fn reshape(
        &mut self,
        tree: &mut ShareTree,
        nodes: &NodeTable,
        app: &AppEntry,
        key: RequestKey,
    ) {
        self.parking.wake(tree, &self.shapes, key);
        let request = &mut self.requests[key];
        let shape = shape_of(app, &request.need, request.kind, request.level, nodes);
        let old = std::mem::replace(&mut request.shape, self.shapes.acquire(shape));
        self.release_shape(old);
    }

    fn release_shape(&mut self, key: ShapeKey) {
        if let Some(unused) = self.shapes.release(key) {
            self.parking.forget_shape(key, &unused);
        }
    }

    fn join_line(&mut self, tree: &mut ShareTree, key: RequestKey) {
        let RequestEntry { member, rank, need: Need { resource, .. }, .. } = self.requests[key];
        self.wake_only_request(tree, member);
        tree.add_request(member, rank, key, resource);
    }

    /// Chooses the node for one of a request's containers, if any has room.
    pub fn place(
        &mut self,
        key: RequestKey,
        nodes: &NodeTable,
        avoided: &[NodeName],
    ) -> Option<NodeKey> {
        let request = &self.requests[key];
        self.shapes.place(request.shape, nodes, &request.need.locality, avoided)
    }

    /// Parks a request for which no node has room. One that may go anywhere is left alone, since
    /// searches skip it by its size, and every change to a node would wake it.
    pub fn park(&mut self, tree: &mut ShareTree, key: RequestKey) {
        let RequestEntry { shape, member, rank, .. } = self.requests[key];
        if !self.shapes[shape].allows_every_node() {
            self.parking.park(tree, &self.shapes, shape, member, rank, key);
        }
    }

    /// Wakes the parked requests that a new search could grant first.
    pub fn wake_for_search(&mut self, tree: &mut ShareTree, nodes: &NodeTable) {
        self.parking.wake_for_search(tree, &self.shapes, nodes);
    }

    /// Wakes the parked request that is next after one which a search is about to grant.
    pub fn wake_next(&mut self, tree: &mut ShareTree, key: RequestKey) {
        let RequestEntry { shape, member, .. } = self.requests[key];
        self.parking.wake_next(tree, &self.shapes, shape, member);
    }

    /// Wakes an application's request if it has only one. That request may be parked in order of
    /// the application's rank, so call this when the application gains a container or a request.
    pub fn wake_only_request(&mut self, tree: &mut ShareTree, app: MemberKey) {
        if let Some(key) = tree[app].only_request() {
            self.parking.wake(tree, &self.shapes, key);
        }
    }

    /// Prepares for an application to change its priority or its place in the tree.
    pub fn wake_to_rerank(&mut self, tree: &mut ShareTree, app: &AppEntry) {
        for partition in Partition::BOTH {
            self.wake_only_request(tree, app.members[partition]);
        }
    }

    /// When some request's locality next relaxes.
    pub fn next_relaxation(&self) -> Option<Time> {
        self.relaxing.first().map(|&(time, _)| time)
    }

    /// Starts the delays of new requests, and relaxes those whose delay is over. Returns the
    /// latter, which must be reshaped.
    pub fn relax(&mut self, now: Time, delay: Duration) -> Vec<RequestKey> {
        let mut relaxed = Vec::new();
        while let Some(&(time, key)) = self.relaxing.first().filter(|(time, _)| *time <= now) {
            if time != DELAY_NOT_STARTED {
                let level = &mut self.requests[key].level;
                *level = level.next().expect("only a request that can relax has a delay");
                relaxed.push(key);
            }
            // However short the delay, a request is offered its own places once.
            self.set_relax_at(key, Some((now + delay).max(Time(now.0 + 1))));
        }
        relaxed
    }

    fn set_relax_at(&mut self, key: RequestKey, time: Option<Time>) {
        let request = &mut self.requests[key];
        let time = time.filter(|_| request.level.next().is_some());
        if let Some(old) = std::mem::replace(&mut request.relax_at, time) {
            self.relaxing.remove(&(old, key));
        }
        self.relaxing.extend(time.map(|time| (time, key)));
    }
}

fn shape_of(
    app: &AppEntry,
    need: &Need,
    kind: ContainerKind,
    level: LocalityLevel,
    nodes: &NodeTable,
) -> ContainerShape {
    ContainerShape {
        partition: Partition::of(kind),
        resource: need.resource,
        labels: if kind == ContainerKind::Master { Arc::default() } else { app.labels.clone() },
        within: level.places(&need.locality, nodes),
        blacklist: if kind == ContainerKind::Task { app.blacklist.clone() } else { Arc::default() },
        time_needed: app.time_needed,
    }
}

#[cfg(test)]
mod tests {
    use creel_model::{NodeOffer, Resource};

    use super::*;

    #[test]
    fn requests_that_have_relaxed_to_the_same_rack_share_their_places() {
        let offer = NodeOffer {
            rack: "r1".parse().unwrap(),
            labels: Vec::new(),
            address: ([127, 0, 0, 1], 1).into(),
            capacity: Resource::ZERO,
            allowance: Resource::ZERO,
        };
        let mut nodes = NodeTable::default();
        let [first, second] = ["n1", "n2"].map(|name| {
            let name = name.parse().unwrap();
            nodes.set_offer(&name, &offer);
            LocalityLevel::Racks
                .places(&Locality { nodes: vec![name], ..Locality::default() }, &nodes)
        });
        assert_eq!(first, second);
    }
}
