//! One WebAssembly guest: compiling it, holding it to its limits, and giving it WASI.
//!
//! [`run_guest`] runs a program in a fresh sandbox, and [`Capabilities`] is all that the program
//! can reach. This crate knows nothing of containers, masters or where a task's files come from.
//! Host functions other than WASI are added from outside, through [`AddHostFunctions`].

mod bounds;
mod compiler;
pub mod confine;
mod engine;
pub mod fs;
mod guest;
mod http;
mod memory;
mod meter;
mod network;
mod service;
pub mod stdio;
mod stopwatch;
mod throttle;
mod turn;
mod wasi;

pub use self::engine::{AddHostFunctions, LinkedProgram, WasmEngine, code_version};
pub use self::engine::{POOL_MEMORY_BYTES, POOL_SLOTS};
pub use self::guest::{Capabilities, GuestRun, Termination, run_guest};
pub use self::meter::UsageMeter;
pub use self::network::{GuestNetwork, Resolver};
pub use self::turn::{start_turn, turn_is_over, yield_if_due};
pub use self::wasi::{GuestState, WasiRoot};
pub use self::{bounds::NAME_COST, compiler::run_compiler, service::run_service};
pub use self::{stopwatch::Stopwatch, throttle::Throttle};
