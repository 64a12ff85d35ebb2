//! The socket and its connections: plain on loopback, and TLS anywhere else. It knows no route.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::path::{Path, PathBuf};
use std::{fs, time::Duration};

use axum::{Router, http::Uri};
use creel_model::{Context, Result, refusal, refuse};
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio::{task::JoinSet, time::timeout};
use tokio_rustls::TlsAcceptor;

use crate::{middleware, tls};

/// Connections beyond this number wait in the kernel's backlog.
const MAX_CONNECTIONS: usize = 1024;
/// How long a handshake, a request's head or the next piece of an upload may take to arrive.
pub const READ_TIMEOUT: Duration = Duration::from_secs(30);
/// The kernel ends a connection whose peer has taken nothing of an answer for this long.
const WRITE_TIMEOUT_MILLIS: u32 = 5 * 60 * 1000;
/// This file in the daemon's folder keeps the bound address, so that the port outlasts a restart.
const ADDRESS_FILE: &str = "http.address";

#[derive(Clone, Default)]
pub struct HttpOptions {
    /// The daemon's folder.
    pub dir: PathBuf,
    /// The default address is loopback. Port 0 means the daemon's previous port, or else a free one.
    pub address: Option<SocketAddr>,
    /// Where browsers reach the server, if that is through a proxy or by another name.
    pub url: Option<String>,
    /// PEM files of a certificate chain and its key. Without them, the server signs its own.
    pub certificate: Option<(PathBuf, PathBuf)>,
}

/// A bound socket. Making it first lets a bad option fail before the daemon has joined anything.
pub struct HttpListener {
    options: HttpOptions,
    socket: TcpListener,
    bound: SocketAddr,
    /// The acceptor for the operator's own certificate, if one was given.
    given_tls: Option<TlsAcceptor>,
}

/// A running server, which stops when it is dropped.
pub struct HttpServer {
    url: String,
    tasks: JoinSet<()>,
}

impl HttpListener {
    pub async fn bind(options: HttpOptions) -> Result<Self> {
        options.url.as_deref().map(check_url).transpose()?;
        let files = options.certificate.as_ref();
        let given_tls = files.map(|(chain, key)| tls::from_files(chain, key)).transpose()?;
        let address = options.address.unwrap_or((Ipv4Addr::LOCALHOST, 0).into());
        let socket = match last_port(&options.dir).filter(|_| address.port() == 0) {
            Some(port) => TcpListener::bind((address.ip(), port)).await.ok(),
            None => None,
        };
        let socket = match socket {
            Some(socket) => socket,
            None => TcpListener::bind(address).await.map_err(|error| {
                refusal!(
                    Failed,
                    "could not serve HTTP on {address}: {error}\n\
                     help: give `--http` a free port on one of this machine's addresses"
                )
            })?,
        };
        let bound = socket.local_addr().context(|| "read the socket's address")?;
        Ok(Self { options, socket, bound, given_tls })
    }

    pub(crate) fn dir(&self) -> &Path {
        &self.options.dir
    }

    fn is_secure(&self) -> bool {
        self.given_tls.is_some() || !self.bound.ip().is_loopback()
    }

    /// Returns the server's URL. `advertised` is the host by which others know the daemon.
    pub(crate) fn url(&self, advertised: &str) -> String {
        let (ip, port) = (self.bound.ip(), self.bound.port());
        let host = if ip.is_unspecified() { advertised.into() } else { url_host(ip) };
        match &self.options.url {
            Some(url) => url.trim_end_matches('/').into(),
            None if self.is_secure() => format!("https://{host}:{port}"),
            None => format!("http://{host}:{port}"),
        }
    }

    pub(crate) fn serve(self, routes: Router, url: String) -> Result<HttpServer> {
        let file = self.dir().join(ADDRESS_FILE);
        fs::write(&file, format!("{}\n", self.bound))
            .context(|| format!("write {}", file.display()))?;
        let host = check_url(&url)?;
        let tls = match &self.given_tls {
            None if self.is_secure() => Some(tls::self_signed(self.dir(), &host)?),
            given_tls => given_tls.clone(),
        };
        // Over TLS, the certificate keeps a browser from being sent here under another name.
        let routes = middleware::wrap(routes, tls.is_none().then_some(host));
        let mut server = HttpServer { url, tasks: JoinSet::new() };
        server.spawn(accept(self.socket, tls, routes));
        Ok(server)
    }
}

impl HttpServer {
    pub fn url(&self) -> &str {
        &self.url
    }

    pub(crate) fn spawn(&mut self, task: impl Future<Output = ()> + Send + 'static) {
        self.tasks.spawn(task);
    }
}

fn last_port(dir: &Path) -> Option<u16> {
    let last: SocketAddr = fs::read_to_string(dir.join(ADDRESS_FILE)).ok()?.trim().parse().ok()?;
    Some(last.port())
}

/// Writes an address as the host of a URL.
pub fn url_host(ip: IpAddr) -> String {
    if ip.is_ipv6() { format!("[{ip}]") } else { ip.to_string() }
}

/// Checks the URL at which browsers reach the server, and returns its host.
fn check_url(url: &str) -> Result<String> {
    if let Ok(uri) = url.parse::<Uri>()
        && let Some(host) = uri.host()
        && uri.path_and_query().is_none_or(|rest| rest == "/")
        && (uri.scheme_str() == Some("https")
            || uri.scheme_str() == Some("http") && middleware::is_loopback(host))
    {
        return Ok(host.into());
    }
    refuse!(
        Invalid,
        "{url:?} is not an https URL with no path\n\
         help: give `--http-url` something like https://creel.example:8443"
    )
}

async fn accept(mut socket: TcpListener, tls: Option<TlsAcceptor>, routes: Router) {
    let mut connections = JoinSet::new();
    loop {
        tokio::select! {
            (stream, _) = axum::serve::Listener::accept(&mut socket),
                if connections.len() < MAX_CONNECTIONS =>
            {
                connections.spawn(serve_connection(stream, tls.clone(), routes.clone(), WRITE_TIMEOUT_MILLIS));
            }
            Some(_) = connections.join_next() => {}
        }
    }
}

async fn serve_connection(
    stream: TcpStream,
    tls: Option<TlsAcceptor>,
    routes: Router,
    write_timeout_millis: u32,
) {
    stream.set_nodelay(true).ok();
    rustix::net::sockopt::set_tcp_user_timeout(&stream, write_timeout_millis).ok();
    let Some(tls) = tls else { return serve_http(stream, routes).await };
    if let Ok(Ok(stream)) = timeout(READ_TIMEOUT, tls.accept(stream)).await {
        serve_http(stream, routes).await;
    }
}

async fn serve_http(stream: impl AsyncRead + AsyncWrite + Unpin, routes: Router) {
    let mut http = http1::Builder::new();
    http.timer(TokioTimer::new()).header_read_timeout(READ_TIMEOUT);
    let served = http.serve_connection(TokioIo::new(stream), TowerToHyperService::new(routes));
    if let Err(error) = served.await {
        tracing::debug!("an HTTP connection ended: {error}");
    }
}

#[cfg(test)]
mod tests {
    use std::{convert::Infallible, io::ErrorKind};

    use axum::{body::Body, routing::get};
    use tokio::io::AsyncWriteExt;

    use super::*;

    #[tokio::test]
    async fn a_client_that_takes_nothing_of_an_answer_is_dropped() {
        let endless = async || {
            let chunk = Ok::<_, Infallible>(vec![0_u8; 64 * 1024]);
            Body::from_stream(futures::stream::repeat(chunk))
        };
        let socket = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.unwrap();
        let mut client = TcpStream::connect(socket.local_addr().unwrap()).await.unwrap();
        client.write_all(b"GET / HTTP/1.1\r\nHost: localhost\r\n\r\n").await.unwrap();
        let (stream, _) = socket.accept().await.unwrap();

        let served = serve_connection(stream, None, Router::new().route("/", get(endless)), 200);
        timeout(Duration::from_secs(60), served).await.expect("the connection was kept");

        let mut answer = Vec::new();
        let cut = tokio::io::copy(&mut client, &mut answer).await.unwrap_err();
        assert_eq!(cut.kind(), ErrorKind::ConnectionReset);
        assert!(answer.starts_with(b"HTTP/1.1 200"));
    }
}
