//! A task's standard input, which is opened before the task starts, or else fetched from its user
//! at the task's first read.

use std::sync::OnceLock;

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

/// Runs beside the program, and returns only if the input that the program wants cannot be had. What
/// the program is given is put in `supplied`.
pub async fn supply(
    app: &AppClient,
    stdin: Option<&OnDemandStdin>,
    supplied: &OnceLock<Content>,
) -> Refusal {
    if let Some(stdin) = stdin {
        stdin.wanted().await;
        let fetched = async {
            let content = fetch(app).await?;
            stdin.supply(open(app, &content).await?);
            Ok(content)
        };
        match Box::pin(fetched).await {
            Ok(content) => _ = supplied.set(content),
            Err(refusal) => return refusal,
        }
    }
    std::future::pending().await
}

/// Asks the user's side for the input, and waits for all of it.
pub async fn fetch(app: &AppClient) -> Result<Content> {
    let manager = app.daemon.manager();
    retry_transient(|| manager.call(ReadStdin(app.id))).await
}
