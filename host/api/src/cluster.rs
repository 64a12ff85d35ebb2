//! The cluster's resources, nodes, queues and managers.

use std::collections::BTreeMap;

use creel_manager::ClusterSnapshot;
use creel_model::{
    Container, Interface, ManagerStatus, NodeDetail, NodeOffer, NodeState, NodeStatus, NodeVitals,
    QueueStatus, Resource, Time, Usage,
};
use serde::Serialize;
use utoipa::ToSchema;

use crate::convert_variants;

#[derive(Clone, Copy, Serialize, ToSchema)]
#[schema(as = Resource)]
pub(crate) struct ResourceJson {
    /// Thousandths of a vcore.
    millicores: u64,
    memory: u64,
    disk: u64,
}

impl From<Resource> for ResourceJson {
    fn from(Resource { millicores, memory, disk }: Resource) -> Self {
        Self { millicores, memory, disk }
    }
}

/// Resources multiplied by how long they were held, and what else was consumed.
#[derive(Serialize, ToSchema)]
#[schema(as = Usage)]
pub(crate) struct UsageJson {
    vcore_seconds: f64,
    /// Bytes multiplied by seconds.
    memory_seconds: f64,
    master_vcore_seconds: f64,
    master_memory_seconds: f64,
    fuel: u64,
    /// Only `creel admin usage` counts stored bytes. An application shows 0.
    stored_bytes: u64,
}

impl From<Usage> for UsageJson {
    fn from(usage: Usage) -> Self {
        Self {
            vcore_seconds: usage.vcore_seconds,
            memory_seconds: usage.memory_seconds,
            master_vcore_seconds: usage.master_vcore_seconds,
            master_memory_seconds: usage.master_memory_seconds,
            fuel: usage.fuel,
            stored_bytes: usage.stored_bytes,
        }
    }
}

#[derive(PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum NodeStateJson {
    Running,
    Unhealthy,
    Draining,
    Decommissioned,
    Lost,
}

convert_variants!(NodeState => NodeStateJson: Running, Unhealthy, Draining, Decommissioned, Lost);

/// A node as the REST API shows it.
#[derive(Serialize)]
pub struct NodeJson {
    name: String,
    state: NodeStateJson,
    offer: OfferJson,
    vitals: VitalsJson,
    used: ResourceJson,
    containers: u64,
    heard: Option<u64>,
    connected: bool,
    /// Why it takes no work.
    reason: Option<String>,
    pool: Option<String>,
    /// When its time limit ends its tasks.
    ends: Option<u64>,
}

impl NodeJson {
    pub fn new(node: &NodeStatus, interface: &dyn Interface) -> Self {
        Self {
            name: node.name.to_string(),
            state: node.state.into(),
            offer: (&node.offer).into(),
            vitals: VitalsJson::new(&node.vitals, interface),
            used: node.used.into(),
            containers: node.containers,
            heard: node.heard.map(|time| time.0),
            connected: node.connected,
            pool: node.pool.as_ref().map(ToString::to_string),
            ends: node.ends.map(|time| time.0),
            reason: node.reason.as_deref().map(|why| interface.reword(why)),
        }
    }
}

/// A node as `creel nodes` prints it: with its offer spread out, and its time in RFC 3339.
#[derive(Serialize)]
pub struct NodeSummaryJson {
    name: String,
    state: NodeStateJson,
    rack: String,
    labels: Vec<String>,
    address: String,
    capacity: ResourceJson,
    vitals: VitalsJson,
    used: ResourceJson,
    containers: u64,
    heard: Option<String>,
    reason: Option<String>,
    pool: Option<String>,
    ends: Option<String>,
}

impl NodeSummaryJson {
    pub fn new(node: &NodeStatus, interface: &dyn Interface) -> Self {
        let OfferJson { rack, labels, address, capacity, .. } = (&node.offer).into();
        Self {
            name: node.name.to_string(),
            state: node.state.into(),
            rack,
            labels,
            address,
            capacity,
            vitals: VitalsJson::new(&node.vitals, interface),
            used: node.used.into(),
            containers: node.containers,
            heard: node.heard.map(|time| time.to_string()),
            pool: node.pool.as_ref().map(ToString::to_string),
            ends: node.ends.map(|time| time.to_string()),
            reason: node.reason.as_deref().map(|why| interface.reword(why)),
        }
    }
}

#[derive(Serialize)]
struct OfferJson {
    rack: String,
    labels: Vec<String>,
    address: String,
    capacity: ResourceJson,
    allowance: ResourceJson,
}

impl From<&NodeOffer> for OfferJson {
    fn from(offer: &NodeOffer) -> Self {
        Self {
            rack: offer.rack.to_string(),
            labels: offer.labels.iter().map(ToString::to_string).collect(),
            address: offer.address.to_string(),
            capacity: offer.capacity.into(),
            allowance: offer.allowance.into(),
        }
    }
}

#[derive(Serialize)]
struct VitalsJson {
    unhealthy: Option<String>,
    cache_bytes: u64,
    cache_files: u64,
    cache_hits: u64,
    fetches: u64,
    compilations: u64,
}

impl VitalsJson {
    fn new(vitals: &NodeVitals, interface: &dyn Interface) -> Self {
        Self {
            unhealthy: vitals.unhealthy.as_deref().map(|why| interface.reword(why)),
            cache_bytes: vitals.cache_bytes,
            cache_files: vitals.cache_files,
            cache_hits: vitals.cache_hits,
            fetches: vitals.fetches,
            compilations: vitals.compilations,
        }
    }
}

/// A node, with those of its containers that the caller may see.
#[derive(Serialize)]
pub struct NodeDetailJson {
    status: NodeJson,
    containers: Vec<ContainerJson>,
}

impl NodeDetailJson {
    pub fn new(node: &NodeDetail, interface: &dyn Interface) -> Self {
        Self {
            status: NodeJson::new(&node.status, interface),
            containers: node.containers.iter().map(Into::into).collect(),
        }
    }
}

#[derive(Serialize)]
struct ContainerJson {
    id: String,
    app: String,
    user: String,
    resource: ResourceJson,
    master: bool,
}

impl From<&Container> for ContainerJson {
    fn from(container: &Container) -> Self {
        Self {
            id: container.id.to_string(),
            app: container.attempt.app.to_string(),
            user: container.user.to_string(),
            resource: container.resource.into(),
            master: container.master,
        }
    }
}

/// A queue, with the queues below it counted in.
#[derive(Serialize)]
pub struct QueueJson {
    name: String,
    stopped: bool,
    weight: f64,
    guarantee: ResourceJson,
    limit: ResourceJson,
    /// The guarantee and the limit as they are set, in words.
    guarantee_setting: Option<String>,
    limit_setting: Option<String>,
    at_limit: bool,
    below_guarantee: bool,
    /// What each user holds in the applications that the caller may view.
    users: BTreeMap<String, ResourceJson>,
    share: f64,
    used: ResourceJson,
    masters: ResourceJson,
    demand: ResourceJson,
    waiting_containers: u64,
    paused_containers: u64,
    running_apps: u64,
    waiting_apps: u64,
}

impl From<&QueueStatus> for QueueJson {
    fn from(queue: &QueueStatus) -> Self {
        Self {
            name: queue.name.to_string(),
            stopped: queue.stopped,
            weight: queue.weight,
            guarantee: queue.guarantee.into(),
            limit: queue.limit.into(),
            guarantee_setting: queue.guarantee_setting.clone(),
            limit_setting: queue.limit_setting.clone(),
            at_limit: queue.at_limit,
            below_guarantee: queue.below_guarantee,
            users: queue
                .users
                .iter()
                .map(|(user, used)| (user.to_string(), (*used).into()))
                .collect(),
            share: queue.share,
            used: queue.used.into(),
            masters: queue.masters.into(),
            demand: queue.demand.into(),
            waiting_containers: queue.waiting_containers,
            paused_containers: queue.paused_containers,
            running_apps: queue.running_apps,
            waiting_apps: queue.waiting_apps,
        }
    }
}

/// A manager, as `creel admin managers` lists it.
#[derive(Serialize)]
pub struct ManagerJson {
    pub address: String,
    pub state: &'static str,
    pub answering: bool,
}

impl From<ManagerStatus> for ManagerJson {
    fn from(ManagerStatus { address, active, answering }: ManagerStatus) -> Self {
        Self { address, state: if active { "active" } else { "standby" }, answering }
    }
}

/// The cluster's use at one moment: a point on the web UI's charts.
#[derive(Clone, Copy, Serialize)]
pub struct SampleJson {
    pub at: u64,
    /// Samples with different terms have a restart or a failover between them.
    term: u64,
    capacity: ResourceJson,
    used: ResourceJson,
    /// Both counts of tasks only grow, until another manager takes over.
    tasks_succeeded: u64,
    tasks_failed: u64,
}

impl SampleJson {
    pub fn new(cluster: &ClusterSnapshot, at: Time) -> Self {
        Self {
            at: at.0,
            term: cluster.term,
            capacity: cluster.capacity().into(),
            used: cluster.sum(|queue| queue.used).into(),
            tasks_succeeded: cluster.totals.tasks_succeeded,
            tasks_failed: cluster.totals.tasks_failed,
        }
    }
}

/// What the web UI's first page shows.
#[derive(Serialize)]
pub struct OverviewJson {
    now: SampleJson,
    history: Vec<SampleJson>,
    /// How many nodes are in each state. A state that no node is in is left out.
    nodes: BTreeMap<NodeStateJson, u64>,
    containers: u64,
    running_apps: u64,
    waiting_apps: u64,
}

impl OverviewJson {
    pub fn new(cluster: &ClusterSnapshot, now: Time, history: Vec<SampleJson>) -> Self {
        let mut nodes = BTreeMap::new();
        for node in &cluster.nodes {
            *nodes.entry(node.state.into()).or_default() += 1;
        }
        Self {
            now: SampleJson::new(cluster, now),
            history,
            nodes,
            containers: cluster.containers(),
            running_apps: cluster.sum(|queue| queue.running_apps),
            waiting_apps: cluster.sum(|queue| queue.waiting_apps),
        }
    }
}
