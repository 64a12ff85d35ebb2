//! Answers the manager's questions: which tasks are running, and what one has printed.

use std::sync::Arc;

use creel_model::wire::runner::CallBack;
use creel_model::wire::user::{LogChunk, LogStart, ReadLog};
use creel_model::{Context, Result, RunningTask, refusal};
use creel_rpc::{Calls, Stream};
use creel_sandbox::stdio::{StdStream, TaskLogs};
use tokio::io::AsyncReadExt;

use crate::daemon::DaemonClient;

pub async fn inspect(daemon: DaemonClient, number: u64, tasks: Vec<RunningTask>) -> Result<()> {
    daemon.open(CallBack(number)).await?.1.writer.reply(tasks).await
}

pub async fn tail(
    daemon: DaemonClient,
    number: u64,
    request: ReadLog,
    logs: Option<Arc<TaskLogs>>,
) -> Result<()> {
    let ((), Stream { mut reader, mut writer }) = daemon.open(CallBack(number)).await?;
    let Some(logs) = logs else {
        writer.refuse(refusal!(NotFound, "it is not running on this node")).await;
        return Ok(());
    };
    let wanted = [(StdStream::Stdout, request.stdout), (StdStream::Stderr, request.stderr)];
    let mut offsets = wanted.map(|(which, offset)| {
        let earliest = request.last.map_or(0, |last| logs.size(which).saturating_sub(last));
        (which, offset.map(|offset| offset.max(earliest)))
    });
    writer.reply(LogStart(offsets.map(|(_, offset)| offset.unwrap_or(0)))).await?;

    loop {
        let (changed, was_over) = (logs.changed(), logs.has_ended() || !request.follow);
        let mut sent = false;
        for (which, offset) in &mut offsets {
            let Some(offset) = offset else { continue };
            let bytes = logs.read(*which, *offset).context(|| "read a task's output")?;
            if !bytes.is_empty() {
                (*offset, sent) = (*offset + bytes.len() as u64, true);
                let chunk =
                    if let StdStream::Stdout = which { LogChunk::Stdout } else { LogChunk::Stderr };
                writer.send(&chunk(bytes)).await?;
            }
        }
        match (sent, was_over) {
            (true, _) => {}
            (false, true) => return Ok(()),
            (false, false) => tokio::select! {
                () = changed => {}
                // The reader sends nothing, so this is the end of its stream.
                _ = reader.read_u8() => return Ok(()),
            },
        }
    }
}
