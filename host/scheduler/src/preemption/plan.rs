//! Finds a node, and the containers that must leave, for one container of one request. A plan
//! either makes the request fit or takes nothing.

use std::cmp::Reverse;
use std::collections::VecDeque;
use std::ops::Bound;

use creel_model::{ContainerId, Resource};
use rustc_hash::{FxHashMap, FxHashSet};

use super::notices::ReviewClock;
use super::rules::{self, Goal};
use super::turns::Turns;
use crate::claims::{Means, RoomClaim, Rule};
use crate::measure::Partition;
use crate::nodes::NodeKey;
use crate::tables::Tables;
use crate::tree::{Donors, MemberKey, Ranking, TreeMember};

/// One search for containers gives up after this many steps.
const STEPS_PER_SEARCH: u64 = 50_000;
/// A search leaves a level of the tree after this many contenders that have too little to give.
const MISSES_PER_LEVEL: u32 = 8;
/// A plan looks at this many nodes on which earlier plans left room to spare.
const SURPLUS_NODES: usize = 8;

/// What the plans of one review have counted on so far.
#[derive(Default)]
pub(super) struct Departures {
    /// The containers that some plan counts on.
    taken: FxHashSet<ContainerId>,
    /// Those of `taken` that are to give up only their vcores.
    pausing: FxHashSet<ContainerId>,
    /// The room that `taken` will free on each node.
    freed: FxHashMap<(NodeKey, Partition), Resource>,
    /// The latest nodes on which more may be leaving than is claimed.
    surplus: VecDeque<NodeKey>,
    /// For each application, the container from which all younger ones are taken.
    all_taken_from: FxHashMap<MemberKey, ContainerId>,
}

impl Departures {
    pub fn is_taken(&self, id: ContainerId) -> bool {
        self.taken.contains(&id)
    }

    pub fn is_pausing(&self, id: ContainerId) -> bool {
        self.pausing.contains(&id)
    }

    /// Takes note that an application has a new container, which no plan has taken.
    pub fn note_grant(&mut self, app: MemberKey) {
        self.all_taken_from.remove(&app);
    }
}

/// The making of one plan. Each container that it takes is subtracted from its owner's load at
/// once, and is added back if the plan fails.
pub(super) struct RoomPlanner<'a> {
    pub tables: &'a mut Tables,
    pub departures: &'a mut Departures,
    pub turns: &'a Turns,
    pub clock: &'a ReviewClock,
    /// The steps that the review has taken.
    pub steps: &'a mut u64,
    pub goal: Goal,
    /// The containers that this plan has taken. It starts empty.
    pub chosen: Vec<ContainerId>,
}

impl RoomPlanner<'_> {
    /// Plans on any node.
    pub fn plan(self) -> Option<RoomClaim> {
        self.conclude(|planner| {
            planner.clear_limits().then_some(())?;
            if let Some(id) = planner.goal.resumes {
                let node = planner.tables.containers[id].node;
                return planner.clear_node(node, None).then_some(node);
            }
            let mut tried = FxHashSet::default();
            let mut clear = |planner: &mut Self, id: ContainerId| {
                let node = planner.tables.containers[id].node;
                (tried.insert(node) && planner.clear_node(node, Some(id))).then_some(node)
            };
            (planner.node_with_room())
                .or_else(|| planner.search(None, &mut clear))
                .or_else(|| planner.search_paused(&mut clear))
        })
    }

    /// Plans on the node of an earlier claim, so that the same containers are chosen again.
    pub fn plan_again(self, earlier: &RoomClaim) -> Option<RoomClaim> {
        self.conclude(|planner| {
            planner.retake(earlier, Self::may_take);
            (planner.clear_limits() && planner.clear_node(earlier.node, None))
                .then_some(earlier.node)
        })
    }

    /// Repeats an earlier claim with its own containers, without judging their owners again.
    pub fn renew(self, earlier: &RoomClaim) -> Option<RoomClaim> {
        self.conclude(|planner| {
            planner.retake(earlier, |planner, id| {
                let container = &planner.tables.containers[id];
                planner.tables.is_ending(container)
                    || rules::answers_notices(planner.tables, container, planner.clock.now)
                    || (planner.goal.tactic.means != Means::Notice && !container.paused)
            });
            (planner.limit_passed().is_none() && planner.has_room(earlier.node))
                .then_some(earlier.node)
        })
    }

    /// Turns what `choose` took into a claim, or gives it all back.
    fn conclude(mut self, choose: impl FnOnce(&mut Self) -> Option<NodeKey>) -> Option<RoomClaim> {
        let Goal { request, member, size, tactic, .. } = self.goal;
        let is_possible = tactic.means != Means::Pause || self.limits_allow_pausing();
        let Some(node) = is_possible.then(|| choose(&mut self)).flatten() else {
            self.give_back(0);
            return None;
        };
        let Tables { containers, tree, .. } = &*self.tables;
        if self.chosen.iter().any(|&id| containers[id].resource != size) {
            let surplus = &mut self.departures.surplus;
            surplus.push_back(node);
            surplus.drain(..surplus.len().saturating_sub(SURPLUS_NODES));
        }
        let turn_of = (self.chosen.iter().filter(|_| tactic.rule == Rule::TimeShare))
            .filter(|&&id| self.departures.is_pausing(id))
            .find_map(|&id| Some(tree.fork(member, containers[id].member?)?.contenders[0]));
        Some(RoomClaim { request, member, node, size, tactic, leaving: self.chosen, turn_of })
    }

    fn retake(&mut self, earlier: &RoomClaim, allowed: impl Fn(&Self, ContainerId) -> bool) {
        for &id in &earlier.leaving {
            let is_needed = self.limit_passed().is_some() || !self.has_room(earlier.node);
            let remains = self.tables.containers.get(id).is_some() && !self.departures.is_taken(id);
            if is_needed && remains && allowed(self, id) {
                self.take(id);
            }
        }
    }

    /// The nearest limit that the request would pass, once everything planned has happened.
    fn limit_passed(&self) -> Option<MemberKey> {
        self.tables.tree.limit_passed(self.goal.member, |up| up.load + self.goal.size)
    }

    /// Whether the request would be within its limits if the others kept their memory and disk.
    fn limits_allow_pausing(&self) -> bool {
        let kept = |up: &TreeMember| (up.used + up.claimed + self.goal.size).without_vcores();
        self.tables.tree.limit_passed(self.goal.member, kept).is_none()
    }

    /// Takes containers from under each limit that is in the way, and says whether that sufficed.
    fn clear_limits(&mut self) -> bool {
        while let Some(limited) = self.limit_passed() {
            let if_running =
                |planner: &mut Self, id| (!planner.tables.containers[id].paused).then_some(id);
            match self.search(Some(limited), if_running) {
                Some(id) => self.take(id),
                None => return false,
            }
        }
        true
    }

    /// Whether the request could use the node if it were empty.
    fn suits(&self, key: NodeKey) -> bool {
        let Tables { requests, nodes, .. } = &*self.tables;
        let request = &requests[self.goal.request];
        let node = &nodes[key];
        node.takes_work()
            && self.goal.size.fits_in(node.bins[self.goal.partition].size)
            && requests.shapes()[request.shape].allows(node)
            && !(self.goal.tactic.is_reservation() && request.reservations.tried.contains(&key))
    }

    /// What the request would lack on a node, once everything planned has happened.
    fn shortfall(&self, node: NodeKey) -> Resource {
        let Goal { partition, size, .. } = self.goal;
        let bin = &self.tables.nodes[node].bins[partition];
        let freed = self.departures.freed.get(&(node, partition)).copied().unwrap_or_default();
        bin.used - freed + bin.claimed + size - bin.size
    }

    fn lacks_only_vcores(&self, node: NodeKey) -> bool {
        self.shortfall(node).without_vcores() == Resource::ZERO
    }

    fn has_room(&self, node: NodeKey) -> bool {
        self.shortfall(node) == Resource::ZERO && self.suits(node)
    }

    /// Finds a node that needs no more containers to leave.
    fn node_with_room(&self) -> Option<NodeKey> {
        let Tables { requests, nodes, containers, .. } = &*self.tables;
        let shape = requests[self.goal.request].shape;
        let vacated = self.chosen.iter().map(|&id| containers[id].node);
        let surplus = self.departures.surplus.iter().rev().copied();
        let has_room = requests.shapes().has_room(shape, nodes);
        let free = has_room.then(|| requests.shapes().nodes_with_room(shape, nodes, 0).next());
        vacated.chain(surplus).chain(free.flatten()).find(|&node| self.has_room(node))
    }

    /// Takes containers off a node, starting with `first`, until the request fits. Takes none if
    /// it then would not.
    fn clear_node(&mut self, node: NodeKey, first: Option<ContainerId>) -> bool {
        let kept = self.chosen.len();
        let needs_more = self.goal.tactic.means == Means::Pause && !self.lacks_only_vcores(node);
        if needs_more || !self.suits(node) {
            return false;
        }
        first.into_iter().for_each(|id| self.take_if_useful(node, id));
        if !self.has_room(node) {
            for id in self.cheapest_first(node) {
                self.take_if_useful(node, id);
            }
        }
        let fits = self.has_room(node);
        if !fits {
            self.give_back(kept);
        }
        fits
    }

    /// Sorts a node's containers: those that are ending, the claimant's own, those already told to
    /// go, then tasks, each from the youngest.
    fn cheapest_first(&mut self, node: NodeKey) -> Vec<ContainerId> {
        let tables = &*self.tables;
        let mut ids = tables.nodes[node].containers.clone();
        ids.sort_by_cached_key(|&id| {
            let container = &tables.containers[id];
            let is_own = container.member == Some(self.goal.member);
            let answers = rules::answers_notices(tables, container, self.clock.now);
            Reverse((tables.is_ending(container), is_own, container.notice.is_some(), answers, id))
        });
        *self.steps += 4 * ids.len() as u64;
        ids
    }

    fn take_if_useful(&mut self, node: NodeKey, id: ContainerId) {
        let relief = self.shortfall(node).zip(self.room_from(id), u64::min);
        if relief != Resource::ZERO && self.may_take(id) {
            self.take(id);
        }
    }

    fn may_take(&self, id: ContainerId) -> bool {
        let container = &self.tables.containers[id];
        let from = || rules::takeable_from(self.tables, self.turns, self.goal, container);
        !self.departures.is_taken(id)
            && rules::may_take(self.tables, self.goal, container, self.clock.now)
            && self.clock.has_come(from())
    }

    /// Whether pausing a container would do. Nothing is killed for vcores alone.
    fn would_pause(&self, id: ContainerId) -> bool {
        let container = &self.tables.containers[id];
        let spares_a_kill = || {
            self.goal.tactic.kills()
                && self.tables.settings.pause_after.0.is_some()
                && self.lacks_only_vcores(container.node)
                && self.limits_allow_pausing()
        };
        !container.paused
            && !self.tables.is_ending(container)
            && (self.goal.tactic.means == Means::Pause || spares_a_kill())
    }

    /// What a container would free on its node.
    fn room_from(&self, id: ContainerId) -> Resource {
        let container = &self.tables.containers[id];
        match (container.paused, self.departures.is_pausing(id)) {
            (true, _) => container.resource.without_vcores(),
            (false, true) => container.resource.only_vcores(),
            (false, false) => container.resource,
        }
    }

    fn take(&mut self, id: ContainerId) {
        self.departures.taken.insert(id);
        self.chosen.push(id);
        if self.would_pause(id) {
            self.departures.pausing.insert(id);
        }
        let container = self.tables.containers[id];
        let room = self.room_from(id);
        *self.departures.freed.entry((container.node, self.goal.partition)).or_default() += room;
        if let Some(giver) = container.member.filter(|_| !container.paused) {
            self.tables.tree.change_path_in_place(giver, |up| up.load -= container.resource);
        }
    }

    /// Undoes all but the first `kept` choices of this plan.
    fn give_back(&mut self, kept: usize) {
        for id in self.chosen.split_off(kept) {
            let container = self.tables.containers[id];
            let room = self.room_from(id);
            self.departures.taken.remove(&id);
            self.departures.pausing.remove(&id);
            *self.departures.freed.entry((container.node, self.goal.partition)).or_default() -=
                room;
            if let Some(giver) = container.member.filter(|_| !container.paused) {
                self.tables.tree.change_path_in_place(giver, |up| up.load += container.resource);
            }
        }
    }

    /// Offers `visit` the paused containers that may be killed, which no walk by load would find.
    fn search_paused<T>(
        &mut self,
        mut visit: impl FnMut(&mut Self, ContainerId) -> Option<T>,
    ) -> Option<T> {
        self.goal.tactic.kills().then_some(())?;
        let youngest_first = Vec::from_iter(self.tables.containers.paused().rev());
        *self.steps += youngest_first.len() as u64;
        youngest_first.into_iter().find_map(|(id, _)| self.may_take(id).then(|| visit(self, id))?)
    }

    /// Offers `visit` the containers that may be taken, until it returns something: those of the
    /// best served first, and of each application the youngest. With `within`, it offers only those
    /// below that member.
    fn search<T>(
        &mut self,
        within: Option<MemberKey>,
        mut visit: impl FnMut(&mut Self, ContainerId) -> Option<T>,
    ) -> Option<T> {
        let Goal { member, tactic, resumes, .. } = self.goal;
        let until = *self.steps + STEPS_PER_SEARCH;
        if tactic.rule == Rule::Swap {
            return self.search_app(member, until, &mut visit);
        }
        let tree = &self.tables.tree;
        let path = tree.path(member).take_while(|&key| Some(key) != within);
        // New work pauses none of its own user's, who may have thousands of applications.
        let has_user = tree[member].parent().is_some_and(|parent| tree[parent].is_user);
        let spares_own = has_user && tactic.means == Means::Pause && resumes.is_none();
        let sides = Vec::from_iter(path.skip(spares_own.into()));
        sides.into_iter().rev().find_map(|side| self.search_beside(side, until, &mut visit))
    }

    /// Searches below the siblings of `side`, which is the claimant or one of its ancestors.
    fn search_beside<T>(
        &mut self,
        side: MemberKey,
        until: u64,
        visit: &mut impl FnMut(&mut Self, ContainerId) -> Option<T>,
    ) -> Option<T> {
        let goal = self.goal;
        let tree = &self.tables.tree;
        let claimant = tree.contender(goal.member, side);
        let for_guarantee = goal.tactic.rule == Rule::Guarantee;
        if (for_guarantee && !tree[side].is_below_guarantee())
            || (goal.tactic.rule == Rule::TimeShare && !rules::may_time_share(tree, goal, claimant))
        {
            return None;
        }
        let rank = tree.rank_without(claimant, Resource::ZERO);
        let mut donors = Donors::beside(tree, side, Some(rank).filter(|_| !for_guarantee));
        let mut misses = 0;
        while misses < MISSES_PER_LEVEL && *self.steps < until {
            *self.steps += 4;
            let tree = &self.tables.tree;
            let donor = donors.next(tree)?;
            let is_sibling = tree[donor].parent() == tree[side].parent();
            let contends = is_sibling && tree[donor].ranking != Ranking::Transparent;
            let has_too_little = match goal.tactic.rule {
                Rule::Guarantee => is_sibling && !rules::is_past_dead_zone(self.tables, donor),
                Rule::Starved | Rule::Share => {
                    contends && !rank.beats(tree.rank_without(donor, goal.size))
                }
                Rule::TimeShare => contends && !rules::is_far_behind(tree, claimant, donor),
                Rule::Turn | Rule::Swap => false,
            };
            if has_too_little {
                donors.skip();
                misses += u32::from(!for_guarantee);
            } else if tree[donor].app.is_some()
                && let Some(found) = self.search_app(donor, until, visit)
            {
                return Some(found);
            }
        }
        None
    }

    fn search_app<T>(
        &mut self,
        donor: MemberKey,
        until: u64,
        visit: &mut impl FnMut(&mut Self, ContainerId) -> Option<T>,
    ) -> Option<T> {
        if !rules::may_take_from(self.tables, self.goal, donor) {
            return None;
        }
        let mut last = self.departures.all_taken_from.get(&donor).copied();
        // This plan may yet give back what it has taken, so only earlier plans' choices are
        // skipped.
        let mut all_taken = self.chosen.is_empty();
        while *self.steps < until {
            let older = (Bound::Unbounded, last.map_or(Bound::Unbounded, Bound::Excluded));
            let id = *self.tables.app_of(donor).containers.range(older).next_back()?;
            last = Some(id);
            all_taken &= self.departures.is_taken(id);
            if all_taken {
                self.departures.all_taken_from.insert(donor, id);
                continue;
            }
            *self.steps += 2;
            if let Some(found) = self.may_take(id).then(|| visit(self, id)).flatten() {
                return Some(found);
            }
        }
        None
    }
}
