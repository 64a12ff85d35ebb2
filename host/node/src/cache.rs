//! Files that can be made again: fetched blobs and compiled code.
//!
//! The cache knows each file by its path alone. It makes a file once however many ask at the same
//! time, checks one that has changed since it was last verified, and keeps to a size.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    fs::{self, File},
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    sync::{Arc, Weak},
    time::{Duration, SystemTime},
};

use creel_model::{AppId, Context, NodeVitals, Refusal, RefusalKind, Result};
use parking_lot::Mutex;

use crate::layout;

/// A file that was just handed out is not evicted for this long, so that its runner can link or open it.
const GRACE: Duration = Duration::from_secs(1);
/// A trim gives up after this many files in use, since there may be very many.
const MAX_SKIPPED: usize = 64;
/// The prefix of the name of a file that is being written.
pub const PARTIAL: &str = ".partial";
/// A partial file untouched for this long was left by a crash.
const ABANDONED_AFTER: Duration = Duration::from_secs(60 * 60);

pub struct Cache {
    limit: u64,
    index: Mutex<Index>,
}

#[derive(Default)]
struct Index {
    entries: HashMap<PathBuf, CacheEntry>,
    by_use: BTreeSet<(SystemTime, PathBuf)>,
    by_app: BTreeMap<AppId, BTreeSet<PathBuf>>,
    /// A lock for each file that someone is asking for.
    file_locks: HashMap<PathBuf, Weak<tokio::sync::Mutex<()>>>,
    vitals: NodeVitals,
}

struct CacheEntry {
    size: u64,
    used: SystemTime,
    /// The file as it was when it was last verified.
    verified: Option<Fingerprint>,
}

#[derive(Clone, Copy, PartialEq)]
struct Fingerprint {
    inode: u64,
    size: u64,
    modified: (i64, i64),
}

impl Fingerprint {
    fn of(path: &Path) -> Option<Self> {
        let file = fs::symlink_metadata(path).ok().filter(fs::Metadata::is_file)?;
        Some(Self {
            inode: file.ino(),
            size: file.len(),
            modified: (file.mtime(), file.mtime_nsec()),
        })
    }
}

impl Cache {
    /// Indexes the files that earlier daemons left in `folders`.
    pub fn open(folders: &[PathBuf], limit: u64) -> Self {
        let mut index = Index::default();
        for found in folders.iter().flat_map(walkdir::WalkDir::new).flatten() {
            let Some(file) = fs::metadata(found.path()).ok().filter(fs::Metadata::is_file) else {
                continue;
            };
            let used = file.accessed().unwrap_or(SystemTime::UNIX_EPOCH);
            if !found.file_name().as_encoded_bytes().starts_with(PARTIAL.as_bytes()) {
                index.insert(found.path(), CacheEntry { size: file.len(), used, verified: None });
            } else if file.modified().is_ok_and(|at| at + ABANDONED_AFTER < SystemTime::now()) {
                fs::remove_file(found.path()).ok();
            }
        }
        Self { limit, index: Mutex::new(index) }
    }

    /// Makes sure that `path` holds a file that `is_intact`, having `make` write one if need be.
    /// Returns its size.
    pub async fn ensure(
        &self,
        path: &Path,
        is_intact: impl FnOnce(File) -> bool + Send + 'static,
        make: impl AsyncFnOnce(File) -> Result<()>,
    ) -> Result<u64> {
        self.ensure_placed(path, is_intact, || write(path, make)).await
    }

    /// Like [`Self::ensure`], but `place` must itself put a whole file at `path`.
    pub async fn ensure_placed<F: Future<Output = Result<()>>>(
        &self,
        path: &Path,
        is_intact: impl FnOnce(File) -> bool + Send + 'static,
        place: impl FnOnce() -> F,
    ) -> Result<u64> {
        let _locked = self.lock(path).await;
        let found = Fingerprint::of(path);
        let known = self.index.lock().entries.get(path).and_then(|entry| entry.verified);
        let is_hit = found.is_some() && (found == known || check(path, is_intact).await);
        if !is_hit {
            Box::pin(place()).await?;
        }
        let fingerprint = if is_hit { found } else { Fingerprint::of(path) };
        let size = fingerprint.map_or(0, |fingerprint| fingerprint.size);
        let mut index = self.index.lock();
        index.vitals.cache_hits += u64::from(is_hit);
        let same = index.entries.get(path).filter(|entry| entry.verified == fingerprint);
        let counted = same.map_or(size, |entry| entry.size);
        index.insert(
            path,
            CacheEntry { size: counted, used: SystemTime::now(), verified: fingerprint },
        );
        drop(index);
        if !is_hit {
            self.trim();
        }
        Ok(size)
    }

    /// Keeps others from making the file at `path` while the guard lasts.
    pub async fn lock(&self, path: &Path) -> tokio::sync::OwnedMutexGuard<()> {
        self.file_lock(path).lock_owned().await
    }

    /// Takes in a file that its maker has verified, and put in place under [`Self::lock`]. It counts
    /// as `size` against the limit.
    pub fn adopt(&self, path: &Path, size: u64) {
        let verified = Fingerprint::of(path);
        self.index.lock().insert(path, CacheEntry { size, used: SystemTime::now(), verified });
    }

    fn file_lock(&self, path: &Path) -> Arc<tokio::sync::Mutex<()>> {
        let file_locks = &mut self.index.lock().file_locks;
        file_locks.retain(|_, file_lock| file_lock.strong_count() > 0);
        file_locks.get(path).and_then(Weak::upgrade).unwrap_or_else(|| {
            let file_lock = Arc::default();
            file_locks.insert(path.into(), Arc::downgrade(&file_lock));
            file_lock
        })
    }

    /// Evicts the least recently used files until the rest fit. One that is linked into a working
    /// directory is in use, and goes to the back of the line.
    pub fn trim(&self) {
        let (mut index, now, mut skipped) = (self.index.lock(), SystemTime::now(), 0);
        while index.vitals.cache_bytes > self.limit
            && skipped < MAX_SKIPPED
            && let Some((_, path)) =
                index.by_use.first().filter(|(used, _)| *used < now - GRACE).cloned()
        {
            if fs::symlink_metadata(&path).is_ok_and(|file| file.nlink() > 1) {
                let entry = CacheEntry { used: now, ..index.entries[&path] };
                index.insert(&path, entry);
                skipped += 1;
            } else {
                index.delete(&path);
            }
        }
    }

    pub fn remove(&self, path: &Path) {
        self.index.lock().delete(path);
    }

    /// Stops counting a file and leaves it in place, so that it cannot be evicted.
    pub fn release(&self, path: &Path) {
        self.index.lock().forget(path);
    }

    pub fn remove_app(&self, app: AppId) {
        let mut index = self.index.lock();
        index.by_app.remove(&app).iter().flatten().for_each(|path| index.delete(path));
    }

    /// The applications that have files of their own here.
    pub fn apps(&self) -> Vec<AppId> {
        self.index.lock().by_app.keys().copied().collect()
    }

    pub fn vitals(&self) -> NodeVitals {
        self.index.lock().vitals.clone()
    }

    pub fn count(&self, counter: impl FnOnce(&mut NodeVitals) -> &mut u64) {
        *counter(&mut self.index.lock().vitals) += 1;
    }
}

impl Index {
    fn insert(&mut self, path: &Path, entry: CacheEntry) {
        if !self.forget(path)
            && let Some(app) = layout::owner_of(path)
        {
            self.by_app.entry(app).or_default().insert(path.into());
        }
        self.vitals.cache_bytes += entry.size;
        self.vitals.cache_files += 1;
        self.by_use.insert((entry.used, path.into()));
        self.entries.insert(path.into(), entry);
    }

    fn forget(&mut self, path: &Path) -> bool {
        let Some((path, entry)) = self.entries.remove_entry(path) else { return false };
        self.vitals.cache_bytes -= entry.size;
        self.vitals.cache_files -= 1;
        self.by_use.remove(&(entry.used, path))
    }

    fn delete(&mut self, path: &Path) {
        self.forget(path);
        fs::remove_file(path).ok();
    }
}

async fn check(path: &Path, is_intact: impl FnOnce(File) -> bool + Send + 'static) -> bool {
    let Ok(file) = File::open(path) else { return false };
    let verified = tokio::task::spawn_blocking(|| is_intact(file)).await.unwrap_or(false);
    if !verified {
        tracing::warn!(path = %path.display(), "a cached file is damaged, and is being replaced");
    }
    verified
}

/// The file appears whole or not at all. It is not synced: after a restart it is checked anyway.
pub async fn write(path: &Path, make: impl AsyncFnOnce(File) -> Result<()>) -> Result<()> {
    let writing = || format!("write {}", path.display());
    let folder = path.parent().unwrap_or(path);
    let machine_fault = |why: Refusal| why.of_kind(RefusalKind::MachineFault);
    creel_os::create_private_folder(folder).map_err(machine_fault)?;
    let partial = tempfile::Builder::new().prefix(PARTIAL).tempfile_in(folder);
    let partial = partial.context(writing).map_err(machine_fault)?;
    make(partial.as_file().try_clone().context(writing)?).await?;
    partial.persist(path).map(drop).context(writing).map_err(machine_fault)
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    fn write_aged(path: &Path, age: u32) {
        fs::write(path, [0; 100]).unwrap();
        let times = fs::FileTimes::new().set_accessed(SystemTime::now() - GRACE * age);
        File::open(path).unwrap().set_times(times).unwrap();
    }

    #[test]
    fn a_trim_passes_over_only_so_many_files_in_use_and_the_next_goes_on() {
        let (dir, links) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
        for name in (0..MAX_SKIPPED).map(|number| number.to_string()) {
            write_aged(&dir.path().join(&name), 20);
            fs::hard_link(dir.path().join(&name), links.path().join(name)).unwrap();
        }
        write_aged(&dir.path().join("unused"), 10);
        let cache = Cache::open(&[dir.path().into()], 0);
        let kept = [(); 2].map(|()| {
            cache.trim();
            dir.path().join("unused").exists()
        });
        assert_eq!(kept, [true, false]);
    }

    #[tokio::test]
    async fn eviction_takes_the_least_recently_used_file_that_is_not_in_use() {
        let dir = tempfile::tempdir().unwrap();
        let path = |name| dir.path().join(name);
        for (age, name) in [(40, "linked"), (30, "reused"), (20, "old"), (10, "young")] {
            write_aged(&path(name), age);
        }
        let cache = Cache::open(&[dir.path().into()], 400);
        fs::hard_link(path("linked"), path("link")).unwrap();

        for name in ["reused", "new"] {
            let make = async |mut file: File| file.write_all(&[0; 100]).context(|| "write");
            cache.ensure(&path(name), |_| true, make).await.unwrap();
        }
        let kept = ["linked", "reused", "old", "young", "new"].map(|name| path(name).exists());
        assert_eq!(kept, [true, true, false, true, true]);
        assert_eq!(cache.vitals().cache_bytes, 400);
    }
}
