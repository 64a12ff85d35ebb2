//! The folders that users fill over HTTP and submit jobs from, with their quotas and their expiry.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};
use std::{collections::HashMap, fs, sync::Arc};

use axum::body::Body;
use creel_model::units::{GIB, KIB, Size};
use creel_model::{Context, Refusal, Result, TaskPath, UserName, bounds, refusal, refuse};
use futures::StreamExt;
use tokio::io::AsyncWriteExt;
use tokio::sync::{Mutex, OwnedMutexGuard, OwnedSemaphorePermit, Semaphore};
use tokio::{task::spawn_blocking, time::timeout};

use crate::server::READ_TIMEOUT;

/// The quota for all of one user's folders together.
const MAX_BYTES_PER_USER: u64 = 4 * GIB;
/// Each part of a path is charged this many bytes, which bounds the number of files and folders.
const BYTES_PER_NAME: u64 = 4 * KIB;
const MAX_PATH_DEPTH: usize = 32;
/// Uploads leave this much free on the disk, which also holds the manager's own state.
const DISK_RESERVE: u64 = GIB;
/// A folder that has been neither added to nor submitted from for this long is removed.
const IDLE_TIMEOUT: Duration = Duration::from_secs(60 * 60);
/// How many jobs may be read from their folders and expanded into tasks at one time.
const MAX_EXPANSIONS: usize = 2;

pub struct UploadFolders {
    root: PathBuf,
    /// A user's folders are locked for the whole of a request, so no file changes while it is being
    /// submitted.
    users: parking_lot::Mutex<HashMap<UserName, Arc<Mutex<UserFolders>>>>,
    expansions: Arc<Semaphore>,
}

/// One user's folders, by name.
type UserFolders = HashMap<String, UploadFolder>;

struct UploadFolder {
    dir: tempfile::TempDir,
    charged_bytes: u64,
    last_used: Instant,
}

/// A folder that nothing can change or remove until this value is dropped.
pub struct LockedFolder {
    pub path: PathBuf,
    _lock: OwnedMutexGuard<UserFolders>,
}

impl UploadFolders {
    /// Clears what an earlier run left in `root`.
    pub fn open(root: &Path) -> Result<Self> {
        fs::remove_dir_all(root).ok();
        let root = std::path::absolute(root).context(|| format!("find {}", root.display()))?;
        let expansions = Arc::new(Semaphore::new(MAX_EXPANSIONS));
        Ok(Self { root, users: Default::default(), expansions })
    }

    /// Writes `body` at `path` in the user's folder `name`, making the folder or replacing the file.
    pub async fn store(
        &self,
        user: &UserName,
        name: &str,
        path: &TaskPath,
        body: Body,
    ) -> Result<()> {
        let depth = path.as_str().split('/').count();
        if path.is_root() || depth > MAX_PATH_DEPTH || name.len() > bounds::NAME_BYTES {
            refuse!(
                Invalid,
                "a folder's name is short, and a file's path has 1 to {MAX_PATH_DEPTH} parts"
            );
        }
        let path_charge = depth as u64 * BYTES_PER_NAME;
        let mut folders = self.lock_user(user).await;
        let charged = folders.values().map(|folder| folder.charged_bytes).sum::<u64>();
        let allowed =
            MAX_BYTES_PER_USER.checked_sub(charged + path_charge).ok_or_else(over_quota)?;
        if !folders.contains_key(name) {
            folders.insert(name.to_owned(), self.new_folder()?);
        }
        let partial = tempfile::NamedTempFile::new_in(&self.root).context(|| "start a file")?;
        let size = self.receive(body, partial.path(), allowed).await?;

        let folder = folders.get_mut(name).ok_or_else(|| no_folder(name))?;
        let target = folder.dir.path().join(path.as_str());
        let replaced = fs::metadata(&target).ok().filter(fs::Metadata::is_file);
        let refund = replaced.map_or(0, |file| file.len() + path_charge);
        // The path is charged first, because a failure below may leave some of its folders behind.
        folder.charged_bytes += path_charge;
        folder.last_used = Instant::now();
        fs::create_dir_all(target.parent().unwrap_or(&target))
            .and_then(|()| Ok(partial.persist(&target)?))
            .map_err(|error| refusal!(Invalid, "could not store {path}: {error}"))?;
        folder.charged_bytes = folder.charged_bytes + size - refund;
        Ok(())
    }

    pub async fn remove(&self, user: &UserName, name: &str) -> Result<()> {
        let folder = self.lock_user(user).await.remove(name).ok_or_else(|| no_folder(name))?;
        spawn_blocking(|| drop(folder)).await.context(|| "remove the folder")
    }

    /// Locks a folder to submit a job from, which also puts off its expiry.
    pub async fn lock_folder(&self, user: &UserName, name: &str) -> Result<LockedFolder> {
        let mut folders = self.lock_user(user).await;
        let folder = folders.get_mut(name).ok_or_else(|| no_folder(name))?;
        folder.last_used = Instant::now();
        Ok(LockedFolder { path: folder.dir.path().to_owned(), _lock: folders })
    }

    /// Waits until fewer than [`MAX_EXPANSIONS`] jobs are being expanded.
    pub async fn expansion_permit(&self) -> Result<OwnedSemaphorePermit> {
        self.expansions.clone().acquire_owned().await.context(|| "wait to read the job")
    }

    /// Removes each folder that has been left for [`IDLE_TIMEOUT`]. It never returns.
    pub async fn remove_unused(&self) {
        loop {
            tokio::time::sleep(IDLE_TIMEOUT / 6).await;
            let users = Vec::from_iter(self.users.lock().values().cloned());
            for mut folders in users.into_iter().filter_map(|user| user.try_lock_owned().ok()) {
                spawn_blocking(move || {
                    folders.retain(|_, folder| folder.last_used.elapsed() < IDLE_TIMEOUT);
                });
            }
        }
    }

    async fn lock_user(&self, user: &UserName) -> OwnedMutexGuard<UserFolders> {
        let folders = self.users.lock().entry(user.clone()).or_default().clone();
        folders.lock_owned().await
    }

    fn new_folder(&self) -> Result<UploadFolder> {
        creel_os::create_private_folder(&self.root)?;
        let dir = tempfile::tempdir_in(&self.root).context(|| "make a folder for uploads")?;
        Ok(UploadFolder { dir, charged_bytes: BYTES_PER_NAME, last_used: Instant::now() })
    }

    /// Writes at most `allowed` bytes of `body` to `file`, and returns how many there were.
    async fn receive(&self, body: Body, file: &Path, allowed: u64) -> Result<u64> {
        if hyper::body::Body::size_hint(&body).lower() > allowed {
            return Err(over_quota());
        }
        let mut file = tokio::fs::File::create(file).await.context(|| "start a file")?;
        let mut chunks = body.into_data_stream();
        let mut size = 0;
        let stalled = |_| refusal!(Invalid, "the upload stalled");
        while let Some(chunk) = timeout(READ_TIMEOUT, chunks.next()).await.map_err(stalled)? {
            let chunk =
                chunk.map_err(|error| refusal!(Invalid, "the upload broke off: {error}"))?;
            size += chunk.len() as u64;
            if size > allowed {
                return Err(over_quota());
            }
            if chunk.len() as u64 > self.spare_disk()? {
                refuse!(Limit, "the manager's disk is nearly full\nhelp: tell an administrator");
            }
            file.write_all(&chunk).await.context(|| "write the file")?;
        }
        file.flush().await.context(|| "write the file").map(|()| size)
    }

    fn spare_disk(&self) -> Result<u64> {
        let disk = rustix::fs::statvfs(&self.root).context(|| "measure the free disk")?;
        Ok((disk.f_bavail * disk.f_frsize).saturating_sub(DISK_RESERVE))
    }
}

fn over_quota() -> Refusal {
    refusal!(
        Limit,
        "a user's uploads may hold {}\n\
         help: DELETE a folder that has been submitted, or use `creel submit` for larger inputs",
        Size(MAX_BYTES_PER_USER)
    )
}

fn no_folder(name: &str) -> Refusal {
    refusal!(
        NotFound,
        "you have no upload folder {name:?}\n\
         help: PUT its files to /api/v1/uploads/FOLDER/PATH; one that is left for an hour is removed"
    )
}
