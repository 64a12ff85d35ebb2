//! Walks the applications that could give way to another, the best served first.

use super::line::{Below, Line};
use super::{MemberKey, Rank, Ranking, Tree};

/// A part of one line that is still to be walked.
struct Branch {
    parent: MemberKey,
    position: usize,
    /// Whoever does not rank behind this is passed over.
    floor: Option<Rank>,
}

/// The applications under one member's siblings. It borrows nothing, so loads may change between
/// steps.
pub(crate) struct Donors {
    side: MemberKey,
    branches: Vec<Branch>,
}

impl Donors {
    pub fn beside(tree: &Tree, side: MemberKey, floor: Option<Rank>) -> Self {
        let top = tree[side].parent().map(|parent| Branch { parent, position: Line::TOP, floor });
        Self { side, branches: top.into_iter().collect() }
    }

    /// Yields each sibling and then, unless [`Donors::skip`] is called, the members below it.
    pub fn next(&mut self, tree: &Tree) -> Option<MemberKey> {
        while let Some(Branch { parent, position, floor }) = self.branches.pop() {
            let line = &tree[parent].line;
            let entry = line.at(position);
            if !entry.holds() || floor.is_some_and(|floor| !floor.beats(entry.last)) {
                continue;
            }
            match line.below(position) {
                Below::Child(child) if child == self.side => {}
                Below::Child(child) => {
                    // An application's line is of requests, which hold nothing and end the walk.
                    let floor = floor.filter(|_| tree[child].ranking == Ranking::Through);
                    self.branches.push(Branch { parent: child, position: Line::TOP, floor });
                    return Some(child);
                }
                Below::Halves(mut halves) => {
                    halves.sort_by_key(|&half| line.at(half).last);
                    self.branches.extend(halves.map(|position| Branch { parent, position, floor }));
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
