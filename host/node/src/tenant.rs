//! One user's runner as a caller of its daemon, and the checks that its calls must pass.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use creel_model::{AppId, Result, UserName, refuse, wire::runner::Attach};
use creel_rpc::Stream;
use tokio::sync::{Mutex, mpsc};

use crate::{daemon::Daemon, process::RunnerProcess};

/// What a runner's calls are served with.
pub struct Tenant {
    pub daemon: Arc<Daemon>,
    pub user: UserName,
    pub process: RunnerProcess,
    /// Held while compiling, so that one user takes one of the node's compilers at most.
    pub compiling: Mutex<()>,
    /// Passes the runner's first call, in which it says what it holds, to its supervisor.
    pub attachments: mpsc::Sender<(Attach, Stream)>,
    pub has_attached: AtomicBool,
}

impl Tenant {
    /// A daemon that has just started learns a runner's applications only when the runner attaches.
    /// Until then the runner is asked to wait, since a denial would fail its tasks.
    pub fn check_attached(&self) -> Result<()> {
        if !self.has_attached.load(Relaxed) {
            refuse!(Unavailable, "{}'s runner has not attached yet", self.user);
        }
        Ok(())
    }

    pub fn check_owns(&self, app: AppId) -> Result<()> {
        self.check_attached()?;
        if self.daemon.state.lock().containers.user_of(app) != Some(&self.user) {
            refuse!(Denied, "{app} is not one of {}'s applications on this node", self.user);
        }
        Ok(())
    }
}
