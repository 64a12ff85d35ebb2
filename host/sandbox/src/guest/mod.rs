//! One run of a program in a fresh sandbox. [`Grant`] is everything that it can reach.
//!
//! Wasmtime implements WASI. Two shims, one for each preview, stand before the calls that the disk
//! ledger must hear of, and before those that could keep a core for long on little fuel.

mod memory;
mod network;
mod on_demand;
mod p1;
mod p2;
mod p2_files;
pub mod service;
mod streams;

use std::{fs::File, panic::AssertUnwindSafe, sync::Arc};

use creel_model::{End, Refusal};
use futures::FutureExt;
use wasmtime::{Engine, GcHeapOutOfMemory, Memory, Store, Trap, format_err};
use wasmtime_wasi::{I32Exit, WasiCtx, WasiCtxView, WasiView, p1::WasiP1Ctx};

use self::{memory::MemoryLimit, streams::Printer};
pub use self::{network::Network, on_demand::OnDemand, streams::Reader};
pub use self::{p1::module_linker, p2::component_linker};
use crate::logs::{Logs, Which};
use crate::{bounds, disk::Ledger, engine::Linked, master, shuffle::Pipe, workdir::Workdir};

/// The function that runs a preview-1 module.
pub const START: &str = "_start";
/// A guest yields each time that it has burnt this much: some tens of microseconds of its own code,
/// or some milliseconds of the host calls that are too cheap to be shimmed.
const YIELD_FUEL: u64 = 250_000;

pub struct Grant<'a> {
    pub args: Vec<&'a str>,
    pub env: Vec<(&'a str, &'a str)>,
    pub stdin: Option<Reader>,
    /// In place of `stdin`.
    pub stdin_on_demand: Option<OnDemand>,
    /// Standard input and output, in place of `stdin` and the log.
    pub pipes: Option<[Pipe; 2]>,
    pub logs: &'a Arc<Logs>,
    pub workdir: &'a Workdir,
    pub ledger: Ledger,
    pub network: Option<Network>,
    pub master: Option<master::Guest>,
    pub memory: u64,
    pub fuel: Option<u64>,
}

pub enum Ending {
    Exit(u8),
    Trap(wasmtime::Error),
    OutOfFuel,
    Timeout,
    Stopped(End),
    /// It read standard input that could not be fetched.
    NoStdin(Refusal),
}

/// How a run ended, and what it used.
pub struct Run {
    pub ending: Ending,
    pub fuel: u64,
    pub peak_memory: u64,
    pub refused_memory: bool,
    pub ledger: Ledger,
}

/// What the host keeps for one sandbox.
pub struct State {
    /// Serves preview 2 as well.
    wasi: WasiP1Ctx,
    ledger: Ledger,
    limit: MemoryLimit,
    network: Option<Network>,
    master: Option<master::Guest>,
    /// A module's exported memory, once it has been looked up.
    memory: Option<Memory>,
}

impl WasiView for State {
    fn ctx(&mut self) -> WasiCtxView<'_> {
        self.wasi.ctx()
    }
}

impl State {
    fn new(grant: Grant<'_>) -> Self {
        let mut builder = WasiCtx::builder();
        builder
            .args(&grant.args)
            .envs(&grant.env)
            .initial_cwd("/")
            .stdout(Printer::new(grant.logs, Which::Stdout))
            .stderr(Printer::new(grant.logs, Which::Stderr))
            .max_random_size(bounds::TRANSFER_BYTES.into())
            .allow_tcp(false)
            .allow_udp(false)
            .allow_ip_name_lookup(false);
        if let Some(stdin) = grant.stdin {
            builder.stdin(stdin);
        }
        if let Some(stdin) = grant.stdin_on_demand {
            builder.stdin(stdin);
        }
        if let Some([stdin, stdout]) = grant.pipes {
            builder.stdin(stdin).stdout(stdout);
        }
        if let Some(network) = &grant.network {
            network.allow(&mut builder);
        }
        let mut wasi = builder.build_p1();
        *wasi.ctx().ctx.filesystem() = grant.workdir.preopen.clone();
        wasi.ctx().table.set_max_capacity(bounds::HANDLES);

        let Grant { ledger, network, master, memory, .. } = grant;
        Self { wasi, ledger, limit: MemoryLimit::new(memory), network, master, memory: None }
    }
}

fn new_store(engine: &Engine, grant: Grant<'_>) -> Store<State> {
    let fuel = grant.fuel.unwrap_or(u64::MAX);
    let mut store = Store::new(engine, State::new(grant));
    store.limiter(|state| &mut state.limit);
    store.set_hostcall_fuel(bounds::HOST_CALL_BYTES);
    store.set_max_component_handles(bounds::HANDLES);
    let fuelled = store.set_fuel(fuel).and(store.fuel_async_yield_interval(Some(YIELD_FUEL)));
    fuelled.expect("the engine counts fuel");
    store
}

/// Runs a program until it ends or passes a limit, or until `interrupted` or `expiry` completes.
pub async fn run(
    program: &Linked,
    grant: Grant<'_>,
    interrupted: impl Future<Output = Ending>,
    expiry: impl Future<Output = ()>,
) -> Run {
    let (fuel, root) = (grant.fuel.unwrap_or(u64::MAX), &grant.workdir.root);
    let mut store = new_store(program.engine(), grant);

    let ending = tokio::select! {
        biased;
        ending = interrupted => ending,
        result = AssertUnwindSafe(start(program, &mut store, root)).catch_unwind() => {
            let result = result.unwrap_or_else(|_| Err(format_err!("a call to the host failed")));
            result.map_or_else(Ending::from, Ending::Exit)
        }
        () = expiry => Ending::Timeout,
    };

    let fuel = fuel - store.get_fuel().expect("the engine counts fuel");
    let gc_heap = store.gc_heap_capacity();
    let State { mut ledger, limit, .. } = store.into_data();
    ledger.open.clear();
    let is_heap_full =
        matches!(&ending, Ending::Trap(error) if error.is::<GcHeapOutOfMemory<()>>());
    let refused_memory = is_heap_full || limit.refused_other_than(gc_heap);
    Run { ending, fuel, peak_memory: limit.used, refused_memory, ledger }
}

async fn start(
    program: &Linked,
    store: &mut Store<State>,
    root: &Arc<File>,
) -> wasmtime::Result<u8> {
    match program {
        Linked::Module(module) => {
            p1::preopen(&mut store.data_mut().ledger, root);
            let instance = module.instantiate_async(&mut *store).await?;
            instance.get_typed_func::<(), ()>(&mut *store, START)?.call_async(store, ()).await?;
            Ok(0)
        }
        Linked::Component(component) => {
            let command = component.instantiate_async(&mut *store).await?;
            Ok(command.wasi_cli_run().call_run(store).await?.is_err().into())
        }
    }
}

impl From<wasmtime::Error> for Ending {
    fn from(error: wasmtime::Error) -> Self {
        match (error.downcast_ref(), error.downcast_ref()) {
            // As on Unix, only the low byte of the code counts.
            (Some(I32Exit(code)), _) => Self::Exit(*code as u8),
            (_, Some(Trap::OutOfFuel)) => Self::OutOfFuel,
            _ => Self::Trap(error),
        }
    }
}
