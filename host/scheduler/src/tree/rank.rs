//! A member's place among its siblings.

use std::cmp::Ordering;

/// How a member compares with its siblings.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Ranking {
    /// The member has no rank of its own, and stands where its children do.
    Transparent,
    /// By its dominant share for its weight, and ahead of every tier while below its guarantee.
    Share { tier: u32, weight: f64 },
    /// By its time of arrival.
    Arrival { tier: u32, number: u32 },
}

/// A place in line. The lowest is served first.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Rank {
    pub tier: u32,
    /// The share or the time of arrival, which orders those of one tier.
    pub position: u32,
    /// This only orders equals, and gives no right to another's containers.
    pub tie: u64,
}

impl Rank {
    pub const FIRST: Self = Self { tier: 0, position: 0, tie: 0 };
    pub const LAST: Self = Self { tier: u32::MAX, position: u32::MAX, tie: u64::MAX };

    /// The tier that puts higher priorities first.
    pub fn tier_of(priority: i32) -> u32 {
        i32::MAX.abs_diff(priority)
    }

    /// The bits of a positive float sort as it does, and rounding lets equal shares tie.
    pub fn position_of(share: f64) -> u32 {
        (share as f32).to_bits()
    }

    /// Whether this rank is ahead of `other` by more than a tie.
    pub fn beats(self, other: Self) -> bool {
        (self.tier, self.position) < (other.tier, other.position)
    }

    pub fn with_reversed_tie(self) -> Self {
        Self { tie: !self.tie, ..self }
    }
}

impl Ord for Rank {
    /// This is the order of the fields. One wide comparison has no branches to mispredict.
    fn cmp(&self, other: &Self) -> Ordering {
        let packed = |&Self { tier, position, tie }| {
            u128::from(tier) << 96 | u128::from(position) << 64 | u128::from(tie)
        };
        packed(self).cmp(&packed(other))
    }
}

impl PartialOrd for Rank {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}
