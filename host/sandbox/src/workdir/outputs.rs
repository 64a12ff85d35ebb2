//! Reads a task's declared outputs. Every path is resolved beneath the working directory, so a
//! link that the guest left can lead only to the task's own files.

use std::{fs, io, os::unix::fs::MetadataExt};

use creel_model::{Content, Doing, File, FolderEntry, Result, Source, TaskPath, Visibility};
use creel_model::{bounds::PAGE_TARGET_BYTES, codec, refuse};
use rustc_hash::FxHashMap;

use super::Workdir;
use crate::shipment::{Later, Shipment};
use crate::{app::App, cpu::pace, disk::beneath};

/// What an entry adds to a page, besides its path and its bytes.
const ENTRY_OVERHEAD: usize = 80;

/// Those of the `declared` outputs that are there, in order, and uploaded or in `later`.
pub async fn collect(
    app: &App,
    workdir: &Workdir,
    declared: &[&TaskPath],
    later: &mut Later,
) -> Result<Vec<File>> {
    let shipment = Shipment::new(app);
    let mut collector = Collector { root: &workdir.root, shipment, seen: FxHashMap::default() };
    let mut outputs = Vec::with_capacity(declared.len());
    for &path in declared {
        if let Some(source) = collector.output(path).await? {
            outputs.push(File { path: path.clone(), source, visibility: Visibility::Application });
        }
    }
    collector.shipment.finish(later).await?;
    Ok(outputs)
}

struct Collector<'a> {
    root: &'a fs::File,
    shipment: Shipment<'a>,
    /// Large files by inode, so that one with many names is read once.
    seen: FxHashMap<u64, Content>,
}

impl Collector<'_> {
    async fn output(&mut self, path: &TaskPath) -> Result<Option<Source>> {
        use io::ErrorKind::{NotADirectory, NotFound};
        let (file, metadata) = match self.open(path) {
            Err(error) if matches!(error.kind(), NotFound | NotADirectory) => return Ok(None),
            opened => opened.doing(|| reading(path))?,
        };
        if metadata.is_dir() {
            return Ok(Some(Source::Folder(Box::pin(self.folder(path)).await?)));
        }
        Ok(Some(Source::File(match self.content(file, &metadata).await? {
            Content::Inline(bytes) => self.shipment.bytes(bytes).await?,
            blob => blob,
        })))
    }

    async fn folder(&mut self, top: &TaskPath) -> Result<Vec<Content>> {
        let (mut pages, mut page, mut page_bytes) = (Vec::new(), Vec::new(), 0);
        let mut pending = self.children(top, &TaskPath::default())?;
        while let Some((path, is_folder)) = pending.pop() {
            pace().await;
            let content = if is_folder {
                let children = self.children(top, &path)?;
                if !children.is_empty() {
                    pending.extend(children);
                    continue;
                }
                None
            } else {
                Some(self.file_in_folder(&top.join(&path)).await?)
            };
            let inline = if let Some(Content::Inline(bytes)) = &content { bytes.len() } else { 0 };
            page_bytes += ENTRY_OVERHEAD + path.as_str().len() + inline;
            page.push(FolderEntry { path, content });
            if page_bytes >= PAGE_TARGET_BYTES || pending.is_empty() {
                pages.push(self.shipment.bytes(codec::pack(&page)).await?);
                (page, page_bytes) = (Vec::new(), 0);
            }
        }
        Ok(pages)
    }

    /// What is in one folder below `top`, last first, and whether each is a folder itself.
    fn children(&self, top: &TaskPath, folder: &TaskPath) -> Result<Vec<(TaskPath, bool)>> {
        let whole = top.join(folder);
        let mut children = Vec::new();
        for entry in beneath(self.root).read_dir(or_dot(&whole)).doing(|| reading(&whole))? {
            let entry = entry.doing(|| reading(&whole))?;
            let path = format!("{folder}/{}", entry.file_name().display()).parse()?;
            children.push((path, entry.file_type().doing(|| reading(&whole))?.is_dir()));
        }
        children.sort_unstable_by(|a, b| b.cmp(a));
        Ok(children)
    }

    async fn file_in_folder(&mut self, path: &TaskPath) -> Result<Content> {
        let (file, metadata) = self.open(path).doing(|| reading(path))?;
        if !metadata.is_file() {
            refuse!(Invalid, "the output {path} is a link to a folder, which cannot be delivered");
        }
        self.content(file, &metadata).await
    }

    async fn content(&mut self, file: fs::File, metadata: &fs::Metadata) -> Result<Content> {
        if let Some(seen) = self.seen.get(&metadata.ino()) {
            return Ok(seen.clone());
        }
        let content = self.shipment.file(file, metadata.len()).await?;
        if let Content::Blob(_) = content {
            self.seen.insert(metadata.ino(), content.clone());
        }
        Ok(content)
    }

    fn open(&self, path: &TaskPath) -> io::Result<(fs::File, fs::Metadata)> {
        let file = beneath(self.root).open(or_dot(path))?.into_std();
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
