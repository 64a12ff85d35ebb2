//! Applications, their attempts, and killing them.

use std::{convert::Infallible, iter::once};

use axum::extract::{Path, Query, State};
use axum::response::{IntoResponse, Response};
use axum::{Json, body::Body, http::header};
use creel_model::wire::user::{Explain, GetStatus, Kill, ListApps, SetPriority};
use creel_model::{AppId, AppState, AppStatus, AttemptStatus, TaskCounts, UserName};
use creel_model::{refuse, units::MIB};
use futures::stream;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Words, megabytes, vcores};
use crate::{Shared, api::search, error::Answer, session::Visitor};

const STATES: [&str; 8] =
    ["NEW", "NEW_SAVING", "SUBMITTED", "ACCEPTED", "RUNNING", "FINISHED", "FAILED", "KILLED"];
const FINAL_STATUSES: [&str; 5] = ["UNDEFINED", "SUCCEEDED", "FAILED", "KILLED", "ENDED"];

/// YARN's state and final status.
fn standing(state: AppState) -> (&'static str, &'static str) {
    match state {
        AppState::Accepted => ("ACCEPTED", "UNDEFINED"),
        AppState::Running => ("RUNNING", "UNDEFINED"),
        AppState::Succeeded => ("FINISHED", "SUCCEEDED"),
        AppState::Failed => ("FAILED", "FAILED"),
        AppState::Killed => ("KILLED", "KILLED"),
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Filter {
    state: Words,
    states: Words,
    final_status: Words,
    user: Option<UserName>,
    queue: Option<String>,
    name: Option<String>,
    limit: Option<usize>,
    started_time_begin: u64,
    started_time_end: Option<u64>,
    finished_time_begin: u64,
    finished_time_end: Option<u64>,
    application_types: Words,
    application_tags: Words,
}

impl Filter {
    fn app_states(&self) -> Vec<AppState> {
        use AppState::*;
        let named = Words([&self.state.0[..], &self.states.0].concat());
        let is_wanted = |state: &AppState| {
            let (state, final_status) = standing(*state);
            named.admit(state) && self.final_status.admit(final_status)
        };
        [Accepted, Running, Succeeded, Failed, Killed].into_iter().filter(is_wanted).collect()
    }

    fn admits(&self, app: &AppStatus) -> bool {
        let within =
            |time, begin, end: Option<_>| (begin..=end.unwrap_or(u64::MAX)).contains(&time);
        let is_its_queue = |named: &str| {
            let path = named.strip_prefix("root.").map(|path| path.replace('.', "/"));
            named == app.queue.as_str() || path.as_deref() == Some(app.queue.as_str())
        };
        within(app.submitted.0, self.started_time_begin, self.started_time_end)
            && within(finished(app), self.finished_time_begin, self.finished_time_end)
            && self.queue.as_deref().is_none_or(is_its_queue)
            && self.name.as_ref().is_none_or(|name| *name == app.name)
            && self.application_types.admit(&app.kind.to_string())
            && self.application_tags.0.is_empty()
    }
}

/// YARN's clients ask for every application at once, and as a [`Value`] each takes kilobytes. So
/// they are written one by one, as the reader takes them.
pub async fn list(
    visitor: Visitor,
    State(site): State<Shared>,
    Query(pairs): Query<Vec<(String, String)>>,
) -> Answer<Response> {
    let filter: Filter = super::parse_query(pairs)?;
    filter.state.check(&STATES)?;
    filter.states.check(&STATES)?;
    filter.final_status.check(&FINAL_STATUSES)?;
    let (states, user, limit) = (filter.app_states(), filter.user.clone(), filter.limit);
    let apps = match states.is_empty() {
        true => Vec::new(),
        false => {
            let query = ListApps { states, user, limit, ..ListApps::default() };
            search(&visitor.client, query, |app| filter.admits(app)).await?
        }
    };
    let apps = apps.into_iter().enumerate().map(move |(position, app)| {
        // The request counts against its user for as long as the list is held.
        _ = &visitor;
        let comma = if position == 0 { "" } else { "," };
        format!("{comma}{}", app_json(&app, &site.url))
    });
    let pieces = once(r#"{"apps":{"app":["#.to_owned()).chain(apps).chain(once("]}}".to_owned()));
    let body = Body::from_stream(stream::iter(pieces.map(Ok::<_, Infallible>)));
    Ok(([(header::CONTENT_TYPE, "application/json")], body).into_response())
}

pub async fn describe(visitor: Visitor, site: State<Shared>, Path(id): Path<AppId>) -> Answer {
    let why = visitor.client.call(Explain(id)).await?;
    let mut app = app_json(&why.status, &site.url);
    if !why.reasons.is_empty() {
        let reasons = Vec::from_iter(why.reasons.iter().map(ToString::to_string));
        app["diagnostics"] = reasons.join("\n").into();
    }
    Ok(Json(json!({ "app": app })))
}

pub async fn attempts(visitor: Visitor, site: State<Shared>, Path(id): Path<AppId>) -> Answer {
    let attempt = |attempt: AttemptStatus| {
        json!({
            "id": attempt.number,
            "appAttemptId": format!("{id}-{}", attempt.number),
            "nodeId": attempt.node,
            "nodeHttpAddress": "",
            "containerId": "",
            "logsLink": page(&site.url, id),
            "startTime": attempt.started,
            "finishedTime": attempt.ended.unwrap_or_default(),
            "diagnosticsInfo": attempt.message,
        })
    };
    let attempts = visitor.client.call(Explain(id)).await?.attempts.into_iter().map(attempt);
    Ok(Json(json!({ "appAttempts": { "appAttempt": Vec::from_iter(attempts) } })))
}

pub async fn state(visitor: Visitor, Path(id): Path<AppId>) -> Answer {
    Ok(Json(json!({ "state": standing(visitor.client.call(GetStatus(id)).await?.state).0 })))
}

#[derive(Deserialize)]
pub struct NewState {
    state: String,
}

pub async fn kill(visitor: Visitor, id: Path<AppId>, Json(new): Json<NewState>) -> Answer {
    if !new.state.eq_ignore_ascii_case("KILLED") {
        refuse!(Invalid, "the only state that can be set is KILLED");
    }
    visitor.client.call(Kill(*id)).await?;
    state(visitor, id).await
}

pub async fn queue(visitor: Visitor, Path(id): Path<AppId>) -> Answer {
    Ok(Json(
        json!({ "queue": super::scheduler::path(&visitor.client.call(GetStatus(id)).await?.queue) }),
    ))
}

pub async fn priority(visitor: Visitor, Path(id): Path<AppId>) -> Answer {
    Ok(Json(json!({ "priority": visitor.client.call(GetStatus(id)).await?.priority })))
}

#[derive(Deserialize)]
pub struct NewPriority {
    priority: i32,
}

pub async fn set_priority(visitor: Visitor, id: Path<AppId>, new: Json<NewPriority>) -> Answer {
    visitor.client.call(SetPriority { app: *id, priority: new.priority }).await?;
    priority(visitor, id).await
}

fn page(url: &str, app: AppId) -> String {
    format!("{url}/#/apps/{app}")
}

/// Zero until it has ended.
fn finished(app: &AppStatus) -> u64 {
    app.ending.as_ref().map_or(0, |ending| ending.at.0)
}

fn app_json(app: &AppStatus, url: &str) -> Value {
    let ((state, final_status), ending) = (standing(app.state), app.ending.as_ref());
    let TaskCounts { total, succeeded, failed, .. } = app.tasks;
    let done = (succeeded as f64 + failed as f64) / total.max(1) as f64;
    let until = ending.map_or_else(creel_os::now, |ending| ending.at);
    let usage = app.usage;
    json!({
        "id": app.id,
        "clusterId": app.id.cluster,
        "user": app.user,
        "name": app.name,
        "queue": super::scheduler::path(&app.queue),
        "state": state,
        "finalStatus": final_status,
        "progress": if ending.is_some() { 100.0 } else { done * 100.0 },
        "trackingUI": if ending.is_some() { "History" } else { "ApplicationMaster" },
        "trackingUrl": page(url, app.id),
        "diagnostics": ending.map_or(&app.tracking, |ending| &ending.message),
        "applicationType": app.kind.to_string().to_uppercase(),
        "applicationTags": "",
        "priority": app.priority,
        "startedTime": app.submitted,
        "launchTime": app.started.unwrap_or_default(),
        "finishedTime": finished(app),
        "elapsedTime": until.0.saturating_sub(app.submitted.0),
        "amContainerLogs": page(url, app.id),
        "amHostHttpAddress": "",
        "masterNodeId": app.node.as_ref().map_or("", |node| node.as_str()),
        "allocatedMB": megabytes(app.held),
        "allocatedVCores": vcores(app.held),
        "runningContainers": app.containers,
        "memorySeconds": ((usage.memory_seconds + usage.master_memory_seconds) / MIB as f64) as u64,
        "vcoreSeconds": (usage.vcore_seconds + usage.master_vcore_seconds) as u64,
        "unmanagedApplication": false,
    })
}
