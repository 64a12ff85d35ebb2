//! Streams between two processes on one machine that already have a QUIC connection.
//!
//! Encrypting and packetizing cost several times as much as copying through a Unix socket. So a
//! caller may ask, over its connection, for a socket of its own. Only that caller's process can use
//! the socket, and only with a secret that came over the connection. Every stream on it is cut when
//! the connection closes, so a revocation or a failover ends it as it would a QUIC stream.

use std::net::Shutdown;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::{fs::MetadataExt, net::SocketAddr};
use std::{fs, io, time::Duration};

use creel_model::wire::blob::{LocalSocket, OpenLocal};
use creel_model::{Context, Hash, Result, token::Secret};
use creel_rpc::Stream;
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
    shares_files: bool,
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
        let secret = Secret(creel_os::random());
        let uid = rustix::process::geteuid().as_raw();
        let shares_files = has_files && sees_the_same_files(caller.pid);
        let socket = LocalSocket { name, pid: own_pid(), uid, secret, shares_files };
        Ok((Self { listener, caller, secret, shares_files }, socket))
    }

    /// Whether the process at the other end of each stream could open this process's files anyway.
    pub fn shares_files(&self) -> bool {
        self.shares_files
    }

    /// Waits for the caller's next stream, which will be cut when `closed` completes.
    pub async fn accept<F>(&self, closed: impl Fn() -> F) -> Stream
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
                && self.has_secret(&mut stream).await
            {
                return stream;
            }
        }
    }

    async fn has_secret(&self, stream: &mut Stream) -> bool {
        let shown = tokio::time::timeout(SECRET_TIMEOUT, stream.reader.receive::<Secret>()).await;
        // Comparing a `blake3::Hash` takes constant time.
        matches!(shown, Ok(Ok(shown)) if blake3::Hash::from(shown.0) == self.secret.0)
    }
}

/// Whether a process has this one's user, root folder and mounts, and so can read its keys.
fn sees_the_same_files(pid: i32) -> bool {
    let view = |process: &str| {
        let found = |name| fs::metadata(format!("/proc/{process}/{name}")).ok();
        let inode = |name| found(name).map(|it| (it.dev(), it.ino()));
        // A process's folder belongs to its effective user.
        Some((found(".")?.uid(), inode("root")?, inode("ns/mnt")?, inode("ns/user")?))
    };
    view(&pid.to_string()).is_some_and(|theirs| Some(theirs) == view("self"))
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
            mut far = listener.accept(pending) => far.reader.receive::<u8>().await == Ok(7),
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
    async fn files_are_shared_only_with_a_process_that_is_known_to_see_them() {
        let shares = |pid| LocalListener::bind(OpenLocal { pid }, true).unwrap().1.shares_files;
        assert_eq!([own_pid(), i32::MAX].map(shares), [true, false]);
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
