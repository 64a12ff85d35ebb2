//! Sends a part of one file into a pipe: decompressed, in whole lines, and without its header if
//! that is to be left out.

use std::{io, ops::Range};

use bytes::Bytes;
use creel_decompress::{Decompressor, Format, HEAD_BYTES};
use creel_model::{Result, refusal};
use creel_sandbox::{stdio::GuestPipe, yield_if_due};
use futures::{TryStreamExt, stream};

use super::{CHUNK, ShuffleError, ShuffleResult, source::ByteSource};

pub struct LineSender<'a> {
    pipe: &'a GuestPipe,
    /// Whether the next bytes belong to a line that is left out.
    in_header: bool,
}

impl<'a> LineSender<'a> {
    pub fn new(pipe: &'a GuestPipe, skip_first_line: bool) -> Self {
        Self { pipe, in_header: skip_first_line }
    }

    /// Sends exactly the bytes in `range`.
    pub async fn send_bytes(
        mut self,
        source: &mut ByteSource<'_>,
        mut range: Range<u64>,
    ) -> ShuffleResult {
        while !range.is_empty() {
            let most = (range.end - range.start).min(CHUNK as u64) as usize;
            let Some(chunk) = source.read_at(range.start, most).await? else {
                return Err(refusal!(Invalid, "its input ends before byte {}", range.end).into());
            };
            range.start += chunk.len() as u64;
            self.send(chunk).await;
        }
        Ok(())
    }

    /// Sends the lines that start in `range` of the file called `name`. A compressed file is sent
    /// whole for the range that starts at 0, and decompressing it may use `memory` bytes.
    pub async fn send_lines(
        mut self,
        name: &str,
        mut source: ByteSource<'_>,
        range: &Range<u64>,
        memory: u64,
    ) -> ShuffleResult {
        let unreadable = |why| ShuffleError::Unreadable(format!("could not read {name}: {why}"));
        match Format::detect(name, &head(&mut source).await?).map_err(unreadable)? {
            None => self.send_plain_lines(source, range).await,
            Some(_) if range.start > 0 => Ok(()),
            Some(format) => {
                let chunks = stream::try_unfold((source, 0), |(mut source, offset)| async move {
                    let chunk = source.read_at(offset, CHUNK).await.map_err(io::Error::other)?;
                    let next = offset + chunk.as_ref().map_or(0, Bytes::len) as u64;
                    io::Result::Ok(chunk.map(|chunk| (chunk, (source, next))))
                });
                let compressed = Box::new(Box::pin(chunks).into_async_read());
                let mut lines = Decompressor::new(format, compressed, memory);
                while let Some(chunk) = lines.next_chunk().await.map_err(unreadable)? {
                    self.send(chunk.into()).await;
                }
                Ok(())
            }
        }
    }

    async fn send_plain_lines(
        mut self,
        mut source: ByteSource<'_>,
        range: &Range<u64>,
    ) -> ShuffleResult {
        if range.is_empty() {
            return Ok(());
        }
        // A line starts after a newline, so the search for each end of the range begins one byte
        // before that end.
        let mut offset = range.start.saturating_sub(1);
        let mut has_begun = range.start == 0;
        while let Some(chunk) = source.read_at(offset, CHUNK).await? {
            let line_start = |from: u64| {
                let skipped = from.saturating_sub(1).saturating_sub(offset) as usize;
                Some(skipped + memchr::memchr(b'\n', chunk.get(skipped..)?)? + 1)
            };
            let start = if has_begun { Some(0) } else { line_start(range.start) };
            let end = line_start(range.end);
            has_begun = start.is_some();
            offset += chunk.len() as u64;
            self.send(chunk.slice(start.unwrap_or(chunk.len())..end.unwrap_or(chunk.len()))).await;
            if end.is_some() {
                break;
            }
        }
        Ok(())
    }

    async fn send(&mut self, mut chunk: Bytes) {
        if self.in_header {
            let Some(end) = memchr::memchr(b'\n', &chunk) else { return yield_if_due().await };
            chunk = chunk.slice(end + 1..);
            self.in_header = false;
        }
        self.pipe.send(chunk).await;
    }
}

/// Returns enough of a file's first bytes to tell its format by.
async fn head(source: &mut ByteSource<'_>) -> Result<Vec<u8>> {
    let mut head = Vec::new();
    while head.len() < HEAD_BYTES
        && let Some(chunk) = source.read_at(head.len() as u64, HEAD_BYTES - head.len()).await?
    {
        head.extend_from_slice(&chunk);
    }
    Ok(head)
}
