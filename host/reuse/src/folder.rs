//! The results of embedded runs, in a folder that any number of processes may use at once.
//!
//! `KEY.result` holds a checksum and then a [`StoredResult`], and `HASH.blob` holds one of the blobs
//! that results name. Nothing is synced, since every file is checked when it is used. A file's time
//! of modification is when it was last used, and the oldest are deleted first.
//!
//! The file `size` holds an upper bound on the room that the rest take, so that the folder is listed
//! only when it may be full. It is locked while it is changed.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use bytes::Bytes;
use creel_model::units::{GIB, KIB};
use creel_model::{Blob, Context, Hash, Result, ResultKey, ResultUsage, StoredResult};
use creel_model::{bounds, codec, refusal, refuse};
use tempfile::NamedTempFile;

const MAX_BYTES: u64 = 4 * GIB;
/// Results give way so that the disk keeps this much free, or an eighth of its size if that is less.
const MIN_FREE_BYTES: u64 = GIB;
const BLOCK_BYTES: u64 = 4 * KIB;
const SIZE_FILE: &str = "size";
const RESULT: &str = "result";

/// Every method blocks.
#[derive(Clone)]
pub struct ResultFolder {
    path: PathBuf,
    max_bytes: u64,
}

impl ResultFolder {
    /// The folder is made when something is first saved.
    pub fn new(path: PathBuf) -> Self {
        Self { path, max_bytes: MAX_BYTES }
    }

    #[cfg(test)]
    pub(crate) fn limited_to(self, max_bytes: u64) -> Self {
        Self { max_bytes, ..self }
    }

    fn result_path(&self, key: &ResultKey) -> PathBuf {
        self.path.join(format!("{key}.{RESULT}"))
    }

    pub fn blob_path(&self, blob: Blob) -> PathBuf {
        self.path.join(format!("{}.blob", blob.hash))
    }

    /// Returns a result, unless it is missing or damaged or one of its blobs is missing. This changes
    /// nothing, and does not read the blobs.
    pub fn peek(&self, key: &ResultKey) -> Option<StoredResult> {
        let mut bytes = Vec::new();
        let file = File::open(self.result_path(key)).ok()?;
        file.take(32 + bounds::RESULT_BYTES as u64).read_to_end(&mut bytes).ok()?;
        let (stated, encoded) = bytes.split_first_chunk()?;
        let is_intact = *stated == checksum(key, encoded).0;
        let result: StoredResult = codec::decode(is_intact.then_some(encoded)?).ok()?;
        let is_there = |blob| self.blob_path(blob).metadata().is_ok_and(|it| it.len() == blob.size);
        let is_whole = result.all_blobs().all(is_there);
        is_whole.then_some(result)
    }

    /// Reads a blob of up to [`bounds::BATCH_BYTES`], and checks it.
    pub fn read_blob(&self, blob: Blob) -> Result<Bytes> {
        let mut bytes = Vec::new();
        File::open(self.blob_path(blob))
            .and_then(|file| file.take(bounds::BATCH_BYTES).read_to_end(&mut bytes))
            .context(|| "read a stored result")?;
        if Blob::of(&bytes) != blob {
            refuse!(Failed, "blob {} of a stored result is damaged or too large", blob.hash);
        }
        Ok(bytes.into())
    }

    /// Opens a blob, if all of its bytes are right.
    pub fn open_verified(&self, blob: Blob) -> Option<File> {
        let file = File::open(self.blob_path(blob)).ok()?;
        let found = Blob::from(&*blake3::Hasher::new().update_reader(&file).ok()?);
        (found == blob).then_some(file)
    }

    /// Makes a result and its blobs the last to be deleted.
    pub fn mark_used(&self, key: &ResultKey, result: &StoredResult) {
        let now = SystemTime::now();
        let blobs = result.all_blobs().map(|blob| self.blob_path(blob));
        for path in blobs.chain([self.result_path(key)]) {
            let age = path.metadata().and_then(|it| it.modified()).map(|at| now.duration_since(at));
            if !matches!(age, Ok(Ok(age)) if age < bounds::RESULT_AGE_STEP) {
                File::open(path).and_then(|file| file.set_modified(now)).ok();
            }
        }
    }

    /// Makes room for results and their blobs, which are then to be saved. It fails if they would
    /// not fit even in an empty folder.
    pub fn reserve(&self, results: &[(ResultKey, StoredResult)]) -> Result<()> {
        let sizes = results.iter().flat_map(|(_, result)| {
            result.all_blobs().map(|blob| blob.size).chain([32 + codec::encoded_len(result) as u64])
        });
        let wanted = sizes.map(room_for).fold(0, u64::saturating_add);
        let size_file = self.lock()?;
        let mut stated = [0; 8];
        let mut used = match size_file.read_exact_at(&mut stated, 0) {
            Ok(()) => u64::from_le_bytes(stated),
            Err(_) => self.usage().bytes,
        };
        let disk = rustix::fs::statvfs(&self.path).context(|| "measure the free disk")?;
        let spared = MIN_FREE_BYTES.min(disk.f_blocks * disk.f_frsize / 8);
        let free = disk.f_bavail * disk.f_frsize;
        let limit =
            |used: u64| used.saturating_add(free).saturating_sub(spared).min(self.max_bytes);
        if used.saturating_add(wanted) > limit(used) {
            let files = self.list();
            let limit = limit(files.iter().map(|file| file.bytes).sum());
            let room = limit.checked_sub(wanted);
            let room =
                room.ok_or_else(|| refusal!(Limit, "the results do not fit in the cache"))?;
            // An eighth more is freed, so that the next save need not list the folder again.
            used = delete_oldest(files, room.saturating_sub(limit / 8));
        }
        size_file.write_all_at(&(used + wanted).to_le_bytes(), 0).context(|| "count stored results")
    }

    /// Stores a blob as a link to `file`, which must never change. It replaces any that is there,
    /// which may be damaged.
    pub fn link_blob(&self, blob: Blob, file: &File) -> Result<()> {
        fs::remove_file(self.blob_path(blob)).ok();
        creel_os::link(file, &self.blob_path(blob)).context(|| "link a result's file")
    }

    /// Returns a file to write a blob in. Persist it at [`Self::blob_path`].
    pub fn draft(&self) -> Result<NamedTempFile> {
        NamedTempFile::new_in(&self.path).context(|| format!("write in {}", self.path.display()))
    }

    /// Stores a result, whose blobs should be here already.
    pub fn save(&self, key: &ResultKey, result: &StoredResult) -> Result<()> {
        let encoded = codec::encode(result);
        let mut draft = self.draft()?;
        let bytes = [&checksum(key, &encoded).0[..], &encoded].concat();
        draft.write_all(&bytes).context(|| "save a result")?;
        draft.persist(self.result_path(key)).map(drop).context(|| "save a result")
    }

    pub fn usage(&self) -> ResultUsage {
        let files = self.list();
        let is_result = |file: &&StoredFile| file.path.extension().is_some_and(|it| it == RESULT);
        ResultUsage {
            results: files.iter().filter(is_result).count() as u64,
            bytes: files.iter().map(|file| file.bytes).sum(),
        }
    }

    pub fn clear(&self) -> Result<()> {
        let size_file = self.lock()?;
        let left = delete_oldest(self.list(), 0);
        size_file.write_all_at(&left.to_le_bytes(), 0).context(|| "count stored results")?;
        if left > 0 {
            refuse!(Failed, "some files in {} could not be deleted", self.path.display());
        }
        Ok(())
    }

    fn lock(&self) -> Result<File> {
        creel_os::create_private_folder(&self.path)?;
        let mut options = File::options();
        options.read(true).write(true).create(true).mode(0o600);
        let file = options.open(self.path.join(SIZE_FILE));
        file.and_then(|file| file.lock().map(|()| file))
            .context(|| format!("lock {}", self.path.display()))
    }

    /// Lists results and blobs, and also the drafts that crashes have left.
    fn list(&self) -> Vec<StoredFile> {
        let describe = |entry: fs::DirEntry| {
            let file = entry.metadata().ok().filter(|_| entry.file_name() != SIZE_FILE)?;
            let used = file.modified().ok()?.duration_since(SystemTime::UNIX_EPOCH);
            let used = used.unwrap_or_default();
            Some(StoredFile { used, bytes: room_for(file.len()), path: entry.path() })
        };
        fs::read_dir(&self.path).into_iter().flatten().flatten().filter_map(describe).collect()
    }
}

struct StoredFile {
    used: Duration,
    bytes: u64,
    path: PathBuf,
}

/// Deletes files until the rest take at most `room`, and returns what they take.
fn delete_oldest(mut files: Vec<StoredFile>, room: u64) -> u64 {
    files.sort_unstable_by_key(|file| file.used);
    let mut left = files.iter().map(|file| file.bytes).sum();
    for file in files {
        if left > room && (fs::remove_file(&file.path).is_ok() || !file.path.exists()) {
            left -= file.bytes;
        }
    }
    left
}

fn room_for(bytes: u64) -> u64 {
    bytes.max(1).div_ceil(BLOCK_BYTES).saturating_mul(BLOCK_BYTES)
}

/// The key is hashed too, so that a file under another's name is not taken for it.
fn checksum(key: &ResultKey, encoded: &[u8]) -> Hash {
    blake3::Hasher::new().update(&key.0).update(encoded).finalize().into()
}
