//! Writing one blob in parts, with two of them in memory at most.

use creel_model::Result;
use creel_rpc::blob::Incoming;
use futures::TryFutureExt;
use object_store::{MultipartUpload, ObjectStoreExt, PutPayload, path::Path as Key};

use crate::place::Place;

/// A blob up to this size is held in memory, so that its stream can go on to the next.
const HELD_BYTES: u64 = 1 << 20;

/// A blob that has been read off its stream.
pub struct Received<'a> {
    place: &'a Place,
    /// Unless it is stored already.
    held: Option<(Key, PutPayload)>,
}

impl Received<'_> {
    /// Returns once the blob is durable.
    pub async fn store(self) -> Result<()> {
        let Some((key, whole)) = self.held else { return Ok(()) };
        self.place.check_present()?;
        let stored = self.place.objects.put(&key, whole).await;
        stored
            .map(|_| self.place.share(&key))
            .map_err(|error| self.place.failure("write to", error))
    }
}

pub async fn receive<'a>(
    place: &'a Place,
    key: Key,
    size: u64,
    mut incoming: Incoming<'_>,
) -> Result<Received<'a>> {
    if size > place.part_bytes(size) {
        in_parts(place, &key, size, incoming).await?;
    } else {
        let whole = Received { place, held: Some((key, gather(&mut incoming, u64::MAX).await?)) };
        if size <= HELD_BYTES {
            return Ok(whole);
        }
        whole.store().await?;
    }
    Ok(Received { place, held: None })
}

async fn in_parts(place: &Place, key: &Key, size: u64, mut incoming: Incoming<'_>) -> Result<()> {
    let failed = |error| place.failure("write to", error);
    let part_bytes = place.part_bytes(size);
    place.check_present()?;
    let mut draft = Draft(None);
    let parts = draft.0.insert(place.objects.put_multipart(key).await.map_err(failed)?);
    let mut part = gather(&mut incoming, part_bytes).await?;
    while part.content_length() > 0 {
        let writing = parts.put_part(part).map_err(failed);
        ((), part) = tokio::try_join!(writing, gather(&mut incoming, part_bytes))?;
    }
    parts.complete().await.map_err(failed)?;
    draft.0 = None;
    place.share(key);
    Ok(())
}

/// The next `bytes` or so. A part is short only at the end, once the hash has been found right.
async fn gather(incoming: &mut Incoming<'_>, bytes: u64) -> Result<PutPayload> {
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
struct Draft(Option<Box<dyn MultipartUpload>>);

impl Drop for Draft {
    fn drop(&mut self) {
        if let Some(mut parts) = self.0.take()
            && let Ok(runtime) = tokio::runtime::Handle::try_current()
        {
            runtime.spawn(async move { parts.abort().await });
        }
    }
}
