//! The cluster and its nodes.

use std::sync::Arc;

use axum::extract::{Path, Query, State};
use axum::{Json, http::HeaderMap};
use creel_api::yarn::{self, ClusterInfo, NodeInfo, YarnJson};
use creel_model::wire::user::{GetNode, ListNodes};
use creel_model::{NodeName, NodeStatus};
use serde::Deserialize;

use super::query::{WordList, parse_query};
use crate::{VERSION, advice::Rest, caller::HttpCaller, error::HttpResult, state::WebState};

/// A query may name any of YARN's states, including those that no node of Creel is ever in.
const NODE_STATES: [&str; 8] = [
    "NEW",
    "RUNNING",
    "UNHEALTHY",
    "DECOMMISSIONING",
    "DECOMMISSIONED",
    "LOST",
    "REBOOTED",
    "SHUTDOWN",
];

/// This is the one path that a standby answers without a redirect.
pub async fn info(
    State(web): State<Arc<WebState>>,
    headers: HeaderMap,
) -> HttpResult<Json<YarnJson>> {
    let is_active = HttpCaller::authenticate(&web, &headers).await?.is_some();
    let info = ClusterInfo::new(web.backend.cluster()?, web.started, is_active, VERSION);
    Ok(Json(YarnJson::ClusterInfo(info)))
}

pub async fn metrics(
    _: HttpCaller,
    State(web): State<Arc<WebState>>,
) -> HttpResult<Json<YarnJson>> {
    let cluster = web.backend.snapshot()?;
    Ok(Json(YarnJson::ClusterMetrics(Box::new((&*cluster).into()))))
}

pub async fn scheduler(
    _: HttpCaller,
    State(web): State<Arc<WebState>>,
) -> HttpResult<Json<YarnJson>> {
    let cluster = web.backend.snapshot()?;
    Ok(Json(YarnJson::Scheduler { scheduler_info: Box::new((&*cluster).into()) }))
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct NodeFilter {
    #[serde(alias = "state")]
    states: WordList,
    healthy: Option<bool>,
}

impl NodeFilter {
    fn matches(&self, node: &NodeStatus) -> bool {
        self.states.matches(yarn::node_state(node.state))
            && self.healthy.is_none_or(|healthy| healthy == node.vitals.unhealthy.is_none())
    }
}

pub async fn nodes(
    caller: HttpCaller,
    Query(pairs): Query<Vec<(String, String)>>,
) -> HttpResult<Json<YarnJson>> {
    let filter: NodeFilter = parse_query(pairs)?;
    filter.states.check(&NODE_STATES)?;
    let nodes = caller.client.call(ListNodes).await?;
    let nodes = nodes.iter().filter(|node| filter.matches(node));
    Ok(Json(YarnJson::Nodes { node: nodes.map(|node| NodeInfo::new(node, &Rest)).collect() }))
}

pub async fn node(caller: HttpCaller, Path(name): Path<NodeName>) -> HttpResult<Json<YarnJson>> {
    let node = caller.client.call(GetNode(name)).await?.status;
    Ok(Json(YarnJson::Node(NodeInfo::new(&node, &Rest))))
}
