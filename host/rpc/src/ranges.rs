//! Checking a large blob one range at a time.
//!
//! BLAKE3 hashes its input as a binary tree, in which each aligned range of [`RANGE_BYTES`] is a
//! subtree. A range's hash here is that subtree's chaining value. The hashes of all the ranges
//! therefore combine into the blob's own hash, and no byte is hashed twice.

use blake3::hazmat::{self, ChainingValue, HasherExt, Mode};
use creel_model::{Blob, Hash, Result};

use crate::blob::mismatch;

/// The size of every range but a blob's last. It must be a power of two.
pub const RANGE_BYTES: u64 = 1 << 20;

/// The length of the range of `blob` that starts at `offset`.
pub fn length(blob: Blob, offset: u64) -> usize {
    RANGE_BYTES.min(blob.size - offset) as usize
}

/// Hashes the range with this index, which must not be empty or longer than [`RANGE_BYTES`].
pub fn hash(index: usize, bytes: &[u8]) -> Hash {
    let offset = index as u64 * RANGE_BYTES;
    Hash(blake3::Hasher::new().set_input_offset(offset).update(bytes).finalize_non_root())
}

/// Fails unless `hashes` are those of all the ranges of `blob`, which must have several.
pub fn check(blob: Blob, hashes: &[Hash]) -> Result<()> {
    match children(hashes) {
        Some([left, right])
            if hazmat::merge_subtrees_root(&left, &right, Mode::Hash) == blob.hash.0 =>
        {
            Ok(())
        }
        _ => Err(mismatch(blob)),
    }
}

/// The two subtrees below the node that covers `hashes`, or `None` for a leaf. The left one has the
/// largest power of two of ranges that leaves some for the right one.
fn children(hashes: &[Hash]) -> Option<[ChainingValue; 2]> {
    let subtree = |hashes: &[Hash]| match children(hashes) {
        Some([left, right]) => hazmat::merge_subtrees_non_root(&left, &right, Mode::Hash),
        None => hashes[0].0,
    };
    let (left, right) = hashes.split_at(hashes.len().next_power_of_two() / 2);
    (!left.is_empty()).then(|| [subtree(left), subtree(right)])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_hashes_of_a_blobs_ranges_combine_into_its_own_and_no_others_do() {
        let range = RANGE_BYTES as usize;
        for size in [range + 1, 2 * range, 3 * range, 4 * range + 1024, 7 * range - 1] {
            let bytes = vec![7; size];
            let ranges = bytes.chunks(range).enumerate();
            let mut hashes = Vec::from_iter(ranges.map(|(index, bytes)| hash(index, bytes)));
            let blob = Blob::of(&bytes);
            assert_eq!(check(blob, &hashes), Ok(()));
            assert!(check(blob, &hashes[..hashes.len() - 1]).is_err());
            hashes.swap(0, 1);
            assert!(check(blob, &hashes).is_err());
        }
        assert!(check(Blob::of(b""), &[]).is_err());
    }
}
