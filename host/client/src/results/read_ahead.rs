//! Gets at a batch of blobs with one call.
//!
//! This only saves time. After any failure the rest are left to be downloaded one by one, which
//! waits out an outage and names the cause.

use creel_model::wire::blob::SharedFile;
use creel_model::{AppId, Blob, Content};
use creel_rpc::Stream;
use creel_rpc::blob::{self, IncomingBlob};
use creel_rpc::shared::{self, OpenBlob};

use crate::client::Client;

pub enum ReadAhead {
    Nothing,
    Stream(Stream),
    /// The blob store is on this machine, and has the blobs in these files.
    Files(std::vec::IntoIter<SharedFile>),
}

impl ReadAhead {
    pub async fn start(client: &Client, app: AppId, batch: Vec<Blob>) -> Self {
        if batch.is_empty() {
            return Self::Nothing;
        }
        match shared::find(client.manager(), app, batch.clone()).await {
            Some(files) => Self::Files(files.into_iter()),
            // A lone blob may be too large to hold in memory.
            None if batch.len() == 1 => Self::Nothing,
            None => blob::download(client.manager(), app, batch)
                .await
                .map_or(Self::Nothing, Self::Stream),
        }
    }

    /// Turns the batch's next blob into inline content if it has come whole, or else opens its file.
    pub async fn take(&mut self, content: Content) -> (Content, Option<OpenBlob>) {
        let Content::Blob(blob) = content else { return (content, None) };
        match self {
            Self::Nothing => {}
            Self::Files(files) => {
                return (content, files.next().and_then(|file| OpenBlob::open(blob, &file).ok()));
            }
            Self::Stream(stream) => {
                match IncomingBlob::new(&mut stream.reader, blob).into_bytes().await {
                    Ok(bytes) => return (Content::Inline(bytes), None),
                    Err(_) => *self = Self::Nothing,
                }
            }
        }
        (content, None)
    }
}
