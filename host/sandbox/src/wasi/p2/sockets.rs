//! The shims for preview 2's sockets, which hold a guest to what its [`GuestNetwork`] allows.

use wasmtime::component::Resource;
use wasmtime_wasi::WasiView;
use wasmtime_wasi::p2::bindings::sockets::ip_name_lookup::{self, ResolveAddressStream};
use wasmtime_wasi::p2::bindings::sockets::network::{self, ErrorCode, IpAddress, IpAddressFamily};
use wasmtime_wasi::p2::bindings::sockets::{tcp::HostTcpSocket, tcp_create_socket};
use wasmtime_wasi::p2::pipe::{ClosedInputStream, ClosedOutputStream};
use wasmtime_wasi::p2::{DynInputStream, DynOutputStream, SocketResult, TcpSocket};
use wasmtime_wasi::sockets::WasiSocketsView;

use super::shims::{Shims, shim};
use crate::network::{GuestNetwork, Metered};
use crate::wasi::state::GuestState;

pub fn attach(shims: &mut Shims<'_>) -> wasmtime::Result<()> {
    shim! { shims, "wasi:sockets/tcp-create-socket", state,
        "create-tcp-socket"(family) => to_guest(create_socket(state, family).await);
    }
    shim! { shims, "wasi:sockets/tcp", state,
        "[method]tcp-socket.finish-connect"(socket) => to_guest(finish_connect(state, socket));
    }
    shim! { shims, "wasi:sockets/ip-name-lookup", state,
        "resolve-addresses"(network, name) => to_guest(resolve(state, network, name).await);
        "[method]resolve-address-stream.resolve-next-address"(lookup) => to_guest(next_address(state, lookup));
    }
    Ok(())
}

fn to_guest<T>(result: SocketResult<T>) -> wasmtime::Result<Result<T, ErrorCode>> {
    result.map_or_else(|error| error.downcast().map(Err), |value| Ok(Ok(value)))
}

fn granted(network: &mut Option<GuestNetwork>) -> SocketResult<&mut GuestNetwork> {
    network.as_mut().ok_or_else(|| ErrorCode::AccessDenied.into())
}

async fn create_socket(
    state: &mut GuestState,
    family: IpAddressFamily,
) -> SocketResult<Resource<TcpSocket>> {
    let (network, table) = (granted(&mut state.network)?, state.wasi.ctx().table);
    network.forget_closed_sockets(table);
    if !network.has_room_to_connect() {
        return Err(ErrorCode::NewSocketLimit.into());
    }
    network.bandwidth.pay_for_connection().await;
    let socket = tcp_create_socket::Host::create_tcp_socket(&mut state.wasi.sockets(), family)?;
    network.sockets.insert(socket.rep());
    Ok(socket)
}

fn finish_connect(
    state: &mut GuestState,
    socket: Resource<TcpSocket>,
) -> SocketResult<(Resource<DynInputStream>, Resource<DynOutputStream>)> {
    let bandwidth = granted(&mut state.network)?.bandwidth.clone();
    let (input, output) = state.sockets().finish_connect(socket)?;
    let stream = state.ctx().table.get_mut(&input)?;
    let inner = std::mem::replace(stream, Box::new(ClosedInputStream));
    *stream = Box::new(Metered(inner, bandwidth.clone()));
    let stream = state.ctx().table.get_mut(&output)?;
    let inner = std::mem::replace(stream, Box::new(ClosedOutputStream));
    *stream = Box::new(Metered(inner, bandwidth));
    Ok((input, output))
}

async fn resolve(
    state: &mut GuestState,
    handle: Resource<network::Network>,
    name: String,
) -> SocketResult<Resource<ResolveAddressStream>> {
    let network = granted(&mut state.network)?;
    let found = network.look_up(&name).await.ok_or(ErrorCode::AccessDenied)?;
    let first = found.first().ok_or(ErrorCode::NameUnresolvable)?.to_string();
    // The guest needs a handle, and wasmtime's lookup of a literal address is one that is ready at
    // once.
    let lookup = ip_name_lookup::Host::resolve_addresses(&mut state.sockets(), handle, first)?;
    granted(&mut state.network)?.lookups.insert(lookup.rep(), found.into_iter());
    Ok(lookup)
}

fn next_address(
    state: &mut GuestState,
    lookup: Resource<ResolveAddressStream>,
) -> SocketResult<Option<IpAddress>> {
    let left = granted(&mut state.network)?.lookups.get_mut(&lookup.rep());
    Ok(left.and_then(Iterator::next).map(IpAddress::from))
}
