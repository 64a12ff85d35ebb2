//! From a MapReduce's inputs to what each of its maps reads.

mod local;

use std::{collections::HashSet, path::Path};

use creel_decompress::Format;
use creel_model::units::{GIB, MIB, Size};
use creel_model::wire::shuffle::{ListObjects, Locate};
use creel_model::{Blob, Content, Feed, Object, QueueName, Result, Split, Visibility};
use creel_model::{bounds, refuse};
use creel_rpc::blob::{self, Origin};
use futures::{StreamExt, TryStreamExt, stream};

use self::local::{Chunk, Splitter};
use crate::Client;

/// By default the input is cut in so many splits, unless they would be outside these sizes.
const DEFAULT_SPLITS: u64 = 8;
const DEFAULT_SIZES: (u64, u64) = (4 * MIB, 32 * MIB);
/// A split is in memory while it is uploaded.
const LARGEST_SPLIT: u64 = GIB;
const UPLOADS: usize = 2;

pub struct Inputs {
    pub files: Vec<String>,
    /// As they are on disk.
    pub local_bytes: u64,
    /// `s3://` URLs, which may hold wildcards.
    pub urls: Vec<String>,
    split_size: Option<u64>,
}

/// What one map reads.
pub struct Piece {
    pub label: String,
    pub feed: Feed,
}

impl Piece {
    pub fn blob(&self) -> Option<Blob> {
        match self.feed {
            Feed::Split(Split { content: Content::Blob(blob), .. }) => Some(blob),
            _ => None,
        }
    }

    pub fn size(&self) -> u64 {
        match &self.feed {
            Feed::Split(split) => split.content.size(),
            Feed::Object(_, range) => range.end - range.start,
            Feed::Merge { .. } => 0,
        }
    }
}

impl Inputs {
    pub(crate) fn find(patterns: Vec<String>, split_size: Option<Size>) -> Result<Self> {
        let split_size = split_size.map(|size| size.0);
        if split_size.is_some_and(|size| !(1..=LARGEST_SPLIT).contains(&size)) {
            refuse!(
                Invalid,
                "`--split-size` must be more than 0, and at most {}",
                Size(LARGEST_SPLIT)
            );
        }
        let (urls, patterns): (Vec<_>, Vec<_>) =
            patterns.into_iter().partition(|it| it.starts_with("s3://"));
        let files = local::files(&patterns)?;
        let local_bytes =
            files.iter().flat_map(|file| Path::new(file).metadata()).map(|it| it.len()).sum();
        Ok(Self { files, local_bytes, urls, split_size })
    }
}

impl Client {
    /// Lists the objects, and uploads the files split by split as they are read.
    pub(crate) async fn split(
        &self,
        inputs: Inputs,
        queue: Option<QueueName>,
        visibility: Visibility,
        progress: &(dyn Fn(u64) + Send + Sync),
    ) -> Result<Vec<Piece>> {
        let mut objects = Vec::new();
        for url in &inputs.urls {
            objects
                .extend(self.call(ListObjects { queue: queue.clone(), url: url.clone() }).await?);
        }
        let mut seen = HashSet::new();
        objects.retain(|object| seen.insert(object.url.clone()));
        let total = inputs.local_bytes + objects.iter().map(|object| object.size).sum::<u64>();
        let size = inputs
            .split_size
            .unwrap_or((total / DEFAULT_SPLITS).clamp(DEFAULT_SIZES.0, DEFAULT_SIZES.1));
        let ranges = objects.iter().flat_map(|object| ranges(object, size));
        let mut pieces: Vec<_> = ranges.take(bounds::SPLITS + 1).collect();

        let (sender, mut chunks) = tokio::sync::mpsc::channel(1);
        // Not one of tokio's threads, which it would wait for even if the input is a silent pipe.
        std::thread::spawn(move || {
            Splitter::new(inputs.files, size).try_for_each(|it| sender.blocking_send(it)).ok()
        });
        let upload =
            |chunk: Result<Chunk>| async move { self.store(chunk?, visibility, progress).await };
        let mut uploads =
            stream::poll_fn(|context| chunks.poll_recv(context)).map(upload).buffered(UPLOADS);
        while pieces.len() <= bounds::SPLITS
            && let Some(piece) = uploads.try_next().await?
        {
            pieces.push(piece);
        }
        if pieces.len() > bounds::SPLITS {
            refuse!(
                Limit,
                "the input makes more than {} splits\nhelp: raise `--split-size`",
                bounds::SPLITS
            );
        }
        self.locate(&mut pieces).await.map(|()| pieces)
    }

    async fn store(
        &self,
        chunk: Chunk,
        visibility: Visibility,
        progress: &(dyn Fn(u64) + Send + Sync),
    ) -> Result<Piece> {
        let Chunk { label, content, bytes, read } = chunk;
        if let Content::Blob(blob) = content {
            let blobs = [(blob, Origin::Memory(bytes))];
            self.persist(|| blob::upload(self.manager(), None, &blobs, &|_| ())).await?;
        }
        progress(read);
        Ok(Piece { label, feed: Feed::Split(Split { content, visibility, nodes: Vec::new() }) })
    }

    async fn locate(&self, pieces: &mut [Piece]) -> Result<()> {
        let hashes = pieces.iter().filter_map(Piece::blob).map(|blob| blob.hash).collect();
        let stored = pieces.iter_mut().filter(|piece| piece.blob().is_some());
        for (piece, nodes) in stored.zip(self.call(Locate(hashes)).await?) {
            if let Feed::Split(split) = &mut piece.feed {
                split.nodes = nodes;
            }
        }
        Ok(())
    }
}

fn ranges(object: &Object, split_size: u64) -> impl Iterator<Item = Piece> {
    // A compressed object cannot be read from the middle, so more splits would all be empty.
    let step = if Format::of_name(&object.url).is_some() { object.size.max(1) } else { split_size };
    (0..object.size).step_by(step as usize).map(move |start| Piece {
        label: format!("{}:{start}", object.url),
        feed: Feed::Object(object.clone(), start..object.size.min(start + step)),
    })
}
