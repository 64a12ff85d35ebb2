//! One pass over those who wait, in order, which replaces every claim and sends the notices.
//!
//! Each claim moves load in the tree from the givers to the claimant as if it had been met, so
//! that the next is judged against the outcome. The loads are put back at the end.

use std::cell::Cell;
use std::collections::{BTreeMap, VecDeque};

use creel_model::{ContainerId, Resource, Time};
use rustc_hash::{FxHashMap, FxHashSet};

use super::rules::Want;
use super::{Claim, Means, PATIENCE, Rule, Terms};
use crate::apps::AppKey;
use crate::cluster::{NodeKey, ShapeKey};
use crate::measure::{Pool, Pools};
use crate::requests::RequestKey;
use crate::tree::MemberKey;
use crate::{Decision, Scheduler};

/// A review that has taken this many steps plans for no one further down the line.
pub(super) const STEPS_PER_REVIEW: u64 = 500_000;
/// What it costs to move an application in the tree, in steps.
const STEPS_PER_MOVE: u64 = 16;
/// One node in so many, and always one, may stand part idle for reservations.
const NODES_PER_RESERVATION: usize = 16;
/// How many nodes with room to spare from earlier plans a plan looks at.
const SURPLUS_NODES: usize = 8;

const fn terms(rule: Rule, means: Means) -> Terms {
    Terms { rule, means }
}

/// The terms to try, from the least to the most disruptive.
const FORCED: &[Terms] = &[
    terms(Rule::Guarantee, Means::Pause),
    terms(Rule::Guarantee, Means::Notice),
    terms(Rule::Guarantee, Means::Wait),
    terms(Rule::Starved, Means::Pause),
    terms(Rule::Starved, Means::Wait),
];
const FRIENDLY: &[Terms] = &[
    terms(Rule::Share, Means::Pause),
    terms(Rule::Share, Means::Notice),
    terms(Rule::Turn, Means::Pause),
    terms(Rule::Turn, Means::Notice),
    terms(Rule::Turn, Means::Wait),
    terms(Rule::Share, Means::Wait),
];
const FOR_MASTERS: &[Terms] = &[
    terms(Rule::Share, Means::Evict),
    terms(Rule::Turn, Means::Wait),
    terms(Rule::Share, Means::Wait),
];
const SWAP: Terms = terms(Rule::Swap, Means::Notice);
/// How paused containers take turns with running ones.
const ROTATE: Terms = terms(Rule::Swap, Means::Pause);

pub(super) struct Review<'a> {
    pub scheduler: &'a mut Scheduler,
    pub now: Time,
    pub steps: u64,
    /// The containers that some plan counts on, and their sum on each node.
    pub taken: FxHashSet<ContainerId>,
    pub leaving: FxHashMap<(NodeKey, Pool), Resource>,
    /// Those of them that are to give up only their vcores.
    pub pausing: FxHashSet<ContainerId>,
    /// Those of these whose time has come.
    pub to_pause: Vec<ContainerId>,
    /// Those of the plan in hand.
    pub chosen: Vec<ContainerId>,
    /// For each giver, where the part of its list of containers ends that is worth reading.
    pub spent: FxHashMap<AppKey, usize>,
    /// The latest nodes on which more is leaving than is claimed.
    pub surplus: VecDeque<NodeKey>,
    pub decisions: &'a mut Vec<Decision>,
    /// When the next review is due, if nothing changes.
    due: Cell<Option<Time>>,
    /// Terms that have failed for a shape under a parent, and would take long to fail again.
    in_vain: FxHashSet<(Option<MemberKey>, ShapeKey, Terms)>,
    /// The claims of the last review.
    earlier: BTreeMap<RequestKey, Vec<Claim>>,
    /// Applications whose load has been moved.
    moved: FxHashSet<MemberKey>,
    /// Applications that have a reservation or a swap. Each may have one.
    reserving: Pools<FxHashSet<MemberKey>>,
}

/// Returns the steps that it took.
pub(super) fn review(scheduler: &mut Scheduler, now: Time, decisions: &mut Vec<Decision>) -> u64 {
    let claims = scheduler.drop_all_claims();
    let (looking, next_look) = scheduler.look_for_starvation(now);
    let mut review = Review {
        scheduler,
        now,
        steps: looking + STEPS_PER_MOVE * (1 + claims.len() as u64),
        taken: FxHashSet::default(),
        leaving: FxHashMap::default(),
        pausing: FxHashSet::default(),
        to_pause: Vec::new(),
        chosen: Vec::new(),
        spent: FxHashMap::default(),
        surplus: VecDeque::new(),
        decisions,
        due: Cell::new(next_look),
        in_vain: FxHashSet::default(),
        earlier: BTreeMap::new(),
        moved: FxHashSet::default(),
        reserving: Pools::default(),
    };
    claims.into_iter().for_each(|claim| review.remember(claim));
    if review.is_any_guarantee_unmet() || review.scheduler.has_anyone_starved(now) {
        review.serve_all(Pool::Ordinary, FORCED, STEPS_PER_REVIEW / 2);
    }
    review.renew_standing();
    review.serve_all(Pool::Ordinary, FRIENDLY, STEPS_PER_REVIEW);
    review.serve_all(Pool::Masters, FOR_MASTERS, review.steps + STEPS_PER_REVIEW / 10);
    review.restore_loads();
    review.pause_those_due();
    review.scheduler.reclaim.due = review.due.get();
    review.steps
}

impl Review<'_> {
    /// Keeps an earlier claim to start from, unless it is a reservation that has waited in vain.
    fn remember(&mut self, claim: Claim) {
        let claims = &mut self.scheduler.requests[claim.request].claims;
        let lapsed = |(_, until): &mut (NodeKey, Time)| *until <= self.now;
        if claim.terms.is_reservation() && claims.reservation.take_if(lapsed).is_some() {
            claims.shunned.push(claim.node);
        } else {
            self.earlier.entry(claim.request).or_default().push(claim);
        }
    }

    fn is_any_guarantee_unmet(&mut self) -> bool {
        let Scheduler { queues, tree, .. } = &*self.scheduler;
        self.steps += queues.len() as u64;
        let mut members = queues.values().map(|queue| &tree[queue.member]);
        members.any(|q| q.is_below_guarantee() && q.line.wants())
    }

    /// A turn stands even if the givers have shrunk below the claimant, as they will while a node
    /// drains. Only a guarantee displaces it, or someone ahead in its own queue, or someone who
    /// has had nothing for longer. A swap stands too, or the small requests would refill the node.
    fn renew_standing(&mut self) {
        let mut earlier = std::mem::take(&mut self.earlier);
        earlier.retain(|&request, _| self.scheduler.requests.contains(request));
        for claim in earlier.values().flatten() {
            let want = self.want(claim.request, claim.terms);
            let stands = match claim.terms.rule {
                Rule::Turn => self.may_try(want) && !self.is_outranked(want),
                Rule::Swap => claim.terms == SWAP && self.may_try(want) && self.lacks_size(want),
                Rule::Guarantee | Rule::Starved | Rule::Share => false,
            };
            if stands && !self.shields_from_rival(want, claim) && !self.pause_instead(claim) {
                self.renew(want, claim).into_iter().for_each(|claim| self.commit(want, claim));
            }
        }
        self.earlier = earlier;
    }

    /// Whether a claim is on its own user's containers, while another user is ahead in line.
    fn shields_from_rival(&self, want: Want, claim: &Claim) -> bool {
        let (scheduler, tree) = (&*self.scheduler, &self.scheduler.tree);
        let is_own = |&id: &ContainerId| {
            let giver = scheduler.containers.contains(id).then(|| scheduler.containers[id].member);
            giver.flatten().is_some_and(|giver| !scheduler.are_rivals(want.member, giver))
        };
        let rival = tree.first_app(want.pool).filter(|&app| scheduler.are_rivals(want.member, app));
        let fork = rival.and_then(|rival| tree.fork(rival, want.member));
        let ranks =
            fork.map(|it| it.contenders.map(|key| scheduler.rank_without(key, Resource::ZERO)));
        ranks.is_some_and(|[theirs, ours]| theirs.beats(ours)) && claim.leaving.iter().any(is_own)
    }

    /// Makes a turn that has only been asked for into one that pauses, if it may by now.
    fn pause_instead(&mut self, asked: &Claim) -> bool {
        let want = self.want(asked.request, terms(Rule::Turn, Means::Pause));
        let may = asked.terms.rule == Rule::Turn && asked.terms != want.terms && self.may_try(want);
        let claim = may.then(|| self.plan_again(want, asked)).flatten();
        claim.map(|claim| self.commit(want, claim)).is_some()
    }

    fn is_outranked(&self, want: Want) -> bool {
        let (tree, member) = (&self.scheduler.tree, &self.scheduler.tree[want.member]);
        let sibling = member.parent().and_then(|parent| tree[parent].line.first());
        let first = tree.first_app(want.pool).map(|key| &tree[key]);
        sibling != Some(want.member)
            || first.is_some_and(|app| app.load == Resource::ZERO && app.served < member.served)
    }

    /// Serves whoever is first in line, again and again, and hides those who can get no more.
    fn serve_all(&mut self, pool: Pool, ladder: &[Terms], until: u64) {
        let (mut hidden, mut lists) = (Vec::new(), FxHashMap::default());
        let mut hopeless = FxHashSet::default();
        while let Some(member) = self.scheduler.tree.first_app(pool).filter(|_| self.steps < until)
        {
            self.steps += STEPS_PER_MOVE;
            let list = lists.entry(member).or_insert_with(|| self.requests_in(member, ladder));
            while let Some(&request) = list.front()
                && self.steps < until
                && !self.serve(request, ladder, &mut hopeless)
            {
                list.pop_front();
            }
            if list.is_empty() {
                self.set_hidden(member, true);
                hidden.push(member);
            }
        }
        hidden.into_iter().for_each(|member| self.set_hidden(member, false));
    }

    /// An application forces nothing during a swap, since it would take the freed room itself.
    fn requests_in(&mut self, member: MemberKey, ladder: &[Terms]) -> VecDeque<RequestKey> {
        let scheduler = &self.scheduler;
        let all = scheduler.tree[member].app.into_iter().flat_map(|app| scheduler.requests_of(app));
        let own: VecDeque<_> =
            all.filter(|&key| scheduler.requests[key].member == member).collect();
        self.steps += 2 * own.len() as u64;
        let mut earlier = own.iter().filter_map(|key| self.earlier.get(key)).flatten();
        if ladder == FORCED && earlier.any(|c| c.terms == SWAP) { VecDeque::new() } else { own }
    }

    fn set_hidden(&mut self, member: MemberKey, hidden: bool) {
        self.scheduler.tree[member].hidden = hidden;
        self.scheduler.tree.refresh(member);
    }

    /// Finds one more container for a request. Where that fails for one application it would for
    /// those behind it, so `hopeless` keeps their parent, the shape and whether they hold nothing.
    /// A swap is tried once for each shape, and is kept there under the application itself.
    fn serve(
        &mut self,
        key: RequestKey,
        ladder: &[Terms],
        hopeless: &mut FxHashSet<(Option<MemberKey>, ShapeKey, bool)>,
    ) -> bool {
        let Some(request) = self.scheduler.requests.get(key) else { return false };
        let entitled = ladder.iter().any(|&terms| self.may_try(self.want(key, terms)));
        let is_doomed = request.resumes.is_some_and(|id| self.taken.contains(&id));
        if !entitled || is_doomed || request.claims.nodes.len() as u64 >= request.outstanding {
            return false;
        }
        if self.scheduler.can_grant(key) {
            self.spent.remove(&request.app);
            self.decisions.push(self.scheduler.grant_anywhere(key, self.now));
            return true;
        }
        let member = &self.scheduler.tree[request.member];
        let case = (member.parent(), request.shape, member.load == Resource::ZERO);
        let (swap, resumes) = ((Some(request.member), request.shape, false), request.resumes);
        // A request that is about to accept more nodes disturbs no one yet.
        if request.reach.next().is_some() {
            return false;
        }
        if !hopeless.contains(&case) && self.claim(key, ladder) {
            return true;
        }
        hopeless.insert(case);
        if ladder != FRIENDLY || !hopeless.insert(swap) {
            return false;
        }
        match resumes {
            Some(_) => self.claim(key, &[ROTATE]) && hopeless.remove(&swap),
            None => self.lacks_size(self.want(key, SWAP)) && self.claim(key, &[SWAP]),
        }
    }

    /// Whether the application has no container that is large enough, and none on its way.
    fn lacks_size(&mut self, want: Want) -> bool {
        let Scheduler { apps, requests, containers, .. } = &*self.scheduler;
        let request = &requests[want.request];
        let held = apps[request.app].granted.iter().rev().inspect(|_| self.steps += 1);
        let mut held = held.filter(|&&id| containers.contains(id)).map(|&id| &containers[id]);
        request.claims.nodes.is_empty()
            && !held.any(|it| it.member == Some(want.member) && want.size.fits_in(it.resource))
    }

    fn claim(&mut self, key: RequestKey, ladder: &[Terms]) -> bool {
        let earlier = self.earlier.get_mut(&key).and_then(Vec::pop);
        for &terms in ladder {
            let want = self.want(key, terms);
            if !self.may_try(want) {
                continue;
            }
            let again = earlier.as_ref().and_then(|earlier| self.plan_again(want, earlier));
            let parent = self.scheduler.tree[want.member].parent();
            let case = (parent, self.scheduler.requests[key].shape, terms);
            let afresh = || (!self.in_vain.contains(&case)).then(|| self.plan(want)).flatten();
            if let Some(claim) = again.or_else(afresh) {
                self.commit(want, claim);
                return true;
            }
            if terms.means == Means::Pause && want.resumes.is_none() {
                self.in_vain.insert(case);
            }
        }
        self.earlier.entry(key).or_default().extend(earlier);
        let claims = &mut self.scheduler.requests[key].claims;
        if ladder != FORCED && claims.nodes.is_empty() && !claims.shunned.is_empty() {
            claims.shunned.clear();
            claims.rounds += 1;
        }
        false
    }

    fn want(&self, key: RequestKey, terms: Terms) -> Want {
        let request = &self.scheduler.requests[key];
        let (member, pool) = (request.member, Pool::of(request.kind));
        let (size, resumes) = (request.need.resource, request.resumes);
        let load = resumes.map_or(size, |id| self.scheduler.containers[id].resource);
        Want { request: key, member, pool, size, load, resumes, terms }
    }

    fn may_try(&self, want: Want) -> bool {
        let Scheduler { tree, cluster, settings, .. } = &*self.scheduler;
        let (member, reserving) = (&tree[want.member], &self.reserving[want.pool]);
        let may_reserve = reserving.len() <= cluster.nodes().len() / NODES_PER_RESERVATION
            && !reserving.contains(&want.member);
        let has_right = match want.terms.rule {
            Rule::Guarantee => tree.path(want.member).any(|key| tree[key].is_below_guarantee()),
            Rule::Starved => self.scheduler.has_starved(tree.path(want.member), self.now),
            Rule::Share => true,
            Rule::Swap => member.used != Resource::ZERO || want.resumes.is_some(),
            Rule::Turn => member.used + member.claimed == Resource::ZERO,
        };
        let has_means = match want.terms.means {
            Means::Pause => want.pool == Pool::Ordinary && settings.pause_after.0.is_some(),
            // Only vcores are short for a paused container.
            _ if want.resumes.is_some() => false,
            Means::Evict => settings.preemption,
            Means::Notice | Means::Wait => settings.preemption || !want.terms.kills(),
        };
        has_right && has_means && (may_reserve || !want.terms.is_rationed())
    }

    fn commit(&mut self, want: Want, claim: Claim) {
        self.steps += STEPS_PER_MOVE * (1 + claim.leaving.len() as u64);
        for &id in &claim.leaving {
            self.warn(want, id);
            if let Some(giver) = self.scheduler.containers[id].member {
                self.scheduler.tree.refresh(giver);
                self.moved.insert(giver);
            }
        }
        if claim.leaving.iter().any(|&id| self.scheduler.containers[id].resource != want.size) {
            self.surplus.push_back(claim.node);
            self.surplus.drain(..self.surplus.len().saturating_sub(SURPLUS_NODES));
        }
        self.reserving[want.pool].extend(want.terms.is_rationed().then_some(want.member));
        if want.terms.is_reservation() {
            self.reserve(want, claim.node);
        }
        self.scheduler.tree.along(want.member, |member| member.load += want.load);
        self.moved.insert(want.member);
        // A claim that waits for no one may be possible to meet already.
        self.scheduler.reclaim.stirred.extend(claim.leaving.is_empty().then_some(claim.node));
        self.scheduler.add_claim(claim);
    }

    fn reserve(&mut self, want: Want, node: NodeKey) {
        let claims = &mut self.scheduler.requests[want.request].claims;
        let patience = PATIENCE.saturating_mul(2_u32.saturating_pow(claims.rounds));
        let running =
            claims.reservation.filter(|&(known, until)| known == node && until > self.now);
        let (_, until) = *claims.reservation.insert(running.unwrap_or((node, self.now + patience)));
        self.wake_at(until);
    }

    pub(super) fn wake_at(&self, time: Time) {
        self.due.set(self.due.get().into_iter().chain((time > self.now).then_some(time)).min());
    }

    /// If the time has not come, another review is held when it does.
    pub(super) fn has_come(&self, time: Time) -> bool {
        self.wake_at(time);
        time <= self.now
    }

    fn pause_those_due(&mut self) {
        for id in std::mem::take(&mut self.to_pause) {
            if let Some(app) = self.scheduler.owner(&self.scheduler.containers[id]) {
                self.decisions.push(self.scheduler.switch(app, id, true, self.now));
            }
        }
    }

    fn restore_loads(&mut self) {
        for &key in &self.moved {
            self.scheduler.tree.update(key, |member| member.load = member.used);
        }
    }
}
