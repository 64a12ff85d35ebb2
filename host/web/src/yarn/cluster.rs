//! The cluster and its nodes.

use axum::extract::{Path, Query, State};
use axum::{Json, http::HeaderMap};
use creel_model::wire::user::{GetNode, ListNodes};
use creel_model::{NodeName, NodeState, NodeStatus};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Words, megabytes, vcores};
use crate::{Shared, error::Answer, session::Visitor};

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

/// The one path that a standby answers itself.
pub async fn info(State(site): State<Shared>, headers: HeaderMap) -> Answer {
    let is_active = site.admit(&headers).await?.is_some();
    let (version, build) =
        (env!("CARGO_PKG_VERSION"), concat!("Creel ", env!("CARGO_PKG_VERSION")));
    Ok(Json(json!({ "clusterInfo": {
        "id": site.front.cluster()?,
        "startedOn": site.started,
        "state": "STARTED",
        "haState": if is_active { "ACTIVE" } else { "STANDBY" },
        "rmStateStoreName": "raft",
        "resourceManagerVersion": version,
        "resourceManagerBuildVersion": build,
        "resourceManagerVersionBuiltOn": "",
        "hadoopVersion": version,
        "hadoopBuildVersion": build,
        "hadoopVersionBuiltOn": "",
    }})))
}

pub async fn metrics(_: Visitor, State(site): State<Shared>) -> Answer {
    let census = site.front.snapshot()?;
    let (all, used) = (census.capacity(), census.sum(|queue| queue.used));
    let demand = census.sum(|queue| queue.demand);
    let nodes = |state| census.nodes_in(state).count();
    Ok(Json(json!({ "clusterMetrics": {
        "appsSubmitted": census.totals.submitted,
        "appsCompleted": census.totals.succeeded,
        "appsPending": census.sum(|queue| queue.waiting_apps),
        "appsRunning": census.sum(|queue| queue.running_apps),
        "appsFailed": census.totals.failed,
        "appsKilled": census.totals.killed,
        "totalMB": megabytes(all),
        "allocatedMB": megabytes(used),
        "availableMB": megabytes(all).saturating_sub(megabytes(used)),
        "pendingMB": megabytes(demand),
        "reservedMB": 0,
        "totalVirtualCores": vcores(all),
        "allocatedVirtualCores": vcores(used),
        "availableVirtualCores": vcores(all).saturating_sub(vcores(used)),
        "pendingVirtualCores": vcores(demand),
        "reservedVirtualCores": 0,
        "containersAllocated": census.containers(),
        "containersPending": census.sum(|queue| queue.waiting_containers.min(i32::MAX as u64)),
        "containersReserved": 0,
        "totalNodes": census.nodes.len(),
        "activeNodes": nodes(NodeState::Running),
        "lostNodes": nodes(NodeState::Lost),
        "unhealthyNodes": nodes(NodeState::Unhealthy),
        "decommissioningNodes": nodes(NodeState::Draining),
        "decommissionedNodes": nodes(NodeState::Decommissioned),
        "rebootedNodes": 0,
        "shutdownNodes": 0,
    }})))
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct NodeFilter {
    #[serde(alias = "state")]
    states: Words,
    healthy: Option<bool>,
}

pub async fn nodes(visitor: Visitor, Query(pairs): Query<Vec<(String, String)>>) -> Answer {
    let filter: NodeFilter = super::parse_query(pairs)?;
    filter.states.check(&NODE_STATES)?;
    let mut nodes = visitor.client.call(ListNodes).await?;
    nodes.retain(|node| {
        filter.states.admit(state(node))
            && filter.healthy.is_none_or(|healthy| healthy == node.vitals.unhealthy.is_none())
    });
    Ok(Json(json!({ "nodes": { "node": Vec::from_iter(nodes.iter().map(node_json)) } })))
}

pub async fn node(visitor: Visitor, Path(name): Path<NodeName>) -> Answer {
    Ok(Json(json!({ "node": node_json(&visitor.client.call(GetNode(name)).await?.status) })))
}

fn state(node: &NodeStatus) -> &'static str {
    match node.state {
        NodeState::Running => "RUNNING",
        NodeState::Unhealthy => "UNHEALTHY",
        NodeState::Draining => "DECOMMISSIONING",
        NodeState::Decommissioned => "DECOMMISSIONED",
        NodeState::Lost => "LOST",
    }
}

fn node_json(node: &NodeStatus) -> Value {
    let (all, used, fault) = (node.offer.capacity, node.used, node.vitals.unhealthy.as_deref());
    json!({
        "id": node.name,
        "rack": format!("/{}", node.offer.rack),
        "state": state(node),
        "nodeHostName": node.name,
        "nodeHTTPAddress": "",
        "healthStatus": if fault.is_some() { "Unhealthy" } else { "Healthy" },
        "healthReport": fault.unwrap_or_default(),
        "lastHealthUpdate": node.heard,
        "numContainers": node.containers,
        "usedMemoryMB": megabytes(used),
        "availMemoryMB": megabytes(all).saturating_sub(megabytes(used)),
        "usedVirtualCores": vcores(used),
        "availableVirtualCores": vcores(all).saturating_sub(vcores(used)),
        "nodeLabels": node.offer.labels,
    })
}
