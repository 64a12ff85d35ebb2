//! Moving blobs to and from the manager.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::{AppId, Blob, bounds, token::Secret};

/// Offers blobs. The reply lists, by position, those that their owner has not stored yet. The
/// caller then writes those blobs' bytes one after another, unframed, and reads a second
/// `Result<(), Refusal>`, which comes once all are durable.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Upload {
    /// The application whose outputs a node is uploading, or `None` for a user's own files.
    pub app: Option<AppId>,
    pub blobs: Vec<Blob>,
}

/// After the reply come the blobs' bytes, one after another and unframed. A failure after the reply
/// only cuts the stream short, so a caller who needs its cause asks for that blob alone.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Download {
    /// The application on whose authority they are read.
    pub app: AppId,
    /// One of [`batches`].
    pub blobs: Vec<Blob>,
}

/// Like a [`Download`] of one blob, without the bytes before `offset`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ResumeDownload {
    pub app: AppId,
    pub blob: Blob,
    pub offset: u64,
}

/// Succeeds if the application may read these blobs, of which there are at most
/// [`bounds::AUTHORIZED_BLOBS`]. A node asks before it uses cached copies, and a runner before it
/// reuses a result that was made from them.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Authorize {
    pub app: AppId,
    pub blobs: Vec<Blob>,
}

/// Divides blobs, in order, into the batches in which they are stored and downloaded. A batch is
/// either one blob of any size, or several within [`bounds::BATCH_BLOBS`] and
/// [`bounds::BATCH_BYTES`].
pub fn batches<T>(mut items: &[T], size: impl Fn(&T) -> u64) -> impl Iterator<Item = &[T]> {
    std::iter::from_fn(move || {
        let mut bytes = 0_u64;
        let fits = |item: &&T| {
            bytes = bytes.saturating_add(size(item));
            bytes <= bounds::BATCH_BYTES
        };
        let count = items.iter().take(bounds::BATCH_BLOBS).take_while(fits).count();
        items.split_off(..count.max(1))
    })
}

/// Asks for a Unix socket on which a caller on the manager's own machine can move blobs, with none
/// of QUIC's cost. Streams on it have the authority of this connection, and end with it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct OpenLocal {
    /// The caller's process. The socket serves no other.
    pub pid: i32,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LocalSocket {
    /// Its name in Linux's abstract namespace.
    pub name: String,
    /// The manager's process and user, which the caller must find at the other end.
    pub pid: i32,
    pub uid: u32,
    /// The first frame on each stream.
    pub secret: Secret,
    /// A file that holds another secret. A stream that opens with that one may carry [`UploadFiles`]
    /// and [`FindFiles`], since whoever can read it can read all of the manager's files.
    pub file_secret: Option<PathBuf>,
}

/// Where a blob's bytes are, among the files that a manager and its caller can both open.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SharedFile {
    pub path: PathBuf,
    pub offset: u64,
    /// The device and inode that the path must lead to, if someone else could change where it leads.
    pub inode: Option<(u64, u64)>,
    /// The file holds only the blob and will never change, so a link may stand in for a copy.
    pub may_link: bool,
}

/// Like [`Upload`], but the caller writes a [`SharedFile`] frame in place of each blob's bytes.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct UploadFiles(pub Upload);

/// Like [`Download`], but the reply says where each blob is. A pack may be replaced at any moment,
/// so a caller who finds other bytes there downloads the blob.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct FindFiles(pub Download);

#[cfg(test)]
mod tests {
    use super::*;
    use crate::bounds::{BATCH_BLOBS, BATCH_BYTES};

    fn lengths(sizes: &[u64]) -> Vec<usize> {
        batches(sizes, |size| *size).map(<[u64]>::len).collect()
    }

    #[test]
    fn a_batch_ends_at_either_limit_and_a_large_blob_stands_alone() {
        let half = BATCH_BYTES / 2;
        assert_eq!(lengths(&[half, half, 1, u64::MAX, 1, 1]), [2, 1, 1, 2]);
        assert_eq!(lengths(&[1; BATCH_BLOBS + 1]), [BATCH_BLOBS, 1]);
        assert!(lengths(&[]).is_empty());
    }
}
