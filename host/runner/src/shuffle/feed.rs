//! Fills a task's standard input, once for each run of its program.

use std::ops::Range;

use creel_model::{Content, Feed, FileLines, Split, SplitFile, TaskMode, Visibility};
use creel_sandbox::{Stopwatch, stdio::GuestPipe};
use creel_shuffle::{RunSet, SortBudget};

use super::{ShuffleResult, gather::gather, lines::LineSender};
use super::{object::ObjectReader, source::ByteSource};
use crate::daemon::AppClient;

/// What one run of a task's program reads.
pub enum RunInput<'a> {
    Nothing,
    Stdin(&'a Content),
    Feed(&'a Feed),
    /// The part of one file that is in these `bytes` of a split.
    InSplit {
        name: &'a str,
        split: &'a Split,
        bytes: Range<u64>,
        starts_file: bool,
    },
    /// The lines that start in `range` of an earlier step's output.
    Output {
        name: &'a str,
        content: &'a Content,
        range: &'a Range<u64>,
    },
}

impl<'a> RunInput<'a> {
    /// Returns an input for each of a split's `files`. Any other task has just one input.
    pub fn list(
        feed: Option<&'a Feed>,
        stdin: Option<&'a Content>,
        files: &'a [SplitFile],
    ) -> Vec<Self> {
        let split = match feed {
            Some(Feed::Split(split)) if !files.is_empty() => split,
            Some(feed) => return vec![Self::Feed(feed)],
            None => return vec![stdin.map_or(Self::Nothing, Self::Stdin)],
        };
        let mut offset = 0_u64;
        let input_of = |SplitFile { name, lines }: &'a SplitFile| match lines {
            FileLines::InSplit { bytes, starts_file } => {
                let start = offset;
                offset = offset.saturating_add(*bytes);
                Self::InSplit { name, split, bytes: start..offset, starts_file: *starts_file }
            }
            FileLines::Output(content, range) => Self::Output { name, content, range },
        };
        files.iter().map(input_of).collect()
    }

    pub fn file_name(&self) -> Option<&'a str> {
        match *self {
            Self::InSplit { name, .. } | Self::Output { name, .. } => Some(name),
            Self::Feed(Feed::Object(object, _)) => Some(&object.url),
            Self::Nothing | Self::Stdin(_) | Self::Feed(_) => None,
        }
    }
}

/// Sends one task's inputs, in turn. The stopwatch stands still while they are fetched, so that an
/// outage does not use up the timeout.
pub struct Feeder<'a> {
    app: &'a AppClient,
    stopwatch: &'a Stopwatch,
    mode: TaskMode,
    room: SortBudget,
    /// The content of the task's split, which is opened once for all its files.
    split: Option<ByteSource<'a>>,
}

impl<'a> Feeder<'a> {
    pub fn new(
        app: &'a AppClient,
        stopwatch: &'a Stopwatch,
        mode: TaskMode,
        room: SortBudget,
    ) -> Self {
        Self { app, stopwatch, mode, room, split: None }
    }

    /// Sends the first of `inputs` into `pipe`. The outputs that the others read may be fetched
    /// along with it.
    pub async fn feed(&mut self, inputs: &[RunInput<'_>], pipe: &GuestPipe) -> ShuffleResult {
        let Self { app, stopwatch, mode, .. } = *self;
        let memory = self.room.memory as u64;
        let sender = |starts_file: bool| LineSender::new(pipe, mode.skip_header && starts_file);
        let open =
            |content, visibility| stopwatch.excluding(ByteSource::open(app, content, visibility));
        match inputs.first() {
            None | Some(RunInput::Nothing) => {}
            Some(RunInput::Stdin(content)) => {
                let mut source = open(*content, Visibility::Application).await?;
                return sender(false).send_bytes(&mut source, 0..content.size()).await;
            }
            Some(RunInput::Feed(Feed::Split(Split { content, visibility, .. }))) => {
                let mut source = open(content, *visibility).await?;
                sender(false).send_bytes(&mut source, 0..content.size()).await?;
            }
            Some(RunInput::Feed(Feed::Object(object, range))) => {
                let source = ByteSource::Object(ObjectReader::new(app, stopwatch, object).into());
                Box::pin(sender(range.start == 0).send_lines(&object.url, source, range, memory))
                    .await?;
            }
            Some(RunInput::Feed(Feed::Merge { partition, outputs })) => {
                let gathered = gather(app, *partition, outputs, mode.order, self.room.clone());
                feed_merged(stopwatch.excluding(gathered).await?, pipe).await?;
            }
            Some(RunInput::InSplit { split, bytes, starts_file, .. }) => {
                let source = match &mut self.split {
                    Some(source) => source,
                    unopened => unopened.insert(open(&split.content, split.visibility).await?),
                };
                sender(*starts_file).send_bytes(source, bytes.clone()).await?;
            }
            Some(RunInput::Output { name, content, range }) => {
                if let Content::Blob(blob) = content
                    && !app.has_prefetched(&(*blob, Visibility::Application))
                {
                    stopwatch.excluding(Box::pin(prefetch_outputs(app, inputs))).await;
                }
                let source = open(*content, Visibility::Application).await?;
                Box::pin(sender(range.start == 0).send_lines(name, source, range, memory)).await?;
            }
        }
        pipe.end_line().await;
        Ok(())
    }
}

async fn prefetch_outputs(app: &AppClient, inputs: &[RunInput<'_>]) {
    let wanted = Vec::from_iter(inputs.iter().filter_map(|input| match input {
        RunInput::Output { content: Content::Blob(blob), .. } => {
            Some((*blob, Visibility::Application))
        }
        _ => None,
    }));
    app.prefetch(wanted).await;
}

pub async fn feed_merged(pile: RunSet, pipe: &GuestPipe) -> ShuffleResult {
    let mut merge = pile.into_lines().await?;
    while let Some(chunk) = merge.next_chunk()? {
        pipe.send(chunk).await;
    }
    Ok(())
}
