//! An array job: each task counts the primes in one block of 10,000 numbers.
//!
//! ```sh
//! creel run --array 0-99 --tag primes.wasm
//! ```

use std::process::ExitCode;

const BLOCK: u64 = 10_000;

fn is_prime(number: &u64) -> bool {
    *number > 1 && (2..=number.isqrt()).all(|divisor| !number.is_multiple_of(divisor))
}

fn main() -> ExitCode {
    let Some(block) = std::env::args().nth(1).and_then(|text| text.parse::<u32>().ok()) else {
        eprintln!("usage: primes BLOCK");
        return ExitCode::FAILURE;
    };
    let first = u64::from(block) * BLOCK;
    println!("{}", (first..first + BLOCK).filter(is_prime).count());
    ExitCode::SUCCESS
}
