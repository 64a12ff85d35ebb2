//! The two partitions of a node, and comparisons of amounts that have several dimensions.

use creel_model::Resource;

use crate::api::ContainerKind;

/// One of the two parts of every node: its capacity, and its allowance for masters. They are shared
/// out separately, by the same code.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Partition {
    Ordinary,
    Masters,
}

impl Partition {
    pub const BOTH: [Self; 2] = [Self::Ordinary, Self::Masters];

    pub fn of(kind: ContainerKind) -> Self {
        if kind == ContainerKind::Master { Self::Masters } else { Self::Ordinary }
    }
}

/// A value for each [`Partition`].
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct PerPartition<T>([T; 2]);

impl<T> PerPartition<T> {
    pub fn from_fn(value: impl FnMut(Partition) -> T) -> Self {
        Self(Partition::BOTH.map(value))
    }
}

impl<T> std::ops::Index<Partition> for PerPartition<T> {
    type Output = T;

    fn index(&self, partition: Partition) -> &T {
        &self.0[partition as usize]
    }
}

impl<T> std::ops::IndexMut<Partition> for PerPartition<T> {
    fn index_mut(&mut self, partition: Partition) -> &mut T {
        &mut self.0[partition as usize]
    }
}

fn ratios(part: Resource, whole: Resource) -> [f64; 3] {
    [(part.millicores, whole.millicores), (part.memory, whole.memory), (part.disk, whole.disk)]
        .map(|(part, whole)| part as f64 / whole.max(1) as f64)
}

/// The part of `whole` that `part` takes in the dimension where it takes most.
pub(crate) fn dominant(part: Resource, whole: Resource) -> f64 {
    let [cpu, memory, disk] = ratios(part, whole);
    cpu.max(memory).max(disk)
}

/// The part of `whole` that `part` takes in the dimension where it takes least, which is where a
/// guarantee or a limit binds.
pub(crate) fn narrowest(part: Resource, whole: Resource) -> f64 {
    let present = ratios(whole, whole).map(|ratio| ratio > 0.0);
    let ratios = ratios(part, whole).into_iter().zip(present).filter(|(_, present)| *present);
    ratios.fold(1.0, |least, (ratio, _)| ratio.min(least))
}

pub(crate) fn times(each: Resource, count: u64) -> Resource {
    each.zip(each, |amount, _| amount.saturating_mul(count))
}

/// How many containers of the size `each` fit in `room`.
pub(crate) fn how_many(each: Resource, room: Resource) -> u64 {
    let counts = room.zip(each, |room, each| room.checked_div(each).unwrap_or(u64::MAX));
    counts.millicores.min(counts.memory).min(counts.disk)
}
