//! YARN counts in whole numbers. Rounding up keeps a small container from showing as nothing.

use creel_model::{Resource, units::MIB};

pub fn megabytes(amount: Resource) -> u64 {
    amount.memory.div_ceil(MIB)
}

pub fn vcores(amount: Resource) -> u64 {
    amount.millicores.div_ceil(1000)
}
