//! A task's network: outgoing TCP to the addresses that it was allowed, and nothing else.

use std::{net::IpAddr, net::SocketAddr, sync::Arc, vec::IntoIter};

use async_trait::async_trait;
use bytes::Bytes;
use parking_lot::Mutex;
use rustc_hash::{FxHashMap, FxHashSet};
use wasmtime::component::{Resource, ResourceTable};
use wasmtime_wasi::p2::{DynInputStream, DynOutputStream, InputStream, OutputStream};
use wasmtime_wasi::p2::{Pollable, StreamResult, TcpSocket};
use wasmtime_wasi::{WasiCtxBuilder, sockets::SocketAddrUse};

use crate::{bounds, throttle::Throttle};

/// Finds out about other hosts, for a process that cannot read the system's files about them.
#[async_trait]
pub trait Resolver: Send + Sync + 'static {
    /// Returns no addresses if the look-up fails.
    async fn resolve(&self, host: &str) -> Vec<IpAddr>;

    /// Returns the certificates, in DER, that may vouch for a server.
    async fn trusted_roots(&self) -> Option<Vec<Bytes>>;
}

/// How much of its unused bandwidth a task can save up.
const BURST: std::time::Duration = std::time::Duration::from_millis(20);

pub struct GuestNetwork {
    /// The hosts and ports to which the guest may connect.
    allowed: Arc<[(String, u16)]>,
    /// The handles of the guest's sockets. Closed ones are dropped when it makes another.
    pub(crate) sockets: FxHashSet<u32>,
    pub(crate) bandwidth: Bandwidth,
    pub(crate) resolver: Arc<dyn Resolver>,
    /// Each HTTP request that is under way holds a clone of this.
    pub(crate) requests: Arc<()>,
    /// The addresses that the guest has yet to read from each of its look-ups, by handle.
    pub(crate) lookups: FxHashMap<u32, IntoIter<IpAddr>>,
}

impl GuestNetwork {
    /// A network that reaches the `HOST:PORT` addresses in both lists, or `None` if there are none.
    pub fn allowed_by_both(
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
            requests: Arc::default(),
            lookups: FxHashMap::default(),
        })
    }

    /// Waits until the task has bandwidth again. The shims call this, since a guest need not ask
    /// whether a stream is ready before it writes.
    pub(crate) async fn wait_for_bandwidth(&self) {
        self.bandwidth.available().await;
    }

    pub(crate) fn forget_closed_sockets(&mut self, table: &ResourceTable) {
        self.sockets
            .retain(|handle| table.get(&Resource::<TcpSocket>::new_borrow(*handle)).is_ok());
    }

    /// Whether the guest's sockets and HTTP requests together leave room for one more of either.
    pub(crate) fn has_room_to_connect(&self) -> bool {
        self.sockets.len() + Arc::strong_count(&self.requests) - 1 < bounds::SOCKETS
    }

    /// An HTTP request must name its host just as the list does.
    pub(crate) fn lists(&self, host: &str, port: u16) -> bool {
        self.allowed.iter().any(|allowed| allowed.0.eq_ignore_ascii_case(host) && allowed.1 == port)
    }

    /// Returns `None` for a name that is not an allowed host, since looking it up would carry data
    /// out to whoever serves that name.
    pub(crate) async fn look_up(&self, name: &str) -> Option<Vec<IpAddr>> {
        let is_allowed = self.allowed.iter().any(|(host, _)| host.eq_ignore_ascii_case(name));
        if !is_allowed && name.parse::<IpAddr>().is_err() {
            return None;
        }
        self.bandwidth.pay_for_connection().await;
        Some(addresses_of(&*self.resolver, name).await)
    }

    /// Lets the guest connect to the allowed addresses.
    pub(crate) fn allow(&self, builder: &mut WasiCtxBuilder) {
        let (allowed, resolver) = (self.allowed.clone(), self.resolver.clone());
        builder.allow_tcp(true).allow_ip_name_lookup(true).socket_addr_check(
            move |address, used| {
                let (allowed, resolver) = (allowed.clone(), resolver.clone());
                Box::pin(async move {
                    match used {
                        // The check is spawned because wasmtime needs this future to be `Sync`.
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

/// Parses or looks up `host`. The list is empty if the host has no address.
pub(crate) async fn addresses_of(resolver: &dyn Resolver, host: &str) -> Vec<IpAddr> {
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

/// The bandwidth that all of a task's connections share, in both directions.
#[derive(Clone)]
pub(crate) struct Bandwidth(Arc<Mutex<Throttle>>);

impl Bandwidth {
    fn new() -> Self {
        Self(Arc::new(Mutex::new(Throttle::per_second(bounds::NETWORK_BYTES_PER_SECOND, BURST))))
    }

    pub fn spend(&self, bytes: usize) {
        self.0.lock().spend(bytes as u64);
    }

    fn is_spent(&self) -> bool {
        self.closed_until().is_some()
    }

    pub fn closed_until(&self) -> Option<std::time::Instant> {
        self.0.lock().closed_until()
    }

    async fn available(&self) {
        if let Some(until) = self.closed_until() {
            tokio::time::sleep_until(until.into()).await;
        }
    }

    pub async fn pay_for_connection(&self) {
        self.available().await;
        self.spend(bounds::CONNECTION_COST as usize);
    }
}

/// A socket's stream that is not ready while the bandwidth is spent.
pub(crate) struct Metered<S>(pub S, pub Bandwidth);

#[async_trait]
impl<S: Pollable> Pollable for Metered<S> {
    async fn ready(&mut self) {
        self.1.available().await;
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
