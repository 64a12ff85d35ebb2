//! The rows of stored results, and the counts that keep their blobs.

use creel_model::{Hash, Result, ResultKey, StoredResult, Time, UserName, bounds, codec};

use super::{accounts, blob_cost};
use crate::schema::{BLOBS, RESULT_AGES, RESULT_RECORDS, RESULTS, ResultRecord};
use crate::table::{Records, Source};

/// What a result's keys and its smaller rows count for, and what each of its blobs adds to those.
const BYTES_PER_RESULT: u64 = 256;
const BYTES_PER_BLOB: u64 = 40;

/// Stores a result whose blobs are recorded, in place of any that has its key.
pub fn insert(
    records: &mut Records,
    user: &UserName,
    key: ResultKey,
    result: &StoredResult,
    now: Time,
) -> Result<()> {
    remove(records, user, key)?;
    let blobs = Vec::from_iter(result.all_blobs().map(|blob| blob.hash));
    for hash in &blobs {
        count_need(records, user, *hash, 1)?;
    }
    let bytes =
        codec::encoded_len(result) as u64 + BYTES_PER_RESULT + BYTES_PER_BLOB * blobs.len() as u64;
    accounts::charge_results(records, user, 1, bytes)?;
    records.put(RESULTS, &(user.clone(), key), result);
    put_record(records, user, key, &ResultRecord { used: now, bytes, blobs });
    Ok(())
}

/// Forgets a result, if there is one. Returns the bytes that this frees, once the collector has
/// deleted the blobs that only it kept.
pub fn remove(records: &mut Records, user: &UserName, key: ResultKey) -> Result<u64> {
    let row = (user.clone(), key);
    let Some(record) = records.get(RESULT_RECORDS, &row)? else { return Ok(0) };
    let mut freed = record.bytes;
    for hash in record.blobs {
        freed += count_need(records, user, hash, -1)?;
    }
    accounts::refund_results(records, user, 1, record.bytes)?;
    records.delete(RESULTS, &row);
    records.delete(RESULT_RECORDS, &row);
    records.delete(RESULT_AGES, &(user.clone(), (record.used, key)));
    Ok(freed)
}

pub fn last_used(records: &Records, user: &UserName, key: ResultKey) -> Result<Option<Time>> {
    Ok(records.get(RESULT_RECORDS, &(user.clone(), key))?.map(|record| record.used))
}

/// Makes a result the last to be evicted. Returns false if it has been evicted already.
pub fn mark_used(
    records: &mut Records,
    user: &UserName,
    key: ResultKey,
    now: Time,
) -> Result<bool> {
    let Some(record) = records.get(RESULT_RECORDS, &(user.clone(), key))? else { return Ok(false) };
    if now - record.used >= bounds::RESULT_AGE_STEP {
        records.delete(RESULT_AGES, &(user.clone(), (record.used, key)));
        put_record(records, user, key, &ResultRecord { used: now, ..record });
    }
    Ok(true)
}

/// Lists up to `count` of a user's results with when each was last used, oldest first.
pub fn oldest(
    stored: &dyn Source,
    user: &UserName,
    count: usize,
) -> Result<Vec<(Time, ResultKey)>> {
    let mut oldest = Vec::new();
    RESULT_AGES.scan_from(stored, user, |(owner, result), ()| {
        oldest.extend((owner == *user).then_some(result));
        owner == *user && oldest.len() < count
    })?;
    Ok(oldest)
}

fn put_record(records: &mut Records, user: &UserName, key: ResultKey, record: &ResultRecord) {
    records.put(RESULT_RECORDS, &(user.clone(), key), record);
    records.put(RESULT_AGES, &(user.clone(), (record.used, key)), &());
}

/// Changes how many results need a blob. Returns its cost if nothing keeps it any more.
fn count_need(records: &mut Records, user: &UserName, hash: Hash, change: i64) -> Result<u64> {
    let key = (user.clone(), hash);
    let Some(mut blob) = records.get(BLOBS, &key)? else { return Ok(0) };
    blob.results = blob.results.saturating_add_signed(change);
    records.put(BLOBS, &key, &blob);
    Ok(if blob.results == 0 && blob.is_charged_to_results { blob_cost(blob.size) } else { 0 })
}
