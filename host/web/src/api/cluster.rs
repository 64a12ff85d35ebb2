//! The cluster as a whole: its use, its queues, pools and nodes.

use std::sync::Arc;

use axum::Json;
use axum::extract::{Path, Query, State};
use creel_api::{NodeDetailJson, NodeJson, OverviewJson, PoolJson, QueueJson};
use creel_model::wire::user::{GetNode, ListNodes, ListPools, ListQueues};
use creel_model::{NodeName, Time};
use serde::Deserialize;

use crate::{advice::Rest, caller::HttpCaller, error::HttpResult, state::WebState};

#[derive(Deserialize)]
pub struct OverviewQuery {
    /// The answer's history starts after this time. If no time is given, the history is empty.
    after: Option<u64>,
}

pub async fn overview(
    _: HttpCaller,
    State(web): State<Arc<WebState>>,
    query: Query<OverviewQuery>,
) -> HttpResult<Json<OverviewJson>> {
    let cluster = web.backend.snapshot()?;
    let history = web.history.after(query.after.map_or(Time::NEVER, Time));
    Ok(Json(OverviewJson::new(&cluster, creel_os::now(), history)))
}

pub async fn queues(caller: HttpCaller) -> HttpResult<Json<Vec<QueueJson>>> {
    Ok(Json(caller.client.call(ListQueues).await?.iter().map(Into::into).collect()))
}

pub async fn pools(caller: HttpCaller) -> HttpResult<Json<Vec<PoolJson>>> {
    Ok(Json(caller.client.call(ListPools).await?.iter().map(Into::into).collect()))
}

pub async fn nodes(caller: HttpCaller) -> HttpResult<Json<Vec<NodeJson>>> {
    let nodes = caller.client.call(ListNodes).await?;
    Ok(Json(nodes.iter().map(|node| NodeJson::new(node, &Rest)).collect()))
}

pub async fn node(
    caller: HttpCaller,
    Path(name): Path<NodeName>,
) -> HttpResult<Json<NodeDetailJson>> {
    Ok(Json(NodeDetailJson::new(&caller.client.call(GetNode(name)).await?, &Rest)))
}
