//! Who may be asked to give way to whom. It judges one container at a time, and changes nothing.

use std::time::Duration;

use creel_model::{ContainerId, Resource, Time};

use super::turns::Turns;
use crate::api::ContainerKind;
use crate::apps::AppStage;
use crate::claims::{Means, Rule, Tactic};
use crate::containers::{ContainerEntry, NoticeState};
use crate::measure::Partition;
use crate::tables::Tables;
use crate::tree::{Fork, MemberKey, Ranking, RequestKey, ShareTree};

/// A container that has not answered a notice in this time is no longer counted on to.
pub(super) const NOTICE_TIMEOUT: Duration = Duration::from_secs(60);
/// When a paused container's owner has its share on other nodes, the container waits this many
/// turns before it displaces another application's, which must then find vcores elsewhere.
const TURNS_BEFORE_DISPLACING: u32 = 15;
/// Two sides share by turns when one has less than this part of what they hold together. It is
/// nine tenths of an even share.
const LEAST_PART_OF_PAIR: f64 = 0.45;

/// One container that a request wants, and the tactic by which it tries to get it.
#[derive(Clone, Copy)]
pub(super) struct Goal {
    pub request: RequestKey,
    /// The member of the request's application.
    pub member: MemberKey,
    pub partition: Partition,
    /// The room that the container needs.
    pub size: Resource,
    /// What the container will add to its owner's load. For a paused one, this is more than `size`.
    pub load: Resource,
    /// The paused container that the request is for.
    pub resumes: Option<ContainerId>,
    pub tactic: Tactic,
}

impl Goal {
    pub fn new(tables: &Tables, key: RequestKey, tactic: Tactic) -> Self {
        let request = &tables.requests[key];
        let size = request.need.resource;
        Self {
            request: key,
            member: request.member,
            partition: Partition::of(request.kind),
            size,
            load: request.resumes.map_or(size, |id| tables.containers[id].resource),
            resumes: request.resumes,
            tactic,
        }
    }
}

/// Whether a container can be expected back soon after a notice.
pub(super) fn answers_notices(tables: &Tables, container: &ContainerEntry, now: Time) -> bool {
    let has_ignored_one = match container.notice {
        Some(NoticeState::Asked { at }) => at + NOTICE_TIMEOUT <= now,
        Some(NoticeState::Warned { at }) => at + tables.grace + NOTICE_TIMEOUT <= now,
        Some(NoticeState::Killed) | None => false,
    };
    container.kind == ContainerKind::Task && !container.paused && !has_ignored_one
}

/// Whether two applications, known by their members, are of different users or queues.
pub(super) fn are_rivals(tables: &Tables, one: MemberKey, other: MemberKey) -> bool {
    let [one, other] = [one, other].map(|member| &tables.app_of(member).spec);
    one.user != other.user || one.queue != other.queue
}

/// Whether the goal's means could apply to any container of the application `giver`.
pub(super) fn may_take_from(tables: &Tables, goal: Goal, giver: MemberKey) -> bool {
    let theirs = tables.app_of(giver);
    let are_rivals = || are_rivals(tables, goal.member, giver);
    match goal.tactic.means {
        _ if theirs.stage == AppStage::Ended => true,
        _ if goal.tactic.rule == Rule::TimeShare => are_rivals(),
        Means::Evict => are_rivals() && theirs.containers.len() == theirs.masters,
        // A user's new work never pauses their own, which would only fill the memory.
        Means::Pause => goal.resumes.is_some() || are_rivals(),
        Means::Notice | Means::Wait => goal.tactic.rule != Rule::Starved || are_rivals(),
    }
}

/// Whether a container may be taken for the goal, now or at [`takeable_from`].
pub(super) fn may_take(tables: &Tables, goal: Goal, container: &ContainerEntry, now: Time) -> bool {
    if Partition::of(container.kind) != goal.partition {
        return false;
    }
    let Some(giver) = container.member.filter(|_| !tables.is_ending(container)) else {
        return true;
    };
    let taken = container.resource;
    let suits_means = match goal.tactic.means {
        _ if container.paused => goal.tactic.kills(),
        Means::Pause | Means::Evict => true,
        Means::Notice => answers_notices(tables, container, now),
        // When a container that is large enough ends, the request has it with no reservation.
        Means::Wait => {
            goal.tactic.kills()
                || answers_notices(tables, container, now)
                || !goal.size.fits_in(taken)
        }
    };
    if !suits_means || !may_take_from(tables, goal, giver) {
        return false;
    }
    if giver == goal.member {
        let is_lesser = taken.fits_in(goal.size)
            && container.priority <= tables.requests[goal.request].need.priority;
        return goal.tactic.rule == Rule::Swap && (is_lesser || goal.resumes.is_some());
    }
    let tree = &tables.tree;
    tree.fork(goal.member, giver).is_some_and(|fork| match goal.tactic.rule {
        _ if container.paused => may_kill_paused(tree, goal, &fork, taken),
        Rule::Guarantee => may_force(tables, goal, giver, &fork, taken),
        Rule::Swap if goal.resumes.is_some() => may_displace(tree, goal, &fork),
        Rule::TimeShare => shares_time(tree, goal, &fork) && respects_guarantee(tree, &fork, taken),
        _ if goal.tactic.means == Means::Pause && !may_pause(tree, goal, &fork) => false,
        _ => may_ask(tree, goal, &fork, taken),
    })
}

/// The moment from which a container that may be taken, and its owner, have had their turn.
pub(super) fn takeable_from(
    tables: &Tables,
    turns: &Turns,
    goal: Goal,
    container: &ContainerEntry,
) -> Time {
    if goal.tactic.rule.is_forced() || tables.is_ending(container) {
        return Time(0);
    }
    let fork = || tables.tree.fork(goal.member, container.member?);
    let protection = turns.is_anyone_protected().then(fork).flatten();
    let owner_has_run = protection.map_or(Time(0), |it| turns.protected_until(it.contenders[1]));
    if goal.tactic.means != Means::Pause {
        return owner_has_run;
    }
    let turn = tables.settings.turn.0;
    let has_run = container.granted_at.max(container.switched_at) + turn;
    let paused_at = goal.resumes.map_or(Time(0), |id| tables.containers[id].switched_at);
    owner_has_run.max(match goal.tactic.rule {
        Rule::Guarantee | Rule::Starved => Time(0),
        Rule::Share if container.switched_at == Time(0) => Time(0),
        Rule::Share => has_run,
        Rule::TimeShare => {
            let fork = fork().expect("two sides share time");
            let ratio = lead_ratio(&tables.tree, &fork, container.resource);
            has_run.max(turns.next_turn(fork.contenders[0], ratio, &tables.settings))
        }
        Rule::Swap if container.member != Some(goal.member) => {
            has_run.max(paused_at + turn.saturating_mul(TURNS_BEFORE_DISPLACING))
        }
        Rule::Turn | Rule::Swap => has_run.max(paused_at + turn),
    })
}

/// Whether a queue is far enough over its guarantee to lose containers by force.
pub(super) fn is_past_dead_zone(tables: &Tables, key: MemberKey) -> bool {
    let member = &tables.tree[key];
    member.of_guarantee(member.used) > 1.0 + tables.settings.dead_zone.fraction()
}

fn may_force(tables: &Tables, goal: Goal, giver: MemberKey, fork: &Fork, taken: Resource) -> bool {
    let tree = &tables.tree;
    let [ours, theirs] = fork.sides.map(|key| &tree[key]);
    // One side must end up where it cannot be made to give the room back.
    let settles = ours.of_guarantee(ours.load + goal.load) <= 1.0
        || theirs.of_guarantee(theirs.load - taken) >= 1.0;
    // A guarantee under a queue that has none holds only among its siblings.
    let mut inner = (tree.path(giver).take_while(|&key| key != fork.sides[1]))
        .filter(|_| theirs.guarantee.is_some())
        .map(|key| &tree[key]);
    ours.is_below_guarantee()
        && is_past_dead_zone(tables, fork.sides[1])
        && theirs.of_guarantee(theirs.load) > 1.0
        && settles
        && inner.all(|queue| queue.of_guarantee(queue.load) > 1.0)
}

/// A paused container is in no one's load, so its owner is judged as if it ran.
fn may_kill_paused(tree: &ShareTree, goal: Goal, fork: &Fork, taken: Resource) -> bool {
    let [ours, theirs] = fork.sides.map(|key| &tree[key]);
    let giver = &tree[fork.contenders[1]];
    let giver_rank = tree.rank(giver, giver.load + giver.paused - taken);
    let claimant_rank = tree.rank_without(fork.contenders[0], Resource::ZERO);
    theirs.of_guarantee(theirs.load + theirs.paused) > 1.0
        && match goal.tactic.rule {
            Rule::Guarantee => ours.is_below_guarantee(),
            _ => giver_rank.is_some_and(|rank| claimant_rank.beats(rank)),
        }
}

/// Whether a rule other than [`Rule::TimeShare`] may pause one of the giver's containers.
fn may_pause(tree: &ShareTree, goal: Goal, fork: &Fork) -> bool {
    let [claimant, giver] = fork.contenders;
    let for_turn = goal.tactic.rule == Rule::Turn;
    if goal.resumes.is_some() {
        // Where the two sides share time, that rule alone says when their turns come.
        return !(for_turn && shares_time(tree, goal, fork));
    }
    // New work pauses only those with whom it shares, and not those behind it in a FIFO line. It
    // has a turn only if its user or queue has nothing, or else each waiting program would have
    // one.
    matches!(tree[giver].ranking, Ranking::Share { .. })
        && (!for_turn || tree[claimant].load == Resource::ZERO)
}

fn shares_time(tree: &ShareTree, goal: Goal, fork: &Fork) -> bool {
    let [claimant, giver] = fork.contenders;
    may_time_share(tree, goal, claimant) && is_far_behind(tree, claimant, giver)
}

/// Whether a paused container may take another's place, while its owner runs as much elsewhere.
fn may_displace(tree: &ShareTree, goal: Goal, fork: &Fork) -> bool {
    let [claimant, giver] = fork.contenders;
    goal.size.fits_in(tree[claimant].load)
        && tree.rank_without(claimant, goal.load).beats(tree[giver].holding_rank())
}

/// Whether the giver's queue keeps its guarantee, or yields only its excess to another's.
fn respects_guarantee(tree: &ShareTree, fork: &Fork, taken: Resource) -> bool {
    let [ours, theirs] = fork.sides.map(|key| &tree[key]);
    theirs.of_guarantee(theirs.load - taken) >= 1.0
        || (ours.is_below_guarantee() && theirs.of_guarantee(theirs.load) > 1.0)
}

fn may_ask(tree: &ShareTree, goal: Goal, fork: &Fork, taken: Resource) -> bool {
    let [claimant, giver] = fork.contenders;
    let giver_rank = match goal.tactic.rule {
        Rule::Turn => tree[giver].holding_rank(),
        _ => tree.rank_without(giver, taken),
    };
    let offered = match goal.tactic.rule {
        Rule::Swap => tree[goal.member].load.zip(goal.size, u64::min),
        _ => Resource::ZERO,
    };
    respects_guarantee(tree, fork, taken) && tree.rank_without(claimant, offered).beats(giver_rank)
}

/// Whether a user or queue may ask for a turn under [`Rule::TimeShare`]. One that holds nothing
/// has [`Rule::Turn`] instead. One that has paused containers spends its turns on those, or else
/// each turn could leave one more of them holding memory.
pub(super) fn may_time_share(tree: &ShareTree, goal: Goal, claimant: MemberKey) -> bool {
    let claimant = &tree[claimant];
    matches!(claimant.ranking, Ranking::Share { .. })
        && claimant.used != Resource::ZERO
        && (goal.resumes.is_some() || claimant.paused_containers == 0)
}

/// Whether `claimant` has too little of what it and `giver` hold together, both as things stand
/// and after the exchanges that are planned.
pub(super) fn is_far_behind(tree: &ShareTree, claimant: MemberKey, giver: MemberKey) -> bool {
    let [ours, theirs] = [claimant, giver].map(|key| &tree[key]);
    let has_too_little = |our_use, their_use| {
        let shares = tree.share(ours, our_use).zip(tree.share(theirs, their_use));
        shares.is_some_and(|(ours, theirs)| ours < LEAST_PART_OF_PAIR * (ours + theirs))
    };
    tree.rank_without(claimant, Resource::ZERO).beats(tree.rank_without(giver, Resource::ZERO))
        && has_too_little(ours.used, theirs.used)
        && has_too_little(ours.load, theirs.load)
}

/// The claimant's lead if it had the room of `taken`, divided by the giver's lead as things stand.
fn lead_ratio(tree: &ShareTree, fork: &Fork, taken: Resource) -> f64 {
    let [ours, theirs] = fork.contenders.map(|key| &tree[key]);
    let share = |member, load| tree.share(member, load).expect("both sides are ranked by share");
    let our_lead = share(ours, ours.load + taken) - share(theirs, theirs.load - taken);
    our_lead / (share(theirs, theirs.load) - share(ours, ours.load))
}
