//! A Unix socket as a [`Stream`].
//!
//! Linux wakes whoever watches a socket for room each time that its peer reads, which would double
//! the wake-ups of a conversation. Tokio's socket always watches for both input and room, but each
//! end of its pipe watches for one, so those serve here.

use std::{
    io::{self, Write},
    net::Shutdown,
    os::unix::net::UnixStream,
    pin::Pin,
    task::{Context, Poll},
};

use tokio::{io::AsyncWrite, net::unix::pipe};

use crate::Stream;

impl Stream {
    pub fn local(socket: UnixStream) -> io::Result<Self> {
        socket.set_nonblocking(true)?;
        let source = pipe::Receiver::from_owned_fd_unchecked(socket.try_clone()?.into())?;
        Ok((SocketWriter { socket, watched: None }, source).into())
    }
}

struct SocketWriter {
    socket: UnixStream,
    /// The same socket, from the first time that it is full.
    watched: Option<pipe::Sender>,
}

impl AsyncWrite for SocketWriter {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        let Self { socket, watched } = &mut *self;
        let watched = match watched {
            Some(watched) => watched,
            None => match socket.write(bytes) {
                Err(full) if full.kind() == io::ErrorKind::WouldBlock => watched
                    .insert(pipe::Sender::from_owned_fd_unchecked(socket.try_clone()?.into())?),
                written => return Poll::Ready(written),
            },
        };
        Pin::new(watched).poll_write(context, bytes)
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(self.socket.shutdown(Shutdown::Write))
    }
}

impl Drop for SocketWriter {
    fn drop(&mut self) {
        self.socket.shutdown(Shutdown::Write).ok();
    }
}

#[cfg(test)]
mod tests {
    use tokio::io::{AsyncReadExt, AsyncWriteExt};

    use super::*;

    #[tokio::test]
    async fn more_than_the_socket_holds_arrives_whole_and_the_answer_follows_its_end() {
        let (near, far) = UnixStream::pair().unwrap();
        let Stream { mut reader, mut writer } = Stream::local(near).unwrap();
        let (mut far, sent) = (Stream::local(far).unwrap(), vec![7; 8 << 20]);
        let asking = async {
            writer.raw().write_all(&sent).await.unwrap();
            drop(writer);
            reader.receive::<usize>().await.unwrap()
        };
        let answering = async {
            let count = far.reader.read_to_end(&mut Vec::new()).await.unwrap();
            far.writer.send(&count).await.unwrap();
        };
        assert_eq!(tokio::join!(asking, answering).0, sent.len());
    }
}
