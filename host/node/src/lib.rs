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

use std::{net::SocketAddr, sync::Arc, time::Duration};

use creel_auth::Member;
use creel_model::{NodeName, NodeOffer, Refusal, Result, refuse, wire::Role};
use creel_net::{Credentials, DaemonDir, Endpoint, Managers};
use parking_lot::Mutex;
use tokio::sync::{Notify, mpsc, watch};

pub use self::gauge::{Gauge, Reading};
pub use self::options::Options;
use self::services::{ServiceSupervisor, Services};
use self::{daemon::Daemon, manager_link::LinkState};

/// A health script that hangs must not keep a restarted node away until it expires.
const FIRST_CHECK_TIMEOUT: Duration = Duration::from_secs(5);

/// A running node.
pub struct Node {
    daemon: Arc<Daemon>,
    link: watch::Receiver<LinkState>,
    _home: DaemonDir,
}

impl Node {
    /// Returns once the node has registered, which waits for as long as the manager is away.
    pub async fn start(options: Options) -> Result<Self> {
        let home = DaemonDir::open(&options.dir, "node")?;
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
        let node = Self { daemon, link, _home: home };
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

    /// Waits until the cluster rejects this node, as when its key is revoked, and says why.
    pub async fn failed(&self) -> Refusal {
        let mut link = self.link.clone();
        loop {
            if let LinkState::Rejected(refusal) = link.borrow_and_update().clone() {
                return refusal;
            }
            if link.changed().await.is_err() {
                return std::future::pending().await;
            }
        }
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
    let credentials = Managers::join(ticket, Role::Node(options.name_or_host()?)).await?;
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
