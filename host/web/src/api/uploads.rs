//! Running a job over HTTP. A user fills a folder on the manager with files, and then submits a
//! job file whose paths start there, as `creel submit` would from a folder of their own.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};
use std::{collections::HashMap, fs, io, sync::Arc};

use axum::extract::{self, Query, State};
use axum::http::{HeaderMap, StatusCode, header};
use axum::{Json, body::Body, response::IntoResponse};
use creel_client::{Piped, Plan, Request, Stdin};
use creel_model::units::{GIB, KIB, Size};
use creel_model::wire::user::{FindSubmission, SubmissionKey};
use creel_model::{
    AppId, Doing, Hash, Refusal, Result, TaskPath, UserName, codec, refusal, refuse,
};
use futures::StreamExt;
use serde::Deserialize;
use serde_json::json;
use tokio::io::AsyncWriteExt;
use tokio::sync::{Mutex, OwnedMutexGuard, Semaphore};
use tokio::task::spawn_blocking;

use crate::{Shared, error::Answer, server::PATIENCE, session::Visitor};

/// All of one user's folders together.
const BYTES_PER_USER: u64 = 4 * GIB;
/// What each part of a path is charged, which bounds how many there are.
const NAME_COST: u64 = 4 * KIB;
const DEPTH: usize = 32;
/// Uploads never take the last of the disk that the manager's own state is on.
const DISK_RESERVE: u64 = GIB;
/// A folder that has been neither added to nor submitted from for this long is removed.
const KEPT: Duration = Duration::from_secs(60 * 60);
/// Jobs whose arrays are being expanded at one time.
const PLANNERS: usize = 2;
const IDEMPOTENCY_KEY_BYTES: usize = 255;

pub struct Uploads {
    root: PathBuf,
    /// Each is locked for the whole of a request, so no file changes while it is being submitted.
    shelves: parking_lot::Mutex<HashMap<UserName, Arc<Mutex<Shelf>>>>,
    planners: Arc<Semaphore>,
}

/// One user's folders, by name.
type Shelf = HashMap<String, Folder>;

struct Folder {
    dir: tempfile::TempDir,
    charged: u64,
    used: Instant,
}

impl Uploads {
    /// Clears what an earlier run left in `root`.
    pub fn open(root: &Path) -> Result<Self> {
        fs::remove_dir_all(root).ok();
        let root = std::path::absolute(root).doing(|| format!("find {}", root.display()))?;
        Ok(Self { root, shelves: Default::default(), planners: Arc::new(Semaphore::new(PLANNERS)) })
    }

    async fn shelf(&self, visitor: &Visitor) -> OwnedMutexGuard<Shelf> {
        let shelf = self.shelves.lock().entry(visitor.user.name.clone()).or_default().clone();
        shelf.lock_owned().await
    }

    fn new_folder(&self) -> Result<Folder> {
        creel_os::create_private_folder(&self.root)?;
        let dir = tempfile::tempdir_in(&self.root).doing(|| "make a folder for uploads")?;
        Ok(Folder { dir, charged: NAME_COST, used: Instant::now() })
    }

    fn spare_disk(&self) -> Result<u64> {
        let disk = rustix::fs::statvfs(&self.root).doing(|| "measure the free disk")?;
        Ok((disk.f_bavail * disk.f_frsize).saturating_sub(DISK_RESERVE))
    }
}

pub async fn sweep(site: Shared) {
    loop {
        tokio::time::sleep(KEPT / 6).await;
        let shelves = Vec::from_iter(site.uploads.shelves.lock().values().cloned());
        for mut shelf in shelves.into_iter().filter_map(|shelf| shelf.try_lock_owned().ok()) {
            spawn_blocking(move || shelf.retain(|_, folder| folder.used.elapsed() < KEPT));
        }
    }
}

pub async fn store(
    visitor: Visitor,
    State(site): State<Shared>,
    extract::Path((name, path)): extract::Path<(String, TaskPath)>,
    body: Body,
) -> Answer<StatusCode> {
    let depth = path.as_str().split('/').count();
    if path.is_root() || depth > DEPTH || name.len() > creel_model::bounds::NAME_BYTES {
        refuse!(Invalid, "a folder's name is short, and a file's path has 1 to {DEPTH} parts");
    }
    let (uploads, names) = (&site.uploads, depth as u64 * NAME_COST);
    let mut shelf = uploads.shelf(&visitor).await;
    let held = shelf.values().map(|folder| folder.charged).sum::<u64>();
    let allowed = BYTES_PER_USER.checked_sub(held + names).ok_or_else(full)?;
    if !shelf.contains_key(&name) {
        shelf.insert(name.clone(), uploads.new_folder()?);
    }
    let arriving = tempfile::NamedTempFile::new_in(&uploads.root).doing(|| "start a file")?;
    let size = receive(body, arriving.path(), allowed, uploads).await?;

    let folder = shelf.get_mut(&name).ok_or_else(|| no_folder(&name))?;
    let place = folder.dir.path().join(path.as_str());
    let replaced = fs::metadata(&place).ok().filter(fs::Metadata::is_file);
    let refund = replaced.map_or(0, |file| file.len() + names);
    (folder.charged, folder.used) = (folder.charged + names, Instant::now());
    fs::create_dir_all(place.parent().unwrap_or(&place))
        .and_then(|()| Ok(arriving.persist(&place)?))
        .map_err(|error| refusal!(Invalid, "could not store {path}: {error}"))?;
    folder.charged = folder.charged + size - refund;
    Ok(StatusCode::CREATED)
}

/// Writes at most `allowed` bytes of `body` to `file`, and returns how many there were.
async fn receive(body: Body, file: &Path, allowed: u64, uploads: &Uploads) -> Result<u64> {
    if hyper::body::Body::size_hint(&body).lower() > allowed {
        return Err(full());
    }
    let mut file = tokio::fs::File::create(file).await.doing(|| "start a file")?;
    let (mut chunks, mut size) = (body.into_data_stream(), 0);
    let stalled = |_| refusal!(Invalid, "the upload stalled");
    while let Some(chunk) = tokio::time::timeout(PATIENCE, chunks.next()).await.map_err(stalled)? {
        let chunk = chunk.map_err(|error| refusal!(Invalid, "the upload broke off: {error}"))?;
        size += chunk.len() as u64;
        if size > allowed {
            return Err(full());
        }
        if chunk.len() as u64 > uploads.spare_disk()? {
            refuse!(Limit, "the manager's disk is nearly full\nhelp: tell an administrator");
        }
        file.write_all(&chunk).await.doing(|| "write the file")?;
    }
    file.flush().await.doing(|| "write the file").map(|()| size)
}

fn full() -> Refusal {
    refusal!(
        Limit,
        "a user's uploads may hold {}\n\
         help: DELETE a folder that has been submitted, or use `creel submit` for larger inputs",
        Size(BYTES_PER_USER)
    )
}

fn no_folder(name: &str) -> Refusal {
    refusal!(
        NotFound,
        "you have no upload folder {name:?}\n\
         help: PUT its files to /api/v1/uploads/FOLDER/PATH; one that is left for an hour is removed"
    )
}

pub async fn remove(
    visitor: Visitor,
    State(site): State<Shared>,
    extract::Path(name): extract::Path<String>,
) -> Answer<StatusCode> {
    let folder =
        site.uploads.shelf(&visitor).await.remove(&name).ok_or_else(|| no_folder(&name))?;
    spawn_blocking(|| drop(folder)).await.doing(|| "remove the folder")?;
    Ok(StatusCode::NO_CONTENT)
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Source {
    folder: String,
}

pub async fn submit(
    visitor: Visitor,
    State(site): State<Shared>,
    Query(Source { folder: name }): Query<Source>,
    headers: HeaderMap,
    body: String,
) -> Answer<impl IntoResponse> {
    let key = idempotency_key(&headers, &name, &body)?;
    // This comes before the folder is looked for, since a failover may have taken that away.
    if let Some(key) = key
        && let Some(id) = visitor.client.call(FindSubmission(key)).await?
    {
        return Ok(created(id));
    }
    let kind = headers.get(header::CONTENT_TYPE).map_or(&b""[..], |kind| kind.as_bytes());
    let text = if kind.starts_with(b"application/json") { json_as_toml(&body)? } else { body };
    let mut shelf = site.uploads.shelf(&visitor).await;
    let folder = shelf.get_mut(&name).ok_or_else(|| no_folder(&name))?;
    folder.used = Instant::now();
    let base = folder.dir.path().to_owned();

    // The planner holds both of these, since it runs on if the caller hangs up.
    let turn = site.uploads.planners.clone().acquire_owned().await;
    let planned = spawn_blocking(move || (plan(&text, &base), shelf, drop(turn)));
    let (plan, _shelf, ()) = planned.await.doing(|| "read the job")?;
    let plan = plan?;
    visitor.client.upload(&plan, &|_| {}).await?;
    let id = match key {
        Some(key) => visitor.client.submit_as(key, &plan).await?,
        None => visitor.client.submit(&plan).await?,
    };
    Ok(created(id))
}

fn created(id: AppId) -> impl IntoResponse {
    let location = [(header::LOCATION, format!("/api/v1/apps/{id}"))];
    (StatusCode::CREATED, location, Json(json!({ "id": id })))
}

fn idempotency_key(headers: &HeaderMap, folder: &str, job: &str) -> Result<Option<SubmissionKey>> {
    let Some(chosen) = headers.get("idempotency-key") else { return Ok(None) };
    if !(1..=IDEMPOTENCY_KEY_BYTES).contains(&chosen.len()) {
        refuse!(Invalid, "an `Idempotency-Key` has 1 to {IDEMPOTENCY_KEY_BYTES} bytes");
    }
    let hash = Hash::of(chosen.as_bytes()).0;
    let key = u128::from_le_bytes(std::array::from_fn(|at| hash[at]));
    Ok(Some(SubmissionKey { key, request: Some(Hash::of(&codec::encode(&(folder, job)))) }))
}

fn json_as_toml(json: &str) -> Result<String> {
    let table = serde_json::from_str::<toml::Table>(json).map_err(|error| {
        refusal!(Invalid, "the job is not a JSON object of a job file's keys: {error}")
    })?;
    toml::to_string(&table).doing(|| "read the job")
}

/// Messages name files as their user does, without the manager's own folders.
fn plan(text: &str, base: &Path) -> Result<Plan> {
    let stdin = Stdin { source: &mut io::empty(), piped: Piped::Nothing };
    Request::confined(text, base).and_then(|request| Plan::new(&request, stdin)).map_err(|why| {
        refusal!(Invalid, "{}", why.message.replace(&format!("{}/", base.display()), ""))
    })
}
