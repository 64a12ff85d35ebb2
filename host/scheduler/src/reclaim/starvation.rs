//! Who has waited under half of their share, and since when.

use std::collections::BTreeMap;
use std::time::Duration;

use creel_model::{Resource, Time};
use rustc_hash::FxHashMap;

use crate::Scheduler;
use crate::measure::{Pool, dominant, narrowest};
use crate::tree::{Member, MemberKey, Ranking, Tree};

/// The users are looked at no more often than this.
const PERIOD: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(crate) struct Starvation {
    since: BTreeMap<MemberKey, Time>,
    next_look: Time,
}

impl Starvation {
    pub fn clear(&mut self) {
        self.since.clear();
    }

    /// Forgets a user's member, whose key may be given to another.
    pub fn forget(&mut self, user: MemberKey) {
        self.since.remove(&user);
    }
}

fn is_active(member: &Member) -> bool {
    member.line.wants() || member.used != Resource::ZERO
}

impl Scheduler {
    /// `None` if nothing is ever killed for a user.
    fn starvation_limit(&self) -> Option<Duration> {
        self.settings.kill_for_user_after.0.filter(|_| self.settings.preemption)
    }

    /// Brings the list up to date if it is time to. Returns the steps taken, and when to look again.
    pub(super) fn look_for_starvation(&mut self, now: Time) -> (u64, Option<Time>) {
        let Some(limit) = self.starvation_limit() else { return (0, None) };
        let (mut steps, starvation) = (0, &self.reclaim.starvation);
        let is_due = starvation.next_look <= now;
        if is_due {
            let (users, began) = (self.shares_of_users(), &starvation.since);
            steps = (self.queues.len() + users.len()) as u64;
            let starved = users.into_iter().filter(|&(user, share)| {
                let (user, total) = (&self.tree[user], self.tree.totals[Pool::Ordinary]);
                user.line.wants() && dominant(user.used, total) < share / 2.0
            });
            let since = starved.map(|(user, _)| (user, began.get(&user).copied().unwrap_or(now)));
            self.reclaim.starvation.since = since.collect();
            self.reclaim.starvation.next_look = now + PERIOD;
        }
        let starvation = &self.reclaim.starvation;
        let is_stale = !is_due && self.tree[self.tree.roots[Pool::Ordinary]].line.wants();
        let deadlines = starvation.since.values().map(|&since| since + limit);
        let look = is_stale.then_some(starvation.next_look);
        (steps, deadlines.filter(|&deadline| deadline > now).chain(look).min())
    }

    /// Whether containers may now be killed for one of `users`.
    pub(super) fn has_starved(
        &self,
        mut users: impl Iterator<Item = MemberKey>,
        now: Time,
    ) -> bool {
        let since = &self.reclaim.starvation.since;
        self.starvation_limit().is_some_and(|limit| {
            users.any(|user| since.get(&user).is_some_and(|&since| since + limit <= now))
        })
    }

    pub(super) fn has_anyone_starved(&self, now: Time) -> bool {
        self.has_starved(self.reclaim.starvation.since.keys().copied(), now)
    }

    /// The part of the cluster that each active user is owed even if all others want without end.
    fn shares_of_users(&self) -> Vec<(MemberKey, f64)> {
        let tree = &self.tree;
        let active = self.queues.values().filter(|queue| is_active(&tree[queue.member]));
        let mut weights = FxHashMap::<Option<MemberKey>, f64>::default();
        for queue in active.clone().map(|queue| &tree[queue.member]) {
            if let Ranking::Share { weight, .. } = queue.ranking {
                *weights.entry(queue.parent()).or_default() += weight;
            }
        }
        let users = active.flat_map(|queue| {
            let users = Vec::from_iter(queue.users.seated().filter(|&user| is_active(&tree[user])));
            let each = share_of_queue(tree, queue.member, &weights) / users.len() as f64;
            users.into_iter().map(move |user| (user, each))
        });
        users.collect()
    }
}

/// `weights` has, for each parent, the sum of its active children's.
fn share_of_queue(tree: &Tree, key: MemberKey, weights: &FxHashMap<Option<MemberKey>, f64>) -> f64 {
    let (queue, total) = (&tree[key], tree.totals[Pool::Ordinary]);
    let Some(parent) = queue.parent() else { return 1.0 };
    let Ranking::Share { weight, .. } = queue.ranking else { return dominant(queue.used, total) };
    let all = weights.get(&Some(parent)).copied().unwrap_or(weight);
    let share = share_of_queue(tree, parent, weights) * weight / all;
    queue.limit.map_or(share, |limit| share.min(narrowest(limit, total)))
}
