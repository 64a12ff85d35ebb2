//! The file that describes a simulation's nodes and applications.

use std::net::SocketAddr;

use creel_model::config::{read_toml, refuse_key};
use creel_model::units::{GIB, MIB, Size, Span, Vcores};
use creel_model::{GroupName, Label, NodeOffer, QueueName, Resource, Result, UserName, refuse};
use serde::Deserialize;

/// The most nodes, and the most applications, in one simulation.
const MAX_ENTITIES: u64 = 100_000;
const MAX_TASKS: u64 = 100_000_000;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Workload {
    pub nodes: Vec<NodeGroup>,
    pub apps: Vec<AppGroup>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct NodeGroup {
    #[serde(default = "one")]
    pub count: u64,
    cpu: Vcores,
    memory: Option<Size>,
    disk: Option<Size>,
    #[serde(default)]
    labels: Vec<Label>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct AppGroup {
    /// So many are submitted, the first `at` and then one `every` so often.
    #[serde(default = "one")]
    pub count: u64,
    #[serde(default)]
    pub at: Span,
    #[serde(default)]
    pub every: Span,
    pub queue: Option<QueueName>,
    pub user: Option<UserName>,
    #[serde(default)]
    pub groups: Vec<GroupName>,
    #[serde(default)]
    pub priority: i32,
    #[serde(default)]
    pub require: Vec<Label>,
    /// One task makes a plain program, and more an array.
    #[serde(default = "one")]
    pub tasks: u64,
    /// How long each task runs.
    pub duration: Span,
    cpu: Option<Vcores>,
    memory: Option<Size>,
    disk: Option<Size>,
}

fn one() -> u64 {
    1
}

impl Workload {
    pub fn parse(text: &str) -> Result<Self> {
        let workload: Self = read_toml(text)?;
        if let Some(index) = workload.apps.iter().position(|apps| apps.tasks == 0) {
            let path = ["apps", &index.to_string(), "tasks"];
            return Err(refuse_key(text, &path, "`tasks` must be more than zero"));
        }
        let Self { nodes, apps } = &workload;
        at_most(MAX_ENTITIES, "nodes", nodes.iter().map(|nodes| nodes.count))?;
        at_most(MAX_ENTITIES, "applications", apps.iter().map(|apps| apps.count))?;
        at_most(MAX_TASKS, "tasks", apps.iter().map(|apps| apps.count.saturating_mul(apps.tasks)))?;
        Ok(workload)
    }
}

fn at_most(most: u64, what: &str, counts: impl Iterator<Item = u64>) -> Result<()> {
    let all = counts.fold(0, u64::saturating_add);
    if all > most {
        refuse!(Limit, "the workload has {all} {what}\nhelp: scale it down to {most} or fewer");
    }
    Ok(())
}

impl NodeGroup {
    /// Memory and disk that are left out are ample.
    pub fn offer(&self) -> Result<NodeOffer> {
        let for_each_core = |bytes: u64| self.cpu.0.div_ceil(1000).saturating_mul(bytes);
        let capacity = Resource {
            millicores: self.cpu.0,
            memory: self.memory.map_or(for_each_core(4 * GIB), |size| size.0),
            disk: self.disk.map_or(for_each_core(64 * GIB), |size| size.0),
        };
        Ok(NodeOffer {
            rack: "default".parse()?,
            labels: self.labels.clone(),
            address: SocketAddr::from(([0, 0, 0, 0], 0)),
            capacity,
            allowance: Resource::ZERO,
        })
    }
}

impl AppGroup {
    /// What is left out is as for `creel run`.
    pub fn resource(&self) -> Resource {
        Resource {
            millicores: self.cpu.map_or(1000, |cpu| cpu.0),
            memory: self.memory.map_or(512 * MIB, |size| size.0),
            disk: self.disk.map_or(GIB, |size| size.0),
        }
    }
}
