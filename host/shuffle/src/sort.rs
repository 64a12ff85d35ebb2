//! Sorts a buffer's entries a few milliseconds at a time: by partition, each partition by its heads,
//! each group that ties by its next bytes, and so on. Of equal lines, the first takes the counts.

use std::ops::Range;

use crate::entry::LineEntry;
use crate::order::{HEAD, head, is_whole};
use crate::prefetch::prefetch;

/// How many entries are gone through between two pauses.
pub const STRIDE: usize = 1 << 15;
/// How many entries ahead of the search for ties their lines are prefetched.
const LOOKAHEAD: usize = 32;

#[derive(Clone, Copy)]
enum SortKey {
    Partition,
    /// The heads hold the lines' bytes from this offset.
    Head(usize),
}

enum SortStep {
    Order(Range<usize>, SortKey),
    /// Looks for ties in a range that is in order.
    Refine(Range<usize>, SortKey),
}

pub struct Sort<'a> {
    entries: &'a mut [LineEntry],
    arena: &'a [u8],
    /// The steps that are still to do, as a stack.
    steps: Vec<SortStep>,
}

impl<'a> Sort<'a> {
    pub fn new(entries: &'a mut [LineEntry], arena: &'a [u8]) -> Self {
        let mut sort = Self { entries, arena, steps: Vec::new() };
        sort.plan(0..sort.entries.len(), SortKey::Partition);
        sort
    }

    /// Returns whether there is more to do.
    pub fn advance(&mut self) -> bool {
        let mut work = 0;
        while work < STRIDE
            && let Some(step) = self.steps.pop()
        {
            work += match step {
                SortStep::Order(range, key @ SortKey::Partition) => {
                    self.order(range, key, |it| it.bin)
                }
                SortStep::Order(range, key) => self.order(range, key, |it| it.head),
                SortStep::Refine(range, key) => self.refine(range, key),
            };
        }
        !self.steps.is_empty()
    }

    fn plan(&mut self, range: Range<usize>, key: SortKey) {
        if range.len() > 1 {
            self.steps.extend([SortStep::Refine(range.clone(), key), SortStep::Order(range, key)]);
        }
    }

    /// A long range is only halved. Like [`Self::refine`], it returns how many entries it saw.
    fn order<K: Ord>(
        &mut self,
        range: Range<usize>,
        key: SortKey,
        of: impl Fn(&LineEntry) -> K,
    ) -> usize {
        let (entries, middle) = (&mut self.entries[range.clone()], range.start + range.len() / 2);
        if entries.len() <= STRIDE {
            entries.sort_unstable_by_key(of);
        } else if !entries.is_sorted_by_key(&of) {
            entries.select_nth_unstable_by_key(middle - range.start, of);
            self.steps.extend(
                [middle..range.end, range.start..middle].map(|it| SortStep::Order(it, key)),
            );
        }
        range.len()
    }

    /// Deals with the first group of ties in the range, if one is within a stride.
    fn refine(&mut self, range: Range<usize>, key: SortKey) -> usize {
        let entries = &mut self.entries[range.clone()];
        let group = match key {
            SortKey::Partition => 0..entries.partition_point(|entry| entry.bin == entries[0].bin),
            SortKey::Head(offset) => first_ties(entries, self.arena, offset),
        };
        let (seen, members) = (group.end, &mut entries[group.clone()]);
        let group = range.start + group.start..range.start + group.end;
        self.steps
            .extend((group.end < range.end).then_some(SortStep::Refine(group.end..range.end, key)));
        match key {
            _ if members.len() == 1 => {}
            SortKey::Partition => self.plan(group, SortKey::Head(0)),
            SortKey::Head(_) if is_whole(members[0].head) => merge_equal(members),
            SortKey::Head(offset) => {
                for entry in members {
                    entry.head = head(&entry.long(self.arena)[offset + HEAD..]);
                }
                self.plan(group, SortKey::Head(offset + HEAD));
            }
        }
        seen
    }
}

/// Finds the first entries that have the same head. If there are none within a stride, it returns
/// only the last entry that it saw. Meanwhile it prefetches the next bytes of later ties.
fn first_ties(entries: &[LineEntry], arena: &[u8], offset: usize) -> Range<usize> {
    let mut start = 0;
    for end in 1..entries.len() {
        if let Some([first, second]) = entries.get(end + LOOKAHEAD..).and_then(<[_]>::first_chunk)
            && first.head == second.head
            && !is_whole(first.head)
        {
            prefetch(&first.long(arena)[offset + HEAD]);
            prefetch(&second.long(arena)[offset + HEAD]);
        }
        if entries[end].head != entries[start].head {
            if end - start > 1 || end >= STRIDE {
                return start..end;
            }
            start = end;
        }
    }
    start..entries.len()
}

fn merge_equal(equal: &mut [LineEntry]) {
    let Some((first, others)) = equal.split_first_mut() else { return };
    for other in others {
        if let Some(sum) = first.count.checked_add(other.count) {
            (first.count, other.count) = (sum, 0);
        }
    }
}
