//! The manager: it admits applications, grants containers, watches nodes and masters, and signs
//! tokens.
//!
//! All of that is decided in [`cluster`], which is pure. The rest of this crate is its driver:
//! `active` gives it time, disk and sessions, and `serve` answers calls. It runs no guest.

mod active;
mod ballast;
mod certificates;
pub mod cluster;
mod collector;
mod founding;
mod host;
mod lanes;
mod membership;
pub mod schema;
mod serve;
mod storage;
pub mod table;
mod takeover;
#[cfg(test)]
mod tests;

use std::{
    net::SocketAddr,
    path::{Path, PathBuf},
    sync::Arc,
};

use creel_auth::{Member, Ticket};
use creel_model::wire::{Role, admin::Invitee, admin::Revoke};
use creel_model::{ClusterId, NodeName, Refusal, Result, refusal};
use creel_net::{Credentials, Home};

use self::host::Host;
pub use self::serve::{ClusterSnapshot, HttpBackend};

#[derive(Clone, Default)]
pub struct Options {
    pub dir: PathBuf,
    /// The default is where it listened last, and else a free port on loopback.
    pub listen: Option<SocketAddr>,
    /// The `HOST:PORT` by which others reach it, if that is not where it listens.
    pub advertise: Option<String>,
    /// Read at start-up by a sole manager, and at `creel admin reload`. Without it, the
    /// configuration that was last applied stays.
    pub config: Option<PathBuf>,
    /// If `[storage]` has changed, copy nothing from where the blobs were.
    pub leave_blobs: bool,
    /// It lasts only as long as one command.
    pub is_embedded: bool,
    /// These three matter only at the first start.
    pub join: Option<Ticket>,
    pub restore: Option<PathBuf>,
    pub cluster: Option<ClusterId>,
}

/// A running manager, active or standing by.
pub struct Manager {
    host: Arc<Host>,
    admin: Option<Credentials>,
}

impl Manager {
    /// Returns once it votes, and if it is the only manager, once it is active.
    pub async fn start(options: Options) -> Result<Self> {
        let is_joining = options.join.is_some();
        // Before anything is written.
        ballast::Ballast::in_folder(&options.dir, false).trim();
        let host = founding::open(options).await?;
        let mut manager = Self { host: host.clone(), admin: None };
        host.spawn(serve::listen(host.clone()));
        let started = async {
            membership::take_place(&host, is_joining).await?;
            host.spawn(takeover::follow_store(host.clone()));
            host.spawn(membership::heed_removal(host.clone()));
            host.spawn(certificates::renew_certificate(host.clone()));
            certificates::admin_profile(&host).await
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
        self.host.bound
    }

    /// Where others are told to reach it.
    pub fn advertised(&self) -> &str {
        &self.host.address
    }

    /// The profile in `DIR/admin.toml`, which a manager that joined does not have.
    pub fn admin_credentials(&self) -> Option<&Credentials> {
        self.admin.as_ref()
    }

    /// For serving users who come by another road than QUIC.
    pub fn http_backend(&self) -> HttpBackend {
        HttpBackend::new(self.host.clone())
    }

    /// Enrols a node on this machine in `dir`, with no ticket, unless one is enrolled there.
    pub async fn local_node(&self, dir: &Path, name: NodeName) -> Result<()> {
        let (home, host) = (Home::open(dir, "node")?, &self.host);
        let credentials = match home.credentials(None)? {
            Some(known) if known.managers.contains(&host.local_address()) => return Ok(()),
            Some(known) => Credentials { managers: host.addresses_from_here(), ..known },
            None => {
                // A restored cluster knows this machine's node by a key that went with its folder.
                if let Ok(active) = host.active() {
                    active.with(|cluster| cluster.revoke(Revoke::Node(name.clone()))).ok();
                    active.saved().await?;
                }
                host.enrol(Member::Node(name.clone()), Invitee::Node, Role::Node(name)).await?
            }
        };
        credentials.save(&home.credentials_file())
    }

    /// Waits until it can go on no longer, as when its disk is full, and says why.
    pub async fn failed(&self) -> Refusal {
        let mut failure = self.host.failure.subscribe();
        let failure = failure.wait_for(Option::is_some).await.ok().and_then(|why| why.clone());
        failure.unwrap_or_else(|| refusal!(Failed, "the manager has stopped"))
    }

    /// Tasks run on, and the next manager takes them over.
    pub async fn stop(self) {
        if let Ok(active) = self.host.active() {
            active.with(cluster::Cluster::write_all_usage);
            active.saved().await.ok();
        }
        self.host.stopping.cancel();
        self.host.endpoint.close().await;
        self.host.store.close().await;
    }
}

impl Drop for Manager {
    fn drop(&mut self) {
        self.host.stopping.cancel();
    }
}
