//! The bytes of an object in S3, which the manager reads.

use bytes::Bytes;
use creel_model::{Object, Result, refusal, wire::shuffle::ReadObject};
use creel_rpc::{Calls, Stream};
use creel_sandbox::Stopwatch;
use tokio::io::AsyncReadExt;

use crate::daemon::{AppClient, RETRY_PAUSE, retry_transient};

/// A read fails once this many streams in a row have brought nothing.
const EMPTY_STREAMS: u32 = 5;

/// Reads an object, and carries on from the same offset if its stream breaks.
pub struct ObjectReader<'a> {
    app: &'a AppClient,
    stopwatch: &'a Stopwatch,
    object: &'a Object,
    /// The stream of the last read, and the offset of its next byte.
    stream: Option<(Stream, u64)>,
}

impl<'a> ObjectReader<'a> {
    pub fn new(app: &'a AppClient, stopwatch: &'a Stopwatch, object: &'a Object) -> Self {
        Self { app, stopwatch, object, stream: None }
    }

    /// Returns up to `most` bytes from `offset` on. They are empty only at the object's end.
    pub async fn read_at(&mut self, offset: u64, most: usize) -> Result<Bytes> {
        if offset >= self.object.size {
            return Ok(Bytes::new());
        }
        for _ in 0..EMPTY_STREAMS {
            let mut stream = match self.stream.take().filter(|(_, next)| *next == offset) {
                Some((stream, _)) => stream,
                None => self.stopwatch.excluding(Self::open(self.app, self.object, offset)).await?,
            };
            let mut chunk = Vec::with_capacity(most);
            if let Ok(count @ 1..) = stream.reader.read_buf(&mut chunk).await {
                self.stream = Some((stream, offset + count as u64));
                return Ok(chunk.into());
            }
            tokio::time::sleep(RETRY_PAUSE).await;
        }
        Err(refusal!(Failed, "{} keeps breaking off at byte {offset}", self.object.url))
    }

    async fn open(app: &AppClient, object: &Object, offset: u64) -> Result<Stream> {
        let (manager, read) =
            (app.daemon.manager(), ReadObject { app: app.id, object: object.clone(), offset });
        Ok(retry_transient(|| manager.open(read.clone())).await?.1)
    }
}
