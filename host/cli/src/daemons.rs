//! `up`, `manager` and `node`: the daemons, in the foreground.

use std::{net::IpAddr, net::SocketAddr, path::Path, path::PathBuf};

use clap::{Args, Subcommand};
use creel_auth::Ticket;
use creel_manager::Manager;
use creel_model::units::{Size, Span, Vcores};
use creel_model::wire::service::Service;
use creel_model::{Label, NodeName, RackName, Result, Time};
use creel_node::{Lifespan, Node};

use crate::log::{LogFormat, start_log};
use crate::{address::socket_address, runtime, signals::StopSignals, terminal, web::HttpArgs};

const BUILT_IN_MASTER: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/creel-master.wasm"));
#[derive(Subcommand)]
pub enum Command {
    /// Run a manager and one node
    #[command(mut_arg("join", |arg| arg.hide(true)), mut_arg("join_file", |arg| arg.hide(true)))]
    #[command(
        after_help = "Example:\n  creel up --dir state &\n  export CREEL_PROFILE=state/admin.toml"
    )]
    Up {
        #[command(flatten)]
        common: DaemonArgs,
        #[command(flatten)]
        manager: ManagerArgs,
        #[command(flatten)]
        node: NodeArgs,
    },
    /// Run a manager, which admits applications and schedules them
    #[command(
        after_help = "Example:\n  creel manager --dir m --listen 0.0.0.0:7450 --advertise head.example:7450"
    )]
    Manager {
        #[command(flatten)]
        common: DaemonArgs,
        #[command(flatten)]
        manager: ManagerArgs,
    },
    /// Run a node, which runs tasks
    #[command(
        after_help = "Example:\n  creel node --dir n1 --join \"$(creel admin invite node)\" --cpu 8 --memory 32GiB"
    )]
    Node {
        #[command(flatten)]
        common: DaemonArgs,
        #[command(flatten)]
        node: NodeArgs,
        /// Drain and exit within this time [default: until SLURM_JOB_END_TIME, if that is set]
        #[arg(long, value_name = "DURATION")]
        time_limit: Option<Span>,
    },
}

#[derive(Args)]
pub struct DaemonArgs {
    /// Where it keeps its state; started again with the same folder, it resumes
    #[arg(long)]
    dir: PathBuf,
    /// The UDP address to serve on; port 0 picks a free one [default: loopback for a manager]
    #[arg(long, value_name = "IP:PORT", value_parser = socket_address)]
    listen: Option<SocketAddr>,
    /// The address that others reach it at, if that is not the same
    #[arg(long, value_name = "HOST:PORT")]
    advertise: Option<String>,
    /// A ticket from `creel admin invite`, needed at the first start only [for a node: CREEL_TICKET]
    #[arg(long, value_name = "TICKET")]
    join: Option<String>,
    /// Read the ticket from a file, which keeps it out of the process list
    #[arg(long, value_name = "FILE", conflicts_with = "join")]
    join_file: Option<PathBuf>,
    /// How to write the log on standard error; CREEL_LOG sets its level
    #[arg(long, value_name = "FORMAT", default_value = "text")]
    log_format: LogFormat,
    #[command(flatten)]
    http: HttpArgs,
}

#[derive(Args)]
#[command(next_help_heading = "The manager")]
pub struct ManagerArgs {
    /// The cluster's TOML file, in which everything has a default
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Start from a file that `creel admin backup` wrote, or from a stopped manager's `--dir`
    #[arg(long, value_name = "FILE", conflicts_with_all = ["join", "join_file"])]
    restore: Option<PathBuf>,
    /// If `[storage]` has changed, copy no blobs from the old place
    #[arg(long)]
    leave_blobs: bool,
}

#[derive(Args)]
#[command(next_help_heading = "The node")]
pub struct NodeArgs {
    /// Its name in the cluster [default: the host's]
    #[arg(long)]
    name: Option<NodeName>,
    /// The rack that it is in
    #[arg(long)]
    rack: Option<RackName>,
    /// A property that jobs can `--require`
    #[arg(long, value_delimiter = ',')]
    label: Vec<Label>,
    /// Vcores for tasks [default: all cores]
    #[arg(long, value_name = "VCORES")]
    cpu: Option<Vcores>,
    /// Memory for tasks [default: 80%, less the masters' allowance]
    #[arg(long, value_name = "SIZE")]
    memory: Option<Size>,
    /// Disk for tasks [default: 80% of what is free, less the masters' allowance]
    #[arg(long, value_name = "SIZE")]
    disk: Option<Size>,
    /// The masters' allowance of memory, on top of `--memory`
    #[arg(long, value_name = "SIZE")]
    master_memory: Option<Size>,
    /// How much it keeps of fetched files and compiled code
    #[arg(long, value_name = "SIZE")]
    cache_size: Option<Size>,
    /// With less free disk than this, it takes no work
    #[arg(long, value_name = "SIZE")]
    min_free_disk: Option<Size>,
    /// A program that is run now and then; while it fails, the node takes no work
    #[arg(long, value_name = "FILE", value_parser = absolute)]
    health_script: Option<PathBuf>,
    /// An auxiliary service; limits may follow, as in `visits=visits.wasm,memory=64MiB,wait=1s`
    #[arg(long, value_name = "NAME=FILE")]
    service: Vec<Service>,
    /// Keep compiled code here, and not under `--dir`
    #[arg(long, value_name = "DIR", value_parser = absolute)]
    code_cache: Option<PathBuf>,
    /// How long tasks run on while this daemon is down
    #[arg(long, value_name = "DURATION", default_value = "10m")]
    orphan_limit: Span,
}

impl Command {
    pub fn run(self) -> Result<()> {
        let (Self::Up { common, .. } | Self::Manager { common, .. } | Self::Node { common, .. }) =
            &self;
        start_log(common.log_format);
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        // A node's daemon mostly relays, and each spare worker is one more to wake for a message.
        let workers = if matches!(self, Self::Node { .. }) { cores.div_ceil(2) } else { cores };
        runtime::block_on_workers(workers, async {
            let mut signals = StopSignals::listen()?;
            let daemons = tokio::select! {
                daemons = self.start() => daemons?,
                _ = signals.next() => return Ok(()),
            };
            daemons.serve(signals).await
        })
    }

    async fn start(self) -> Result<Daemons> {
        match self {
            Self::Manager { common, manager } => {
                let http = common.http.bind(&common.dir).await?;
                let manager = manager.start(&common).await?;
                let web = http.serve_manager(&manager, None)?;
                announce(format!("manager ready at {}, {}", reachable(&manager), web_ui(&web)));
                Ok(Daemons { manager: Some(manager), node: None, web: Some(web) })
            }
            Self::Node { common, node, time_limit } => {
                let limits = [time_limit.map(|limit| limit.0), time_left_in_slurm()];
                let lifespan = limits.into_iter().flatten().min().map(Lifespan::from_now);
                let advertise = common.advertise.as_deref().map(socket_address).transpose()?;
                let http = common.http.bind_if_asked(&common.dir).await?;
                let join = common.ticket()?.map(Ok).or_else(ticket_from_environment).transpose()?;
                let (listen, options) = (common.listen, node.options(common.dir));
                let options = creel_node::Options { join, listen, advertise, lifespan, ..options };
                let node = Node::start(options).await?;
                let web = http.map(|http| http.serve_node(&node)).transpose()?;
                let metrics = web.as_ref().map(|web| format!("; metrics at {}/metrics", web.url()));
                let metrics = terminal::or_blank(metrics);
                let capacity = node.offer().capacity;
                announce(format!("node {} ready, with {capacity}{metrics}", node.name()));
                Ok(Daemons { manager: None, node: Some(node), web })
            }
            Self::Up { common, manager, node } => {
                if common.ticket()?.is_some() {
                    creel_model::refuse!(
                        Invalid,
                        "`up` founds a cluster, and cannot join one\n\
                         help: run `creel node --join` or `creel manager --join`"
                    );
                }
                let http = common.http.bind(&common.dir).await?;
                let manager = manager.start(&common).await?;
                let mut options = node.options(common.dir.join("node"));
                if let Some(ip) = outer_address(&manager, common.advertise.is_some()) {
                    options.listen = Some((manager.address().ip(), 0).into());
                    options.advertise = Some((ip, 0).into());
                }
                let node = start_local_node(&manager, options).await?;
                let web = http.serve_manager(&manager, Some(&node))?;
                announce(format!(
                    "cluster ready at {}, {}, with {}; to use it, set CREEL_PROFILE={}",
                    reachable(&manager),
                    web_ui(&web),
                    node.offer().capacity,
                    common.dir.join("admin.toml").display()
                ));
                Ok(Daemons { manager: Some(manager), node: Some(node), web: Some(web) })
            }
        }
    }
}

/// Prints that a daemon is ready. It serves whether or not anyone reads that.
fn announce(line: String) {
    terminal::print(line).ok();
}

/// Returns the manager's address, or the advertised one if it listens on every interface.
fn reachable(manager: &Manager) -> String {
    match manager.address() {
        any if any.ip().is_unspecified() => manager.advertised().into(),
        address => address.to_string(),
    }
}

/// Returns the address at which other machines find this one, if its manager listens on every
/// interface.
fn outer_address(manager: &Manager, is_advertised: bool) -> Option<IpAddr> {
    manager.address().ip().is_unspecified().then_some(())?;
    // A machine's own name often stands for loopback, on that machine alone.
    let named = socket_address(manager.advertised()).ok().map(|address| address.ip());
    let named = named.filter(|ip| is_advertised || !ip.is_loopback());
    named.or_else(creel_net::outward_address)
}

fn web_ui(web: &creel_web::HttpServer) -> String {
    format!("web UI at {} (`creel ui` signs in)", web.url())
}

struct Daemons {
    manager: Option<Manager>,
    node: Option<Node>,
    web: Option<creel_web::HttpServer>,
}

impl Daemons {
    async fn serve(self, mut signals: StopSignals) -> Result<()> {
        let is_temporary = self.node.as_ref().is_some_and(Node::is_temporary);
        let ended = async { Some(self.node.as_ref()?.ended().await) };
        let broken = async { Some(self.manager.as_ref()?.failed().await) };
        let (end_tasks, verdict) = tokio::select! {
            signal = signals.next() => (is_temporary || signal == libc::SIGINT, Ok(())),
            Some(verdict) = ended => (true, verdict),
            Some(refusal) = broken => (false, Err(refusal)),
        };
        drop(self.web);
        let stop = async {
            if let Some(node) = self.node {
                node.stop(end_tasks).await;
            }
            if let Some(manager) = self.manager {
                manager.stop().await;
            }
        };
        tokio::select! {
            () = stop => {}
            // A pool's `stop` may signal a node that is already leaving.
            _ = signals.next(), if !is_temporary => {}
        }
        verdict
    }
}

impl DaemonArgs {
    fn ticket(&self) -> Result<Option<Ticket>> {
        match &self.join_file {
            Some(file) => read_ticket(file).map(Some),
            None => self.join.as_deref().map(str::parse).transpose(),
        }
    }
}

impl ManagerArgs {
    async fn start(self, common: &DaemonArgs) -> Result<Manager> {
        Manager::start(creel_manager::Options {
            dir: common.dir.clone(),
            listen: common.listen,
            advertise: common.advertise.clone(),
            config: self.config,
            join: common.ticket()?,
            restore: self.restore,
            leave_blobs: self.leave_blobs,
            ..Default::default()
        })
        .await
    }
}

impl NodeArgs {
    fn options(self, dir: PathBuf) -> creel_node::Options {
        let bytes = |size: Option<Size>| size.map(|size| size.0);
        creel_node::Options {
            dir,
            name: self.name,
            rack: self.rack,
            labels: self.label,
            millicores: self.cpu.map(|vcores| vcores.0),
            memory: bytes(self.memory),
            disk: bytes(self.disk),
            master_memory: bytes(self.master_memory),
            cache_size: bytes(self.cache_size),
            min_free_disk: bytes(self.min_free_disk),
            health_script: self.health_script,
            services: self.service,
            code_cache: self.code_cache,
            orphan_limit: self.orphan_limit.0,
            ..node_defaults()
        }
    }
}

/// Returns the options that this binary gives every node.
pub fn node_defaults() -> creel_node::Options {
    let code_version = creel_runner::code_version();
    creel_node::Options { code_version, built_in: BUILT_IN_MASTER, ..Default::default() }
}

/// Starts a node beside `manager`, which needs no ticket.
pub async fn start_local_node(manager: &Manager, options: creel_node::Options) -> Result<Node> {
    manager.local_node(&options.dir, options.name_or_host()?).await?;
    Node::start(options).await
}

fn ticket_from_environment() -> Option<Result<Ticket>> {
    std::env::var(Ticket::VARIABLE).ok().filter(|word| !word.is_empty()).map(|word| word.parse())
}

/// Slurm 23.02 and later say when a job is to end, in seconds since the Unix epoch.
fn time_left_in_slurm() -> Option<std::time::Duration> {
    let seconds: u64 = std::env::var("SLURM_JOB_END_TIME").ok()?.parse().ok()?;
    Some(Time(seconds.saturating_mul(1000)) - creel_os::now())
}

pub fn read_ticket(file: &Path) -> Result<Ticket> {
    creel_os::read_text(file)?.parse()
}

/// Makes a path absolute, since it goes to a process with another working folder or a search path.
fn absolute(text: &str) -> std::io::Result<PathBuf> {
    std::path::absolute(text)
}
