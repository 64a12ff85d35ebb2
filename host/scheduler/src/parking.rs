//! Keeps searches away from the requests whose own nodes are full while other nodes have room.
//!
//! A request that may not go everywhere is parked when a search finds no room for its shape. It
//! keeps its place in the tree, but searches do not read it. The shape then watches the places that
//! it could use, and costs nothing until a node there changes.
//!
//! The parked requests of a shape stand in lines. Those in one line are under the same limits, and
//! their order cannot change, so none can be granted before the first. When the shape has room,
//! only the first of each line is woken, and each grant wakes the next. The tree decides among the
//! lines as it does among any requests.
//!
//! An application's requests form a line of their own. But an application that holds nothing and
//! has one request, such as a waiting program, shares a line with its siblings. That request must
//! be woken before anything changes the application's rank.
//!
//! # Example
//!
//! Ann and bob each have 1,000 programs that wait for the label `gpu`, which makes two lines. When
//! a container ends on a node without that label, nothing is woken. When one ends on a node with
//! it, the first program of each user is woken, and the search grants the one that is ahead.

use std::collections::{BTreeMap, BTreeSet};

use creel_model::{Label, NodeName, RackName, Resource};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::measure::Partition;
use crate::nodes::{NodeEntry, NodeTable, Revision};
use crate::placement::{ContainerShape, Places, ShapeKey, ShapeTable};
use crate::tree::{MemberKey, Rank, RequestKey, ShareTree};

/// Some nodes whose changes a shape waits for.
#[derive(PartialEq, Eq, Hash)]
enum Watch {
    Node(NodeName),
    Rack(RackName),
    Label(Label),
    AllNodes,
}

impl Watch {
    /// The watches that together cover every node that a shape allows.
    fn for_shape(shape: &ContainerShape) -> Vec<Self> {
        match (&shape.within, shape.labels.first()) {
            (Some(Places { nodes, racks }), _) => (nodes.iter().cloned().map(Self::Node))
                .chain(racks.iter().cloned().map(Self::Rack))
                .collect(),
            (None, Some(label)) => vec![Self::Label(label.clone())],
            (None, None) => vec![Self::AllNodes],
        }
    }

    fn covering(node: &NodeEntry) -> impl Iterator<Item = Self> {
        [Self::Node(node.name.clone()), Self::Rack(node.rack.clone()), Self::AllNodes]
            .into_iter()
            .chain(node.labels.iter().cloned().map(Self::Label))
    }
}

/// The order of the fields sorts a line as the tree does.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct ParkedRequest {
    /// The application's rank, if the line is shared with its siblings.
    app_rank: Option<Rank>,
    app: MemberKey,
    rank: Rank,
    key: RequestKey,
    shape: ShapeKey,
    /// The member that the line belongs to, which is the application or its parent.
    line: MemberKey,
}

/// The lines of one shape. None of them is empty.
type ParkedLines = BTreeMap<MemberKey, BTreeSet<ParkedRequest>>;

#[derive(Default)]
pub(crate) struct ParkingTable {
    requests: FxHashMap<RequestKey, ParkedRequest>,
    /// Each shape that is in `watchers`, with its lines.
    lines: FxHashMap<ShapeKey, ParkedLines>,
    watchers: FxHashMap<Watch, BTreeSet<ShapeKey>>,
    /// The shapes that had room at the last [`ParkingTable::wake_for_search`].
    had_room: BTreeSet<ShapeKey>,
    /// The watchers have been told of every change to a node before this revision.
    told_before: Revision,
}

impl ParkingTable {
    /// Parks a request of `app`'s, for whose shape no node has room.
    pub fn park(
        &mut self,
        tree: &mut ShareTree,
        shapes: &ShapeTable,
        shape: ShapeKey,
        app: MemberKey,
        rank: Rank,
        key: RequestKey,
    ) {
        let member = &tree[app];
        let shares_line = member.held() == Resource::ZERO
            && member.paused_containers == 0
            && member.only_request().is_some();
        let app_rank = tree.rank(member, member.used).filter(|_| shares_line);
        let line = app_rank.and(member.parent()).unwrap_or(app);
        let request = ParkedRequest { app_rank, app, rank, key, shape, line };
        let lines = self.lines.entry(shape).or_insert_with(|| {
            for watch in Watch::for_shape(&shapes[shape]) {
                self.watchers.entry(watch).or_default().insert(shape);
            }
            ParkedLines::new()
        });
        lines.entry(line).or_default().insert(request);
        self.requests.insert(key, request);
        tree.park_request(app, rank, key);
    }

    /// Lets searches read a request again, if it is parked.
    pub fn wake(&mut self, tree: &mut ShareTree, shapes: &ShapeTable, key: RequestKey) {
        let Some(request) = self.requests.remove(&key) else { return };
        let lines = self.lines.get_mut(&request.shape).expect("a parked shape has lines");
        let line = lines.get_mut(&request.line).expect("a parked request is in a line");
        line.remove(&request);
        if line.is_empty() {
            lines.remove(&request.line);
        }
        tree.wake_request(request.app, request.rank, key, shapes[request.shape].resource);
    }

    /// Wakes the next in any line that a request of `app`'s with this shape may have come from.
    pub fn wake_next(
        &mut self,
        tree: &mut ShareTree,
        shapes: &ShapeTable,
        shape: ShapeKey,
        app: MemberKey,
    ) {
        for line in [Some(app), tree[app].parent()].into_iter().flatten() {
            if let Some(next) = self.lines.get(&shape).and_then(|it| it.get(&line)?.first()) {
                self.wake(tree, shapes, next.key);
            }
        }
    }

    /// Wakes the first of each line whose shape has room.
    pub fn wake_for_search(
        &mut self,
        tree: &mut ShareTree,
        shapes: &ShapeTable,
        nodes: &NodeTable,
    ) {
        for shape in self.take_shapes_to_check(nodes) {
            let lines = &self.lines[&shape];
            if lines.is_empty() {
                self.forget_shape(shape, &shapes[shape]);
            } else if shapes.has_room(shape, nodes) {
                let firsts = lines.values().filter_map(BTreeSet::first).map(|first| first.key);
                Vec::from_iter(firsts).into_iter().for_each(|key| self.wake(tree, shapes, key));
                self.had_room.insert(shape);
            }
        }
    }

    /// Returns the shapes that had room the last time, and those that watch a changed node.
    fn take_shapes_to_check(&mut self, nodes: &NodeTable) -> BTreeSet<ShapeKey> {
        let since = std::mem::replace(&mut self.told_before, nodes.next_revision());
        let mut shapes = std::mem::take(&mut self.had_room);
        if !self.watchers.is_empty() {
            let changed = Partition::BOTH.into_iter().flat_map(|it| nodes.vacant_since(it, since));
            let watches = changed.flat_map(|(_, node)| Watch::covering(&nodes[node]));
            let watches = FxHashSet::from_iter(watches.filter(|it| self.watchers.contains_key(it)));
            shapes.extend(watches.iter().flat_map(|watch| &self.watchers[watch]));
        }
        shapes
    }

    /// Ends the watches of a shape that has no parked request.
    pub fn forget_shape(&mut self, key: ShapeKey, shape: &ContainerShape) {
        let Some(lines) = self.lines.remove(&key) else { return };
        assert!(lines.is_empty(), "a shape's requests are woken before it is forgotten");
        self.had_room.remove(&key);
        for watch in Watch::for_shape(shape) {
            let watchers = self.watchers.get_mut(&watch).expect("the shape has this watch");
            watchers.remove(&key);
            if watchers.is_empty() {
                self.watchers.remove(&watch);
            }
        }
    }
}
