//! Writing one blob in parts, with two of them in memory at most.

use creel_model::Result;
use creel_rpc::blob::IncomingBlob;
use futures::TryFutureExt;
use object_store::{MultipartUpload, ObjectStoreExt, PutPayload, path::Path as Key};

use crate::backend::Backend;

/// A blob up to this size is held in memory, so that its stream can go on to the next.
const IN_MEMORY_BYTES: u64 = 1 << 20;

/// A blob that has been read off its stream.
pub struct Received<'a> {
    backend: &'a Backend,
    /// The bytes that are still to be written, or `None` for a large blob, which was written as it
    /// came.
    held: Option<(Key, PutPayload)>,
}

impl Received<'_> {
    /// Returns once the blob is durable.
    pub async fn store(self) -> Result<()> {
        let Some((key, whole)) = self.held else { return Ok(()) };
        self.backend.check_present()?;
        let stored = self.backend.objects.put(&key, whole).await;
        stored
            .map(|_| self.backend.share(&key))
            .map_err(|error| self.backend.failure("write to", error))
    }
}

pub async fn receive<'a>(
    backend: &'a Backend,
    key: Key,
    size: u64,
    mut incoming: IncomingBlob<'_>,
) -> Result<Received<'a>> {
    if size > backend.part_bytes(size) {
        in_parts(backend, &key, size, incoming).await?;
    } else {
        let whole =
            Received { backend, held: Some((key, next_part(&mut incoming, u64::MAX).await?)) };
        if size <= IN_MEMORY_BYTES {
            return Ok(whole);
        }
        whole.store().await?;
    }
    Ok(Received { backend, held: None })
}

async fn in_parts(
    backend: &Backend,
    key: &Key,
    size: u64,
    mut incoming: IncomingBlob<'_>,
) -> Result<()> {
    let failed = |error| backend.failure("write to", error);
    let part_bytes = backend.part_bytes(size);
    backend.check_present()?;
    let mut draft = MultipartGuard(None);
    let parts = draft.0.insert(backend.objects.put_multipart(key).await.map_err(failed)?);
    let mut part = next_part(&mut incoming, part_bytes).await?;
    while part.content_length() > 0 {
        let writing = parts.put_part(part).map_err(failed);
        ((), part) = tokio::try_join!(writing, next_part(&mut incoming, part_bytes))?;
    }
    parts.complete().await.map_err(failed)?;
    draft.0 = None;
    backend.share(key);
    Ok(())
}

/// The next `bytes` or so. A part is short only at the end, once the hash has been found right.
async fn next_part(incoming: &mut IncomingBlob<'_>, bytes: u64) -> Result<PutPayload> {
    let (mut chunks, mut gathered) = (Vec::new(), 0);
    while gathered < bytes
        && let Some(chunk) = incoming.next().await?
    {
        gathered += chunk.len() as u64;
        chunks.push(chunk);
    }
    Ok(chunks.into_iter().collect())
}

/// An upload whose parts are discarded if it is dropped, by an error or by cancellation.
struct MultipartGuard(Option<Box<dyn MultipartUpload>>);

impl Drop for MultipartGuard {
    fn drop(&mut self) {
        if let Some(mut parts) = self.0.take()
            && let Ok(runtime) = tokio::runtime::Handle::try_current()
        {
            runtime.spawn(async move { parts.abort().await });
        }
    }
}
