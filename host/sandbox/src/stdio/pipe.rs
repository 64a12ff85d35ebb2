//! Bytes on their way between a guest and the host's own work, which take turns on one core.

use std::task::{Poll, Waker};
use std::{collections::VecDeque, future::poll_fn, sync::Arc};

use async_trait::async_trait;
use bytes::Bytes;
use creel_model::Volume;
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite};
use wasmtime_wasi::cli::{IsTerminal, StdinStream, StdoutStream};
use wasmtime_wasi::p2::{InputStream, OutputStream, Pollable, StreamError, StreamResult};

use crate::turn::yield_if_due;

/// A writer waits while the pipe holds this much, or this many pieces.
const FULL_BYTES: usize = 128 << 10;
const FULL_PIECES: usize = 1024;
/// The most that a guest may write at once.
const WRITE_BYTES: usize = 1 << 20;

/// Clones are ends of the same pipe.
#[derive(Clone, Default)]
pub struct GuestPipe(Arc<Mutex<PipeState>>);

#[derive(Default)]
struct PipeState {
    pieces: VecDeque<Bytes>,
    buffered: usize,
    closed: bool,
    passed: Volume,
    mid_line: bool,
    /// Both ends belong to one container, so one waker serves them.
    waker: Option<Waker>,
}

impl PipeState {
    fn has_room(&self) -> bool {
        self.closed || (self.buffered < FULL_BYTES && self.pieces.len() < FULL_PIECES)
    }

    fn is_readable(&self) -> bool {
        self.closed || self.buffered > 0
    }

    fn put(&mut self, bytes: Bytes) {
        let Some(last) = bytes.last() else { return };
        self.mid_line = *last != b'\n';
        self.passed.bytes += bytes.len() as u64;
        self.passed.lines += memchr::memchr_iter(b'\n', &bytes).count() as u64;
        if !self.closed {
            self.buffered += bytes.len();
            self.pieces.push_back(bytes);
        }
    }

    /// Takes up to `most` bytes, which are empty if there are none yet. Returns `None` at the end.
    fn take(&mut self, most: usize) -> Option<Bytes> {
        let Some(first) = self.pieces.front_mut() else { return (!self.closed).then(Bytes::new) };
        let bytes = first.split_to(most.min(first.len()));
        self.pieces.pop_front_if(|first| first.is_empty());
        self.buffered -= bytes.len();
        Some(bytes)
    }
}

impl GuestPipe {
    pub async fn send(&self, bytes: impl Into<Bytes>) {
        self.wait_until(PipeState::has_room).await;
        self.change(|state| state.put(bytes.into()));
        yield_if_due().await;
    }

    /// Returns `None` once the pipe is closed and empty.
    pub async fn receive(&self) -> Option<Bytes> {
        yield_if_due().await;
        self.wait_until(PipeState::is_readable).await;
        self.change(|state| state.take(usize::MAX))
    }

    /// Sends a newline, unless the last line has one.
    pub async fn end_line(&self) {
        if self.0.lock().mid_line {
            self.send(&b"\n"[..]).await;
        }
    }

    /// Closes the pipe. The bytes in it can still be read, and those sent later are counted and
    /// dropped.
    pub fn close(&self) {
        self.change(|state| state.closed = true);
    }

    pub fn passed(&self) -> Volume {
        let state = self.0.lock();
        Volume { lines: state.passed.lines + u64::from(state.mid_line), ..state.passed }
    }

    fn change<T>(&self, change: impl FnOnce(&mut PipeState) -> T) -> T {
        let mut state = self.0.lock();
        state.waker.take().into_iter().for_each(Waker::wake);
        change(&mut state)
    }

    async fn wait_until(&self, ready: fn(&PipeState) -> bool) {
        poll_fn(|context| {
            let mut state = self.0.lock();
            if ready(&state) {
                return Poll::Ready(());
            }
            state.waker = Some(context.waker().clone());
            Poll::Pending
        })
        .await;
    }
}

/// A guest's end of a pipe, with the condition under which that end is ready.
struct PipeEnd(GuestPipe, fn(&PipeState) -> bool);

#[async_trait]
impl Pollable for PipeEnd {
    async fn ready(&mut self) {
        self.0.wait_until(self.1).await;
        yield_if_due().await;
    }
}

#[async_trait]
impl InputStream for PipeEnd {
    fn read(&mut self, most: usize) -> StreamResult<Bytes> {
        self.0.change(|state| state.take(most)).ok_or(StreamError::Closed)
    }
}

#[async_trait]
impl OutputStream for PipeEnd {
    fn check_write(&mut self) -> StreamResult<usize> {
        Ok(if self.0.0.lock().has_room() { WRITE_BYTES } else { 0 })
    }

    fn write(&mut self, bytes: Bytes) -> StreamResult<()> {
        if bytes.len() > self.check_write()? {
            return Err(StreamError::trap("it wrote more than `check-write` permitted"));
        }
        self.0.change(|state| state.put(bytes));
        Ok(())
    }

    fn flush(&mut self) -> StreamResult<()> {
        Ok(())
    }

    async fn blocking_write_and_flush(&mut self, bytes: Bytes) -> StreamResult<()> {
        self.0.send(bytes).await;
        Ok(())
    }
}

impl IsTerminal for GuestPipe {
    fn is_terminal(&self) -> bool {
        false
    }
}

impl StdinStream for GuestPipe {
    fn p2_stream(&self) -> Box<dyn InputStream> {
        Box::new(PipeEnd(self.clone(), PipeState::is_readable))
    }

    fn async_stream(&self) -> Box<dyn AsyncRead + Send + Sync> {
        unreachable!("only preview 3 asks for this, and it is not linked")
    }
}

impl StdoutStream for GuestPipe {
    fn p2_stream(&self) -> Box<dyn OutputStream> {
        Box::new(PipeEnd(self.clone(), PipeState::has_room))
    }

    fn async_stream(&self) -> Box<dyn AsyncWrite + Send + Sync> {
        unreachable!("only preview 3 asks for this, and it is not linked")
    }
}
