//! The node daemon: it checks tokens, fetches files, and starts and watches runners.
//!
//! It runs no guest and links no wasmtime. It keeps nothing that matters only in memory: the
//! runners hold the containers, so the daemon can be killed and rebuilt from them.

//!
//! The modules come in three layers, and each uses only those before it:
//!
//! 1. Parts that own their state: `containers` (the pure state machine), `cache`, `disk`,
//!    `downloads`, `health`, `kept`, `runners`, `services` and `uplink`.
//! 2. `daemon`, which holds the parts and does the state machine's effects.
//! 3. The tasks that talk: `manager_link` to the manager, `peers` to other daemons, and `supervisor`
//!    and `gateway` to runners, with `localize`, `large_input`, `feed`, `compile`, `shuffle`,
//!    `local_results` and `master_session` for their calls.

mod cache;
mod cgroup;
mod compile;
mod compile_lock;
pub mod containers;
mod cpu;
mod daemon;
mod disk;
mod downloads;
mod feed;
mod gateway;
mod gauge;
mod health;
mod kept;
mod large_input;
mod layout;
mod lifespan;
mod local_results;
mod localize;
mod manager_link;
mod master_session;
mod options;
mod peers;
mod process;
mod runners;
mod services;
mod shared_files;
mod shuffle;
mod supervisor;
mod tenant;
#[cfg(test)]
mod tests;
mod uplink;

use std::time::{Duration, Instant};
use std::{net::SocketAddr, path::PathBuf, sync::Arc};

use creel_auth::Member;
use creel_model::{NodeName, NodeOffer, RefusalKind, Result, refuse, wire::Role};
use creel_net::{Credentials, DaemonDir, Endpoint, Managers};
use futures::future::OptionFuture;
use parking_lot::Mutex;
use tokio::sync::{Notify, mpsc, watch};

pub use self::gauge::{Gauge, Reading};
use self::services::{ServiceSupervisor, Services};
use self::{daemon::Daemon, manager_link::LinkState};
pub use self::{lifespan::Lifespan, options::Options};

/// A health script that hangs must not keep a restarted node away until it expires.
const FIRST_CHECK_TIMEOUT: Duration = Duration::from_secs(5);

const JOIN_PAUSE: Duration = Duration::from_secs(1);

/// A running node.
pub struct Node {
    daemon: Arc<Daemon>,
    link: watch::Receiver<LinkState>,
    _home: DaemonDir,
    _scratch: Option<ScratchFolder>,
}

/// The folder of a pool's node, which is removed when this is dropped.
struct ScratchFolder(PathBuf);

impl Drop for ScratchFolder {
    fn drop(&mut self) {
        if let Err(why) = std::fs::remove_dir_all(&self.0) {
            tracing::warn!("could not remove {}: {why}", self.0.display());
        }
    }
}

impl Node {
    /// Returns once the node has registered, which waits for as long as the manager is away.
    pub async fn start(options: Options) -> Result<Self> {
        let options = options.with_pool_spec()?;
        let home = DaemonDir::open(&options.dir, "node")?;
        let scratch = options.pool_node().map(|_| ScratchFolder(home.dir().into()));
        let credentials = enrol(&home, &options).await?;
        let (socket, address) = listen(&home, &options, &credentials).await?;
        let offer = options.offer(home.dir(), address)?;
        let endpoint = Endpoint::server(&credentials, socket)?;
        let managers =
            Managers::new(endpoint.clone(), credentials.clone(), Some(home.credentials_file()));
        let (new_users, unsupervised) = mpsc::unbounded_channel();
        let daemon =
            Daemon::new(home.dir(), options, offer, &credentials, endpoint, managers, new_users)?;

        daemon.spawn(supervisor::supervise_new_users(daemon.clone(), unsupervised));
        supervisor::adopt(&daemon).await?;
        supervisor::start_first_runner(&daemon);
        start_services(&daemon).await?;
        daemon.spawn(peers::listen(daemon.clone()));
        start_health_checks(&daemon).await;
        let (report, mut link) = watch::channel(LinkState::Starting);
        daemon.spawn(manager_link::stay_registered(daemon.clone(), report));
        let started = link.wait_for(|state| *state != LinkState::Starting).await;
        let started = started.map(|state| state.clone());
        let node = Self { daemon, link, _home: home, _scratch: scratch };
        match started {
            Ok(LinkState::Rejected(refusal)) => Err(refusal),
            _ => Ok(node),
        }
    }

    pub fn name(&self) -> &NodeName {
        &self.daemon.name
    }

    pub fn offer(&self) -> &NodeOffer {
        &self.daemon.offer
    }

    pub fn gauge(&self) -> Gauge {
        Gauge(self.daemon.clone())
    }

    /// Whether the node will not be back once it has stopped, so that its tasks must not run on.
    pub fn is_temporary(&self) -> bool {
        self.daemon.options.pool_node().is_some() || self.daemon.options.lifespan.is_some()
    }

    /// Waits until the node must stop. That is no error if its time is up or its pool has dismissed
    /// it, and is one if the cluster rejects it otherwise, as when its key is revoked.
    pub async fn ended(&self) -> Result<()> {
        let options = &self.daemon.options;
        let mut link = self.link.clone();
        let rejected = async {
            let state = link.wait_for(|state| matches!(state, LinkState::Rejected(_))).await;
            let LinkState::Rejected(refusal) = state.ok()?.clone() else { return None };
            Some(refusal)
        };
        tokio::select! {
            Some(refusal) = rejected => {
                if refusal.kind != RefusalKind::Denied || options.pool_node().is_none() {
                    return Err(refusal);
                }
                tracing::info!("leaving, since the manager needs this node no longer");
            }
            Some(()) = OptionFuture::from(options.lifespan.map(Lifespan::run_out)) => {
                tracing::info!("leaving, since this node's time is up");
            }
            else => std::future::pending().await,
        }
        Ok(())
    }

    /// Stops the daemon. Unless `end_tasks` is set, its runners carry on until it is back.
    pub async fn stop(self, end_tasks: bool) {
        if end_tasks {
            self.daemon.ending.cancel();
            let runners_ended = self.daemon.state.lock().runners.all_ended();
            tokio::join!(manager_link::leave(&self.daemon.uplink), runners_ended);
        }
        self.daemon.endpoint.close().await;
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        self.daemon.stopping.cancel();
    }
}

async fn start_services(daemon: &Daemon) -> Result<()> {
    let has_containers = daemon.state.lock().containers.running().next().is_some();
    let wanted = &daemon.options.services;
    for supervisor in ServiceSupervisor::load_all(wanted, &daemon.layout, has_containers).await? {
        // The state stays locked until the services are in place, so that they miss no event.
        let state = daemon.state.lock();
        let new = || Arc::new(Mutex::new(Services::new(&state.containers)));
        daemon.spawn(supervisor.run(daemon.services.get_or_init(new).clone()));
    }
    Ok(())
}

/// Waits for the first check, so that a faulty node is never given work.
async fn start_health_checks(daemon: &Arc<Daemon>) {
    let checked = Arc::new(Notify::new());
    daemon.spawn(check_health(daemon.clone(), checked.clone()));
    tokio::time::timeout(FIRST_CHECK_TIMEOUT, checked.notified()).await.ok();
}

/// Trims the cache and checks the node's health, at every heartbeat.
async fn check_health(daemon: Arc<Daemon>, checked: Arc<Notify>) {
    loop {
        daemon.cache.trim();
        daemon.health.check(&daemon.disk, daemon.options.health_script.as_deref()).await;
        checked.notify_one();
        // The first registration may bring a shorter interval.
        tokio::time::timeout(daemon.heartbeat_interval(), daemon.new_terms.notified()).await.ok();
    }
}

/// Loads the node's credentials, or at its first start gets them with its ticket.
async fn enrol(home: &DaemonDir, options: &Options) -> Result<Credentials> {
    if let Some(credentials) = home.credentials(options.join.as_ref())? {
        if let (Member::Node(name), Some(wanted)) = (credentials.member()?, &options.name)
            && name != *wanted
        {
            let dir = home.dir().display();
            refuse!(Invalid, "{dir} belongs to node {name}\nhelp: give {wanted} its own `--dir`");
        }
        return Ok(credentials);
    }
    let Some(ticket) = &options.join else {
        refuse!(
            Invalid,
            "this node has not joined a cluster yet\n\
             help: run `creel admin invite node`, and pass its ticket with `--join`"
        );
    };
    let began = Instant::now();
    // Nobody is there to start a pool's node again, so it waits for a manager that is away.
    let is_patient = || options.pool_node().is_some() && began.elapsed() < options.orphan_limit;
    let credentials = loop {
        match Managers::join(ticket, Role::Node(options.name_or_host()?)).await {
            Err(away) if away.is_transient() && is_patient() => {
                tracing::warn!("waiting for the manager: {away}");
                tokio::time::sleep(JOIN_PAUSE).await;
            }
            joined => break joined?,
        }
    };
    credentials.save(&home.credentials_file())?;
    Ok(credentials)
}

/// Binds the socket that other nodes dial, by default on the interface that faces the manager,
/// and returns it with the address to tell them.
async fn listen(
    home: &DaemonDir,
    options: &Options,
    credentials: &Credentials,
) -> Result<(std::net::UdpSocket, SocketAddr)> {
    let facing = || creel_net::address_facing(&credentials.managers);
    let (socket, mut address) = match options.listen {
        Some(address) => home.bind(address)?,
        None => home.bind((facing().await?, 0).into())?,
    };
    if address.ip().is_unspecified() {
        address.set_ip(facing().await?);
    }
    let mut advertised = options.advertise.unwrap_or(address);
    if advertised.port() == 0 {
        advertised.set_port(address.port());
    }
    Ok((socket, advertised))
}
