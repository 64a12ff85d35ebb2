//! Finding applications, looking into them, and ending them.

use std::time::Duration;

use axum::extract::{Path, Query};
use axum::{Json, http::StatusCode, response::Response};
use creel_api::{AppDetailJson, AppJson, AppStateJson, PriorityJson, ResultPageJson};
use creel_api::{StepJson, TaskJson};
use creel_client::Client;
use creel_model::units::Span;
use creel_model::wire::user::{Explain, GetJob, GetStatus, Kill, ListApps, Remove, SetPriority};
use creel_model::{AppId, AppStatus, NodeName, QueueName, Result, UserName, refuse};
use serde::Deserialize;
use utoipa::IntoParams;

use crate::{advice::Rest, caller::HttpCaller, error::HttpResult};

/// How many applications are listed if the query gives no limit.
const DEFAULT_LISTED_APPS: usize = 100;
/// This bound is as many applications as one user may keep by default.
const MAX_LISTED_APPS: usize = 100_000;
const MAX_LISTED_TASKS: u64 = 100_000;
const MAX_TASK_LIST_BYTES: u64 = 64 << 20;
/// A page of results ends with the batch that brings it to this many.
const RESULTS_PER_PAGE: usize = 10_000;
const MAX_WAIT: Duration = Duration::from_secs(60 * 60);

/// Like [`Client::list`], with a filter of the caller's own that applies before the limit.
pub async fn search(
    client: &Client,
    mut query: ListApps,
    matches: impl Fn(&AppStatus) -> bool,
) -> Result<Vec<AppStatus>> {
    let wanted = query.limit.unwrap_or(MAX_LISTED_APPS).min(MAX_LISTED_APPS);
    let mut found = Vec::new();
    let mut page_size = wanted.min(ListApps::PAGE);
    while found.len() < wanted {
        let page = client.call(ListApps { limit: Some(page_size), ..query.clone() }).await?;
        let is_last = page.len() < page_size;
        query.before = page.last().map(|app| app.id);
        page_size = ListApps::PAGE;
        found.extend(page.into_iter().filter(&matches));
        if is_last {
            break;
        }
    }
    found.truncate(wanted);
    Ok(found)
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
pub struct ListQuery {
    /// Words that must all be in the id, name, user or queue, in any letter case.
    #[serde(default)]
    search: String,
    state: Option<AppStateJson>,
    #[param(value_type = Option<String>)]
    user: Option<UserName>,
    /// This queue, or any below it.
    #[param(value_type = Option<String>)]
    queue: Option<QueueName>,
    /// The last id of the previous page.
    #[param(value_type = Option<String>)]
    before: Option<AppId>,
    /// At most 100,000 are listed.
    #[param(default = 100)]
    limit: Option<usize>,
}

/// List the applications that you may view, newest first
#[utoipa::path(
    get, path = "/apps", operation_id = "listApps",
    params(ListQuery),
    responses((status = 200, description = "The applications.", body = Vec<AppJson>)),
)]
pub async fn list(caller: HttpCaller, Query(query): Query<ListQuery>) -> HttpResult<Response> {
    let ListQuery { search: words, state, user, queue, before, limit } = query;
    let words = words.to_lowercase();
    let has_words = |AppStatus { id, name, user, queue, .. }: &AppStatus| {
        let text = format!("{id} {name} {user} {queue}").to_lowercase();
        words.split_whitespace().all(|word| text.contains(word))
    };
    let states = Vec::from_iter(state.map(Into::into));
    let limit = limit.or(Some(DEFAULT_LISTED_APPS));
    let query = ListApps { states, user, queue, before, limit };
    let found = search(&caller.client, query, has_words).await?;
    caller.large_json(&Vec::from_iter(found.into_iter().map(|app| AppJson::new(app, &Rest))))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
pub struct WaitQuery {
    /// Hold the answer until the application has ended, or for this long. At most 1h.
    #[param(value_type = Option<String>, example = "10m")]
    wait: Option<Span>,
}

/// Show an application, with why it waits and its attempts
#[utoipa::path(
    get, path = "/apps/{id}", operation_id = "getApp",
    params(("id" = String, Path), WaitQuery),
    responses((status = 200, description = "The application.", body = AppDetailJson)),
)]
pub async fn describe(
    caller: HttpCaller,
    Path(app): Path<AppId>,
    query: Query<WaitQuery>,
) -> HttpResult<Json<AppDetailJson>> {
    if let Some(Span(wait)) = query.wait {
        let end = caller.client.last_status(app, true, |_| ());
        tokio::time::timeout(wait.min(MAX_WAIT), end).await.ok().transpose()?;
    }
    Ok(Json(AppDetailJson::new(caller.client.call(Explain(app)).await?, &Rest)))
}

/// End an application, keeping its finished results
#[utoipa::path(
    post, path = "/apps/{id}/kill", operation_id = "kill",
    params(("id" = String, Path)),
    responses((status = 204, description = "It has ended.")),
)]
pub async fn kill(caller: HttpCaller, Path(app): Path<AppId>) -> HttpResult<StatusCode> {
    caller.client.call(Kill(app)).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Change an application's priority
#[utoipa::path(
    put, path = "/apps/{id}/priority", operation_id = "setPriority",
    params(("id" = String, Path)),
    request_body = PriorityJson,
    responses((status = 204, description = "It has changed.")),
)]
pub async fn set_priority(
    caller: HttpCaller,
    Path(app): Path<AppId>,
    Json(PriorityJson { priority }): Json<PriorityJson>,
) -> HttpResult<StatusCode> {
    caller.client.call(SetPriority { app, priority }).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// List an application's steps, each after those that it follows
#[utoipa::path(
    get, path = "/apps/{id}/steps", operation_id = "listSteps",
    params(("id" = String, Path)),
    responses((status = 200, description = "The steps.", body = Vec<StepJson>)),
)]
pub async fn steps(caller: HttpCaller, Path(app): Path<AppId>) -> HttpResult<Json<Vec<StepJson>>> {
    Ok(Json(StepJson::list(&caller.client.call(GetJob(app)).await?)))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
pub struct RunningQuery {
    /// Only those on this node.
    #[param(value_type = Option<String>)]
    node: Option<NodeName>,
}

/// List the tasks that are running or paused, the longest first
#[utoipa::path(
    get, path = "/apps/{id}/running", operation_id = "listRunning",
    params(("id" = String, Path), RunningQuery),
    responses((status = 200, description = "The tasks.", body = Vec<TaskJson>)),
)]
pub async fn running(
    caller: HttpCaller,
    Path(app): Path<AppId>,
    Query(query): Query<RunningQuery>,
) -> HttpResult<Response> {
    let tasks = caller.client.running_tasks(app, query.node).await?;
    caller.large_json(&TaskJson::list(tasks, &Rest))
}

/// Remove an application that has ended, and its results
#[utoipa::path(
    delete, path = "/apps/{id}", operation_id = "removeApp",
    params(("id" = String, Path)),
    responses((status = 204, description = "It is gone.")),
)]
pub async fn remove(caller: HttpCaller, Path(app): Path<AppId>) -> HttpResult<StatusCode> {
    caller.client.call(Remove(app)).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// List every task in order, if there are at most 100,000
#[utoipa::path(
    get, path = "/apps/{id}/tasks", operation_id = "listTasks",
    params(("id" = String, Path)),
    responses((status = 200, description = "The tasks.", body = Vec<TaskJson>)),
)]
pub async fn tasks(caller: HttpCaller, Path(app): Path<AppId>) -> HttpResult<Response> {
    let total = caller.client.call(GetStatus(app)).await?.tasks.total;
    if total > MAX_LISTED_TASKS {
        refuse!(
            Invalid,
            "{app} has {total} tasks, and at most {MAX_LISTED_TASKS} are listed at once\n\
             help: read them a page at a time from /api/v1/apps/{app}/results"
        );
    }
    let tasks = caller.client.tasks(app, false, MAX_TASK_LIST_BYTES).await?;
    caller.large_json(&TaskJson::list(tasks, &Rest))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
pub struct PageQuery {
    /// The previous page's `next`.
    #[serde(default)]
    from: u64,
}

/// Read finished tasks a page at a time, in the order in which they were recorded
#[utoipa::path(
    get, path = "/apps/{id}/results", operation_id = "listResults",
    params(("id" = String, Path), PageQuery),
    responses((status = 200, description = "A page.", body = ResultPageJson)),
)]
pub async fn results(
    caller: HttpCaller,
    Path(app): Path<AppId>,
    query: Query<PageQuery>,
) -> HttpResult<Response> {
    let page = caller.client.result_page(app, query.from, RESULTS_PER_PAGE).await?;
    caller.large_json(&ResultPageJson::new(page, &Rest))
}
