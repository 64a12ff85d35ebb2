//! Which users have waited under half of their share, and since when.

use std::collections::BTreeMap;
use std::time::Duration;

use creel_model::{Resource, Time};
use rustc_hash::FxHashMap;

use super::notices::ReviewClock;
use crate::measure::{Partition, dominant, narrowest};
use crate::queues::QueueTable;
use crate::tables::Tables;
use crate::tree::{MemberKey, Ranking, ShareTree, TreeMember};

/// The users' shares are worked out no more often than this.
const CHECK_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(super) struct Starvation {
    /// When each user who is under half of their share fell below it.
    since: BTreeMap<MemberKey, Time>,
    next_check: Time,
    /// How long a user waits before containers are killed for them, if they ever are.
    limit: Option<Duration>,
}

impl Starvation {
    pub fn clear(&mut self) {
        self.since.clear();
    }

    pub fn forget(&mut self, user: MemberKey) {
        self.since.remove(&user);
    }

    /// Brings the list up to date if it is time to, and returns the steps that this took.
    pub fn update(&mut self, tables: &Tables, clock: &ReviewClock) -> u64 {
        let Tables { settings, tree, queues, .. } = tables;
        self.limit = settings.kill_for_user_after.0.filter(|_| settings.preemption);
        let Some(limit) = self.limit else { return 0 };
        let mut steps = 0;
        if self.next_check <= clock.now {
            let users = shares_of_users(tree, queues);
            steps = (queues.iter().len() + users.len()) as u64;
            let total = tree.total(Partition::Ordinary);
            let starving = users.into_iter().filter(|&(user, share)| {
                tree[user].wants() && dominant(tree[user].used, total) < share / 2.0
            });
            let since = |user| self.since.get(&user).copied().unwrap_or(clock.now);
            self.since = starving.map(|(user, _)| (user, since(user))).collect();
            self.next_check = clock.now + CHECK_INTERVAL;
        } else if tree[tree.root(Partition::Ordinary)].wants() {
            clock.wake_at(self.next_check);
        }
        self.since.values().for_each(|&since| clock.wake_at(since + limit));
        steps
    }

    /// Whether containers may be killed for this member by now.
    pub fn has_starved(&self, member: MemberKey, now: Time) -> bool {
        self.since.get(&member).zip(self.limit).is_some_and(|(&since, limit)| since + limit <= now)
    }

    pub fn has_anyone_starved(&self, now: Time) -> bool {
        self.since.keys().any(|&user| self.has_starved(user, now))
    }
}

fn is_active(member: &TreeMember) -> bool {
    member.wants() || member.used != Resource::ZERO
}

/// The part of the cluster that each active user is owed even if all others want without end.
fn shares_of_users(tree: &ShareTree, queues: &QueueTable) -> Vec<(MemberKey, f64)> {
    let active = queues.iter().map(|(_, queue)| queue).filter(|it| is_active(&tree[it.member]));
    let mut weights = FxHashMap::<Option<MemberKey>, f64>::default();
    for queue in active.clone().map(|queue| &tree[queue.member]) {
        if let Ranking::Share { weight, .. } = queue.ranking {
            *weights.entry(queue.parent()).or_default() += weight;
        }
    }
    let users = active.flat_map(|queue| {
        let users = queue.users.sharing_members().filter(|&user| is_active(&tree[user]));
        let users = Vec::from_iter(users);
        let each = share_of_queue(tree, queue.member, &weights) / users.len() as f64;
        users.into_iter().map(move |user| (user, each))
    });
    users.collect()
}

/// `weights` has, for each parent, the sum of the weights of its active children.
fn share_of_queue(
    tree: &ShareTree,
    key: MemberKey,
    weights: &FxHashMap<Option<MemberKey>, f64>,
) -> f64 {
    let queue = &tree[key];
    let total = tree.total(Partition::Ordinary);
    let Some(parent) = queue.parent() else { return 1.0 };
    let Ranking::Share { weight, .. } = queue.ranking else { return dominant(queue.used, total) };
    let all = weights.get(&Some(parent)).copied().unwrap_or(weight);
    let share = share_of_queue(tree, parent, weights) * weight / all;
    queue.limit.map_or(share, |limit| share.min(narrowest(limit, total)))
}
