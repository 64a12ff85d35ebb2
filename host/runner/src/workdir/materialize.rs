//! Puts a layout's files and folders on disk. It works only on a directory that holds nothing of a
//! guest's, so no path leads through a link.

use std::{
    fs::File,
    io::{self, Read, Write},
    sync::Arc,
};

use creel_model::{
    Blob, Content, Context, FolderEntry, Hash, Result, Visibility, bounds::BATCH_BLOBS, refuse,
    units::MIB, units::Size,
};
use creel_sandbox::fs::{TaskFs, as_dir};
use creel_sandbox::{NAME_COST, yield_if_due};
use futures::future::try_join_all;
use rustc_hash::FxHashMap;
use rustix::fs::{AtFlags, CWD, fstatvfs, linkat};

use super::layout::{InputFile, InputLocation, LayoutEntry, WorkdirLayout, read_page};
use crate::{bounds, daemon::AppClient};

/// How many inputs are fetched at once.
const FETCHES: usize = 16;
const COPY_CHUNK: u64 = 4 * MIB;

/// How the inputs in a directory got there.
#[derive(Default)]
pub struct PlacedInputs {
    /// The path at which each cached file is linked. Another path with its bytes gets a copy.
    links: FxHashMap<Hash, String>,
    /// The total size of the read-only inputs that are copies and not links.
    copied: u64,
}

pub struct Materializer<'a> {
    app: &'a AppClient,
    root: &'a File,
    placed: &'a mut PlacedInputs,
    min_free_disk: u64,
    /// The page of a folder's listing that was read last.
    page: Option<(Arc<Content>, Vec<FolderEntry>)>,
    /// What has been written since the free disk was last looked at.
    unchecked: u64,
}

impl<'a> Materializer<'a> {
    pub fn new(
        app: &'a AppClient,
        root: &'a File,
        placed: &'a mut PlacedInputs,
        min_free_disk: u64,
    ) -> Self {
        Self { app, root, placed, min_free_disk, page: None, unchecked: 0 }
    }

    /// Turns the layout `old` into `new`, touching only the names in which they differ.
    pub async fn apply_difference(
        &mut self,
        old: &WorkdirLayout,
        new: &WorkdirLayout,
    ) -> Result<()> {
        for (path, entry) in old.entries.iter().rev() {
            if new.entries.get(path) != Some(entry) {
                self.remove(path, entry).context(|| format!("remove the input {path}"))?;
                yield_if_due().await;
            }
        }
        let (mut linked, mut written) = (Vec::new(), Vec::new());
        for (path, entry) in &new.entries {
            match entry {
                _ if old.entries.get(path) == Some(entry) => {}
                LayoutEntry::Folder => {
                    as_dir(self.root).create_dir(path).context(|| placing(path))?
                }
                LayoutEntry::File(input) if self.claim_link(path, input) => {
                    linked.push((path, input))
                }
                LayoutEntry::File(input) => written.push((path, input)),
            }
            yield_if_due().await;
        }
        for (number, batch) in linked.chunks(FETCHES).enumerate() {
            self.app.prefetch(self.next_to_prefetch(&linked[number * FETCHES..])).await;
            let links: Vec<_> = batch.iter().map(|(path, input)| self.link(path, input)).collect();
            let done = try_join_all(links).await?;
            for (file, _) in batch.iter().zip(done).filter(|(_, done)| !done) {
                self.placed.links.remove(&file.1.blob.hash);
                written.push(*file);
            }
        }
        self.write_all(written, None).await
    }

    /// If one of the next few `inputs` has not been prefetched, returns a batch of such inputs.
    fn next_to_prefetch(&self, inputs: &[(&String, &InputFile)]) -> Vec<(Blob, Visibility)> {
        let wanted = inputs.iter().map(|(_, input)| (input.blob, input.visibility));
        let is_needed = |wanted: &(Blob, Visibility)| !self.app.has_prefetched(wanted);
        match wanted.clone().take(FETCHES).any(|wanted| is_needed(&wanted)) {
            true => wanted.filter(is_needed).take(BATCH_BLOBS).collect(),
            false => Vec::new(),
        }
    }

    /// Writes the inputs that are also outputs, and makes them the task's own.
    pub async fn write_own_copies(
        &mut self,
        layout: &WorkdirLayout,
        fs: &mut TaskFs,
    ) -> Result<()> {
        self.write_all(layout.copies.iter().collect(), Some(fs)).await
    }

    fn remove(&mut self, path: &str, entry: &LayoutEntry) -> io::Result<()> {
        let LayoutEntry::File(input) = entry else { return as_dir(self.root).remove_dir(path) };
        if self.placed.links.get(&input.blob.hash).is_some_and(|linked| linked == path) {
            self.placed.links.remove(&input.blob.hash);
        } else {
            self.placed.copied = self.placed.copied.saturating_sub(input.blob.size);
        }
        as_dir(self.root).remove_file(path)
    }

    /// Programs tell files apart by inode, so only one path may be a link to each cached file.
    fn claim_link(&mut self, path: &str, input: &InputFile) -> bool {
        matches!(input.location, InputLocation::Cache)
            && self.placed.links.entry(input.blob.hash).or_insert_with(|| path.into()) == path
    }

    /// Links an input to the node's cached copy. Returns false if the file system will not make the
    /// link.
    async fn link(&self, path: &str, input: &InputFile) -> Result<bool> {
        let link =
            |cached: &std::path::Path| match linkat(CWD, cached, self.root, path, AtFlags::empty())
            {
                Err(rustix::io::Errno::NOENT) => Err(io::ErrorKind::NotFound.into()),
                linked => Ok(linked.is_ok()),
            };
        self.app.with_cached_blob(input.blob, input.visibility, link).await
    }

    async fn write_all(
        &mut self,
        mut files: Vec<(&String, &InputFile)>,
        mut fs: Option<&mut TaskFs>,
    ) -> Result<()> {
        // Files from one page come together, so that each page is read once.
        files.sort_by_key(|(_, input)| match &input.location {
            InputLocation::Page(page, _) => Arc::as_ptr(page).addr(),
            InputLocation::Cache | InputLocation::Memory(_) => 0,
        });
        for (path, input) in files {
            let mut new = cap_std::fs::OpenOptions::new();
            let file = as_dir(self.root).open_with(path, new.write(true).create_new(true));
            let file = file.context(|| placing(path))?.into_std();
            match &mut fs {
                Some(fs) => fs.adopt(&file, path, input.blob.size).context(|| placing(path))?,
                None => self.count_copy(input.blob.size)?,
            }
            self.fill(file, path, input).await?;
            yield_if_due().await;
        }
        Ok(())
    }

    fn count_copy(&mut self, bytes: u64) -> Result<()> {
        self.placed.copied = self.placed.copied.saturating_add(bytes);
        if self.placed.copied > bounds::INPUT_COPY_BYTES {
            refuse!(
                Limit,
                "a task's small and repeated input files may add up to {}\n\
                 help: give each task only the files that it reads",
                Size(bounds::INPUT_COPY_BYTES)
            );
        }
        Ok(())
    }

    /// Fails if the node's disk is nearly full. Inputs count against no task's disk limit, so
    /// copying them could otherwise put the node out of service.
    fn check_room(&mut self, written: u64) -> Result<()> {
        self.unchecked += written;
        if self.unchecked >= COPY_CHUNK {
            self.unchecked = 0;
            let disk = fstatvfs(self.root).context(|| "measure the free disk")?;
            if disk.f_bavail * disk.f_frsize < self.min_free_disk.saturating_add(2 * COPY_CHUNK) {
                refuse!(
                    Limit,
                    "the node has no room for more of the task's small and repeated input files\n\
                     help: give each task only the files that it reads"
                );
            }
        }
        Ok(())
    }

    async fn fill(&mut self, mut file: File, path: &str, input: &InputFile) -> Result<()> {
        let bytes = match &input.location {
            InputLocation::Memory(bytes) => bytes,
            InputLocation::Page(page, position) => {
                if !self.page.as_ref().is_some_and(|(last, _)| Arc::ptr_eq(last, page)) {
                    self.page =
                        Some((page.clone(), read_page(self.app, page, input.visibility).await?));
                }
                let entry = self.page.as_ref().and_then(|(_, listing)| listing.get(*position));
                match entry.and_then(|entry| entry.content.as_ref()) {
                    Some(Content::Inline(bytes)) => bytes,
                    _ => refuse!(Failed, "the listing that holds the input {path} has changed"),
                }
            }
            InputLocation::Cache => {
                let cached = self.app.open_blob(input.blob, input.visibility).await?;
                let mut copy = || io::copy(&mut (&cached).take(COPY_CHUNK), &mut file);
                while let written @ 1.. = copy().context(|| placing(path))? {
                    self.check_room(written)?;
                    yield_if_due().await;
                }
                return Ok(());
            }
        };
        let written = bytes.len() as u64;
        file.write_all(bytes).context(|| placing(path))?;
        self.check_room(written.max(NAME_COST))
    }
}

fn placing(path: &str) -> String {
    format!("put {path} in the task's folder")
}
