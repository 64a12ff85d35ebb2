//! Who may be asked to give way to whom. It judges one container at a time, and changes nothing.

use creel_model::{ContainerId, Resource, Time};

use super::{PATIENCE, Warning};
use crate::apps::Stage;
use crate::measure::Pool;
use crate::requests::RequestKey;
use crate::tree::{Fork, MemberKey, Rank};
use crate::{Kind, Scheduler};

/// The right by which a request claims room.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Rule {
    /// Its queue is below its guarantee. Only this rule kills.
    Guarantee,
    /// It would still be first in line if the giver asked for the container again. An exchange
    /// under this rule is never undone by it, so nothing flaps.
    Share,
    /// It holds nothing, and is ahead of the giver in line. The giver first has its turn, unless
    /// the claimant has never run.
    Turn,
    /// Its application holds only smaller containers, and gives some of them up for one of this
    /// size. Those of others that are in the way go as under [`Rule::Share`], since their owners
    /// can take as much back from the small ones that it keeps.
    Swap,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Terms {
    pub rule: Rule,
    /// It also counts on containers that will not answer a notice.
    pub patient: bool,
}

impl Terms {
    /// Whether it waits for containers to end in their own time.
    pub fn is_reservation(self) -> bool {
        self.patient && self.rule != Rule::Guarantee
    }

    /// Whether only a few nodes may be held on these terms, and one by each application.
    pub fn is_rationed(self) -> bool {
        self.is_reservation() || self.rule == Rule::Swap
    }
}

/// One container that a request wants, and its terms.
#[derive(Clone, Copy)]
pub(super) struct Want {
    pub request: RequestKey,
    pub member: MemberKey,
    pub pool: Pool,
    pub size: Resource,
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
            Warning::Asked { at } | Warning::Doomed { deadline: at } => at + PATIENCE <= now,
            Warning::Killed => false,
        };
        self.containers[id].kind == Kind::Task
            && !self.reclaim.warnings.get(&id).is_some_and(ignored)
    }

    pub(super) fn may_take(&self, want: Want, id: ContainerId, now: Time) -> bool {
        let container = self.containers[id];
        if Pool::of(container.kind) != want.pool {
            return false;
        }
        let Some(giver) = container.member.filter(|_| !self.is_ending(id)) else { return true };
        // When a container that is large enough ends, the request has it with no reservation.
        let needless = want.terms.is_reservation() && want.size.fits_in(container.resource);
        if !self.answers(id, now) && (!want.terms.patient || needless) {
            return false;
        }
        if giver == want.member {
            return want.terms.rule == Rule::Swap
                && container.resource.fits_in(want.size)
                && container.priority <= self.requests[want.request].need.priority;
        }
        self.tree.fork(want.member, giver).is_some_and(|fork| match want.terms.rule {
            Rule::Guarantee => self.may_force(want, giver, &fork, container.resource),
            Rule::Share | Rule::Turn | Rule::Swap => self.may_ask(want, &fork, container.resource),
        })
    }

    /// Whether a queue is far enough over its guarantee to lose containers by force.
    pub(super) fn is_past_dead_zone(&self, key: MemberKey) -> bool {
        let member = &self.tree[key];
        member.of_guarantee(member.used) > 1.0 + self.settings.dead_zone.fraction()
    }

    fn may_force(&self, want: Want, giver: MemberKey, fork: &Fork, taken: Resource) -> bool {
        let [ours, theirs] = fork.sides.map(|key| &self.tree[key]);
        // One side must end up where it cannot be made to give the room back.
        let settles = ours.of_guarantee(ours.load + want.size) <= 1.0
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

    fn may_ask(&self, want: Want, fork: &Fork, taken: Resource) -> bool {
        let [ours, theirs] = fork.sides.map(|key| &self.tree[key]);
        let respects_guarantee = theirs.of_guarantee(theirs.load - taken) >= 1.0
            || (ours.is_below_guarantee() && theirs.of_guarantee(theirs.load) > 1.0);
        let [claimant, giver] = fork.contenders;
        let behind = match want.terms.rule {
            Rule::Turn => self.tree.published(giver).last,
            Rule::Share | Rule::Guarantee | Rule::Swap => self.rank_without(giver, taken),
        };
        let offered = match want.terms.rule {
            Rule::Swap => self.tree[want.member].load.zip(want.size, u64::min),
            Rule::Guarantee | Rule::Share | Rule::Turn => Resource::ZERO,
        };
        respects_guarantee && self.rank_without(claimant, offered).beats(behind)
    }

    /// A contender's rank once it has given up `taken`.
    pub(super) fn rank_without(&self, key: MemberKey, taken: Resource) -> Rank {
        let member = &self.tree[key];
        self.tree.rank(member, member.load - taken).unwrap_or(Rank::HIGHEST)
    }
}
