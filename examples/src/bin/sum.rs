//! A reducer, or a combiner, that adds up the numbers of each key.

use creel_sdk::{Result, mapreduce};

fn main() -> Result<()> {
    mapreduce::reduce(|key, values, out| {
        let sum: u64 = values.parsed::<u64>().sum::<Result<_>>()?;
        out.emit(key, sum.to_string());
        out.count("sum", "keys", 1);
        Ok(())
    })
}
