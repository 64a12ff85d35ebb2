//! The levels of the tree that stand for users, and what one user may hold of the masters' allowance.

use creel_model::{Job, Resource, UserName};

use crate::Scheduler;
use crate::measure::Pool;
use crate::tree::{MemberKey, Rank, Ranking, Tree};

/// One member for each user who has an application in a queue, in their order of arrival.
#[derive(Default)]
pub(crate) struct Users {
    members: Vec<(UserName, MemberKey)>,
    /// So many of the first users share evenly, and the rest have what they leave. With `None`,
    /// applications compete whoever owns them.
    seats: Option<usize>,
    limit: Option<Resource>,
}

impl Users {
    pub const ALL: usize = usize::MAX;

    pub fn with_seats(seats: Option<usize>) -> Self {
        Self { seats, ..Self::default() }
    }

    pub fn compete(&self) -> bool {
        self.seats.is_some()
    }

    pub fn members(&self) -> impl Iterator<Item = MemberKey> {
        self.members.iter().map(|(_, member)| *member)
    }

    /// Those who are owed an even part.
    pub fn seated(&self) -> impl Iterator<Item = MemberKey> {
        self.members().take(self.seats.unwrap_or(0))
    }

    /// The user's member, which is made under `parent` if there is none.
    pub fn enter(&mut self, tree: &mut Tree, parent: MemberKey, user: &UserName) -> MemberKey {
        let index = self.members.iter().position(|(name, _)| name == user).unwrap_or_else(|| {
            self.members.push((user.clone(), tree.add_under(parent)));
            self.apply(tree, self.members.len() - 1);
            self.members.len() - 1
        });
        self.members[index].1
    }

    /// If nothing is left below the user, removes and returns their member, and passes the seat on.
    pub fn tidy(&mut self, tree: &mut Tree, user: &UserName) -> Option<MemberKey> {
        let index = self.members.iter().position(|(name, _)| name == user);
        let (_, member) =
            self.members.remove(index.filter(|&at| tree[self.members[at].1].line.is_empty())?);
        tree.remove(member);
        if let Some(seats) = self.seats.filter(|&seats| seats <= self.members.len()) {
            self.apply(tree, seats - 1);
        }
        Some(member)
    }

    pub fn set_limit(&mut self, tree: &mut Tree, limit: Option<Resource>) {
        self.limit = limit;
        (0..self.members.len()).for_each(|index| self.apply(tree, index));
    }

    fn apply(&self, tree: &mut Tree, index: usize) {
        let key = self.members[index].1;
        (tree[key].is_user, tree[key].limit) = (true, self.limit);
        // A user stands level with an application of priority 0, and so behind one that is raised.
        tree[key].ranking = self.seats.map_or(Ranking::Through, |seats| Ranking::Share {
            tier: Rank::tier_of(0) + u32::from(index >= seats),
            weight: 1.0,
        });
        tree.refresh(key);
    }
}

/// What one user's masters may take of `room`: three quarters, and always one ordinary master.
pub(crate) fn master_share(room: Resource) -> Resource {
    room.zip(Job::MASTER, |room, least| (room - room / 4).max(least))
}

impl Scheduler {
    /// A user may hold their share of what the others leave, so that some is free for the next.
    /// One who holds nothing may have whatever is free, up to a share of the whole.
    pub(crate) fn limit_masters(&mut self) {
        if !std::mem::take(&mut self.pending.masters) {
            return;
        }
        let tree = &mut self.tree;
        let (total, all_used) = (tree.totals[Pool::Masters], tree[tree.roots[Pool::Masters]].used);
        for user in self.queues.values().flat_map(|queue| queue.master_users.members()) {
            let used = tree[user].used;
            let room = if used == Resource::ZERO { total } else { total - (all_used - used) };
            let limit = Some(master_share(room));
            if std::mem::replace(&mut tree[user].limit, limit) != limit {
                tree.refresh(user);
            }
        }
    }
}
