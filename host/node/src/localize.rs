//! Fetching blobs onto the node, once for all who may share them.

use std::{fs::File, path::PathBuf};

use creel_model::wire::{blob::Authorize, runner::Localize};
use creel_model::{AppId, Blob, Content, Context, Result, Visibility, refuse};
use creel_rpc::Calls;

use crate::{daemon::Daemon, layout::Scope, tenant::Tenant};

/// Returns the user's own copy of a blob. Even a public one is copied, so that two users never
/// share an inode.
pub async fn for_runner(tenant: &Tenant, wanted: Localize) -> Result<PathBuf> {
    let (daemon, Localize { app, blob, visibility }) = (&tenant.daemon, wanted);
    tenant.check_owns(app)?;
    authorize(daemon, app, blob).await?;
    let scope = Scope { user: &tenant.user, app, visibility };
    if visibility != Visibility::Public {
        return fetch(daemon, scope, blob).await;
    }
    let own = daemon.layout.blob(Scope { visibility: Visibility::Private, ..scope }, blob.hash);
    let copy = async |mut file: File| {
        let copying = || "copy a public file";
        let mut shared = File::open(fetch(daemon, scope, blob).await?).context(copying)?;
        let _room = daemon.disk.reserve(blob.size)?;
        let copied = tokio::task::spawn_blocking(move || std::io::copy(&mut shared, &mut file));
        copied.await.context(copying)?.map(drop).context(copying)
    };
    ensure(daemon, own, blob, copy).await
}

/// Checks that `app` may read `blob`. A cached copy needs the same authority as a fetch.
pub async fn authorize(daemon: &Daemon, app: AppId, blob: Blob) -> Result<()> {
    if daemon.state.lock().authorized.get(&app).is_some_and(|known| known.contains(&blob.hash)) {
        return Ok(());
    }
    daemon.managers.call(Authorize { app, blob }).await?;
    let mut state = daemon.state.lock();
    if state.containers.user_of(app).is_some() {
        state.authorized.entry(app).or_default().insert(blob.hash);
    }
    Ok(())
}

/// Returns the copy that `scope` shares.
pub async fn fetch(daemon: &Daemon, scope: Scope<'_>, blob: Blob) -> Result<PathBuf> {
    let path = daemon.layout.blob(scope, blob.hash);
    let download = async |file: File| {
        let _room = daemon.disk.reserve(blob.size)?;
        daemon.cache.count(|vitals| &mut vitals.fetches);
        tracing::debug!(app = %scope.app, blob = %blob.hash, size = blob.size, "fetching");
        let (content, mut file) = (Content::Blob(blob), tokio::fs::File::from_std(file));
        creel_rpc::blob::download(&daemon.managers, scope.app, &content, &mut file).await
    };
    ensure(daemon, path, blob, download).await
}

/// Returns the path of a verified copy. The size is checked even on a hit, since a master can state
/// any size for a blob, and its runner counts the stated size against the task's limits.
async fn ensure(
    daemon: &Daemon,
    path: PathBuf,
    blob: Blob,
    make: impl AsyncFnOnce(File) -> Result<()>,
) -> Result<PathBuf> {
    let holds = move |file| {
        blake3::Hasher::new().update_reader(file).is_ok_and(|read| read.finalize() == blob.hash.0)
    };
    if daemon.cache.ensure(&path, holds, make).await? != blob.size {
        refuse!(Denied, "blob {} does not have {} bytes", blob.hash, blob.size);
    }
    Ok(path)
}
