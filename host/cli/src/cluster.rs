//! Which cluster a command speaks to: the profile's, or an embedded one.

use std::{env, io::ErrorKind, path::PathBuf, sync::Arc, time::Duration};

use creel_client::Client;
use creel_model::{AppId, Job, Result, refusal, refuse, wire::Call};
use creel_net::{Credentials, Endpoint, Managers};

use crate::embedded::{self, EmbeddedCluster, FoundRun, Purpose};

/// How long any command repeats a call that a failover has cut short.
const FAILOVER_TIMEOUT: Duration = Duration::from_secs(4);

pub struct Profile {
    /// The file that `--profile` or the environment names. Such a file must exist.
    named: Option<PathBuf>,
}

impl Profile {
    pub fn new(option: Option<PathBuf>) -> Self {
        let variable = || env::var_os("CREEL_PROFILE").filter(|path| !path.is_empty());
        Self { named: option.or_else(|| variable().map(PathBuf::from)) }
    }

    /// Returns where the profile is, or would be.
    pub fn path(&self) -> Option<PathBuf> {
        self.named.clone().or_else(|| Some(dirs::config_dir()?.join("creel/profile.toml")))
    }

    /// Returns the profile in force. One that is there but cannot be read counts, and fails later.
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

    pub async fn connect(&self) -> Result<ClusterConnection> {
        let file = self.require()?;
        if !file.exists() {
            refuse!(
                NotFound,
                "there is no profile at {}\n\
                 help: `creel login TICKET` writes one, and `creel up` writes DIR/admin.toml",
                file.display()
            );
        }
        ClusterConnection::dial(Credentials::load(&file)?, Some(file), None).await
    }

    /// Connects to the cluster that holds `app`.
    pub async fn connect_to(&self, app: AppId, purpose: Purpose) -> Result<ClusterConnection> {
        match embedded::find(app.cluster, purpose).await? {
            FoundRun::Stopped(embedded) => ClusterConnection::embedded(*embedded).await,
            FoundRun::Running(credentials) => {
                ClusterConnection::dial(credentials, None, None).await
            }
            FoundRun::Nothing if self.file().is_some() => self.connect().await,
            FoundRun::Nothing => refuse!(
                NotFound,
                "there is no application {app} here: a run with no cluster is kept only if its \
                 tasks fail\nhelp: for one on a cluster, give `--profile FILE` or set CREEL_PROFILE"
            ),
        }
    }

    /// Does `work` on the profile's cluster.
    pub async fn with<T>(&self, work: impl AsyncFnOnce(&Client) -> Result<T>) -> Result<T> {
        self.connect().await?.run_and_close(async |cluster| work(&cluster.client).await).await
    }

    /// Makes one call about `app`.
    pub async fn call<C: Call + Clone>(&self, app: AppId, call: C) -> Result<C::Reply> {
        self.with_app(app, async |cluster| cluster.client.call(call).await).await
    }

    /// Does `work` on the cluster that holds `app`.
    pub async fn with_app<T>(
        &self,
        app: AppId,
        work: impl AsyncFnOnce(&ClusterConnection) -> Result<T>,
    ) -> Result<T> {
        self.connect_to(app, Purpose::Inspect).await?.run_and_close(work).await
    }
}

pub struct ClusterConnection {
    pub client: Client,
    /// The cluster itself, if it is in this process.
    pub embedded: Option<EmbeddedCluster>,
    /// Whether a profile names the cluster. Such a cluster is worth waiting for when it is away.
    pub is_from_profile: bool,
    managers: Managers,
}

impl ClusterConnection {
    pub async fn embedded(embedded: EmbeddedCluster) -> Result<Self> {
        Self::dial(embedded.credentials()?, None, Some(embedded)).await
    }

    /// Connects to a manager. This fails if none is there now, even if later calls would wait for
    /// one.
    async fn dial(
        credentials: Credentials,
        file: Option<PathBuf>,
        embedded: Option<EmbeddedCluster>,
    ) -> Result<Self> {
        let is_from_profile = file.is_some();
        let managers = Managers::new(Endpoint::client(&credentials)?, credentials, file);
        managers.connection().await?;
        let client = Client::new(Arc::new(managers.clone()));
        // Even a cluster in this process is out of touch for a moment after a suspension.
        let retries = is_from_profile || embedded.is_some();
        let client = if retries { client.with_retries(FAILOVER_TIMEOUT, |_| ()) } else { client };
        Ok(Self { client, embedded, is_from_profile, managers })
    }

    /// A cluster keeps its users' secrets, but an embedded one must be given those that `job` names.
    pub async fn supply_secrets(&self, job: &Job) -> Result<()> {
        match self.embedded {
            Some(_) => crate::secrets::copy_to_embedded(&self.client, &job.secrets).await,
            None => Ok(()),
        }
    }

    /// Does `work`, and then closes the connection and any embedded cluster, whether or not it
    /// failed.
    pub async fn run_and_close<T>(self, work: impl AsyncFnOnce(&Self) -> Result<T>) -> Result<T> {
        let done = work(&self).await;
        self.managers.close().await;
        if let Some(embedded) = self.embedded {
            embedded.stop().await;
        }
        done
    }
}
