//! The stored results of an embedded cluster, which is new for each run.
//!
//! The daemon answers a runner's calls from a folder, in the manager's place. It moves the results'
//! blobs between that folder and the cluster, so the runner sees no difference.

use std::collections::BTreeSet;
use std::io::Write;
use std::sync::Arc;

use creel_model::wire::blob::{SharedFile, batches};
use creel_model::wire::reuse::{FindResults, SaveResults};
use creel_model::wire::runner::StoreFiles;
use creel_model::{AppId, Blob, Context, Result, StoredResult};
use creel_reuse::{ResultFolder, first_batch, fits};
use creel_rpc::blob::{self, BlobSource, IncomingBlob};
use creel_rpc::shared::{self, OpenBlob};

use crate::{daemon::Daemon, localize};

pub async fn find(
    daemon: &Daemon,
    folder: &ResultFolder,
    FindResults { app, keys, limits }: FindResults,
) -> Result<Vec<Option<StoredResult>>> {
    let mut answers = on_thread(folder, move |folder| {
        let answer = |key| {
            let result = folder.peek(key).filter(|result| fits(result, &limits));
            result.inspect(|result| folder.mark_used(key, result))
        };
        Ok(first_batch(keys.iter().map(answer)))
    })
    .await?;
    let blobs = distinct_blobs(answers.iter().flatten());
    let mut uploaded = BTreeSet::new();
    for some in blobs.chunks(StoreFiles::MAX_FILES).map(<[Blob]>::to_vec) {
        let intact = on_thread(folder, move |folder| {
            let open = |blob| {
                let file = Arc::new(folder.open_verified(blob)?);
                Some((blob, BlobSource::Finished(file, folder.blob_path(blob))))
            };
            Ok(Vec::from_iter(some.into_iter().filter_map(open)))
        })
        .await?;
        if blob::upload(&daemon.managers, Some(app), &intact, &|_| ()).await.is_ok() {
            uploaded.extend(intact.iter().map(|(blob, _)| *blob));
        }
    }
    for answer in &mut answers {
        answer.take_if(|result| !result.all_blobs().all(|blob| uploaded.contains(&blob)));
    }
    Ok(answers)
}

pub async fn save(
    daemon: &Daemon,
    folder: &ResultFolder,
    SaveResults { app, mut results }: SaveResults,
) -> Result<()> {
    results.retain(|(_, result)| result.is_storable());
    // If they do not fit together, each is tried alone, since one may be too large by itself.
    let results = on_thread(folder, move |folder| {
        if folder.reserve(&results).is_err() {
            results.retain(|one| folder.reserve(std::slice::from_ref(one)).is_ok());
        }
        Ok(results)
    })
    .await?;
    let blobs = distinct_blobs(results.iter().map(|(_, result)| result));
    for batch in batches(&blobs, |blob| blob.size) {
        if take_files(daemon, folder, app, batch).await.is_none() {
            download(daemon, folder, app, batch).await?;
        }
    }
    on_thread(folder, move |folder| results.iter().try_for_each(|(key, it)| folder.save(key, it)))
        .await
}

fn distinct_blobs<'a>(results: impl Iterator<Item = &'a StoredResult>) -> Vec<Blob> {
    BTreeSet::from_iter(results.flat_map(StoredResult::all_blobs)).into_iter().collect()
}

/// Links or copies one batch of blobs straight from the blob store's files, if that can be done.
async fn take_files(
    daemon: &Daemon,
    folder: &ResultFolder,
    app: AppId,
    batch: &[Blob],
) -> Option<()> {
    let files = shared::find(&daemon.managers, app, batch.to_vec()).await?;
    let wanted = Vec::from_iter(batch.iter().copied().zip(files));
    let take =
        move |folder: &_| wanted.iter().try_for_each(|(blob, file)| take_file(folder, *blob, file));
    on_thread(folder, take).await.ok()
}

fn take_file(folder: &ResultFolder, blob: Blob, file: &SharedFile) -> Result<()> {
    let source = OpenBlob::open(blob, file)?;
    if source.linkable().is_some_and(|file| folder.link_blob(blob, file).is_ok()) {
        return Ok(());
    }
    let mut draft = folder.draft()?;
    source.copy(|piece| draft.write_all(piece).context(saving))?;
    draft.persist(folder.blob_path(blob)).map(drop).context(saving)
}

async fn download(
    daemon: &Daemon,
    folder: &ResultFolder,
    app: AppId,
    batch: &[Blob],
) -> Result<()> {
    let mut stream = blob::download(&daemon.managers, app, batch.to_vec()).await?;
    for &blob in batch {
        let draft = folder.draft()?;
        let file = draft.as_file().try_clone().context(saving)?;
        localize::save(&mut IncomingBlob::new(&mut stream.reader, blob), file).await?;
        draft.persist(folder.blob_path(blob)).context(saving)?;
    }
    Ok(())
}

fn saving() -> &'static str {
    "save a result's file"
}

async fn on_thread<T: Send + 'static>(
    folder: &ResultFolder,
    work: impl FnOnce(&ResultFolder) -> Result<T> + Send + 'static,
) -> Result<T> {
    let folder = folder.clone();
    tokio::task::spawn_blocking(move || work(&folder)).await.context(|| "use stored results")?
}
