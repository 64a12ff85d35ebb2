//! Finding applications, looking into them, and ending them.

use std::time::Duration;

use axum::extract::{Path, Query};
use axum::{Json, http::StatusCode, response::Response};
use creel_client::Client;
use creel_model::units::Span;
use creel_model::wire::user::{Explain, GetStatus, Kill, ListApps, Remove, Watch};
use creel_model::{AppId, AppState, AppStatus, QueueName, Result, UserName, refuse};
use futures::TryStreamExt;
use serde::Deserialize;
use serde_json::json;

use crate::{error::Answer, session::Visitor};

/// Applications in a list, unless more or fewer are asked for.
const LISTED: usize = 100;
/// The most applications in one answer. It is as many as one user may keep by default.
const FOUND: usize = 100_000;
/// The most tasks that are listed in one answer.
const TASKS: u64 = 100_000;
const TASK_LIST_BYTES: u64 = 64 << 20;
/// A page of results closes once it has this many.
const RESULTS: usize = 10_000;
const LONGEST_WAIT: Duration = Duration::from_secs(60 * 60);

/// Like [`Client::list`], with a filter of the caller's own that applies before the limit.
pub async fn search(
    client: &Client,
    mut query: ListApps,
    admits: impl Fn(&AppStatus) -> bool,
) -> Result<Vec<AppStatus>> {
    let (wanted, mut found) = (query.limit.unwrap_or(FOUND).min(FOUND), Vec::new());
    let mut page_size = wanted.min(ListApps::PAGE);
    while found.len() < wanted {
        let page = client.call(ListApps { limit: Some(page_size), ..query.clone() }).await?;
        let is_last = page.len() < page_size;
        (query.before, page_size) = (page.last().map(|app| app.id), ListApps::PAGE);
        found.extend(page.into_iter().filter(&admits));
        if is_last {
            break;
        }
    }
    found.truncate(wanted);
    Ok(found)
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Listing {
    #[serde(default)]
    search: String,
    state: Option<AppState>,
    user: Option<UserName>,
    queue: Option<QueueName>,
    before: Option<AppId>,
    limit: Option<usize>,
}

pub async fn list(visitor: Visitor, Query(listing): Query<Listing>) -> Answer<Response> {
    let Listing { search: words, state, user, queue, before, limit } = listing;
    let words = words.to_lowercase();
    let has_words = |AppStatus { id, name, user, queue, .. }: &AppStatus| {
        let text = format!("{id} {name} {user} {queue}").to_lowercase();
        words.split_whitespace().all(|word| text.contains(word))
    };
    let (states, limit) = (Vec::from_iter(state), limit.or(Some(LISTED)));
    let query = ListApps { states, user, queue, before, limit };
    let found = search(&visitor.client, query, has_words).await?;
    visitor.answer(&found)
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Patience {
    /// How long to hold the answer back while the application has not ended.
    wait: Option<Span>,
}

pub async fn describe(visitor: Visitor, Path(app): Path<AppId>, query: Query<Patience>) -> Answer {
    if let Some(Span(wait)) = query.wait {
        let feed = visitor.client.watch(Watch { app, journal: None, follow: true });
        let end = feed.try_for_each(async |_| Ok(()));
        tokio::time::timeout(wait.min(LONGEST_WAIT), end).await.unwrap_or(Ok(()))?;
    }
    let why = visitor.client.call(Explain(app)).await?;
    let mut answer = json!(why.status);
    answer["reasons"] = why.reasons.iter().map(ToString::to_string).collect();
    answer["history"] = json!(why.attempts);
    Ok(Json(answer))
}

pub async fn kill(visitor: Visitor, Path(app): Path<AppId>) -> Answer<StatusCode> {
    visitor.client.call(Kill(app)).await?;
    Ok(StatusCode::NO_CONTENT)
}

pub async fn remove(visitor: Visitor, Path(app): Path<AppId>) -> Answer<StatusCode> {
    visitor.client.call(Remove(app)).await?;
    Ok(StatusCode::NO_CONTENT)
}

pub async fn tasks(visitor: Visitor, Path(app): Path<AppId>) -> Answer<Response> {
    let total = visitor.client.call(GetStatus(app)).await?.tasks.total;
    if total > TASKS {
        refuse!(
            Invalid,
            "{app} has {total} tasks, and at most {TASKS} are listed at once\n\
             help: read them a page at a time from /api/v1/apps/{app}/results"
        );
    }
    let tasks = visitor.client.tasks(app, false, TASK_LIST_BYTES).await?;
    visitor.answer(&tasks)
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Cursor {
    #[serde(default)]
    from: u64,
}

pub async fn results(
    visitor: Visitor,
    Path(app): Path<AppId>,
    cursor: Query<Cursor>,
) -> Answer<Response> {
    let page = visitor.client.result_page(app, cursor.from, RESULTS).await?;
    visitor.answer(&page)
}
