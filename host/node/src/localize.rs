//! Fetching blobs onto the node, once for all who may share them.

use std::{fs::File, io::Write, path::Path, path::PathBuf};

use creel_model::wire::blob::{Authorize, batches};
use creel_model::wire::runner::{Localize, Prefetch};
use creel_model::{AppId, Blob, Context, Result, Visibility, bounds, refuse};
use creel_rpc::Calls;
use creel_rpc::blob::{IncomingBlob, download};

use crate::{cache, daemon::Daemon, large_input, layout::Scope, shared_files, tenant::Tenant};

/// A write of up to this size takes less time than handing it to another thread.
const SMALL_WRITE_BYTES: usize = 256 << 10;

/// Returns the user's own copy of a blob. Even a public one is copied, so that two users never
/// share an inode.
pub async fn for_runner(tenant: &Tenant, wanted: Localize) -> Result<PathBuf> {
    let (daemon, Localize { app, blob, visibility }) = (&tenant.daemon, wanted);
    tenant.check_owns(app)?;
    authorize(daemon, app, vec![blob]).await?;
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

/// Returns the user's own copies of one batch of blobs, fetching those that are missing together.
pub async fn prefetch(tenant: &Tenant, Prefetch { app, blobs }: Prefetch) -> Result<Vec<PathBuf>> {
    let daemon = &tenant.daemon;
    tenant.check_owns(app)?;
    if batches(&blobs, |(blob, _)| blob.size).count() != 1 {
        refuse!(Limit, "those blobs are not one batch");
    }
    let path_of = |(blob, visibility): (Blob, Visibility)| {
        daemon.layout.blob(Scope { user: &tenant.user, app, visibility }, blob.hash)
    };
    // A public blob is fetched to a shared place and then copied, which is done one at a time. A
    // large one may come from another node.
    let is_missing = |&wanted: &(Blob, Visibility)| {
        wanted.1 != Visibility::Public
            && !bounds::PEER_BLOB_BYTES.contains(&wanted.0.size)
            && !path_of(wanted).exists()
    };
    let (missing, others): (Vec<_>, Vec<_>) = blobs.iter().copied().partition(is_missing);

    let paths = Vec::from_iter(missing.iter().map(|wanted| (wanted.0, path_of(*wanted))));
    if !missing.is_empty() && !shared_files::localize(daemon, app, paths).await {
        let _room = daemon.disk.reserve(missing.iter().map(|(blob, _)| blob.size).sum())?;
        let mut stream =
            download(&daemon.managers, app, missing.iter().map(|(blob, _)| *blob).collect())
                .await?;
        for wanted @ (blob, _) in missing {
            let mut incoming = IncomingBlob::new(&mut stream.reader, blob);
            ensure(daemon, path_of(wanted), blob, async |file| {
                daemon.cache.count(|vitals| &mut vitals.fetches);
                save(&mut incoming, file).await
            })
            .await?;
            // If another call has fetched this one meanwhile, its bytes are still in the stream.
            while incoming.next().await?.is_some() {}
        }
    }
    authorize(daemon, app, others.iter().map(|(blob, _)| *blob).collect()).await?;
    for (blob, visibility) in others {
        for_runner(tenant, Localize { app, blob, visibility }).await?;
    }
    let private = |visibility| {
        if visibility == Visibility::Public { Visibility::Private } else { visibility }
    };
    Ok(blobs.into_iter().map(|(blob, visibility)| path_of((blob, private(visibility)))).collect())
}

/// Checks that `app` may read `blobs`. A cached copy needs the same authority as a fetch.
pub async fn authorize(daemon: &Daemon, app: AppId, mut blobs: Vec<Blob>) -> Result<()> {
    if let Some(known) = daemon.state.lock().authorized.get(&app) {
        blobs.retain(|blob| !known.contains(&blob.hash));
    }
    if blobs.is_empty() {
        return Ok(());
    }
    daemon.managers.call(Authorize { app, blobs: blobs.clone() }).await?;
    let mut state = daemon.state.lock();
    if state.containers.user_of(app).is_some() {
        state.authorized.entry(app).or_default().extend(blobs.iter().map(|blob| blob.hash));
    }
    Ok(())
}

/// Returns the copy that `scope` shares.
pub async fn fetch(daemon: &Daemon, scope: Scope<'_>, blob: Blob) -> Result<PathBuf> {
    let path = daemon.layout.blob(scope, blob.hash);
    if shared_files::localize(daemon, scope.app, vec![(blob, path.clone())]).await {
        return Ok(path);
    }
    if bounds::PEER_BLOB_BYTES.contains(&blob.size) {
        let fetch = || large_input::fetch(daemon, scope, blob, &path);
        return ensure_placed(daemon, &path, blob, fetch).await.map(|()| path);
    }
    let fetch = async |file: File| {
        let _room = daemon.disk.reserve(blob.size)?;
        daemon.cache.count(|vitals| &mut vitals.fetches);
        tracing::debug!(app = %scope.app, blob = %blob.hash, size = blob.size, "fetching");
        let mut stream = download(&daemon.managers, scope.app, vec![blob]).await?;
        save(&mut IncomingBlob::new(&mut stream.reader, blob), file).await
    };
    ensure(daemon, path, blob, fetch).await
}

pub async fn save(incoming: &mut IncomingBlob<'_>, mut file: File) -> Result<()> {
    let writing = || "write a downloaded file";
    while let Some(chunk) = incoming.next().await? {
        if chunk.len() <= SMALL_WRITE_BYTES {
            file.write_all(&chunk).context(writing)?;
            continue;
        }
        let write = tokio::task::spawn_blocking(move || file.write_all(&chunk).map(|()| file));
        file = write.await.context(writing)?.context(writing)?;
    }
    Ok(())
}

/// Returns the path of a verified copy, which `make` writes if need be.
async fn ensure(
    daemon: &Daemon,
    path: PathBuf,
    blob: Blob,
    make: impl AsyncFnOnce(File) -> Result<()>,
) -> Result<PathBuf> {
    ensure_placed(daemon, &path, blob, || cache::write(&path, make)).await.map(|()| path)
}

/// The size is checked even on a hit, since a master can state any size for a blob, and its runner
/// counts the stated size against the task's limits.
async fn ensure_placed<F: Future<Output = Result<()>>>(
    daemon: &Daemon,
    path: &Path,
    blob: Blob,
    place: impl FnOnce() -> F,
) -> Result<()> {
    let holds = move |file| {
        blake3::Hasher::new().update_reader(file).is_ok_and(|read| read.finalize() == blob.hash.0)
    };
    if daemon.cache.ensure_placed(path, holds, place).await? != blob.size {
        refuse!(Denied, "blob {} does not have {} bytes", blob.hash, blob.size);
    }
    Ok(())
}
