//! What each user has stored, and how much more fits.
//!
//! `accounts` sums each user's bytes. The `catalog` is the stored list of blobs and of the
//! applications that name them. The `blob_index` holds, in memory, what is being uploaded or
//! deleted. `disks` knows the room that is left, and whether the blob store answers. `results`
//! are the successes that are stored for reuse.
//!
//! All of these know a blob by its [`BlobKey`] and its size. The catalog also notes which pack holds it.

pub mod accounts;
mod blob_index;
pub mod catalog;
mod disks;
pub mod results;

use creel_model::{Hash, UserName};

pub use self::blob_index::{BlobIndex, HoldId};
pub use self::catalog::{blob_cost, unnamed_blobs};
pub use self::disks::{DiskSpace, Disks};

/// A blob's owner and hash. Two users who store the same bytes have two blobs.
pub type BlobKey = (UserName, Hash);

/// What the manager knows of a blob that a caller offers to upload.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum BlobState {
    Recorded {
        pack: Option<Hash>,
    },
    Missing,
    /// The caller must ask again when the deletion is over.
    BeingDeleted,
}
