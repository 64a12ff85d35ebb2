//! Evicts stored results, oldest first: when they expire, and when a quota or a disk needs the room.

use creel_model::{Result, Time, UserName, bounds};

use crate::cluster::oldest_results;
use crate::{active::ActiveTerm, schema};

/// How many results are evicted in one commit.
const BATCH: usize = 256;
/// A user who is past their quota loses this fraction of their results more than is needed, so that
/// their next result does not call for another collection.
const SLACK_DIVISOR: u64 = 16;

/// Evicts the results that have expired or have no room. The collector then deletes their blobs.
pub async fn trim(active: &ActiveTerm) -> Result<()> {
    let owners = owners(active)?;
    for user in owners.chunks(1) {
        let wanted = active.with(|cluster| {
            let slack = cluster.result_usage(&user[0])?.bytes / SLACK_DIVISOR;
            cluster.excess_bytes(&user[0]).map(|excess| if excess > 0 { excess + slack } else { 0 })
        })?;
        let now = active.now();
        evict(active, user, |used, freed| freed < wanted || used + bounds::RESULT_LIFE <= now)
            .await?;
    }
    active.measure_disks();
    let shortfall = active.with(|cluster| cluster.disks.shortfall(0));
    if shortfall > 0 {
        evict(active, &owners, |_, freed| freed < shortfall).await?;
    }
    Ok(())
}

/// Evicts any user's results so that `bytes` of blobs fit on the disk, and waits until their room is
/// free. Returns false if there was nothing to gain.
pub async fn free_disk(active: &ActiveTerm, bytes: u64) -> Result<bool> {
    let accounts = schema::RESULT_ACCOUNTS.all(&active.store)?;
    let held = accounts.iter().fold(0, |sum, (_, account)| account.bytes.saturating_add(sum));
    let shortfall = active.with(|cluster| cluster.disks.shortfall(bytes));
    // Results are not given up for blobs that would not fit without them either.
    if held == 0 || (bytes > 0 && held < shortfall) {
        return Ok(false);
    }
    let owners = Vec::from_iter(accounts.into_iter().map(|(user, _)| user));
    let freed = evict(active, &owners, |_, freed| freed < shortfall).await?;
    active.collect_garbage().await;
    active.measure_disks();
    Ok(freed > 0 || active.with(|cluster| cluster.disks.shortfall(bytes)) < shortfall)
}

/// Evicts all the results that a user has now.
pub async fn clear(active: &ActiveTerm, user: UserName) -> Result<()> {
    active.saved().await?;
    let now = active.now();
    evict(active, &[user], |used, _| used <= now).await.map(drop)
}

/// Whether any user has results that could give way.
pub fn has_results(active: &ActiveTerm) -> bool {
    owners(active).is_ok_and(|owners| !owners.is_empty())
}

fn owners(active: &ActiveTerm) -> Result<Vec<UserName>> {
    Ok(schema::RESULT_ACCOUNTS.all(&active.store)?.into_iter().map(|(user, _)| user).collect())
}

/// Evicts the oldest results of `users` for as long as `goes_on`, which is given when the next was
/// last used and how many bytes have been freed. Returns that number.
async fn evict(
    active: &ActiveTerm,
    users: &[UserName],
    goes_on: impl Fn(Time, u64) -> bool,
) -> Result<u64> {
    let mut freed = 0;
    loop {
        let mut oldest = Vec::new();
        for user in users {
            let own = oldest_results(&active.store, user, BATCH)?;
            oldest.extend(own.into_iter().map(|(used, key)| (used, user, key)));
        }
        oldest.sort_unstable();
        let mut evicted = 0;
        let before = freed;
        for &(used, user, key) in oldest.iter().take(BATCH) {
            if !goes_on(used, freed) {
                break;
            }
            freed += active.with(|cluster| cluster.evict_result(user, key, used))?;
            evicted += 1;
        }
        if evicted > 0 {
            active.saved().await?;
        }
        if evicted < BATCH || freed == before {
            return Ok(freed);
        }
    }
}
