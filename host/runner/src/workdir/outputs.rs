//! Reads a task's declared outputs. Every path is resolved beneath the working directory, so a
//! link that the guest left can lead only to the task's own files.

use std::{fs, io, os::unix::fs::MetadataExt};

use creel_model::{Content, Context, File, FolderEntry, Result, Source, TaskPath, Visibility};
use creel_model::{bounds::PAGE_TARGET_BYTES, codec, refuse};
use creel_sandbox::fs::{FileEdits, as_dir};
use creel_sandbox::yield_if_due;
use rustc_hash::FxHashMap;

use super::Workdir;
use crate::daemon::AppClient;
use crate::upload::{DeferredUploads, Uploader};

/// What was found under a task's declared outputs.
#[derive(Default)]
pub struct CollectedOutputs {
    /// The outputs in the order declared. Their blobs are uploaded or deferred.
    pub outputs: Vec<File>,
    /// The first declared output that is not there.
    pub missing: Option<TaskPath>,
    /// The first file or folder that lacks something because the disk was refused.
    pub incomplete: Option<TaskPath>,
}

/// Reads and uploads the `declared` outputs. With `whole`, inputs that the task left unchanged are
/// listed too.
pub async fn collect(
    app: &AppClient,
    (workdir, edits): (&Workdir, &FileEdits),
    declared: &[&TaskPath],
    whole: bool,
    deferred: &mut DeferredUploads,
) -> Result<CollectedOutputs> {
    let mut collector = OutputCollector {
        workdir,
        edits,
        whole,
        uploader: Uploader::new(app),
        seen: FxHashMap::default(),
        collected: CollectedOutputs::default(),
    };
    for &path in declared {
        if let Some(source) = collector.output(path).await? {
            let output = File { path: path.clone(), source, visibility: Visibility::Application };
            collector.collected.outputs.push(output);
        }
    }
    collector.uploader.finish(deferred).await?;
    Ok(collector.collected)
}

struct OutputCollector<'a> {
    workdir: &'a Workdir,
    edits: &'a FileEdits,
    whole: bool,
    uploader: Uploader<'a>,
    /// The content of each large file, by inode, so that a file with many names is read once.
    seen: FxHashMap<u64, Content>,
    collected: CollectedOutputs,
}

impl OutputCollector<'_> {
    async fn output(&mut self, path: &TaskPath) -> Result<Option<Source>> {
        use io::ErrorKind::{NotADirectory, NotFound};
        let (file, metadata) = match self.open(path) {
            Err(error) if matches!(error.kind(), NotFound | NotADirectory) => {
                self.collected.missing.get_or_insert_with(|| path.clone());
                return Ok(None);
            }
            opened => opened.context(|| reading(path))?,
        };
        if metadata.is_dir() {
            return Ok(Some(Source::Folder(Box::pin(self.folder(path)).await?)));
        }
        Ok(match self.content(path, file, &metadata).await? {
            Some(Content::Inline(bytes)) => Some(Source::File(self.uploader.bytes(bytes).await?)),
            content => content.map(Source::File),
        })
    }

    async fn folder(&mut self, top: &TaskPath) -> Result<Vec<Content>> {
        let (mut pages, mut page, mut page_bytes) = (Vec::new(), Vec::new(), 0);
        let mut pending = self.children(top, &TaskPath::default())?;
        while let Some((path, is_folder)) = pending.pop() {
            yield_if_due().await;
            let content = if is_folder {
                let children = self.children(top, &path)?;
                let was_given = !self.whole && self.workdir.is_in_layout(top.join(&path).as_str());
                if !children.is_empty() || was_given {
                    pending.extend(children);
                    continue;
                }
                None
            } else {
                let Some(content) = self.file_in_folder(&top.join(&path)).await? else { continue };
                Some(content)
            };
            let entry = FolderEntry { path, content };
            page_bytes += codec::encoded_len(&entry);
            page.push(entry);
            if page_bytes >= PAGE_TARGET_BYTES {
                pages.push(self.uploader.bytes(codec::pack(&page)).await?);
                (page, page_bytes) = (Vec::new(), 0);
            }
        }
        if !page.is_empty() {
            pages.push(self.uploader.bytes(codec::pack(&page)).await?);
        }
        Ok(pages)
    }

    /// Lists one folder below `top` in reverse order, saying of each entry whether it is a folder.
    fn children(&mut self, top: &TaskPath, folder: &TaskPath) -> Result<Vec<(TaskPath, bool)>> {
        let whole = top.join(folder);
        if !self.edits.incomplete.is_empty() {
            let (_, metadata) = self.open(&whole).context(|| reading(&whole))?;
            self.record_if_incomplete(&whole, &metadata);
        }
        let mut children = Vec::new();
        for entry in as_dir(&self.workdir.root.folder)
            .read_dir(or_dot(&whole))
            .context(|| reading(&whole))?
        {
            let entry = entry.context(|| reading(&whole))?;
            let path = format!("{folder}/{}", entry.file_name().display()).parse()?;
            children.push((path, entry.file_type().context(|| reading(&whole))?.is_dir()));
        }
        children.sort_unstable_by(|a, b| b.cmp(a));
        Ok(children)
    }

    async fn file_in_folder(&mut self, path: &TaskPath) -> Result<Option<Content>> {
        let (file, metadata) = self.open(path).context(|| reading(path))?;
        if !metadata.is_file() {
            refuse!(Invalid, "the output {path} is a link to a folder, which cannot be delivered");
        }
        self.content(path, file, &metadata).await
    }

    /// Returns `None` for an input that is left out because the task did not change it.
    async fn content(
        &mut self,
        path: &TaskPath,
        file: fs::File,
        metadata: &fs::Metadata,
    ) -> Result<Option<Content>> {
        let inode = metadata.ino();
        if !self.whole && self.edits.untouched.get(&inode).is_some_and(|at| at == path.as_str()) {
            return Ok(None);
        }
        self.record_if_incomplete(path, metadata);
        if let Some(seen) = self.seen.get(&inode) {
            return Ok(Some(seen.clone()));
        }
        let content = self.uploader.file(file, metadata.len()).await?;
        if let Content::Blob(_) = content {
            self.seen.insert(inode, content.clone());
        }
        Ok(Some(content))
    }

    fn record_if_incomplete(&mut self, path: &TaskPath, metadata: &fs::Metadata) {
        if self.edits.incomplete.contains(&metadata.ino()) {
            self.collected.incomplete.get_or_insert_with(|| path.clone());
        }
    }

    fn open(&self, path: &TaskPath) -> io::Result<(fs::File, fs::Metadata)> {
        let file = as_dir(&self.workdir.root.folder).open(or_dot(path))?.into_std();
        let metadata = file.metadata()?;
        Ok((file, metadata))
    }
}

fn or_dot(path: &TaskPath) -> &str {
    if path.is_root() { "." } else { path.as_str() }
}

fn reading(path: &TaskPath) -> String {
    format!("read the output {path}")
}
