//! Lines from an object in S3, which the manager reads.

use std::{io, ops::Range};

use bytes::Bytes;
use creel_decompress::{Decompressor, Format, HEAD_BYTES};
use creel_model::{Object, Result, refusal, wire::shuffle::ReadObject};
use creel_rpc::{Calls, Stream};
use creel_sandbox::{Stopwatch, stdio::GuestPipe};
use futures::{TryStreamExt, stream};
use tokio::io::AsyncReadExt;

use super::{CHUNK, ShuffleError, ShuffleResult};
use crate::daemon::{AppClient, RETRY_PAUSE, retry_transient};

/// A read fails once this many streams in a row have brought nothing.
const EMPTY_STREAMS: u32 = 5;

/// Sends the lines that start in `range`. Decompressing may use `memory` bytes.
pub async fn feed(
    app: &AppClient,
    object: &Object,
    range: &Range<u64>,
    memory: u64,
    pipe: &GuestPipe,
    stopwatch: &Stopwatch,
) -> ShuffleResult {
    let unreadable =
        |why| ShuffleError::from(refusal!(Invalid, "could not read {}: {why}", object.url));
    let from_start = || ObjectReader { app, stopwatch, object, offset: 0, stream: None };
    let head = from_start().head().await?;
    match Format::detect(&object.url, &head).map_err(unreadable)? {
        None => feed_range(from_start(), range, pipe).await,
        Some(_) if range.start > 0 => Ok(()),
        Some(format) => {
            let chunks = stream::try_unfold(from_start(), |mut object_reader| async {
                let chunk = object_reader.next().await.map_err(io::Error::other)?;
                io::Result::Ok(chunk.map(|chunk| (chunk, object_reader)))
            });
            let source = Box::new(Box::pin(chunks).into_async_read());
            let mut lines = Decompressor::new(format, source, memory);
            while let Some(chunk) = lines.next_chunk().await.map_err(unreadable)? {
                pipe.send(chunk).await;
            }
            Ok(())
        }
    }
}

async fn feed_range(
    mut object_reader: ObjectReader<'_>,
    range: &Range<u64>,
    pipe: &GuestPipe,
) -> ShuffleResult {
    // A line starts after a newline, so the search for each end of the range begins one byte before
    // that end.
    object_reader.offset = range.start.saturating_sub(1);
    let mut has_begun = range.start == 0;
    while let (offset, Some(chunk)) = (object_reader.offset, object_reader.next().await?) {
        let line_start = |from: u64| {
            let skipped = from.saturating_sub(1).saturating_sub(offset) as usize;
            Some(skipped + memchr::memchr(b'\n', chunk.get(skipped..)?)? + 1)
        };
        let Some(start) = has_begun.then_some(0).or_else(|| line_start(range.start)) else {
            continue;
        };
        let end = line_start(range.end.max(range.start));
        has_begun = true;
        pipe.send(chunk.slice(start..end.unwrap_or(chunk.len()))).await;
        if end.is_some() {
            break;
        }
    }
    Ok(())
}

/// Reads an object, and carries on from the same offset if its stream breaks.
struct ObjectReader<'a> {
    app: &'a AppClient,
    stopwatch: &'a Stopwatch,
    object: &'a Object,
    offset: u64,
    stream: Option<Stream>,
}

impl ObjectReader<'_> {
    /// Enough of the object's first bytes to tell its format by.
    async fn head(mut self) -> Result<Vec<u8>> {
        let mut head = Vec::new();
        while head.len() < HEAD_BYTES
            && let Some(chunk) = self.next().await?
        {
            head.extend_from_slice(&chunk);
        }
        Ok(head)
    }

    async fn next(&mut self) -> Result<Option<Bytes>> {
        if self.offset >= self.object.size {
            return Ok(None);
        }
        for _ in 0..EMPTY_STREAMS {
            let mut stream = match self.stream.take() {
                Some(stream) => stream,
                None => {
                    self.stopwatch.excluding(Self::open(self.app, self.object, self.offset)).await?
                }
            };
            let mut chunk = Vec::with_capacity(CHUNK);
            if let Ok(count @ 1..) = stream.reader.read_buf(&mut chunk).await {
                (self.stream, self.offset) = (Some(stream), self.offset + count as u64);
                return Ok(Some(chunk.into()));
            }
            tokio::time::sleep(RETRY_PAUSE).await;
        }
        Err(refusal!(Failed, "{} keeps breaking off at byte {}", self.object.url, self.offset))
    }

    async fn open(app: &AppClient, object: &Object, offset: u64) -> Result<Stream> {
        let (manager, read) =
            (app.daemon.manager(), ReadObject { app: app.id, object: object.clone(), offset });
        Ok(retry_transient(|| manager.open(read.clone())).await?.1)
    }
}
