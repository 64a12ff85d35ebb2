//! The shims for preview 2, and the linker that holds them.

mod files;
mod http;
mod shims;
mod sockets;

use wasmtime::component::{HasSelf, Linker, Resource, ResourceTable};
use wasmtime::{Engine, Result, ensure};
use wasmtime_wasi::p2::bindings::random::{insecure, random};
use wasmtime_wasi::p2::bindings::{cli::environment, filesystem};
use wasmtime_wasi::p2::{DynPollable, StreamResult};
use wasmtime_wasi::{WasiView, cli::WasiCliView, random::WasiRandomView};
use wasmtime_wasi_io::bindings::wasi::io::poll;
use wasmtime_wasi_io::bindings::wasi::io::streams::{self, HostInputStream, HostOutputStream};

use self::shims::{Shims, shim};
use super::state::GuestState;
use crate::bounds;

/// Defines host functions other than WASI, which every component may import.
pub type AddHostFunctions = fn(&mut Linker<GuestState>) -> Result<()>;

pub fn component_linker(
    engine: &Engine,
    add_host_functions: AddHostFunctions,
) -> Result<Linker<GuestState>> {
    let mut linker = Linker::new(engine);
    wasmtime_wasi::p2::add_to_linker_async(&mut linker)?;
    wasmtime_wasi_http::p2::add_only_http_to_linker_async(&mut linker)?;
    add_host_functions(&mut linker)?;
    shim_files(&mut linker)?;
    let mut shims = Shims::new(&mut linker)?;
    sockets::attach(&mut shims)?;
    http::attach(&mut shims)?;
    shim_slow_calls(&mut shims)?;
    Ok(linker)
}

/// Replaces the whole of `wasi:filesystem/types`, under the names in wasmtime's own bindings.
fn shim_files(linker: &mut Linker<GuestState>) -> Result<()> {
    let add = |linker: &mut Linker<GuestState>| {
        filesystem::types::add_to_linker::<_, HasSelf<GuestState>>(linker, |state| state)
    };
    let is_defined = add(linker.allow_shadowing(false)).is_err();
    ensure!(is_defined, "wasmtime defines no `wasi:filesystem/types` for a shim to replace");
    add(linker.allow_shadowing(true))
}

fn shim_slow_calls(shims: &mut Shims<'_>) -> Result<()> {
    shim! { shims, "wasi:cli/environment", state,
        "get-arguments"() => environment::Host::get_arguments(&mut state.cli());
        "get-environment"() => environment::Host::get_environment(&mut state.cli());
    }
    shim! { shims, "wasi:random/random", state,
        "get-random-bytes"(size) => random::Host::get_random_bytes(state.random(), size);
    }
    shim! { shims, "wasi:random/insecure", state,
        "get-insecure-random-bytes"(size) =>
            insecure::Host::get_insecure_random_bytes(state.random(), size);
    }
    shim! { shims, "wasi:io/poll", state,
        "poll"(pollables) => poll(state.ctx().table, pollables).await;
    }
    shim! { shims, "wasi:io/streams", state,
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
        network.wait_for_bandwidth().await;
    }
    let table = state.ctx().table;
    match call(table) {
        Ok(value) => Ok(Ok(value)),
        Err(error) => streams::Host::convert_stream_error(table, error).map(Err),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_shim_with_no_function_to_replace_is_an_error() {
        let mut linker = Linker::new(&Engine::default());
        assert!(Shims::new(&mut linker).is_err());
        let error = shim_files(&mut linker).unwrap_err();
        assert!(error.to_string().contains("defines no `wasi:filesystem/types`"), "{error}");

        // This linker has a version of WASI, but none of its sockets.
        poll::add_to_linker::<_, HasSelf<ResourceTable>>(&mut linker, |state| state.ctx().table)
            .unwrap();
        let error = sockets::attach(&mut Shims::new(&mut linker).unwrap()).unwrap_err();
        assert!(error.to_string().contains("defines no `create-tcp-socket`"), "{error}");
    }
}
