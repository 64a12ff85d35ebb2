//! The folder that a guest sees as `/`.

use std::{fs::File, path::Path, sync::Arc};

use creel_model::{Result, refusal};
use wasmtime_wasi::filesystem::{Descriptor, WasiFilesystemCtx, WasiFilesystemCtxView};
use wasmtime_wasi::p2::bindings::filesystem::preopens::Host;
use wasmtime_wasi::{FsPerms, ResourceTable, WasiCtx};

/// A folder that is opened once, and can then be the root of many guests in turn.
pub struct WasiRoot {
    pub folder: Arc<File>,
    /// Each guest gets a clone of this, which costs no system call.
    pub(crate) preopen: WasiFilesystemCtx,
}

impl WasiRoot {
    pub fn open(path: &Path) -> Result<Self> {
        preopen(path)
            .map_err(|error| refusal!(Failed, "could not open a working directory: {error}"))
    }
}

fn preopen(path: &Path) -> wasmtime::Result<WasiRoot> {
    let mut wasi = WasiCtx::builder()
        .allow_blocking_current_thread(true)
        .preopened_dir(path, "/", FsPerms::ReadWrite)?
        .build();
    let mut table = ResourceTable::new();
    let mut view = WasiFilesystemCtxView { ctx: wasi.filesystem(), table: &mut table };
    let (root, _) = Host::get_directories(&mut view)?.remove(0);
    let Descriptor::Dir(root) = table.delete(root)? else { wasmtime::bail!("it is not a folder") };
    Ok(WasiRoot { folder: root.dir, preopen: wasi.filesystem().clone() })
}
