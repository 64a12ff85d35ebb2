//! Two managers in one process, for what cannot be staged with the real binary: a pause at an exact
//! moment, and a standby of an older release.

use std::{fs, path::PathBuf, sync::Arc, time::Duration};

use creel_auth::Ticket;
use creel_model::config::Config;
use creel_model::wire::admin::{Invite, Invitee, Reload};
use creel_model::wire::master::ToMaster;
use creel_model::{RefusalKind, Result, refuse};
use creel_net::{Endpoint, Managers};
use creel_rpc::Calls;
use futures::FutureExt;
use tempfile::TempDir;
use tokio::sync::mpsc;

use crate::active::{ActiveTerm, SessionSender};
use crate::process::{ConfigParser, ManagerProcess, RELEASE};
use crate::{Manager, Options, cluster::Effect};

const TIMEOUT: Duration = Duration::from_secs(60);

struct TwoManagers {
    managers: Vec<Manager>,
    admin: Managers,
    config: PathBuf,
    root: TempDir,
}

impl TwoManagers {
    /// The second manager reads configurations with `second_parser`.
    async fn start(second_parser: ConfigParser) -> Self {
        let root = tempfile::tempdir().unwrap();
        let config = root.path().join("creel.toml");
        let storage = format!("[storage]\nurl = 'file://{}/blobs'\n", root.path().display());
        fs::write(&config, storage).unwrap();
        let dir = root.path().join("first");
        let options = Options { dir, config: Some(config.clone()), ..Options::default() };
        let first = Manager::start(options).await.unwrap();

        let admin = first.admin_credentials().unwrap().clone();
        let admin = Managers::new(Endpoint::client(&admin).unwrap(), admin, None);
        let invite = Invite { invitee: Invitee::Manager, uses: 1, life: Duration::from_secs(3600) };
        let join = Some(Ticket(admin.call(invite).await.unwrap()));
        let options = Options { dir: root.path().join("second"), join, ..Options::default() };
        let second = Manager::start_with_parser(options, second_parser).await.unwrap();
        Self { managers: vec![first, second], admin, config, root }
    }

    /// Adds [`NEWER_SETTING`] to the first manager's file, and returns the file's text.
    fn write_newer_config(&self) -> String {
        let text = fs::read_to_string(&self.config).unwrap() + NEWER_SETTING;
        fs::write(&self.config, &text).unwrap();
        text
    }

    /// Makes the first manager the active one. On a busy machine it may not stay so.
    async fn first_active(&self) -> Arc<ActiveTerm> {
        let first = &self.managers[0].process;
        loop {
            let (process, active) = self.active().await;
            if process.address == first.address {
                return active;
            }
            process.store.hand_over(Some(first.address.clone())).await.ok();
        }
    }

    /// Applies the newer configuration without asking the second manager, as if it had been away.
    async fn force_newer_config(&self) {
        let text = self.write_newer_config();
        loop {
            let active = self.first_active().await;
            active.with(|cluster| cluster.reload(text.clone())).unwrap();
            if active.saved().await.is_ok() {
                return;
            }
        }
    }

    /// Waits until either is active. A manager that is still alone has a lease with no end.
    async fn active(&self) -> (&ManagerProcess, Arc<ActiveTerm>) {
        let found = async {
            loop {
                for Manager { process, .. } in &self.managers {
                    if let Ok(active) = process.active()
                        && !process.is_sole()
                    {
                        return (&**process, active);
                    }
                }
                tokio::time::sleep(Duration::from_millis(5)).await;
            }
        };
        tokio::time::timeout(TIMEOUT, found).await.expect("neither became active")
    }
}

/// Blocks the thread until the other manager has been silent for a whole lease. Both managers share
/// the test's one thread, so this pauses them. The test can then act before any timer has run, as a
/// call that arrived during the pause can.
fn pause_past_the_lease(process: &ManagerProcess) {
    let other = process.voters().into_iter().find(|voter| *voter != process.address).unwrap();
    while process.store.hears(&other) {
        std::thread::sleep(Duration::from_millis(5));
    }
}

#[tokio::test]
async fn a_manager_whose_lease_has_lapsed_takes_no_call() {
    let managers = TwoManagers::start(Config::parse).await;
    let (process, active) = managers.active().await;
    pause_past_the_lease(process);
    let believed = process.store.standing().borrow().leading;
    assert_eq!(believed, Some(active.term), "nothing has run that could notice the lapse");
    assert_eq!(process.active().err().map(|refusal| refusal.kind), Some(RefusalKind::Unavailable));
}

#[tokio::test]
async fn a_manager_whose_lease_has_lapsed_tells_masters_nothing_and_answers_no_open_call() {
    let managers = TwoManagers::start(Config::parse).await;
    // On a busy machine a lease may lapse before the pause, and then the next term is used.
    for _ in 0..100 {
        let (process, active) = managers.active().await;
        let (sender, mut master) = mpsc::unbounded_channel();
        let (session, ()) =
            active.open_session(SessionSender::Master(sender), |_, _| Ok(())).unwrap();
        // Grants leave by this outbox, with no commit that could stop them.
        let mut is_delivered = || {
            let message = Effect::Master(session, ToMaster::Finished);
            active.with(|cluster| cluster.outbox.now.push(message));
            master.try_recv().is_ok()
        };
        if is_delivered() {
            pause_past_the_lease(process);
            assert!(!is_delivered(), "a message left after the lease had lapsed");
            let answer = active.saved().now_or_never().expect("the call is refused at once");
            assert_eq!(answer.unwrap_err().kind, RefusalKind::Unavailable);
            return;
        }
    }
    panic!("no message left even while the lease was held");
}

const NEWER_SETTING: &str = "[limits]\nrequest-rate = 500\n";

/// Reads a configuration as a release would that does not know [`NEWER_SETTING`].
fn older_parser(text: &str) -> Result<Config> {
    if text.contains(NEWER_SETTING) {
        refuse!(Invalid, "line 4: unknown key `request-rate`");
    }
    Config::parse(text)
}

#[tokio::test]
async fn a_reload_that_an_older_voter_could_not_read_is_refused_by_name() {
    let managers = TwoManagers::start(older_parser).await;
    managers.write_newer_config();
    let refusal = loop {
        managers.first_active().await;
        let refusal = managers.admin.call(Reload).await.unwrap_err();
        // The second manager, which has no file, may have been elected just before the call.
        if !refusal.is_transient() && !refusal.message.contains("no configuration file") {
            break refusal;
        }
    };
    let older = managers.managers[1].advertised();
    let expected = format!(
        "the manager at {older}, which runs Creel {RELEASE}, cannot read that configuration: \
         line 4: unknown key `request-rate`"
    );
    assert_eq!(refusal.cause(), expected);
    let stored = managers.managers[0].process.stored_config_text().unwrap();
    assert!(!stored.contains(NEWER_SETTING), "{stored}");
}

#[tokio::test]
async fn an_older_voter_that_missed_a_reload_restarts_votes_and_hands_the_lead_back() {
    let mut managers = TwoManagers::start(older_parser).await;
    managers.force_newer_config().await;
    // Once a later commit is durable on both, the older voter has applied the configuration.
    while managers.managers[1].process.stored_config().is_ok() {
        let active = managers.first_active().await;
        active.with(|cluster| cluster.roll_keys());
        active.saved().await.ok();
    }

    managers.managers.pop().unwrap().stop().await;
    let options = Options { dir: managers.root.path().join("second"), ..Options::default() };
    let restart = async {
        loop {
            // The stopped manager's tasks let go of its folder and its port as they are dropped.
            tokio::task::yield_now().await;
            match Manager::start_with_parser(options.clone(), older_parser).await {
                Ok(older) => return older,
                Err(why) => assert!(!why.message.contains("configuration"), "{why}"),
            }
        }
    };
    let older = tokio::time::timeout(TIMEOUT, restart).await.expect("it did not start again");
    managers.managers.push(older);

    let older = &managers.managers[1];
    let hand_over_and_back = async {
        let term = loop {
            let active = managers.first_active().await;
            if active.store.hand_over(Some(older.advertised().into())).await.is_ok() {
                break active.term;
            }
        };
        // Of two voters neither can lead without the other's vote.
        let (process, active) = managers.active().await;
        assert_eq!(process.address, managers.managers[0].advertised());
        assert!(active.term > term);
    };
    tokio::select! {
        why = older.failed() => panic!("the older voter stopped: {why}"),
        () = hand_over_and_back => {}
    }
}
