//! Turns local files into a job's content. Small ones go inline, and the rest become blobs to
//! upload.

use std::collections::{HashMap, HashSet};
use std::io::{self, Read, Seek, Write};
use std::path::{Path, PathBuf};
use std::{fs, sync::Arc};

use bytes::Bytes;
use creel_model::bounds::{BLOBS_PER_JOB, INLINE_BYTES};
use creel_model::{
    Blob, Content, Context, FolderEntry, Hash, Refusal, Result, Source, codec, refusal, refuse,
};
use creel_model::{File, ListedTasks, Task, TaskPath, Visibility, codec::PageBuilder};
use creel_rpc::blob::BlobSource;
use rayon::prelude::*;
use serde::Serialize;

use super::{confine::Confinement, input_cache::InputCache};
use crate::local::{open, unreadable, utf8};

/// Blobs with no file of their own wait in memory up to this total, and then in a temporary file.
const MEMORY_BYTES: usize = 4 << 20;

/// How many tasks, or entries of a folder, have their files hashed together.
pub const HASHED_AHEAD: usize = 256;

#[derive(Default)]
pub struct FileStager {
    blobs: Vec<(Blob, BlobSource)>,
    known: HashSet<Hash>,
    /// The large files that have been hashed, since many tasks may name the same one.
    hashed: HashMap<PathBuf, (Blob, BlobSource)>,
    /// How much of [`MEMORY_BYTES`] has been used.
    in_memory: usize,
    overflow: Option<Arc<fs::File>>,
    confinement: Option<Confinement>,
    input_cache: Option<Arc<InputCache>>,
}

impl FileStager {
    pub(super) fn new(
        confinement: Option<Confinement>,
        input_cache: Option<Arc<InputCache>>,
    ) -> Self {
        Self { confinement, input_cache, ..Self::default() }
    }

    /// Returns the blobs to upload, each with the place where its bytes are.
    pub fn into_blobs(self) -> Vec<(Blob, BlobSource)> {
        self.blobs
    }

    /// Refuses a path that the job's user has no right to read.
    pub fn check_readable(&self, path: &Path) -> Result<()> {
        self.confinement.iter().try_for_each(|confinement| confinement.check_path(path))
    }

    pub fn open(&self, path: &Path) -> Result<(fs::File, fs::Metadata)> {
        self.check_readable(path).and_then(|()| open(path))
    }

    /// Stages a file or a whole folder.
    /// A folder is taken without the paths in it that are `left_out`.
    pub fn source(&mut self, path: &Path, left_out: &dyn Fn(&Path) -> bool) -> Result<Source> {
        let (file, metadata) = self.open(path)?;
        if metadata.is_dir() {
            return self.folder(path, left_out).map(Source::Folder);
        }
        self.open_file(path, file, &metadata).map(Source::File)
    }

    pub fn file(&mut self, path: &Path) -> Result<Content> {
        let (file, metadata) = self.open(path)?;
        self.open_file(path, file, &metadata)
    }

    fn open_file(
        &mut self,
        path: &Path,
        mut file: fs::File,
        metadata: &fs::Metadata,
    ) -> Result<Content> {
        // A pipe, such as a shell's `<(...)`, can be read only once.
        if !metadata.is_file() || metadata.len() <= INLINE_BYTES as u64 {
            return self.stream(&mut file, &path.display());
        }
        self.large_file(path, &file, metadata.len()).map(Content::Blob)
    }

    /// Stages one of Creel's own files, which any job may use.
    pub fn own_file(&mut self, path: &Path) -> Result<Blob> {
        let (file, metadata) = open(path)?;
        self.large_file(path, &file, metadata.len())
    }

    fn large_file(&mut self, path: &Path, file: &fs::File, size: u64) -> Result<Blob> {
        if !self.hashed.contains_key(path) {
            let hashed = hash_file(path, file, size, self.input_cache.as_deref());
            let hashed = hashed.context(|| format!("read {}", path.display()))?;
            self.hashed.insert(path.into(), hashed);
        }
        let (blob, source) = self.hashed[path].clone();
        self.add(blob, source)
    }

    /// Hashes the large files among `paths` on all cores, so that they are quick to stage. Any
    /// trouble is left for the staging to meet.
    pub fn hash_ahead(&mut self, paths: impl Iterator<Item = PathBuf>) {
        let is_large = |found: fs::Metadata| found.is_file() && found.len() > INLINE_BYTES as u64;
        let is_wanted = |path: &PathBuf| {
            !self.hashed.contains_key(path)
                && self.check_readable(path).is_ok()
                && path.metadata().is_ok_and(is_large)
        };
        let wanted = HashSet::<PathBuf>::from_iter(paths.filter(is_wanted));
        if wanted.len() < 2 {
            return;
        }
        let cache = self.input_cache.as_deref();
        self.hashed.par_extend(Vec::from_iter(wanted).into_par_iter().filter_map(|path| {
            let (file, metadata) = open(&path).ok()?;
            let hashed = hash_file(&path, &file, metadata.len(), cache).ok()?;
            Some((path, hashed))
        }));
    }

    /// Reads `source` to its end.
    pub fn stream(
        &mut self,
        source: &mut dyn Read,
        name: &dyn std::fmt::Display,
    ) -> Result<Content> {
        let reading = || format!("read {name}");
        let mut start = Vec::with_capacity(1024);
        source.take(INLINE_BYTES as u64 + 1).read_to_end(&mut start).context(reading)?;
        if start.len() <= INLINE_BYTES {
            return Ok(Content::Inline(start.into()));
        }
        let (blob, origin) = self.spill(&mut start.chain(source)).context(reading)?;
        self.add(blob, origin).map(Content::Blob)
    }

    /// Makes a blob of `bytes`, however few.
    pub fn blob(&mut self, bytes: Bytes) -> Result<Blob> {
        let blob = Blob::of(&bytes);
        if self.known.contains(&blob.hash) {
            return Ok(blob);
        }
        if self.in_memory + bytes.len() <= MEMORY_BYTES {
            self.in_memory += bytes.len();
            return self.add(blob, BlobSource::Memory(bytes));
        }
        let (blob, origin) = self.spill(&mut &bytes[..]).context(|| "write a temporary file")?;
        self.add(blob, origin)
    }

    /// Leaves inline content as it is if it fits in `budget`, which then shrinks. Otherwise the
    /// content becomes a blob.
    pub fn limit_inline(&mut self, content: &mut Content, budget: &mut usize) -> Result<()> {
        if let Content::Inline(bytes) = content {
            match budget.checked_sub(bytes.len()) {
                Some(left) => *budget = left,
                None => *content = Content::Blob(self.blob(bytes.clone())?),
            }
        }
        Ok(())
    }

    /// Adds a page, if there is one, to `pages`. It is inline only if it is within `most_inline`.
    fn add_page(
        &mut self,
        page: Option<Bytes>,
        mut most_inline: usize,
        pages: &mut Vec<Content>,
    ) -> Result<()> {
        let Some(page) = page else { return Ok(()) };
        let unpacked = codec::unpacked_len(&page).unwrap_or_default();
        self.confinement.iter_mut().try_for_each(|limits| limits.charge(unpacked))?;
        let mut page = Content::Inline(page);
        self.limit_inline(&mut page, &mut most_inline).map(|()| pages.push(page))
    }

    pub fn is_confined(&self) -> bool {
        self.confinement.is_some()
    }

    pub fn add(&mut self, blob: Blob, origin: BlobSource) -> Result<Blob> {
        if self.known.insert(blob.hash) {
            self.blobs.push((blob, origin));
        }
        if self.blobs.len() > BLOBS_PER_JOB {
            refuse!(Limit, "a job may have at most {BLOBS_PER_JOB} large files\nhelp: split it up");
        }
        Ok(blob)
    }

    /// Copies `source` to the end of the temporary file.
    fn spill(&mut self, source: &mut dyn Read) -> io::Result<(Blob, BlobSource)> {
        let file = match &mut self.overflow {
            Some(file) => file,
            none => none.insert(Arc::new(tempfile::tempfile()?)),
        };
        let offset = file.stream_position()?;
        let mut hasher = blake3::Hasher::new();
        let mut chunk = vec![0; 256 << 10];
        while let count @ 1.. = source.read(&mut chunk)? {
            hasher.update(&chunk[..count]);
            file.write_all(&chunk[..count])?;
        }
        Ok((Blob::from(&hasher), BlobSource::File(file.clone(), offset)))
    }

    /// Stages a folder, and returns the pages that list it. Links are followed, since a task gets
    /// only copies.
    fn folder(&mut self, root: &Path, left_out: &dyn Fn(&Path) -> bool) -> Result<Vec<Content>> {
        let walk = walkdir::WalkDir::new(root).min_depth(1).follow_links(true);
        let mut pages = PageWriter::default();
        let entries = walk.sort_by(|a, b| a.file_name().cmp(b.file_name())).into_iter();
        let mut entries = entries.filter_entry(|entry| !left_out(entry.path()));
        while let chunk = Vec::from_iter(entries.by_ref().take(HASHED_AHEAD))
            && !chunk.is_empty()
        {
            self.hash_ahead(chunk.iter().flatten().map(|entry| entry.path().into()));
            for entry in chunk {
                pages.push(self.folder_entry(root, entry)?, self)?;
            }
        }
        pages.finish(self)
    }

    fn folder_entry(
        &mut self,
        root: &Path,
        entry: Result<walkdir::DirEntry, walkdir::Error>,
    ) -> Result<FolderEntry> {
        let entry = entry.map_err(|error| {
            let path = error.path().unwrap_or(root);
            error.io_error().map_or_else(|| link_loop(path), |error| unreadable(path, error))
        })?;
        let (local, kind) = (entry.path(), entry.file_type());
        if !kind.is_dir() && !kind.is_file() {
            refuse!(
                Invalid,
                "{} is not a file or a folder\nhelp: move it out of {}",
                local.display(),
                root.display()
            );
        }
        let path = utf8(local.strip_prefix(root).unwrap_or(local))?.parse()?;
        let content = kind.is_file().then(|| self.file(local)).transpose()?;
        Ok(FolderEntry { path, content })
    }
}

/// Reads a large file, through the cache if there is one.
fn hash_file(
    path: &Path,
    mut file: &fs::File,
    size: u64,
    cache: Option<&InputCache>,
) -> io::Result<(Blob, BlobSource)> {
    if let Some((blob, copy)) = cache.and_then(|cache| cache.snapshot(path, file, size)) {
        return Ok((blob, BlobSource::Snapshot { original: path.into(), copy }));
    }
    let mut hasher = blake3::Hasher::new();
    file.rewind()?;
    hasher.update_reader(file)?;
    Ok((Blob::from(&hasher), BlobSource::Path(path.into())))
}

fn link_loop(link: &Path) -> Refusal {
    refusal!(
        Invalid,
        "{} is a link to a folder that it is in, so it cannot be copied\nhelp: remove the link",
        link.display()
    )
}

/// Gathers any number of files and folders into few inputs.
#[derive(Default)]
pub struct InputBundle {
    files: PageWriter<FolderEntry>,
    folders: Vec<File>,
    paths: HashSet<TaskPath>,
}

impl InputBundle {
    pub fn add(&mut self, file: File, stager: &mut FileStager) -> Result<()> {
        match file.source {
            Source::Folder(ref pages) if pages.is_empty() => {}
            _ if !self.paths.insert(file.path.clone()) => {}
            Source::Folder(_) => self.folders.push(file),
            Source::File(content) => {
                self.files.push(FolderEntry { path: file.path, content: Some(content) }, stager)?;
            }
        }
        Ok(())
    }

    pub fn finish(mut self, visibility: Visibility, stager: &mut FileStager) -> Result<Vec<File>> {
        let pages = self.files.finish(stager)?;
        if !pages.is_empty() {
            let (path, source) = (TaskPath::default(), Source::Folder(pages));
            self.folders.push(File { path, source, visibility });
        }
        Ok(self.folders)
    }
}

/// Stages a long list in pages as it is made.
pub struct PageWriter<T> {
    open: PageBuilder<T>,
    pages: Vec<Content>,
}

impl<T> Default for PageWriter<T> {
    fn default() -> Self {
        Self { open: PageBuilder::default(), pages: Vec::new() }
    }
}

impl<T: Serialize> PageWriter<T> {
    pub fn push(&mut self, element: T, stager: &mut FileStager) -> Result<()> {
        stager.add_page(self.open.push(&element), 0, &mut self.pages)
    }

    /// Returns the pages. Only the last may be inline, so that a long list does not swell what
    /// holds it.
    pub fn finish(mut self, stager: &mut FileStager) -> Result<Vec<Content>> {
        stager.add_page(self.open.close(), INLINE_BYTES, &mut self.pages).map(|()| self.pages)
    }
}

/// Like a [`PageWriter`] of tasks, which it also counts and sums up.
#[derive(Default)]
pub struct TaskWriter {
    open: PageBuilder<Task>,
    pub listed: ListedTasks,
}

impl TaskWriter {
    pub fn push(&mut self, task: Task, stager: &mut FileStager) -> Result<()> {
        self.listed.count(task.name.index);
        stager.add_page(self.open.push(&task), 0, &mut self.listed.pages)
    }

    pub fn finish(mut self, stager: &mut FileStager) -> Result<ListedTasks> {
        stager
            .add_page(self.open.close(), INLINE_BYTES, &mut self.listed.pages)
            .map(|()| self.listed)
    }
}
