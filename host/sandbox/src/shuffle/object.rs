//! Lines from an object in S3, which the manager reads.

use std::{io::Write, ops::Range};

use bytes::Bytes;
use creel_model::{Object, Result, is_gzip, refusal, wire::shuffle::ReadObject};
use creel_net::{Calls, Stream};
use tokio::io::AsyncReadExt;

use super::{Fault, Flowed, Pipe, feed::CHUNK};
use crate::{app::App, daemon::RETRY_PAUSE, daemon::persist};

/// A read fails once this many streams in a row have brought nothing.
const EMPTY_STREAMS: u32 = 5;

/// Sends the lines that start in `range`.
pub async fn feed(app: &App, object: &Object, range: &Range<u64>, pipe: &Pipe) -> Flowed {
    if is_gzip(&object.url) {
        return feed_gzip(Reading { app, object, offset: 0, stream: None }, pipe).await;
    }
    // A line starts after a newline, so each end is at the first one from the byte before it.
    let mut reading = Reading { app, object, offset: range.start.saturating_sub(1), stream: None };
    let mut has_begun = range.start == 0;
    while let (offset, Some(chunk)) = (reading.offset, reading.next().await?) {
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

async fn feed_gzip(mut reading: Reading<'_>, pipe: &Pipe) -> Flowed {
    let url = &reading.object.url;
    let damaged = |error| Fault::from(refusal!(Invalid, "{url} is not a whole gzip file: {error}"));
    let mut decoder = flate2::write::MultiGzDecoder::new(Vec::new());
    while let Some(chunk) = reading.next().await? {
        // A byte can unpack to a thousand.
        for piece in chunk.chunks(1024) {
            decoder.write_all(piece).map_err(damaged)?;
            pipe.send(std::mem::take(decoder.get_mut())).await;
        }
    }
    pipe.send(decoder.finish().map_err(damaged)?).await;
    Ok(())
}

/// Carries on from where it was if its stream breaks.
struct Reading<'a> {
    app: &'a App,
    object: &'a Object,
    offset: u64,
    stream: Option<Stream>,
}

impl Reading<'_> {
    async fn next(&mut self) -> Result<Option<Bytes>> {
        if self.offset >= self.object.size {
            return Ok(None);
        }
        for _ in 0..EMPTY_STREAMS {
            let mut stream = match self.stream.take() {
                Some(stream) => stream,
                None => Self::open(self.app, self.object, self.offset).await?,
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

    async fn open(app: &App, object: &Object, offset: u64) -> Result<Stream> {
        let (manager, read) =
            (app.daemon.manager(), ReadObject { app: app.id, object: object.clone(), offset });
        Ok(persist(|| manager.open(read.clone())).await?.1)
    }
}
