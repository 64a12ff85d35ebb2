//! The cluster as a whole: its nodes, pools and queues.

use creel_api::{NodeSummaryJson, PoolJson, QueueJson};
use creel_model::units::{Size, Vcores};
use creel_model::wire::user::{ListNodes, ListPools, ListQueues};
use creel_model::{NodeStatus, PoolStatus, QueueStatus, Resource, Result};

use crate::terminal::{self, or_blank, row};
use crate::{advice::CommandLine, cluster::Profile, table::TextTable};

/// How many of a queue's users are named.
const NAMED_USERS: usize = 3;

#[derive(clap::Subcommand)]
pub enum OverviewCommand {
    /// List the cluster's nodes
    Nodes {
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Show the pools that start nodes on demand, with their pending starts and last errors
    Pools {
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Show the tree of queues, with each one's guarantee, use and demand
    Queues {
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
}

impl OverviewCommand {
    pub async fn run(self, profile: &Profile) -> Result<()> {
        match self {
            Self::Nodes { json } => {
                let nodes = profile.with(async |client| client.call(ListNodes).await).await?;
                if !json {
                    return print_nodes(&nodes);
                }
                let nodes = nodes.iter().map(|node| NodeSummaryJson::new(node, &CommandLine));
                terminal::print_json(&Vec::from_iter(nodes))
            }
            Self::Pools { json } => {
                let pools = profile.with(async |client| client.call(ListPools).await).await?;
                match json {
                    true => terminal::print_json(&Vec::from_iter(pools.iter().map(PoolJson::from))),
                    false => print_pools(&pools),
                }
            }
            Self::Queues { json } => {
                let queues = profile.with(async |client| client.call(ListQueues).await).await?;
                match json {
                    true => {
                        terminal::print_json(&Vec::from_iter(queues.iter().map(QueueJson::from)))
                    }
                    false => terminal::print(queue_table(&queues)),
                }
            }
        }
    }
}

fn print_nodes(nodes: &[NodeStatus]) -> Result<()> {
    let row = |NodeStatus { name, state, offer, reason, used, containers, .. }: &NodeStatus| {
        let all = offer.capacity;
        row![
            name,
            offer.rack,
            state,
            format!("{}/{}", Vcores(used.millicores), Vcores(all.millicores)),
            format!("{}/{}", Size(used.memory), Size(all.memory)),
            format!("{}/{}", Size(used.disk), Size(all.disk)),
            containers,
            Vec::from_iter(offer.labels.iter().map(|label| label.as_str())).join(","),
            or_blank(reason.as_ref()),
        ]
    };
    let headings =
        ["NAME", "RACK", "STATE", "VCORES", "MEMORY", "DISK", "CONTAINERS", "LABELS", "REASON"];
    terminal::print_table(headings, nodes.iter().map(row))
}

fn print_pools(pools: &[PoolStatus]) -> Result<()> {
    let row = |pool: &PoolStatus| {
        let since = pool.pending.first().map(|(_, asked)| format!(", since {asked}"));
        row![
            pool.name,
            format!("{}/{}", pool.nodes.len(), pool.max_nodes),
            format!("{}{}", pool.pending.len(), or_blank(since)),
            pool.stopping.len(),
            or_blank(pool.retry_at.filter(|at| *at > creel_os::now())),
            or_blank(pool.last_error.as_ref().map(|it| format!("{}: {}", it.at, it.message))),
        ]
    };
    let headings = ["POOL", "NODES", "PENDING", "STOPPING", "NEXT TRY", "LAST ERROR"];
    terminal::print_table(headings, pools.iter().map(row))
}

pub fn queue_table(queues: &[QueueStatus]) -> String {
    let amount = |resource: Resource| match resource {
        Resource::ZERO => "-".into(),
        _ => format!("{}, {}", Vcores(resource.millicores).counted(), Size(resource.memory)),
    };
    let row = |queue: &QueueStatus| {
        let indent = "  ".repeat(queue.name.as_str().matches('/').count());
        row![
            format!("{indent}{}", queue.name),
            queue_state(queue),
            queue.guarantee_setting.as_deref().unwrap_or("-"),
            queue.limit_setting.as_deref().unwrap_or("-"),
            amount(queue.used),
            amount(queue.demand),
            format!("{:.0}%", queue.share * 100.0),
            format!("{} running, {} waiting", queue.running_apps, queue.waiting_apps),
            or_blank((queue.paused_containers > 0).then_some(queue.paused_containers)),
            queue_users(queue),
        ]
    };
    let headings = [
        "QUEUE",
        "STATE",
        "GUARANTEE",
        "LIMIT",
        "USED",
        "DEMAND",
        "SHARE",
        "APPS",
        "PAUSED",
        "USERS",
    ];
    TextTable::new(headings, queues.iter().map(row)).to_string()
}

fn queue_state(queue: &QueueStatus) -> String {
    let marks = [
        Some(if queue.stopped { "stopped" } else { "open" }),
        queue.at_limit.then_some("at its limit"),
        queue.below_guarantee.then_some("below its guarantee"),
    ];
    Vec::from_iter(marks.into_iter().flatten()).join(", ")
}

/// Names those who hold most, each with their vcores.
fn queue_users(QueueStatus { users, .. }: &QueueStatus) -> String {
    let named = users.iter().take(NAMED_USERS);
    let named = named.map(|(user, used)| format!("{user} {}", Vcores(used.millicores)));
    let more = (users.len() > NAMED_USERS).then(|| format!("{} more", users.len() - NAMED_USERS));
    Vec::from_iter(named.chain(more)).join(", ")
}
