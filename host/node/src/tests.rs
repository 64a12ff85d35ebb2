//! States of a daemon that pass too quickly for a test to catch in a running node.

use std::fs::{self, File};
use std::net::UdpSocket;
use std::sync::{Arc, atomic::Ordering::Relaxed};
use std::time::Duration;

use creel_auth::{Authority, Member};
use creel_model::wire::{runner::Localize, shuffle::Kept};
use creel_model::{AppId, Blob, ClusterId, Hash, RefusalKind, UserName, Visibility};
use creel_net::{Credentials, Endpoint, Managers};
use tempfile::TempDir;

use crate::{Options, daemon::Daemon, layout::Scope, process::RunnerProcess, tenant::Tenant};
use crate::{disk, localize, shuffle};

const APP: AppId = AppId { cluster: ClusterId(1), number: 1 };

/// A daemon whose manager never answers, so that a download stays under way.
struct Fixture {
    daemon: Arc<Daemon>,
    user: UserName,
    _manager: UdpSocket,
    _dir: TempDir,
}

impl Fixture {
    fn new() -> Self {
        let dir = tempfile::tempdir().unwrap();
        let manager = UdpSocket::bind("127.0.0.1:0").unwrap();
        let address = manager.local_addr().unwrap();
        let member = Member::Node("n1".parse().unwrap());
        let life = Duration::from_secs(3600);
        let credentials =
            Credentials::issue(&Authority::generate(), &member, vec![address.to_string()], life)
                .unwrap();
        let endpoint = Endpoint::client(&credentials).unwrap();
        let managers = Managers::new(endpoint.clone(), credentials.clone(), None);
        let options = Options { min_free_disk: Some(0), ..Options::default() };
        let (new_users, _) = tokio::sync::mpsc::unbounded_channel();
        let offer = options.offer(dir.path(), address).unwrap();
        let daemon =
            Daemon::new(dir.path(), options, offer, &credentials, endpoint, managers, new_users)
                .unwrap();
        Self { daemon, user: "ann".parse().unwrap(), _manager: manager, _dir: dir }
    }

    /// A runner that outlived the last daemon. The test's own process stands for it.
    fn adopted_runner(&self) -> Tenant {
        let Self { daemon, user, .. } = self;
        let path = daemon.layout.runner_file(user, "lock");
        fs::create_dir_all(daemon.layout.runners()).unwrap();
        fs::write(&path, format!("{} version", std::process::id())).unwrap();
        let lock = File::open(&path).unwrap();
        lock.lock().unwrap();
        Tenant {
            daemon: daemon.clone(),
            user: user.clone(),
            process: RunnerProcess::find(&daemon.layout, user).unwrap(),
            compiling: Default::default(),
            attachments: tokio::sync::mpsc::channel(1).0,
            has_attached: false.into(),
        }
    }
}

/// A runner repeats a call that was `Unavailable`, but fails its task on one that was `Denied`.
#[tokio::test]
async fn a_runner_that_has_not_attached_is_asked_to_wait_and_not_denied() {
    let fixture = Fixture::new();
    let tenant = fixture.adopted_runner();
    let refusals = async || {
        let input =
            Localize { app: APP, blob: Blob::of(b"input"), visibility: Visibility::Private };
        let fetched = localize::for_runner(&tenant, input).await;
        let kept = shuffle::keep(&tenant, Kept { app: APP, id: 1, size: 1 });
        [fetched.unwrap_err().kind, kept.unwrap_err().kind]
    };
    assert_eq!(refusals().await, [RefusalKind::Unavailable; 2]);
    // It has attached without naming the application, which is therefore not its own.
    tenant.has_attached.store(true, Relaxed);
    assert_eq!(refusals().await, [RefusalKind::Denied; 2]);
}

#[tokio::test]
async fn two_inputs_that_fit_only_one_at_a_time_are_not_fetched_at_once() {
    let fixture = Fixture::new();
    let daemon = &fixture.daemon;
    let scope = Scope { user: &fixture.user, app: APP, visibility: Visibility::Private };
    // Nothing is written, and the margin of a third allows for others' use of the disk.
    let size = disk::free_disk(&daemon.layout.dir).unwrap() / 3 * 2;
    let fetch = |name: &str| {
        Box::pin(localize::fetch(daemon, scope, Blob { hash: Hash::of(name.as_bytes()), size }))
    };
    let downloads_reach = async |count| {
        while daemon.cache.vitals().fetches < count {
            tokio::task::yield_now().await;
        }
    };

    let mut first = fetch("first");
    tokio::select! {
        ended = &mut first => panic!("the first input was not fetched: {ended:?}"),
        () = downloads_reach(1) => {}
    }
    let refusal = tokio::select! {
        ended = fetch("second") => ended.unwrap_err(),
        () = downloads_reach(2) => panic!("both inputs are being fetched"),
    };
    assert!(refusal.is_transient() && refusal.message.contains("keeping its room"), "{refusal}");

    drop(first);
    tokio::select! {
        ended = fetch("second") => panic!("the room was not given back: {ended:?}"),
        () = downloads_reach(2) => {}
    }
}
