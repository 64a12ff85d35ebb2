//! Finds a node, and the containers that must leave, for one container of one request. A plan
//! either makes the request fit or takes nothing.

use std::cmp::Reverse;

use creel_model::{ContainerId, Resource};
use rustc_hash::FxHashSet;

use super::review::Review;
use super::rules::Want;
use super::{Claim, Means, Rule};
use crate::cluster::NodeKey;
use crate::tree::{Donors, Member, MemberKey, Ranking};

/// One search for containers gives up after this many steps.
const STEPS_PER_SEARCH: u64 = 50_000;
/// It leaves a level of the tree after this many contenders that have too little to give.
const MISSES_PER_LEVEL: u32 = 8;

impl Review<'_> {
    /// Plans on the node of an earlier claim, so that the same containers are chosen again.
    pub(super) fn plan_again(&mut self, want: Want, earlier: &Claim) -> Option<Claim> {
        self.settle(want, |review| {
            review.retake(want, earlier, |review, id| review.may_take(want, id));
            (review.clear_limits(want) && review.clear_node(want, earlier.node, None))
                .then_some(earlier.node)
        })
    }

    /// Repeats an earlier claim with its own containers, without judging their owners again.
    pub(super) fn renew(&mut self, want: Want, earlier: &Claim) -> Option<Claim> {
        self.settle(want, |review| {
            review.retake(want, earlier, |review, id| {
                let scheduler = &review.scheduler;
                scheduler.is_ending(id)
                    || scheduler.answers(id, review.now)
                    || (want.terms.means != Means::Notice && !scheduler.containers[id].paused)
            });
            (review.binding(want).is_none() && review.has_room(want, earlier.node))
                .then_some(earlier.node)
        })
    }

    pub(super) fn plan(&mut self, want: Want) -> Option<Claim> {
        self.settle(want, |review| {
            review.clear_limits(want).then_some(())?;
            if let Some(node) = want.resumes.map(|id| review.scheduler.containers[id].node) {
                return review.clear_node(want, node, None).then_some(node);
            }
            let mut tried = FxHashSet::default();
            let mut clear = |review: &mut Self, id: ContainerId| {
                let node = review.scheduler.containers[id].node;
                (tried.insert(node) && review.clear_node(want, node, Some(id))).then_some(node)
            };
            (review.node_with_room(want))
                .or_else(|| review.search(want, None, &mut clear))
                .or_else(|| review.search_paused(want, &mut clear))
        })
    }

    /// Turns what `choose` took into a claim, or gives it all back.
    fn settle(
        &mut self,
        want: Want,
        choose: impl FnOnce(&mut Self) -> Option<NodeKey>,
    ) -> Option<Claim> {
        let is_possible = want.terms.means != Means::Pause || self.limits_allow_pausing(want);
        let Some(node) = is_possible.then(|| choose(self)).flatten() else {
            self.give_back(want, 0);
            return None;
        };
        let leaving = std::mem::take(&mut self.chosen);
        Some(Claim { request: want.request, node, terms: want.terms, leaving })
    }

    fn retake(
        &mut self,
        want: Want,
        earlier: &Claim,
        allowed: impl Fn(&Self, ContainerId) -> bool,
    ) {
        for &id in &earlier.leaving {
            let needed = self.binding(want).is_some() || !self.has_room(want, earlier.node);
            if needed && self.is_staying(id) && allowed(self, id) {
                self.take(want, id);
            }
        }
    }

    /// The nearest limit that the request would pass, once everything planned has happened.
    fn binding(&self, want: Want) -> Option<MemberKey> {
        self.scheduler.tree.binding(want.member, |member| member.load + want.size)
    }

    /// Whether the request would be within its limits if the others kept their memory and disk.
    fn limits_allow_pausing(&self, want: Want) -> bool {
        let kept = |up: &Member| (up.used + up.claimed + want.size).without_vcores();
        self.scheduler.tree.binding(want.member, kept).is_none()
    }

    fn clear_limits(&mut self, want: Want) -> bool {
        while let Some(limited) = self.binding(want) {
            let if_running =
                |review: &mut Self, id| (!review.scheduler.containers[id].paused).then_some(id);
            match self.search(want, Some(limited), if_running) {
                Some(id) => self.take(want, id),
                None => return false,
            }
        }
        true
    }

    /// Whether the request could use the node if it were empty.
    fn suits(&self, want: Want, key: NodeKey) -> bool {
        let (request, cluster) = (&self.scheduler.requests[want.request], &self.scheduler.cluster);
        let node = &cluster[key];
        node.takes_work()
            && want.size.fits_in(node.bins[want.pool].size)
            && cluster.shapes[request.shape].shape.allows(node)
            && !(want.terms.is_reservation() && request.claims.shunned.contains(&key))
    }

    /// What the request would lack on a node, once everything planned has happened.
    fn shortfall(&self, want: Want, node: NodeKey) -> Resource {
        let bin = self.scheduler.cluster[node].bins[want.pool];
        let leaving = self.leaving.get(&(node, want.pool)).copied().unwrap_or_default();
        bin.used - leaving + bin.claimed + want.size - bin.size
    }

    fn lacks_only_vcores(&self, want: Want, node: NodeKey) -> bool {
        self.shortfall(want, node).without_vcores() == Resource::ZERO
    }

    fn has_room(&self, want: Want, node: NodeKey) -> bool {
        self.shortfall(want, node) == Resource::ZERO && self.suits(want, node)
    }

    /// A node that needs no more containers to leave.
    fn node_with_room(&self, want: Want) -> Option<NodeKey> {
        let scheduler = &self.scheduler;
        let free = scheduler.cluster.shapes[scheduler.requests[want.request].shape].nodes.around(0);
        let vacated = self.chosen.iter().map(|&id| scheduler.containers[id].node);
        (vacated.chain(self.surplus.iter().rev().copied()).chain(free.take(1)))
            .find(|&node| self.has_room(want, node))
    }

    /// Takes containers off a node, starting with `first`, until the request fits. Takes none if
    /// it then would not.
    fn clear_node(&mut self, want: Want, node: NodeKey, first: Option<ContainerId>) -> bool {
        let kept = self.chosen.len();
        let needs_more = want.terms.means == Means::Pause && !self.lacks_only_vcores(want, node);
        if needs_more || !self.suits(want, node) {
            return false;
        }
        first.into_iter().for_each(|id| self.take_if_useful(want, node, id));
        if !self.has_room(want, node) {
            for id in self.cheapest_first(want, node) {
                self.take_if_useful(want, node, id);
            }
        }
        let fits = self.has_room(want, node);
        if !fits {
            self.give_back(want, kept);
        }
        fits
    }

    /// A node's containers: the claimant's own, those already told to go, then tasks, each from
    /// the youngest.
    fn cheapest_first(&mut self, want: Want, node: NodeKey) -> Vec<ContainerId> {
        let scheduler = &self.scheduler;
        let mut ids = scheduler.cluster[node].containers.clone();
        ids.sort_by_cached_key(|&id| {
            let warned = scheduler.reclaim.warnings.contains_key(&id);
            let own = scheduler.containers[id].member == Some(want.member);
            Reverse((scheduler.is_ending(id), own, warned, scheduler.answers(id, self.now), id))
        });
        self.steps += 4 * ids.len() as u64;
        ids
    }

    fn take_if_useful(&mut self, want: Want, node: NodeKey, id: ContainerId) {
        let relief = self.shortfall(want, node).zip(self.room_from(id), u64::min);
        if relief != Resource::ZERO && self.may_take(want, id) {
            self.take(want, id);
        }
    }

    fn is_staying(&self, id: ContainerId) -> bool {
        !self.taken.contains(&id) && self.scheduler.containers.contains(id)
    }

    fn may_take(&self, want: Want, id: ContainerId) -> bool {
        self.is_staying(id)
            && self.scheduler.may_take(want, id, self.now)
            && self.has_come(self.scheduler.takeable_from(want, id))
    }

    /// Whether pausing a container would do. Nothing is killed for vcores alone.
    fn would_pause(&self, want: Want, id: ContainerId) -> bool {
        let (scheduler, container) = (&self.scheduler, self.scheduler.containers[id]);
        let spares = || {
            want.terms.kills()
                && scheduler.settings.pause_after.0.is_some()
                && self.lacks_only_vcores(want, container.node)
                && self.limits_allow_pausing(want)
        };
        !container.paused
            && !scheduler.is_ending(id)
            && (want.terms.means == Means::Pause || spares())
    }

    /// What a container would free on its node.
    fn room_from(&self, id: ContainerId) -> Resource {
        let container = &self.scheduler.containers[id];
        match (container.paused, self.pausing.contains(&id)) {
            (true, _) => container.resource.without_vcores(),
            (false, true) => container.resource.only_vcores(),
            (false, false) => container.resource,
        }
    }

    fn take(&mut self, want: Want, id: ContainerId) {
        self.taken.insert(id);
        self.chosen.push(id);
        self.pausing.extend(self.would_pause(want, id).then_some(id));
        let (container, room) = (self.scheduler.containers[id], self.room_from(id));
        *self.leaving.entry((container.node, want.pool)).or_default() += room;
        if let Some(giver) = container.member.filter(|_| !container.paused) {
            self.scheduler.tree.along(giver, |member| member.load -= container.resource);
        }
    }

    /// Undoes all but the first `kept` choices of the plan in hand.
    fn give_back(&mut self, want: Want, kept: usize) {
        for id in self.chosen.split_off(kept) {
            let (container, room) = (self.scheduler.containers[id], self.room_from(id));
            self.taken.remove(&id);
            self.pausing.remove(&id);
            *self.leaving.entry((container.node, want.pool)).or_default() -= room;
            if let Some(giver) = container.member.filter(|_| !container.paused) {
                self.scheduler.tree.along(giver, |member| member.load += container.resource);
            }
        }
    }

    /// Offers `visit` the paused containers that may be killed, which no walk by load would find.
    fn search_paused<T>(
        &mut self,
        want: Want,
        mut visit: impl FnMut(&mut Self, ContainerId) -> Option<T>,
    ) -> Option<T> {
        want.terms.kills().then_some(())?;
        let youngest_first = Vec::from_iter(self.scheduler.paused.keys().rev().copied());
        self.steps += youngest_first.len() as u64;
        youngest_first
            .into_iter()
            .find_map(|id| self.may_take(want, id).then(|| visit(self, id))?)
    }

    /// Offers `visit` the containers that may be taken, until it is content: those of the best
    /// served first, and of each application the youngest. With `within`, only those below it.
    fn search<T>(
        &mut self,
        want: Want,
        within: Option<MemberKey>,
        mut visit: impl FnMut(&mut Self, ContainerId) -> Option<T>,
    ) -> Option<T> {
        let until = self.steps + STEPS_PER_SEARCH;
        if want.terms.rule == Rule::Swap {
            return self.search_app(want, want.member, until, &mut visit);
        }
        let path = self.scheduler.tree.path(want.member).take_while(|&key| Some(key) != within);
        // New work pauses none of its own user's, who may have thousands of applications.
        let tree = &self.scheduler.tree;
        let has_user = tree[want.member].parent().is_some_and(|parent| tree[parent].is_user);
        let spares_own = has_user && want.terms.means == Means::Pause && want.resumes.is_none();
        let sides: Vec<_> = path.skip(spares_own.into()).collect();
        sides.into_iter().rev().find_map(|side| self.search_beside(want, side, until, &mut visit))
    }

    fn search_beside<T>(
        &mut self,
        want: Want,
        side: MemberKey,
        until: u64,
        visit: &mut impl FnMut(&mut Self, ContainerId) -> Option<T>,
    ) -> Option<T> {
        let (tree, forced) = (&self.scheduler.tree, want.terms.rule == Rule::Guarantee);
        if forced && !tree[side].is_below_guarantee() {
            return None;
        }
        let rank = self.scheduler.rank_without(tree.contender(want.member, side), Resource::ZERO);
        let mut donors = Donors::beside(tree, side, Some(rank).filter(|_| !forced));
        let mut misses = 0;
        while misses < MISSES_PER_LEVEL && self.steps < until {
            self.steps += 4;
            let (scheduler, tree) = (&self.scheduler, &self.scheduler.tree);
            let donor = donors.next(tree)?;
            let sibling = tree[donor].parent() == tree[side].parent();
            let contends = sibling && tree[donor].ranking != Ranking::Through;
            let too_poor = match want.terms.rule {
                Rule::Guarantee => sibling && !scheduler.is_past_dead_zone(donor),
                Rule::Starved | Rule::Share => {
                    contends && !rank.beats(scheduler.rank_without(donor, want.size))
                }
                Rule::Turn | Rule::Swap => false,
            };
            if too_poor {
                donors.skip();
                misses += u32::from(!forced);
            } else if let Some(found) = self.search_app(want, donor, until, visit) {
                return Some(found);
            }
        }
        None
    }

    fn search_app<T>(
        &mut self,
        want: Want,
        donor: MemberKey,
        until: u64,
        visit: &mut impl FnMut(&mut Self, ContainerId) -> Option<T>,
    ) -> Option<T> {
        let app =
            self.scheduler.tree[donor].app.filter(|_| self.scheduler.may_take_from(want, donor))?;
        let granted = &self.scheduler.apps[app].granted;
        // The youngest were taken by earlier plans, and need not be passed over again.
        let mut end = self.spent.get(&app).map_or(granted.len(), |&end| end.min(granted.len()));
        while end > 0 && self.chosen.is_empty() && !self.is_staying(granted[end - 1]) {
            end -= 1;
        }
        self.spent.insert(app, end);
        while end > 0 && self.steps < until {
            (end, self.steps) = (end - 1, self.steps + 2);
            let id = self.scheduler.apps[app].granted[end];
            if let Some(found) = self.may_take(want, id).then(|| visit(self, id)).flatten() {
                return Some(found);
            }
        }
        None
    }
}
