//! From a MapReduce's local files and S3 objects to its tasks.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use creel_decompress::Format;
use creel_items::{MapInput, check_splits, partitions, split_size};
use creel_model::units::{GIB, MIB, Size};
use creel_model::wire::shuffle::{ListObjects, Locate};
use creel_model::{Blob, Content, Feed, JobOption, Object, QueueName, Recipe, Result, Split};
use creel_model::{SplitSizes, StepRole, Visibility, bounds, refuse};
use futures::{StreamExt, TryStreamExt, stream};

use super::splitter::{LocalSplit, Splitter, find_files};
use crate::client::Client;
use crate::prepare::{FileStager, PreparedJob, TaskWriter};
use crate::spec::MapReduceSpec;

/// The most that a split, a line or a compressed file's window may take of the memory. A manager
/// that prepares someone else's job spares less.
const MEMORY_BYTES: u64 = GIB;
const CONFINED_MEMORY_BYTES: u64 = 64 * MIB;
const CONCURRENT_UPLOADS: usize = 2;

/// The part of a MapReduce's input that exists before the job runs.
pub struct UnsplitInput {
    /// The position of the step of maps.
    pub step: usize,
    base: PathBuf,
    files: Vec<String>,
    /// The size of the files on disk, before any is decompressed.
    pub local_bytes: u64,
    /// The inputs that are `s3://` URLs, which may hold wildcards.
    urls: Vec<String>,
    pub sizes: SplitSizes,
    memory: u64,
}

pub fn is_url(input: &str) -> bool {
    input.starts_with("s3://")
}

fn blob_of(map: &MapInput) -> Option<Blob> {
    match map.feed {
        Some(Feed::Split(Split { content: Content::Blob(blob), .. })) => Some(blob),
        _ => None,
    }
}

fn bytes_of(map: &MapInput) -> u64 {
    match &map.feed {
        Some(Feed::Split(split)) => split.content.size(),
        Some(Feed::Object(_, range)) => range.end - range.start,
        _ => 0,
    }
}

impl UnsplitInput {
    pub fn find(
        step: usize,
        spec: &MapReduceSpec,
        patterns: Vec<String>,
        base: &Path,
        is_confined: bool,
    ) -> Result<Self> {
        let memory = if is_confined { CONFINED_MEMORY_BYTES } else { MEMORY_BYTES };
        if spec.split_size.is_some_and(|size| !(1..=memory).contains(&size)) {
            refuse!(
                Invalid,
                "the split size must be more than 0, and at most {}\nhelp: change {}",
                Size(memory),
                JobOption("split-size")
            );
        }
        let (urls, patterns): (Vec<_>, Vec<_>) = patterns.into_iter().partition(|it| is_url(it));
        let files = find_files(&patterns, base, &spec.outputs[0])?;
        let local_bytes =
            files.iter().flat_map(|file| base.join(file).metadata()).map(|it| it.len()).sum();
        let sizes =
            SplitSizes { submitted_bytes: 0, split_size: spec.split_size, reducers: spec.reducers };
        Ok(Self { step, base: base.into(), files, local_bytes, urls, sizes, memory })
    }

    pub fn files(&self) -> &[String] {
        &self.files
    }

    pub fn names(&self) -> impl Iterator<Item = &String> {
        self.files.iter().chain(&self.urls)
    }

    /// Uploads the input, and gives the job its maps. It gets its reduces too, unless the cluster has
    /// more maps to list. `progress` is told how much of [`Self::local_bytes`] has been read.
    pub async fn add_tasks(
        self,
        client: &Client,
        prepared: &mut PreparedJob,
        progress: &(dyn Fn(u64) + Send + Sync),
    ) -> Result<()> {
        let (job, position, sizes) = (&mut prepared.job, self.step, self.sizes);
        let visibility = job.steps[position].template.program.visibility;
        let maps = self.split(client, job.queue.clone(), visibility, progress).await?;
        prepared.uploaded.extend(maps.iter().filter_map(blob_of).map(|blob| blob.hash));
        let bytes = maps.iter().map(bytes_of).sum();
        let mut steps = vec![(position, maps)];
        let has_reduces =
            job.steps.get(position + 1).is_some_and(|next| next.role == StepRole::Reduces);
        match job.steps[position].listing.as_mut().map(|listing| &mut listing.recipe) {
            Some(Recipe::Maps { sizes, .. }) => sizes.submitted_bytes = bytes,
            _ if has_reduces => {
                let reduces = (0..partitions(sizes, bytes)).map(|_| MapInput::default());
                steps.push((position + 1, reduces.collect()));
            }
            _ => {}
        }
        let mut stager = FileStager::default();
        for (position, inputs) in steps {
            let mut tasks = TaskWriter::default();
            for (input, number) in inputs.into_iter().zip(0..) {
                tasks.push(
                    input.into_task(position, number, job.parts_folder(position)),
                    &mut stager,
                )?;
            }
            job.steps[position].set_tasks(tasks.finish(&mut stager)?);
        }
        prepared.blobs.extend(stager.into_blobs());
        Ok(())
    }

    /// Lists the objects, and uploads the files split by split as they are read.
    async fn split(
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
        let size = split_size(self.sizes, total);
        let ranges = objects.iter().flat_map(|object| ranges(object, size));
        let mut maps: Vec<_> = ranges.take(bounds::SPLITS + 1).collect();

        let (sender, mut splits) = tokio::sync::mpsc::channel(1);
        // Tokio would wait for one of its own threads at exit, even if the input is a silent pipe.
        std::thread::spawn(move || {
            let mut splitter = Splitter::new(self.base, self.files, size, self.memory);
            splitter.try_for_each(|split| sender.blocking_send(split).ok())
        });
        let upload = |split: Result<LocalSplit>| async move {
            upload_split(client, split?, visibility, progress).await
        };
        let mut uploads = stream::poll_fn(|context| splits.poll_recv(context))
            .map(upload)
            .buffered(CONCURRENT_UPLOADS)
            .boxed();
        while maps.len() <= bounds::SPLITS
            && let Some(map) = uploads.try_next().await?
        {
            maps.push(map);
        }
        check_splits(maps.len())?;
        add_locations(client, &mut maps).await.map(|()| maps)
    }
}

async fn upload_split(
    client: &Client,
    split: LocalSplit,
    visibility: Visibility,
    progress: &(dyn Fn(u64) + Send + Sync),
) -> Result<MapInput> {
    let LocalSplit { label, content, source, files, read } = split;
    if let Content::Blob(blob) = content {
        client.upload_blobs(&[(blob, source)], &|_| ()).await?;
    }
    progress(read);
    let feed = Some(Feed::Split(Split { content, visibility, nodes: Vec::new() }));
    Ok(MapInput { label: Some(label), feed, files })
}

/// Notes which nodes hold each split already, so that its map can be run there.
async fn add_locations(client: &Client, maps: &mut [MapInput]) -> Result<()> {
    let hashes = maps.iter().filter_map(blob_of).map(|blob| blob.hash).collect();
    let locations = client.call(Locate(hashes)).await?;
    for (map, nodes) in maps.iter_mut().filter(|map| blob_of(map).is_some()).zip(locations) {
        if let Some(Feed::Split(split)) = &mut map.feed {
            split.nodes = nodes;
        }
    }
    Ok(())
}

fn ranges(object: &Object, split_size: u64) -> impl Iterator<Item = MapInput> {
    // A compressed object cannot be read from the middle, so more splits would all be empty.
    let step = if Format::of_name(&object.url).is_some() { object.size.max(1) } else { split_size };
    (0..object.size).step_by(step as usize).map(move |start| MapInput {
        label: Some(format!("{}:{start}", object.url)),
        feed: Some(Feed::Object(object.clone(), start..object.size.min(start + step))),
        files: Vec::new(),
    })
}
