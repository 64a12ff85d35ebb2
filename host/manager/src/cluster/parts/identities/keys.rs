//! The rolling master key, which signs tokens.
//!
//! The newest key signs. A key that has been replaced still verifies for a grace period, in which
//! everyone who holds its tokens is given new ones.

use std::time::Duration;

use creel_auth::token::{node_key, sign, verify};
use creel_model::config::Timing;
use creel_model::token::{Claims, Secret, SigningKey, Token};
use creel_model::{Hash, NodeName, Result, Time};

use crate::schema::{self, KeyRecord};
use crate::table::Records;

pub struct SigningKeys {
    /// The oldest key comes first. The list is empty only while a new cluster is loading.
    keys: Vec<KeyRecord>,
    /// When this manager took over. Masters get a full grace period from then to fetch new tokens.
    loaded: Time,
}

impl SigningKeys {
    pub(super) fn load(records: &Records, now: Time) -> Result<Self> {
        Ok(Self { keys: records.get(schema::KEYS, &())?.unwrap_or_default(), loaded: now })
    }

    pub(super) fn add(&mut self, records: &mut Records, secret: Secret, now: Time) {
        let generation = self.keys.last().map_or(1, |newest| newest.key.generation + 1);
        self.keys.push(KeyRecord { key: SigningKey { generation, secret }, made: now });
        records.put(schema::KEYS, &(), &self.keys);
    }

    /// Drops the keys whose grace period is over, and returns whether there were any.
    pub fn retire_expired(&mut self, records: &mut Records, timing: &Timing, now: Time) -> bool {
        let count = self.retirements(timing).take_while(|due| *due <= now).count();
        self.retire_oldest(records, count);
        count > 0
    }

    /// Drops every key but the newest, with no grace period.
    pub fn retire_replaced(&mut self, records: &mut Records) {
        self.retire_oldest(records, self.keys.len() - 1);
    }

    fn retire_oldest(&mut self, records: &mut Records, count: usize) {
        if count > 0 {
            self.keys.drain(..count);
            records.put(schema::KEYS, &(), &self.keys);
        }
    }

    /// When the grace period of each replaced key ends, oldest key first.
    fn retirements(&self, timing: &Timing) -> impl Iterator<Item = Time> {
        let successors = self.keys.iter().skip(1);
        successors.map(|successor| successor.made.max(self.loaded) + grace_period(timing))
    }

    pub fn next_retirement(&self, timing: &Timing) -> Time {
        self.retirements(timing).next().unwrap_or(Time::NEVER)
    }

    /// When the newest key is to be replaced. With no key yet, that time has passed.
    pub fn next_roll(&self, timing: &Timing) -> Time {
        self.keys.last().map_or(Time(0), |newest| newest.made + timing.key_roll.0)
    }

    /// The expiry for a token that is replaced at every roll, and so only has to outlast its key.
    pub fn long_expiry(&self, timing: &Timing, now: Time) -> Time {
        now + timing.key_roll.0 + timing.retention.0 + grace_period(timing)
    }

    /// The keys with which `node` verifies the tokens that are shown to it.
    pub fn derived_for(&self, node: &NodeName) -> Vec<SigningKey> {
        self.keys.iter().map(|record| node_key(&record.key, node)).collect()
    }

    /// Signs a token that `holder` will show to a manager.
    pub fn sign<C: Claims>(&self, holder: Hash, expires: Time, claims: C) -> Token<C> {
        sign(self.newest(), holder, expires, claims)
    }

    /// Signs a token that `holder` will show to `node`.
    pub fn sign_for_node<C: Claims>(
        &self,
        node: &NodeName,
        holder: Hash,
        expires: Time,
        claims: C,
    ) -> Token<C> {
        sign(&node_key(self.newest(), node), holder, expires, claims)
    }

    pub fn verify<C: Claims>(&self, token: &Token<C>, holder: Hash, now: Time) -> Result<C> {
        let keys = Vec::from_iter(self.keys.iter().map(|record| record.key));
        verify(token, &keys, holder, now)
    }

    fn newest(&self) -> &SigningKey {
        &self.keys.last().expect("loading a cluster makes its first key").key
    }
}

/// How long a replaced key is still honoured: until all who hold its tokens have been given new
/// ones, or have expired.
fn grace_period(timing: &Timing) -> Duration {
    timing.container_expiry.0.max(timing.node_expiry.0 + timing.master_expiry.0)
}
