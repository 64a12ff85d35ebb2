//! Removes expired results, and then the blobs that no application names.

use std::{sync::Arc, time::Duration};

use creel_model::{Doing, Hash, Result, Time, UserName};
use futures::TryStreamExt;

use crate::{active::Active, cluster::unnamed_blobs, schema};

/// The longest between two looks. An application that is removed brings the next one forward.
const INTERVAL: Duration = Duration::from_secs(10 * 60);
/// The shortest. Marking reads every root, so the rest is also this many times as long as that took.
const REST: Duration = Duration::from_millis(250);
const REST_FACTOR: u32 = 10;
/// The blob store itself is listed this seldom, for files that a crash left unrecorded.
const ORPHAN_INTERVAL: Duration = Duration::from_secs(24 * 60 * 60);
/// How long what was offered to the last manager may wait to be submitted to this one.
const HANDED_OVER: Duration = Duration::from_secs(10 * 60);
/// How many are removed in one commit.
const BATCH: usize = 256;

type Blobs = Vec<(UserName, Hash)>;

pub async fn run(active: Arc<Active>) {
    let started = active.now();
    let mut next_listing = started + INTERVAL;
    active.measure_disks();
    if active.with(|cluster| cluster.disks.is_short()) {
        active.garbage.notify_one();
    }
    loop {
        let wait = next_expiry(&active).map_or(INTERVAL, |at| (at - active.now()).min(INTERVAL));
        let retention = active.with(|cluster| cluster.config().timing.retention.0);
        tokio::time::timeout(wait.min(retention), active.garbage.notified()).await.ok();
        let listing = active.now() >= next_listing;
        if listing {
            next_listing = active.now() + ORPHAN_INTERVAL;
        }
        let marking = collect(&active, started, listing).await.unwrap_or_else(|refusal| {
            tracing::warn!("garbage was not collected: {refusal}");
            Duration::ZERO
        });
        tokio::time::sleep(REST.max(marking * REST_FACTOR)).await;
    }
}

fn next_expiry(active: &Active) -> Option<Time> {
    let mut first = None;
    let note = |(at, _), ()| first.replace(at).is_some();
    schema::EXPIRY.scan_from(&active.store, &(), note).ok().and(first)
}

/// Returns how long marking took.
async fn collect(active: &Arc<Active>, started: Time, listing: bool) -> Result<Duration> {
    expire(active).await?;
    let since = active.now();
    active.saved().await?;
    let reader = active.clone();
    active.measure_disks();
    let can_wait = active.with(|cluster| !cluster.disks.is_short());
    let young = (can_wait && since < started + HANDED_OVER).then_some(started);
    let unnamed = tokio::task::spawn_blocking(move || unnamed_blobs(&reader.store, young));
    let mut garbage = unnamed.await.doing(|| "mark blobs")??;
    let marking = active.now() - since;
    if listing {
        active.blobs.sweep().await?;
        garbage.extend(orphans(active, since).await?);
    }
    for batch in garbage.chunks(BATCH) {
        delete(active, batch, since).await?;
    }
    active.with(|cluster| cluster.blobs.collected(since));
    Ok(marking)
}

async fn expire(active: &Active) -> Result<()> {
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

async fn orphans(active: &Active, now: Time) -> Result<Blobs> {
    let (mut files, mut orphans) = (active.blobs.list(), Vec::new());
    while let Some((owner, hash, written)) = files.try_next().await? {
        let key = (owner, hash);
        if written + ORPHAN_INTERVAL < now && schema::BLOBS.get(&active.store, &key)?.is_none() {
            orphans.push(key);
        }
    }
    Ok(orphans)
}

async fn delete(active: &Active, blobs: &[(UserName, Hash)], since: Time) -> Result<()> {
    // The bytes of a blob whose record has gone are found only by the daily listing.
    if active.with(|cluster| cluster.disks.is_store_away()) {
        return Ok(());
    }
    let mut condemned = Vec::new();
    let deleted = async {
        for key @ (owner, hash) in blobs {
            if active.with(|cluster| cluster.condemn(owner, *hash, since))? {
                active.holders.lock().forget(owner, *hash);
                condemned.push(key);
            }
        }
        active.saved().await?;
        let deletions = condemned.iter().map(|(owner, hash)| active.blobs.delete(owner, *hash));
        futures::future::join_all(deletions).await.into_iter().collect()
    };
    let deleted = deleted.await;
    active.with(|cluster| condemned.iter().for_each(|key| cluster.blobs.deleted(key)));
    active.deleted.notify_waiters();
    active.heed(deleted)
}
