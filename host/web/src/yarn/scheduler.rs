//! The queues, in the shape that YARN gives for the scheduler of the same name.

use std::collections::BTreeMap;

use axum::{Json, extract::State};
use creel_manager::ClusterSnapshot;
use creel_model::{QueueName, QueueStatus, Resource, config::PolicyName};
use serde_json::{Value, json};

use super::{megabytes, vcores};
use crate::{Shared, error::Answer, session::Visitor};

pub async fn describe(_: Visitor, State(site): State<Shared>) -> Answer {
    let census = site.front.snapshot()?;
    let tree = Tree::of(&census);
    let info = match census.policy {
        PolicyName::Fifo => tree.fifo(),
        PolicyName::Capacity => tree.capacity(),
        PolicyName::Fair => tree.fair(),
    };
    Ok(Json(json!({ "scheduler": { "schedulerInfo": info } })))
}

struct Tree<'a> {
    census: &'a ClusterSnapshot,
    /// `None` is the root.
    by_parent: BTreeMap<Option<QueueName>, Vec<&'a QueueStatus>>,
    all: Resource,
    used: Resource,
}

impl<'a> Tree<'a> {
    fn of(census: &'a ClusterSnapshot) -> Self {
        let mut by_parent = BTreeMap::<_, Vec<_>>::new();
        for queue in &census.queues {
            by_parent.entry(queue.name.parent()).or_default().push(queue);
        }
        Self { census, by_parent, all: census.capacity(), used: census.sum(|queue| queue.used) }
    }

    fn children(&self, parent: Option<&QueueStatus>) -> impl Iterator<Item = &'a QueueStatus> {
        let parent = parent.map(|parent| parent.name.clone());
        self.by_parent.get(&parent).into_iter().flatten().copied()
    }

    fn fifo(&self) -> Value {
        json!({
            "type": "fifoScheduler",
            "capacity": 1.0,
            "usedCapacity": percent(self.used, self.all) / 100.0,
            "qstate": "RUNNING",
            "numNodes": self.census.nodes.len(),
            "numContainers": self.census.containers(),
            "usedNodeCapacity": megabytes(self.used),
            "availNodeCapacity": megabytes(self.all).saturating_sub(megabytes(self.used)),
            "totalNodeCapacity": megabytes(self.all),
        })
    }

    fn capacity(&self) -> Value {
        let queues = self.children(None).map(|queue| self.capacity_queue(queue, self.all));
        json!({
            "type": "capacityScheduler",
            "queueName": "root",
            "capacity": 100.0,
            "maxCapacity": 100.0,
            "usedCapacity": percent(self.used, self.all),
            "queues": { "queue": Vec::from_iter(queues) },
        })
    }

    fn capacity_queue(&self, queue: &QueueStatus, parent: Resource) -> Value {
        let children = self.children(Some(queue));
        let children = children.map(|child| self.capacity_queue(child, queue.guarantee)).collect();
        let info = json!({
            "queueName": queue.name.as_str().rsplit('/').next(),
            "queuePath": path(&queue.name),
            "state": if queue.stopped { "STOPPED" } else { "RUNNING" },
            "capacity": percent(queue.guarantee, parent),
            "maxCapacity": percent(queue.limit, parent).min(100.0),
            "usedCapacity": percent(queue.used, queue.guarantee),
            "absoluteCapacity": percent(queue.guarantee, self.all),
            "absoluteMaxCapacity": percent(queue.limit, self.all),
            "absoluteUsedCapacity": percent(queue.used, self.all),
            "numApplications": queue.running_apps + queue.waiting_apps,
            "numActiveApplications": queue.running_apps,
            "numPendingApplications": queue.waiting_apps,
            "resourcesUsed": resource(queue.used),
            "usedResources": format!("<memory:{}, vCores:{}>", megabytes(queue.used), vcores(queue.used)),
        });
        parent_or_leaf(info, ("queues", children), "capacitySchedulerLeafQueueInfo")
    }

    fn fair(&self) -> Value {
        let queues = Vec::from_iter(self.children(None).map(|queue| self.fair_queue(queue)));
        json!({
            "type": "fairScheduler",
            "rootQueue": {
                "queueName": "root",
                "schedulingPolicy": "fair",
                "minResources": resource(Resource::ZERO),
                "maxResources": resource(self.all),
                "usedResources": resource(self.used),
                "demandResources": resource(self.used + self.census.sum(|queue| queue.demand)),
                "fairResources": resource(self.all),
                "clusterResources": resource(self.all),
                "childQueues": { "queue": queues },
            },
        })
    }

    fn fair_queue(&self, queue: &QueueStatus) -> Value {
        let children = self.children(Some(queue)).map(|child| self.fair_queue(child)).collect();
        let share = self.all.zip(self.all, |all, _| (all as f64 * queue.share) as u64);
        let info = json!({
            "queueName": path(&queue.name),
            "schedulingPolicy": "fair",
            "minResources": resource(queue.guarantee),
            "maxResources": resource(queue.limit),
            "usedResources": resource(queue.used),
            "demandResources": resource(queue.used + queue.demand),
            "fairResources": resource(share),
            "clusterResources": resource(self.all),
            "numActiveApps": queue.running_apps,
            "numPendingApps": queue.waiting_apps,
        });
        parent_or_leaf(info, ("childQueues", children), "fairSchedulerLeafQueueInfo")
    }
}

/// A parent lists its children under `key`, and a leaf has a type instead.
fn parent_or_leaf(mut info: Value, (key, children): (&str, Vec<Value>), leaf: &str) -> Value {
    match children.is_empty() {
        true => info["type"] = leaf.into(),
        false => info[key] = json!({ "queue": children }),
    }
    info
}

/// What YARN calls a queue.
pub(super) fn path(queue: &QueueName) -> String {
    format!("root.{}", queue.as_str().replace('/', "."))
}

fn resource(amount: Resource) -> Value {
    json!({ "memory": megabytes(amount), "vCores": vcores(amount) })
}

/// The larger of the shares of vcores and of memory.
fn percent(part: Resource, whole: Resource) -> f64 {
    let ratio = |part, whole| if whole == 0 { 0.0 } else { part as f64 / whole as f64 };
    let share = ratio(part.millicores, whole.millicores).max(ratio(part.memory, whole.memory));
    (share * 10_000.0).round() / 100.0
}
