//! A map's kept output as part of its stored result.

use std::{fs, fs::File, io, path::Path};

use creel_model::wire::{runner::WORK, shuffle::kept_path};
use creel_model::{Content, Context, KeptId, Result, Visibility};
use tempfile::TempPath;

use crate::upload::{DeferredUploads, Uploader};
use crate::{daemon::AppClient, shuffle};

/// Uploads an output that this node keeps.
pub async fn store(app: &AppClient, id: KeptId, size: u64) -> Result<Content> {
    let file = File::open(kept_path(app.id, id)).context(|| "open a kept output")?;
    let mut uploader = Uploader::new(app);
    let content = uploader.file(file, size).await?;
    uploader.finish(&mut DeferredUploads::default()).await.map(|()| content)
}

/// Has this node keep a stored output, which once had the id `old`. Returns its new id and its size.
pub async fn restore(app: &AppClient, content: &Content, old: KeptId) -> Option<(KeptId, u64)> {
    let name = format!("{:032x}", fastrand::u128(..));
    let path = TempPath::try_from_path(Path::new(WORK).join(name)).ok()?;
    match content {
        Content::Inline(bytes) => fs::write(&path, bytes).ok()?,
        Content::Blob(blob) => {
            let link = |cached: &Path| -> io::Result<()> { fs::hard_link(cached, &path) };
            app.with_cached_blob(*blob, Visibility::Application, link).await.ok()?;
        }
    }
    shuffle::keep_file(app, &path, old, content.size()).await.ok()
}
