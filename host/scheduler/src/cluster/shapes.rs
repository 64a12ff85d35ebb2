//! Requests that could use the same nodes share a shape, and each shape knows the nodes that have
//! room for it now. So finding a node takes no search, and a change to a node costs one comparison
//! for each shape, however many nodes and requests there are.

use std::{ops::Index, sync::Arc};

use creel_model::{Label, NodeName, RackName, Resource};
use rustc_hash::FxHashMap;
use slab::Slab;

use super::{Node, NodeKey, NodeSet};
use crate::measure::Pool;

/// Each shape has one bit of a word. A common one shares it only when there are too few bits.
pub(crate) const SHAPE_BITS: usize = u64::BITS as usize;
/// The bit of all the rare shapes.
const RARE_BIT: usize = SHAPE_BITS - 1;
/// Shapes that no request has are kept up to this many, since making one may visit every node.
const IDLE_SHAPES: usize = 16;

pub(crate) type ShapeKey = usize;

/// Some nodes, named directly or by rack. Both lists are sorted.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Places {
    pub nodes: Vec<NodeName>,
    pub racks: Vec<RackName>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Shape {
    /// It is not worth a bit of its own.
    pub rare: bool,
    pub pool: Pool,
    pub resource: Resource,
    pub labels: Arc<[Label]>,
    /// `None` for anywhere.
    pub within: Option<Places>,
    /// Sorted.
    pub blacklist: Arc<[NodeName]>,
}

impl Shape {
    /// Whether it may go on the node, room aside.
    pub fn allows(&self, node: &Node) -> bool {
        let named = |Places { nodes, racks }: &Places| {
            nodes.binary_search(&node.name).is_ok() || racks.binary_search(&node.rack).is_ok()
        };
        node.has(&self.labels)
            && self.within.as_ref().is_none_or(named)
            && self.blacklist.binary_search(&node.name).is_err()
    }

    /// Whether making it visits only the nodes that it names.
    fn is_cheap(&self) -> bool {
        self.within.as_ref().is_some_and(|places| places.racks.is_empty())
    }

    fn fits(&self, room: Option<Resource>) -> bool {
        room.is_some_and(|room| self.resource.fits_in(room))
    }
}

pub(crate) struct Tracked {
    pub shape: Shape,
    pub bit: usize,
    /// Exactly the nodes that could take it now.
    pub nodes: NodeSet,
    /// The nodes that it may go on, room aside.
    allowed: NodeSet,
    requests: usize,
}

/// The bits of the shapes that some node has room for.
struct Ready {
    mask: u64,
    shapes: [u32; SHAPE_BITS],
}

impl Ready {
    fn count(&mut self, bit: usize, ready: bool) {
        self.shapes[bit] = if ready { self.shapes[bit] + 1 } else { self.shapes[bit] - 1 };
        self.mask = self.mask & !(1 << bit) | u64::from(self.shapes[bit] > 0) << bit;
    }

    fn judge(&mut self, tracked: &mut Tracked, key: NodeKey, node: &Node) {
        let allowed = tracked.shape.allows(node);
        tracked.allowed.set(key, allowed);
        self.set(tracked, key, allowed && tracked.shape.fits(node.room(tracked.shape.pool)));
    }

    fn set(&mut self, tracked: &mut Tracked, node: NodeKey, fits: bool) {
        let was_empty = tracked.nodes.is_empty();
        tracked.nodes.set(node, fits);
        if was_empty != tracked.nodes.is_empty() {
            self.count(tracked.bit, was_empty);
        }
    }
}

pub(crate) struct Shapes {
    tracked: Slab<Tracked>,
    keys: FxHashMap<Shape, ShapeKey>,
    /// For each bit, how many shapes have it and the least that any of them needs.
    bits: [(usize, Resource); SHAPE_BITS],
    ready: Ready,
    idle: usize,
}

impl Default for Shapes {
    fn default() -> Self {
        Self {
            tracked: Slab::new(),
            keys: FxHashMap::default(),
            bits: [(0, Resource::ZERO); SHAPE_BITS],
            ready: Ready { mask: 0, shapes: [0; SHAPE_BITS] },
            idle: 0,
        }
    }
}

impl Index<ShapeKey> for Shapes {
    type Output = Tracked;

    fn index(&self, key: ShapeKey) -> &Tracked {
        &self.tracked[key]
    }
}

impl Shapes {
    pub fn ready(&self) -> u64 {
        self.ready.mask
    }

    pub fn least(&self, bit: usize) -> Resource {
        self.bits[bit].1
    }

    pub fn key(&self, shape: &Shape) -> Option<ShapeKey> {
        self.keys.get(shape).copied()
    }

    /// Counts one more request for a shape that is already tracked.
    pub(super) fn share(&mut self, shape: &Shape) -> Option<ShapeKey> {
        let key = self.key(shape)?;
        self.idle -= usize::from(self.tracked[key].requests == 0);
        self.tracked[key].requests += 1;
        Some(key)
    }

    /// Tracks a new shape for one request. `candidates` must include all that it allows.
    pub(super) fn insert<'a>(
        &mut self,
        shape: Shape,
        candidates: impl Iterator<Item = (NodeKey, &'a Node)>,
    ) -> ShapeKey {
        let bit = (0..RARE_BIT)
            .filter(|_| !shape.rare)
            .min_by_key(|&bit| self.bits[bit].0)
            .unwrap_or(RARE_BIT);
        let (sharers, least) = &mut self.bits[bit];
        *least = if *sharers == 0 { shape.resource } else { least.zip(shape.resource, u64::min) };
        *sharers += 1;
        let (nodes, allowed) = Default::default();
        let mut tracked = Tracked { shape: shape.clone(), bit, nodes, allowed, requests: 1 };
        candidates.for_each(|(key, node)| self.ready.judge(&mut tracked, key, node));
        let key = self.tracked.insert(tracked);
        self.keys.insert(shape, key);
        key
    }

    /// Counts one request less.
    pub fn release(&mut self, key: ShapeKey) {
        self.tracked[key].requests -= 1;
        self.idle += usize::from(self.tracked[key].requests == 0);
        if self.idle > IDLE_SHAPES {
            self.forget_idle(Shape::is_cheap);
            if self.idle > IDLE_SHAPES / 2 {
                self.forget_idle(|_| true);
            }
        }
    }

    fn forget_idle(&mut self, which: fn(&Shape) -> bool) {
        self.tracked.retain(|_, tracked| {
            let forget = tracked.requests == 0 && which(&tracked.shape);
            if forget {
                self.idle -= 1;
                self.keys.remove(&tracked.shape);
                self.bits[tracked.bit].0 -= 1;
                if !tracked.nodes.is_empty() {
                    self.ready.count(tracked.bit, false);
                }
            }
            !forget
        });
        self.tracked.shrink_to_fit();
    }

    /// Takes note that a node's room in one pool is no longer `before`.
    pub(super) fn update(
        &mut self,
        key: NodeKey,
        node: &Node,
        pool: Pool,
        before: Option<Resource>,
    ) {
        let room = node.room(pool);
        for (_, tracked) in &mut self.tracked {
            if tracked.shape.pool == pool && tracked.allowed.contains(key) {
                let fits = tracked.shape.fits(room);
                if fits != tracked.shape.fits(before) {
                    self.ready.set(tracked, key, fits);
                }
            }
        }
    }

    /// Takes note of a node that is new, or whose offer or state has changed.
    pub(super) fn judge_node(&mut self, key: NodeKey, node: &Node) {
        self.tracked.iter_mut().for_each(|(_, tracked)| self.ready.judge(tracked, key, node));
    }

    /// Takes a node out of every set, as if it had no room.
    pub(super) fn forget_node(&mut self, key: NodeKey) {
        self.tracked.iter_mut().for_each(|(_, tracked)| self.ready.set(tracked, key, false));
    }
}
