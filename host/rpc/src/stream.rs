//! Length-prefixed frames over any byte stream: QUIC, a Unix socket or memory.

use std::{
    io,
    pin::Pin,
    task::{Context, Poll},
    time::Duration,
};

use async_trait::async_trait;
use bytes::{Buf, BufMut, BytesMut};
use creel_model::{Refusal, Result, bounds, codec, refusal, refuse, units::Size, wire::Call};
use serde::{Serialize, de::DeserializeOwned};
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, ReadBuf},
    sync::mpsc,
    time::{Instant, timeout_at},
};

const PREFIX: usize = size_of::<u32>();
/// How much is read, or gathered for writing, at a time.
const CHUNK: usize = 64 * 1024;
const KEPT_BUFFER_BYTES: usize = 512 * 1024;
const SPLICE_BYTES: usize = 256 * 1024;
const LINGER: Duration = Duration::from_millis(200);

/// The refusal for a stream that broke.
pub fn broken(error: impl std::fmt::Display) -> Refusal {
    refusal!(Unavailable, "the connection broke: {error}")
}

/// QUIC's own error says only that the connection is lost. Its source has the peer's reason.
fn broken_by(error: io::Error) -> Refusal {
    std::error::Error::source(&error).map_or_else(|| broken(&error), broken)
}

pub struct Reader {
    source: Box<dyn AsyncRead + Send + Sync + Unpin>,
    buffer: BytesMut,
    guards: Vec<Box<dyn Send + Sync>>,
}

impl Reader {
    pub fn new(source: impl AsyncRead + Send + Sync + Unpin + 'static) -> Self {
        Self { source: Box::new(source), buffer: BytesMut::new(), guards: Vec::new() }
    }

    /// Keeps `guard` until this reader is dropped.
    pub fn keep(&mut self, guard: impl Send + Sync + 'static) {
        self.guards.push(Box::new(guard));
    }

    /// The next frame, or `None` at a clean end. Nothing is lost if the future is dropped.
    pub async fn next<T: DeserializeOwned>(&mut self) -> Result<Option<T>> {
        loop {
            if let Some(frame) = self.buffered()? {
                return Ok(Some(frame));
            }
            if !self.fill().await? {
                return if self.buffer.is_empty() { Ok(None) } else { Err(broken("cut short")) };
            }
        }
    }

    /// Waits for the next frame to begin, and returns its length.
    pub async fn next_length(&mut self) -> Result<usize> {
        loop {
            if let Some(prefix) = self.buffer.first_chunk() {
                return Ok(u32::from_be_bytes(*prefix) as usize);
            }
            if !self.fill().await? {
                return Err(broken("the peer closed the stream"));
            }
        }
    }

    /// Returns false at the end. The buffer grows with what has arrived, never with what a prefix
    /// promises.
    async fn fill(&mut self) -> Result<bool> {
        self.buffer.reserve(self.buffer.len().clamp(1024, CHUNK));
        Ok(self.source.read_buf(&mut self.buffer).await.map_err(broken_by)? > 0)
    }

    /// The next frame, if all of it has been read already.
    fn buffered<T: DeserializeOwned>(&mut self) -> Result<Option<T>> {
        let Some(prefix) = self.buffer.first_chunk() else { return Ok(None) };
        let length = u32::from_be_bytes(*prefix) as usize;
        check_length(length)?;
        let Some(body) = self.buffer.get(PREFIX..PREFIX + length) else { return Ok(None) };
        let frame = codec::decode(body)?;
        self.buffer.advance(PREFIX + length);
        // A stream may last for hours after one large frame.
        if length > KEPT_BUFFER_BYTES {
            self.buffer = BytesMut::from(&self.buffer[..]);
        }
        Ok(Some(frame))
    }

    /// The next frame, which must come.
    pub async fn receive<T: DeserializeOwned>(&mut self) -> Result<T> {
        self.next().await?.ok_or_else(|| broken("the peer closed the stream"))
    }

    /// The next frame, with those that have arrived behind it, up to `most` in all.
    pub async fn receive_batch<T: DeserializeOwned>(&mut self, most: usize) -> Result<Vec<T>> {
        tokio::task::coop::consume_budget().await;
        let mut frames = vec![self.receive().await?];
        while frames.len() < most
            && let Some(frame) = self.buffered()?
        {
            frames.push(frame);
        }
        Ok(frames)
    }

    /// The next frame, which is a reply or a refusal.
    pub async fn reply<T: DeserializeOwned>(&mut self) -> Result<T> {
        self.receive::<Result<T>>().await?
    }
}

fn check_length(length: usize) -> Result<()> {
    if length > bounds::FRAME_BYTES {
        let (length, limit) = (Size(length as u64), Size(bounds::FRAME_BYTES as u64));
        refuse!(Limit, "a message of {length} is past the limit of {limit}");
    }
    Ok(())
}

/// Reads the unframed bytes that follow the last frame.
impl AsyncRead for Reader {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        into: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        if self.buffer.is_empty() {
            return Pin::new(&mut self.source).poll_read(context, into);
        }
        let count = self.buffer.len().min(into.remaining());
        into.put_slice(&self.buffer.split_to(count));
        Poll::Ready(Ok(()))
    }
}

/// Dropping a writer ends the stream cleanly, after what has been flushed.
pub struct Writer {
    sink: Box<dyn AsyncWrite + Send + Sync + Unpin>,
    buffer: Vec<u8>,
}

impl Writer {
    pub fn new(sink: impl AsyncWrite + Send + Sync + Unpin + 'static) -> Self {
        Self { sink: Box::new(sink), buffer: Vec::new() }
    }

    /// Adds a frame to those that the next [`Self::flush`] writes.
    pub fn queue(&mut self, frame: &impl Serialize) -> Result<()> {
        let start = self.buffer.len();
        self.buffer.put_u32(0);
        self.buffer = codec::encode_into(std::mem::take(&mut self.buffer), frame);
        let length = self.buffer.len() - start - PREFIX;
        check_length(length).inspect_err(|_| self.buffer.truncate(start))?;
        self.buffer[start..start + PREFIX].copy_from_slice(&(length as u32).to_be_bytes());
        Ok(())
    }

    /// If the future is dropped, the stream is no longer usable.
    pub async fn flush(&mut self) -> Result<()> {
        self.sink.write_all(&self.buffer).await.map_err(broken_by)?;
        self.buffer.clear();
        self.buffer.shrink_to(4 * CHUNK);
        Ok(())
    }

    pub async fn send(&mut self, frame: &impl Serialize) -> Result<()> {
        self.queue(frame)?;
        self.flush().await
    }

    /// Sends a successful reply.
    pub async fn reply(&mut self, reply: impl Serialize) -> Result<()> {
        self.send(&Ok::<_, Refusal>(reply)).await
    }

    /// Tells the peer why its call failed, if it is still there to hear.
    pub async fn refuse(&mut self, refusal: Refusal) {
        self.send(&Err::<(), _>(refusal)).await.ok();
    }

    /// Sends all that comes from `frames`, each write taking whatever is already waiting.
    pub async fn forward<T: Serialize>(
        &mut self,
        frames: &mut mpsc::UnboundedReceiver<T>,
    ) -> Result<()> {
        self.forward_lazily(frames, |_| false).await
    }

    /// Like [`Self::forward`], but a frame for which `can_linger` holds waits a little, so that it
    /// can share a packet with a later one.
    pub async fn forward_lazily<T: Serialize>(
        &mut self,
        frames: &mut mpsc::UnboundedReceiver<T>,
        can_linger: impl Fn(&T) -> bool,
    ) -> Result<()> {
        while let Some(mut frame) = frames.recv().await {
            let mut linger = can_linger(&frame).then(|| Instant::now() + LINGER);
            loop {
                self.queue(&frame)?;
                let next = match linger {
                    _ if self.buffer.len() >= CHUNK => None,
                    Some(until) => timeout_at(until, frames.recv()).await.ok().flatten(),
                    None => frames.try_recv().ok(),
                };
                let Some(next) = next else { break };
                linger.take_if(|_| !can_linger(&next));
                frame = next;
            }
            self.flush().await?;
        }
        Ok(())
    }

    /// The stream itself, for writing unframed bytes. Queued frames must be flushed first.
    pub fn raw(&mut self) -> &mut (dyn AsyncWrite + Send + Sync + Unpin) {
        &mut self.sink
    }
}

pub struct Stream {
    pub reader: Reader,
    pub writer: Writer,
}

impl Stream {
    /// Two ends of a stream inside one process.
    pub fn pair() -> (Self, Self) {
        let (near_source, far_sink) = tokio::io::duplex(4 * CHUNK);
        let (far_source, near_sink) = tokio::io::duplex(4 * CHUNK);
        ((near_sink, near_source).into(), (far_sink, far_source).into())
    }

    /// Makes a call and reads its reply.
    pub async fn call<C: Call>(&mut self, call: C) -> Result<C::Reply> {
        self.writer.send(&call.into()).await?;
        self.reader.reply().await
    }

    /// Copies bytes both ways between a caller and the peer that serves it, until that peer is
    /// done or either breaks. The end of the caller's input is passed on.
    pub async fn splice(&mut self, server: Self) -> Result<()> {
        let Self { reader: answers, writer: mut requests } = server;
        let mut answers = tokio::io::BufReader::with_capacity(SPLICE_BYTES, answers);
        let mut caller = tokio::io::BufReader::with_capacity(SPLICE_BYTES, &mut self.reader);
        let upstream = async move {
            tokio::io::copy_buf(&mut caller, requests.raw()).await.ok();
            drop(requests);
            std::future::pending().await
        };
        tokio::select! {
            copied = tokio::io::copy_buf(&mut answers, self.writer.raw()) => {
                copied.map(drop).map_err(broken)
            }
            never = upstream => never,
        }
    }
}

impl<W, R> From<(W, R)> for Stream
where
    W: AsyncWrite + Send + Sync + Unpin + 'static,
    R: AsyncRead + Send + Sync + Unpin + 'static,
{
    fn from((sink, source): (W, R)) -> Self {
        Self { reader: Reader::new(source), writer: Writer::new(sink) }
    }
}

/// A way to open streams to one peer.
#[async_trait]
pub trait Dial: Send + Sync {
    async fn dial(&self) -> Result<Stream>;

    /// Opens a stream for the bytes of blobs, by a cheaper way than [`Self::dial`] if there is one.
    async fn dial_for_blobs(&self) -> Result<Stream> {
        self.dial().await
    }

    /// Opens a stream on which blobs are named by their paths, if the peer shares this process's
    /// files.
    async fn dial_for_files(&self) -> Option<Stream> {
        None
    }
}

/// Calls on whatever can be dialled.
pub trait Calls: Dial {
    /// Makes a call on a new stream.
    fn call<C: Call>(&self, call: C) -> impl Future<Output = Result<C::Reply>> + Send {
        async { self.dial().await?.call(call).await }
    }

    /// Makes a call whose stream goes on after the reply.
    fn open<C: Call>(&self, call: C) -> impl Future<Output = Result<(C::Reply, Stream)>> + Send {
        async {
            let mut stream = self.dial().await?;
            Ok((stream.call(call).await?, stream))
        }
    }
}

impl<D: Dial + ?Sized> Calls for D {}

#[cfg(test)]
mod tests {
    use creel_model::RefusalKind;

    use super::*;

    #[tokio::test]
    async fn frames_and_the_raw_bytes_after_them_arrive_whole() {
        let (mut near, mut far) = Stream::pair();
        near.writer.send(&"frame").await.unwrap();
        near.writer.raw().write_all(b"raw").await.unwrap();
        drop(near);
        assert_eq!(far.reader.receive::<String>().await.unwrap(), "frame");
        let mut rest = Vec::new();
        far.reader.read_to_end(&mut rest).await.unwrap();
        assert_eq!(rest, b"raw");
    }

    #[tokio::test]
    async fn a_huge_frame_is_refused_from_its_prefix_alone() {
        let mut reader = Reader::new(&[0xff_u8; 4][..]);
        assert_eq!(reader.next::<String>().await.unwrap_err().kind, RefusalKind::Limit);
    }
}
