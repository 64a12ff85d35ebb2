//! Each user's count of retained applications and stored bytes, and the limits on both.
//!
//! Stored results have an account of their own, which no check here counts. They take the room that
//! is left, and are evicted when that shrinks, so they never cause a refusal.

use creel_model::config::Limits;
use creel_model::units::Size;
use creel_model::{Action, Result, ResultUsage, UserName, refuse};

use crate::schema::{self, Account};
use crate::table::Records;

pub fn account(records: &Records, user: &UserName) -> Result<Account> {
    Ok(records.get(schema::ACCOUNTS, user)?.unwrap_or_default())
}

pub fn charge(records: &mut Records, user: &UserName, cost: Account) -> Result<()> {
    let Account { apps, bytes } = account(records, user)?;
    let account = Account { apps: apps + cost.apps, bytes: bytes + cost.bytes };
    records.put(schema::ACCOUNTS, user, &account);
    Ok(())
}

pub fn refund(records: &mut Records, user: &UserName, cost: Account) -> Result<()> {
    let Account { apps, bytes } = account(records, user)?;
    let account =
        Account { apps: apps.saturating_sub(cost.apps), bytes: bytes.saturating_sub(cost.bytes) };
    records.put(schema::ACCOUNTS, user, &account);
    Ok(())
}

pub fn result_account(records: &Records, user: &UserName) -> Result<ResultUsage> {
    Ok(records.get(schema::RESULT_ACCOUNTS, user)?.unwrap_or_default())
}

pub fn charge_results(
    records: &mut Records,
    user: &UserName,
    count: u64,
    bytes: u64,
) -> Result<()> {
    let old = result_account(records, user)?;
    let account = ResultUsage { results: old.results + count, bytes: old.bytes + bytes };
    records.put(schema::RESULT_ACCOUNTS, user, &account);
    Ok(())
}

pub fn refund_results(
    records: &mut Records,
    user: &UserName,
    count: u64,
    bytes: u64,
) -> Result<()> {
    let old = result_account(records, user)?;
    match (old.results.saturating_sub(count), old.bytes.saturating_sub(bytes)) {
        (0, 0) => records.delete(schema::RESULT_ACCOUNTS, user),
        (results, bytes) => {
            records.put(schema::RESULT_ACCOUNTS, user, &ResultUsage { results, bytes })
        }
    }
    Ok(())
}

/// Checks that `user` may store `wanted` bytes, on top of `arriving` that are already on their way.
pub fn check_room_for_bytes(
    records: &Records,
    limits: &Limits,
    user: &UserName,
    wanted: u64,
    arriving: u64,
) -> Result<()> {
    let limit = limits.stored_bytes;
    if wanted > limit.0 {
        refuse!(
            Limit,
            "{} is to be stored, which alone is more than `limits.stored-bytes`, which is {limit}\n\
             help: store less, or have an administrator raise that limit",
            Size(wanted)
        );
    }
    let stored = account(records, user)?.bytes;
    let more = wanted.saturating_add(arriving);
    if wanted > 0 && stored.saturating_add(more) > limit.0 {
        refuse!(
            Limit,
            "{user} has {} stored, and {} more would pass `limits.stored-bytes`, which is \
             {limit}\nhelp: remove finished applications with {}",
            Size(stored),
            Size(more),
            Action::Remove
        );
    }
    Ok(())
}

pub fn check_room_for_app(records: &Records, limits: &Limits, user: &UserName) -> Result<()> {
    let retained = account(records, user)?.apps;
    let limit = limits.retained_applications;
    if retained >= limit {
        refuse!(
            Limit,
            "{user} has {retained} applications on record, and `limits.retained-applications` is \
             {limit}\nhelp: remove some with {}",
            Action::Remove
        );
    }
    Ok(())
}
