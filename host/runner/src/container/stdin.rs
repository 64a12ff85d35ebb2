//! A task's standard input, which is opened before the task starts, or else fetched from its user
//! at the task's first read.

use creel_model::wire::user::ReadStdin;
use creel_model::{Content, Refusal, Result, Visibility};
use creel_rpc::Calls;
use creel_sandbox::stdio::{InputReader, OnDemandStdin};

use crate::daemon::{AppClient, retry_transient};

pub async fn open(app: &AppClient, content: &Content) -> Result<InputReader> {
    Ok(match content {
        Content::Inline(bytes) => InputReader::of_bytes(bytes.clone()),
        Content::Blob(blob) => {
            InputReader::of_file(Box::pin(app.open_blob(*blob, Visibility::Application)).await?)
        }
    })
}

/// Runs beside the program, and returns only if the input that the program wants cannot be had.
pub async fn supply(app: &AppClient, stdin: Option<OnDemandStdin>) -> Refusal {
    if let Some(stdin) = stdin {
        stdin.wanted().await;
        match Box::pin(fetch(app)).await {
            Ok(reader) => stdin.supply(reader),
            Err(refusal) => return refusal,
        }
    }
    std::future::pending().await
}

async fn fetch(app: &AppClient) -> Result<InputReader> {
    let manager = app.daemon.manager();
    let content = retry_transient(|| manager.call(ReadStdin(app.id))).await?;
    open(app, &content).await
}
