//! Shows a program's output as it runs, and takes whatever that missed from the journal.

use creel_model::wire::user::{LogChunk, LogOf, ReadLog};
use creel_model::{AppId, Outcome, Result};
use futures::{StreamExt, stream::BoxStream};

use super::{Channel, Observer};
use crate::Client;

pub struct Live<'a> {
    client: &'a Client,
    app: AppId,
    /// Whether each [`Channel`] is shown.
    wanted: [bool; 2],
    /// What is being shown, and how many bytes of each channel have been.
    of: Option<LogOf>,
    shown: [u64; 2],
    chunks: Option<BoxStream<'static, LogChunk>>,
}

impl<'a> Live<'a> {
    pub fn new(client: &'a Client, app: AppId, wanted: [bool; 2]) -> Self {
        Self { client, app, wanted, of: None, shown: [0; 2], chunks: None }
    }

    /// Starts on `of`, unless that is what was started or finished last.
    pub fn start(&mut self, of: LogOf, follow: bool) {
        if self.of != Some(of) && self.wanted.contains(&true) {
            let [stdout, stderr] = self.wanted.map(|wanted| wanted.then_some(0));
            let read = ReadLog { app: self.app, of, stdout, stderr, follow };
            (self.of, self.shown, self.chunks) = (Some(of), [0; 2], Some(self.client.tail(read)));
        }
    }

    /// `None` if nothing is being read. Nothing is lost if the future is dropped.
    pub async fn next(&mut self) -> Option<LogChunk> {
        self.chunks.as_mut()?.next().await
    }

    pub fn show(&mut self, chunk: LogChunk, observer: &mut dyn Observer) -> Result<()> {
        let (channel, bytes) = match chunk {
            LogChunk::Stdout(bytes) => (Channel::Stdout, bytes),
            LogChunk::Stderr(bytes) => (Channel::Stderr, bytes),
        };
        self.shown[channel as usize] += bytes.len() as u64;
        observer.write(channel, &bytes)?;
        observer.flush()
    }

    /// Shows what `of` has written so far, if it is running.
    pub async fn snapshot(&mut self, of: LogOf, observer: &mut dyn Observer) -> Result<()> {
        self.start(of, false);
        while let Some(chunk) = self.next().await {
            self.show(chunk, observer)?;
        }
        Ok(())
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
        for channel in Channel::BOTH.into_iter().filter(|channel| self.wanted[*channel as usize]) {
            let (content, shown) = (channel.of(outcome), self.shown[channel as usize]);
            let write = |bytes: &[u8]| observer.write(channel, bytes);
            self.client.download(self.app, content, shown, write).await?;
        }
        Ok(())
    }
}
