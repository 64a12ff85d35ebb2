//! What a container leases and a node offers.

use std::{
    fmt,
    iter::Sum,
    ops::{Add, AddAssign, Sub, SubAssign},
};

use serde::{Deserialize, Serialize};

use crate::units::{Size, Vcores};

/// Arithmetic saturates, since the amounts come from peers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Resource {
    /// Thousandths of a vcore.
    pub millicores: u64,
    /// Bytes.
    pub memory: u64,
    /// Bytes.
    pub disk: u64,
}

impl Resource {
    pub const ZERO: Self = Self { millicores: 0, memory: 0, disk: 0 };

    /// Whether `room` has at least this much of everything.
    #[inline]
    pub fn fits_in(self, room: Self) -> bool {
        self.millicores <= room.millicores && self.memory <= room.memory && self.disk <= room.disk
    }

    /// What a container gives up when it is paused.
    pub fn only_vcores(self) -> Self {
        Self { millicores: self.millicores, ..Self::ZERO }
    }

    /// What a container keeps when it is paused.
    pub fn without_vcores(self) -> Self {
        Self { millicores: 0, ..self }
    }

    /// Combines two amounts, one dimension at a time.
    #[inline]
    pub fn zip(self, other: Self, combine: impl Fn(u64, u64) -> u64) -> Self {
        Self {
            millicores: combine(self.millicores, other.millicores),
            memory: combine(self.memory, other.memory),
            disk: combine(self.disk, other.disk),
        }
    }
}

impl Add for Resource {
    type Output = Self;

    #[inline]
    fn add(self, other: Self) -> Self {
        self.zip(other, u64::saturating_add)
    }
}

impl Sub for Resource {
    type Output = Self;

    #[inline]
    fn sub(self, other: Self) -> Self {
        self.zip(other, u64::saturating_sub)
    }
}

impl AddAssign for Resource {
    #[inline]
    fn add_assign(&mut self, other: Self) {
        *self = *self + other;
    }
}

impl SubAssign for Resource {
    #[inline]
    fn sub_assign(&mut self, other: Self) {
        *self = *self - other;
    }
}

impl Sum for Resource {
    fn sum<I: Iterator<Item = Self>>(amounts: I) -> Self {
        amounts.fold(Self::ZERO, Add::add)
    }
}

impl fmt::Display for Resource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (cpu, memory, disk) = (Vcores(self.millicores), Size(self.memory), Size(self.disk));
        write!(f, "{}, {memory} of memory and {disk} of disk", cpu.counted())
    }
}
