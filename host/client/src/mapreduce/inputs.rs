//! From a MapReduce's inputs to what each of its maps reads.

use std::{collections::HashSet, path::Path};

use creel_decompress::Format;
use creel_model::units::{GIB, MIB, Size};
use creel_model::wire::shuffle::{ListObjects, Locate};
use creel_model::{Blob, Content, Feed, Object, QueueName, Result, Split, Visibility};
use creel_model::{JobOption, bounds, refuse};
use futures::{StreamExt, TryStreamExt, stream};

use super::splitter::{LocalSplit, Splitter, find_files};
use crate::client::Client;

/// By default the input is cut into this many splits, unless their size would be outside
/// [`DEFAULT_SIZES`].
const DEFAULT_SPLITS: u64 = 8;
const DEFAULT_SIZES: (u64, u64) = (4 * MIB, 32 * MIB);
/// A split may be in memory while it is uploaded.
const LARGEST_SPLIT: u64 = GIB;
const CONCURRENT_UPLOADS: usize = 2;

pub struct MapReduceInputs {
    pub files: Vec<String>,
    /// The size of the files on disk, before any is decompressed.
    pub local_bytes: u64,
    /// The inputs that are `s3://` URLs, which may hold wildcards.
    pub urls: Vec<String>,
    split_size: Option<u64>,
}

/// What one map reads.
pub struct MapInput {
    pub label: String,
    pub feed: Feed,
}

impl MapInput {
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

impl MapReduceInputs {
    pub(super) fn find(patterns: Vec<String>, split_size: Option<u64>) -> Result<Self> {
        if split_size.is_some_and(|size| !(1..=LARGEST_SPLIT).contains(&size)) {
            refuse!(
                Invalid,
                "the split size must be more than 0, and at most {}\nhelp: change {}",
                Size(LARGEST_SPLIT),
                JobOption("split-size")
            );
        }
        let (urls, patterns): (Vec<_>, Vec<_>) =
            patterns.into_iter().partition(|it| it.starts_with("s3://"));
        let files = find_files(&patterns)?;
        let local_bytes =
            files.iter().flat_map(|file| Path::new(file).metadata()).map(|it| it.len()).sum();
        Ok(Self { files, local_bytes, urls, split_size })
    }

    /// Lists the objects, and uploads the files split by split as they are read.
    pub(super) async fn split(
        self,
        client: &Client,
        queue: Option<QueueName>,
        visibility: Visibility,
        progress: &(dyn Fn(u64) + Send + Sync),
    ) -> Result<Vec<MapInput>> {
        let mut objects = Vec::new();
        for url in &self.urls {
            objects
                .extend(client.call(ListObjects { queue: queue.clone(), url: url.clone() }).await?);
        }
        let mut seen = HashSet::new();
        objects.retain(|object| seen.insert(object.url.clone()));
        let total = self.local_bytes + objects.iter().map(|object| object.size).sum::<u64>();
        let size = self
            .split_size
            .unwrap_or((total / DEFAULT_SPLITS).clamp(DEFAULT_SIZES.0, DEFAULT_SIZES.1));
        let ranges = objects.iter().flat_map(|object| ranges(object, size));
        let mut maps: Vec<_> = ranges.take(bounds::SPLITS + 1).collect();

        let (sender, mut splits) = tokio::sync::mpsc::channel(1);
        // Tokio would wait for one of its own threads at exit, even if the input is a silent pipe.
        std::thread::spawn(move || {
            Splitter::new(self.files, size).try_for_each(|it| sender.blocking_send(it).ok())
        });
        let upload = |split: Result<LocalSplit>| async move {
            upload_split(client, split?, visibility, progress).await
        };
        let mut uploads = stream::poll_fn(|context| splits.poll_recv(context))
            .map(upload)
            .buffered(CONCURRENT_UPLOADS);
        while maps.len() <= bounds::SPLITS
            && let Some(map) = uploads.try_next().await?
        {
            maps.push(map);
        }
        if maps.len() > bounds::SPLITS {
            refuse!(
                Limit,
                "the input makes more than {} splits\nhelp: raise {}",
                bounds::SPLITS,
                JobOption("split-size")
            );
        }
        add_locations(client, &mut maps).await.map(|()| maps)
    }
}

async fn upload_split(
    client: &Client,
    split: LocalSplit,
    visibility: Visibility,
    progress: &(dyn Fn(u64) + Send + Sync),
) -> Result<MapInput> {
    let LocalSplit { label, content, source, read } = split;
    if let Content::Blob(blob) = content {
        client.upload_blobs(&[(blob, source)], &|_| ()).await?;
    }
    progress(read);
    Ok(MapInput { label, feed: Feed::Split(Split { content, visibility, nodes: Vec::new() }) })
}

/// Notes which nodes hold each split already, so that its map can be run there.
async fn add_locations(client: &Client, maps: &mut [MapInput]) -> Result<()> {
    let hashes = maps.iter().filter_map(MapInput::blob).map(|blob| blob.hash).collect();
    let stored = maps.iter_mut().filter(|map| map.blob().is_some());
    for (map, nodes) in stored.zip(client.call(Locate(hashes)).await?) {
        if let Feed::Split(split) = &mut map.feed {
            split.nodes = nodes;
        }
    }
    Ok(())
}

fn ranges(object: &Object, split_size: u64) -> impl Iterator<Item = MapInput> {
    // A compressed object cannot be read from the middle, so more splits would all be empty.
    let step = if Format::of_name(&object.url).is_some() { object.size.max(1) } else { split_size };
    (0..object.size).step_by(step as usize).map(move |start| MapInput {
        label: format!("{}:{start}", object.url),
        feed: Feed::Object(object.clone(), start..object.size.min(start + step)),
    })
}
