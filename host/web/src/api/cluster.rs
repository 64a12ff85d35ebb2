//! The cluster as a whole: its use, its queues and its nodes.

use std::collections::BTreeMap;

use axum::Json;
use axum::extract::{Path, Query, State};
use creel_model::wire::user::{GetNode, ListNodes};
use creel_model::{Container, NodeName, NodeStatus, Time};
use serde::Deserialize;
use serde_json::json;

use crate::{Shared, error::Answer, history::Sample, session::Visitor};

#[derive(Deserialize)]
pub struct Since {
    /// The history starts after this. Without it there is none.
    after: Option<Time>,
}

pub async fn overview(_: Visitor, State(site): State<Shared>, since: Query<Since>) -> Answer {
    let census = site.front.snapshot()?;
    let mut nodes = BTreeMap::<_, u64>::new();
    for node in &census.nodes {
        *nodes.entry(node.state.to_string()).or_default() += 1;
    }
    Ok(Json(json!({
        "now": Sample::of(&census),
        "history": site.history.after(since.after.unwrap_or(Time::NEVER)),
        "nodes": nodes,
        "containers": census.containers(),
        "running_apps": census.sum(|queue| queue.running_apps),
        "waiting_apps": census.sum(|queue| queue.waiting_apps),
        "queues": census.queues,
    })))
}

pub async fn nodes(visitor: Visitor) -> Answer<Json<Vec<NodeStatus>>> {
    Ok(Json(visitor.client.call(ListNodes).await?))
}

pub async fn node(visitor: Visitor, Path(name): Path<NodeName>) -> Answer {
    let node = visitor.client.call(GetNode(name)).await?;
    let container = |Container { id, attempt, user, resource, master, .. }| {
        let (id, app) = (id.to_string(), attempt.app);
        json!({ "id": id, "app": app, "user": user, "resource": resource, "master": master })
    };
    let containers = Vec::from_iter(node.containers.into_iter().map(container));
    Ok(Json(json!({ "status": node.status, "containers": containers })))
}
