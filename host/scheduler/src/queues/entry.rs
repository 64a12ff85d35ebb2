//! One queue: where its applications hang in the tree, and how many it has.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use creel_model::config::{Order, Percent, QueueConfig};

use super::users::UserLevel;
use crate::api::Priority;
use crate::apps::{AppEntry, AppStage, Seniority};
use crate::measure::Partition;
use crate::tree::{MemberKey, Rank, Ranking, ShareTree};

pub(crate) struct QueueEntry {
    pub member: MemberKey,
    pub settings: QueueConfig,
    order: Order,
    /// The number of applications here and below, by [`AppStage`].
    pub(super) apps: [u64; AppStage::COUNT],
    /// If the queue has a `user-limit`, this level is just below it and holds each user to that.
    pub(super) limited_users: UserLevel,
    /// If the queue's users compete, this level is just above their applications.
    pub users: UserLevel,
    /// The queue's users in the allowance for masters, where each is an equal of any other queue's.
    pub(super) master_users: UserLevel,
    /// If the queue's users compete, these are its own applications that are not queued.
    active_apps: BTreeSet<Seniority>,
}

impl QueueEntry {
    pub(super) fn new(member: MemberKey, settings: QueueConfig, default_order: Order) -> Self {
        let order = settings.order.unwrap_or(default_order);
        let sharing = match settings.min_user_share {
            Some(least) => Some((Percent::ALL.0 / least.0.max(1)) as usize),
            None => (order == Order::Fair).then_some(UserLevel::ALL),
        };
        Self {
            member,
            settings,
            order,
            apps: [0; AppStage::COUNT],
            limited_users: UserLevel::shared_by(None),
            users: UserLevel::shared_by(sharing),
            master_users: UserLevel::shared_by(Some(UserLevel::ALL)),
            active_apps: BTreeSet::new(),
        }
    }

    /// How many applications here and below are at one of `stages`.
    pub fn count(&self, stages: &[AppStage]) -> u64 {
        stages.iter().map(|&stage| self.apps[stage as usize]).sum()
    }

    pub(super) fn is_drained(&self) -> bool {
        self.apps == [0; AppStage::COUNT]
    }

    /// Whether an application goes before all users. `min-user-share` is above any priority.
    pub(super) fn outranks_users(&self, Priority { level, by_administrator }: Priority) -> bool {
        by_administrator && level > 0 && self.settings.min_user_share.is_none()
    }

    /// Hangs an application in the tree, below its user where the queue has levels for users.
    pub(super) fn attach(&mut self, tree: &mut ShareTree, app: &AppEntry) {
        let user = &app.spec.user;
        let mut parent = self.member;
        if self.settings.user_limit.is_some() {
            parent = self.limited_users.enter(tree, parent, user);
        }
        if self.users.compete() && !self.outranks_users(app.spec.priority) {
            parent = self.users.enter(tree, parent, user);
        }
        let allowance = self.master_users.enter(tree, tree.root(Partition::Masters), user);
        self.rank_app(tree, app);
        tree.attach(app.members[Partition::Ordinary], parent);
        tree.attach(app.members[Partition::Masters], allowance);
    }

    /// Takes an application out of the tree, and its user too if it was their last.
    pub(super) fn detach(&mut self, tree: &mut ShareTree, app: &AppEntry) {
        Partition::BOTH.into_iter().for_each(|partition| tree.detach(app.members[partition]));
        for level in [&mut self.users, &mut self.limited_users, &mut self.master_users] {
            level.remove_if_unused(tree, &app.spec.user);
        }
    }

    /// Ranks an application by its priority and the queue's order.
    pub(super) fn rank_app(&self, tree: &mut ShareTree, app: &AppEntry) {
        let arrival = by_arrival(app.seniority());
        let tier = Rank::tier_of(app.spec.priority.level);
        let ordinary = match self.order {
            Order::Fifo => arrival,
            Order::Fair => Ranking::Share { tier, weight: 1.0 },
        };
        tree.change(app.members[Partition::Ordinary], |member| member.ranking = ordinary);
        tree.change(app.members[Partition::Masters], |member| member.ranking = arrival);
    }

    /// Takes note that one of the queue's own applications has become active, or has ceased to be.
    pub(super) fn set_active(&mut self, tree: &mut ShareTree, app: Seniority, active: bool) {
        if !self.users.compete() {
            return;
        }
        match active {
            true => self.active_apps.insert(app),
            false => self.active_apps.remove(&app),
        };
        if !matches!(tree[self.member].ranking, Ranking::Share { .. }) {
            tree.change(self.member, |member| member.ranking = self.ranking_in_one_line());
        }
    }

    /// The queue's ranking under a policy in which queues do not compete. An order of its own means
    /// nothing outside the queue, so such a queue stands where its most senior application would.
    pub(super) fn ranking_in_one_line(&self) -> Ranking {
        self.active_apps.first().map_or(Ranking::Transparent, |&senior| by_arrival(senior))
    }
}

fn by_arrival((Reverse(priority), id): Seniority) -> Ranking {
    Ranking::Arrival { tier: Rank::tier_of(priority), number: id.number as u32 }
}
