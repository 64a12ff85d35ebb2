//! Empties a task's standard output: into its log, a sample, or a kept output.

use std::{fs, io};

use creel_model::wire::shuffle::{KEPT, Kept, kept_path};
use creel_model::{KEPT_SERIAL_BITS, Keep, KeptId};
use creel_sandbox::stdio::{GuestPipe, StdStream, TaskLogs};
use creel_shuffle::{Partitioner, Run, Sampler, SortBudget, Sorter};
use tempfile::TempPath;

use super::ShuffleResult;
use crate::daemon::AppClient;

pub async fn print(pipe: &GuestPipe, logs: &TaskLogs) -> ShuffleResult {
    while let Some(bytes) = pipe.receive().await {
        logs.write(StdStream::Stdout, &bytes)?;
    }
    Ok(())
}

pub async fn sample(pipe: &GuestPipe, keys: u32, logs: &TaskLogs) -> ShuffleResult {
    let mut sampler = Sampler::new(keys as usize);
    while let Some(bytes) = pipe.receive().await {
        sampler.push(&bytes);
    }
    Ok(logs.write(StdStream::Stdout, &sampler.finish())?)
}

pub fn partitioner(keep: &Keep) -> Partitioner {
    match &keep.boundaries {
        Some(boundaries) => Partitioner::by_range(keep.partitions, boundaries),
        None => Partitioner::by_hash(keep.partitions),
    }
}

pub async fn sort(
    pipe: &GuestPipe,
    partitioner: Partitioner,
    room: SortBudget,
) -> ShuffleResult<Run> {
    let mut sorter = Sorter::new(room, partitioner);
    while let Some(bytes) = pipe.receive().await {
        sorter.push(&bytes).await?;
    }
    Ok(sorter.finish().await?)
}

/// Hands a sorter's run over to the node. Returns its id there, and its size.
pub async fn keep(app: &AppClient, run: &Run) -> ShuffleResult<(KeptId, u64)> {
    let scratch = run.scratch().expect("a sorter writes a scratch file");
    let (checksum, size) = (run.checksum()? << KEPT_SERIAL_BITS, scratch.size());
    fs::create_dir_all(KEPT)?;
    // Maps with the same output have the same checksum, so a serial number may be taken.
    let id = loop {
        let id = checksum | fastrand::u64(..1 << KEPT_SERIAL_BITS);
        match fs::hard_link(scratch.path(), kept_path(app.id, id)) {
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
