//! The node daemon: it checks tokens, fetches files, and starts and watches runners.
//!
//! It runs no guest and links no wasmtime. It keeps nothing that matters only in memory: the
//! runners hold the containers, so the daemon can be killed and rebuilt from them.

mod cache;
mod cgroup;
mod compile;
mod compile_lock;
pub mod containers;
pub mod cpu;
mod daemon;
mod gateway;
mod gauge;
mod health;
mod layout;
mod link;
mod localize;
mod options;
mod process;
mod runners;
mod services;
mod sessions;
mod shuffle;
#[cfg(test)]
mod tests;

use std::{net::SocketAddr, sync::Arc};

use creel_auth::Member;
use creel_model::{NodeName, NodeOffer, Refusal, Result, refuse, wire::Role};
use creel_net::{Credentials, Endpoint, Home, Managers};
use tokio::sync::watch;

pub use self::gauge::{Gauge, Reading};
pub use self::options::Options;
use self::{daemon::Daemon, link::LinkState};

/// A running node.
pub struct Node {
    daemon: Arc<Daemon>,
    link: watch::Receiver<LinkState>,
    _home: Home,
}

impl Node {
    /// Returns once the node has registered, which waits for as long as the manager is away.
    pub async fn start(options: Options) -> Result<Self> {
        let home = Home::open(&options.dir, "node")?;
        let credentials = enrol(&home, &options).await?;
        let (socket, address) = listen(&home, &options, &credentials).await?;
        let offer = options.offer(home.dir(), address)?;
        let endpoint = Endpoint::server(&credentials, socket)?;
        let managers =
            Managers::new(endpoint.clone(), credentials.clone(), Some(home.credentials_file()));
        let daemon = Daemon::new(home.dir(), options, offer, &credentials, endpoint, managers)?;

        runners::adopt(&daemon).await?;
        services::start(&daemon).await?;
        let (report, mut link) = watch::channel(LinkState::Starting);
        daemon.spawn(sessions::listen(daemon.clone()));
        health::start(&daemon).await;
        daemon.spawn(link::keep(daemon.clone(), report));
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

    /// Waits until the cluster will have no more of this node, and says why.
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
            tokio::join!(link::leave(&self.daemon), runners::ended(&self.daemon));
        }
        self.daemon.endpoint.close().await;
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        self.daemon.stopping.cancel();
    }
}

async fn enrol(home: &Home, options: &Options) -> Result<Credentials> {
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
    home: &Home,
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
