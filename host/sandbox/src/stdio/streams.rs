//! The streams behind files and the standard streams. They are always ready and do their work on
//! the guest's own thread, where wasmtime's would hand each call to another.

use std::{
    fs::File,
    io,
    sync::Arc,
    sync::atomic::{AtomicU64, Ordering::Relaxed},
};

use async_trait::async_trait;
use bytes::Bytes;
use creel_model::units::MIB;
use tokio::io::{AsyncRead, AsyncWrite};
use wasmtime_wasi::cli::{IsTerminal, StdinStream, StdoutStream};
use wasmtime_wasi::p2::{InputStream, OutputStream, Pollable, StreamError, StreamResult};

use super::logs::{StdStream, TaskLogs};
use crate::{fs::OpenFile, turn::yield_if_due};

/// The most that one read returns, and that one write may bring.
const CHUNK: usize = MIB as usize;

fn failed(error: io::Error) -> StreamError {
    StreamError::LastOperationFailed(error.into())
}

/// A stream that reads a file or bytes in memory. Clones share their position, as all handles to
/// standard input must.
#[derive(Clone)]
pub struct InputReader {
    source: InputSource,
    position: Arc<AtomicU64>,
}

#[derive(Clone)]
enum InputSource {
    Memory(Bytes),
    Cached(Arc<File>),
    Open(Arc<OpenFile>),
}

impl InputReader {
    pub fn of_bytes(bytes: Bytes) -> Self {
        Self { source: InputSource::Memory(bytes), position: Arc::default() }
    }

    pub fn of_file(file: File) -> Self {
        Self { source: InputSource::Cached(Arc::new(file)), position: Arc::default() }
    }

    pub(crate) fn at(open: Arc<OpenFile>, offset: u64) -> Self {
        Self { source: InputSource::Open(open), position: Arc::new(offset.into()) }
    }
}

fn read_at(file: &File, offset: u64, most: usize) -> StreamResult<Bytes> {
    let mut bytes = Vec::with_capacity(most);
    let read = rustix::io::pread(file, rustix::buffer::spare_capacity(&mut bytes), offset);
    read.map_err(|errno| failed(errno.into()))?;
    bytes.truncate(most);
    Ok(bytes.into())
}

#[async_trait]
impl InputStream for InputReader {
    fn read(&mut self, most: usize) -> StreamResult<Bytes> {
        let (offset, most) = (self.position.load(Relaxed), most.min(CHUNK));
        let bytes = match &self.source {
            InputSource::Memory(all) => {
                all.slice(offset as usize..all.len().min(offset as usize + most))
            }
            InputSource::Cached(file) => read_at(file, offset, most)?,
            InputSource::Open(open) => read_at(&open.file, offset, most)?,
        };
        self.position.fetch_add(bytes.len() as u64, Relaxed);
        if bytes.is_empty() && most > 0 { Err(StreamError::Closed) } else { Ok(bytes) }
    }

    async fn blocking_read(&mut self, most: usize) -> StreamResult<Bytes> {
        yield_if_due().await;
        self.read(most)
    }
}

#[async_trait]
impl Pollable for InputReader {
    async fn ready(&mut self) {}
}

impl IsTerminal for InputReader {
    fn is_terminal(&self) -> bool {
        false
    }
}

impl StdinStream for InputReader {
    fn p2_stream(&self) -> Box<dyn InputStream> {
        Box::new(self.clone())
    }

    fn async_stream(&self) -> Box<dyn AsyncRead + Send + Sync> {
        unreachable!("only preview 3 asks for this, and it is not linked")
    }
}

/// Something that takes bytes at once, or refuses them.
pub trait Sink: Send + 'static {
    fn take(&mut self, bytes: &[u8]) -> io::Result<()>;
}

pub struct SinkStream<S>(pub S);

#[async_trait]
impl<S: Sink> OutputStream for SinkStream<S> {
    fn check_write(&mut self) -> StreamResult<usize> {
        Ok(CHUNK)
    }

    fn write(&mut self, bytes: Bytes) -> StreamResult<()> {
        if bytes.len() > CHUNK {
            return Err(StreamError::trap("it wrote more than `check-write` permitted"));
        }
        self.0.take(&bytes).map_err(failed)
    }

    fn flush(&mut self) -> StreamResult<()> {
        Ok(())
    }

    async fn blocking_write_and_flush(&mut self, bytes: Bytes) -> StreamResult<()> {
        yield_if_due().await;
        self.write(bytes)
    }
}

#[async_trait]
impl<S: Sink> Pollable for SinkStream<S> {
    async fn ready(&mut self) {}
}

/// Writes to a file from an offset, or with `None` at its end.
pub(crate) struct FileSink {
    pub open: Arc<OpenFile>,
    pub offset: Option<u64>,
}

impl Sink for FileSink {
    fn take(&mut self, bytes: &[u8]) -> io::Result<()> {
        let end = self.open.write(self.offset, bytes)?;
        self.offset = self.offset.map(|_| end);
        Ok(())
    }
}

#[derive(Clone)]
pub struct LogWriter(Arc<TaskLogs>, StdStream);

impl LogWriter {
    pub fn new(logs: &Arc<TaskLogs>, which: StdStream) -> Self {
        Self(logs.clone(), which)
    }
}

impl Sink for LogWriter {
    fn take(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.0.write(self.1, bytes)
    }
}

impl IsTerminal for LogWriter {
    fn is_terminal(&self) -> bool {
        false
    }
}

impl StdoutStream for LogWriter {
    fn p2_stream(&self) -> Box<dyn OutputStream> {
        Box::new(SinkStream(self.clone()))
    }

    fn async_stream(&self) -> Box<dyn AsyncWrite + Send + Sync> {
        unreachable!("only preview 3 asks for this, and it is not linked")
    }
}
