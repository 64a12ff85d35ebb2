//! Delegation tokens: secrets that stand for a user for a while. Only their hashes are kept.

use std::time::Duration;

use creel_model::token::Secret;
use creel_model::units::Span;
use creel_model::wire::user::Delegation;
use creel_model::{Hash, Result, Time, User, UserName, bounds, refuse};

use super::members::user_record;
use crate::schema::{self, DelegationRecord, UserRecord};
use crate::table::Records;

pub(super) fn create(
    records: &mut Records,
    user: &UserName,
    secret: Secret,
    life: Duration,
    now: Time,
) -> Result<Delegation> {
    if life > bounds::TOKEN_LIFE {
        let most = Span(bounds::TOKEN_LIFE);
        refuse!(Limit, "a token lasts {most} at most\nhelp: `creel token renew` extends one");
    }
    let mut record = user_record(records, user)?;
    let expired = Vec::from_iter(record.delegations.extract_if(.., |token| token.expires <= now));
    if record.delegations.len() >= bounds::TOKENS_PER_USER {
        let most = bounds::TOKENS_PER_USER;
        refuse!(Limit, "a user may hold {most} tokens\nhelp: `creel token cancel` frees one");
    }
    for token in expired {
        records.delete(schema::DELEGATIONS, &token.hash);
    }
    let hash = Hash::of(&secret.0);
    let expires = now + life;
    record.delegations.push(DelegationRecord { hash, life, expires });
    records.put(schema::DELEGATIONS, &hash, user);
    records.put(schema::USERS, user, &record);
    Ok(Delegation { secret, expires })
}

/// Gives a token its whole life again, and returns when it will expire.
pub fn renew(records: &mut Records, user: &User, secret: Secret, now: Time) -> Result<Time> {
    let LiveToken { owner, mut record, position } = find_own(records, user, secret, now)?;
    let expires = now + record.delegations[position].life;
    record.delegations[position].expires = expires;
    records.put(schema::USERS, &owner, &record);
    Ok(expires)
}

pub fn cancel(records: &mut Records, user: &User, secret: Secret, now: Time) -> Result<()> {
    let LiveToken { owner, mut record, position } = find_own(records, user, secret, now)?;
    records.delete(schema::DELEGATIONS, &record.delegations.remove(position).hash);
    records.put(schema::USERS, &owner, &record);
    Ok(())
}

/// Returns the user for whom a live token stands.
pub(super) fn owner(
    records: &Records,
    secret: Secret,
    now: Time,
) -> Result<(UserName, UserRecord)> {
    find(records, secret, now).map(|token| (token.owner, token.record))
}

struct LiveToken {
    owner: UserName,
    record: UserRecord,
    /// The token's index in `record.delegations`.
    position: usize,
}

/// Finds a token that `user` may change: their own, or anyone's if they are an administrator.
fn find_own(records: &Records, user: &User, secret: Secret, now: Time) -> Result<LiveToken> {
    let token = find(records, secret, now)?;
    if token.owner != user.name && !user.administrator {
        refuse!(Denied, "that token is another user's");
    }
    Ok(token)
}

fn find(records: &Records, secret: Secret, now: Time) -> Result<LiveToken> {
    let hash = Hash::of(&secret.0);
    if let Some(owner) = records.get(schema::DELEGATIONS, &hash)? {
        let record = user_record(records, &owner)?;
        let matches = |token: &DelegationRecord| token.hash == hash && token.expires > now;
        if let Some(position) = record.delegations.iter().position(matches) {
            return Ok(LiveToken { owner, record, position });
        }
    }
    refuse!(
        Denied,
        "the token has expired, was cancelled or never existed\n\
         help: `creel token create` makes a new one"
    )
}
