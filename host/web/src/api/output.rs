//! What applications print and write, streamed at the pace of the reader and never held whole.

use std::{io, thread};

use axum::extract::{Path, Query};
use axum::response::{IntoResponse, Response};
use axum::{body::Body, http::header};
use bytes::Bytes;
use creel_client::{Channel, Client, Observer, Show, Wants};
use creel_model::wire::user::{GetJob, GetStatus};
use creel_model::{AppId, AppStatus, Content, Doing, Result, TaskPath, refusal, refuse};
use futures::{SinkExt, StreamExt, channel::mpsc, executor, stream};
use serde::Deserialize;
use tokio_util::sync::CancellationToken;

use crate::{error::Answer, session::Visitor};

/// Small writes are gathered up to this size.
const CHUNK_BYTES: usize = 64 << 10;
const TAR_BLOCK: u64 = 512;
const BYTES: &str = "application/octet-stream";

/// The writing end of a response's body. A write blocks while the reader is behind.
struct Pipe {
    sender: mpsc::Sender<Result<Bytes>>,
    gathered: Vec<u8>,
}

impl Pipe {
    fn put(&mut self, bytes: &[u8]) -> Result<()> {
        self.gathered.extend_from_slice(bytes);
        if self.gathered.len() >= CHUNK_BYTES { self.flush() } else { Ok(()) }
    }

    fn send(&mut self, piece: Result<Bytes>) -> Result<()> {
        executor::block_on(self.sender.send(piece)).doing(|| "answer")
    }
}

impl Observer for Pipe {
    fn write(&mut self, _: Channel, bytes: &[u8]) -> Result<()> {
        self.put(bytes)
    }

    fn flush(&mut self) -> Result<()> {
        match std::mem::take(&mut self.gathered) {
            bytes if bytes.is_empty() => Ok(()),
            bytes => self.send(Ok(bytes.into())),
        }
    }

    fn status(&mut self, _: &AppStatus) {}
}

/// Answers with what `produce` writes, which has a thread to itself since its writes block. A
/// refusal before the first write is the answer; a later one breaks the connection, so that a
/// part is never taken for the whole.
async fn respond(
    visitor: Visitor,
    kind: &'static str,
    produce: impl AsyncFnOnce(&Client, &mut Pipe) -> Result<()> + Send + 'static,
) -> Answer<Response> {
    let (sender, mut pieces) = mpsc::channel(1);
    let (runtime, hung_up) = (tokio::runtime::Handle::current(), CancellationToken::new());
    let reader = hung_up.clone().drop_guard();
    let work = move || {
        let (visitor, mut pipe) = (visitor, Pipe { sender, gathered: Vec::new() });
        let done =
            runtime.block_on(hung_up.run_until_cancelled(produce(&visitor.client, &mut pipe)));
        if let Err(refusal) = done.unwrap_or(Ok(())).and_then(|()| pipe.flush()) {
            pipe.send(Err(refusal)).ok();
        }
    };
    thread::Builder::new().name("creel-output".into()).spawn(work).doing(|| "start a thread")?;
    let first = pieces.next().await.transpose()?;
    let body = stream::iter(first.map(Ok)).chain(pieces).inspect(move |_| _ = &reader);
    Ok(([(header::CONTENT_TYPE, kind)], Body::from_stream(body)).into_response())
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Extent {
    /// Take what there is so far of an application that has not ended.
    #[serde(default)]
    partial: bool,
}

impl Extent {
    /// Whether to read on until the application has settled.
    async fn follows(&self, client: &Client, app: AppId) -> Result<bool> {
        let ended = client.call(GetStatus(app)).await?.state.has_ended();
        if !ended && !self.partial {
            refuse!(
                Invalid,
                "{app} has not ended\n\
                 help: /api/v1/apps/{app}?wait=10m waits for it, and `partial=true` fetches what \
                 has finished"
            );
        }
        Ok(ended)
    }
}

pub async fn stdout(visitor: Visitor, app: Path<AppId>, extent: Query<Extent>) -> Answer<Response> {
    respond(visitor, BYTES, async move |client, pipe| {
        let follow = extent.follows(client, *app).await?;
        let wants = Wants { follow, stdout: Show::Once, ..Wants::default() };
        client.collect(*app, &client.call(GetJob(*app)).await?, wants, pipe).await.map(drop)
    })
    .await
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct LogOf {
    task: Option<u64>,
    step: Option<String>,
    #[serde(default)]
    follow: bool,
}

pub async fn log(visitor: Visitor, app: Path<AppId>, Query(of): Query<LogOf>) -> Answer<Response> {
    respond(visitor, "text/plain; charset=utf-8", async move |client, pipe| {
        if of.follow {
            // The answer starts now, though the first line may be long in coming.
            client.call(GetStatus(*app)).await?;
            pipe.send(Ok(Bytes::new()))?;
        }
        client.log(*app, (of.step.as_deref(), of.task), of.follow, pipe).await
    })
    .await
}

/// Every output, as a tar archive.
pub async fn archive(
    visitor: Visitor,
    app: Path<AppId>,
    extent: Query<Extent>,
) -> Answer<Response> {
    respond(visitor, "application/x-tar", async move |client, pipe| {
        let follow = extent.follows(client, *app).await?;
        let add = async |path: &TaskPath, content: Option<&Content>| {
            if path.is_root() {
                return Ok(());
            }
            pipe.put(&tar_header(path, content).doing(|| format!("archive {path}"))?)?;
            let Some(content) = content else { return Ok(()) };
            client.download(*app, content, 0, |bytes| pipe.put(bytes)).await?;
            let padding = content.size().next_multiple_of(TAR_BLOCK) - content.size();
            pipe.put(&vec![0; padding as usize])
        };
        client.outputs(*app, follow, add).await?;
        pipe.put(&[0; 2 * TAR_BLOCK as usize])
    })
    .await
}

/// What comes before a file's bytes, or all that there is of a folder.
fn tar_header(path: &TaskPath, content: Option<&Content>) -> io::Result<Vec<u8>> {
    let mut header = tar::Header::new_gnu();
    let (kind, mode) = match content {
        Some(_) => (tar::EntryType::Regular, 0o644),
        None => (tar::EntryType::Directory, 0o755),
    };
    header.set_entry_type(kind);
    header.set_mode(mode);
    header.set_uid(0);
    header.set_gid(0);
    header.set_mtime(creel_os::now().0 / 1000);
    header.set_size(content.map_or(0, Content::size));
    let mut archive = tar::Builder::new(Vec::new());
    archive.append_data(&mut header, path.as_str(), io::empty())?;
    Ok(std::mem::take(archive.get_mut()))
}

pub async fn file(
    visitor: Visitor,
    Path((app, wanted)): Path<(AppId, TaskPath)>,
    extent: Query<Extent>,
) -> Answer<Response> {
    respond(visitor, BYTES, async move |client, pipe| {
        let (follow, mut found) = (extent.follows(client, app).await?, None);
        let note = async |path: &TaskPath, content: Option<&Content>| {
            if *path == wanted {
                found = content.cloned();
            }
            Ok(())
        };
        client.outputs(app, follow, note).await?;
        let content = found.ok_or_else(|| {
            refusal!(
                NotFound,
                "{app} has no output file {wanted}\nhelp: /api/v1/apps/{app}/outputs has them all"
            )
        })?;
        client.download(app, &content, 0, |bytes| pipe.put(bytes)).await
    })
    .await
}
