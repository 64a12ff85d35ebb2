//! A manager and a node inside the command's own process, for a user with no cluster.
//!
//! Each run is a cluster of its own, in `creel/runs/CLUSTER` under the user's cache folder, so an
//! application's id leads to its folder. The process that has the cluster running locks the folder.
//!
//! A run that crashes before it is kept is removed. So a new cluster starts, and one that is not
//! kept stops, without waiting for the disk. In between it syncs as any cluster does.

use std::fs::{self, File};
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::{sync::Arc, time::Duration};

use creel_client::Client;
use creel_manager::{Manager, SyncSwitch};
use creel_model::wire::user::ListApps;
use creel_model::{AppStatus, ClusterId, Context, Result, codec, refusal};
use creel_net::{Credentials, Endpoint, Managers};
use creel_node::Node;

use crate::{cache, daemons, log};

/// This file holds the application's last status. A folder without it is removed when its cluster
/// stops.
const KEPT: &str = "kept";
/// This file tells other processes how to reach the cluster while it runs tasks.
const PROFILE: &str = "profile.toml";
/// A folder is made a moment before it is locked, so one that is empty and younger is never swept.
const SWEEP_AGE: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    /// To look at a run, only its manager is started.
    Inspect,
    /// To run tasks, a node is started too.
    Run,
}

fn runs() -> impl Iterator<Item = PathBuf> {
    let entries = cache::folders().flat_map(|cache| fs::read_dir(cache.join("runs")));
    entries.flatten().flatten().map(|entry| entry.path())
}

/// A run's folder, which this process has locked. It is removed when dropped, unless the run is
/// kept.
struct RunFolder {
    path: PathBuf,
    _lock: File,
}

impl RunFolder {
    /// Returns `None` if another process has locked the folder, or it has gone.
    fn lock(path: &Path) -> Option<Self> {
        let lock = File::open(path).ok().filter(|folder| folder.try_lock().is_ok())?;
        Some(Self { path: path.into(), _lock: lock })
    }
}

impl Drop for RunFolder {
    fn drop(&mut self) {
        if kept(&self.path).is_none() {
            remove_folder(&self.path);
        }
    }
}

/// Removing a file may wait for the disk, so several threads share a run that has many.
fn remove_folder(folder: &Path) {
    const THREADS: usize = 16;
    /// A run that has stored no large file has fewer than this.
    const FEW_FILES: usize = 32;
    let entries = walkdir::WalkDir::new(folder).into_iter().flatten();
    let files = Vec::from_iter(entries.filter(|entry| entry.file_type().is_file()));
    if files.len() > FEW_FILES {
        let next = AtomicUsize::new(0);
        let remove = || {
            while let Some(file) = files.get(next.fetch_add(1, Relaxed)) {
                fs::remove_file(file.path()).ok();
            }
        };
        std::thread::scope(|scope| {
            (0..THREADS)
                .for_each(|_| drop(std::thread::Builder::new().spawn_scoped(scope, remove)));
        });
    }
    fs::remove_dir_all(folder).ok();
}

/// Returns the status of the run in `folder`, if it was kept and has not expired.
fn kept(folder: &Path) -> Option<AppStatus> {
    let status: AppStatus = codec::decode(&fs::read(folder.join(KEPT)).ok()?).ok()?;
    status.ending.as_ref().is_some_and(|ending| ending.expires > creel_os::now()).then_some(status)
}

/// Removes the runs that crashed or have expired.
fn sweep() {
    for path in runs() {
        let changed = path.metadata().and_then(|folder| folder.modified());
        let is_old = changed.is_ok_and(|at| at.elapsed().is_ok_and(|age| age > SWEEP_AGE));
        if is_old || path.join("manager").exists() {
            drop(RunFolder::lock(&path));
        }
    }
}

pub struct EmbeddedCluster {
    node: Option<Node>,
    manager: Manager,
    syncs: SyncSwitch,
    folder: RunFolder,
    sweeping: Option<tokio::task::JoinHandle<()>>,
}

impl EmbeddedCluster {
    pub async fn create() -> Result<Self> {
        let cluster = ClusterId(u32::from_le_bytes(creel_os::random()));
        let runs = cache::writable_folder()?.join("runs");
        creel_os::spread_subfolders(&runs);
        let path = runs.join(cluster.to_string());
        creel_os::create_private_folder(&path)?;
        let folder = RunFolder::lock(&path)
            .ok_or_else(|| refusal!(Failed, "could not lock {}", path.display()))?;
        let sweeping = Some(tokio::task::spawn_blocking(sweep));
        Ok(Self { sweeping, ..Self::start(folder, cluster, Purpose::Run).await? })
    }

    async fn start(folder: RunFolder, cluster: ClusterId, purpose: Purpose) -> Result<Self> {
        log::start_embedded_log();
        let syncs = SyncSwitch::default();
        syncs.set(kept(&folder.path).is_some());
        let dir = folder.path.join("manager");
        let listen = Some(([127, 0, 0, 1], 0).into());
        let options = creel_manager::Options {
            dir,
            listen,
            cluster: Some(cluster),
            is_embedded: true,
            syncs: syncs.clone(),
            ..Default::default()
        };
        let manager = Manager::start(options).await?;
        let mut embedded = Self { node: None, manager, syncs, folder, sweeping: None };
        if purpose == Purpose::Run {
            let cache = embedded.folder.path.ancestors().nth(2);
            let options = creel_node::Options {
                dir: embedded.folder.path.join("node"),
                name: Some("local".parse()?),
                code_cache: cache.map(|cache| cache.join("code")),
                results: cache.map(cache::results_in),
                orphan_limit: Duration::ZERO,
                first_user: Some(creel_manager::FIRST_ADMINISTRATOR.parse()?),
                ..daemons::node_defaults()
            };
            embedded.node = Some(daemons::start_local_node(&embedded.manager, options).await?);
            let link = embedded.folder.path.join(PROFILE);
            symlink("manager/admin.toml", &link).context(|| format!("make {}", link.display()))?;
        }
        embedded.syncs.set(true);
        Ok(embedded)
    }

    pub fn credentials(&self) -> Result<Credentials> {
        let missing = || refusal!(Failed, "{} has no profile", self.folder.path.display());
        self.manager.admin_credentials().cloned().ok_or_else(missing)
    }

    /// Makes the run outlast this process, until it expires.
    pub fn keep(&self, status: &AppStatus) -> Result<()> {
        for unsynced in ["manager/store", "manager", "node"] {
            creel_os::sync_folder(&self.folder.path.join(unsynced))?;
        }
        creel_os::write_private(&self.folder.path.join(KEPT), &codec::encode(status))
    }

    pub fn forget(&self) -> Result<()> {
        fs::remove_file(self.folder.path.join(KEPT)).context(|| "remove the run")
    }

    pub async fn stop(self) {
        self.syncs.set(kept(&self.folder.path).is_some());
        if let Some(node) = self.node {
            fs::remove_file(self.folder.path.join(PROFILE)).ok();
            node.stop(true).await;
        }
        self.manager.stop().await;
        if let Some(sweeping) = self.sweeping {
            sweeping.await.ok();
        }
    }
}

pub enum FoundRun {
    Nothing,
    /// The run was kept, and its cluster has been started in this process.
    Stopped(Box<EmbeddedCluster>),
    /// Another process is running the run's cluster.
    Running(Credentials),
}

/// Looks for an embedded run. If another process is only inspecting it, this waits its turn.
pub async fn find(cluster: ClusterId, purpose: Purpose) -> Result<FoundRun> {
    let mut paths = cache::folders().map(|cache| cache.join("runs").join(cluster.to_string()));
    let Some(path) = paths.find(|path| path.exists()) else { return Ok(FoundRun::Nothing) };
    while File::open(&path).is_ok() {
        if let Some(folder) = RunFolder::lock(&path) {
            if kept(&path).is_none() {
                break;
            }
            fs::remove_file(path.join(PROFILE)).ok();
            let embedded = EmbeddedCluster::start(folder, cluster, purpose).await?;
            return Ok(FoundRun::Stopped(Box::new(embedded)));
        }
        if let Ok(credentials) = Credentials::load(&path.join(PROFILE)) {
            return Ok(FoundRun::Running(credentials));
        }
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
    Ok(FoundRun::Nothing)
}

/// Lists the embedded runs that are going on or were kept, newest first.
pub async fn list() -> Vec<AppStatus> {
    sweep();
    let mut all = Vec::new();
    for path in runs() {
        all.extend(running(&path).await.or_else(|| kept(&path)));
    }
    all.sort_by_key(|status| std::cmp::Reverse(status.submitted));
    all
}

/// Asks the process that has the run in `path` for its status, if there is such a process.
async fn running(path: &Path) -> Option<AppStatus> {
    let credentials = Credentials::load(&path.join(PROFILE)).ok()?;
    if RunFolder::lock(path).is_some() {
        return None;
    }
    let managers = Managers::new(Endpoint::client(&credentials).ok()?, credentials, None);
    let listed = Client::new(Arc::new(managers.clone())).list(ListApps::default()).await;
    managers.close().await;
    listed.ok()?.pop()
}
