//! The data in a sandbox's store.

use std::any::Any;

use wasmtime::Memory;
use wasmtime_wasi::{WasiCtxView, WasiView, p1::WasiP1Ctx};

use super::network::GuestNetwork;
use crate::{fs::TaskFs, memory::MemoryLimit};

/// What the host keeps for one sandbox.
pub struct GuestState {
    /// This context serves preview 2 as well as preview 1.
    pub(crate) wasi: WasiP1Ctx,
    pub(crate) ledger: TaskFs,
    pub(crate) limit: MemoryLimit,
    pub(crate) network: Option<GuestNetwork>,
    pub(crate) extension: Option<Box<dyn Any + Send>>,
    /// A module's exported memory, once it has been looked up.
    pub(crate) memory: Option<Memory>,
}

impl GuestState {
    /// The extension that came with the guest's capabilities, if it has one of this type.
    pub fn extension<T: Any>(&mut self) -> Option<&mut T> {
        self.extension.as_mut()?.downcast_mut()
    }
}

impl WasiView for GuestState {
    fn ctx(&mut self) -> WasiCtxView<'_> {
        self.wasi.ctx()
    }
}
