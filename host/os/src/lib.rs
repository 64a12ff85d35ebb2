//! What Creel takes from the operating system: the clock, randomness, and a few kinds of file.
//!
//! The pure cores do not use this crate. They are handed the time and a seed.

mod open_file;
mod private;
mod range;
mod text;

pub use self::{open_file::*, private::*, range::*, text::*};

/// This machine's clock.
pub fn now() -> creel_model::Time {
    std::time::SystemTime::now().into()
}

/// Bytes from the operating system's secure generator.
pub fn random<const N: usize>() -> [u8; N] {
    use ring::rand::SecureRandom;
    let mut bytes = [0; N];
    ring::rand::SystemRandom::new().fill(&mut bytes).expect("the system has a random generator");
    bytes
}
