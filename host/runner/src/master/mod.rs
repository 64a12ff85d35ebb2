//! A master's session: what lies between its guest's calls and the wire.
//!
//! [`SessionState`] makes every decision, and its crate has a worked example. [`driver`] connects
//! it to the manager and the nodes, and [`wit`] connects it to the guest. None of them knows how a
//! guest is compiled, limited or run.

mod driver;
mod shared;
mod wit;

use std::sync::Arc;

use creel_model::{AttemptId, Job, wire::node::MasterLaunch};
use creel_session::{GuestActivity, SessionState};
use tokio_util::task::AbortOnDropHandle;

use self::shared::SharedSession;
pub use self::wit::{MasterContext, add_to_linker};
use crate::daemon::DaemonClient;

/// Keeps the session of one attempt's master running until it is dropped.
pub struct SessionHandle {
    shared: Arc<SharedSession>,
    job: Arc<Job>,
    _driver: AbortOnDropHandle<()>,
}

impl SessionHandle {
    /// Starts the session on the current runtime. It sends heartbeats for the master while that is
    /// being set up.
    pub fn start(daemon: DaemonClient, attempt: AttemptId, launch: MasterLaunch) -> Self {
        let shared = Arc::new(SharedSession::new(daemon, attempt, SessionState::new(launch.token)));
        let _driver = AbortOnDropHandle::new(tokio::spawn(driver::drive(shared.clone())));
        Self { shared, job: Arc::new(launch.job), _driver }
    }

    /// Makes the guest's end of the session. After this, heartbeats are sent only while the guest
    /// keeps calling.
    pub fn guest(&self) -> MasterContext {
        self.shared.update(|state| state.activity = GuestActivity::Called);
        MasterContext::new(self.shared.clone(), self.job.clone())
    }

    /// After the guest has exited, waits until its appends and its finish are durable.
    pub async fn close(self) {
        self.shared.update(|state| state.activity = GuestActivity::Waiting);
        if let Err(refusal) = self.shared.until(SessionState::is_durable).await {
            tracing::warn!(attempt = %self.shared.attempt, "a master's session failed: {refusal}");
        }
    }
}
