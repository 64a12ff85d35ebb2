//! Standard input that is not asked for until the guest reads or polls it.

use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use tokio::io::AsyncRead;
use tokio::sync::SetOnce;
use wasmtime_wasi::cli::{IsTerminal, StdinStream};
use wasmtime_wasi::p2::{InputStream, Pollable, StreamResult};

use super::streams::InputReader;
use crate::{stopwatch::Stopwatch, turn::yield_if_due};

/// All clones read the same stream.
#[derive(Clone)]
pub struct OnDemandStdin {
    wanted: Arc<SetOnce<()>>,
    supplied: Arc<SetOnce<InputReader>>,
    stopwatch: Arc<Stopwatch>,
}

impl OnDemandStdin {
    pub fn new(stopwatch: Arc<Stopwatch>) -> Self {
        Self { wanted: Arc::default(), supplied: Arc::default(), stopwatch }
    }

    /// Completes at the guest's first read.
    pub async fn wanted(&self) {
        self.wanted.wait().await;
    }

    pub fn is_wanted(&self) -> bool {
        self.wanted.initialized()
    }

    pub fn supply(&self, reader: InputReader) {
        self.supplied.set(reader).ok();
    }
}

#[async_trait]
impl InputStream for OnDemandStdin {
    fn read(&mut self, most: usize) -> StreamResult<Bytes> {
        if let Some(reader) = self.supplied.get() {
            return reader.clone().read(most);
        }
        if most > 0 {
            self.wanted.set(()).ok();
        }
        Ok(Bytes::new())
    }

    async fn blocking_read(&mut self, most: usize) -> StreamResult<Bytes> {
        if most > 0 {
            self.ready().await;
        }
        yield_if_due().await;
        self.read(most)
    }
}

#[async_trait]
impl Pollable for OnDemandStdin {
    async fn ready(&mut self) {
        self.wanted.set(()).ok();
        // The time that the user's side takes to supply the input does not count against the
        // timeout.
        let _pause = self.stopwatch.pause();
        self.supplied.wait().await;
    }
}

impl IsTerminal for OnDemandStdin {
    fn is_terminal(&self) -> bool {
        false
    }
}

impl StdinStream for OnDemandStdin {
    fn p2_stream(&self) -> Box<dyn InputStream> {
        Box::new(self.clone())
    }

    fn async_stream(&self) -> Box<dyn AsyncRead + Send + Sync> {
        unreachable!("only preview 3 asks for this, and it is not linked")
    }
}
