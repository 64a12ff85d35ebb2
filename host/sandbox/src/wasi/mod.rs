//! WASI as a guest sees it.
//!
//! Wasmtime implements WASI. Shims replace the calls that touch files or the network, and those
//! that could keep a core for long on little fuel. A shim that finds no function to replace is an
//! error, since the guest would otherwise reach wasmtime's own version under some other name.

mod file_id;
mod p1;
mod p2;
mod root;
mod state;

pub use self::p1::{module_linker, preopen};
pub use self::p2::{AddHostFunctions, component_linker};
pub use self::{root::WasiRoot, state::GuestState};
