//! What applications print and write, streamed at the pace of the reader and never held whole.

use std::{io, thread};

use axum::extract::{Path, Query};
use axum::response::{IntoResponse, Response};
use axum::{body::Body, http::header};
use bytes::Bytes;
use creel_api::{FileListJson, LogExcerptJson};
use creel_client::{Client, CollectOptions, Observer, ReportFormat, Show, StdStream};
use creel_model::wire::user::{GetJob, GetStatus};
use creel_model::{AppId, AppStatus, Content, Context, Result, TaskPath, refusal, refuse};
use futures::{SinkExt, StreamExt, channel::mpsc, executor, stream};
use serde::Deserialize;
use tokio_util::sync::CancellationToken;
use utoipa::IntoParams;

use crate::{advice::Rest, caller::HttpCaller, error::HttpResult};

/// Small writes are gathered up to this size.
const CHUNK_BYTES: usize = 64 << 10;
const MAX_LISTED_FILES: usize = 10_000;
const TAR_BLOCK: u64 = 512;
const OCTET_STREAM: &str = "application/octet-stream";

/// The writing end of a response's body. A write blocks while the reader is behind.
struct BodyWriter {
    sender: mpsc::Sender<Result<Bytes>>,
    gathered: Vec<u8>,
}

impl BodyWriter {
    fn put(&mut self, bytes: &[u8]) -> Result<()> {
        self.gathered.extend_from_slice(bytes);
        if self.gathered.len() >= CHUNK_BYTES { self.flush() } else { Ok(()) }
    }

    fn send(&mut self, piece: Result<Bytes>) -> Result<()> {
        executor::block_on(self.sender.send(piece)).context(|| "answer")
    }
}

impl Observer for BodyWriter {
    fn write(&mut self, _: StdStream, bytes: &[u8]) -> Result<()> {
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
async fn stream_response(
    caller: HttpCaller,
    content_type: &'static str,
    produce: impl AsyncFnOnce(&Client, &mut BodyWriter) -> Result<()> + Send + 'static,
) -> HttpResult<Response> {
    let (sender, mut pieces) = mpsc::channel(1);
    let runtime = tokio::runtime::Handle::current();
    let hung_up = CancellationToken::new();
    // The body owns this guard, so the work stops when the reader hangs up.
    let reader = hung_up.clone().drop_guard();
    let work = move || {
        // The thread owns the whole caller, so that the request counts until the work ends.
        let caller = caller;
        let mut writer = BodyWriter { sender, gathered: Vec::new() };
        let done =
            runtime.block_on(hung_up.run_until_cancelled(produce(&caller.client, &mut writer)));
        if let Err(refusal) = done.unwrap_or(Ok(())).and_then(|()| writer.flush()) {
            writer.send(Err(refusal)).ok();
        }
    };
    thread::Builder::new().name("creel-output".into()).spawn(work).context(|| "start a thread")?;
    let first = pieces.next().await.transpose()?;
    let body = stream::iter(first.map(Ok)).chain(pieces).inspect(move |_| _ = &reader);
    // Users wrote these bytes, so a browser must save them and never show them as a page.
    let head = [(header::CONTENT_TYPE, content_type), (header::CONTENT_DISPOSITION, "attachment")];
    Ok((head, Body::from_stream(body)).into_response())
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
pub struct PartialQuery {
    /// Take what there is so far. Without this, an application that has not ended is refused.
    #[serde(default)]
    partial: bool,
}

impl PartialQuery {
    /// Returns whether to read on until the journal is complete. That is so for an application that
    /// has ended, since one that has just been killed may still be handing in its last output.
    async fn should_follow(&self, client: &Client, app: AppId) -> Result<bool> {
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

/// Fetch standard output; an array's is each task's, whole, in the order of the items
#[utoipa::path(
    get, path = "/apps/{id}/stdout", operation_id = "getStdout",
    params(("id" = String, Path), PartialQuery),
    responses((status = 200, description = "The bytes.", content(("application/octet-stream")))),
)]
pub async fn stdout(
    caller: HttpCaller,
    app: Path<AppId>,
    query: Query<PartialQuery>,
) -> HttpResult<Response> {
    stream_response(caller, OCTET_STREAM, async move |client, writer| {
        let follow = query.should_follow(client, *app).await?;
        let options = CollectOptions { follow, stdout: Show::Once, ..CollectOptions::default() };
        client.collect(*app, &client.call(GetJob(*app)).await?, options, writer).await.map(drop)
    })
    .await
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
pub struct ReportQuery {
    /// `csv` or `jsonl`.
    #[param(default = "csv", pattern = "^(csv|jsonl)$")]
    format: Option<String>,
}

/// Fetch a table with a row for each task, in the order of the items, as it stands
#[utoipa::path(
    get, path = "/apps/{id}/report", operation_id = "getReport",
    params(("id" = String, Path), ReportQuery),
    responses((status = 200, description = "The table.", content(("text/csv"), ("application/jsonl")))),
)]
pub async fn report(
    caller: HttpCaller,
    app: Path<AppId>,
    query: Query<ReportQuery>,
) -> HttpResult<Response> {
    let (format, content_type) = match query.format.as_deref() {
        None | Some("csv") => (ReportFormat::Csv, "text/csv; charset=utf-8"),
        Some("jsonl") => (ReportFormat::JsonLines, "application/jsonl"),
        Some(_) => return Err(refusal!(Invalid, "a report's `format` is csv or jsonl").into()),
    };
    stream_response(caller, content_type, async move |client, writer| {
        client.report(*app, format, &mut |bytes| writer.put(bytes)).await
    })
    .await
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
pub struct LogQuery {
    /// Only the task with this index.
    task: Option<u64>,
    /// That task's step in a workflow.
    step: Option<String>,
    /// Go on until it ends.
    #[serde(default)]
    follow: bool,
}

/// Read standard output and standard error together
#[utoipa::path(
    get, path = "/apps/{id}/log", operation_id = "getLog",
    params(("id" = String, Path), LogQuery),
    responses((status = 200, description = "The log.", content(("text/plain")))),
)]
pub async fn log(
    caller: HttpCaller,
    app: Path<AppId>,
    query: Query<LogQuery>,
) -> HttpResult<Response> {
    stream_response(caller, "text/plain; charset=utf-8", async move |client, writer| {
        if query.follow {
            // An empty chunk sends the response's head at once, since the first line may be late.
            client.call(GetStatus(*app)).await?;
            writer.send(Ok(Bytes::new()))?;
        }
        Ok(client.log(*app, (query.step.as_deref(), query.task), query.follow, writer).await?)
    })
    .await
}

pub async fn excerpts(
    caller: HttpCaller,
    Path(app): Path<AppId>,
    query: Query<LogQuery>,
) -> HttpResult<Response> {
    let excerpts = caller.client.log_excerpts(app, (query.step.as_deref(), query.task)).await;
    let excerpts = excerpts.map_err(creel_model::Refusal::from)?.into_iter();
    caller.large_json(&Vec::from_iter(excerpts.map(|it| LogExcerptJson::new(it, &Rest))))
}

/// List the output files of the tasks that have succeeded so far
#[utoipa::path(
    get, path = "/apps/{id}/files", operation_id = "listFiles",
    params(("id" = String, Path)),
    responses((status = 200, description = "The files.", body = FileListJson)),
)]
pub async fn files(caller: HttpCaller, Path(app): Path<AppId>) -> HttpResult<Response> {
    stream_response(caller, "application/json", async move |client, writer| {
        let mut list = FileListJson::default();
        let add = async |path: &TaskPath, content: Option<&Content>| {
            list.files.extend(content.map(|content| (path.to_string(), content.size())));
            if list.files.len() > MAX_LISTED_FILES {
                list.more = list.files.pop_last().is_some();
            }
            Ok(())
        };
        client.outputs(app, false, add).await?;
        writer.put(&serde_json::to_vec(&list).context(|| "write the answer")?)
    })
    .await
}

/// Fetch the output files of the tasks that succeeded
#[utoipa::path(
    get, path = "/apps/{id}/outputs", operation_id = "getOutputs",
    params(("id" = String, Path), PartialQuery),
    responses((status = 200, description = "A tar archive.", content(("application/x-tar")))),
)]
pub async fn archive(
    caller: HttpCaller,
    app: Path<AppId>,
    query: Query<PartialQuery>,
) -> HttpResult<Response> {
    stream_response(caller, "application/x-tar", async move |client, writer| {
        let follow = query.should_follow(client, *app).await?;
        let add = async |path: &TaskPath, content: Option<&Content>| {
            if path.is_root() {
                return Ok(());
            }
            writer.put(&tar_header(path, content).context(|| format!("archive {path}"))?)?;
            let Some(content) = content else { return Ok(()) };
            client.download(*app, content, 0, |bytes| writer.put(bytes)).await?;
            let padding = content.size().next_multiple_of(TAR_BLOCK) - content.size();
            writer.put(&vec![0; padding as usize])
        };
        client.outputs(*app, follow, add).await?;
        writer.put(&[0; 2 * TAR_BLOCK as usize])
    })
    .await
}

/// Returns the tar header that comes before a file's bytes. A folder has no `content`.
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

/// Fetch one output file
#[utoipa::path(
    get, path = "/apps/{id}/outputs/{path}", operation_id = "getOutput",
    params(
        ("id" = String, Path),
        ("path" = String, Path, description = "It may hold slashes."),
        PartialQuery,
    ),
    responses((status = 200, description = "The bytes.", content(("application/octet-stream")))),
)]
pub async fn file(
    caller: HttpCaller,
    Path((app, wanted)): Path<(AppId, TaskPath)>,
    query: Query<PartialQuery>,
) -> HttpResult<Response> {
    stream_response(caller, OCTET_STREAM, async move |client, writer| {
        let follow = query.should_follow(client, app).await?;
        let content = client.output(app, &wanted, follow).await?.ok_or_else(|| {
            refusal!(
                NotFound,
                "{app} has no output file {wanted}\nhelp: /api/v1/apps/{app}/outputs has them all"
            )
        })?;
        client.download(app, &content, 0, |bytes| writer.put(bytes)).await
    })
    .await
}
