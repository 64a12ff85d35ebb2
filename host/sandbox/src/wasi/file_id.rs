//! The numbers by which a guest tells files apart.

use std::hash::{BuildHasher, Hash, RandomState};
use std::sync::LazyLock;

/// Hashes the host's identity for a file, with a key that is secret to this process. The host's
/// inode numbers would show how many files other tenants make, and they are few enough that a hash
/// with no key could be reversed.
pub fn guest_file_id(host_identity: impl Hash) -> u64 {
    static KEY: LazyLock<RandomState> = LazyLock::new(RandomState::new);
    KEY.hash_one(host_identity)
}
