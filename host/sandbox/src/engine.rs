//! Wasmtime's settings, and linking compiled code to what a guest may import.

use std::{
    hash::{DefaultHasher, Hash, Hasher},
    num::NonZeroUsize,
    path::Path,
    sync::OnceLock,
};

use creel_model::units::{GIB, KIB, MIB};
use wasmtime::component::{self, Component};
use wasmtime::{Config, Enabled, Engine, ExternType, InstancePre, Linker, Module};
use wasmtime::{PoolingAllocationConfig, Precompiled, Result, WasmBacktraceDetails, bail};
use wasmtime_wasi::p2::bindings::CommandPre;

use crate::bounds;
pub use crate::wasi::AddHostFunctions;
use crate::wasi::{self, GuestState};

/// The function that runs a preview-1 module.
pub const START: &str = "_start";

/// How many sandboxes a runner's shared pool holds at once. Making a slot takes time at start-up, and a sandbox
/// that finds none free is only slower to start.
pub const POOL_SLOTS: u32 = 256;
/// The largest memory that fits in the pool.
pub const POOL_MEMORY_BYTES: u64 = 4 * GIB;
/// The stack for the host's own calls, on top of the guest's.
const HOST_STACK_BYTES: usize = MIB as usize;

/// Names the cache folder of compiled code. It changes with wasmtime's version, its settings and
/// the processor's features.
pub fn code_version() -> String {
    let mut hasher = DefaultHasher::new();
    WasmEngine::unpooled(|_| Ok(())).engine.precompile_compatibility_hash().hash(&mut hasher);
    format!("{:016x}", hasher.finish())
}

fn config() -> Config {
    let mut config = Config::new();
    config
        .consume_fuel(true)
        .relaxed_simd_deterministic(true)
        .wasm_gc(true)
        .wasm_function_references(true)
        .wasm_exceptions(true)
        // C++ programs have atomic instructions even when they start no thread, and those belong to
        // this feature.
        .wasm_threads(true)
        .shared_memory(false)
        .max_wasm_stack(bounds::STACK_BYTES)
        .async_stack_size(bounds::STACK_BYTES + HOST_STACK_BYTES)
        .native_unwind_info(false)
        .wasm_backtrace_details(WasmBacktraceDetails::Disable)
        .wasm_backtrace_max_frames(NonZeroUsize::new(bounds::BACKTRACE_FRAMES));
    config
}

/// The pool's settings. Every slot has room for the largest program that the pool accepts, so no
/// program can use up another's share.
fn pool(slots: u32) -> PoolingAllocationConfig {
    const MEMORIES: u32 = 1;
    const GC_HEAPS: u32 = 1;
    const TABLES: u32 = 4;
    const INSTANCES: u32 = bounds::INSTANCES as u32;
    let mut pool = PoolingAllocationConfig::new();
    pool.total_stacks(slots)
        .total_component_instances(slots)
        .total_core_instances(slots * INSTANCES)
        .total_memories(slots * (MEMORIES + GC_HEAPS))
        .total_gc_heaps(slots * GC_HEAPS)
        .total_tables(slots * TABLES)
        .max_core_instances_per_component(INSTANCES)
        .max_memories_per_component(MEMORIES)
        .max_memories_per_module(MEMORIES)
        .max_tables_per_component(TABLES)
        .max_tables_per_module(TABLES)
        .max_core_instance_size(16 * MIB as usize)
        .max_component_instance_size(16 * MIB as usize)
        .max_memory_size(POOL_MEMORY_BYTES as usize)
        .table_elements(bounds::TABLE_ELEMENTS)
        .max_unused_warm_slots(32)
        .linear_memory_keep_resident(2 * MIB as usize)
        .table_keep_resident(64 * KIB as usize)
        .pagemap_scan(Enabled::Auto);
    pool
}

/// A program that is ready to be instantiated.
#[derive(Clone)]
pub enum LinkedProgram {
    Module(InstancePre<GuestState>),
    Component(CommandPre<GuestState>),
}

impl LinkedProgram {
    pub fn engine(&self) -> &Engine {
        match self {
            Self::Module(module) => module.module().engine(),
            Self::Component(component) => component.engine(),
        }
    }
}

/// An engine with its linkers, which are made when first needed.
pub struct WasmEngine {
    engine: Engine,
    add_host_functions: AddHostFunctions,
    modules: OnceLock<Linker<GuestState>>,
    components: OnceLock<component::Linker<GuestState>>,
}

impl WasmEngine {
    fn new(config: &Config, add_host_functions: AddHostFunctions) -> Result<Self> {
        let engine = Engine::new(config)?;
        Ok(Self {
            engine,
            add_host_functions,
            modules: OnceLock::new(),
            components: OnceLock::new(),
        })
    }

    /// An engine that maps each sandbox's memory afresh. It runs the same compiled code as the
    /// pooled one.
    pub fn unpooled(add_host_functions: AddHostFunctions) -> Self {
        Self::new(&config(), add_host_functions).expect("wasmtime accepts Creel's settings")
    }

    /// An engine that reuses memory from a pool, for up to `slots` sandboxes at once. It fails on a
    /// host that will not reserve the pool's address space.
    pub fn pooled(add_host_functions: AddHostFunctions, slots: u32) -> Result<Self> {
        Self::new(config().allocation_strategy(pool(slots)), add_host_functions)
    }

    pub(crate) fn inner(&self) -> &Engine {
        &self.engine
    }

    /// Builds both linkers, and so fails if any shim does not attach.
    pub fn check_shims(&self) -> Result<()> {
        self.module_linker()?;
        self.component_linker().map(drop)
    }

    pub(crate) fn module_linker(&self) -> Result<&Linker<GuestState>> {
        get_or_build(&self.modules, || wasi::module_linker(&self.engine))
    }

    pub(crate) fn component_linker(&self) -> Result<&component::Linker<GuestState>> {
        get_or_build(&self.components, || {
            wasi::component_linker(&self.engine, self.add_host_functions)
        })
    }

    pub(crate) fn link_module(&self, module: &Module) -> Result<LinkedProgram> {
        let linked = self.module_linker()?.instantiate_pre(module)?;
        match module.get_export(START) {
            Some(ExternType::Func(start)) if start.params().len() + start.results().len() == 0 => {}
            _ => bail!("it exports no `{}` function, so it may be a library", START),
        }
        Ok(LinkedProgram::Module(linked))
    }

    pub(crate) fn link_component(&self, component: &Component) -> Result<LinkedProgram> {
        let linked = self.component_linker()?.instantiate_pre(component)?;
        Ok(LinkedProgram::Component(CommandPre::new(linked)?))
    }

    /// # Safety
    ///
    /// The file is native code and will be run, so it must have been written by Creel's compiler,
    /// and must not change while it is in use.
    pub unsafe fn load(&self, file: &Path) -> Result<LinkedProgram> {
        // SAFETY: the caller promises that Creel's compiler wrote the file, and that it will not
        // change.
        unsafe {
            match Engine::detect_precompiled_file(file)? {
                Some(Precompiled::Module) => {
                    self.link_module(&Module::deserialize_file(&self.engine, file)?)
                }
                Some(Precompiled::Component) => {
                    self.link_component(&Component::deserialize_file(&self.engine, file)?)
                }
                None => bail!("{} is not compiled code", file.display()),
            }
        }
    }
}

fn get_or_build<T>(cell: &OnceLock<T>, build: impl FnOnce() -> Result<T>) -> Result<&T> {
    match cell.get() {
        Some(built) => Ok(built),
        None => build().map(|built| cell.get_or_init(|| built)),
    }
}
