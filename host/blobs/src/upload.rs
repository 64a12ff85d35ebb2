//! Takes one batch of blobs off a stream and writes it as one object: a pack, or a lone blob.

use std::sync::Arc;

use bytes::Bytes;
use creel_model::{Blob, Result};
use creel_rpc::Reader;
use creel_rpc::blob::{IncomingBlob, RoomCheck};
use futures::{FutureExt, TryFutureExt, future::BoxFuture};
use object_store::{MultipartUpload, ObjectStoreExt, path::Path as Key};

use crate::{backend::Backend, folder::Folder, pack};

/// What is left to do once a batch has been read off its stream. It completes when the batch is
/// durable, and the stream can go on to the next batch meanwhile.
pub type Commit<'a> = BoxFuture<'a, Result<()>>;

pub async fn receive_pack<'a>(
    backend: &'a Backend,
    key: Key,
    blobs: &[Blob],
    reader: &mut Reader,
    check_room: &RoomCheck<'_>,
) -> Result<Commit<'a>> {
    check_room(blobs.iter().map(|blob| blob.size).sum())?;
    let mut chunks = Vec::new();
    for blob in blobs {
        chunks.extend(next_part(&mut IncomingBlob::new(reader, *blob), u64::MAX).await?);
    }
    let whole = pack::encode(blobs, chunks);
    Ok(async move { backend.put(&key, whole).await }.boxed())
}

/// A large blob is written as it comes, with two parts of it in memory at most.
pub async fn receive_one<'a>(
    backend: &'a Backend,
    key: Key,
    size: u64,
    mut incoming: IncomingBlob<'_>,
) -> Result<Commit<'a>> {
    let part_bytes = backend.part_bytes(size);
    if size <= part_bytes {
        let whole = next_part(&mut incoming, u64::MAX).await?.into_iter().collect();
        return Ok(async move { backend.put(&key, whole).await }.boxed());
    }
    match backend.folder.clone() {
        Some(folder) => receive_into_folder(backend, folder, key, part_bytes, incoming).await,
        None => receive_into_s3(backend, key, part_bytes, incoming).await,
    }
}

async fn receive_into_folder<'a>(
    backend: &'a Backend,
    folder: Arc<Folder>,
    key: Key,
    part_bytes: u64,
    mut incoming: IncomingBlob<'_>,
) -> Result<Commit<'a>> {
    let named = key.clone();
    let mut draft = backend.write_on_thread(move || folder.draft(&named)).await?;
    let mut part = next_part(&mut incoming, part_bytes).await?;
    while !part.is_empty() {
        let writing = backend.write_on_thread(move || {
            part.iter().try_for_each(|piece| draft.write(piece)).map(|()| draft)
        });
        (draft, part) = tokio::try_join!(writing, next_part(&mut incoming, part_bytes))?;
    }
    let committed = backend.write_on_thread(move || draft.commit());
    Ok(committed.map_ok(move |()| backend.share(&key)).boxed())
}

async fn receive_into_s3<'a>(
    backend: &'a Backend,
    key: Key,
    part_bytes: u64,
    mut incoming: IncomingBlob<'_>,
) -> Result<Commit<'a>> {
    let failed = |error| backend.failure("write to", error);
    let mut upload = MultipartGuard(None);
    let parts = upload.0.insert(backend.objects.put_multipart(&key).await.map_err(failed)?);
    let mut part = next_part(&mut incoming, part_bytes).await?;
    while !part.is_empty() {
        let writing = parts.put_part(part.into_iter().collect()).map_err(failed);
        ((), part) = tokio::try_join!(writing, next_part(&mut incoming, part_bytes))?;
    }
    Ok(upload.complete().map_err(failed).boxed())
}

/// The next `bytes` or so. A part is short only at the end, once the hash has been found right.
async fn next_part(incoming: &mut IncomingBlob<'_>, bytes: u64) -> Result<Vec<Bytes>> {
    let (mut chunks, mut gathered) = (Vec::new(), 0);
    while gathered < bytes
        && let Some(chunk) = incoming.next().await?
    {
        gathered += chunk.len() as u64;
        chunks.push(chunk);
    }
    Ok(chunks)
}

/// An upload whose parts are discarded if it is dropped, by an error or by cancellation.
struct MultipartGuard(Option<Box<dyn MultipartUpload>>);

impl MultipartGuard {
    async fn complete(mut self) -> object_store::Result<()> {
        if let Some(parts) = &mut self.0 {
            parts.complete().await?;
        }
        self.0 = None;
        Ok(())
    }
}

impl Drop for MultipartGuard {
    fn drop(&mut self) {
        if let Some(mut parts) = self.0.take()
            && let Ok(runtime) = tokio::runtime::Handle::try_current()
        {
            runtime.spawn(async move { parts.abort().await });
        }
    }
}
