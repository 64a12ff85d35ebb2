//! The tree itself. Every change to a member's accounts keeps its ancestors' lines in order.

use std::collections::BTreeSet;
use std::ops::Index;

use creel_model::Resource;
use slab::Slab;

use super::member::{MemberKey, Ranked, RequestKey, TreeMember};
use super::rank::{Rank, Ranking};
use crate::measure::{Partition, PerPartition, dominant};

/// Where the paths from the root to two applications part.
pub(crate) struct Fork {
    /// The two siblings at which the paths part.
    pub sides: [MemberKey; 2],
    /// On each side, the highest member that has a rank of its own.
    pub contenders: [MemberKey; 2],
}

pub(crate) struct ShareTree {
    members: Slab<TreeMember>,
    roots: PerPartition<MemberKey>,
    /// Shares are parts of these.
    totals: PerPartition<Resource>,
    /// This counts up, to order events and to number searches.
    clock: u64,
    /// The keys that have been given up since [`ShareTree::take_removed`].
    removed: Vec<MemberKey>,
    /// The members that have changed since [`ShareTree::sort_donors`].
    unsorted: BTreeSet<MemberKey>,
}

impl Index<MemberKey> for ShareTree {
    type Output = TreeMember;

    fn index(&self, key: MemberKey) -> &TreeMember {
        &self.members[key]
    }
}

impl ShareTree {
    pub fn new() -> Self {
        let mut tree = Self {
            members: Slab::new(),
            roots: PerPartition::default(),
            totals: PerPartition::default(),
            clock: 0,
            removed: Vec::new(),
            unsorted: BTreeSet::new(),
        };
        tree.roots = PerPartition::from_fn(|partition| tree.add(partition));
        tree
    }

    pub fn root(&self, partition: Partition) -> MemberKey {
        self.roots[partition]
    }

    pub fn total(&self, partition: Partition) -> Resource {
        self.totals[partition]
    }

    /// Sets what shares are measured against, and ranks every member again.
    pub fn set_totals(&mut self, totals: PerPartition<Resource>) {
        self.totals = totals;
        for key in Vec::from_iter(self.members.iter().map(|(key, _)| key)) {
            self.rerank(key);
        }
    }

    pub(super) fn tick(&mut self) -> u64 {
        self.clock += 1;
        self.clock
    }

    /// Makes a member that has no parent yet.
    pub fn add(&mut self, partition: Partition) -> MemberKey {
        let last_served = self.tick();
        self.members.insert(TreeMember::new(partition, last_served))
    }

    pub fn add_under(&mut self, parent: MemberKey) -> MemberKey {
        let key = self.add(self[parent].partition);
        self.attach(key, parent);
        key
    }

    /// Puts a member, with all that it holds and wants, under a parent.
    pub fn attach(&mut self, key: MemberKey, parent: MemberKey) {
        let TreeMember { used, paused, paused_containers, .. } = self[key];
        self.members[key].parent = Some(parent);
        self.members[parent].children += 1;
        self.change_path_in_place(parent, |member| {
            member.add_use(used);
            member.paused += paused;
            member.paused_containers += paused_containers;
        });
        self.rerank(key);
    }

    /// Takes a member away from its parent. Its claims must have been dropped.
    pub fn detach(&mut self, key: MemberKey) {
        let TreeMember { used, paused, paused_containers, parent, .. } = self[key];
        let parent = parent.expect("only an attached member is detached");
        let (member, above) = self.with_parent(key, parent);
        move_child(&mut above.waiting, key, &mut member.waiting_rank, None);
        move_child(&mut above.parked, key, &mut member.parked_rank, None);
        move_child(&mut above.holding, key, &mut member.holding_rank, None);
        member.parent = None;
        above.children -= 1;
        self.change_path(parent, |member| {
            member.remove_use(used);
            member.paused -= paused;
            member.paused_containers -= paused_containers;
        });
    }

    pub fn remove(&mut self, key: MemberKey) {
        if self[key].parent.is_some() {
            self.detach(key);
        }
        assert!(!self.members.remove(key).has_children(), "a removed member has no children");
        self.removed.push(key);
        self.unsorted.remove(&key);
    }

    /// Returns the keys of removed members, which may be given to new ones.
    pub fn take_removed(&mut self) -> Vec<MemberKey> {
        std::mem::take(&mut self.removed)
    }

    pub fn add_request(&mut self, app: MemberKey, rank: Rank, key: RequestKey, size: Resource) {
        self.members[app].requests.insert((rank, key));
        self.wake_request(app, rank, key, size);
    }

    /// Removes a request that is not parked.
    pub fn remove_request(&mut self, app: MemberKey, rank: Rank, key: RequestKey) {
        self.members[app].requests.remove(&(rank, key));
        self.park_request(app, rank, key);
    }

    /// Hides a request from searches. It keeps its place in line for everything else.
    pub fn park_request(&mut self, app: MemberKey, rank: Rank, key: RequestKey) {
        self.change(app, |member| {
            member.awake.remove(&(rank, key)).expect("the request is in line and is not parked");
        });
    }

    pub fn wake_request(&mut self, app: MemberKey, rank: Rank, key: RequestKey, size: Resource) {
        self[app].admit_size(size);
        self.change(app, |member| _ = member.awake.insert((rank, key), size));
    }

    /// Accounts for a container that an application was granted.
    pub fn charge(&mut self, app: MemberKey, size: Resource, fragile: bool) {
        self.members[app].fragile = fragile;
        self.serve(app, |member| member.add_use(size));
    }

    /// Accounts for a running container that an application has released.
    pub fn discharge(&mut self, app: MemberKey, size: Resource) {
        self.serve(app, |member| member.remove_use(size));
    }

    pub fn pause(&mut self, app: MemberKey, size: Resource) {
        self.serve(app, |member| {
            member.remove_use(size);
            member.paused += size;
            member.paused_containers += 1;
        });
    }

    pub fn resume(&mut self, app: MemberKey, size: Resource) {
        self.serve(app, |member| {
            member.add_use(size);
            member.paused -= size;
            member.paused_containers -= 1;
        });
    }

    /// Changes the accounts along a path, and sends each member on it behind its equals.
    fn serve(&mut self, app: MemberKey, change: impl Fn(&mut TreeMember)) {
        let now = self.tick();
        self.change_path(app, |member| {
            change(member);
            member.last_served = now;
        });
    }

    /// Changes one member, and ranks it and its ancestors again.
    pub fn change(&mut self, key: MemberKey, change: impl FnOnce(&mut TreeMember)) {
        change(&mut self.members[key]);
        self.rerank(key);
    }

    /// Changes a member and its ancestors, and ranks them again.
    pub fn change_path(&mut self, key: MemberKey, change: impl Fn(&mut TreeMember)) {
        self.change_path_in_place(key, change);
        self.rerank(key);
    }

    /// Changes a member and its ancestors, but leaves them in their places. If the change affects
    /// their ranks, it must be undone or followed by [`ShareTree::rerank`].
    pub fn change_path_in_place(&mut self, key: MemberKey, change: impl Fn(&mut TreeMember)) {
        let mut next = Some(key);
        while let Some(key) = next {
            change(&mut self.members[key]);
            next = self[key].parent;
        }
    }

    /// Moves a member and each of its ancestors to its right place among those that wait.
    pub fn rerank(&mut self, mut key: MemberKey) {
        if !std::mem::replace(&mut self.members[key].is_unsorted, true) {
            self.unsorted.insert(key);
        }
        while let Some(parent) = self[key].parent {
            let member = &self[key];
            let first_child = || member.first_in_line().map(|(rank, _)| rank);
            let rank = self.rank(member, member.load).or_else(first_child);
            let rank = rank.filter(|_| member.wants() && !member.hidden);
            let (waiting, parked) = if member.is_awake() { (rank, None) } else { (None, rank) };
            let (member, above) = self.with_parent(key, parent);
            if waiting.is_some() {
                above.admit_size(member.smallest.get());
            }
            move_child(&mut above.waiting, key, &mut member.waiting_rank, waiting);
            move_child(&mut above.parked, key, &mut member.parked_rank, parked);
            key = parent;
        }
    }

    /// Brings the order of those that hold something up to date. Only preemption reads that order,
    /// so grants and releases do not pay to keep it.
    pub fn sort_donors(&mut self) {
        while let Some(mut key) = self.unsorted.pop_first() {
            self.members[key].is_unsorted = false;
            while let Some(parent) = self[key].parent {
                let member = &self[key];
                let rank = match self.rank(member, member.load) {
                    Some(rank) if member.fragile => Some(rank),
                    Some(rank) => Some(rank.with_reversed_tie()),
                    None => member.holding.last().map(|&(rank, _)| rank),
                };
                let rank = rank.filter(|_| member.load != Resource::ZERO);
                let (member, above) = self.with_parent(key, parent);
                move_child(&mut above.holding, key, &mut member.holding_rank, rank);
                key = parent;
            }
        }
    }

    fn with_parent(
        &mut self,
        key: MemberKey,
        parent: MemberKey,
    ) -> (&mut TreeMember, &mut TreeMember) {
        self.members.get2_mut(key, parent).expect("both are members")
    }

    /// The rank that a member would have with this load, unless it is transparent.
    pub fn rank(&self, member: &TreeMember, load: Resource) -> Option<Rank> {
        let (tier, position) = match member.ranking {
            Ranking::Transparent => return None,
            Ranking::Arrival { tier, number } => (tier, number),
            Ranking::Share { tier, .. } => match member.of_guarantee(load) {
                part if part < 1.0 => (0, Rank::position_of(part)),
                _ => (tier, Rank::position_of(self.share(member, load)?)),
            },
        };
        // Of two equal applications, one with paused work goes before one that would begin more.
        let begins_more = member.app.is_some() && member.paused_containers == 0;
        Some(Rank { tier, position, tie: u64::from(begins_more) << 62 | member.last_served })
    }

    /// A member's rank once it has given up `taken`.
    pub fn rank_without(&self, key: MemberKey, taken: Resource) -> Rank {
        self.rank(&self[key], self[key].load - taken).unwrap_or(Rank::LAST)
    }

    /// The dominant share of `load` for the member's weight, if the member is ranked by share.
    pub fn share(&self, member: &TreeMember, load: Resource) -> Option<f64> {
        let Ranking::Share { weight, .. } = member.ranking else { return None };
        Some(dominant(load, self.totals[member.partition]) / weight)
    }

    /// A member and then its ancestors.
    pub fn path(&self, key: MemberKey) -> impl Iterator<Item = MemberKey> {
        std::iter::successors(Some(key), |&key| self[key].parent)
    }

    /// The nearest member on the path whose limit would be passed by `usage` and what is paused.
    pub fn limit_passed(
        &self,
        key: MemberKey,
        usage: impl Fn(&TreeMember) -> Resource,
    ) -> Option<MemberKey> {
        self.path(key).find(|&key| {
            let member = &self[key];
            let fits = |limit| (usage(member) + member.paused.without_vcores()).fits_in(limit);
            !member.limit.is_none_or(fits)
        })
    }

    /// The application that is first in line, whether or not it can be served.
    pub fn first_app(&self, partition: Partition) -> Option<MemberKey> {
        let mut key = self.roots[partition];
        while self[key].app.is_none() {
            key = self[key].first_child()?;
        }
        Some(key)
    }

    /// The highest member from `app` up to `side` that has a rank of its own.
    pub fn contender(&self, app: MemberKey, side: MemberKey) -> MemberKey {
        let below = self.path(app).take_while(|&key| Some(key) != self[side].parent);
        below.filter(|&key| self[key].ranking != Ranking::Transparent).last().unwrap_or(app)
    }

    /// Returns `None` for one application, or for two in different partitions.
    pub fn fork(&self, one: MemberKey, other: MemberKey) -> Option<Fork> {
        let sibling =
            |side: MemberKey| self.path(other).find(|&key| self[key].parent == self[side].parent);
        let (ours, theirs) = self.path(one).find_map(|side| Some((side, sibling(side)?)))?;
        (ours != theirs && self[ours].parent.is_some()).then(|| Fork {
            sides: [ours, theirs],
            contenders: [self.contender(one, ours), self.contender(other, theirs)],
        })
    }
}

/// Moves a child from its `current` rank in a line to a `new` one. `None` is out of the line.
fn move_child(
    line: &mut BTreeSet<Ranked>,
    child: MemberKey,
    current: &mut Option<Rank>,
    new: Option<Rank>,
) {
    if *current == new {
        return;
    }
    if let Some(old) = std::mem::replace(current, new) {
        assert!(line.remove(&(old, child)), "a child is in line at the rank that it remembers");
    }
    if let Some(new) = new {
        line.insert((new, child));
    }
}
