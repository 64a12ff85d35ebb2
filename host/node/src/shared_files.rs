//! Blobs that the node takes or gives as files: inputs from a blob store on the same machine, and
//! outputs from a runner's folder.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use cap_std::fs::{Dir, OpenOptions, OpenOptionsExt};
use creel_model::wire::blob::SharedFile;
use creel_model::wire::runner::{StoreFiles, WORK};
use creel_model::{AppId, Blob, Context, Result, refuse};
use creel_rpc::blob::{self, BlobSource};
use creel_rpc::shared::{self, OpenBlob};

use crate::{cache::PARTIAL, daemon::Daemon, tenant::Tenant};

/// Fills the cache with one batch of blobs, each at its path, straight from the blob store's files.
/// Returns whether it has placed them all, which also shows that `app` may read them.
pub async fn localize(daemon: &Daemon, app: AppId, mut wanted: Vec<(Blob, PathBuf)>) -> bool {
    // Locks are taken in one order, so that two calls cannot wait for each other.
    wanted.sort_unstable_by(|left, right| left.1.cmp(&right.1));
    wanted.dedup_by(|left, right| left.1 == right.1);
    let mut locks = Vec::new();
    for (_, path) in &wanted {
        locks.push(daemon.cache.lock(path).await);
    }
    let asked = wanted.len();
    wanted.retain(|(_, path)| !path.exists());
    if wanted.is_empty() {
        return false;
    }
    let blobs = Vec::from_iter(wanted.iter().map(|(blob, _)| *blob));
    let Some(files) = shared::find(&daemon.managers, app, blobs.clone()).await else {
        return false;
    };
    let bytes = blobs.iter().fold(0, |sum, blob| blob.size.saturating_add(sum));
    let Ok(_room) = daemon.disk.reserve(bytes) else { return false };
    let cache = daemon.cache.clone();
    let placed = shared::copy_on_thread(move |is_wanted| {
        let _locks = locks;
        for ((blob, path), file) in wanted.iter().zip(&files) {
            tracing::debug!(%app, blob = %blob.hash, size = blob.size, "fetching");
            let bytes = place(*blob, file, path, is_wanted)?;
            cache.adopt(path, bytes);
            cache.count(|vitals| &mut vitals.fetches);
        }
        cache.trim();
        Ok(wanted.len())
    });
    placed.await == Ok(asked)
}

/// Links or copies a blob to `path`, where it appears whole or not at all. Returns the room that it
/// takes, which for a link is none.
fn place(
    blob: Blob,
    source: &SharedFile,
    path: &Path,
    is_wanted: &dyn Fn() -> Result<()>,
) -> Result<u64> {
    let writing = || format!("write {}", path.display());
    let (source, folder) = (OpenBlob::open(blob, source)?, path.parent().unwrap_or(path));
    creel_os::create_private_folder(folder)?;
    if source.linkable().is_some_and(|file| creel_os::link(file, path).is_ok()) {
        return Ok(0);
    }
    let mut file = tempfile::Builder::new().prefix(PARTIAL).tempfile_in(folder).context(writing)?;
    source.copy(|piece| is_wanted().and_then(|()| file.write_all(piece).context(writing)))?;
    source.uncache();
    file.persist(path).map(|_| blob.size).context(writing)
}

/// Uploads files that a runner has left in its folder.
pub async fn store(tenant: &Tenant, StoreFiles { app, files }: StoreFiles) -> Result<()> {
    tenant.check_owns(app)?;
    let blobs = open_outputs(&tenant.daemon.layout.user(&tenant.user), files)?;
    blob::upload(&tenant.daemon.managers, Some(app), &blobs, &|_| ()).await
}

/// A runner can write in its `home`, so no name or link of its choosing may lead out of that.
fn open_outputs(home: &Path, files: Vec<(Blob, String)>) -> Result<Vec<(Blob, BlobSource)>> {
    let opening = || "open an output";
    if files.len() > StoreFiles::MAX_FILES {
        refuse!(Limit, "{} files are too many to store at once", files.len());
    }
    let folder = Dir::open_ambient_dir(home, cap_std::ambient_authority());
    let work = folder.and_then(|home| home.open_dir(WORK)).context(opening)?;
    // Without this flag, opening a named pipe would wait for its writer.
    let mut options = OpenOptions::new();
    options.read(true).custom_flags(rustix::fs::OFlags::NONBLOCK.bits() as i32);
    let open = |(blob, name): (Blob, String)| {
        let file = work.open_with(&name, &options).context(opening)?.into_std();
        Ok((blob, BlobSource::Finished(Arc::new(file), home.join(WORK).join(name))))
    };
    files.into_iter().map(open).collect()
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn a_runner_can_name_only_files_in_its_own_folder() {
        let node = tempfile::tempdir().unwrap();
        let (home, key) = (node.path().join("home"), node.path().join("key"));
        fs::create_dir_all(home.join(WORK)).unwrap();
        fs::write(&key, "").and_then(|()| fs::write(home.join(WORK).join("own"), "")).unwrap();
        std::os::unix::fs::symlink(&key, home.join(WORK).join("link")).unwrap();
        let opens = |name: &str, times| {
            open_outputs(&home, vec![(Blob::of(b""), name.into()); times]).is_ok()
        };
        assert!(opens("own", StoreFiles::MAX_FILES) && !opens("own", StoreFiles::MAX_FILES + 1));
        for name in ["../../key", "link", key.to_str().unwrap()] {
            assert!(!opens(name, 1), "{name}");
        }
    }
}
