//! Walks the applications that could give way to another, the best served first.

use super::line::Position;
use super::{MemberKey, Rank, Ranking, Tree};

/// A part of one line that is still to be walked.
struct Branch {
    parent: MemberKey,
    position: Position,
    /// The highest rank in it that holds something.
    last: Rank,
    /// Whoever does not rank behind this is passed over.
    floor: Option<Rank>,
}

/// The applications under one member's siblings. It borrows nothing, so loads may change between
/// steps.
pub(crate) struct Donors {
    side: MemberKey,
    branches: Vec<Branch>,
}

impl Branch {
    fn whole(tree: &Tree, parent: MemberKey, floor: Option<Rank>) -> Self {
        Self { parent, position: tree[parent].line.top(), last: Rank::HIGHEST, floor }
    }
}

impl Donors {
    pub fn beside(tree: &Tree, side: MemberKey, floor: Option<Rank>) -> Self {
        let top = tree[side].parent().map(|parent| Branch::whole(tree, parent, floor));
        Self { side, branches: top.into_iter().collect() }
    }

    /// Yields each sibling and then, unless [`Donors::skip`] is called, the members below it.
    pub fn next(&mut self, tree: &Tree) -> Option<MemberKey> {
        while let Some(Branch { parent, position, floor, .. }) = self.branches.pop() {
            let line = &tree[parent].line;
            match line.child(position) {
                Some(child) if child == self.side => {}
                Some(child) => {
                    // An application's line is of requests, which hold nothing and end the walk.
                    let floor = floor.filter(|_| tree[child].ranking == Ranking::Through);
                    self.branches.push(Branch::whole(tree, child, floor));
                    return Some(child);
                }
                None => {
                    let start = self.branches.len();
                    for (position, entry) in line.below(position) {
                        if entry.holds() && floor.is_none_or(|floor| floor.beats(entry.last)) {
                            self.branches.push(Branch {
                                parent,
                                position,
                                last: entry.last,
                                floor,
                            });
                        }
                    }
                    self.branches[start..].sort_unstable_by_key(|branch| branch.last);
                }
            }
        }
        None
    }

    /// Leaves out what is below the member that was just yielded.
    pub fn skip(&mut self) {
        self.branches.pop();
    }
}
