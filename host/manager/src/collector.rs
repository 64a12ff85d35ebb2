//! Removes expired applications, evicts stored results, and then deletes the blobs that nothing needs.

use std::collections::{BTreeSet, HashSet};
use std::{sync::Arc, time::Duration};

use creel_model::{Context, Result, Time};
use futures::{StreamExt, TryStreamExt};

use crate::cluster::{BlobKey, Cluster, unnamed_blobs};
use crate::{active::ActiveTerm, eviction, schema};

/// The longest time between two collections. Removing an application brings the next one forward.
const MAX_INTERVAL: Duration = Duration::from_secs(10 * 60);
/// The shortest time between two collections.
const MIN_INTERVAL: Duration = Duration::from_millis(250);
/// Finding the unnamed blobs reads two whole tables, so the collector then idles for this many
/// times as long as that took.
const IDLE_FACTOR: u32 = 10;
/// The blob store itself is listed this seldom, for files that a crash left unrecorded.
const ORPHAN_INTERVAL: Duration = Duration::from_secs(24 * 60 * 60);
/// How long a blob that was uploaded to the last manager may wait to be submitted to this one.
const INHERITED_UPLOAD_LIFE: Duration = Duration::from_secs(10 * 60);
/// How many applications or blobs are removed in one commit.
const BATCH: usize = 256;

/// How many packs are rewritten at a time.
const CONCURRENT_REWRITES: usize = 4;

/// The packs, by owner and name, that may hold blobs whose rows are gone.
type DirtyPacks = BTreeSet<BlobKey>;

pub async fn run(active: Arc<ActiveTerm>) {
    let started = active.now();
    let mut next_listing = started + MAX_INTERVAL;
    let mut dirty = DirtyPacks::new();
    active.measure_disks();
    if active.with(|cluster| cluster.disks.is_blob_disk_low()) {
        active.garbage.notify_one();
    }
    loop {
        let wait =
            next_expiry(&active).map_or(MAX_INTERVAL, |at| (at - active.now()).min(MAX_INTERVAL));
        let retention = active.with(|cluster| cluster.config().timing.retention.0);
        tokio::time::timeout(wait.min(retention), active.garbage.notified()).await.ok();
        let listing = active.now() >= next_listing;
        if listing {
            next_listing = active.now() + ORPHAN_INTERVAL;
        }
        let began = active.now();
        let marking =
            collect(&active, started, listing, &mut dirty).await.unwrap_or_else(|refusal| {
                tracing::warn!("garbage was not collected: {refusal}");
                Duration::ZERO
            });
        active.collected.send_replace(began);
        tokio::time::sleep(MIN_INTERVAL.max(marking * IDLE_FACTOR)).await;
    }
}

fn next_expiry(active: &ActiveTerm) -> Option<Time> {
    let mut first = None;
    let note = |(at, _), ()| first.replace(at).is_some();
    schema::EXPIRY.scan_from(&active.store, &(), note).ok().and(first)
}

/// Makes one collection, and returns how long it took to find the unnamed blobs. With `listing`, it
/// also deletes the files in the blob store that have no row.
async fn collect(
    active: &Arc<ActiveTerm>,
    started: Time,
    listing: bool,
    dirty: &mut DirtyPacks,
) -> Result<Duration> {
    expire(active).await?;
    if let Err(refusal) = eviction::trim(active).await {
        tracing::warn!("stored results were not evicted: {refusal}");
    }
    let since = active.now();
    active.saved().await?;
    let reader = active.clone();
    active.measure_disks();
    let can_wait = active.with(|cluster| !cluster.disks.is_blob_disk_low());
    let spare_before = (can_wait && since < started + INHERITED_UPLOAD_LIFE).then_some(started);
    let unnamed = tokio::task::spawn_blocking(move || unnamed_blobs(&reader.store, spare_before));
    let mut garbage = unnamed.await.context(|| "mark blobs")??;
    let marking = active.now() - since;
    if listing {
        active.blobs.sweep().await?;
        garbage.extend(orphans(active, since, dirty).await?);
    }
    for batch in garbage.chunks(BATCH) {
        delete(active, batch, since, dirty).await?;
    }
    active.with(|cluster| cluster.blobs.end_collection(since));
    // On a full disk, the packs that the first pass deletes make room to rewrite the others.
    if shrink_packs(active, dirty).await.is_err() {
        active.note_outage(shrink_packs(active, dirty).await)?;
    }
    Ok(marking)
}

/// Takes out of each pack the blobs whose rows do not name it. A pack's rows are all written at once,
/// so no such blob can be wanted later. A pack that fails stays in `dirty`, for the next collection.
async fn shrink_packs(active: &ActiveTerm, dirty: &mut DirtyPacks) -> Result<()> {
    active.saved().await?;
    let shrink = |key: BlobKey| async move {
        let (owner, pack) = &key;
        let is_wanted = |hash| match schema::BLOBS.get(&active.store, &(owner.clone(), hash)) {
            Ok(row) => row.is_some_and(|row| row.pack == Some(*pack)),
            Err(_) => true,
        };
        let shrunk = active.blobs.retain(owner, *pack, is_wanted).await;
        shrunk.err().map(|why| (key, why))
    };
    let packs = futures::stream::iter(std::mem::take(dirty));
    let mut outcomes = packs.map(shrink).buffer_unordered(CONCURRENT_REWRITES);
    let mut result = Ok(());
    while let Some(outcome) = outcomes.next().await {
        if let Some((pack, why)) = outcome {
            dirty.insert(pack);
            result = Err(why);
        }
    }
    result
}

async fn expire(active: &ActiveTerm) -> Result<()> {
    loop {
        let (now, mut due) = (active.now(), Vec::new());
        schema::EXPIRY.scan_from(&active.store, &(), |(at, number), ()| {
            due.extend((at <= now).then_some(number));
            at <= now && due.len() < BATCH
        })?;
        due.iter().try_for_each(|number| active.with(|cluster| cluster.expire(*number)))?;
        active.saved().await?;
        if due.len() < BATCH {
            return Ok(());
        }
    }
}

/// Lists the old objects that no row names. Packs that rows do name are added to `dirty`, since a
/// crash may have kept them from being rewritten.
async fn orphans(active: &ActiveTerm, now: Time, dirty: &mut DirtyPacks) -> Result<Vec<BlobKey>> {
    let (mut files, mut orphans) = (active.blobs.list(), Vec::new());
    let mut packs = HashSet::new();
    schema::BLOBS.scan_from(&active.store, &(), |_, row| {
        packs.extend(row.pack);
        true
    })?;
    while let Some((owner, hash, written)) = files.try_next().await? {
        let key = (owner, hash);
        if packs.contains(&hash) {
            dirty.insert(key);
        } else if written + ORPHAN_INTERVAL < now
            && schema::BLOBS.get(&active.store, &key)?.is_none()
        {
            orphans.push(key);
        }
    }
    Ok(orphans)
}

async fn delete(
    active: &ActiveTerm,
    blobs: &[BlobKey],
    since: Time,
    dirty: &mut DirtyPacks,
) -> Result<()> {
    // During an outage the rows would go and the bytes stay, until the daily listing found them.
    if active.with(|cluster| cluster.disks.is_store_away()) {
        return Ok(());
    }
    let mut deleting = Vec::new();
    let deleted = async {
        let mut unpacked = Vec::new();
        for key @ (owner, hash) in blobs {
            let begin = |cluster: &mut Cluster| {
                let pack = cluster.records.get(schema::BLOBS, key)?.and_then(|row| row.pack);
                cluster.begin_deletion(key, since).map(|begun| begun.then_some(pack))
            };
            if let Some(pack) = active.with(begin)? {
                active.blob_locations.lock().forget(key);
                match pack {
                    Some(pack) => _ = dirty.insert((owner.clone(), pack)),
                    None => unpacked.push((owner, *hash)),
                }
                deleting.push(key);
            }
        }
        active.saved().await?;
        let deletions = unpacked.into_iter().map(|(owner, hash)| active.blobs.delete(owner, hash));
        futures::future::join_all(deletions).await.into_iter().collect()
    };
    let deleted = deleted.await;
    active.with(|cluster| deleting.iter().for_each(|key| cluster.blobs.end_deletion(key)));
    active.deleted.notify_waiters();
    active.note_outage(deleted)
}
