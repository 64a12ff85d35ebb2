//! What the tests share: voters on real files, joined by streams that a test can cut.

mod cluster;
mod single;
mod storage;

use std::{collections::HashMap, ops::ControlFlow, path::Path, sync::Arc, time::Duration};

use async_trait::async_trait;
use bytes::Bytes;
use creel_model::{Result, Term, refusal};
use creel_rpc::Stream;
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use crate::{Change, Network, Options, Start, Store, VoterStatus};

/// Only a test that is about to fail waits this long.
const PATIENCE: Duration = Duration::from_secs(60);

/// The stores that can be reached, by address, each with the means to cut its streams.
#[derive(Clone, Default)]
struct Switch(Arc<Mutex<HashMap<String, (Store, CancellationToken)>>>);

impl Switch {
    fn port(&self, address: &str) -> Arc<dyn Network> {
        Arc::new(Port { switch: self.clone(), address: address.into() })
    }

    async fn open(&self, dir: &Path, address: &str, start: Start) -> Result<Store> {
        let network = self.port(address);
        Store::open(Options {
            dir: dir.into(),
            address: address.into(),
            start,
            network,
            syncs: Default::default(),
        })
        .await
    }

    fn plug(&self, address: &str, store: &Store) {
        self.0.lock().insert(address.into(), (store.clone(), CancellationToken::new()));
    }

    fn unplug(&self, address: &str) {
        self.0.lock().remove(address).expect("it was plugged in").1.cancel();
    }
}

struct Port {
    switch: Switch,
    address: String,
}

#[async_trait]
impl Network for Port {
    async fn dial(&self, address: &str) -> Result<Stream> {
        let find = |at: &str| self.switch.0.lock().get(at).cloned();
        let ends = find(&self.address).zip(find(address));
        let ((_, near_cut), (store, far_cut)) = ends.ok_or(refusal!(Unavailable, "no route"))?;
        let (near, far) = Stream::pair();
        tokio::spawn(async move {
            tokio::select! {
                biased;
                () = near_cut.cancelled() => {}
                () = far_cut.cancelled() => {}
                () = store.serve(far) => {}
            }
        });
        Ok(near)
    }
}

async fn alone(dir: &Path) -> Result<Store> {
    Switch::default().open(dir, "a", Start::Found).await
}

async fn standing(store: &Store, holds: impl FnMut(&VoterStatus) -> bool) -> VoterStatus {
    let mut standing = store.standing();
    let found = tokio::time::timeout(PATIENCE, standing.wait_for(holds)).await;
    found.expect("the standing never came").unwrap().clone()
}

async fn term(store: &Store) -> Term {
    standing(store, |now| now.leading.is_some()).await.leading.unwrap()
}

fn put(key: &str, value: impl Into<Bytes>) -> Change {
    Change::Put(key.into(), value.into())
}

async fn commit(store: &Store, changes: Vec<Change>) {
    store.commit(term(store).await, changes).await.unwrap();
}

fn keys(store: &Store) -> Vec<String> {
    let mut keys = Vec::new();
    let visit = |key: &[u8], _: &[u8]| {
        keys.push(key.escape_ascii().to_string());
        ControlFlow::Continue(())
    };
    store.scan(.., false, visit).unwrap();
    keys
}

#[track_caller]
fn assert_refused<T>(outcome: Result<T>, words: &str) {
    let refusal = outcome.err().expect("it was not refused");
    assert!(refusal.message.contains(words), "{refusal}");
}
