//! Applications, their attempts, and killing them.

use std::{iter::once, sync::Arc};

use axum::extract::{Path, Query, State};
use axum::response::{IntoResponse, Response};
use axum::{Json, body::Body, http::header};
use creel_api::yarn::{self, AppAttemptInfo, AppInfo, YarnJson};
use creel_model::wire::user::{Explain, GetStatus, Kill, ListApps, SetPriority};
use creel_model::{AppId, AppState, AppStatus, UserName, refuse};
use futures::stream;
use serde::Deserialize;

use super::query::{WordList, parse_query};
use crate::{advice::Rest, api::search, caller::HttpCaller, error::HttpResult, state::WebState};

/// A query may name any of YARN's states, including those that no application here is ever in.
const STATES: [&str; 8] =
    ["NEW", "NEW_SAVING", "SUBMITTED", "ACCEPTED", "RUNNING", "FINISHED", "FAILED", "KILLED"];
const FINAL_STATUSES: [&str; 5] = ["UNDEFINED", "SUCCEEDED", "FAILED", "KILLED", "ENDED"];

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct AppFilter {
    state: WordList,
    states: WordList,
    final_status: WordList,
    user: Option<UserName>,
    queue: Option<String>,
    name: Option<String>,
    limit: Option<usize>,
    started_time_begin: u64,
    started_time_end: Option<u64>,
    finished_time_begin: u64,
    finished_time_end: Option<u64>,
    application_types: WordList,
    application_tags: WordList,
}

impl AppFilter {
    fn app_states(&self) -> Vec<AppState> {
        use AppState::*;
        let named = WordList([&self.state.0[..], &self.states.0].concat());
        let is_wanted = |state: &AppState| {
            named.matches(yarn::app_state(*state))
                && self.final_status.matches(yarn::final_status(*state))
        };
        [Accepted, Running, Succeeded, Failed, Killed].into_iter().filter(is_wanted).collect()
    }

    fn matches(&self, app: &AppStatus) -> bool {
        let within =
            |time, begin, end: Option<_>| (begin..=end.unwrap_or(u64::MAX)).contains(&time);
        let is_its_queue = |named: &str| {
            let path = named.strip_prefix("root.").map(|path| path.replace('.', "/"));
            named == app.queue.as_str() || path.as_deref() == Some(app.queue.as_str())
        };
        within(app.submitted.0, self.started_time_begin, self.started_time_end)
            && within(yarn::finished_time(app), self.finished_time_begin, self.finished_time_end)
            && self.queue.as_deref().is_none_or(is_its_queue)
            && self.name.as_ref().is_none_or(|name| *name == app.name)
            && self.application_types.matches(yarn::application_type(app.kind))
            && self.application_tags.0.is_empty()
    }
}

/// YARN's clients ask for every application at once, so the JSON is written one application at
/// a time, as the reader takes it.
pub async fn list(
    caller: HttpCaller,
    State(web): State<Arc<WebState>>,
    Query(pairs): Query<Vec<(String, String)>>,
) -> HttpResult<Response> {
    let filter: AppFilter = parse_query(pairs)?;
    filter.state.check(&STATES)?;
    filter.states.check(&STATES)?;
    filter.final_status.check(&FINAL_STATUSES)?;
    let states = filter.app_states();
    let apps = match states.is_empty() {
        true => Vec::new(),
        false => {
            let query = ListApps {
                states,
                user: filter.user.clone(),
                limit: filter.limit,
                ..ListApps::default()
            };
            search(&caller.client, query, |app| filter.matches(app)).await?
        }
    };
    let apps = apps.into_iter().enumerate().map(move |(position, app)| {
        // The request counts against its user for as long as the list is held.
        _ = &caller;
        let comma = if position == 0 { "" } else { "," };
        let info = AppInfo::new(&app, &web.url, creel_os::now(), &Rest);
        serde_json::to_string(&info).map(|json| format!("{comma}{json}"))
    });
    let [opening, closing] = YarnJson::APP_LIST.map(|text| once(Ok(text.to_owned())));
    let body = Body::from_stream(stream::iter(opening.chain(apps).chain(closing)));
    Ok(([(header::CONTENT_TYPE, "application/json")], body).into_response())
}

pub async fn describe(
    caller: HttpCaller,
    web: State<Arc<WebState>>,
    Path(id): Path<AppId>,
) -> HttpResult<Json<YarnJson>> {
    let why = caller.client.call(Explain(id)).await?;
    Ok(Json(YarnJson::App(AppInfo::explained(&why, &web.url, creel_os::now(), &Rest).into())))
}

pub async fn attempts(
    caller: HttpCaller,
    web: State<Arc<WebState>>,
    Path(id): Path<AppId>,
) -> HttpResult<Json<YarnJson>> {
    let why = caller.client.call(Explain(id)).await?;
    Ok(Json(YarnJson::AppAttempts { app_attempt: AppAttemptInfo::list(&why, &web.url, &Rest) }))
}

pub async fn state(caller: HttpCaller, Path(id): Path<AppId>) -> HttpResult<Json<YarnJson>> {
    let app = caller.client.call(GetStatus(id)).await?;
    Ok(Json(YarnJson::State(yarn::app_state(app.state))))
}

#[derive(Deserialize)]
pub struct NewState {
    state: String,
}

pub async fn kill(
    caller: HttpCaller,
    id: Path<AppId>,
    Json(new): Json<NewState>,
) -> HttpResult<Json<YarnJson>> {
    if !new.state.eq_ignore_ascii_case("KILLED") {
        refuse!(Invalid, "the only state that can be set is KILLED");
    }
    caller.client.call(Kill(*id)).await?;
    state(caller, id).await
}

pub async fn queue(caller: HttpCaller, Path(id): Path<AppId>) -> HttpResult<Json<YarnJson>> {
    let app = caller.client.call(GetStatus(id)).await?;
    Ok(Json(YarnJson::Queue(yarn::queue_path(&app.queue))))
}

pub async fn priority(caller: HttpCaller, Path(id): Path<AppId>) -> HttpResult<Json<YarnJson>> {
    Ok(Json(YarnJson::Priority(caller.client.call(GetStatus(id)).await?.priority)))
}

#[derive(Deserialize)]
pub struct NewPriority {
    priority: i32,
}

pub async fn set_priority(
    caller: HttpCaller,
    id: Path<AppId>,
    new: Json<NewPriority>,
) -> HttpResult<Json<YarnJson>> {
    caller.client.call(SetPriority { app: *id, priority: new.priority }).await?;
    priority(caller, id).await
}
