//! QUIC sockets and connections.

use std::{
    io,
    net::{Ipv4Addr, Ipv6Addr, SocketAddr, UdpSocket},
    sync::{Arc, OnceLock},
    time::Duration,
};

use async_trait::async_trait;
use creel_model::units::MIB;
use creel_model::{Context, Hash, Refusal, Result, bounds, refusal, refuse};
use quinn::congestion::CubicConfig;
use quinn::{ConnectionError, EndpointConfig, MtuDiscoveryConfig, TransportConfig, VarInt};
use rustls::pki_types::CertificateDer;

use crate::Credentials;
use crate::{local, tls::Tls};
use creel_auth::Subject;
use creel_auth::{Member, PrivateKey, PublicKey};
use creel_model::wire::blob::{LocalSocket, OpenLocal};
use creel_rpc::Calls;
use creel_rpc::{Dial, Stream, broken};
use tokio::sync::{OnceCell, Semaphore};

/// QUIC does not notice a killed peer by itself; a restarted one answers the next ping with a reset.
const KEEP_ALIVE: Duration = Duration::from_secs(1);
const IDLE_TIMEOUT: Duration = Duration::from_secs(10);
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(4);
/// A peer with no certificate needs streams only to present its ticket.
const STRANGER_STREAMS: u32 = 4;
/// Every master on a node has its streams on that node's connections. Quinn takes memory for each
/// stream that it allows, so a daemon's connection starts with fewer, and is allowed more as it goes.
const FIRST_DAEMON_STREAMS: u32 = 64;
const DAEMON_STREAMS: u32 = 16_384;
/// The largest packet that is tried, where a path has jumbo frames or is loopback. Quinn hands the
/// kernel ten at once, which must fit in one datagram.
const PACKET_BYTES: u16 = 6500;
const STREAM_WINDOW: u32 = 4 * MIB as u32;
const STRANGER_WINDOW: u32 = MIB as u32;
const USER_WINDOW: u32 = 8 * MIB as u32;
const DAEMON_WINDOW: u32 = 512 * MIB as u32;

/// One member's sockets. Clones share them.
#[derive(Clone)]
pub struct Endpoint {
    tls: Arc<Tls>,
    listener: Option<quinn::Endpoint>,
    /// The sockets for dialling over IPv4 and IPv6, each bound when it is first needed.
    diallers: Arc<[OnceLock<quinn::Endpoint>; 2]>,
}

impl Endpoint {
    /// An endpoint that only dials.
    pub fn client(credentials: &Credentials) -> Result<Self> {
        let chain = [credentials.certificate.clone(), credentials.authority.clone()];
        let (pin, key) =
            (Hash::of(&credentials.authority), PrivateKey::from_pem(&credentials.key)?);
        Ok(Self::with(Tls::new(pin, &key, &chain)?))
    }

    /// An endpoint for a key that is not certified yet.
    pub(crate) fn stranger(pin: Hash, key: &PrivateKey) -> Result<Self> {
        Ok(Self::with(Tls::new(pin, key, &[key.self_signed()?])?))
    }

    fn with(tls: Arc<Tls>) -> Self {
        Self { tls, listener: None, diallers: Arc::default() }
    }

    /// An endpoint that also accepts connections on `socket`.
    pub fn server(credentials: &Credentials, socket: UdpSocket) -> Result<Self> {
        let mut endpoint = Self::client(credentials)?;
        // The keys for connection ids and stateless resets are derived from the daemon's key, so
        // they survive a restart. Peers of the old process are then reset at their next packet, and
        // need not wait out the idle timeout.
        let derive = |purpose| blake3::derive_key(purpose, credentials.key.as_bytes());
        let reset_key = ring::hmac::Key::new(ring::hmac::HMAC_SHA256, &derive("creel reset key"));
        let id_key = derive("creel connection id key").first_chunk().copied().unwrap_or_default();
        let mut config = EndpointConfig::new(Arc::new(reset_key));
        config.cid_generator(move || {
            Box::new(quinn_proto::HashedConnectionIdGenerator::from_key(u64::from_be_bytes(id_key)))
        });
        config.min_reset_interval(Duration::ZERO);

        let mut server = quinn::ServerConfig::with_crypto(Arc::new(endpoint.tls.server()));
        let is_loopback = socket.local_addr().is_ok_and(|at| at.ip().is_loopback());
        server.transport_config(transport(STRANGER_STREAMS, STRANGER_WINDOW, is_loopback));
        endpoint.listener = Some(open(config, Some(server), socket).context(|| "start QUIC")?);
        Ok(endpoint)
    }

    pub fn replace_certificate(&self, certificate: &[u8]) {
        self.tls.replace_certificate(certificate);
    }

    /// Connects to `HOST:PORT`, where `expected` must answer.
    pub async fn connect(&self, address: &str, expected: &Member) -> Result<Connection> {
        let unreachable = |why: &dyn std::fmt::Display| refusal!(Unavailable, "{address}: {why}");
        let found = tokio::net::lookup_host(address).await.map_err(|error| unreachable(&error))?;
        // A name may have addresses of both families, with the peer listening on one.
        let mut attempts = tokio::task::JoinSet::new();
        for at in found {
            let (endpoint, name) = (self.clone(), expected.server_name());
            attempts.spawn(async move { endpoint.handshake(at, name).await });
        }
        let mut failure = unreachable(&"the name has no address");
        while let Some(Ok(attempt)) = attempts.join_next().await {
            match attempt.and_then(|quic| Connection::new(quic, &self.tls)) {
                Ok(connection) if connection.peer().member.as_ref() == Ok(expected) => {
                    return Ok(connection);
                }
                Ok(_) => refuse!(Denied, "{address} is not {expected}"),
                Err(why) if why.is_transient() => failure = unreachable(&why),
                Err(why) => refuse!(Denied, "{address} {why}"),
            }
        }
        Err(failure)
    }

    async fn handshake(&self, at: SocketAddr, name: &str) -> Result<quinn::Connection> {
        let unavailable = |error: &dyn std::fmt::Display| refusal!(Unavailable, "{error}");
        let mut config = quinn::ClientConfig::new(Arc::new(self.tls.client()));
        config.transport_config(transport(
            FIRST_DAEMON_STREAMS,
            DAEMON_WINDOW,
            at.ip().is_loopback(),
        ));
        let dialler = self.dialler(at).map_err(|error| unavailable(&error))?;
        let connecting = dialler.connect_with(config, at, name).map_err(|e| unavailable(&e))?;
        match tokio::time::timeout(HANDSHAKE_TIMEOUT, connecting).await {
            Ok(Ok(quic)) => Ok(quic),
            Ok(Err(ConnectionError::TransportError(error))) => Err(refusal!(
                Denied,
                "is not part of this cluster ({})\n\
                 help: if the cluster was made anew, join it with a new ticket",
                error.reason
            )),
            Ok(Err(error)) => Err(unavailable(&error)),
            Err(_) => Err(unavailable(&"no answer")),
        }
    }

    fn dialler(&self, to: SocketAddr) -> io::Result<&quinn::Endpoint> {
        let slot = &self.diallers[usize::from(to.is_ipv6())];
        if let Some(dialler) = slot.get() {
            return Ok(dialler);
        }
        let dialler = open(EndpointConfig::default(), None, unbound(to)?)?;
        Ok(slot.get_or_init(|| dialler))
    }

    /// Calls `serve` in a new task for each connection, until the endpoint is closed.
    pub async fn accept<F>(&self, serve: impl Fn(Connection) -> F + Clone + Send + 'static)
    where
        F: Future<Output = ()> + Send,
    {
        let Some(listener) = &self.listener else { return };
        while let Some(incoming) = listener.accept().await {
            let (tls, serve) = (self.tls.clone(), serve.clone());
            tokio::spawn(async move {
                let Ok(Ok(quic)) = tokio::time::timeout(HANDSHAKE_TIMEOUT, incoming).await else {
                    return;
                };
                if let Ok(connection) = Connection::new(quic, &tls) {
                    connection.raise_limits();
                    serve(connection).await;
                }
            });
        }
    }

    /// Closes every connection, and lets the packets that say so leave.
    pub async fn close(&self) {
        for endpoint in self.listener.iter().chain(self.diallers.iter().filter_map(OnceLock::get)) {
            endpoint.close(VarInt::from_u32(0), b"shutting down");
        }
        tokio::task::yield_now().await;
    }
}

/// A socket of the right family for reaching `to`, on a free port.
pub(crate) fn unbound(to: SocketAddr) -> io::Result<UdpSocket> {
    match to {
        SocketAddr::V4(_) => UdpSocket::bind((Ipv4Addr::UNSPECIFIED, 0)),
        SocketAddr::V6(_) => UdpSocket::bind((Ipv6Addr::UNSPECIFIED, 0)),
    }
}

fn open(
    mut config: EndpointConfig,
    server: Option<quinn::ServerConfig>,
    socket: UdpSocket,
) -> io::Result<quinn::Endpoint> {
    // The kernel's default buffers drop packets in a burst. It silently caps the sizes asked for
    // here.
    rustix::net::sockopt::set_socket_recv_buffer_size(&socket, STREAM_WINDOW as usize)?;
    rustix::net::sockopt::set_socket_send_buffer_size(&socket, STREAM_WINDOW as usize)?;
    config.grease_quic_bit(false).max_udp_payload_size(PACKET_BYTES).map_err(io::Error::other)?;
    quinn::Endpoint::new(config, server, socket, Arc::new(quinn::TokioRuntime))
}

fn transport(streams: u32, window: u32, is_loopback: bool) -> Arc<TransportConfig> {
    let (mut transport, mut discovery) =
        (TransportConfig::default(), MtuDiscoveryConfig::default());
    discovery.upper_bound(PACKET_BYTES);
    // Probing for the largest packet would cost each new connection a millisecond.
    if is_loopback {
        transport.initial_mtu(PACKET_BYTES);
    }
    // Two large packets fill the default window, and then not even the packet that closes the
    // connection can leave.
    let mut congestion = CubicConfig::default();
    congestion.initial_window(10 * u64::from(PACKET_BYTES));
    transport
        .congestion_controller_factory(Arc::new(congestion))
        .mtu_discovery_config(Some(discovery))
        .keep_alive_interval(Some(KEEP_ALIVE))
        .max_idle_timeout(IDLE_TIMEOUT.try_into().ok())
        .initial_rtt(Duration::from_millis(20))
        .max_concurrent_bidi_streams(streams.into())
        .max_concurrent_uni_streams(0_u32.into())
        .datagram_receive_buffer_size(None)
        .stream_receive_window(STREAM_WINDOW.into())
        .receive_window(window.into());
    Arc::new(transport)
}

/// The far end of a connection.
#[derive(Clone, Debug)]
pub struct Peer {
    /// The peer's key, which the handshake has proved that it holds.
    pub key: PublicKey,
    /// Whom the cluster's authority says the key belongs to, or why that is not known.
    pub member: Result<Member>,
}

#[derive(Clone)]
pub struct Connection {
    quic: quinn::Connection,
    peer: Arc<Peer>,
    accepted: Arc<Accepted>,
    /// The peer's socket for blobs, once asked for. It is `None` if the peer is on another machine.
    local: Arc<OnceCell<Option<LocalSocket>>>,
    local_streams: Arc<Semaphore>,
}

/// Counts a connection's open streams: each accepted stream holds a clone of the inner `Arc`.
#[derive(Default)]
struct Accepted(Arc<()>);

impl Connection {
    fn new(quic: quinn::Connection, tls: &Tls) -> Result<Self> {
        let chain = quic.peer_identity().and_then(|any| any.downcast::<Vec<CertificateDer>>().ok());
        let Some((leaf, rest)) = chain.as_ref().and_then(|chain| chain.split_first()) else {
            refuse!(Denied, "presented no certificate");
        };
        let peer = Peer { key: Subject::of(leaf)?.key, member: tls.member(leaf, rest) };
        Ok(Self {
            quic,
            peer: Arc::new(peer),
            accepted: Arc::default(),
            local: Arc::default(),
            local_streams: Arc::new(Semaphore::new(bounds::LOCAL_STREAMS_PER_CONNECTION)),
        })
    }

    /// Raises a new connection's limits from a stranger's to its member's.
    fn raise_limits(&self) {
        let (streams, window) = match self.peer.member {
            Ok(Member::Manager | Member::Node(_)) => (FIRST_DAEMON_STREAMS, DAEMON_WINDOW),
            Ok(Member::User(_)) => (bounds::STREAMS_PER_CONNECTION, USER_WINDOW),
            Err(_) => return,
        };
        self.quic.set_max_concurrent_bi_streams(streams.into());
        self.quic.set_receive_window(window.into());
    }

    pub fn peer(&self) -> &Peer {
        &self.peer
    }

    pub fn remote_address(&self) -> SocketAddr {
        self.quic.remote_address()
    }

    /// The next stream that the peer opens, or `None` once the connection is closed.
    pub async fn accept(&self) -> Option<Stream> {
        let (sink, source) = self.quic.accept_bi().await.ok()?;
        let open = Arc::strong_count(&self.accepted.0) as u32;
        if open * 2 > FIRST_DAEMON_STREAMS
            && matches!(self.peer.member, Ok(Member::Manager | Member::Node(_)))
        {
            self.quic.set_max_concurrent_bi_streams(
                (open * 2).next_power_of_two().min(DAEMON_STREAMS).into(),
            );
        }
        let mut stream = Stream::from((sink, source));
        stream.reader.keep(self.accepted.0.clone());
        Some(stream)
    }

    pub fn is_closed(&self) -> bool {
        self.quic.close_reason().is_some()
    }

    pub async fn closed(&self) -> Refusal {
        broken(self.quic.closed().await)
    }

    /// Like [`Self::closed`], but without borrowing the connection.
    pub fn until_closed(&self) -> impl Future<Output = ()> + Send + use<> {
        let quic = self.quic.clone();
        async move { drop(quic.closed().await) }
    }

    /// Whether the peer's address is one of this machine's own.
    pub fn is_on_this_machine(&self) -> bool {
        UdpSocket::bind((self.remote_address().ip(), 0)).is_ok()
    }

    pub fn close(&self, why: &str) {
        self.quic.close(VarInt::from_u32(0), why.as_bytes());
    }

    /// Opens a stream on the peer's local socket, if it has one that `will_do`.
    async fn dial_local(&self, will_do: fn(&LocalSocket) -> bool) -> Option<Stream> {
        let ask = async || match self.is_on_this_machine() {
            true => self
                .call(OpenLocal { pid: local::own_pid() })
                .await
                .ok()
                .map(local::with_file_secret),
            false => None,
        };
        let socket = self.local.get_or_init(ask).await.as_ref().filter(|it| will_do(it))?;
        let permit = self.local_streams.clone().try_acquire_owned().ok()?;
        let mut stream = local::connect(socket, self.until_closed()).await.ok()?;
        stream.reader.keep(permit);
        Some(stream)
    }
}

#[async_trait]
impl Dial for Connection {
    async fn dial(&self) -> Result<Stream> {
        self.quic.open_bi().await.map(Stream::from).map_err(broken)
    }

    async fn dial_for_blobs(&self) -> Result<Stream> {
        match self.dial_local(|_| true).await {
            Some(stream) => Ok(stream),
            None => self.dial().await,
        }
    }

    async fn dial_for_files(&self) -> Option<Stream> {
        self.dial_local(|socket| socket.file_secret.is_some()).await
    }
}

#[cfg(test)]
mod tests {
    use creel_model::wire::user::WhoAmI;

    use super::*;
    use crate::bind;
    use creel_auth::Authority;
    use creel_rpc::Calls;

    /// A connection that closed in silence would count against its user until it timed out.
    #[tokio::test]
    async fn a_peer_is_told_when_a_short_connection_closes() {
        let (authority, life) = (Authority::generate(), Duration::from_secs(3600));
        let credentials = Credentials::issue(&authority, &Member::Manager, vec![], life).unwrap();
        let socket = bind((Ipv4Addr::LOCALHOST, 0).into()).unwrap();
        let address = socket.local_addr().unwrap().to_string();
        let server = Endpoint::server(&credentials, socket).unwrap();
        let (tell, mut endings) = tokio::sync::mpsc::unbounded_channel();
        let serve = move |connection: Connection| {
            let tell = tell.clone();
            async move {
                while let Some(mut stream) = connection.accept().await {
                    stream.writer.refuse(refusal!(Denied, "no")).await;
                }
                tell.send(connection.closed().await).unwrap();
            }
        };
        tokio::spawn(async move { server.accept(serve).await });

        for calls in 1..12 {
            let client = Endpoint::client(&credentials).unwrap();
            let connection = client.connect(&address, &Member::Manager).await.unwrap();
            for _ in 0..calls {
                connection.call(WhoAmI).await.unwrap_err();
            }
            client.close().await;
            let ending = endings.recv().await.unwrap();
            assert!(ending.message.contains("shutting down"), "after {calls} calls: {ending}");
        }
    }
}
