//! Walks the members that could give way to another, the best served first.

use super::member::{MemberKey, Ranked};
use super::rank::{Rank, Ranking};
use super::share_tree::ShareTree;

/// The children of one parent that are still to be walked.
struct Level {
    parent: MemberKey,
    /// The walk goes on with the children that rank before this.
    before: Ranked,
    /// Children that do not rank behind this are left out.
    floor: Option<Rank>,
}

impl Level {
    fn whole(parent: MemberKey, floor: Option<Rank>) -> Self {
        Self { parent, before: (Rank::LAST, MemberKey::MAX), floor }
    }
}

/// A walk of one member's siblings and all that is below them. It follows the order of the last
/// [`ShareTree::sort_donors`], so loads may change between its steps.
pub(crate) struct Donors {
    claimant: MemberKey,
    levels: Vec<Level>,
}

impl Donors {
    /// With a `floor`, the walk has only those siblings that rank behind it.
    pub fn beside(tree: &ShareTree, claimant: MemberKey, floor: Option<Rank>) -> Self {
        let top = tree[claimant].parent().map(|parent| Level::whole(parent, floor));
        Self { claimant, levels: top.into_iter().collect() }
    }

    /// Yields each sibling and then, unless [`Donors::skip`] is called, the members below it.
    pub fn next(&mut self, tree: &ShareTree) -> Option<MemberKey> {
        while let Some(level) = self.levels.last_mut() {
            let next = tree[level.parent].holding.range(..level.before).next_back();
            match next.filter(|&&(rank, _)| level.floor.is_none_or(|floor| floor.beats(rank))) {
                Some(&(rank, child)) => {
                    level.before = (rank, child);
                    if child != self.claimant {
                        let is_transparent = tree[child].ranking == Ranking::Transparent;
                        let floor = level.floor.filter(|_| is_transparent);
                        self.levels.push(Level::whole(child, floor));
                        return Some(child);
                    }
                }
                None => _ = self.levels.pop(),
            }
        }
        None
    }

    /// Leaves out what is below the member that was just yielded.
    pub fn skip(&mut self) {
        self.levels.pop();
    }
}
