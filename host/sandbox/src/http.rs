//! Outgoing `wasi:http`, under the same allow-list and limits as a task's sockets.
//!
//! Each request has a connection of its own. The runner does the TLS, and always verifies the server.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use futures::{FutureExt, future::FusedFuture};
use http_body_util::BodyExt;
use hyper::{Request, Response, Uri, client::conn::http1};
use rustls::{ClientConfig, RootCertStore, pki_types::ServerName};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;
use tokio::{sync::OnceCell, time::Sleep, time::timeout};
use tokio_rustls::TlsConnector;
use wasmtime_wasi::WasiView;
use wasmtime_wasi_http::p2::bindings::http::types::ErrorCode;
use wasmtime_wasi_http::{Error, RequestOptions, WasiBody, io::TokioIo};
use wasmtime_wasi_http::{WasiHttpCtx, WasiHttpCtxView, WasiHttpHooks, WasiHttpView};

use crate::network::{Bandwidth, GuestNetwork, Resolver, addresses_of};
use crate::{bounds, wasi::GuestState};

/// This applies to connecting and to the first byte, unless the guest sets another.
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(600);

/// What drives a connection while its response's body is being read.
type Transfer = Box<dyn Future<Output = Result<(), Error>> + Send>;
type Exchange = Box<dyn Future<Output = Result<(Response<WasiBody>, Transfer), Error>> + Send>;

pub struct GuestHttp {
    context: WasiHttpCtx,
    /// This stands in for the network of a guest that has none.
    no_network: NoNetwork,
}

impl Default for GuestHttp {
    fn default() -> Self {
        let mut context = WasiHttpCtx::new();
        context.set_field_size_limit(bounds::HTTP_HEADER_BYTES);
        Self { context, no_network: NoNetwork }
    }
}

impl WasiHttpView for GuestState {
    fn http(&mut self) -> WasiHttpCtxView<'_> {
        let table = self.wasi.ctx().table;
        table.set_max_capacity(bounds::HTTP_HANDLES);
        let hooks: &mut dyn WasiHttpHooks = match &mut self.network {
            Some(network) => {
                network.forget_closed_sockets(table);
                network
            }
            None => &mut self.http.no_network,
        };
        WasiHttpCtxView { hooks, table, ctx: &mut self.http.context }
    }
}

fn refused(error: Error) -> Exchange {
    Box::new(async { Err(error) })
}

struct NoNetwork;

impl WasiHttpHooks for NoNetwork {
    fn p2_outgoing_body_chunk_size(&mut self) -> usize {
        bounds::HTTP_CHUNK_BYTES
    }

    fn send_request(
        &mut self,
        _: Request<WasiBody>,
        _: Option<RequestOptions>,
        _: Transfer,
    ) -> Exchange {
        refused(Error::HttpRequestDenied)
    }
}

impl WasiHttpHooks for GuestNetwork {
    fn p2_outgoing_body_chunk_size(&mut self) -> usize {
        bounds::HTTP_CHUNK_BYTES
    }

    fn send_request(
        &mut self,
        request: Request<WasiBody>,
        options: Option<RequestOptions>,
        _: Transfer,
    ) -> Exchange {
        let uri = request.uri();
        let is_secure = uri.scheme_str() == Some("https");
        let host = uri.host().unwrap_or_default().trim_matches(['[', ']']).to_owned();
        let port = uri.port_u16().unwrap_or(if is_secure { 443 } else { 80 });
        if !self.lists(&host, port) {
            return refused(Error::HttpRequestDenied);
        }
        if !self.has_room_to_connect() {
            return refused(Error::ConnectionLimitReached);
        }
        let (resolver, bandwidth, slot) =
            (self.resolver.clone(), self.bandwidth.clone(), self.requests.clone());
        let options = options.unwrap_or_default();
        Box::new(async move {
            let connecting = async {
                bandwidth.pay_for_connection().await;
                let socket = connect(&*resolver, &host, port).await?;
                let socket = MeteredSocket { socket, bandwidth, pauses: [None, None], _slot: slot };
                Ok::<Box<dyn Connection>, Error>(match is_secure {
                    true => {
                        let (reader, writer) =
                            tokio::io::split(secure(&*resolver, host, socket).await?);
                        Box::new(tokio::io::join(AbruptEndAllowed(reader), writer))
                    }
                    false => Box::new(socket),
                })
            };
            let connection =
                timeout(options.connect_timeout.unwrap_or(DEFAULT_TIMEOUT), connecting);
            let connection = connection.await.map_err(|_| Error::ConnectionTimeout)??;
            let answer = timeout(
                options.first_byte_timeout.unwrap_or(DEFAULT_TIMEOUT),
                exchange(connection, request),
            );
            answer.await.map_err(|_| Error::ConnectionReadTimeout)?
        })
    }

    /// The library's own version logs each error, which would let a task fill the log.
    fn p2_error_from_hyper(&mut self, _: &hyper::Error) -> ErrorCode {
        ErrorCode::HttpProtocolError
    }
}

trait Connection: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Connection for T {}

async fn connect(resolver: &dyn Resolver, host: &str, port: u16) -> Result<TcpStream, Error> {
    let addresses = addresses_of(resolver, host).await.into_iter();
    let addresses =
        Vec::from_iter(addresses.map(|address| std::net::SocketAddr::new(address, port)));
    if addresses.is_empty() {
        return Err(Error::DestinationNotFound);
    }
    let socket = TcpStream::connect(&addresses[..]).await.map_err(|_| Error::ConnectionRefused)?;
    socket.set_nodelay(true).ok();
    Ok(socket)
}

async fn secure(
    resolver: &dyn Resolver,
    host: String,
    socket: MeteredSocket,
) -> Result<impl Connection + use<>, Error> {
    static CONNECTOR: OnceCell<TlsConnector> = OnceCell::const_new();
    let configure = async || {
        let trusted = resolver.trusted_roots().await.ok_or(Error::ConfigurationError)?;
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(trusted.iter().map(|root| root[..].into()));
        #[expect(deprecated, reason = "the post-quantum provider needs a far longer C build")]
        let ciphers = Arc::new(rustls::crypto::ring::default_provider());
        let config =
            ClientConfig::builder_with_provider(ciphers).with_safe_default_protocol_versions();
        let config = config.map_err(|_| Error::ConfigurationError)?.with_root_certificates(roots);
        Ok::<_, Error>(Arc::new(config.with_no_client_auth()).into())
    };
    let name = ServerName::try_from(host).map_err(|_| Error::HttpRequestUriInvalid)?;
    let connected = CONNECTOR.get_or_try_init(configure).await?.connect(name, socket).await;
    connected.map_err(|error| match error.downcast() {
        Ok(rustls::Error::InvalidCertificate(_)) => Error::TlsCertificateError,
        _ => Error::TlsProtocolError,
    })
}

async fn exchange(
    connection: Box<dyn Connection>,
    mut request: Request<WasiBody>,
) -> Result<(Response<WasiBody>, Transfer), Error> {
    // Only a request to a proxy names the scheme and the host in its first line.
    *request.uri_mut() =
        request.uri().path_and_query().cloned().map_or_else(Uri::default, Uri::from);
    let (mut sender, transfer) = http1::handshake(TokioIo::new(connection)).await?;
    let mut transfer = Box::pin(transfer.fuse());
    let mut answer = std::pin::pin!(sender.send_request(request));
    let response = loop {
        tokio::select! {
            response = &mut answer => break response?,
            // The connection passes its error on to the answer.
            _ = &mut transfer => {}
        }
    };
    let transfer = async move {
        if !transfer.is_terminated() {
            transfer.await.ok();
        }
        Ok(())
    };
    Ok((response.map(|body| body.map_err(Error::from).boxed_unsync()), Box::new(transfer)))
}

/// Many servers close a connection without TLS's notice, and browsers, curl and Python accept that.
/// HTTP still notices a body that is shorter than its length or its chunks say.
struct AbruptEndAllowed<R>(R);

impl<R: AsyncRead + Unpin> AsyncRead for AbruptEndAllowed<R> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        into: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        match ready!(Pin::new(&mut self.0).poll_read(context, into)) {
            Err(abrupt) if abrupt.kind() == io::ErrorKind::UnexpectedEof => Poll::Ready(Ok(())),
            read => Poll::Ready(read),
        }
    }
}

/// A socket that waits while its task's bandwidth is spent.
struct MeteredSocket {
    socket: TcpStream,
    bandwidth: Bandwidth,
    /// The timers that wake its reader and its writer.
    pauses: [Option<Pin<Box<Sleep>>>; 2],
    _slot: Arc<()>,
}

impl MeteredSocket {
    fn poll_bandwidth(&mut self, side: usize, context: &mut Context<'_>) -> Poll<()> {
        let Some(until) = self.bandwidth.closed_until() else { return Poll::Ready(()) };
        self.pauses[side]
            .insert(Box::pin(tokio::time::sleep_until(until.into())))
            .as_mut()
            .poll(context)
    }
}

impl AsyncRead for MeteredSocket {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        into: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        ready!(self.poll_bandwidth(0, context));
        let before = into.filled().len();
        let read = Pin::new(&mut self.socket).poll_read(context, into);
        self.bandwidth.spend(into.filled().len() - before);
        read
    }
}

impl AsyncWrite for MeteredSocket {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        ready!(self.poll_bandwidth(1, context));
        let written = ready!(Pin::new(&mut self.socket).poll_write(context, bytes));
        Poll::Ready(written.inspect(|count| self.bandwidth.spend(*count)))
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_shutdown(context)
    }
}
