//! A tournament over one parent's children: who is served first, and who holds most. It knows
//! children only by their keys, and a change to one costs the logarithm of their number.
//!
//! Its rounds are wide and the final is stored in the line itself, because waiting for memory costs
//! far more than comparing neighbours. Most lines have no other round.

use std::hint::select_unpredictable;

/// How many entries meet in one group.
const GROUP: usize = 16;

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
    /// It means nothing in a summary.
    pub child: usize,
}

impl Entry {
    pub const EMPTY: Self = Self { first: Rank::HIGHEST, last: Rank::LOWEST, shapes: 0, child: 0 };

    pub fn wants(&self) -> bool {
        self.first != Rank::HIGHEST
    }

    pub fn holds(&self) -> bool {
        self.last != Rank::LOWEST
    }

    fn summary(group: &[Self]) -> Self {
        group.iter().fold(Self::EMPTY, |all, entry| Self {
            first: all.first.min(entry.first),
            last: all.last.max(entry.last),
            shapes: all.shapes | entry.shapes,
            ..all
        })
    }
}

/// An entry's place in the tournament. The children are in round 0.
#[derive(Clone, Copy)]
pub(super) struct Position {
    round: usize,
    index: usize,
}

/// The fields that every visit reads come first, next to the entries that are most often in use.
#[repr(C)]
pub(crate) struct Line {
    /// The slots that no child has.
    free: Vec<usize>,
    /// The rounds before the final. Each entry of a later round sums up a group of the one before.
    heats: Vec<Vec<Entry>>,
    shapes: u64,
    wants: bool,
    finalists: usize,
    finals: [Entry; GROUP],
}

impl Default for Line {
    fn default() -> Self {
        let (free, heats, finals) = (Vec::new(), Vec::new(), [Entry::EMPTY; GROUP]);
        Self { free, heats, shapes: 0, wants: false, finalists: 0, finals }
    }
}

fn group(round: &[Entry], number: usize) -> &[Entry] {
    &round[number * GROUP..round.len().min((number + 1) * GROUP)]
}

impl Line {
    fn round(&self, round: usize) -> &[Entry] {
        self.heats.get(round).map_or(&self.finals[..self.finalists], Vec::as_slice)
    }

    /// Each slot's entry.
    pub fn entries(&self) -> &[Entry] {
        self.round(0)
    }

    pub fn is_empty(&self) -> bool {
        self.free.len() == self.entries().len()
    }

    pub fn wants(&self) -> bool {
        self.wants
    }

    pub fn shapes(&self) -> u64 {
        self.shapes
    }

    pub fn summary(&self) -> Entry {
        Entry::summary(&self.finals[..self.finalists])
    }

    /// The position above the final.
    pub(super) fn top(&self) -> Position {
        Position { round: self.heats.len() + 1, index: 0 }
    }

    /// `None` for a position that sums up others.
    pub(super) fn child(&self, Position { round, index }: Position) -> Option<usize> {
        (round == 0).then(|| self.entries()[index].child)
    }

    /// The entries that a position sums up.
    pub(super) fn below(&self, above: Position) -> impl Iterator<Item = (Position, &Entry)> {
        let (round, start) = (above.round - 1, above.index * GROUP);
        let entries = group(self.round(round), above.index).iter().enumerate();
        entries.map(move |(offset, entry)| (Position { round, index: start + offset }, entry))
    }

    /// Returns a slot for a new child.
    pub fn insert(&mut self) -> usize {
        self.free.pop().unwrap_or_else(|| self.grow())
    }

    fn grow(&mut self) -> usize {
        let slot = self.entries().len();
        let mut width = slot + 1;
        for heat in &mut self.heats {
            heat.resize(width, Entry::EMPTY);
            width = width.div_ceil(GROUP);
        }
        if width > GROUP {
            let full = std::mem::replace(&mut self.finals, [Entry::EMPTY; GROUP]);
            self.finals[0] = Entry::summary(&full);
            self.heats.push(full.into_iter().chain([Entry::EMPTY]).collect());
            width = 2;
        }
        self.finalists = width;
        slot
    }

    pub fn remove(&mut self, slot: usize) {
        self.set(slot, Entry::EMPTY);
        self.free.push(slot);
    }

    pub fn set(&mut self, mut index: usize, mut entry: Entry) {
        for heat in &mut self.heats {
            if std::mem::replace(&mut heat[index], entry) == entry {
                return;
            }
            index /= GROUP;
            entry = Entry::summary(group(heat, index));
        }
        let old = std::mem::replace(&mut self.finals[index], entry);
        if (old.shapes, old.wants()) != (entry.shapes, entry.wants()) {
            let finals = self.finals[..self.finalists].iter();
            self.shapes = finals.clone().fold(0, |all, entry| all | entry.shapes);
            self.wants = finals.clone().any(Entry::wants);
        }
    }

    /// The child that is first in line, whether or not it can be served.
    pub fn first(&self) -> Option<usize> {
        let mut position = self.top();
        while position.round > 0 {
            (position, _) = self.first_below(position, Rank::HIGHEST, |_, _| true)?;
        }
        self.child(position)
    }

    /// The lowest below `bound` that `probe` finds in the children that want one of `shapes`. It is
    /// given a child, that child's rank and the rank to beat, and answers between the two.
    pub fn best<P>(&self, shapes: u64, bound: Rank, probe: &P) -> Option<(Rank, usize)>
    where
        P: Fn(usize, Rank, Rank) -> Option<(Rank, usize)>,
    {
        (self.shapes & shapes != 0).then(|| self.best_below(self.top(), shapes, bound, probe))?
    }

    fn best_below<P>(
        &self,
        above: Position,
        shapes: u64,
        mut bound: Rank,
        probe: &P,
    ) -> Option<(Rank, usize)>
    where
        P: Fn(usize, Rank, Rank) -> Option<(Rank, usize)>,
    {
        let (mut tried, mut best) = ([false; GROUP], None);
        while let Some((position, rank)) = self.first_below(above, bound, |index, entry| {
            (entry.shapes & shapes != 0) & !tried[index % GROUP]
        }) {
            tried[position.index % GROUP] = true;
            let found = match self.child(position) {
                Some(child) => probe(child, rank, bound),
                None => self.best_below(position, shapes, bound, probe),
            };
            match found {
                Some((lowest, _)) if lowest == rank => return found,
                Some((lower, _)) => (best, bound) = (found, lower),
                None => {}
            }
        }
        best
    }

    /// The first of one group that is `eligible` and ranks below `bound`.
    fn first_below(
        &self,
        above: Position,
        bound: Rank,
        eligible: impl Fn(usize, &Entry) -> bool,
    ) -> Option<(Position, Rank)> {
        let (mut first, mut lowest) = (0, bound);
        for (Position { index, .. }, entry) in self.below(above) {
            let wins = eligible(index, entry) & (entry.first < lowest);
            first = select_unpredictable(wins, index, first);
            lowest = select_unpredictable(wins, entry.first, lowest);
        }
        (lowest < bound).then_some((Position { round: above.round - 1, index: first }, lowest))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_of_several_rounds_agrees_with_a_plain_search() {
        let (mut line, mut rng) = (Line::default(), fastrand::Rng::with_seed(1));
        for child in 0..GROUP * GROUP * 3 {
            let (slot, first) = (line.insert(), Rank::new(rng.u32(..), 0, 0));
            line.set(slot, Entry { first, shapes: 1 << rng.u8(..8), child, ..Entry::EMPTY });
            let victim = rng.usize(..line.entries().len());
            if child % 3 == 0 && line.entries()[victim].wants() {
                line.remove(victim);
            }
            let (shapes, odd) = (rng.u64(..256), |child: usize| child % 2 == 1);
            let waiting = line.entries().iter().filter(|entry| entry.wants());
            let place = |entry: &Entry| (entry.first, entry.child);
            assert_eq!(line.first(), waiting.clone().map(place).min().map(|(_, child)| child));
            assert_eq!(
                line.best(shapes, Rank::HIGHEST, &|c, rank, _| odd(c).then_some((rank, c))),
                waiting.filter(|e| e.shapes & shapes != 0 && odd(e.child)).map(place).min()
            );
        }
    }
}
