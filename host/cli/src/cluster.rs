//! Which cluster a command speaks to: the profile's, or an embedded one.

use std::{env, io::ErrorKind, path::PathBuf, sync::Arc, time::Duration};

use creel_client::Client;
use creel_model::{AppId, Result, refusal, refuse, wire::Call};
use creel_net::{Credentials, Endpoint, Managers};

use crate::embedded::{self, Embedded, Found, Purpose};

/// How long any command repeats a call that a failover has cut short.
const FAILOVER: Duration = Duration::from_secs(4);

pub struct Profile {
    /// From `--profile` or the environment. Such a file must exist.
    named: Option<PathBuf>,
}

impl Profile {
    pub fn new(option: Option<PathBuf>) -> Self {
        let variable = || env::var_os("CREEL_PROFILE").filter(|path| !path.is_empty());
        Self { named: option.or_else(|| variable().map(PathBuf::from)) }
    }

    /// Where the profile is, or would be.
    pub fn path(&self) -> Option<PathBuf> {
        self.named.clone().or_else(|| Some(dirs::config_dir()?.join("creel/profile.toml")))
    }

    /// The profile in force. One that is there but cannot be read counts, and fails later.
    pub fn file(&self) -> Option<PathBuf> {
        // A container may give a user a home folder that is somebody else's.
        let is_homeless = || dirs::home_dir().is_none_or(|home| !home.join(".").exists());
        let absent = |error: std::io::Error| match error.kind() {
            ErrorKind::NotFound | ErrorKind::NotADirectory => true,
            kind => kind == ErrorKind::PermissionDenied && is_homeless(),
        };
        self.path()
            .filter(|path| self.named.is_some() || !path.symlink_metadata().is_err_and(absent))
    }

    pub fn require(&self) -> Result<PathBuf> {
        self.file().ok_or_else(|| {
            refusal!(
                Invalid,
                "this needs a cluster, and there is no profile\n\
                 help: start one with `creel up --dir state` and set \
                 CREEL_PROFILE=state/admin.toml, or join one with `creel login TICKET`"
            )
        })
    }

    pub async fn connect(&self) -> Result<Cluster> {
        let file = self.require()?;
        if !file.exists() {
            refuse!(
                NotFound,
                "there is no profile at {}\n\
                 help: `creel login TICKET` writes one, and `creel up` writes DIR/admin.toml",
                file.display()
            );
        }
        Cluster::dial(Credentials::load(&file)?, Some(file), None).await
    }

    /// The cluster that holds `app`.
    pub async fn connect_to(&self, app: AppId, purpose: Purpose) -> Result<Cluster> {
        match embedded::find(app.cluster, purpose).await? {
            Found::Stopped(embedded) => Cluster::embedded(*embedded).await,
            Found::Running(credentials) => Cluster::dial(credentials, None, None).await,
            Found::Nothing if self.file().is_some() => self.connect().await,
            Found::Nothing => refuse!(
                NotFound,
                "there is no application {app} here: a run with no cluster is kept only if its \
                 tasks fail\nhelp: for one on a cluster, give `--profile FILE` or set CREEL_PROFILE"
            ),
        }
    }

    /// Does `work` on the profile's cluster.
    pub async fn with<T>(&self, work: impl AsyncFnOnce(&Client) -> Result<T>) -> Result<T> {
        self.connect().await?.until_done(async |cluster| work(&cluster.client).await).await
    }

    /// Makes one call about `app`.
    pub async fn call<C: Call + Clone>(&self, app: AppId, call: C) -> Result<C::Reply> {
        self.with_app(app, async |cluster| cluster.client.call(call).await).await
    }

    /// Does `work` on the cluster that holds `app`.
    pub async fn with_app<T>(
        &self,
        app: AppId,
        work: impl AsyncFnOnce(&Cluster) -> Result<T>,
    ) -> Result<T> {
        self.connect_to(app, Purpose::Inspect).await?.until_done(work).await
    }
}

pub struct Cluster {
    pub client: Client,
    /// The cluster itself, if it is in this process.
    pub embedded: Option<Embedded>,
    /// Whether it is a profile's, and so worth waiting for when it is away.
    pub lasting: bool,
    managers: Managers,
}

impl Cluster {
    pub async fn embedded(embedded: Embedded) -> Result<Self> {
        Self::dial(embedded.credentials()?, None, Some(embedded)).await
    }

    /// Fails if the manager is not there now, however patient the command is later.
    pub async fn dial(
        credentials: Credentials,
        file: Option<PathBuf>,
        embedded: Option<Embedded>,
    ) -> Result<Self> {
        let lasting = file.is_some();
        let managers = Managers::new(Endpoint::client(&credentials)?, credentials, file);
        managers.connection().await?;
        let client = Client::new(Arc::new(managers.clone()));
        // Even a cluster in this process is out of touch for a moment after a suspension.
        let is_patient = lasting || embedded.is_some();
        let client = if is_patient { client.patient(FAILOVER, |_| ()) } else { client };
        Ok(Self { client, embedded, lasting, managers })
    }

    /// Does `work`, and then hangs up, however it went.
    pub async fn until_done<T>(self, work: impl AsyncFnOnce(&Self) -> Result<T>) -> Result<T> {
        let done = work(&self).await;
        self.managers.close().await;
        if let Some(embedded) = self.embedded {
            embedded.stop().await;
        }
        done
    }
}
