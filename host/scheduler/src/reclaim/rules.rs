//! Who may be asked to give way to whom. It judges one container at a time, and changes nothing.

use creel_model::{ContainerId, Fate, Resource, Time};

use super::{PATIENCE, Warning};
use crate::apps::Stage;
use crate::containers::Container;
use crate::measure::Pool;
use crate::requests::RequestKey;
use crate::tree::{Fork, MemberKey, Rank, Ranking};
use crate::{Kind, Scheduler};

/// A paused container waits this many turns for one of its own application's before it displaces
/// another application's, which must then find vcores on some other node.
const TURNS_BEFORE_DISPLACING: u32 = 15;

/// The right by which a request claims room.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Rule {
    /// Its queue is below its guarantee.
    Guarantee,
    /// As [`Rule::Share`], for a user who has long been under half of their share.
    Starved,
    /// It would still be first in line if the giver asked for the container again. An exchange
    /// under this rule is never undone by it, so nothing flaps.
    Share,
    /// It holds nothing, and is ahead of the giver in line. The giver first has its turn, unless
    /// the claimant has never run.
    Turn,
    /// Its application gives up some containers for another: small ones for a large one, or a
    /// running one for one that is paused. Those of others that are in the way go too, since their
    /// owners can take as much back from the ones that it keeps.
    Swap,
}

impl Rule {
    /// Whether containers that stay are killed.
    pub fn is_forced(self) -> bool {
        matches!(self, Self::Guarantee | Self::Starved)
    }
}

/// How the room is to come free.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Means {
    /// Only vcores are short, so containers that reach no task boundary are paused.
    Pause,
    /// It counts only on containers that will answer a notice.
    Notice,
    /// It also counts on those that will not.
    Wait,
    /// Masters that have no task are ended, to start again later.
    Evict,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Terms {
    pub rule: Rule,
    pub means: Means,
}

impl Terms {
    /// Whether it waits for containers to end in their own time.
    pub fn is_reservation(self) -> bool {
        self.means == Means::Wait && !self.rule.is_forced()
    }

    /// Whether only a few nodes may be held on these terms, and one by each application.
    pub fn is_rationed(self) -> bool {
        self.is_reservation() || (self.rule == Rule::Swap && self.means != Means::Pause)
    }

    pub fn kills(self) -> bool {
        self.rule.is_forced() && self.means != Means::Pause
    }

    pub fn fate(self) -> Fate {
        match (self.rule, self.means) {
            (_, Means::Pause) => Fate::Pause,
            (Rule::Guarantee, _) => Fate::KillForGuarantee,
            (Rule::Starved, _) | (_, Means::Evict) => Fate::KillForShare,
            (Rule::Share | Rule::Turn | Rule::Swap, _) => Fate::Finish,
        }
    }
}

/// One container that a request wants, and its terms.
#[derive(Clone, Copy)]
pub(super) struct Want {
    pub request: RequestKey,
    pub member: MemberKey,
    pub pool: Pool,
    /// The room that it needs.
    pub size: Resource,
    /// What it will add to its owner's load.
    pub load: Resource,
    /// The paused container that it is for.
    pub resumes: Option<ContainerId>,
    pub terms: Terms,
}

impl Scheduler {
    /// Whether a container is on its way out, whatever is decided now.
    pub(super) fn is_ending(&self, id: ContainerId) -> bool {
        self.owner(&self.containers[id]).is_none_or(|app| self.apps[app].stage == Stage::Ended)
            || self.reclaim.warnings.get(&id) == Some(&Warning::Killed)
    }

    /// Whether a container can be expected back soon after a notice.
    pub(super) fn answers(&self, id: ContainerId, now: Time) -> bool {
        let ignored = |warning: &Warning| match *warning {
            Warning::Asked { at } => at + PATIENCE <= now,
            Warning::Doomed { at } => at + self.grace + PATIENCE <= now,
            Warning::Killed => false,
        };
        let Container { kind, paused, .. } = self.containers[id];
        kind == Kind::Task && !paused && !self.reclaim.warnings.get(&id).is_some_and(ignored)
    }

    /// Whether two applications, known by their members, are of different users or queues.
    pub(super) fn are_rivals(&self, one: MemberKey, other: MemberKey) -> bool {
        let tenant = |member: MemberKey| {
            self.tree[member].app.map(|app| (&self.apps[app].spec.user, &self.apps[app].spec.queue))
        };
        tenant(one) != tenant(other)
    }

    /// Whether any of an application's containers could go by these means.
    pub(super) fn may_take_from(&self, want: Want, giver: MemberKey) -> bool {
        let Some(theirs) = self.tree[giver].app.map(|app| &self.apps[app]) else { return false };
        let are_rivals = || self.are_rivals(want.member, giver);
        match want.terms.means {
            _ if theirs.stage == Stage::Ended => true,
            Means::Evict => {
                are_rivals() && self.tree[theirs.members[Pool::Ordinary]].containers == 0
            }
            // A user's new work never pauses their own, which would only fill the memory.
            Means::Pause => want.resumes.is_some() || are_rivals(),
            Means::Notice | Means::Wait => want.terms.rule != Rule::Starved || are_rivals(),
        }
    }

    pub(super) fn may_take(&self, want: Want, id: ContainerId, now: Time) -> bool {
        let container = self.containers[id];
        if Pool::of(container.kind) != want.pool {
            return false;
        }
        let Some(giver) = container.member.filter(|_| !self.is_ending(id)) else { return true };
        let suits = match want.terms.means {
            _ if container.paused => want.terms.kills(),
            Means::Pause | Means::Evict => true,
            Means::Notice => self.answers(id, now),
            // When a container that is large enough ends, the request has it with no reservation.
            Means::Wait => {
                want.terms.kills()
                    || self.answers(id, now)
                    || !want.size.fits_in(container.resource)
            }
        };
        if !suits || !self.may_take_from(want, giver) {
            return false;
        }
        if giver == want.member {
            let is_smaller = container.resource.fits_in(want.size)
                && container.priority <= self.requests[want.request].need.priority;
            return want.terms.rule == Rule::Swap && (is_smaller || want.resumes.is_some());
        }
        self.tree.fork(want.member, giver).is_some_and(|fork| match want.terms.rule {
            _ if container.paused => self.may_kill_paused(want, &fork, container.resource),
            Rule::Guarantee => self.may_force(want, giver, &fork, container.resource),
            Rule::Swap if want.resumes.is_some() => self.may_displace(want, &fork),
            _ if want.terms.means == Means::Pause && !self.may_pause(want, &fork) => false,
            _ => self.may_ask(want, &fork, container.resource),
        })
    }

    /// The moment from which a container that may be taken has had its turn.
    pub(super) fn takeable_from(&self, want: Want, id: ContainerId) -> Time {
        let (giver, turn) = (self.containers[id], self.settings.turn.0);
        if want.terms.means != Means::Pause || self.is_ending(id) {
            return Time(0);
        }
        let has_run = giver.granted.max(giver.switched) + turn;
        let paused_at = want.resumes.map_or(Time(0), |id| self.containers[id].switched);
        match want.terms.rule {
            Rule::Guarantee | Rule::Starved => Time(0),
            Rule::Share if giver.switched == Time(0) => Time(0),
            Rule::Share => has_run,
            Rule::Swap if giver.member != Some(want.member) => {
                has_run.max(paused_at + turn.saturating_mul(TURNS_BEFORE_DISPLACING))
            }
            Rule::Turn | Rule::Swap => has_run.max(paused_at + turn),
        }
    }

    /// Whether a queue is far enough over its guarantee to lose containers by force.
    pub(super) fn is_past_dead_zone(&self, key: MemberKey) -> bool {
        let member = &self.tree[key];
        member.of_guarantee(member.used) > 1.0 + self.settings.dead_zone.fraction()
    }

    fn may_force(&self, want: Want, giver: MemberKey, fork: &Fork, taken: Resource) -> bool {
        let [ours, theirs] = fork.sides.map(|key| &self.tree[key]);
        // One side must end up where it cannot be made to give the room back.
        let settles = ours.of_guarantee(ours.load + want.load) <= 1.0
            || theirs.of_guarantee(theirs.load - taken) >= 1.0;
        // A guarantee under a queue that has none holds only among its siblings.
        let mut inner = (self.tree.path(giver).take_while(|&key| key != fork.sides[1]))
            .filter(|_| theirs.guarantee.is_some())
            .map(|key| &self.tree[key]);
        ours.is_below_guarantee()
            && self.is_past_dead_zone(fork.sides[1])
            && theirs.of_guarantee(theirs.load) > 1.0
            && settles
            && inner.all(|queue| queue.of_guarantee(queue.load) > 1.0)
    }

    /// A paused container is in no one's load, so its owner is judged as if it ran.
    fn may_kill_paused(&self, want: Want, fork: &Fork, taken: Resource) -> bool {
        let [ours, theirs] = fork.sides.map(|key| &self.tree[key]);
        let giver = &self.tree[fork.contenders[1]];
        let behind = self.tree.rank(giver, giver.load + giver.paused - taken);
        theirs.of_guarantee(theirs.load + theirs.paused) > 1.0
            && match want.terms.rule {
                Rule::Guarantee => ours.is_below_guarantee(),
                _ => behind.is_some_and(|it| {
                    self.rank_without(fork.contenders[0], Resource::ZERO).beats(it)
                }),
            }
    }

    /// New work pauses only those with whom it shares, and not those behind it in a FIFO line. It
    /// has a turn only if its user or queue has nothing, or each waiting program would have one.
    fn may_pause(&self, want: Want, fork: &Fork) -> bool {
        let [claimant, giver] = fork.contenders.map(|key| &self.tree[key]);
        want.resumes.is_some()
            || (matches!(giver.ranking, Ranking::Share { .. })
                && (want.terms.rule != Rule::Turn || claimant.load == Resource::ZERO))
    }

    /// Whether a paused container may take another's place, while its owner runs as much elsewhere.
    fn may_displace(&self, want: Want, fork: &Fork) -> bool {
        let [claimant, giver] = fork.contenders;
        want.size.fits_in(self.tree[claimant].load)
            && self.rank_without(claimant, want.load).beats(self.tree.published(giver).last)
    }

    fn may_ask(&self, want: Want, fork: &Fork, taken: Resource) -> bool {
        let [ours, theirs] = fork.sides.map(|key| &self.tree[key]);
        let respects_guarantee = theirs.of_guarantee(theirs.load - taken) >= 1.0
            || (ours.is_below_guarantee() && theirs.of_guarantee(theirs.load) > 1.0);
        let [claimant, giver] = fork.contenders;
        let behind = match want.terms.rule {
            Rule::Turn => self.tree.published(giver).last,
            _ => self.rank_without(giver, taken),
        };
        let offered = match want.terms.rule {
            Rule::Swap => self.tree[want.member].load.zip(want.size, u64::min),
            _ => Resource::ZERO,
        };
        respects_guarantee && self.rank_without(claimant, offered).beats(behind)
    }

    /// A contender's rank once it has given up `taken`.
    pub(super) fn rank_without(&self, key: MemberKey, taken: Resource) -> Rank {
        let member = &self.tree[key];
        self.tree.rank(member, member.load - taken).unwrap_or(Rank::HIGHEST)
    }
}
