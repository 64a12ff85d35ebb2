//! A task's standard input: opened before it starts, or fetched from its user at its first read.

use creel_model::wire::user::ReadStdin;
use creel_model::{Content, Refusal, Result, Visibility};
use creel_rpc::Calls;

use super::Worker;
use crate::daemon::persist;
use crate::guest::{OnDemand, Reader};

impl Worker {
    pub(super) async fn open_stdin(&self, content: &Content) -> Result<Reader> {
        Ok(match content {
            Content::Inline(bytes) => Reader::of_bytes(bytes.clone()),
            Content::Blob(blob) => {
                Reader::of_file(Box::pin(self.app.open(*blob, Visibility::Application)).await?)
            }
        })
    }

    /// Runs beside the program, and returns only if the input that it wants cannot be had.
    pub(super) async fn supply_stdin(&self, stdin: Option<OnDemand>) -> Refusal {
        if let Some(stdin) = stdin {
            stdin.wanted().await;
            match Box::pin(self.fetch_stdin()).await {
                Ok(reader) => stdin.supply(reader),
                Err(refusal) => return refusal,
            }
        }
        std::future::pending().await
    }

    async fn fetch_stdin(&self) -> Result<Reader> {
        let manager = self.app.daemon.manager();
        let content = persist(|| manager.call(ReadStdin(self.app.id))).await?;
        self.open_stdin(&content).await
    }
}
