//! The hash of a large map with a few entries changed, at a cost that follows the few.
//!
//! A template's files, variables and outputs are one map, to which each task adds its own. Entries
//! fall into 256 buckets by the first byte of their name's hash, and the map's hash is that of its
//! buckets' hashes. So the hash depends only on what the map ends up holding.
//!
//! For example, a template has 100,000 files, which is about 390 in each bucket. A task that adds
//! `in/7.txt` touches the buckets of `in` and `in/7.txt`. It hashes those two again, and takes the
//! other 254 hashes from the template.

use std::collections::BTreeMap;

use creel_model::Hash;

/// Values by the hash of their names. A name with no value, such as a folder's, has `None`.
pub type Entries = BTreeMap<Hash, Option<Hash>>;

pub struct HashedMap {
    entries: Entries,
    buckets: Box<[[u8; 32]; 256]>,
}

impl Default for HashedMap {
    fn default() -> Self {
        Self { entries: Entries::new(), buckets: Box::new([[0; 32]; 256]) }
    }
}

impl HashedMap {
    pub fn new(entries: Entries) -> Self {
        let buckets = Box::new(Self::default().buckets_with(&entries));
        Self { entries, buckets }
    }

    pub fn get(&self, name: &Hash) -> Option<&Option<Hash>> {
        self.entries.get(name)
    }

    /// The hash that this map would have with `changes` put into it.
    pub fn hash_with(&self, changes: &Entries) -> Hash {
        Hash::of(self.buckets_with(changes).as_flattened())
    }

    fn buckets_with(&self, changes: &Entries) -> [[u8; 32]; 256] {
        let mut buckets = *self.buckets;
        let mut touched = Vec::from_iter(changes.keys().map(|name| name.0[0]));
        touched.dedup();
        for bucket in touched {
            let mut merged = BTreeMap::from_iter(in_bucket(&self.entries, bucket));
            merged.extend(in_bucket(changes, bucket));
            let mut bytes = Vec::with_capacity(64 * merged.len());
            for (name, value) in merged {
                bytes.extend(name.0);
                bytes.extend(value.map_or([0; 32], |value| value.0));
            }
            buckets[usize::from(bucket)] = Hash::of(&bytes).0;
        }
        buckets
    }
}

fn in_bucket(entries: &Entries, bucket: u8) -> impl Iterator<Item = (&Hash, &Option<Hash>)> {
    let mut lowest = Hash([0; 32]);
    lowest.0[0] = bucket;
    entries.range(lowest..).take_while(move |(name, _)| name.0[0] == bucket)
}
