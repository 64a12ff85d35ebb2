//! WASI as a guest sees it.
//!
//! Wasmtime implements WASI. Shims replace the calls that touch files or the network, and those
//! that could keep a core for long on little fuel.

mod network;
mod p1;
mod p2;
mod p2_files;
mod root;
mod state;

pub use self::network::{GuestNetwork, Resolver};
pub use self::p1::{module_linker, preopen};
pub use self::p2::{AddHostFunctions, component_linker};
pub use self::{root::WasiRoot, state::GuestState};
