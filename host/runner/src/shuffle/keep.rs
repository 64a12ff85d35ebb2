//! Turns a sorted run into a kept output.

use std::{fs, io, path::Path};

use creel_model::wire::shuffle::{KEPT, Kept, kept_path};
use creel_model::{CacheMode, KEPT_SERIAL_BITS, KeptId};
use creel_shuffle::Run;
use tempfile::TempPath;

use super::ShuffleResult;
use crate::daemon::AppClient;

/// Hands a sorter's run over to the node. Returns its id there, and its size.
pub async fn keep(app: &AppClient, run: &Run, cache: CacheMode) -> ShuffleResult<(KeptId, u64)> {
    let scratch = run.scratch().expect("a sorter writes a scratch file");
    let checksum = match cache {
        CacheMode::Off => run.checksum()?,
        CacheMode::Reuse | CacheMode::Replace => hash_every_byte(run, scratch.size()).await?,
    };
    keep_file(app, scratch.path(), checksum << KEPT_SERIAL_BITS, scratch.size()).await
}

/// [`Run::checksum`] rests on a CRC of each partition, which is too weak to stand for the lines in a
/// reduce's key. The file's index is hashed with the lines, so this covers their partitioning too.
async fn hash_every_byte(run: &Run, size: u64) -> ShuffleResult<u64> {
    let mut hasher = blake3::Hasher::new();
    let mut buffer = vec![0; super::CHUNK];
    for offset in (0..size).step_by(super::CHUNK) {
        let chunk = &mut buffer[..super::CHUNK.min((size - offset) as usize)];
        run.read_at(chunk, offset)?;
        hasher.update(chunk);
        creel_sandbox::yield_if_due().await;
    }
    let hash = hasher.finalize();
    Ok(u64::from_le_bytes(std::array::from_fn(|at| hash.as_bytes()[at])))
}

/// Hands the node a link to a run's file, under an id whose high bits are those of `checksum`.
pub async fn keep_file(
    app: &AppClient,
    file: &Path,
    checksum: u64,
    size: u64,
) -> ShuffleResult<(KeptId, u64)> {
    let checksum = checksum >> KEPT_SERIAL_BITS << KEPT_SERIAL_BITS;
    fs::create_dir_all(KEPT)?;
    // Maps with the same output have the same checksum, so a serial number may be taken.
    let id = loop {
        let id = checksum | fastrand::u64(..1 << KEPT_SERIAL_BITS);
        match fs::hard_link(file, kept_path(app.id, id)) {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {}
            linked => break linked.map(|()| id)?,
        }
    };
    // Until the daemon has taken the file over, it is removed if the task is dropped.
    let path = TempPath::try_from_path(kept_path(app.id, id))?;
    app.daemon.ask(Kept { app: app.id, id, size }).await?;
    path.keep().map_err(io::Error::from)?;
    Ok((id, size))
}
