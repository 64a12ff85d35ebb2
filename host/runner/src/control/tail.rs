//! Serves the output of a running task.

use std::sync::Arc;

use creel_model::wire::runner::TailAnswer;
use creel_model::wire::user::{LogChunk, ReadLog, Running};
use creel_model::{Context, Result, refusal};
use creel_rpc::{Calls, Stream};
use creel_sandbox::stdio::{StdStream, TaskLogs};
use tokio::io::AsyncReadExt;

use crate::daemon::DaemonClient;

pub async fn answer(
    daemon: DaemonClient,
    number: u64,
    request: ReadLog,
    task: Option<(Running, Arc<TaskLogs>)>,
) -> Result<()> {
    let ((), Stream { mut reader, mut writer }) = daemon.open(TailAnswer(number)).await?;
    let Some((running, logs)) = task else {
        writer.refuse(refusal!(NotFound, "it is not running on this node")).await;
        return Ok(());
    };
    writer.reply(running).await?;

    let mut offsets = [(StdStream::Stdout, request.stdout), (StdStream::Stderr, request.stderr)];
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
