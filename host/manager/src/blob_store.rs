//! The blob store as a whole: that all managers have the same one, and moving to another.

use std::{sync::Arc, time::Duration};

use creel_blobs::{Blobs, StoredBlob};
use creel_model::config::Config;
use creel_model::wire::SharedStorage;
use creel_model::{Blob, Refusal, RefusalKind, Result, refusal, refuse};
use futures::{StreamExt, TryStreamExt};

use crate::{active::ActiveTerm, layout, process::ManagerProcess, schema};

/// How many blobs are copied at a time.
const CONCURRENT_COPIES: usize = 4;
/// How often a store that is away is tried.
const OUTAGE_POLL_INTERVAL: Duration = Duration::from_millis(250);

/// Finds out when each outage is over, even if nobody needs the store by then.
pub async fn watch_outages(active: Arc<ActiveTerm>) {
    loop {
        active.outage.notified().await;
        while active.blobs.check().await.is_err_and(|why| why.is_transient()) {
            tokio::time::sleep(OUTAGE_POLL_INTERVAL).await;
        }
        active.with(|cluster| cluster.disks.set_store_outage(None));
        // The collector deletes nothing during an outage, so it has catching up to do.
        active.garbage.notify_one();
    }
}

pub fn require_shared(blobs: &Blobs) -> Result<()> {
    if !blobs.is_shared() {
        refuse!(
            Invalid,
            "several managers need a blob store that all of them can reach\n\
             help: set `url` under `[storage]` in the configuration, and restart the first manager"
        );
    }
    Ok(())
}

/// Reads where the blobs are from this manager's copy of the state.
pub fn stored(process: &ManagerProcess) -> Result<SharedStorage> {
    let record = schema::CLUSTER.get(&process.store, &())?;
    let record = record.ok_or_else(|| refusal!(Unavailable, "the state is empty"))?;
    Ok(SharedStorage { config: process.stored_config_text()?, cluster: record.id })
}

/// Readies the blob store for a sole manager that is starting with `config`. A store that the
/// cluster has used before may be away. A new store must work now, since it may be misnamed.
pub async fn prepare(process: &ManagerProcess, config: &Config) -> Result<()> {
    let blobs = process.open_blobs(config)?;
    if !blobs.is_shared() {
        return Ok(());
    }
    let is_restored = process.home.dir().join(layout::RESTORED_MARK).exists();
    if is_restored || process.stored_config()?.storage != config.storage {
        blobs.create()?;
        return check_usable(&blobs).await.map_err(|why| why.of_kind(RefusalKind::Failed));
    }
    check_usable(&blobs).await.unwrap_or_else(|away| warn_of_outage(&away));
    Ok(())
}

pub fn warn_of_outage(why: &Refusal) {
    tracing::warn!("starting while the blob store is away: {why}");
}

/// Checks that the store answers. A full one passes, since only a running manager can empty it.
async fn check_usable(blobs: &Blobs) -> Result<()> {
    match blobs.check().await {
        Err(why) if why.kind != RefusalKind::StoreFull => Err(why),
        _ => Ok(()),
    }
}

/// Checks that this manager can use the very store that the others do.
pub async fn check_shared(process: &ManagerProcess, storage: &SharedStorage) -> Result<()> {
    let blobs = process
        .open_blobs(&process.parse_cluster_config(&storage.config)?)?
        .within(storage.cluster);
    require_shared(&blobs)?;

    let another = refusal!(
        Invalid,
        "{} on this machine is not the blob store that the other managers use\n\
         help: mount the shared folder there, or use S3",
        blobs.location()
    );
    if blobs.folder().is_some_and(|folder| !folder.exists()) {
        return Err(another.of_kind(RefusalKind::StoreAway));
    }
    check_usable(&blobs).await?;
    if blobs.is_marked().await? { Ok(()) } else { Err(another) }
}

/// Copies to `new` the blobs that it lacks, from where the `earlier` configuration kept them.
/// A blob that is missing there is only reported, but an old store that does not answer is an
/// error.
pub async fn move_blobs(
    process: &ManagerProcess,
    earlier: Result<Blobs>,
    new: &Blobs,
) -> Result<()> {
    let records = schema::BLOBS.all(&process.store)?;
    if records.is_empty() {
        return Ok(());
    }
    tracing::info!(
        "`[storage]` has changed: copying {} blobs to {}",
        records.len(),
        new.location()
    );
    let earlier = &earlier;
    let copies = futures::stream::iter(records).map(|((owner, hash), record)| async move {
        let blob = StoredBlob { blob: Blob { hash, size: record.size }, pack: record.pack };
        match earlier {
            _ if new.has(&owner, blob).await? => Ok(0),
            Ok(old) if old.has(&owner, blob).await? => {
                new.copy(old, &owner, blob).await.map(|()| 0)
            }
            _ => Ok(1),
        }
    });
    let count = |sum: u64, lost| async move { Ok(sum + lost) };
    let lost = copies.buffer_unordered(CONCURRENT_COPIES).try_fold(0, count).await?;
    if lost > 0 {
        let old = earlier.as_ref().map_or("the old place".into(), Blobs::location);
        tracing::warn!(
            "{lost} blobs could not be had from {old}; results that need them cannot be read \
             until they are copied to {}",
            new.location()
        );
    }
    Ok(())
}
