//! A mapper that prints each word of its input with a count of 1.

use creel_sdk::{Result, mapreduce};

fn main() -> Result<()> {
    mapreduce::map(|line, out| {
        for word in line.split(u8::is_ascii_whitespace).filter(|word| !word.is_empty()) {
            out.emit(word, "1");
        }
        Ok(())
    })
}
