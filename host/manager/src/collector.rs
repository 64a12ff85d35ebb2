//! Removes expired results, and then the blobs that no application names.

use std::{collections::HashSet, sync::Arc, time::Duration};

use creel_model::{Doing, Hash, Result, Time, UserName};
use futures::TryStreamExt;

use crate::{active::Active, cluster::PIN_LIFE, schema};

/// The longest between two looks. An application that is removed brings the next one forward.
const INTERVAL: Duration = Duration::from_secs(10 * 60);
/// The shortest. Marking reads every root, so the rest is also this many times as long as that took.
const REST: Duration = Duration::from_millis(250);
const REST_FACTOR: u32 = 10;
/// The blob store itself is listed this seldom, for files that a crash left unrecorded.
const ORPHAN_INTERVAL: Duration = Duration::from_secs(24 * 60 * 60);
/// How many are removed in one commit.
const BATCH: usize = 256;

type Blobs = Vec<(UserName, Hash)>;

pub async fn run(active: Arc<Active>) {
    let started = active.now();
    let mut next_listing = started + INTERVAL;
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
    let young = (since < started + PIN_LIFE).then_some(started);
    let unnamed = tokio::task::spawn_blocking(move || unnamed(&reader, young));
    let mut garbage = unnamed.await.doing(|| "mark blobs")??;
    let marking = active.now() - since;
    if listing {
        active.blobs.sweep().await?;
        garbage.extend(orphans(active, since).await?);
    }
    for batch in garbage.chunks(BATCH) {
        delete(active, batch, since).await?;
    }
    active.with(|cluster| cluster.drop_stale_pins(since));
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

/// The recorded blobs that no application names. With `took_over`, leaves out those that were
/// offered to the last manager, whose pins went with it, and may yet be submitted to this one.
fn unnamed(active: &Active, took_over: Option<Time>) -> Result<Blobs> {
    let (mut named, mut unnamed) = (HashSet::new(), Vec::new());
    schema::ROOTS.scan_from(&active.store, &(), |(_, hash), owner| {
        named.insert((owner, hash));
        true
    })?;
    schema::BLOBS.scan_from(&active.store, &(), |key, blob| {
        let may_be_awaited = took_over.is_some_and(|at| blob.unnamed_since.is_some_and(|t| t < at));
        unnamed.extend((!may_be_awaited && !named.contains(&key)).then_some(key));
        true
    })?;
    Ok(unnamed)
}

async fn orphans(active: &Active, now: Time) -> Result<Blobs> {
    let (mut files, mut orphans) = (active.blobs.list(), Vec::new());
    while let Some((owner, hash, written)) = files.try_next().await? {
        let key = (owner, hash);
        if written + PIN_LIFE < now && schema::BLOBS.get(&active.store, &key)?.is_none() {
            orphans.push(key);
        }
    }
    Ok(orphans)
}

async fn delete(active: &Active, blobs: &[(UserName, Hash)], since: Time) -> Result<()> {
    let _no_offers = active.deleting.write().await;
    let mut condemned = Vec::new();
    for (owner, hash) in blobs {
        if active.with(|cluster| cluster.condemn(owner, *hash, since))? {
            active.holders.lock().forget(owner, *hash);
            condemned.push(active.blobs.delete(owner, *hash));
        }
    }
    active.saved().await?;
    futures::future::try_join_all(condemned).await.map(drop)
}
