//! What an operator says of a node, and what the machine supplies for the rest.

use std::{
    net::SocketAddr,
    path::{Path, PathBuf},
    time::Duration,
};

use creel_auth::Ticket;
use creel_model::units::{GIB, MIB, Size, Vcores};
use creel_model::wire::service::Service;
use creel_model::{
    Hash, Job, Label, NodeName, NodeOffer, PoolNodeSpec, RackName, Resource, Result, UserName,
    refuse,
};
use creel_reuse::ResultFolder;

use crate::{cgroup, disk::free_disk, lifespan::Lifespan};

#[derive(Clone, Default)]
pub struct Options {
    pub dir: PathBuf,
    /// The ticket, which is needed at the first start only.
    pub join: Option<Ticket>,
    /// The default is the host's name.
    pub name: Option<NodeName>,
    pub rack: Option<RackName>,
    pub labels: Vec<Label>,
    pub listen: Option<SocketAddr>,
    /// Port 0 stands for the one that it listens on.
    pub advertise: Option<SocketAddr>,
    pub millicores: Option<u64>,
    pub memory: Option<u64>,
    pub disk: Option<u64>,
    /// The allowance for masters.
    pub master_memory: Option<u64>,
    /// The room for fetched files and compiled code together.
    pub cache_size: Option<u64>,
    /// With less free disk than this, the node is unhealthy.
    pub min_free_disk: Option<u64>,
    pub health_script: Option<PathBuf>,
    pub services: Vec<Service>,
    /// Where compiled code is kept, if not under `dir`. Several nodes may share it.
    pub code_cache: Option<PathBuf>,
    /// Where results are stored in place of the manager. This is for a cluster with one user.
    pub results: Option<ResultFolder>,
    /// Identifies the compiler, so that code from another version of it is never loaded.
    pub code_version: String,
    /// The component that holds the built-in masters.
    pub built_in: &'static [u8],
    /// How long a runner carries on without its daemon.
    pub orphan_limit: Duration,
    /// A user whose runner starts with the node, so that their first task need not wait for it.
    pub first_user: Option<UserName>,
    pub lifespan: Option<Lifespan>,
}

impl Options {
    /// What the node's ticket tells it to be, if a pool started it.
    pub fn pool_node(&self) -> Option<&PoolNodeSpec> {
        self.join.as_ref()?.0.pool_node.as_ref()
    }

    /// Fills in what a pool's ticket says. A pool's nodes may all be given one folder, so each takes
    /// its own inside that.
    pub(crate) fn with_pool_spec(mut self) -> Result<Self> {
        let (Some(spec), Some(Ticket(ticket))) = (self.pool_node().cloned(), &self.join) else {
            return Ok(self);
        };
        let PoolNodeSpec { name, millicores, memory, disk, labels } = spec;
        // Another cluster, or this one after a restore, may use the same name.
        self.dir.push(format!("{name}-{:.8}", Hash::of(&ticket.secret.0).to_string()));
        let amounts = [
            ("cpu", &mut self.millicores, Some(millicores)),
            ("memory", &mut self.memory, memory),
            ("disk", &mut self.disk, disk),
        ];
        for (key, own, pools) in amounts {
            if own.zip(pools).is_some_and(|(own, pools)| own < pools) {
                refuse!(
                    Invalid,
                    "`--{key}` is less than the `{key}` that the pool counts on\n\
                     help: leave it out, and set it in the pool"
                );
            }
            *own = own.or(pools);
        }
        self.name.get_or_insert(name);
        self.labels.retain(|label| !labels.contains(label));
        self.labels.extend(labels);
        Ok(self)
    }

    pub fn name_or_host(&self) -> Result<NodeName> {
        let host = || rustix::system::uname().nodename().to_string_lossy().parse();
        self.name.clone().map_or_else(host, Ok)
    }

    pub(crate) fn offer(&self, dir: &Path, address: SocketAddr) -> Result<NodeOffer> {
        let machine = machine(dir)?;
        let least = (machine.memory / 4).clamp(Job::MASTER_MEMORY, 512 * MIB);
        let memory = self.master_memory.unwrap_or((machine.memory / 8).clamp(least, 16 * GIB));
        let masters = memory.div_ceil(Job::MASTER_MEMORY);
        let allowance = Resource {
            millicores: masters * Job::MASTER_MILLICORES,
            memory,
            disk: masters.saturating_mul(Job::MASTER_DISK).min(machine.disk / 5),
        };
        let share = |all: u64, kept: u64| (all / 5 * 4).saturating_sub(kept);
        let capacity = Resource {
            millicores: self.millicores.unwrap_or(machine.millicores),
            memory: self.memory.unwrap_or(share(machine.memory, allowance.memory)),
            disk: self.disk.unwrap_or(share(machine.disk, allowance.disk)),
        };
        warn_of_excess(capacity, machine);
        let allowance = Resource { disk: allowance.disk.max(Job::MASTER_DISK), ..allowance };
        let rack = self.rack.clone().map_or_else(|| "default".parse(), Ok)?;
        Ok(NodeOffer { rack, labels: self.labels.clone(), address, capacity, allowance })
    }
}

fn warn_of_excess(offered: Resource, machine: Resource) {
    let excess = |flag, offered: &dyn std::fmt::Display, there: &dyn std::fmt::Display| {
        tracing::warn!("`--{flag} {offered}` is more than the {there} that this machine has");
    };
    if offered.millicores > machine.millicores {
        excess("cpu", &Vcores(offered.millicores), &Vcores(machine.millicores));
    }
    if offered.memory > machine.memory {
        excess("memory", &Size(offered.memory), &Size(machine.memory));
    }
    if offered.disk > machine.disk {
        excess("disk", &Size(offered.disk), &Size(machine.disk));
    }
}

/// The cores and the memory that this process may use, and the disk that is free under `dir`.
pub(crate) fn machine(dir: &Path) -> Result<Resource> {
    let cores = std::thread::available_parallelism().map_or(1, usize::from) as u64;
    let system = rustix::system::sysinfo();
    let installed = system.totalram * u64::from(system.mem_unit);
    Ok(Resource {
        millicores: cores * 1000,
        memory: cgroup::memory_limit().map_or(installed, |limit| limit.min(installed)),
        disk: free_disk(dir)?,
    })
}
