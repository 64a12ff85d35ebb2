//! Fills a task's standard input.

use std::io::Read;

use creel_model::{Content, Feed, Visibility};
use creel_sandbox::{Stopwatch, stdio::Pipe};
use creel_shuffle::{Pile, Room};

use super::{CHUNK, Flowed, gather::gather, object};
use crate::daemon::AppClient;

/// The `stopwatch` stands still while input is fetched, so that an outage costs no timeout.
pub async fn feed(
    app: &AppClient,
    feed: &Feed,
    room: Room,
    pipe: &Pipe,
    stopwatch: &Stopwatch,
) -> Flowed {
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
    pipe: &Pipe,
    stopwatch: &Stopwatch,
) -> Flowed {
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

pub async fn feed_merged(pile: Pile, pipe: &Pipe) -> Flowed {
    let mut merge = pile.into_lines().await?;
    while let Some(chunk) = merge.next_chunk()? {
        pipe.send(chunk).await;
    }
    Ok(())
}
