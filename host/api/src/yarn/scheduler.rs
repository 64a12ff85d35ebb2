//! The queues, in the shape that YARN gives for the scheduler that has the policy's name.

use std::collections::BTreeMap;

use creel_manager::ClusterSnapshot;
use creel_model::{QueueName, QueueStatus, Resource, config::PolicyName};
use serde::Serialize;

use super::units::{megabytes, vcores};

/// What YARN calls a queue: `root.ml.train` for `ml/train`.
pub fn queue_path(queue: &QueueName) -> String {
    format!("root.{}", queue.as_str().replace('/', "."))
}

#[derive(Serialize)]
#[serde(tag = "type", rename_all = "camelCase", rename_all_fields = "camelCase")]
pub enum SchedulerInfo {
    FifoScheduler {
        capacity: f64,
        used_capacity: f64,
        qstate: &'static str,
        num_nodes: usize,
        num_containers: u64,
        used_node_capacity: u64,
        avail_node_capacity: u64,
        total_node_capacity: u64,
    },
    CapacityScheduler {
        queue_name: &'static str,
        capacity: f64,
        max_capacity: f64,
        used_capacity: f64,
        queues: QueueInfoList<CapacityQueueInfo>,
    },
    FairScheduler {
        root_queue: FairQueueInfo,
    },
}

#[derive(Serialize)]
pub struct QueueInfoList<Info> {
    queue: Vec<Info>,
}

impl<Info> QueueInfoList<Info> {
    fn is_empty(&self) -> bool {
        self.queue.is_empty()
    }
}

/// A queue has either a list of children or a leaf's type, and never both.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct CapacityQueueInfo {
    #[serde(rename = "type", skip_serializing_if = "Option::is_none")]
    leaf_type: Option<&'static str>,
    queue_name: String,
    queue_path: String,
    state: &'static str,
    capacity: f64,
    max_capacity: f64,
    used_capacity: f64,
    absolute_capacity: f64,
    absolute_max_capacity: f64,
    absolute_used_capacity: f64,
    num_applications: u64,
    num_active_applications: u64,
    num_pending_applications: u64,
    resources_used: ResourceInfo,
    used_resources: String,
    #[serde(skip_serializing_if = "QueueInfoList::is_empty")]
    queues: QueueInfoList<Self>,
}

/// A queue has either a list of children or a leaf's type. The root counts no applications.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct FairQueueInfo {
    #[serde(rename = "type", skip_serializing_if = "Option::is_none")]
    leaf_type: Option<&'static str>,
    queue_name: String,
    scheduling_policy: &'static str,
    min_resources: ResourceInfo,
    max_resources: ResourceInfo,
    used_resources: ResourceInfo,
    demand_resources: ResourceInfo,
    fair_resources: ResourceInfo,
    cluster_resources: ResourceInfo,
    #[serde(skip_serializing_if = "Option::is_none")]
    num_active_apps: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    num_pending_apps: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    child_queues: Option<QueueInfoList<Self>>,
}

#[derive(Serialize)]
struct ResourceInfo {
    memory: u64,
    #[serde(rename = "vCores")]
    vcores: u64,
}

impl From<Resource> for ResourceInfo {
    fn from(amount: Resource) -> Self {
        Self { memory: megabytes(amount), vcores: vcores(amount) }
    }
}

impl From<&ClusterSnapshot> for SchedulerInfo {
    fn from(cluster: &ClusterSnapshot) -> Self {
        let queues = QueuesByParent::new(cluster);
        let capacity = queues.capacity;
        let used = cluster.sum(|queue| queue.used);
        match cluster.policy {
            PolicyName::Fifo => Self::FifoScheduler {
                capacity: 1.0,
                used_capacity: percent(used, capacity) / 100.0,
                qstate: "RUNNING",
                num_nodes: cluster.nodes.len(),
                num_containers: cluster.containers(),
                used_node_capacity: megabytes(used),
                avail_node_capacity: megabytes(capacity).saturating_sub(megabytes(used)),
                total_node_capacity: megabytes(capacity),
            },
            PolicyName::Capacity => Self::CapacityScheduler {
                queue_name: "root",
                capacity: 100.0,
                max_capacity: 100.0,
                used_capacity: percent(used, capacity),
                queues: queues.children(None, |queue| queues.capacity_queue(queue, capacity)),
            },
            PolicyName::Fair => Self::FairScheduler {
                root_queue: FairQueueInfo {
                    leaf_type: None,
                    queue_name: "root".into(),
                    scheduling_policy: "fair",
                    min_resources: Resource::ZERO.into(),
                    max_resources: capacity.into(),
                    used_resources: used.into(),
                    demand_resources: (used + cluster.sum(|queue| queue.demand)).into(),
                    fair_resources: capacity.into(),
                    cluster_resources: capacity.into(),
                    num_active_apps: None,
                    num_pending_apps: None,
                    child_queues: Some(queues.children(None, |queue| queues.fair_queue(queue))),
                },
            },
        }
    }
}

struct QueuesByParent<'a> {
    /// The queues at the top of the tree are under `None`.
    children: BTreeMap<Option<QueueName>, Vec<&'a QueueStatus>>,
    /// The capacity of the nodes that take work, which guarantees and limits are parts of.
    capacity: Resource,
}

impl<'a> QueuesByParent<'a> {
    fn new(cluster: &'a ClusterSnapshot) -> Self {
        let mut children = BTreeMap::<_, Vec<_>>::new();
        for queue in &cluster.queues {
            children.entry(queue.name.parent()).or_default().push(queue);
        }
        let running = cluster.nodes_in(creel_model::NodeState::Running);
        Self { children, capacity: running.map(|node| node.offer.capacity).sum() }
    }

    fn children<Info>(
        &self,
        parent: Option<&QueueStatus>,
        convert: impl Fn(&QueueStatus) -> Info,
    ) -> QueueInfoList<Info> {
        let children = self.children.get(&parent.map(|parent| parent.name.clone()));
        QueueInfoList { queue: children.into_iter().flatten().copied().map(convert).collect() }
    }

    fn capacity_queue(&self, queue: &QueueStatus, parent_guarantee: Resource) -> CapacityQueueInfo {
        let queues =
            self.children(Some(queue), |child| self.capacity_queue(child, queue.guarantee));
        let used = ResourceInfo::from(queue.used);
        CapacityQueueInfo {
            leaf_type: queues.is_empty().then_some("capacitySchedulerLeafQueueInfo"),
            queue_name: queue.name.as_str().rsplit('/').next().unwrap_or_default().into(),
            queue_path: queue_path(&queue.name),
            state: if queue.stopped { "STOPPED" } else { "RUNNING" },
            capacity: percent(queue.guarantee, parent_guarantee),
            max_capacity: percent(queue.limit, parent_guarantee).min(100.0),
            used_capacity: percent(queue.used, queue.guarantee),
            absolute_capacity: percent(queue.guarantee, self.capacity),
            absolute_max_capacity: percent(queue.limit, self.capacity),
            absolute_used_capacity: percent(queue.used, self.capacity),
            num_applications: queue.running_apps + queue.waiting_apps,
            num_active_applications: queue.running_apps,
            num_pending_applications: queue.waiting_apps,
            used_resources: format!("<memory:{}, vCores:{}>", used.memory, used.vcores),
            resources_used: used,
            queues,
        }
    }

    fn fair_queue(&self, queue: &QueueStatus) -> FairQueueInfo {
        let children = self.children(Some(queue), |child| self.fair_queue(child));
        let share = self.capacity.zip(self.capacity, |all, _| (all as f64 * queue.share) as u64);
        FairQueueInfo {
            leaf_type: children.is_empty().then_some("fairSchedulerLeafQueueInfo"),
            queue_name: queue_path(&queue.name),
            scheduling_policy: "fair",
            min_resources: queue.guarantee.into(),
            max_resources: queue.limit.into(),
            used_resources: queue.used.into(),
            demand_resources: (queue.used + queue.demand).into(),
            fair_resources: share.into(),
            cluster_resources: self.capacity.into(),
            num_active_apps: Some(queue.running_apps),
            num_pending_apps: Some(queue.waiting_apps),
            child_queues: (!children.is_empty()).then_some(children),
        }
    }
}

/// The larger of `part`'s shares of the vcores and of the memory, to two decimals.
fn percent(part: Resource, whole: Resource) -> f64 {
    let ratio = |part, whole| if whole == 0 { 0.0 } else { part as f64 / whole as f64 };
    let share = ratio(part.millicores, whole.millicores).max(ratio(part.memory, whole.memory));
    (share * 10_000.0).round() / 100.0
}
