//! The pools that start nodes on demand.

use creel_model::PoolStatus;
use serde::Serialize;

/// A pool, with its times in RFC 3339.
#[derive(Serialize)]
pub struct PoolJson {
    name: String,
    max_nodes: u32,
    nodes: Vec<String>,
    pending: Vec<PendingJson>,
    stopping: Vec<String>,
    failures: u64,
    last_error: Option<PoolErrorJson>,
    retry_at: Option<String>,
}

#[derive(Serialize)]
struct PendingJson {
    node: String,
    asked: String,
}

#[derive(Serialize)]
struct PoolErrorJson {
    at: String,
    message: String,
}

impl From<&PoolStatus> for PoolJson {
    fn from(pool: &PoolStatus) -> Self {
        let pending = pool.pending.iter();
        Self {
            name: pool.name.to_string(),
            max_nodes: pool.max_nodes,
            nodes: pool.nodes.iter().map(ToString::to_string).collect(),
            pending: pending
                .map(|(node, at)| PendingJson { node: node.to_string(), asked: at.to_string() })
                .collect(),
            stopping: pool.stopping.iter().map(ToString::to_string).collect(),
            failures: pool.failures,
            last_error: (pool.last_error.as_ref())
                .map(|it| PoolErrorJson { at: it.at.to_string(), message: it.message.clone() }),
            retry_at: pool.retry_at.map(|at| at.to_string()),
        }
    }
}
