//! Running a job over HTTP. A user fills a folder on the manager with files, and then submits a
//! job file whose paths start there, as `creel submit` would from a folder of their own.

use std::{path::Path, sync::Arc};

use axum::extract::{self, Query, State};
use axum::http::{HeaderMap, StatusCode, header};
use axum::{Json, body::Body, response::IntoResponse};
use creel_api::{JobSchema, SubmittedJson};
use creel_client::{JobSpec, PreparedJob};
use creel_model::wire::user::{FindSubmission, SubmissionKey};
use creel_model::{AppId, Context, Hash, Refusal, Result, TaskPath, codec, refusal, refuse};
use creel_python::Python;
use serde::Deserialize;
use tokio::task::spawn_blocking;
use utoipa::IntoParams;

use crate::{caller::HttpCaller, error::HttpResult, state::WebState};

const MAX_IDEMPOTENCY_KEY_BYTES: usize = 255;

/// Put a file in one of your folders, making the folder or replacing the file
#[utoipa::path(
    put, path = "/uploads/{folder}/{path}", operation_id = "upload",
    params(
        ("folder" = String, Path, description = "A name that you choose."),
        ("path" = String, Path, description = "It may hold slashes."),
    ),
    request_body(content(("application/octet-stream"))),
    responses((status = 201, description = "It is stored.")),
)]
pub async fn store(
    caller: HttpCaller,
    State(web): State<Arc<WebState>>,
    extract::Path((name, path)): extract::Path<(String, TaskPath)>,
    file: Body,
) -> HttpResult<StatusCode> {
    web.uploads.store(&caller.user.name, &name, &path, file).await?;
    Ok(StatusCode::CREATED)
}

/// Remove a folder; jobs that were submitted from it are not affected
#[utoipa::path(
    delete, path = "/uploads/{folder}", operation_id = "removeUploads",
    params(("folder" = String, Path)),
    responses((status = 204, description = "It is gone.")),
)]
pub async fn remove(
    caller: HttpCaller,
    State(web): State<Arc<WebState>>,
    extract::Path(name): extract::Path<String>,
) -> HttpResult<StatusCode> {
    web.uploads.remove(&caller.user.name, &name).await?;
    Ok(StatusCode::NO_CONTENT)
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
pub struct SubmitQuery {
    /// The folder of uploads in which the job's paths start.
    folder: String,
}

/// Start a job whose paths are relative to one of your folders
#[utoipa::path(
    post, path = "/apps", operation_id = "submit",
    params(
        SubmitQuery,
        ("Idempotency-Key" = Option<String>, Header, nullable = false, min_length = 1, max_length = 255,
            description = "Any text of yours. While the application is on record, a repeat of the \
                request answers with its id and runs nothing. The same key with another folder or \
                job is refused."),
    ),
    request_body(content((JobSchema = "application/json"), (String = "application/toml"))),
    responses((status = 201, description = "It was admitted.", body = SubmittedJson)),
)]
pub async fn submit(
    caller: HttpCaller,
    State(web): State<Arc<WebState>>,
    Query(SubmitQuery { folder: name }): Query<SubmitQuery>,
    headers: HeaderMap,
    body: String,
) -> HttpResult<impl IntoResponse> {
    let key = idempotency_key(&headers, &name, &body)?;
    // A repeat is recognised before its folder is looked for, since a failover loses the folder.
    if let Some(key) = key
        && let Some(id) = caller.client.call(FindSubmission(key)).await?
    {
        return Ok(created(id));
    }
    let kind = headers.get(header::CONTENT_TYPE).map_or(&b""[..], |kind| kind.as_bytes());
    let text = if kind.starts_with(b"application/json") { json_as_toml(&body)? } else { body };
    let folder = web.uploads.lock_folder(&caller.user.name, &name).await?;

    // The blocking task owns the lock and the permit, since it runs on if the caller hangs up.
    let permit = web.uploads.expansion_permit().await?;
    let preparing = spawn_blocking(move || (prepare_job(&text, &folder.path), folder, permit));
    let (job, folder, _permit) = preparing.await.context(|| "read the job")?;
    let mut job = job.map_err(|why| as_typed(why, &folder.path))?;
    caller.client.upload(&mut job, &|_| {}).await.map_err(|why| hide_folder(why, &folder.path))?;
    let id = match key {
        Some(key) => caller.client.submit_as(key, &job).await?,
        None => caller.client.submit(&job).await?,
    };
    Ok(created(id))
}

fn created(id: AppId) -> impl IntoResponse {
    let location = [(header::LOCATION, format!("/api/v1/apps/{id}"))];
    (StatusCode::CREATED, location, Json(SubmittedJson::from(id)))
}

fn idempotency_key(headers: &HeaderMap, folder: &str, job: &str) -> Result<Option<SubmissionKey>> {
    let Some(chosen) = headers.get("idempotency-key") else { return Ok(None) };
    if !(1..=MAX_IDEMPOTENCY_KEY_BYTES).contains(&chosen.len()) {
        refuse!(Invalid, "an `Idempotency-Key` has 1 to {MAX_IDEMPOTENCY_KEY_BYTES} bytes");
    }
    let hash = Hash::of(chosen.as_bytes()).0;
    let key = u128::from_le_bytes(std::array::from_fn(|at| hash[at]));
    Ok(Some(SubmissionKey { key, request: Some(Hash::of(&codec::encode(&(folder, job)))) }))
}

fn json_as_toml(json: &str) -> Result<String> {
    let table = serde_json::from_str::<toml::Table>(json).map_err(|error| {
        refusal!(Invalid, "the job is not a JSON object of a job file's keys: {error}")
    })?;
    toml::to_string(&table).context(|| "read the job")
}

fn prepare_job(text: &str, base: &Path) -> Result<PreparedJob> {
    PreparedJob::confined(JobSpec::from_toml(text, base)?, &|spec| Python::Confined.attach(spec))
}

/// Makes a refusal name files as their user does, without the manager's own folders.
fn hide_folder(refusal: Refusal, base: &Path) -> Refusal {
    Refusal { message: refusal.message.replace(&format!("{}/", base.display()), ""), ..refusal }
}

/// Whatever goes wrong while a user's files are read is a fault of the request.
pub fn as_typed(refusal: Refusal, base: &Path) -> Refusal {
    refusal!(Invalid, "{}", hide_folder(refusal, base).message)
}
