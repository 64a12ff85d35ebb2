//! Fills a task's standard input.

use std::io::Read;

use creel_model::{Content, Feed, Visibility};
use creel_sandbox::{Stopwatch, stdio::GuestPipe};
use creel_shuffle::{RunSet, SortBudget};

use super::{CHUNK, ShuffleResult, gather::gather, object};
use crate::daemon::AppClient;

/// Sends a task's lines into `pipe`. The `stopwatch` stands still while they are fetched, so that
/// an outage does not use up the timeout.
pub async fn feed(
    app: &AppClient,
    feed: &Feed,
    room: SortBudget,
    pipe: &GuestPipe,
    stopwatch: &Stopwatch,
) -> ShuffleResult {
    match feed {
        Feed::Split(split) => {
            feed_content(app, &split.content, split.visibility, pipe, stopwatch).await?
        }
        Feed::Object(object, range) => {
            Box::pin(object::feed(app, object, range, room.memory as u64, pipe, stopwatch)).await?;
        }
        Feed::Merge { partition, outputs } => {
            let pile = stopwatch.excluding(gather(app, *partition, outputs, room)).await?;
            feed_merged(pile, pipe).await?;
        }
    }
    pipe.end_line().await;
    Ok(())
}

pub async fn feed_content(
    app: &AppClient,
    content: &Content,
    visibility: Visibility,
    pipe: &GuestPipe,
    stopwatch: &Stopwatch,
) -> ShuffleResult {
    match content {
        Content::Inline(bytes) => pipe.send(bytes.clone()).await,
        Content::Blob(blob) => {
            let file = stopwatch.excluding(app.open_blob(*blob, visibility)).await?;
            loop {
                let mut chunk = Vec::with_capacity(CHUNK);
                if (&file).take(CHUNK as u64).read_to_end(&mut chunk)? == 0 {
                    break;
                }
                pipe.send(chunk).await;
            }
        }
    }
    Ok(())
}

pub async fn feed_merged(pile: RunSet, pipe: &GuestPipe) -> ShuffleResult {
    let mut merge = pile.into_lines().await?;
    while let Some(chunk) = merge.next_chunk()? {
        pipe.send(chunk).await;
    }
    Ok(())
}
