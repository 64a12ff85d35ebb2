//! A task: any WASI program, with nothing from Creel in it. This one squares its argument.
//!
//! ```sh
//! cargo build --release --target wasm32-wasip2
//! creel run --array 1-5 target/wasm32-wasip2/release/@NAME@.wasm
//! ```
//!
//! It reads the files given with `--input`, and those named by `--output` are brought back.

use std::process::ExitCode;

fn main() -> ExitCode {
    let argument = std::env::args().nth(1).unwrap_or_default();
    let Ok(number) = argument.parse::<u32>() else {
        eprintln!("usage: @NAME@ NUMBER");
        return ExitCode::FAILURE;
    };
    println!("{number} squared is {}", u64::from(number).pow(2));
    ExitCode::SUCCESS
}
