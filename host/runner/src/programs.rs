//! Gets programs compiled and loaded, and decides which sandboxes come from the pool.

use std::{collections::VecDeque, path::Path, sync::Arc, sync::OnceLock};

use creel_model::{AppId, Code, Program, Result, refusal, wire::runner::Compile};
use parking_lot::Mutex;
use tokio::sync::{Semaphore, SemaphorePermit};

use creel_sandbox::{AddHostFunctions, LinkedProgram, POOL_MEMORY_BYTES, POOL_SLOTS, WasmEngine};

use crate::{bounds, daemon::DaemonClient};

/// A program as loaded for the pool, or for sandboxes outside it.
#[derive(Clone)]
pub struct LoadedProgram {
    pub linked: LinkedProgram,
    pub pooled: bool,
    /// The compiled code, which the node may have evicted since.
    file: Arc<Path>,
}

/// A program in an engine of its own, which has room for one sandbox at a time.
pub struct DedicatedProgram<'a> {
    pub linked: LinkedProgram,
    _place: SemaphorePermit<'a>,
}

pub struct ProgramCache {
    daemon: DaemonClient,
    pooled: Option<WasmEngine>,
    unpooled: OnceLock<WasmEngine>,
    add_host_functions: AddHostFunctions,
    slots: Semaphore,
    /// There is a place for one [`DedicatedProgram`] for each core.
    dedicated: Semaphore,
    /// The programs loaded most recently, newest first, by their code and whether the pool was
    /// wanted.
    recent: Mutex<VecDeque<((Code, bool), LoadedProgram)>>,
}

impl ProgramCache {
    /// Fails if a shim does not attach, since guests would then escape the limit that it keeps.
    pub fn new(
        daemon: DaemonClient,
        add_host_functions: AddHostFunctions,
        cores: usize,
    ) -> Result<Self> {
        let pooled = WasmEngine::pooled(add_host_functions, POOL_SLOTS)
            .inspect_err(|error| tracing::info!("running without a pool of sandboxes: {error:#}"));
        let cache = Self {
            daemon,
            pooled: pooled.ok(),
            unpooled: OnceLock::new(),
            add_host_functions,
            slots: Semaphore::new(POOL_SLOTS as usize),
            dedicated: Semaphore::new(cores),
            recent: Mutex::default(),
        };
        let engine = cache.pooled.as_ref().unwrap_or_else(|| cache.unpooled());
        engine.check_shims().map_err(|error| {
            refusal!(Failed, "this build cannot hold guests to their limits: {error:#}")
        })?;
        Ok(cache)
    }

    /// Takes a place in the pool for a sandbox with this much memory, if one is free and it fits.
    pub fn slot(&self, memory: u64) -> Option<SemaphorePermit<'_>> {
        self.slots.try_acquire().ok().filter(|_| memory <= POOL_MEMORY_BYTES)
    }

    /// Returns a program that is loaded already. The caller must have checked that it may be run.
    pub fn loaded(&self, code: Code, for_pool: bool) -> Option<LoadedProgram> {
        let recent = self.recent.lock();
        recent.iter().find(|(key, _)| *key == (code, for_pool)).map(|(_, loaded)| loaded.clone())
    }

    /// Loads a program. This always asks the daemon, since only the daemon knows whether `app` may
    /// run it.
    pub async fn load(
        &self,
        app: AppId,
        program: &Program,
        for_pool: bool,
    ) -> Result<LoadedProgram> {
        let compile = |damaged| self.daemon.ask(Compile { app, program: program.clone(), damaged });
        let file = compile(false).await?;
        if let Some(loaded) = self.loaded(program.code, for_pool) {
            return Ok(loaded);
        }
        let loaded = match self.open(&file, for_pool) {
            Ok(loaded) => loaded,
            Err(_) => self.open(&compile(true).await?, for_pool).map_err(|error| {
                refusal!(Failed, "could not load the compiled {}: {error:#}", program.name)
            })?,
        };
        let mut recent = self.recent.lock();
        recent.push_front(((program.code, for_pool), loaded.clone()));
        recent.truncate(bounds::KEPT_PROGRAMS);
        Ok(loaded)
    }

    /// Loads a pooled program again in an engine of its own, if a place is free and its file is still
    /// there.
    pub fn dedicate(&self, program: &LoadedProgram) -> Option<DedicatedProgram<'_>> {
        let place = self.dedicated.try_acquire().ok().filter(|_| program.pooled)?;
        let engine = WasmEngine::pooled(self.add_host_functions, 1).ok()?;
        Some(DedicatedProgram { linked: link(&engine, &program.file).ok()?, _place: place })
    }

    fn unpooled(&self) -> &WasmEngine {
        self.unpooled.get_or_init(|| WasmEngine::unpooled(self.add_host_functions))
    }

    /// A program that is too large for the pool's slots runs outside it.
    fn open(&self, file: &Path, for_pool: bool) -> wasmtime::Result<LoadedProgram> {
        let (linked, pooled) =
            match self.pooled.as_ref().filter(|_| for_pool).map(|it| link(it, file)) {
                Some(Ok(linked)) => (linked, true),
                _ => (link(self.unpooled(), file)?, false),
            };
        Ok(LoadedProgram { linked, pooled, file: file.into() })
    }
}

/// `file` must be one that the daemon named as compiled code.
fn link(engine: &WasmEngine, file: &Path) -> wasmtime::Result<LinkedProgram> {
    // SAFETY: the daemon names only files that Creel's compiler wrote. They are in folders that no
    // guest can reach, and are replaced whole, never changed.
    unsafe { engine.load(file) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_runner_does_not_start_if_a_guest_could_go_round_the_shims() {
        let start = |add| ProgramCache::new(DaemonClient::at(Path::new("unused")), add, 1);
        assert!(start(|_| Ok(())).is_ok());

        // This stands for an upgrade after which wasmtime defines a second version of WASI.
        let refusal = start(|linker| linker.instance("wasi:io/poll@0.2.63").map(drop)).err();
        assert!(refusal.unwrap().message.contains("need one version of WASI"));
    }
}
