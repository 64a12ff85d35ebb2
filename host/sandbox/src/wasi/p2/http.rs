//! The shims that bound the text in an outgoing HTTP request, which wasmtime keeps whatever its size.

use wasmtime_wasi_http::WasiHttpView;
use wasmtime_wasi_http::p2::bindings::http::types::{HostOutgoingRequest, Method};

use super::shims::{Shims, shim};
use crate::{bounds, wasi::state::GuestState};

pub fn attach(shims: &mut Shims<'_>) -> wasmtime::Result<()> {
    shim! { shims, "wasi:http/types", state,
        "[method]outgoing-request.set-method"(request, method) => match method {
            Method::Other(name) if name.len() > bounds::HTTP_TARGET_BYTES => Ok(Err(())),
            method => state.http().set_method(request, method),
        };
        "[method]outgoing-request.set-authority"(request, text) =>
            if_short(text, |text| state.http().set_authority(request, text));
        "[method]outgoing-request.set-path-with-query"(request, text) =>
            if_short(text, |text| state.http().set_path_with_query(request, text));
    }
    Ok(())
}

type Setting = wasmtime::Result<Result<(), ()>>;

fn if_short(text: Option<String>, set: impl FnOnce(Option<String>) -> Setting) -> Setting {
    if text.as_ref().is_some_and(|text| text.len() > bounds::HTTP_TARGET_BYTES) {
        return Ok(Err(()));
    }
    set(text)
}
