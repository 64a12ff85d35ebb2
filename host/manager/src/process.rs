//! What a manager process has whether or not it is the active one.

use std::{
    net::{Ipv4Addr, SocketAddr},
    path::PathBuf,
    sync::{Arc, OnceLock},
};

use creel_auth::{Authority, Member};
use creel_blobs::Blobs;
use creel_model::config::Config;
use creel_model::wire::{Role, admin::Invitation, admin::Invitee};
use creel_model::{ClusterId, Hash, Refusal, Result, refusal, token::Secret};
use creel_net::{ConnectionPool, Credentials, DaemonDir, Endpoint};
use creel_store::{Store, SyncSwitch};
use parking_lot::Mutex;
use tokio::sync::{broadcast, watch};
use tokio_util::sync::CancellationToken;

use crate::{active::ActiveTerm, ballast::Ballast, layout, schema};
use crate::{rate_limits::RateLimits, sign_in_links::SignInLinks};

pub const RELEASE: &str = env!("CARGO_PKG_VERSION");

/// Reads a configuration's text. Tests stand in for an older release with one that knows fewer
/// keys.
pub type ConfigParser = fn(&str) -> Result<Config>;

pub struct ManagerProcess {
    pub home: DaemonDir,
    pub bound: SocketAddr,
    /// The address that this manager advertises, which is also its name among the voters.
    pub address: String,
    pub config_file: Option<PathBuf>,
    pub parse_config: ConfigParser,
    pub leave_blobs: bool,
    /// An embedded cluster links blobs, but not those that have lain on the disk since it last ran.
    pub links_blobs: bool,
    pub is_embedded: bool,
    pub ballast: Arc<Mutex<Ballast>>,
    /// The id to give the cluster, if this manager turns out to be founding it.
    pub new_id: ClusterId,
    pub credentials: Credentials,
    pub authority: Authority,
    pub endpoint: Endpoint,
    pub store: Store,
    pub syncs: SyncSwitch,
    /// Connections for calls to the other managers. The store has its own.
    pub peers: ConnectionPool,
    pub rate_limits: RateLimits,
    /// Where this manager serves HTTP, once it does.
    pub web_url: OnceLock<String>,
    pub sign_in_links: SignInLinks,
    pub active: watch::Sender<Option<Arc<ActiveTerm>>>,
    /// Why this manager must stop, once it must.
    pub failure: watch::Sender<Option<Refusal>>,
    /// Members whose connections are to be closed.
    pub revoked: broadcast::Sender<Member>,
    pub stopping: CancellationToken,
}

impl ManagerProcess {
    /// Runs `task` until it ends or the manager stops.
    pub fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        tokio::spawn(self.stopping.clone().run_until_cancelled_owned(task));
    }

    /// Returns the current term, if this is the active manager. The answer is right even in a
    /// process that has just woken from a long pause.
    pub fn active(&self) -> Result<Arc<ActiveTerm>> {
        let active = self.active.borrow().clone().filter(|active| self.store.leads(active.term));
        active.ok_or_else(|| refusal!(Unavailable, "{} is not the active manager", self.address))
    }

    /// Waits for a sole manager to become active, which it does as soon as it has loaded.
    pub async fn wait_until_active(&self) -> Result<Arc<ActiveTerm>> {
        let (mut active, mut failure) = (self.active.subscribe(), self.failure.subscribe());
        tokio::select! {
            _ = active.wait_for(Option::is_some) => {}
            _ = failure.wait_for(Option::is_some) => {}
        }
        self.failure.borrow().clone().map_or_else(|| self.active(), Err)
    }

    pub fn voters(&self) -> Vec<String> {
        self.store.standing().borrow().voters.clone()
    }

    pub fn other_voters(&self) -> Vec<String> {
        self.voters().into_iter().filter(|voter| *voter != self.address).collect()
    }

    pub fn is_sole(&self) -> bool {
        self.voters() == [self.address.clone()]
    }

    /// An address of this manager that works from its own machine, whatever is advertised.
    pub fn local_address(&self) -> String {
        match self.bound {
            any if any.ip().is_unspecified() => format!("{}:{}", Ipv4Addr::LOCALHOST, any.port()),
            bound => bound.to_string(),
        }
    }

    /// The managers' addresses, for a member on this machine.
    pub fn addresses_from_here(&self) -> Vec<String> {
        let local = self.local_address();
        let voters = self.voters().into_iter().filter(|voter| *voter != local);
        [local.clone()].into_iter().chain(voters).collect()
    }

    /// What a ticket with this secret holds.
    pub fn invitation(&self, secret: Secret) -> Invitation {
        let pin = Hash::of(self.authority.certificate());
        Invitation { managers: self.voters(), pin, secret, pool_node: None }
    }

    /// Makes a member on this machine, which needs no ticket.
    pub async fn enrol(&self, member: Member, invitee: Invitee, role: Role) -> Result<Credentials> {
        let active = self.wait_until_active().await?;
        let life = active.with(|cluster| cluster.config().timing.certificate_life.0);
        let issued =
            Credentials::issue(&self.authority, &member, self.addresses_from_here(), life)?;
        let key = issued.key_hash()?;
        active.with(|cluster| cluster.enrol(key, &invitee, role))?;
        active.saved().await.map(|()| issued)
    }

    /// The text of the configuration that the cluster last applied.
    pub fn stored_config_text(&self) -> Result<String> {
        Ok(schema::SETTINGS.get(&self.store, &())?.unwrap_or_default().config)
    }

    pub fn stored_config(&self) -> Result<Config> {
        self.parse_cluster_config(&self.stored_config_text()?)
    }

    /// Reads a configuration that some manager has accepted. If this one cannot, it is too old.
    pub fn parse_cluster_config(&self, text: &str) -> Result<Config> {
        (self.parse_config)(text).map_err(|why| {
            refusal!(
                Invalid,
                "this manager runs Creel {RELEASE}, which cannot read the cluster's configuration \
                 ({})\nhelp: use the release of Creel that applied it, or a later one",
                why.cause()
            )
        })
    }

    pub fn open_blobs(&self, config: &Config) -> Result<Blobs> {
        let blobs = Blobs::open(&config.storage, &self.home.dir().join(layout::BLOBS))?;
        Ok(if self.links_blobs { blobs.linking() } else { blobs })
    }
}

/// Reads a configuration file, checks it, and returns its text.
pub fn read_config(file: &std::path::Path) -> Result<String> {
    let text = creel_os::read_text(file)?;
    let in_file = |refusal: Refusal| refusal!(Invalid, "{}: {refusal}", file.display());
    Config::parse(&text).and_then(|config| config.check_exposure(&text)).map_err(in_file)?;
    Ok(text)
}
