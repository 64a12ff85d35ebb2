//! The data in a sandbox's store.

use std::{any::Any, fs::File, sync::Arc};

use rustc_hash::FxHashMap;
use wasmtime::Memory;
use wasmtime_wasi::{WasiCtxView, WasiView, filesystem::Descriptor, p1::WasiP1Ctx};

use crate::fs::{OpenFile, TaskFs};
use crate::{http::GuestHttp, memory::MemoryLimit, network::GuestNetwork};

/// The files and folders that a guest has open, by its preview-1 descriptor or preview-2 handle.
pub type Descriptors = FxHashMap<u32, OpenDescriptor>;

pub struct OpenDescriptor {
    pub(crate) open: Arc<OpenFile>,
    /// Whether every write goes to the end of the file. Only preview 1 sets this.
    pub appends: bool,
}

/// What the host keeps for one sandbox.
pub struct GuestState {
    /// This context serves preview 2 as well as preview 1.
    pub(crate) wasi: WasiP1Ctx,
    pub(crate) fs: TaskFs,
    pub(crate) descriptors: Descriptors,
    pub(crate) limit: MemoryLimit,
    pub(crate) network: Option<GuestNetwork>,
    pub(crate) http: GuestHttp,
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

/// The open file or folder behind one of wasmtime's descriptors.
pub fn file_of(descriptor: &Descriptor) -> &Arc<File> {
    match descriptor {
        Descriptor::File(file) => &file.file,
        Descriptor::Dir(folder) => &folder.dir,
    }
}
