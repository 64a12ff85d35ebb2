//! A task's network: outgoing TCP to the addresses that it was allowed, and nothing else.

use std::{net::IpAddr, net::SocketAddr, sync::Arc, vec::IntoIter};

use async_trait::async_trait;
use bytes::Bytes;
use parking_lot::Mutex;
use rustc_hash::{FxHashMap, FxHashSet};
use wasmtime::component::{Linker, Resource};
use wasmtime_wasi::p2::bindings::sockets::ip_name_lookup::{self, ResolveAddressStream};
use wasmtime_wasi::p2::bindings::sockets::network::{self, ErrorCode, IpAddress, IpAddressFamily};
use wasmtime_wasi::p2::bindings::sockets::{tcp::HostTcpSocket, tcp_create_socket};
use wasmtime_wasi::p2::pipe::{ClosedInputStream, ClosedOutputStream};
use wasmtime_wasi::p2::{DynInputStream, DynOutputStream, InputStream, OutputStream, Pollable};
use wasmtime_wasi::p2::{SocketResult, StreamResult, TcpSocket};
use wasmtime_wasi::sockets::{SocketAddrUse, WasiSocketsView};
use wasmtime_wasi::{WasiCtxBuilder, WasiView};

use super::{GuestState, p2::shim};
use crate::{bounds, throttle::Throttle};

/// Looks up host names for a process that cannot read the system resolver's files.
#[async_trait]
pub trait Resolver: Send + Sync + 'static {
    /// Returns no addresses if the look-up fails.
    async fn resolve(&self, host: &str) -> Vec<IpAddr>;
}

/// How much of its unused bandwidth a task can save up.
const BURST: std::time::Duration = std::time::Duration::from_millis(20);

pub struct GuestNetwork {
    /// Hosts and ports.
    allowed: Arc<[(String, u16)]>,
    /// The handles that are sockets, or were.
    sockets: FxHashSet<u32>,
    bandwidth: Bandwidth,
    resolver: Arc<dyn Resolver>,
    /// The addresses still to be read from each handle that is a lookup, or was.
    lookups: FxHashMap<u32, IntoIter<IpAddr>>,
}

impl GuestNetwork {
    /// For the `HOST:PORT` addresses that are in both lists, if any are.
    pub fn between(
        wanted: &[String],
        permitted: &[String],
        resolver: &(impl Resolver + Clone),
    ) -> Option<Self> {
        let split = |address: &String| {
            let (host, port) = address.rsplit_once(':')?;
            Some((host.trim_matches(['[', ']']).to_ascii_lowercase(), port.parse().ok()?))
        };
        let wanted: FxHashSet<_> = wanted.iter().filter_map(split).collect();
        let allowed: Vec<_> =
            permitted.iter().filter_map(split).filter(|address| wanted.contains(address)).collect();
        (!allowed.is_empty()).then(|| Self {
            allowed: allowed.into(),
            sockets: FxHashSet::default(),
            bandwidth: Bandwidth::new(),
            resolver: Arc::new(resolver.clone()),
            lookups: FxHashMap::default(),
        })
    }

    /// Waits until the task may use the network again. A guest need not ask before it writes.
    pub(super) async fn catch_up(&self) {
        self.bandwidth.earned().await;
    }

    pub(crate) fn allow(&self, builder: &mut WasiCtxBuilder) {
        let (allowed, resolver) = (self.allowed.clone(), self.resolver.clone());
        builder.allow_tcp(true).allow_ip_name_lookup(true).socket_addr_check(
            move |address, used| {
                let (allowed, resolver) = (allowed.clone(), resolver.clone());
                Box::pin(async move {
                    match used {
                        // Spawned, since wasmtime needs this future to be `Sync`.
                        SocketAddrUse::TcpConnect => {
                            let check =
                                async move { leads_to(&*resolver, &allowed, address).await };
                            tokio::spawn(check).await.unwrap_or(false)
                        }
                        // Connecting binds the socket to whatever the system picks.
                        SocketAddrUse::TcpBind => {
                            address.ip().is_unspecified() && address.port() == 0
                        }
                        _ => false,
                    }
                })
            },
        );
    }
}

/// Empty if the host has no address.
async fn addresses_of(resolver: &dyn Resolver, host: &str) -> Vec<IpAddr> {
    match host.trim_matches(['[', ']']).parse() {
        Ok(address) => vec![address],
        Err(_) => resolver.resolve(host).await,
    }
}

async fn leads_to(resolver: &dyn Resolver, allowed: &[(String, u16)], address: SocketAddr) -> bool {
    for (host, port) in allowed {
        if *port == address.port() && addresses_of(resolver, host).await.contains(&address.ip()) {
            return true;
        }
    }
    false
}

pub fn add_to_linker(linker: &mut Linker<GuestState>) -> wasmtime::Result<()> {
    shim! { linker, "wasi:sockets/tcp-create-socket", state,
        "create-tcp-socket"(family) => answer(create_socket(state, family).await);
    }
    shim! { linker, "wasi:sockets/tcp", state,
        "[method]tcp-socket.finish-connect"(socket) => answer(finish_connect(state, socket));
    }
    shim! { linker, "wasi:sockets/ip-name-lookup", state,
        "resolve-addresses"(network, name) => answer(resolve(state, network, name).await);
        "[method]resolve-address-stream.resolve-next-address"(lookup) => answer(next_address(state, lookup));
    }
    Ok(())
}

fn answer<T>(result: SocketResult<T>) -> wasmtime::Result<Result<T, ErrorCode>> {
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
    network.sockets.retain(|handle| table.get(&Resource::<TcpSocket>::new_borrow(*handle)).is_ok());
    if network.sockets.len() >= bounds::SOCKETS {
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

/// Looking up any other name would carry data out to whoever serves it.
async fn resolve(
    state: &mut GuestState,
    handle: Resource<network::Network>,
    name: String,
) -> SocketResult<Resource<ResolveAddressStream>> {
    let network = granted(&mut state.network)?;
    let is_allowed = network.allowed.iter().any(|(host, _)| host.eq_ignore_ascii_case(&name));
    if !is_allowed && name.parse::<IpAddr>().is_err() {
        return Err(ErrorCode::AccessDenied.into());
    }
    network.bandwidth.pay_for_connection().await;
    let found = addresses_of(&*network.resolver, &name).await;
    let first = found.first().ok_or(ErrorCode::NameUnresolvable)?.to_string();
    // Wasmtime's own lookup of an address is ready at once, and serves as the handle.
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

/// Shared by all of a task's connections, in both directions.
#[derive(Clone)]
struct Bandwidth(Arc<Mutex<Throttle>>);

impl Bandwidth {
    fn new() -> Self {
        Self(Arc::new(Mutex::new(Throttle::per_second(bounds::NETWORK_BYTES_PER_SECOND, BURST))))
    }

    fn spend(&self, bytes: usize) {
        self.0.lock().spend(bytes as u64);
    }

    fn is_spent(&self) -> bool {
        self.0.lock().closed_until().is_some()
    }

    async fn earned(&self) {
        let until = self.0.lock().closed_until();
        if let Some(until) = until {
            tokio::time::sleep_until(until.into()).await;
        }
    }

    async fn pay_for_connection(&self) {
        self.earned().await;
        self.spend(bounds::CONNECTION_COST as usize);
    }
}

/// A socket's stream that is not ready while the bandwidth is spent.
struct Metered<S>(S, Bandwidth);

#[async_trait]
impl<S: Pollable> Pollable for Metered<S> {
    async fn ready(&mut self) {
        self.1.earned().await;
        self.0.ready().await;
    }
}

#[async_trait]
impl InputStream for Metered<DynInputStream> {
    fn read(&mut self, most: usize) -> StreamResult<Bytes> {
        let most = if self.1.is_spent() { 0 } else { most };
        self.0.read(most).inspect(|bytes| self.1.spend(bytes.len()))
    }

    async fn cancel(&mut self) {
        self.0.cancel().await;
    }
}

#[async_trait]
impl OutputStream for Metered<DynOutputStream> {
    fn check_write(&mut self) -> StreamResult<usize> {
        if self.1.is_spent() { Ok(0) } else { self.0.check_write() }
    }

    fn write(&mut self, bytes: Bytes) -> StreamResult<()> {
        self.1.spend(bytes.len());
        self.0.write(bytes)
    }

    fn flush(&mut self) -> StreamResult<()> {
        self.0.flush()
    }

    async fn cancel(&mut self) {
        self.0.cancel().await;
    }
}
