//! The shim for preview 2, apart from its files and sockets.

use wasmtime::component::{HasSelf, Linker, Resource, ResourceTable};
use wasmtime::{Engine, Result, ensure};
use wasmtime_wasi::p2::bindings::random::{insecure, random};
use wasmtime_wasi::p2::bindings::{cli::environment, filesystem};
use wasmtime_wasi::p2::{DynPollable, StreamResult};
use wasmtime_wasi::{WasiView, cli::WasiCliView, random::WasiRandomView};
use wasmtime_wasi_io::bindings::wasi::io::poll;
use wasmtime_wasi_io::bindings::wasi::io::streams::{self, HostInputStream, HostOutputStream};

use super::{GuestState, network};
use crate::bounds;

/// Defines host functions other than WASI, which every component may import.
pub type AddHostFunctions = fn(&mut Linker<GuestState>) -> Result<()>;

/// Replaces functions of one interface with their bodies, and gives up the core after each if the
/// turn is over. The version is the one that wasmtime defines, which serves all of 0.2.
macro_rules! shim {
    ($linker:ident, $interface:literal, $state:ident, $($name:literal($($arg:ident),*) => $body:expr;)+) => {
        let mut interface = $linker.instance(concat!($interface, "@0.2.12"))?;
        $(interface.func_wrap_async($name, |mut store, ($($arg,)*)| {
            Box::new(async move {
                let $state: &mut GuestState = store.data_mut();
                let result: wasmtime::Result<_> = $body;
                crate::turn::yield_if_due().await;
                Ok((result?,))
            })
        })?;)+
    };
}
pub(super) use shim;

pub fn component_linker(
    engine: &Engine,
    add_host_functions: AddHostFunctions,
) -> Result<Linker<GuestState>> {
    let mut linker = Linker::new(engine);
    wasmtime_wasi::p2::add_to_linker_async(&mut linker)?;
    add_host_functions(&mut linker)?;
    linker.allow_shadowing(true);
    filesystem::types::add_to_linker::<_, HasSelf<GuestState>>(&mut linker, |state| state)?;
    network::add_to_linker(&mut linker)?;
    pace_slow_calls(&mut linker)?;
    Ok(linker)
}

fn pace_slow_calls(linker: &mut Linker<GuestState>) -> Result<()> {
    shim! { linker, "wasi:cli/environment", state,
        "get-arguments"() => environment::Host::get_arguments(&mut state.cli());
        "get-environment"() => environment::Host::get_environment(&mut state.cli());
    }
    shim! { linker, "wasi:random/random", state,
        "get-random-bytes"(size) => random::Host::get_random_bytes(state.random(), size);
    }
    shim! { linker, "wasi:random/insecure", state,
        "get-insecure-random-bytes"(size) =>
            insecure::Host::get_insecure_random_bytes(state.random(), size);
    }
    shim! { linker, "wasi:io/poll", state,
        "poll"(pollables) => poll(state.ctx().table, pollables).await;
    }
    shim! { linker, "wasi:io/streams", state,
        "[method]input-stream.read"(stream, size) => on_stream(state, |table| table.read(stream, size)).await;
        "[method]input-stream.skip"(stream, size) => on_stream(state, |table| table.skip(stream, size)).await;
        "[method]output-stream.write"(stream, bytes) =>
            on_stream(state, |table| table.write(stream, bytes)).await;
        "[method]output-stream.write-zeroes"(stream, size) =>
            on_stream(state, |table| table.write_zeroes(stream, size)).await;
        "[method]output-stream.splice"(stream, source, size) =>
            on_stream(state, |table| table.splice(stream, source, size)).await;
    }
    Ok(())
}

async fn poll(table: &mut ResourceTable, list: Vec<Resource<DynPollable>>) -> Result<Vec<u32>> {
    ensure!(list.len() <= bounds::HANDLES, "it polled more than {} things", bounds::HANDLES);
    poll::Host::poll(table, list).await
}

async fn on_stream<T>(
    state: &mut GuestState,
    call: impl FnOnce(&mut ResourceTable) -> StreamResult<T>,
) -> Result<Result<T, streams::StreamError>> {
    if let Some(network) = &state.network {
        network.catch_up().await;
    }
    let table = state.ctx().table;
    match call(table) {
        Ok(value) => Ok(Ok(value)),
        Err(error) => streams::Host::convert_stream_error(table, error).map(Err),
    }
}
