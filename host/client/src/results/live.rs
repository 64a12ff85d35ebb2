//! Shows a program's output as it runs, and takes whatever that missed from the journal.

use std::{pin::pin, time::Duration};

use creel_model::wire::user::{LogChunk, LogOf, ReadLog};
use creel_model::{AppId, Outcome, Result};
use creel_rpc::Calls;
use futures::stream::{self, BoxStream, StreamExt};

use super::observer::{Observer, StdStream};
use crate::client::Client;

/// The pause between requests for live output that is not there yet. No result waits for it.
const TAIL_PAUSE: Duration = Duration::from_millis(50);

pub struct LiveOutput<'a> {
    client: &'a Client,
    app: AppId,
    /// Whether each [`StdStream`] is shown.
    wanted: [bool; 2],
    /// The attempt or task whose output is being shown.
    of: Option<LogOf>,
    /// How many bytes of each stream have been shown.
    shown: [u64; 2],
    chunks: Option<BoxStream<'static, LogChunk>>,
}

impl<'a> LiveOutput<'a> {
    pub fn new(client: &'a Client, app: AppId, wanted: [bool; 2]) -> Self {
        Self { client, app, wanted, of: None, shown: [0; 2], chunks: None }
    }

    /// Starts to read the output of `of`, unless that is what was started or finished last.
    pub fn start(&mut self, of: LogOf, follow: bool) {
        if self.of != Some(of) && self.wanted.contains(&true) {
            let [stdout, stderr] = self.wanted.map(|wanted| wanted.then_some(0));
            let read = ReadLog { app: self.app, of, stdout, stderr, last: None, follow };
            self.of = Some(of);
            self.shown = [0; 2];
            self.chunks = Some(LogTail::open(self.client, read));
        }
    }

    /// Shows live output until `event` is ready, and returns that.
    pub async fn show_until<T>(
        &mut self,
        event: impl Future<Output = Result<T>>,
        observer: &mut dyn Observer,
    ) -> Result<T> {
        let mut event = pin!(event);
        while let Some(chunks) = &mut self.chunks {
            tokio::select! {
                event = &mut event => return event,
                Some(chunk) = chunks.next() => self.show(chunk, observer)?,
            }
        }
        event.await
    }

    fn show(&mut self, chunk: LogChunk, observer: &mut dyn Observer) -> Result<()> {
        let (stream, bytes) = match chunk {
            LogChunk::Stdout(bytes) => (StdStream::Stdout, bytes),
            LogChunk::Stderr(bytes) => (StdStream::Stderr, bytes),
        };
        self.shown[stream as usize] += bytes.len() as u64;
        observer.write(stream, &bytes)?;
        observer.flush()
    }

    /// Shows what `of` has written so far, if it is running.
    pub async fn snapshot(&mut self, of: LogOf, observer: &mut dyn Observer) -> Result<()> {
        self.start(of, false);
        while let Some(chunk) = self.next_chunk().await {
            self.show(chunk, observer)?;
        }
        Ok(())
    }

    async fn next_chunk(&mut self) -> Option<LogChunk> {
        self.chunks.as_mut()?.next().await
    }

    pub fn has_shown(&self) -> bool {
        self.shown != [0; 2]
    }

    /// Forgets what has been shown, because it may have been another run's.
    pub fn restart(&mut self) {
        self.shown = [0; 2];
    }

    /// Shows the rest of the output of `of`, which has ended.
    pub async fn finish(
        &mut self,
        of: LogOf,
        outcome: &Outcome,
        observer: &mut dyn Observer,
    ) -> Result<()> {
        if self.of.replace(of) != Some(of) {
            self.restart();
        }
        self.chunks = None;
        for stream in StdStream::BOTH.into_iter().filter(|stream| self.wanted[*stream as usize]) {
            let shown = self.shown[stream as usize];
            let write = |bytes: &[u8]| observer.write(stream, bytes);
            self.client.download(self.app, stream.of(outcome), shown, write).await?;
        }
        Ok(())
    }
}

/// Reads the output of something that is running, and asks again whenever its stream breaks.
struct LogTail {
    client: Client,
    /// The request for what is still wanted. Its offsets move on as chunks arrive.
    read: ReadLog,
    stream: Option<creel_rpc::Stream>,
}

impl LogTail {
    /// With `read.follow` the stream never ends, since only the journal can say that there will be
    /// no more output.
    fn open(client: &Client, read: ReadLog) -> BoxStream<'static, LogChunk> {
        let tail = Self { client: client.clone(), read, stream: None };
        let step = |mut tail: Self| async { tail.next().await.map(|chunk| (chunk, tail)) };
        stream::unfold(tail, step).fuse().boxed()
    }

    async fn next(&mut self) -> Option<LogChunk> {
        loop {
            if let Some(chunk) = self.receive().await {
                let (offset, bytes) = match &chunk {
                    LogChunk::Stdout(bytes) => (&mut self.read.stdout, bytes),
                    LogChunk::Stderr(bytes) => (&mut self.read.stderr, bytes),
                };
                *offset = offset.map(|offset| offset + bytes.len() as u64);
                return Some(chunk);
            }
            if !self.read.follow {
                return None;
            }
        }
    }

    /// Waits for one chunk. A failure is not reported, since the journal will have whatever is
    /// missed.
    async fn receive(&mut self) -> Option<LogChunk> {
        let mut stream = match self.stream.take() {
            Some(stream) => stream,
            None => {
                if self.read.follow {
                    tokio::time::sleep(TAIL_PAUSE).await;
                }
                self.client.manager().open(self.read.clone()).await.ok()?.1
            }
        };
        let chunk = stream.reader.next().await.ok()??;
        self.stream = Some(stream);
        Some(chunk)
    }
}
