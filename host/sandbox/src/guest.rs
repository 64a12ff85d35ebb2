//! One run of a program in a fresh sandbox.

use std::{any::Any, fs::File, panic::AssertUnwindSafe, sync::Arc};

use creel_model::{End, Refusal};
use futures::FutureExt;
use wasmtime::{CallHook, Engine, GcHeapOutOfMemory, Store, Trap, format_err};
use wasmtime_wasi::{I32Exit, WasiCtx, WasiView};

use crate::engine::{LinkedProgram, START};
use crate::fs::{FileEdits, TaskFs, WorkdirChanges};
use crate::stdio::{
    GuestPipe, InputReader, OnDemandStdin, StdStream, TaskLogs, streams::LogWriter,
};
use crate::wasi::{self, GuestState, WasiRoot};
use crate::{bounds, memory::MemoryLimit, network::GuestNetwork};

/// A guest yields each time that it has burnt this much: some tens of microseconds of its own code,
/// or some milliseconds of the host calls that are too cheap to be shimmed.
const YIELD_FUEL: u64 = 250_000;

/// All that a guest can reach, and its limits.
pub struct Capabilities<'a> {
    pub args: Vec<&'a str>,
    pub env: Vec<(&'a str, &'a str)>,
    pub stdin: Option<InputReader>,
    /// If set, this replaces `stdin`.
    pub stdin_on_demand: Option<OnDemandStdin>,
    /// If set, these pipes are standard input and output, and replace `stdin` and the log.
    pub pipes: Option<[GuestPipe; 2]>,
    pub logs: &'a Arc<TaskLogs>,
    pub root: &'a WasiRoot,
    pub fs: TaskFs,
    pub network: Option<GuestNetwork>,
    /// The state of the host functions that were added from outside this crate.
    pub extension: Option<Box<dyn Any + Send>>,
    pub memory: u64,
    pub fuel: Option<u64>,
}

/// Why a guest stopped running.
pub enum Termination {
    Exit(u8),
    Trap(wasmtime::Error),
    OutOfFuel,
    Timeout,
    Stopped(End),
    /// The guest read from a standard input that could not be fetched.
    NoStdin(Refusal),
}

/// How a run ended, and what it used.
pub struct GuestRun {
    pub ending: Termination,
    pub fuel: u64,
    pub peak_memory: u64,
    /// Whether the guest asked for memory beyond its limit.
    pub refused_memory: bool,
    pub edits: FileEdits,
    pub changes: WorkdirChanges,
}

fn new_state(capabilities: Capabilities<'_>) -> GuestState {
    let mut builder = WasiCtx::builder();
    builder
        .args(&capabilities.args)
        .envs(&capabilities.env)
        .initial_cwd("/")
        .stdout(LogWriter::new(capabilities.logs, StdStream::Stdout))
        .stderr(LogWriter::new(capabilities.logs, StdStream::Stderr))
        .max_random_size(bounds::TRANSFER_BYTES.into())
        .allow_tcp(false)
        .allow_udp(false)
        .allow_ip_name_lookup(false);
    if let Some(stdin) = capabilities.stdin {
        builder.stdin(stdin);
    }
    if let Some(stdin) = capabilities.stdin_on_demand {
        builder.stdin(stdin);
    }
    if let Some([stdin, stdout]) = capabilities.pipes {
        builder.stdin(stdin).stdout(stdout);
    }
    if let Some(network) = &capabilities.network {
        network.allow(&mut builder);
    }
    let mut wasi = builder.build_p1();
    *wasi.ctx().ctx.filesystem() = capabilities.root.preopen.clone();
    wasi.ctx().table.set_max_capacity(bounds::HANDLES);

    let Capabilities { fs, network, extension, memory, .. } = capabilities;
    GuestState {
        wasi,
        fs,
        descriptors: Default::default(),
        limit: MemoryLimit::new(memory),
        network,
        http: Default::default(),
        extension,
        memory: None,
    }
}

pub(crate) fn new_store(engine: &Engine, capabilities: Capabilities<'_>) -> Store<GuestState> {
    let fuel = capabilities.fuel.unwrap_or(u64::MAX);
    let mut store = Store::new(engine, new_state(capabilities));
    store.limiter(|state| &mut state.limit);
    store.set_hostcall_fuel(bounds::HOST_CALL_BYTES);
    store.set_max_component_handles(bounds::HANDLES);
    let fuelled = store.set_fuel(fuel).and(store.fuel_async_yield_interval(Some(YIELD_FUEL)));
    fuelled.expect("the engine counts fuel");
    store
}

/// Runs a program until it ends or passes a limit, or until `interrupted` or `expiry` completes.
pub async fn run_guest(
    program: &LinkedProgram,
    capabilities: Capabilities<'_>,
    interrupted: impl Future<Output = Termination>,
    expiry: impl Future<Output = ()>,
) -> GuestRun {
    let (fuel, root) = (capabilities.fuel.unwrap_or(u64::MAX), &capabilities.root.folder);
    let logs = capabilities.logs;
    let mut store = new_store(program.engine(), capabilities);
    // Wasmtime calls this at each call to the host, which includes each yield for fuel.
    let (metered, earlier_fuel) = (logs.clone(), logs.meter.fuel());
    store.call_hook(move |store, hook| {
        if matches!(hook, CallHook::CallingHost) {
            let burnt = fuel - store.get_fuel()?;
            metered.meter.record(earlier_fuel.saturating_add(burnt), store.data().limit.used);
        }
        Ok(())
    });

    let ending = tokio::select! {
        biased;
        ending = interrupted => ending,
        result = AssertUnwindSafe(start(program, &mut store, root)).catch_unwind() => {
            let result = result.unwrap_or_else(|_| Err(format_err!("a call to the host failed")));
            result.map_or_else(Termination::from, Termination::Exit)
        }
        () = expiry => Termination::Timeout,
    };

    let fuel = fuel - store.get_fuel().expect("the engine counts fuel");
    let gc_heap = store.gc_heap_capacity();
    let GuestState { fs, limit, .. } = store.into_data();
    let is_heap_full =
        matches!(&ending, Termination::Trap(error) if error.is::<GcHeapOutOfMemory<()>>());
    let refused_memory = is_heap_full || limit.refused_other_than(gc_heap);
    if refused_memory {
        logs.note_refused_memory();
    }
    let (edits, changes) = fs.finish(matches!(ending, Termination::Exit(_)));
    GuestRun { ending, fuel, peak_memory: limit.used, refused_memory, edits, changes }
}

async fn start(
    program: &LinkedProgram,
    store: &mut Store<GuestState>,
    root: &Arc<File>,
) -> wasmtime::Result<u8> {
    match program {
        LinkedProgram::Module(module) => {
            wasi::preopen(store.data_mut(), root)?;
            let instance = module.instantiate_async(&mut *store).await?;
            instance.get_typed_func::<(), ()>(&mut *store, START)?.call_async(store, ()).await?;
            Ok(0)
        }
        LinkedProgram::Component(component) => {
            let command = component.instantiate_async(&mut *store).await?;
            Ok(command.wasi_cli_run().call_run(store).await?.is_err().into())
        }
    }
}

impl From<wasmtime::Error> for Termination {
    fn from(error: wasmtime::Error) -> Self {
        match (error.downcast_ref(), error.downcast_ref()) {
            // As on Unix, only the low byte of the code counts.
            (Some(I32Exit(code)), _) => Self::Exit(*code as u8),
            (_, Some(Trap::OutOfFuel)) => Self::OutOfFuel,
            _ => Self::Trap(error),
        }
    }
}
