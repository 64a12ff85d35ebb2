//! One pass over those who wait, in order, which replaces every claim and sends the notices.
//!
//! Each claim moves load in the tree from the givers to the claimant as if it had been met, so
//! that the next is judged against the outcome. The loads are put back at the end.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use creel_model::{ContainerId, Resource, Time};
use rustc_hash::{FxHashMap, FxHashSet};

use super::notices::{Notifier, ReviewClock};
use super::plan::{Departures, RoomPlanner};
use super::rules::{Goal, are_rivals};
use super::starvation::Starvation;
use super::turns::Turns;
use crate::api::Decision;
use crate::claims::{Means, RoomClaim, Rule, Tactic};
use crate::measure::{Partition, PerPartition};
use crate::nodes::NodeKey;
use crate::placement::ShapeKey;
use crate::tables::Tables;
use crate::tree::{MemberKey, RequestKey};

/// A review that has taken this many steps plans for no one further down the line.
pub(super) const STEPS_PER_REVIEW: u64 = 500_000;
/// Moving an application in the tree costs this many steps.
const STEPS_PER_MOVE: u64 = 16;
/// One node in so many, and always one, may stand part idle for reservations.
const NODES_PER_RESERVATION: usize = 16;
/// A reservation that has not been met in this time moves to another node.
const RESERVATION_TIMEOUT: Duration = Duration::from_secs(60);

// Each list of tactics goes from the least to the most disruptive.
const FORCED: &[Tactic] = &[
    Tactic::new(Rule::Guarantee, Means::Pause),
    Tactic::new(Rule::Guarantee, Means::Notice),
    Tactic::new(Rule::Guarantee, Means::Wait),
    Tactic::new(Rule::Starved, Means::Pause),
    Tactic::new(Rule::Starved, Means::Wait),
];
const UNFORCED: &[Tactic] = &[
    Tactic::new(Rule::Share, Means::Pause),
    Tactic::new(Rule::Share, Means::Notice),
    PAUSE_FOR_TURN,
    TIME_SHARE,
    Tactic::new(Rule::Turn, Means::Notice),
    Tactic::new(Rule::Turn, Means::Wait),
    Tactic::new(Rule::Share, Means::Wait),
];
const FOR_MASTERS: &[Tactic] = &[
    Tactic::new(Rule::Share, Means::Evict),
    Tactic::new(Rule::Turn, Means::Wait),
    Tactic::new(Rule::Share, Means::Wait),
];
const PAUSE_FOR_TURN: Tactic = Tactic::new(Rule::Turn, Means::Pause);
const TIME_SHARE: Tactic = Tactic::new(Rule::TimeShare, Means::Pause);
/// An application gives up small containers for a large one.
const SWAP: Tactic = Tactic::new(Rule::Swap, Means::Notice);
/// An application's paused containers take turns with its running ones.
const ROTATE: Tactic = Tactic::new(Rule::Swap, Means::Pause);

pub(super) struct ReviewOutcome {
    pub steps: u64,
    /// When the next review is due, if nothing changes.
    pub next_due: Option<Time>,
}

/// The attempts that have failed in one pass, and would fail again.
#[derive(Default)]
struct Failures {
    /// Where a claim fails for one application, it would for those behind it. So this has their
    /// parent, the shape, and whether they hold nothing.
    claims: FxHashSet<(Option<MemberKey>, ShapeKey, bool)>,
    /// An application tries a swap once for each shape.
    swaps: FxHashSet<(MemberKey, ShapeKey)>,
}

struct Review<'a> {
    tables: &'a mut Tables,
    starvation: &'a Starvation,
    turns: &'a mut Turns,
    decisions: &'a mut Vec<Decision>,
    clock: ReviewClock,
    steps: u64,
    departures: Departures,
    /// The claims of the last review.
    earlier: BTreeMap<RequestKey, Vec<RoomClaim>>,
    /// The tactics of pausing that have failed for a shape under a parent. They are slow to fail.
    failed_pauses: FxHashSet<(Option<MemberKey>, ShapeKey, Tactic)>,
    /// The applications whose load has been changed.
    moved: FxHashSet<MemberKey>,
    /// The applications that have a reservation or a swap. Each may have one.
    reserving: PerPartition<FxHashSet<MemberKey>>,
    /// The containers that are paused when the review ends.
    to_pause: Vec<ContainerId>,
}

pub(super) fn run(
    tables: &mut Tables,
    starvation: &mut Starvation,
    turns: &mut Turns,
    now: Time,
    decisions: &mut Vec<Decision>,
) -> ReviewOutcome {
    let clock = ReviewClock::new(now);
    let claims = tables.drop_all_claims();
    let steps = starvation.update(tables, &clock)
        + turns.update(&tables.tree, now)
        + STEPS_PER_MOVE * (1 + claims.len() as u64);
    let mut review = Review {
        tables,
        starvation,
        turns,
        decisions,
        clock,
        steps,
        departures: Departures::default(),
        earlier: BTreeMap::new(),
        failed_pauses: FxHashSet::default(),
        moved: FxHashSet::default(),
        reserving: PerPartition::default(),
        to_pause: Vec::new(),
    };
    claims.into_iter().for_each(|claim| review.remember(claim));
    if review.is_any_guarantee_unmet() || review.starvation.has_anyone_starved(now) {
        review.serve_all(Partition::Ordinary, FORCED, STEPS_PER_REVIEW / 2);
    }
    review.renew_lasting_claims();
    review.serve_all(Partition::Ordinary, UNFORCED, STEPS_PER_REVIEW);
    review.serve_all(Partition::Masters, FOR_MASTERS, review.steps + STEPS_PER_REVIEW / 10);
    review.finish()
}

impl Review<'_> {
    fn planner(&mut self, goal: Goal) -> RoomPlanner<'_> {
        self.tables.tree.sort_donors();
        RoomPlanner {
            tables: self.tables,
            departures: &mut self.departures,
            turns: self.turns,
            clock: &self.clock,
            steps: &mut self.steps,
            goal,
            chosen: Vec::new(),
        }
    }

    fn goal(&self, request: RequestKey, tactic: Tactic) -> Goal {
        Goal::new(self.tables, request, tactic)
    }

    /// Keeps an earlier claim to start from, unless it is a reservation that has lapsed.
    fn remember(&mut self, claim: RoomClaim) {
        let history = self.tables.requests.reservations_mut(claim.request);
        let has_lapsed = |(_, until): &mut (NodeKey, Time)| *until <= self.clock.now;
        if claim.tactic.is_reservation() && history.current.take_if(has_lapsed).is_some() {
            history.tried.push(claim.node);
        } else {
            self.earlier.entry(claim.request).or_default().push(claim);
        }
    }

    fn is_any_guarantee_unmet(&mut self) -> bool {
        let Tables { queues, tree, .. } = &*self.tables;
        self.steps += queues.iter().len() as u64;
        let mut members = queues.iter().map(|(_, queue)| &tree[queue.member]);
        members.any(|queue| queue.is_below_guarantee() && queue.wants())
    }

    /// A claim for a turn lasts even if the givers have shrunk below the claimant, as they will
    /// while a node drains. Only a guarantee displaces it, or someone ahead in its own queue, or
    /// someone who has had nothing for longer. A swap lasts too, or the application's small
    /// requests would refill the node.
    fn renew_lasting_claims(&mut self) {
        let mut earlier = std::mem::take(&mut self.earlier);
        earlier.retain(|&request, _| self.tables.requests.get(request).is_some());
        for claim in earlier.values().flatten() {
            let goal = self.goal(claim.request, claim.tactic);
            let lasts = match claim.tactic.rule {
                Rule::Turn => self.may_try(goal) && !self.is_outranked(goal),
                Rule::Swap => claim.tactic == SWAP && self.may_try(goal) && self.lacks_size(goal),
                Rule::Guarantee | Rule::Starved | Rule::Share | Rule::TimeShare => false,
            };
            if lasts
                && !self.shields_from_rival(goal, claim)
                && !self.pause_instead(claim)
                && let Some(claim) = self.planner(goal).renew(claim)
            {
                self.commit(goal, claim);
            }
        }
        self.earlier = earlier;
    }

    /// Whether a claim is on its own user's containers, while another user is ahead in line.
    fn shields_from_rival(&self, goal: Goal, claim: &RoomClaim) -> bool {
        let Tables { tree, containers, .. } = &*self.tables;
        let is_rival = |&app: &MemberKey| are_rivals(self.tables, goal.member, app);
        let rival = tree.first_app(goal.partition).filter(is_rival);
        let rival_is_ahead = rival.and_then(|it| tree.fork(it, goal.member)).is_some_and(|fork| {
            let [theirs, ours] = fork.contenders.map(|key| tree.rank_without(key, Resource::ZERO));
            theirs.beats(ours)
        });
        let mut givers = claim.leaving.iter().filter_map(|&id| containers.get(id)?.member);
        rival_is_ahead && givers.any(|giver| !is_rival(&giver))
    }

    /// Makes a claim for a turn that only asks into one that pauses, if it may by now.
    fn pause_instead(&mut self, asked: &RoomClaim) -> bool {
        if asked.tactic.rule != Rule::Turn || asked.tactic == PAUSE_FOR_TURN {
            return false;
        }
        [PAUSE_FOR_TURN, TIME_SHARE].into_iter().any(|tactic| {
            let goal = self.goal(asked.request, tactic);
            let claim = self.may_try(goal).then(|| self.planner(goal).plan_again(asked));
            claim.flatten().map(|claim| self.commit(goal, claim)).is_some()
        })
    }

    fn is_outranked(&self, goal: Goal) -> bool {
        let tree = &self.tables.tree;
        let member = &tree[goal.member];
        let first_sibling = member.parent().and_then(|parent| tree[parent].first_child());
        let first = tree.first_app(goal.partition).map(|key| &tree[key]);
        first_sibling != Some(goal.member)
            || first
                .is_some_and(|it| it.load == Resource::ZERO && it.last_served < member.last_served)
    }

    /// Serves whoever is first in line, again and again, and hides those who can get no more.
    fn serve_all(&mut self, partition: Partition, tactics: &[Tactic], until: u64) {
        let mut hidden = Vec::new();
        let mut unserved = FxHashMap::default();
        let mut failures = Failures::default();
        while self.steps < until
            && let Some(app) = self.tables.tree.first_app(partition)
        {
            self.steps += STEPS_PER_MOVE;
            let requests = unserved.entry(app).or_insert_with(|| self.requests_of(app, tactics));
            while let Some(&request) = requests.front()
                && self.steps < until
                && !self.serve(request, tactics, &mut failures)
            {
                requests.pop_front();
            }
            if requests.is_empty() {
                self.tables.tree.change(app, |member| member.hidden = true);
                hidden.push(app);
            }
        }
        for app in hidden {
            self.tables.tree.change(app, |member| member.hidden = false);
        }
    }

    /// An application forces nothing during a swap, since it would take the freed room itself.
    fn requests_of(&mut self, app: MemberKey, tactics: &[Tactic]) -> VecDeque<RequestKey> {
        let requests = VecDeque::from_iter(self.tables.tree[app].requests().map(|(_, key)| key));
        self.steps += 2 * requests.len() as u64;
        let mut earlier = requests.iter().filter_map(|key| self.earlier.get(key)).flatten();
        let abstains = tactics == FORCED && earlier.any(|claim| claim.tactic == SWAP);
        if abstains { VecDeque::new() } else { requests }
    }

    /// Tries to find one more container for a request, and says whether it did.
    fn serve(&mut self, key: RequestKey, tactics: &[Tactic], failures: &mut Failures) -> bool {
        // The request is gone if this review has granted all of it.
        let Some(request) = self.tables.requests.get(key) else { return false };
        let is_entitled = tactics.iter().any(|&tactic| self.may_try(self.goal(key, tactic)));
        let is_to_be_killed = request.resumes.is_some_and(|id| self.departures.is_taken(id));
        let is_covered = self.tables.claims.count(key) as u64 >= request.outstanding;
        if !is_entitled || is_to_be_killed || is_covered {
            return false;
        }
        let lookups_before = self.tables.requests.shapes().lookups();
        let has_room = self.tables.has_room(key);
        self.steps += self.tables.requests.shapes().lookups() - lookups_before;
        if has_room && self.tables.limit_in_the_way(key).is_none() {
            self.departures.note_grant(request.member);
            self.decisions.push(self.tables.grant_anywhere(key, self.clock.now));
            return true;
        }
        // A request that is about to accept more nodes disturbs no one yet.
        if request.level.next().is_some() {
            return false;
        }
        let member = &self.tables.tree[request.member];
        let case = (member.parent(), request.shape, member.load == Resource::ZERO);
        let swap = (request.member, request.shape);
        let resumes = request.resumes.is_some();
        if !failures.claims.contains(&case) && self.claim(key, tactics) {
            return true;
        }
        failures.claims.insert(case);
        if tactics != UNFORCED || !failures.swaps.insert(swap) {
            return false;
        }
        match resumes {
            true => self.claim(key, &[ROTATE]) && failures.swaps.remove(&swap),
            false => self.lacks_size(self.goal(key, SWAP)) && self.claim(key, &[SWAP]),
        }
    }

    /// Whether the application has no container that is large enough, and none on its way.
    fn lacks_size(&mut self, goal: Goal) -> bool {
        let tables = &*self.tables;
        let held = tables.app_of(goal.member).containers.iter().rev().inspect(|_| self.steps += 1);
        let mut held = held.map(|&id| &tables.containers[id]);
        tables.claims.count(goal.request) == 0
            && !held.any(|it| it.member == Some(goal.member) && goal.size.fits_in(it.resource))
    }

    /// Makes one claim for a request, by the first of `tactics` that succeeds.
    fn claim(&mut self, key: RequestKey, tactics: &[Tactic]) -> bool {
        let earlier = self.earlier.get_mut(&key).and_then(Vec::pop);
        for &tactic in tactics {
            let goal = self.goal(key, tactic);
            if !self.may_try(goal) {
                continue;
            }
            let parent = self.tables.tree[goal.member].parent();
            let case = (parent, self.tables.requests[key].shape, tactic);
            let mut claim = earlier.as_ref().and_then(|it| self.planner(goal).plan_again(it));
            if claim.is_none() && !self.failed_pauses.contains(&case) {
                claim = self.planner(goal).plan();
            }
            if let Some(claim) = claim {
                self.commit(goal, claim);
                return true;
            }
            if tactic.means == Means::Pause && goal.resumes.is_none() {
                self.failed_pauses.insert(case);
            }
        }
        self.earlier.entry(key).or_default().extend(earlier);
        let history = self.tables.requests.reservations_mut(key);
        if tactics != FORCED && self.tables.claims.count(key) == 0 && !history.tried.is_empty() {
            history.tried.clear();
            history.rounds += 1;
        }
        false
    }

    /// Whether the claimant may use the goal's tactic at all, whoever would give way.
    fn may_try(&self, goal: Goal) -> bool {
        let Tables { tree, nodes, settings, .. } = &*self.tables;
        let member = &tree[goal.member];
        let reserving = &self.reserving[goal.partition];
        let may_reserve = || {
            reserving.len() <= nodes.iter().len() / NODES_PER_RESERVATION
                && !reserving.contains(&goal.member)
        };
        let mut path = tree.path(goal.member);
        let has_right = match goal.tactic.rule {
            Rule::Guarantee => path.any(|key| tree[key].is_below_guarantee()),
            Rule::Starved => path.any(|key| self.starvation.has_starved(key, self.clock.now)),
            Rule::Share | Rule::TimeShare => true,
            Rule::Swap => member.used != Resource::ZERO || goal.resumes.is_some(),
            Rule::Turn => member.used + member.claimed == Resource::ZERO,
        };
        let has_means = match goal.tactic.means {
            Means::Pause => {
                goal.partition == Partition::Ordinary && settings.pause_after.0.is_some()
            }
            // Only vcores are short for a paused container.
            _ if goal.resumes.is_some() => false,
            Means::Evict => settings.preemption,
            Means::Notice | Means::Wait => settings.preemption || !goal.tactic.kills(),
        };
        has_right && has_means && (!goal.tactic.is_rationed() || may_reserve())
    }

    /// Tells a claim's containers, moves their load to the claimant, and keeps the room back.
    fn commit(&mut self, goal: Goal, claim: RoomClaim) {
        self.steps += STEPS_PER_MOVE * (1 + claim.leaving.len() as u64);
        for &id in &claim.leaving {
            self.notify(goal, id);
            if let Some(giver) = self.tables.containers[id].member {
                self.tables.tree.rerank(giver);
                self.moved.insert(giver);
            }
        }
        if goal.tactic.is_rationed() {
            self.reserving[goal.partition].insert(goal.member);
        }
        if goal.tactic.is_reservation() {
            self.time_reservation(goal.request, claim.node);
        }
        let Tables { tree, nodes, containers, claims, settings, .. } = self.tables;
        if let Some(member) = claim.turn_of {
            self.turns.protect(member, self.clock.now, settings);
        }
        tree.change_path(goal.member, |member| member.load += goal.load);
        self.moved.insert(goal.member);
        claims.add(tree, nodes, containers, claim);
    }

    fn notify(&mut self, goal: Goal, id: ContainerId) {
        if self.tables.is_ending(&self.tables.containers[id]) {
            return;
        }
        let mut notifier =
            Notifier { tables: self.tables, clock: &self.clock, decisions: self.decisions, id };
        if !self.departures.is_pausing(id) {
            notifier.ask_to_leave(goal);
        } else if notifier.ask_before_pausing() {
            self.to_pause.push(id);
        }
    }

    /// Starts the timeout of a reservation, unless one is running for the same node.
    fn time_reservation(&mut self, request: RequestKey, node: NodeKey) {
        let now = self.clock.now;
        let history = self.tables.requests.reservations_mut(request);
        let timeout = RESERVATION_TIMEOUT.saturating_mul(2_u32.saturating_pow(history.rounds));
        let running = history.current.filter(|&(known, until)| known == node && until > now);
        let (_, until) = *history.current.insert(running.unwrap_or((node, now + timeout)));
        self.clock.wake_at(until);
    }

    /// Puts the loads back, and pauses the containers whose time is up.
    fn finish(self) -> ReviewOutcome {
        for &app in &self.moved {
            self.tables.tree.change_path(app, |member| member.load = member.used);
        }
        for container in self.to_pause {
            self.tables.pause(container, self.clock.now);
            let app = self.tables.containers[container].app;
            self.decisions.push(Decision::Pause { app, container, paused: true });
        }
        ReviewOutcome { steps: self.steps, next_due: self.clock.next_due() }
    }
}
