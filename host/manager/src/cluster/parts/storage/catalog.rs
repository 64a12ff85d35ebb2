//! The stored list of blobs, and of the applications that name them.
//!
//! An application *names* the blobs that it may read: its inputs and its outputs. A blob that no
//! application names is garbage, unless the blob index says that it is still wanted or a stored result
//! needs it. In the second case its cost moves to its owner's results, until it is named again.

use std::collections::HashSet;

use creel_model::units::KIB;
use creel_model::{AppId, Blob, Hash, Result, Time, UserName, refusal, refuse};

use super::{BlobKey, BlobState, accounts, blob_index::BlobIndex};
use crate::schema::{self, Account, AppRecord, BlobRecord};
use crate::table::{Records, Source};

/// What a blob counts against its owner's stored bytes. Even an empty one takes a file and a row.
pub fn blob_cost(size: u64) -> u64 {
    size.max(4 * KIB)
}

pub fn look_up(
    records: &Records,
    index: &BlobIndex,
    owner: &UserName,
    blob: Blob,
) -> Result<BlobState> {
    let key = (owner.clone(), blob.hash);
    Ok(match records.get(schema::BLOBS, &key)? {
        _ if index.is_deleting(&key) => BlobState::BeingDeleted,
        Some(stored) if stored.size == blob.size => BlobState::Recorded { pack: stored.pack },
        _ => BlobState::Missing,
    })
}

/// Records a blob whose bytes are durable in `pack`, and charges its owner. If the blob is recorded
/// already, that copy stands unless it is known to be `lost`. Returns the pack of the copy that stands.
pub fn add(
    records: &mut Records,
    owner: &UserName,
    blob: Blob,
    pack: Option<Hash>,
    lost: bool,
    now: Time,
) -> Result<Option<Hash>> {
    let key = (owner.clone(), blob.hash);
    let record = match records.get(schema::BLOBS, &key)? {
        Some(record) if !lost => return Ok(record.pack),
        Some(record) => BlobRecord { pack, ..record },
        None => {
            accounts::charge(records, owner, Account::of_bytes(blob_cost(blob.size)))?;
            BlobRecord {
                size: blob.size,
                unnamed_since: Some(now),
                pack,
                results: 0,
                is_charged_to_results: false,
            }
        }
    };
    records.put(schema::BLOBS, &key, &record);
    Ok(pack)
}

/// Forgets a blob that no application named at `since`, and refunds its owner, unless the blob has
/// been wanted since. Returns whether the caller is to delete its bytes.
pub fn remove(
    records: &mut Records,
    index: &mut BlobIndex,
    key: &BlobKey,
    since: Time,
) -> Result<bool> {
    let record = records.get(schema::BLOBS, key)?;
    if let Some(record) = record.filter(|record| record.results > 0) {
        if !record.is_charged_to_results && !index.is_wanted(key, since) {
            accounts::refund(records, &key.0, Account::of_bytes(blob_cost(record.size)))?;
            accounts::charge_results(records, &key.0, 0, blob_cost(record.size))?;
            records.put(schema::BLOBS, key, &BlobRecord { is_charged_to_results: true, ..record });
        }
        return Ok(false);
    }
    if !index.begin_deletion(key, since) {
        return Ok(false);
    }
    // Bytes that a crash left unrecorded have no row, and were never charged for.
    if let Some(BlobRecord { size, is_charged_to_results, .. }) = record {
        match is_charged_to_results {
            true => accounts::refund_results(records, &key.0, 0, blob_cost(size))?,
            false => accounts::refund(records, &key.0, Account::of_bytes(blob_cost(size)))?,
        }
        records.delete(schema::BLOBS, key);
    }
    Ok(true)
}

/// Makes an application name some of its owner's blobs: all of them, or none.
pub fn name_blobs(
    records: &mut Records,
    index: &mut BlobIndex,
    app: &AppRecord,
    hashes: &[Hash],
    now: Time,
) -> Result<()> {
    let find = |hash: &Hash| {
        records.get(schema::BLOBS, &(app.user.clone(), *hash))?.ok_or_else(|| {
            refusal!(Invalid, "a file of the job has not been uploaded\nhelp: submit it again")
        })
    };
    let blobs = hashes.iter().map(find).collect::<Result<Vec<_>>>()?;
    for (hash, mut blob) in hashes.iter().zip(blobs) {
        let key = (app.user.clone(), *hash);
        // The row is read again, since the same hash may have come earlier in the list.
        let moves = blob.is_charged_to_results
            && records.get(schema::BLOBS, &key)?.is_some_and(|row| row.is_charged_to_results);
        if moves {
            accounts::refund_results(records, &app.user, 0, blob_cost(blob.size))?;
            accounts::charge(records, &app.user, Account::of_bytes(blob_cost(blob.size)))?;
        }
        if blob.unnamed_since.take().is_some() || moves {
            records.put(schema::BLOBS, &key, &BlobRecord { is_charged_to_results: false, ..blob });
        }
        records.put(schema::ROOTS, &(app.id.number, *hash), &app.user);
        index.note_named(key, now);
    }
    Ok(())
}

/// Makes an application that is being removed name no blob.
pub fn unname_blobs(records: &mut Records, app: AppId) {
    records.delete_under(schema::ROOTS, &app.number);
    records.delete_under(schema::BORROWED, &app.number);
}

/// Lets an application read a blob that a stored result keeps, for as long as it does, at no cost.
pub fn lend(records: &mut Records, app: &AppRecord, hash: Hash) {
    records.put(schema::BORROWED, &(app.id.number, hash), &app.user);
}

/// Makes an application borrow a blob that it has uploaded only for a stored result.
pub fn give_to_results(records: &mut Records, app: &AppRecord, hash: Hash) {
    records.delete(schema::ROOTS, &(app.id.number, hash));
    lend(records, app, hash);
}

/// Checks that `app` names or borrows a blob, and returns the blob's pack. The refusal does not show whether
/// anyone else has stored it.
pub fn check_named(records: &Records, app: AppId, blob: Blob) -> Result<Option<Hash>> {
    let key = (app.number, blob.hash);
    let owner = match records.get(schema::ROOTS, &key)? {
        None => records.get(schema::BORROWED, &key)?,
        owner => owner,
    };
    let stored = match owner {
        Some(owner) => records.get(schema::BLOBS, &(owner, blob.hash))?,
        None => None,
    };
    match stored {
        Some(stored) if stored.size == blob.size => Ok(stored.pack),
        _ => refuse!(Denied, "blob {} is neither an input nor an output of {app}", blob.hash),
    }
}

/// Lists the recorded blobs that no application names, apart from those that results pay for and need.
///
/// With `took_over`, the list leaves out blobs that were uploaded before then and never named.
/// Their pins went with the previous manager, and their job may yet be submitted to this one.
pub fn unnamed_blobs(stored: &dyn Source, took_over: Option<Time>) -> Result<Vec<BlobKey>> {
    let mut named = HashSet::new();
    schema::ROOTS.scan_from(stored, &(), |(_, hash), owner| {
        named.insert((owner, hash));
        true
    })?;
    let mut unnamed = Vec::new();
    schema::BLOBS.scan_from(stored, &(), |key, blob| {
        let may_be_awaited = took_over.is_some_and(|at| blob.unnamed_since.is_some_and(|t| t < at));
        let is_settled = blob.is_charged_to_results && blob.results > 0;
        unnamed.extend((!may_be_awaited && !is_settled && !named.contains(&key)).then_some(key));
        true
    })?;
    Ok(unnamed)
}
