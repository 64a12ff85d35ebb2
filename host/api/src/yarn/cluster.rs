//! The cluster and its nodes.

use creel_manager::ClusterSnapshot;
use creel_model::{ClusterId, Interface, NodeState, NodeStatus, Time};
use serde::Serialize;

use super::units::{megabytes, vcores};

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ClusterInfo {
    id: u32,
    started_on: u64,
    state: &'static str,
    ha_state: &'static str,
    rm_state_store_name: &'static str,
    resource_manager_version: &'static str,
    resource_manager_build_version: String,
    resource_manager_version_built_on: &'static str,
    hadoop_version: &'static str,
    hadoop_build_version: String,
    hadoop_version_built_on: &'static str,
}

impl ClusterInfo {
    /// `version` is Creel's, and stands in for Hadoop's too.
    pub fn new(cluster: ClusterId, started: Time, is_active: bool, version: &'static str) -> Self {
        let build = format!("Creel {version}");
        Self {
            id: cluster.0,
            started_on: started.0,
            state: "STARTED",
            ha_state: if is_active { "ACTIVE" } else { "STANDBY" },
            rm_state_store_name: "raft",
            resource_manager_version: version,
            resource_manager_build_version: build.clone(),
            resource_manager_version_built_on: "",
            hadoop_version: version,
            hadoop_build_version: build,
            hadoop_version_built_on: "",
        }
    }
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ClusterMetricsInfo {
    apps_submitted: u64,
    apps_completed: u64,
    apps_pending: u64,
    apps_running: u64,
    apps_failed: u64,
    apps_killed: u64,
    #[serde(rename = "totalMB")]
    total_mb: u64,
    #[serde(rename = "allocatedMB")]
    allocated_mb: u64,
    #[serde(rename = "availableMB")]
    available_mb: u64,
    #[serde(rename = "pendingMB")]
    pending_mb: u64,
    #[serde(rename = "reservedMB")]
    reserved_mb: u64,
    total_virtual_cores: u64,
    allocated_virtual_cores: u64,
    available_virtual_cores: u64,
    pending_virtual_cores: u64,
    reserved_virtual_cores: u64,
    containers_allocated: u64,
    containers_pending: u64,
    containers_reserved: u64,
    total_nodes: usize,
    active_nodes: usize,
    lost_nodes: usize,
    unhealthy_nodes: usize,
    decommissioning_nodes: usize,
    decommissioned_nodes: usize,
    rebooted_nodes: usize,
    shutdown_nodes: usize,
}

impl From<&ClusterSnapshot> for ClusterMetricsInfo {
    fn from(cluster: &ClusterSnapshot) -> Self {
        let capacity = cluster.capacity();
        let used = cluster.sum(|queue| queue.used);
        let demand = cluster.sum(|queue| queue.demand);
        let nodes_in = |state| cluster.nodes_in(state).count();
        Self {
            apps_submitted: cluster.totals.submitted,
            apps_completed: cluster.totals.succeeded,
            apps_pending: cluster.sum(|queue| queue.waiting_apps),
            apps_running: cluster.sum(|queue| queue.running_apps),
            apps_failed: cluster.totals.failed,
            apps_killed: cluster.totals.killed,
            total_mb: megabytes(capacity),
            allocated_mb: megabytes(used),
            available_mb: megabytes(capacity).saturating_sub(megabytes(used)),
            pending_mb: megabytes(demand),
            reserved_mb: 0,
            total_virtual_cores: vcores(capacity),
            allocated_virtual_cores: vcores(used),
            available_virtual_cores: vcores(capacity).saturating_sub(vcores(used)),
            pending_virtual_cores: vcores(demand),
            reserved_virtual_cores: 0,
            containers_allocated: cluster.containers(),
            // A master may ask for any number of containers, and the cap keeps the sum in range.
            containers_pending: cluster.sum(|queue| queue.waiting_containers.min(i32::MAX as u64)),
            containers_reserved: 0,
            total_nodes: cluster.nodes.len(),
            active_nodes: nodes_in(NodeState::Running),
            lost_nodes: nodes_in(NodeState::Lost),
            unhealthy_nodes: nodes_in(NodeState::Unhealthy),
            decommissioning_nodes: nodes_in(NodeState::Draining),
            decommissioned_nodes: nodes_in(NodeState::Decommissioned),
            rebooted_nodes: 0,
            shutdown_nodes: 0,
        }
    }
}

pub fn node_state(state: NodeState) -> &'static str {
    match state {
        NodeState::Running => "RUNNING",
        NodeState::Unhealthy => "UNHEALTHY",
        NodeState::Draining => "DECOMMISSIONING",
        NodeState::Decommissioned => "DECOMMISSIONED",
        NodeState::Lost => "LOST",
    }
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct NodeInfo {
    id: String,
    rack: String,
    state: &'static str,
    node_host_name: String,
    #[serde(rename = "nodeHTTPAddress")]
    node_http_address: &'static str,
    health_status: &'static str,
    health_report: String,
    last_health_update: u64,
    num_containers: u64,
    #[serde(rename = "usedMemoryMB")]
    used_memory_mb: u64,
    #[serde(rename = "availMemoryMB")]
    avail_memory_mb: u64,
    used_virtual_cores: u64,
    available_virtual_cores: u64,
    node_labels: Vec<String>,
}

impl NodeInfo {
    pub fn new(node: &NodeStatus, interface: &dyn Interface) -> Self {
        let capacity = node.offer.capacity;
        let fault = node.vitals.unhealthy.as_deref();
        Self {
            id: node.name.to_string(),
            rack: format!("/{}", node.offer.rack),
            state: node_state(node.state),
            node_host_name: node.name.to_string(),
            node_http_address: "",
            health_status: if fault.is_some() { "Unhealthy" } else { "Healthy" },
            health_report: interface.reword(fault.unwrap_or_default()),
            last_health_update: node.heard.map_or(0, |time| time.0),
            num_containers: node.containers,
            used_memory_mb: megabytes(node.used),
            avail_memory_mb: megabytes(capacity).saturating_sub(megabytes(node.used)),
            used_virtual_cores: vcores(node.used),
            available_virtual_cores: vcores(capacity).saturating_sub(vcores(node.used)),
            node_labels: node.offer.labels.iter().map(ToString::to_string).collect(),
        }
    }
}
