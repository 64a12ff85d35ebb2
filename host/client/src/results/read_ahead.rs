//! Downloads a batch of small blobs in one call.
//!
//! This only saves time. After any failure the rest are left to be downloaded one by one, which
//! waits out an outage and names the cause.

use creel_model::{AppId, Blob, Content};
use creel_rpc::Stream;
use creel_rpc::blob::{self, IncomingBlob};

use crate::client::Client;

pub struct ReadAhead(Option<Stream>);

impl ReadAhead {
    /// A lone blob is not read ahead, since it may be too large to hold in memory.
    pub async fn start(client: &Client, app: AppId, batch: Vec<Blob>) -> Self {
        match batch.len() {
            0 | 1 => Self(None),
            _ => Self(blob::download(client.manager(), app, batch).await.ok()),
        }
    }

    /// Turns the batch's next blob into inline content, if it has come whole.
    pub async fn take(&mut self, content: Content) -> Content {
        let (Content::Blob(blob), Some(stream)) = (&content, &mut self.0) else { return content };
        match IncomingBlob::new(&mut stream.reader, *blob).into_bytes().await {
            Ok(bytes) => Content::Inline(bytes),
            Err(_) => {
                self.0 = None;
                content
            }
        }
    }
}
