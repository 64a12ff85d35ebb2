//! The levels of the tree that stand for users.

use creel_model::{Job, Resource, UserName};

use crate::tree::{MemberKey, Rank, Ranking, ShareTree};

/// One member for each user who has an application in a queue, in their order of arrival.
pub(crate) struct UserLevel {
    members: Vec<(UserName, MemberKey)>,
    /// So many of the first users share evenly, and the rest have what those leave. With `None`,
    /// applications compete whoever owns them.
    sharing: Option<usize>,
    /// The most that each user may hold.
    limit: Option<Resource>,
}

impl UserLevel {
    pub(super) const ALL: usize = usize::MAX;

    pub(super) fn shared_by(sharing: Option<usize>) -> Self {
        Self { members: Vec::new(), sharing, limit: None }
    }

    /// Whether the users are ranked against one another.
    pub(super) fn compete(&self) -> bool {
        self.sharing.is_some()
    }

    pub(super) fn members(&self) -> impl Iterator<Item = MemberKey> {
        self.members.iter().map(|(_, member)| *member)
    }

    /// The users who are owed an even part.
    pub fn sharing_members(&self) -> impl Iterator<Item = MemberKey> {
        self.members().take(self.sharing.unwrap_or(0))
    }

    fn position(&self, user: &UserName) -> Option<usize> {
        self.members.iter().position(|(name, _)| name == user)
    }

    /// Returns the user's member, which is made under `parent` if there is none.
    pub(super) fn enter(
        &mut self,
        tree: &mut ShareTree,
        parent: MemberKey,
        user: &UserName,
    ) -> MemberKey {
        let index = self.position(user).unwrap_or_else(|| {
            self.members.push((user.clone(), tree.add_under(parent)));
            self.configure(tree, self.members.len() - 1);
            self.members.len() - 1
        });
        self.members[index].1
    }

    /// Removes a user who has nothing left at this level, and lets the next one share instead.
    pub(super) fn remove_if_unused(&mut self, tree: &mut ShareTree, user: &UserName) {
        let is_unused = |&index: &usize| !tree[self.members[index].1].has_children();
        if let Some(index) = self.position(user).filter(is_unused) {
            tree.remove(self.members.remove(index).1);
            if let Some(sharing) = self.sharing.filter(|&sharing| sharing <= self.members.len()) {
                self.configure(tree, sharing - 1);
            }
        }
    }

    pub(super) fn set_limit(&mut self, tree: &mut ShareTree, limit: Option<Resource>) {
        self.limit = limit;
        (0..self.members.len()).for_each(|index| self.configure(tree, index));
    }

    fn configure(&self, tree: &mut ShareTree, index: usize) {
        tree.change(self.members[index].1, |member| {
            member.is_user = true;
            member.limit = self.limit;
            // A user stands level with an application of priority 0, and so behind a raised one.
            member.ranking = self.sharing.map_or(Ranking::Transparent, |sharing| Ranking::Share {
                tier: Rank::tier_of(0) + u32::from(index >= sharing),
                weight: 1.0,
            });
        });
    }
}

/// What one user's masters may take of `room`: three quarters, and always one ordinary master.
pub(crate) fn master_share(room: Resource) -> Resource {
    room.zip(Job::MASTER, |room, least| (room - room / 4).max(least))
}
