//! The manager: it admits applications, grants containers, watches nodes and masters, and signs
//! tokens.
//!
//! All of that is decided in [`cluster`], which is pure, and [`schema`] is all that it stores. The
//! rest of this crate is its driver, which runs no guest. Each of these layers uses only those
//! before it:
//!
//! 1. `active` is one term as the active manager. It gives the cluster time, disk and sessions.
//! 2. `process` is what a manager has whether or not it is active.
//! 3. `bootstrap`, `membership` and `takeover` start it, get it a vote, and make it active.
//! 4. `serve` answers calls.

mod active;
mod ballast;
mod blob_locations;
mod blob_store;
mod bootstrap;
mod certificates;
pub mod cluster;
mod collector;
mod eviction;
mod layout;
mod membership;
mod peer_trees;
mod pool_commands;
mod process;
mod rate_limits;
pub mod schema;
mod serve;
mod sign_in_links;
pub mod table;
mod takeover;
#[cfg(test)]
mod tests;
mod upgrades;

use std::{
    net::SocketAddr,
    path::{Path, PathBuf},
    sync::Arc,
};

use creel_auth::{Member, Ticket};
use creel_model::wire::{Role, admin::Invitee, admin::Revoke};
use creel_model::{ClusterId, NodeName, Refusal, Result, config::Config, refusal};
use creel_net::{Credentials, DaemonDir};
pub use creel_store::SyncSwitch;

pub use self::certificates::FIRST_ADMINISTRATOR;
use self::process::{ConfigParser, ManagerProcess};
pub use self::serve::{ClusterSnapshot, HttpBackend};

#[derive(Clone, Default)]
pub struct Options {
    pub dir: PathBuf,
    /// Where to listen. The default is the last address used, or else a free port on loopback.
    pub listen: Option<SocketAddr>,
    /// The `HOST:PORT` by which others reach it, if that is not where it listens.
    pub advertise: Option<String>,
    /// The file that a sole manager applies at start-up, and any at `creel admin reload`. Without
    /// one, the configuration that was last applied stays.
    pub config: Option<PathBuf>,
    /// If `[storage]` has changed, copy nothing from where the blobs were.
    pub leave_blobs: bool,
    /// The manager lasts only as long as one command.
    pub is_embedded: bool,
    /// While this is off, a new cluster's keys and records are not synced. Blobs always are.
    pub syncs: SyncSwitch,
    /// A ticket to join other managers with, at the first start.
    pub join: Option<Ticket>,
    /// A backup to start from, at the first start.
    pub restore: Option<PathBuf>,
    /// The id to give a new cluster, in place of a random one.
    pub cluster: Option<ClusterId>,
}

/// A running manager, active or standing by.
pub struct Manager {
    process: Arc<ManagerProcess>,
    admin: Option<Credentials>,
}

impl Manager {
    /// Returns once it votes, and if it is the only manager, once it is active.
    pub async fn start(options: Options) -> Result<Self> {
        Self::start_with_parser(options, Config::parse).await
    }

    async fn start_with_parser(options: Options, parse_config: ConfigParser) -> Result<Self> {
        let is_joining = options.join.is_some();
        // On a full disk, the ballast must go before anything else can be written.
        ballast::Ballast::in_folder(&options.dir, false).adjust();
        let process = bootstrap::open(options, parse_config).await?;
        let mut manager = Self { process: process.clone(), admin: None };
        process.spawn(serve::listen(process.clone()));
        let started = async {
            let is_newcomer = !process.store.standing().borrow().voters.contains(&process.address);
            membership::become_voter(&process, is_joining).await?;
            process.spawn(takeover::follow_store(process.clone()));
            process.spawn(membership::stop_when_removed(process.clone(), is_newcomer));
            process.spawn(certificates::renew_certificate(process.clone()));
            certificates::admin_profile(&process).await
        };
        match started.await {
            Ok(admin) => manager.admin = admin,
            Err(refusal) => {
                manager.stop().await;
                return Err(refusal);
            }
        }
        Ok(manager)
    }

    /// Where it listens.
    pub fn address(&self) -> SocketAddr {
        self.process.bound
    }

    /// Where others are told to reach it.
    pub fn advertised(&self) -> &str {
        &self.process.address
    }

    /// The profile in `DIR/admin.toml`, which a manager that joined does not have.
    pub fn admin_credentials(&self) -> Option<&Credentials> {
        self.admin.as_ref()
    }

    /// Returns what a web server needs to serve users on this manager's behalf.
    pub fn http_backend(&self) -> HttpBackend {
        HttpBackend::new(self.process.clone())
    }

    /// Enrols a node on this machine in `dir`, with no ticket, unless one is enrolled there.
    pub async fn local_node(&self, dir: &Path, name: NodeName) -> Result<()> {
        let home = DaemonDir::open(dir, "node")?;
        let process = &self.process;
        let credentials = match home.credentials(None)? {
            Some(known) if known.managers.contains(&process.local_address()) => return Ok(()),
            Some(known) => Credentials { managers: process.addresses_from_here(), ..known },
            None => {
                // A restored cluster knows this machine's node by a key that went with its folder.
                if let Ok(active) = process.active() {
                    active.with(|cluster| cluster.revoke(Revoke::Node(name.clone()))).ok();
                    active.saved().await?;
                }
                process.enrol(Member::Node(name.clone()), Invitee::Node, Role::Node(name)).await?
            }
        };
        certificates::save(&credentials, &home.credentials_file(), &process.syncs)
    }

    /// Waits until it can go on no longer, as when its disk is full, and says why.
    pub async fn failed(&self) -> Refusal {
        let mut failure = self.process.failure.subscribe();
        let failure = failure.wait_for(Option::is_some).await.ok().and_then(|why| why.clone());
        failure.unwrap_or_else(|| refusal!(Failed, "the manager has stopped"))
    }

    /// Stops this manager. Tasks run on, and the next manager takes them over.
    pub async fn stop(self) {
        if let Ok(active) = self.process.active() {
            active.with(cluster::Cluster::write_all_usage);
            active.saved().await.ok();
        }
        self.process.stopping.cancel();
        self.process.endpoint.close().await;
        self.process.store.close().await;
    }
}

impl Drop for Manager {
    fn drop(&mut self) {
        self.process.stopping.cancel();
    }
}
