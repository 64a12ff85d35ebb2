//! Private copies of large inputs, kept from one embedded run to the next.
//!
//! A task must not see later edits of the user's file, so the file itself is never linked. Its copy
//! is, and the copy serves again while the two hold the same bytes. They are compared in full each
//! time, since a size and a time can stay the same through an edit, and comparing is still several
//! times as fast as hashing, writing and syncing.
//!
//! A copy is named `KEY-HASH`, where the key stands for the original's path.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::time::Duration;

use creel_model::units::{GIB, MIB};
use creel_model::{Blob, Hash, bounds};
use rayon::prelude::*;
use tempfile::NamedTempFile;

/// The copies that were used longest ago are deleted, until the rest fit in this.
const MAX_BYTES: u64 = 4 * GIB;
const MAX_AGE: Duration = Duration::from_secs(7 * 24 * 60 * 60);
/// No copy is made that would leave the disk with less room than this.
const MIN_FREE_BYTES: u64 = 2 * GIB;
const PIECE_BYTES: usize = 128 << 10;
/// One thread compares this much of a file at a time. The disk is set to work as often.
const SECTION_BYTES: u64 = 8 * MIB;

/// The cache is trimmed when this is dropped, which should be after the run.
pub struct InputCache {
    folder: PathBuf,
    /// The hash of each key's copy, as the folder was when the first large input was read.
    found: OnceLock<HashMap<String, Hash>>,
}

impl InputCache {
    pub fn new(folder: PathBuf) -> Self {
        Self { folder, found: OnceLock::new() }
    }

    /// Returns the blob that `file` holds and the path of its copy, or `None` if it is too small
    /// or cannot be copied.
    pub(super) fn snapshot(&self, path: &Path, file: &File, size: u64) -> Option<(Blob, PathBuf)> {
        if size < bounds::LINK_BYTES {
            return None;
        }
        let absolute = std::path::absolute(path).ok()?;
        let key = format!("{:.32}", blake3::hash(absolute.as_os_str().as_encoded_bytes()).to_hex());
        let place = |hash: Hash| self.folder.join(format!("{key}-{hash}"));
        if let Some(&hash) = self.found.get_or_init(|| self.list()).get(&key) {
            if File::open(place(hash)).is_ok_and(|copy| are_equal(file, &copy, size)) {
                return Some((Blob { hash, size }, place(hash)));
            }
            fs::remove_file(place(hash)).ok();
        }
        let (blob, copy) = self.copy(file, size).ok()?;
        copy.persist(place(blob.hash)).ok().map(|_| (blob, place(blob.hash)))
    }

    fn list(&self) -> HashMap<String, Hash> {
        creel_os::create_private_folder(&self.folder).ok();
        let parse = |entry: fs::DirEntry| {
            let name = entry.file_name();
            let (key, hash) = name.to_str()?.split_once('-')?;
            Some((key.into(), blake3::Hash::from_hex(hash).ok()?.into()))
        };
        self.entries().filter_map(parse).collect()
    }

    fn entries(&self) -> impl Iterator<Item = fs::DirEntry> {
        fs::read_dir(&self.folder).into_iter().flatten().flatten()
    }

    /// Copies and hashes a file in one pass. What a crash leaves is trimmed like any other copy.
    fn copy(&self, mut file: &File, size: u64) -> io::Result<(Blob, NamedTempFile)> {
        let disk = rustix::fs::statvfs(&self.folder)?;
        if disk.f_bavail * disk.f_frsize < size.saturating_add(MIN_FREE_BYTES) {
            return Err(io::ErrorKind::StorageFull.into());
        }
        let mut copy = NamedTempFile::new_in(&self.folder)?;
        let mut hasher = blake3::Hasher::new();
        let mut piece = vec![0; PIECE_BYTES];
        while let count @ 1.. = file.read(&mut piece)? {
            hasher.update(&piece[..count]);
            copy.write_all(&piece[..count])?;
            if hasher.count().is_multiple_of(SECTION_BYTES) {
                creel_os::start_writeback(copy.as_file());
            }
        }
        creel_os::start_writeback(copy.as_file());
        Ok((Blob::from(&hasher), copy))
    }

    fn trim(&self, max_bytes: u64) {
        let with_metadata = |entry: fs::DirEntry| Some((entry.metadata().ok()?, entry.path()));
        let mut copies = Vec::from_iter(self.entries().filter_map(with_metadata));
        // Each use makes a link, which sets the time of change.
        copies
            .sort_unstable_by_key(|(copy, _)| std::cmp::Reverse((copy.ctime(), copy.ctime_nsec())));
        let oldest = std::time::UNIX_EPOCH.elapsed().unwrap_or_default().saturating_sub(MAX_AGE);
        let mut room = max_bytes;
        for (copy, path) in copies {
            match room.checked_sub(copy.len()) {
                Some(left) if copy.ctime() >= oldest.as_secs() as i64 => room = left,
                _ => drop(fs::remove_file(path)),
            }
        }
    }
}

impl Drop for InputCache {
    fn drop(&mut self) {
        if self.found.get().is_some() {
            self.trim(MAX_BYTES);
        }
    }
}

/// Whether two files both have `size` bytes, and the same ones.
fn are_equal(left: &File, right: &File, size: u64) -> bool {
    let section_is_equal = |section: u64| {
        let end = size.min((section + 1) * SECTION_BYTES);
        let mut buffer = vec![0; 2 * PIECE_BYTES];
        (section * SECTION_BYTES..end).step_by(PIECE_BYTES).all(|start| {
            let length = PIECE_BYTES.min((end - start) as usize);
            let (ours, theirs) = buffer[..2 * length].split_at_mut(length);
            left.read_exact_at(ours, start).is_ok()
                && right.read_exact_at(theirs, start).is_ok()
                && ours == theirs
        })
    };
    right.metadata().is_ok_and(|found| found.len() == size)
        && (0..size.div_ceil(SECTION_BYTES)).into_par_iter().all(section_is_equal)
}

#[cfg(test)]
mod tests {
    use super::*;

    const SIZE: u64 = bounds::LINK_BYTES;

    #[test]
    fn a_trim_keeps_what_fits_and_passes_over_a_copy_that_never_could() {
        let dir = tempfile::tempdir().unwrap();
        let cache = InputCache::new(dir.path().join("cache"));
        for (name, size) in [("a", SIZE), ("b", SIZE), ("c", SIZE), ("huge", 3 * SIZE)] {
            let path = dir.path().join(name);
            fs::write(&path, vec![1; size as usize]).unwrap();
            cache.snapshot(&path, &File::open(&path).unwrap(), size).unwrap();
        }
        cache.trim(2 * SIZE);
        let sizes = Vec::from_iter(cache.entries().map(|it| it.metadata().unwrap().len()));
        assert_eq!(sizes, [SIZE, SIZE]);
    }
}
