//! One member of the tree, with its accounts and its children in order.

use std::cell::Cell;
use std::collections::{BTreeMap, BTreeSet};

use creel_model::Resource;

use super::rank::{Rank, Ranking};
use crate::measure::{Partition, dominant};

pub(crate) type MemberKey = usize;
pub(crate) type RequestKey = usize;

/// A child or a request, with its rank. Siblings are kept sorted by this.
pub(super) type Ranked = (Rank, usize);

/// A queue, a user within a queue, or an application.
pub(crate) struct TreeMember {
    pub partition: Partition,
    pub ranking: Ranking,
    pub guarantee: Option<Resource>,
    pub limit: Option<Resource>,
    /// The size of the containers below the member that are not paused.
    pub used: Resource,
    /// The member is ranked by this. It equals `used`, except while preemption is being planned,
    /// when it counts the planned exchanges as made.
    pub load: Resource,
    /// The size of the paused containers. They count against the limit, but not in the rank, or
    /// their memory could keep them from ever having vcores again.
    pub paused: Resource,
    pub paused_containers: u64,
    /// The room under the limit that is kept back for claims.
    pub claimed: Resource,
    /// The key of the application, if the member stands for one.
    pub app: Option<usize>,
    pub is_user: bool,
    /// A hidden member is left out of its parent's line, whatever it wants.
    pub hidden: bool,
    /// The member's containers lose their work if they are taken, so among equals the member that
    /// was served last gives way.
    pub fragile: bool,
    /// The tree's clock when the member was made, or last got or gave up a container.
    pub last_served: u64,

    pub(super) parent: Option<MemberKey>,
    pub(super) children: usize,
    /// The member's ranks in its parent's `waiting`, `parked` and `holding`.
    pub(super) waiting_rank: Option<Rank>,
    pub(super) parked_rank: Option<Rank>,
    pub(super) holding_rank: Option<Rank>,
    /// The children that have a request which is not parked.
    pub(super) waiting: BTreeSet<Ranked>,
    /// The children that have only parked requests. Searches do not read them.
    pub(super) parked: BTreeSet<Ranked>,
    /// The member is listed for the next `ShareTree::sort_donors`.
    pub(super) is_unsorted: bool,
    /// The children that hold something, as of the last `ShareTree::sort_donors`.
    pub(super) holding: BTreeSet<Ranked>,
    /// All of an application's requests.
    pub(super) requests: BTreeSet<Ranked>,
    /// Those of `requests` that are not parked, with the size of each.
    pub(super) awake: BTreeMap<Ranked, Resource>,
    /// No awake request below the member is smaller than this in any dimension. It is lowered when
    /// a request arrives or wakes, and raised only by a search that finds it too low.
    pub(super) smallest: Cell<Resource>,
    /// The number of a search, and the last child or request here that it found no use for.
    pub(super) passed: Cell<(u64, Ranked)>,
}

impl TreeMember {
    pub(super) fn new(partition: Partition, last_served: u64) -> Self {
        Self {
            partition,
            ranking: Ranking::Transparent,
            guarantee: None,
            limit: None,
            used: Resource::ZERO,
            load: Resource::ZERO,
            paused: Resource::ZERO,
            paused_containers: 0,
            claimed: Resource::ZERO,
            app: None,
            is_user: false,
            hidden: false,
            fragile: false,
            last_served,
            parent: None,
            children: 0,
            waiting_rank: None,
            parked_rank: None,
            holding_rank: None,
            is_unsorted: false,
            waiting: BTreeSet::new(),
            holding: BTreeSet::new(),
            parked: BTreeSet::new(),
            requests: BTreeSet::new(),
            awake: BTreeMap::new(),
            smallest: Cell::default(),
            passed: Cell::new((0, (Rank::FIRST, 0))),
        }
    }

    /// What the member's containers take up on their nodes.
    pub fn held(&self) -> Resource {
        self.used + self.paused.without_vcores()
    }

    pub fn parent(&self) -> Option<MemberKey> {
        self.parent
    }

    pub fn has_children(&self) -> bool {
        self.children > 0
    }

    /// Whether a request is waiting anywhere below the member.
    pub fn wants(&self) -> bool {
        !self.waiting.is_empty() || !self.parked.is_empty() || !self.requests.is_empty()
    }

    /// Whether some request below the member is not parked.
    pub(super) fn is_awake(&self) -> bool {
        !self.waiting.is_empty() || !self.awake.is_empty()
    }

    /// The child that is first in line, whether or not it can be served.
    pub fn first_child(&self) -> Option<MemberKey> {
        self.first_in_line().map(|(_, child)| child)
    }

    pub(super) fn first_in_line(&self) -> Option<Ranked> {
        self.waiting.first().into_iter().chain(self.parked.first()).min().copied()
    }

    /// An application's request, if it has exactly one.
    pub fn only_request(&self) -> Option<RequestKey> {
        self.requests.first().filter(|_| self.requests.len() == 1).map(|&(_, key)| key)
    }

    /// An application's requests, in the order in which they are served.
    pub fn requests(&self) -> impl Iterator<Item = (Rank, RequestKey)> {
        self.requests.iter().copied()
    }

    /// The member's rank among those that could give way, as of the last `sort_donors`.
    pub fn holding_rank(&self) -> Rank {
        self.holding_rank.unwrap_or(Rank::FIRST)
    }

    /// How many times the member's guarantee `load` is.
    pub fn of_guarantee(&self, load: Resource) -> f64 {
        self.guarantee.map_or(f64::INFINITY, |guarantee| dominant(load, guarantee))
    }

    pub fn is_below_guarantee(&self) -> bool {
        self.of_guarantee(self.load) < 1.0
    }

    pub(super) fn add_use(&mut self, amount: Resource) {
        self.used += amount;
        self.load += amount;
    }

    pub(super) fn remove_use(&mut self, amount: Resource) {
        self.used -= amount;
        self.load -= amount;
    }

    /// Lowers `smallest` for a request or a child that is about to join the line.
    pub(super) fn admit_size(&self, size: Resource) {
        let others = if self.is_awake() { self.smallest.get() } else { size };
        self.smallest.set(others.zip(size, u64::min));
    }
}
