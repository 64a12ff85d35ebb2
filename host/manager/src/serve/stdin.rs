//! The two calls that wait on standard input: the client's for a read, and the node's for bytes.

use creel_model::{AppId, Result};
use creel_rpc::Stream;
use serde::Serialize;

use super::RequestContext;

impl RequestContext<'_> {
    pub async fn await_stdin_read(&self, app: AppId, stream: &mut Stream) -> Result<()> {
        self.reply_when(app, stream, || {
            self.as_user_unsaved(move |c, user| c.has_read_stdin(user, app))
        })
        .await
    }

    pub async fn read_stdin(&self, app: AppId, stream: &mut Stream) -> Result<()> {
        let look = || std::future::ready(self.as_node(|c, node| c.read_stdin(node, app)));
        self.reply_when(app, stream, look).await
    }

    /// Calls `look` at each change in `app`, and replies with the first thing that it finds, once
    /// that is durable.
    async fn reply_when<T: Serialize, F: Future<Output = Result<Option<T>>>>(
        &self,
        app: AppId,
        stream: &mut Stream,
        look: impl Fn() -> F,
    ) -> Result<()> {
        self.check_viewer(app).await?;
        let mut changes = self.active.watch(app).await?;
        loop {
            if let Some(found) = look().await? {
                self.active.saved().await?;
                return stream.writer.reply(found).await;
            }
            tokio::select! {
                Ok(()) = changes.changed() => {}
                // The caller sends nothing more, so this is the end of its stream.
                _ = stream.reader.next::<()>() => return Ok(()),
            }
        }
    }
}
