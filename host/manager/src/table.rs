//! Typed tables over the store's one ordered map of bytes.

use std::{
    marker::PhantomData,
    ops::{Bound, ControlFlow},
    sync::Arc,
};

use bytes::Bytes;
use creel_model::{Hash, NodeName, QueueName, Result, Time, UserName, codec, refusal};
use creel_store::{COMMIT_BYTES, Change, Store};
use rustc_hash::{FxHashMap, FxHashSet};
use serde::{Serialize, de::DeserializeOwned};

pub type Range = (Bound<Vec<u8>>, Bound<Vec<u8>>);
pub type Visitor<'a> = &'a mut dyn FnMut(&[u8], &[u8]) -> ControlFlow<()>;

/// Where durable records are read: the store, or a simulation's map.
pub trait Source: Send + Sync {
    fn get(&self, key: &[u8]) -> Result<Option<Bytes>>;
    fn scan(&self, range: Range, reverse: bool, visit: Visitor) -> Result<()>;
}

impl Source for Store {
    fn get(&self, key: &[u8]) -> Result<Option<Bytes>> {
        Store::get(self, key)
    }

    fn scan(&self, range: Range, reverse: bool, visit: Visitor) -> Result<()> {
        Store::scan(self, range, reverse, visit)
    }
}

/// A key whose bytes sort as it does, and say where they end.
pub trait Key: Sized {
    fn write(&self, bytes: &mut Vec<u8>);
    fn read(bytes: &mut &[u8]) -> Option<Self>;
}

impl Key for () {
    fn write(&self, _: &mut Vec<u8>) {}

    fn read(_: &mut &[u8]) -> Option<Self> {
        Some(())
    }
}

impl<A: Key, B: Key> Key for (A, B) {
    fn write(&self, bytes: &mut Vec<u8>) {
        self.0.write(bytes);
        self.1.write(bytes);
    }

    fn read(bytes: &mut &[u8]) -> Option<Self> {
        Some((A::read(bytes)?, B::read(bytes)?))
    }
}

macro_rules! fixed_keys {
    ($($type:ty: $to:expr, $from:expr;)+) => {$(
        impl Key for $type {
            fn write(&self, bytes: &mut Vec<u8>) {
                bytes.extend($to(*self));
            }

            fn read(bytes: &mut &[u8]) -> Option<Self> {
                let (own, rest) = bytes.split_first_chunk()?;
                *bytes = rest;
                Some($from(*own))
            }
        }
    )+};
}

fixed_keys! {
    u64: u64::to_be_bytes, u64::from_be_bytes;
    u128: u128::to_be_bytes, u128::from_be_bytes;
    Time: |time: Time| time.0.to_be_bytes(), |bytes| Time(u64::from_be_bytes(bytes));
    Hash: |hash: Hash| hash.0, Hash;
}

macro_rules! name_keys {
    ($($type:ty),+) => {$(
        impl Key for $type {
            fn write(&self, bytes: &mut Vec<u8>) {
                bytes.extend(self.as_str().bytes().chain([0]));
            }

            fn read(bytes: &mut &[u8]) -> Option<Self> {
                let name = std::ffi::CStr::from_bytes_until_nul(bytes).ok()?;
                *bytes = &bytes[name.count_bytes() + 1..];
                name.to_str().ok()?.parse().ok()
            }
        }
    )+};
}

name_keys!(UserName, NodeName, QueueName);

/// The rows whose keys start with one byte.
pub struct Table<K, V>(u8, PhantomData<fn() -> (K, V)>);

impl<K: Key, V: Serialize + DeserializeOwned> Table<K, V> {
    pub const fn new(prefix: u8) -> Self {
        Self(prefix, PhantomData)
    }

    /// The bytes of a key, or of its leading part.
    pub(crate) fn key(&self, key: &impl Key) -> Vec<u8> {
        let mut bytes = vec![self.0];
        key.write(&mut bytes);
        bytes
    }

    pub fn get(&self, source: &dyn Source, key: &K) -> Result<Option<V>> {
        source.get(&self.key(key))?.map(|value| codec::decode(&value)).transpose()
    }

    /// Visits rows in order from `start`, until `visit` returns false.
    pub fn scan_from(
        &self,
        source: &dyn Source,
        start: &impl Key,
        visit: impl FnMut(K, V) -> bool,
    ) -> Result<()> {
        let range = (Bound::Included(self.key(start)), Bound::Excluded(vec![self.0 + 1]));
        Self::scan(source, range, false, visit)
    }

    /// Visits rows before `end`, last first, until `visit` returns false.
    pub fn scan_back(
        &self,
        source: &dyn Source,
        end: &K,
        visit: impl FnMut(K, V) -> bool,
    ) -> Result<()> {
        let range = (Bound::Included(vec![self.0]), Bound::Excluded(self.key(end)));
        Self::scan(source, range, true, visit)
    }

    pub fn all(&self, source: &dyn Source) -> Result<Vec<(K, V)>> {
        let mut rows = Vec::new();
        self.scan_from(source, &(), |key, value| {
            rows.push((key, value));
            true
        })?;
        Ok(rows)
    }

    fn scan(
        source: &dyn Source,
        range: Range,
        reverse: bool,
        mut visit: impl FnMut(K, V) -> bool,
    ) -> Result<()> {
        let mut outcome = Ok(true);
        source.scan(range, reverse, &mut |key, value| {
            let key = K::read(&mut &key[1..]).ok_or_else(|| refusal!(Failed, "a damaged key"));
            outcome = key.and_then(|key| Ok(visit(key, codec::decode(value)?)));
            if outcome == Ok(true) { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
        })?;
        outcome.map(drop)
    }
}

/// The durable records together with the changes on their way to the store. Reading a row sees
/// both, so the manager need keep in memory only what is live.
pub struct Records {
    source: Arc<dyn Source>,
    /// For each changed key, the number of the batch with its newest change, and its new value.
    unsaved: FxHashMap<Vec<u8>, (u64, Option<Bytes>)>,
    /// The commits of the next batch that are full.
    full: Vec<Vec<Change>>,
    /// The last commit of the next batch, which is still growing, and its size.
    changes: Vec<Change>,
    bytes: usize,
    /// The next batch's number.
    batch: u64,
}

impl Records {
    pub fn new(source: Arc<dyn Source>) -> Self {
        Self {
            source,
            unsaved: FxHashMap::default(),
            full: Vec::new(),
            changes: Vec::new(),
            bytes: 0,
            batch: 0,
        }
    }

    pub fn durable(&self) -> &dyn Source {
        &*self.source
    }

    pub fn get<K: Key, V>(&self, table: Table<K, V>, key: &K) -> Result<Option<V>>
    where
        V: Serialize + DeserializeOwned,
    {
        match self.unsaved.get(&table.key(key)) {
            Some((_, value)) => value.as_deref().map(codec::decode).transpose(),
            None => table.get(self.durable(), key),
        }
    }

    pub fn put<K: Key, V>(&mut self, table: Table<K, V>, key: &K, value: &V)
    where
        V: Serialize + DeserializeOwned,
    {
        let (key, value) = (table.key(key), Bytes::from(codec::encode(value)));
        self.unsaved.insert(key.clone(), (self.batch, Some(value.clone())));
        self.add(Change::Put(key, value));
    }

    pub fn delete<K: Key, V: Serialize + DeserializeOwned>(&mut self, table: Table<K, V>, key: &K) {
        let key = table.key(key);
        self.unsaved.insert(key.clone(), (self.batch, None));
        self.add(Change::Delete(key));
    }

    /// Deletes the rows whose keys start with `first`. Reads see this only once it is saved.
    pub fn delete_under<A: Key, B: Key, V>(&mut self, table: Table<(A, B), V>, first: &A)
    where
        V: Serialize + DeserializeOwned,
    {
        self.add(Change::DeletePrefix(table.key(first)));
    }

    fn add(&mut self, change: Change) {
        self.bytes += change.size();
        self.changes.push(change);
    }

    /// Says that the changes so far make sense without those to come, so a commit may end here.
    pub fn checkpoint(&mut self) {
        if self.bytes > COMMIT_BYTES / 4 {
            self.full.push(std::mem::take(&mut self.changes));
            self.bytes = 0;
        }
    }

    pub fn has_changes(&self) -> bool {
        !(self.full.is_empty() && self.changes.is_empty())
    }

    /// Returns the commits to make, in order. Call [`Self::saved`] once they are durable, and
    /// before taking more.
    pub fn take_commits(&mut self) -> Vec<Vec<Change>> {
        (self.batch, self.bytes) = (self.batch + 1, 0);
        let mut commits = std::mem::take(&mut self.full);
        commits.extend(Some(std::mem::take(&mut self.changes)).filter(|last| !last.is_empty()));
        commits.iter_mut().for_each(drop_overwritten);
        commits
    }

    pub fn saved(&mut self) {
        self.unsaved.retain(|_, (batch, _)| *batch == self.batch);
        self.unsaved.shrink_to(1024);
    }
}

/// Drops each change to a row that a later change in the same commit replaces. One event may save
/// an application's record several times.
fn drop_overwritten(changes: &mut Vec<Change>) {
    let mut later = FxHashSet::default();
    let mut is_last = Vec::from_iter(changes.iter().rev().map(|change| match change {
        Change::Put(key, _) | Change::Delete(key) => later.insert(key),
        Change::DeletePrefix(_) => true,
    }));
    changes.retain(|_| is_last.pop() == Some(true));
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_commit_writes_each_row_once_and_keeps_its_order() {
        let put = |key: &str, value: &'static str| Change::Put(key.into(), value.into());
        let kept = [put("b", "1"), Change::DeletePrefix("a".into()), put("a", "2")];
        let mut changes = [&[put("a", "1"), Change::Delete("b".into())], &kept[..]].concat();
        drop_overwritten(&mut changes);
        assert_eq!(changes, kept);
    }
}
