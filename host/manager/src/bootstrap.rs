//! A manager's start: founding a cluster, joining one, restoring one, or carrying on.

use std::{
    fs,
    net::{Ipv4Addr, SocketAddr},
    path::{Path, PathBuf},
    sync::Arc,
};

use async_trait::async_trait;
use creel_auth::{Authority, Member};
use creel_model::wire::Role;
use creel_model::{ClusterId, Context, Result, refusal, refuse};
use creel_net::{ConnectionPool, Credentials, DaemonDir, Endpoint, Managers};
use creel_rpc::Stream;
use creel_store::{Network, Start, Store, SyncSwitch};
use serde::{Deserialize, Serialize};
use tokio::sync::{broadcast, watch};

use crate::certificates::{self, manager_certificate_life, renew_if_due};
use crate::layout::{ADMIN_PROFILE, BLOBS, RESTORED_MARK, SAVED_OPTIONS, STORE};
use crate::process::{ConfigParser, ManagerProcess, read_config};
use crate::{Options, ballast::Ballast, membership, rate_limits::RateLimits, schema};

/// Options that a restart need not repeat.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
struct SavedOptions {
    advertise: Option<String>,
    config: Option<PathBuf>,
}

pub async fn open(options: Options, parse_config: ConfigParser) -> Result<Arc<ManagerProcess>> {
    // The configuration and the address are most often wrong, so they are checked before any write.
    options.config.as_deref().map(read_config).transpose()?;
    if let Some(address) = options.listen.filter(|_| !options.dir.exists()) {
        creel_net::bind(address)?;
    }
    let home = DaemonDir::open(&options.dir, "manager")?;
    membership::check_not_removed(&home)?;
    check_not_wiped(&home)?;
    let SavedOptions { advertise, config } = merge_saved_options(&home, &options)?;
    let links_blobs = options.is_embedded && !home.dir().join(BLOBS).exists();
    let mut ballast = Ballast::in_folder(home.dir(), !options.is_embedded);
    ballast.adjust();
    let ballast = Arc::new(ballast.into());
    let loopback = || (Ipv4Addr::LOCALHOST, 0).into();
    let (socket, bound) =
        home.bind(options.listen.or(home.last_address()).unwrap_or_else(loopback))?;

    let credentials = match home.credentials(options.join.as_ref())? {
        Some(_) if options.restore.is_some() => refuse!(
            Invalid,
            "{} holds a manager already\nhelp: restore into an empty `--dir`, or leave out `--restore`",
            home.dir().display()
        ),
        Some(credentials) => credentials,
        None => {
            let credentials = first_credentials(&home, &options).await?;
            certificates::save(&credentials, &home.credentials_file(), &options.syncs)?;
            credentials
        }
    };
    let authority_key = credentials.authority_key.as_deref().unwrap_or_default();
    let authority = Authority::from_parts(credentials.authority.clone(), authority_key)?;
    let credentials = renew_if_due(&authority, credentials, manager_certificate_life())?;
    let endpoint = Endpoint::server(&credentials, socket)?;
    let address = match advertise {
        Some(address) => address,
        None => reachable_address(bound, &credentials).await?,
    };
    // Only a manager that joined knows of others before it has a store.
    let start = if credentials.managers.is_empty() { Start::Found } else { Start::Join };
    let store = open_store(
        &home,
        &address,
        start,
        Arc::new(VoterNetwork(ConnectionPool::new(endpoint.clone()))),
        options.syncs.clone(),
    );
    Ok(Arc::new(ManagerProcess {
        store: store.await?,
        syncs: options.syncs,
        home,
        bound,
        address,
        config_file: config,
        parse_config,
        leave_blobs: options.leave_blobs,
        links_blobs,
        is_embedded: options.is_embedded,
        ballast,
        new_id: options.cluster.unwrap_or(ClusterId(u32::from_ne_bytes(creel_os::random()))),
        credentials,
        authority,
        peers: ConnectionPool::new(endpoint.clone()),
        endpoint,
        rate_limits: RateLimits::new(),
        web_url: Default::default(),
        sign_in_links: Default::default(),
        active: watch::Sender::new(None),
        failure: watch::Sender::new(None),
        revoked: broadcast::Sender::new(64),
        stopping: Default::default(),
    }))
}

/// Refuses a folder that has credentials but has lost its store. Starting there would found a
/// second cluster under the same authority.
fn check_not_wiped(home: &DaemonDir) -> Result<()> {
    let has_served = home.credentials_file().exists() && home.dir().join(ADMIN_PROFILE).exists();
    if has_served && !Store::exists(&home.dir().join(STORE)) {
        refuse!(
            Invalid,
            "the manager's state in {} is missing\n\
             help: use an empty `--dir`, with `--restore` for a backup or `--join` for the other \
             managers",
            home.dir().join(STORE).display()
        );
    }
    Ok(())
}

/// Fills in the options that were left out from those of the last start, and saves the result.
fn merge_saved_options(home: &DaemonDir, options: &Options) -> Result<SavedOptions> {
    let file = home.dir().join(SAVED_OPTIONS);
    let last = fs::read(&file).ok().and_then(|bytes| creel_model::codec::decode(&bytes).ok());
    let last: SavedOptions = last.unwrap_or_default();
    let config = options.config.as_deref().map(std::path::absolute).transpose();
    let now = SavedOptions {
        advertise: options.advertise.clone().or(last.advertise.clone()),
        config: config.context(|| "find the configuration")?.or(last.config.clone()),
    };
    if now != last {
        creel_os::write_private(&file, &creel_model::codec::encode(&now))?;
    }
    Ok(now)
}

async fn first_credentials(home: &DaemonDir, options: &Options) -> Result<Credentials> {
    let authority = match (&options.join, &options.restore) {
        (Some(ticket), _) => return Managers::join(ticket, Role::Manager).await,
        (None, Some(backup)) => restore(home, backup).await?,
        (None, None) if home.dir().join(STORE).exists() => stored_authority(home).await?,
        (None, None) => Authority::generate(),
    };
    Credentials::issue(&authority, &Member::Manager, Vec::new(), manager_certificate_life())
}

async fn restore(home: &DaemonDir, backup: &Path) -> Result<Authority> {
    let source = if backup.is_dir() { backup.join(STORE) } else { backup.into() };
    Store::restore(&home.dir().join(STORE), &source)?;
    stored_authority(home).await
}

/// Reads the authority from state that has come without its manager's credentials.
async fn stored_authority(home: &DaemonDir) -> Result<Authority> {
    creel_os::write_private(&home.dir().join(RESTORED_MARK), b"")?;
    let store =
        open_store(home, "restoring", Start::Found, Arc::new(NoNetwork), SyncSwitch::default())
            .await?;
    let record = schema::CLUSTER.get(&store, &());
    store.close().await;
    let missing = || refusal!(Invalid, "{} holds no cluster", home.dir().join(STORE).display());
    let record = record?.ok_or_else(missing)?;
    Authority::from_parts(record.authority, &record.authority_key)
}

async fn open_store(
    home: &DaemonDir,
    address: &str,
    start: Start,
    network: Arc<dyn Network>,
    syncs: SyncSwitch,
) -> Result<Store> {
    let (dir, address) = (home.dir().join(STORE), address.into());
    Store::open(creel_store::Options { dir, address, start, network, syncs }).await
}

/// Chooses the address to advertise, which must be a real one even for a socket on every interface.
async fn reachable_address(bound: SocketAddr, credentials: &Credentials) -> Result<String> {
    if !bound.ip().is_unspecified() {
        return Ok(bound.to_string());
    }
    if let Ok(own) = creel_net::address_facing(&credentials.managers).await {
        return Ok(SocketAddr::new(own, bound.port()).to_string());
    }
    let address =
        format!("{}:{}", rustix::system::uname().nodename().to_string_lossy(), bound.port());
    tracing::warn!("tickets will name this manager as {address}; `--advertise` changes that");
    Ok(address)
}

/// How the store reaches the other managers.
struct VoterNetwork(ConnectionPool);

#[async_trait]
impl Network for VoterNetwork {
    async fn dial(&self, address: &str) -> Result<Stream> {
        let mut stream = self.0.dial(address, Member::Manager).await?;
        stream.call(creel_model::wire::Replicate).await.map(|()| stream)
    }
}

/// The network of a store that is opened only to be read.
struct NoNetwork;

#[async_trait]
impl Network for NoNetwork {
    async fn dial(&self, address: &str) -> Result<Stream> {
        refuse!(Unavailable, "{address} is out of reach")
    }
}
