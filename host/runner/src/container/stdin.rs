//! A task's standard input: opened before it starts, or fetched from its user at its first read.

use creel_model::wire::user::ReadStdin;
use creel_model::{Content, Refusal, Result, Visibility};
use creel_rpc::Calls;
use creel_sandbox::stdio::{InputReader, OnDemandStdin};

use super::Worker;
use crate::daemon::retry_transient;

impl Worker {
    pub(super) async fn open_stdin(&self, content: &Content) -> Result<InputReader> {
        Ok(match content {
            Content::Inline(bytes) => InputReader::of_bytes(bytes.clone()),
            Content::Blob(blob) => InputReader::of_file(
                Box::pin(self.app.client.open_blob(*blob, Visibility::Application)).await?,
            ),
        })
    }

    /// Runs beside the program, and returns only if the input that it wants cannot be had.
    pub(super) async fn supply_stdin(&self, stdin: Option<OnDemandStdin>) -> Refusal {
        if let Some(stdin) = stdin {
            stdin.wanted().await;
            match Box::pin(self.fetch_stdin()).await {
                Ok(reader) => stdin.supply(reader),
                Err(refusal) => return refusal,
            }
        }
        std::future::pending().await
    }

    async fn fetch_stdin(&self) -> Result<InputReader> {
        let manager = self.app.client.daemon.manager();
        let content = retry_transient(|| manager.call(ReadStdin(self.app.client.id))).await?;
        self.open_stdin(&content).await
    }
}
