//! Finds the first request that can be granted.
//!
//! In a busy cluster most requests cannot be, and three things keep the search from reading them.
//! It skips a member whose smallest request is larger than the room there is. It never sees a
//! parked request, or a member that has no others. And one [`RequestSearch`] serves for a whole run
//! of grants: they only use up room, so it never returns to what it has passed. A run of grants
//! therefore fails on each waiting request at most once.

use std::ops::Bound;

use creel_model::Resource;

use super::member::{MemberKey, Ranked, RequestKey, TreeMember};
use super::rank::{Rank, Ranking};
use super::share_tree::ShareTree;
use crate::measure::Partition;

/// A search of one partition. It is valid for as long as no room comes free.
pub(crate) struct RequestSearch {
    number: u64,
    root: MemberKey,
}

impl RequestSearch {
    pub fn new(tree: &mut ShareTree, partition: Partition) -> Self {
        Self { number: tree.tick(), root: tree.root(partition) }
    }

    /// Returns the first request that fits in `room` and that `accept` takes.
    pub fn next(
        &self,
        tree: &ShareTree,
        room: Resource,
        mut accept: impl FnMut(RequestKey) -> bool,
    ) -> Option<RequestKey> {
        self.below(tree, self.root, room, None, &mut accept).map(|(_, request)| request)
    }

    /// Searches the part of one member's line that is `ahead_of` a rank. Returns the request with
    /// the rank by which it stands in that line.
    fn below(
        &self,
        tree: &ShareTree,
        key: MemberKey,
        room: Resource,
        ahead_of: Option<Rank>,
        accept: &mut impl FnMut(RequestKey) -> bool,
    ) -> Option<Ranked> {
        let member = &tree[key];
        let under_limit = |limit| room.zip(limit - member.held() - member.claimed, u64::min);
        let room = member.limit.map_or(room, under_limit);
        if !member.is_awake() || !member.smallest.get().fits_in(room) {
            return None;
        }
        let passed_before = member.passed.get();
        let found = match member.app {
            Some(_) => self.among_requests(member, room, accept),
            None => self.among_children(tree, member, room, ahead_of, accept),
        };
        if found.is_none() && member.passed.get() != passed_before {
            let children = member.waiting.iter().map(|&(_, child)| tree[child].smallest.get());
            let sizes = children.chain(member.awake.values().copied());
            member.smallest.set(sizes.reduce(|a, b| a.zip(b, u64::min)).unwrap_or_default());
        }
        found
    }

    fn among_requests(
        &self,
        app: &TreeMember,
        room: Resource,
        accept: &mut impl FnMut(RequestKey) -> bool,
    ) -> Option<Ranked> {
        for (&(rank, request), size) in app.awake.range(self.not_yet_passed(app)) {
            if size.fits_in(room) && accept(request) {
                return Some((rank, request));
            }
            app.passed.set((self.number, (rank, request)));
        }
        None
    }

    /// A transparent child stands at the rank of its first application, but the one that can be
    /// served may be further back. So the search goes on until no later child could do better.
    fn among_children(
        &self,
        tree: &ShareTree,
        parent: &TreeMember,
        room: Resource,
        mut ahead_of: Option<Rank>,
        accept: &mut impl FnMut(RequestKey) -> bool,
    ) -> Option<Ranked> {
        let mut best = None;
        for &(rank, child) in parent.waiting.range(self.not_yet_passed(parent)) {
            if ahead_of.is_some_and(|bound| bound <= rank) {
                break;
            }
            let found = match tree[child].ranking {
                Ranking::Transparent => self.below(tree, child, room, ahead_of, accept),
                _ => self.below(tree, child, room, None, accept).map(|(_, found)| (rank, found)),
            };
            if let Some((rank, _)) = found {
                best = found;
                ahead_of = Some(rank);
            } else if ahead_of.is_none() {
                parent.passed.set((self.number, (rank, child)));
            }
        }
        best
    }

    fn not_yet_passed(&self, member: &TreeMember) -> (Bound<Ranked>, Bound<Ranked>) {
        match member.passed.get() {
            (number, last) if number == self.number => (Bound::Excluded(last), Bound::Unbounded),
            _ => (Bound::Unbounded, Bound::Unbounded),
        }
    }
}
