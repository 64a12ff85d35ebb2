//! A tournament over one parent's children: who is served first, and who holds most. It knows
//! children only by their keys, and a change to one costs the logarithm of their number.

use slab::Slab;

/// A place in line. The lowest is served first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Rank(u128);

impl Rank {
    pub const LOWEST: Self = Self(0);
    pub const HIGHEST: Self = Self(u128::MAX);

    /// Compares by `tier`, then by `load`; `tie` only orders equals.
    pub fn new(tier: u32, load: u32, tie: u64) -> Self {
        Self(u128::from(tier) << 96 | u128::from(load) << 64 | u128::from(tie))
    }

    /// The tier that puts higher priorities first.
    pub fn tier_of(priority: i32) -> u32 {
        i32::MAX.abs_diff(priority)
    }

    /// Whether it is ahead by more than a tie.
    pub fn beats(self, other: Self) -> bool {
        self.0 >> 64 < other.0 >> 64
    }

    pub fn with_reversed_tie(self) -> Self {
        Self(self.0 ^ u128::from(u64::MAX))
    }
}

/// One child, or the summary of several.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Entry {
    /// The lowest rank that wants something.
    pub first: Rank,
    /// The highest rank that holds something.
    pub last: Rank,
    /// The bits of the shapes that are wanted, less those that a limit rules out.
    pub shapes: u64,
}

impl Entry {
    pub const EMPTY: Self = Self { first: Rank::HIGHEST, last: Rank::LOWEST, shapes: 0 };

    pub fn wants(&self) -> bool {
        self.first != Rank::HIGHEST
    }

    pub fn holds(&self) -> bool {
        self.last != Rank::LOWEST
    }

    fn join(self, other: Self) -> Self {
        Self {
            first: self.first.min(other.first),
            last: self.last.max(other.last),
            shapes: self.shapes | other.shapes,
        }
    }
}

/// What lies under one position of the tournament.
pub(super) enum Below {
    Child(usize),
    Halves([usize; 2]),
}

pub(crate) struct Line {
    /// Copies of the top entry and of a lone slot's child. Most lines have one child, and then
    /// reading them touches no other memory.
    summary: Entry,
    lone: Option<usize>,
    /// A binary heap's layout: the summary of all at [`Line::TOP`], the slots in the second half.
    entries: Vec<Entry>,
    /// Each slot's child.
    children: Slab<usize>,
}

impl Default for Line {
    fn default() -> Self {
        Self { summary: Entry::EMPTY, lone: None, entries: Vec::new(), children: Slab::new() }
    }
}

impl Line {
    pub(super) const TOP: usize = 1;

    fn width(&self) -> usize {
        self.entries.len() / 2
    }

    pub fn is_empty(&self) -> bool {
        self.children.is_empty()
    }

    pub fn summary(&self) -> Entry {
        self.summary
    }

    pub fn entry(&self, slot: usize) -> Entry {
        self.at(self.width() + slot)
    }

    pub(super) fn at(&self, position: usize) -> Entry {
        self.entries.get(position).copied().unwrap_or(Entry::EMPTY)
    }

    /// Only for a position that wants or holds something.
    pub(super) fn below(&self, position: usize) -> Below {
        match position.checked_sub(self.width()) {
            Some(slot) => Below::Child(self.children[slot]),
            None => Below::Halves([2 * position, 2 * position + 1]),
        }
    }

    /// Returns the child's slot.
    pub fn insert(&mut self, child: usize) -> usize {
        let (slot, old) = (self.children.insert(child), self.width());
        if slot >= old {
            let width = (slot + 1).next_power_of_two();
            let mut entries = vec![Entry::EMPTY; 2 * width];
            entries[width..width + old].copy_from_slice(&self.entries[old..]);
            for position in (Self::TOP..width).rev() {
                entries[position] = entries[2 * position].join(entries[2 * position + 1]);
            }
            self.entries = entries;
        }
        self.lone = (self.width() == 1).then_some(child);
        slot
    }

    pub fn remove(&mut self, slot: usize) {
        self.set(slot, Entry::EMPTY);
        self.children.remove(slot);
    }

    pub fn set(&mut self, slot: usize, mut entry: Entry) {
        let mut position = self.width() + slot;
        while position >= Self::TOP && self.entries[position] != entry {
            self.entries[position] = entry;
            entry = entry.join(self.entries[position ^ 1]);
            position /= 2;
        }
        if position < Self::TOP {
            self.summary = self.entries[Self::TOP];
        }
    }

    /// The child that is first in line, whether or not it can be served.
    pub fn first(&self) -> Option<usize> {
        let mut position = Some(Self::TOP).filter(|_| self.summary().wants())?;
        loop {
            match self.below(position) {
                Below::Child(child) => return Some(child),
                Below::Halves(halves) => position = self.in_order(halves)[0],
            }
        }
    }

    /// The first child that wants one of `shapes`, and its rank.
    pub fn first_wanting(&self, shapes: u64) -> Option<(Rank, usize)> {
        match self.lone {
            _ if self.summary.shapes & shapes == 0 => None,
            Some(child) => Some((self.summary.first, child)),
            None => self.best(shapes, Rank::HIGHEST, &|child, rank| Some((rank, child))),
        }
    }

    /// The lowest below `bound` that `probe` finds in the children that want one of `shapes`. It is
    /// given a child and that child's rank, and never answers with a lower rank.
    pub fn best(
        &self,
        shapes: u64,
        mut bound: Rank,
        probe: &impl Fn(usize, Rank) -> Option<(Rank, usize)>,
    ) -> Option<(Rank, usize)> {
        let matches = |position: usize| self.at(position).shapes & shapes != 0;
        // Each bit of `forks` is a level of the present path whose other half is still to be seen.
        let (mut position, mut forks, mut best) =
            (Some(Self::TOP).filter(|&top| matches(top))?, 0, None);
        loop {
            let first = self.entries[position].first;
            match (first < bound).then(|| self.below(position)) {
                Some(Below::Halves(halves @ [left, right])) => {
                    let both = matches(left) & matches(right);
                    let only = left + usize::from(matches(right));
                    position = if both { self.in_order(halves)[0] } else { only };
                    forks = forks << 1 | usize::from(both);
                    continue;
                }
                Some(Below::Child(child)) => {
                    best = probe(child, first).filter(|(rank, _)| *rank < bound).or(best);
                    bound = best.map_or(bound, |(rank, _)| rank);
                }
                None => {}
            }
            if forks == 0 {
                return best;
            }
            let levels = forks.trailing_zeros();
            (position, forks) = ((position >> levels) ^ 1, (forks >> levels) ^ 1);
        }
    }

    fn in_order(&self, [left, right]: [usize; 2]) -> [usize; 2] {
        let swap = usize::from(self.entries[right].first < self.entries[left].first);
        [left + swap, right - swap]
    }
}
