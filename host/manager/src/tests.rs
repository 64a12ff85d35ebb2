//! An active manager that wakes from a pause longer than its lease.
//!
//! Both managers share the test's one thread, so the test pauses them by not yielding. It then
//! acts before any timer has run, as a call that arrived during the pause can.

use std::{fs, sync::Arc, time::Duration};

use creel_auth::Ticket;
use creel_model::RefusalKind;
use creel_model::wire::admin::{Invite, Invitee};
use creel_model::wire::master::ToMaster;
use creel_net::{Endpoint, Managers};
use creel_rpc::Calls;
use futures::FutureExt;
use tempfile::TempDir;
use tokio::sync::mpsc;

use crate::active::{Active, Session};
use crate::{Manager, Options, cluster::Effect, host::Host};

struct TwoManagers {
    managers: [Manager; 2],
    _root: TempDir,
}

impl TwoManagers {
    async fn start() -> Self {
        let root = tempfile::tempdir().unwrap();
        let config = root.path().join("creel.toml");
        let storage = format!("[storage]\nurl = 'file://{}/blobs'", root.path().display());
        fs::write(&config, storage).unwrap();
        let start = async |name, join| {
            let dir = root.path().join(name);
            let options = Options { dir, join, config: Some(config.clone()), ..Options::default() };
            Manager::start(options).await.unwrap()
        };
        let first = start("first", None).await;
        let admin = first.admin_credentials().unwrap().clone();
        let client = Managers::new(Endpoint::client(&admin).unwrap(), admin, None);
        let invite = Invite { invitee: Invitee::Manager, uses: 1, life: Duration::from_secs(3600) };
        let second = start("second", Some(Ticket(client.call(invite).await.unwrap()))).await;
        Self { managers: [first, second], _root: root }
    }

    /// Waits until either is active. A manager that is still alone has a lease with no end.
    async fn active(&self) -> (&Host, Arc<Active>) {
        let found = async {
            loop {
                for Manager { host, .. } in &self.managers {
                    if let Ok(active) = host.active()
                        && !host.is_sole()
                    {
                        return (&**host, active);
                    }
                }
                tokio::time::sleep(Duration::from_millis(5)).await;
            }
        };
        tokio::time::timeout(Duration::from_secs(60), found).await.expect("neither became active")
    }
}

/// Blocks the thread until the other manager has been silent for a whole lease.
fn pause_past_the_lease(host: &Host) {
    let other = host.voters().into_iter().find(|voter| *voter != host.address).unwrap();
    while host.store.hears(&other) {
        std::thread::sleep(Duration::from_millis(5));
    }
}

#[tokio::test]
async fn a_manager_whose_lease_has_lapsed_takes_no_call() {
    let managers = TwoManagers::start().await;
    let (host, active) = managers.active().await;
    pause_past_the_lease(host);
    let believed = host.store.standing().borrow().leading;
    assert_eq!(believed, Some(active.term), "nothing has run that could notice the lapse");
    assert_eq!(host.active().err().map(|refusal| refusal.kind), Some(RefusalKind::Unavailable));
}

#[tokio::test]
async fn a_manager_whose_lease_has_lapsed_tells_masters_nothing_and_answers_no_open_call() {
    let managers = TwoManagers::start().await;
    // On a busy machine a lease may lapse before the pause, and then the next term is used.
    for _ in 0..100 {
        let (host, active) = managers.active().await;
        let (sender, mut master) = mpsc::unbounded_channel();
        let (session, ()) = active.open_session(Session::Master(sender), |_, _| Ok(())).unwrap();
        // Grants leave by this outbox, with no commit that could stop them.
        let mut is_delivered = || {
            let message = Effect::Master(session, ToMaster::Finished);
            active.with(|cluster| cluster.outbox.now.push(message));
            master.try_recv().is_ok()
        };
        if is_delivered() {
            pause_past_the_lease(host);
            assert!(!is_delivered(), "a message left after the lease had lapsed");
            let answer = active.saved().now_or_never().expect("the call is refused at once");
            assert_eq!(answer.unwrap_err().kind, RefusalKind::Unavailable);
            return;
        }
    }
    panic!("no message left even while the lease was held");
}
