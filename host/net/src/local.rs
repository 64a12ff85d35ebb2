//! Streams between two processes on one machine that already have a QUIC connection.
//!
//! Encrypting and packetizing cost several times as much as copying through a Unix socket. So a
//! caller may ask, over its connection, for a socket of its own. Only that caller's process can use
//! the socket, and only with a secret that came over the connection. Every stream on it is cut when
//! the connection closes, so a revocation or a failover ends it as it would a QUIC stream.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::net::Shutdown;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::SocketAddr;
use std::{path::PathBuf, time::Duration};

use creel_model::wire::blob::{LocalSocket, OpenLocal};
use creel_model::{Context, Hash, Result, token::Secret};
use creel_rpc::Stream;
use rustix::fs::{MemfdFlags, memfd_create};
use tokio::net::{UnixListener, UnixStream};
use tokio_util::task::AbortOnDropHandle;

const SECRET_TIMEOUT: Duration = Duration::from_secs(10);
/// How long to wait after `accept` fails, as it does when the process is out of file descriptors.
const ACCEPT_PAUSE: Duration = Duration::from_millis(50);
/// The kernel silently caps this.
const SEND_BUFFER_BYTES: usize = 2 << 20;

pub struct LocalListener {
    listener: UnixListener,
    caller: OpenLocal,
    secret: Secret,
    /// The secret for callers who share this process's files, and the file that they read it from.
    file_secret: Option<(Secret, File)>,
}

impl LocalListener {
    /// Returns the listener, and what to tell its caller. With `has_files`, this process has blobs
    /// in files that it would share.
    pub fn bind(caller: OpenLocal, has_files: bool) -> Result<(Self, LocalSocket)> {
        let name = format!("creel-{}", Hash(creel_os::random()));
        let bind = || {
            let address = SocketAddr::from_abstract_name(&name)?;
            let listener = std::os::unix::net::UnixListener::bind_addr(&address)?;
            listener.set_nonblocking(true)?;
            UnixListener::from_std(listener)
        };
        let listener = bind().context(|| "make a local socket")?;
        let (secret, file_secret) =
            (Secret(creel_os::random()), has_files.then(secret_in_file).flatten());
        let socket = LocalSocket {
            name,
            pid: own_pid(),
            uid: rustix::process::geteuid().as_raw(),
            secret,
            file_secret: file_secret.as_ref().map(|(_, file)| creel_os::descriptor_path(file)),
        };
        Ok((Self { listener, caller, secret, file_secret }, socket))
    }

    /// Waits for the caller's next stream, which will be cut when `closed` completes. Also returns
    /// whether the caller has shown that it can read this process's files.
    pub async fn accept<F>(&self, closed: impl Fn() -> F) -> (Stream, bool)
    where
        F: Future<Output = ()> + Send + 'static,
    {
        loop {
            let Ok((socket, _)) = self.listener.accept().await else {
                tokio::time::sleep(ACCEPT_PAUSE).await;
                continue;
            };
            if socket.peer_cred().is_ok_and(|peer| peer.pid() == Some(self.caller.pid))
                && let Ok(mut stream) = into_stream(socket, closed())
                && let Ok(Ok(Secret(shown))) =
                    tokio::time::timeout(SECRET_TIMEOUT, stream.reader.receive()).await
            {
                // Comparing a `blake3::Hash` takes constant time.
                let is_shown = |secret: &Secret| blake3::Hash::from(shown) == secret.0;
                let shares_files = self.file_secret.as_ref().is_some_and(|(it, _)| is_shown(it));
                if shares_files || is_shown(&self.secret) {
                    return (stream, shares_files);
                }
            }
        }
    }
}

/// Puts a new secret in a file that has no name. Only a process that may inspect this one can open
/// that, which excludes other users and whatever Landlock confines.
fn secret_in_file() -> Option<(Secret, File)> {
    let secret = Secret(creel_os::random());
    let mut file = File::from(memfd_create("secret", MemfdFlags::CLOEXEC).ok()?);
    file.write_all(&secret.0).ok().map(|()| (secret, file))
}

/// Returns the socket with the secret that shares files, or with no `file_secret` if this process
/// cannot read that.
pub fn with_file_secret(socket: LocalSocket) -> LocalSocket {
    // The peer has chosen the path, so only one of its own descriptors is opened.
    let is_its_own =
        |path: &&PathBuf| path.parent() == Some(format!("/proc/{}/fd", socket.pid).as_ref());
    let read = |path: &PathBuf| {
        let is_secret = fs::read_link(path).ok()?.to_str()?.starts_with("/memfd:secret");
        let mut secret = Secret([0; 32]);
        is_secret.then(|| File::open(path).ok()?.read_exact(&mut secret.0).ok())?.map(|()| secret)
    };
    match socket.file_secret.as_ref().filter(is_its_own).and_then(read) {
        Some(secret) => LocalSocket { secret, ..socket },
        None => LocalSocket { file_secret: None, ..socket },
    }
}

pub fn own_pid() -> i32 {
    rustix::process::getpid().as_raw_nonzero().get()
}

/// Opens a stream that will be cut when `closed` completes. It fails unless the very process that
/// offered the socket is listening, as when the two are in different namespaces.
pub async fn connect(
    to: &LocalSocket,
    closed: impl Future<Output = ()> + Send + 'static,
) -> io::Result<Stream> {
    // Tokio takes a leading NUL to mean the abstract namespace.
    let socket = UnixStream::connect(format!("\0{}", to.name)).await?;
    let peer = socket.peer_cred()?;
    if (peer.pid(), peer.uid()) != (Some(to.pid), to.uid) {
        return Err(io::ErrorKind::PermissionDenied.into());
    }
    let mut stream = into_stream(socket, closed)?;
    stream.writer.queue(&to.secret).map_err(io::Error::other)?;
    Ok(stream)
}

fn into_stream(
    socket: UnixStream,
    closed: impl Future<Output = ()> + Send + 'static,
) -> io::Result<Stream> {
    let socket = socket.into_std()?;
    rustix::net::sockopt::set_socket_send_buffer_size(&socket, SEND_BUFFER_BYTES).ok();
    let same_socket = socket.try_clone()?;
    let mut stream = Stream::local(socket)?;
    stream.reader.keep(AbortOnDropHandle::new(tokio::spawn(async move {
        closed.await;
        same_socket.shutdown(Shutdown::Both).ok();
    })));
    Ok(stream)
}

#[cfg(test)]
mod tests {
    use std::future::pending;

    use tokio::sync::oneshot;

    use super::*;

    /// Whether a frame that is sent to `socket` gets through `listener`.
    async fn gets_through(listener: &LocalListener, socket: &LocalSocket) -> bool {
        let Ok(mut near) = connect(socket, pending()).await else { return false };
        near.writer.send(&7).await.unwrap();
        tokio::select! {
            (mut far, _) = listener.accept(pending) => far.reader.receive::<u8>().await == Ok(7),
            _ = near.reader.next::<()>() => false,
        }
    }

    #[tokio::test]
    async fn both_ends_must_be_the_right_process_and_the_caller_must_have_the_secret() {
        let (listener, socket) = LocalListener::bind(OpenLocal { pid: own_pid() }, true).unwrap();
        assert!(gets_through(&listener, &socket).await);
        let wrong = [
            LocalSocket { secret: Secret([0; 32]), ..socket.clone() },
            LocalSocket { pid: socket.pid + 1, ..socket.clone() },
            LocalSocket { uid: socket.uid + 1, ..socket.clone() },
        ];
        for socket in wrong {
            assert!(!gets_through(&listener, &socket).await, "{socket:?}");
        }
        let (listener, socket) =
            LocalListener::bind(OpenLocal { pid: own_pid() + 1 }, true).unwrap();
        assert!(!gets_through(&listener, &socket).await);
    }

    #[tokio::test]
    async fn files_are_shared_only_with_a_caller_who_has_read_the_secret_in_the_file() {
        let (listener, socket) = LocalListener::bind(OpenLocal { pid: own_pid() }, true).unwrap();
        for (socket, expected) in [(socket.clone(), false), (with_file_secret(socket), true)] {
            let mut near = connect(&socket, pending()).await.unwrap();
            near.writer.flush().await.unwrap();
            assert_eq!(listener.accept(pending).await.1, expected);
        }
    }

    #[tokio::test]
    async fn a_stream_ends_with_its_connection() {
        let (_listener, socket) = LocalListener::bind(OpenLocal { pid: own_pid() }, true).unwrap();
        let (connection, closed) = oneshot::channel::<()>();
        let mut stream = connect(&socket, async { drop(closed.await) }).await.unwrap();
        drop(connection);
        assert_eq!(stream.reader.next::<()>().await, Ok(None));
    }
}
