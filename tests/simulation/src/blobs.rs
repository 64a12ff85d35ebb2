//! Uploads and garbage collection, step by step, around the manager's real blob index.
//!
//! Users draw their files from a small set, so that one blob is often uploaded, named and collected
//! at about the same time.

use std::collections::BTreeSet;

use creel_manager::cluster::{Cluster, HoldId, Offered, blob_cost, unnamed_blobs};
use creel_manager::schema;
use creel_model::{Blob, Hash, Time, UserName};

use crate::{disk::Disk, machine, manager::Manager, network::Network};

const DISTINCT_BLOBS: u8 = 4;

type Key = (UserName, Hash);

/// The blobs whose bytes are in the store. They outlive every manager.
#[derive(Default)]
pub struct BlobStore(BTreeSet<Key>);

impl BlobStore {
    pub fn check_nothing_named_is_lost(&self, disk: &Disk) {
        for ((app, hash), owner) in schema::ROOTS.all(disk).unwrap() {
            assert!(self.0.contains(&(owner, hash)), "application {app} has lost blob {hash}");
        }
    }
}

/// One blob on its way in, on a connection to one manager.
pub struct Upload {
    owner: UserName,
    pub blob: Blob,
    hold: HoldId,
    state: UploadState,
}

enum UploadState {
    Offered,
    Sending { until: Time },
    Stored,
}

impl Upload {
    pub fn start(owner: &UserName, cluster: &mut Cluster, network: &mut Network) -> Self {
        let blob = Blob { hash: Hash([network.rng.u8(..DISTINCT_BLOBS); 32]), size: 1 << 20 };
        let hold = cluster.blobs.open_hold(owner);
        cluster.blobs.pin(hold, blob.hash);
        Self { owner: owner.clone(), blob, hold, state: UploadState::Offered }
    }

    /// Takes the next step, and returns whether the blob is stored.
    pub fn advance(
        &mut self,
        cluster: &mut Cluster,
        store: &mut BlobStore,
        network: &mut Network,
    ) -> bool {
        let key = (self.owner.clone(), self.blob.hash);
        match self.state {
            UploadState::Offered => match cluster.look_up(&self.owner, self.blob).unwrap() {
                Offered::BeingDeleted => {}
                Offered::Recorded if store.0.contains(&key) => self.state = UploadState::Stored,
                Offered::Recorded | Offered::Missing => {
                    cluster.make_room(self.hold, &self.owner, blob_cost(self.blob.size)).unwrap();
                    self.state = UploadState::Sending { until: network.after(0..800) };
                }
            },
            UploadState::Sending { until } if until <= network.now => {
                store.0.insert(key);
                cluster.stored(self.hold, &self.owner, self.blob).unwrap();
                self.state = UploadState::Stored;
            }
            UploadState::Sending { .. } => {}
            UploadState::Stored => return true,
        }
        false
    }

    /// Closes the connection, after a submission has named the blob or the user has given up.
    pub fn close(self, was_submitted: bool, cluster: &mut Cluster) {
        if was_submitted {
            cluster.blobs.unpin(self.hold, &[self.blob.hash]);
        }
        cluster.close_hold(self.hold);
    }
}

/// The uploads that are never submitted, and the collector that clears up after them.
#[derive(Default)]
pub struct Garbage {
    abandoned: Option<Upload>,
    collection: Collection,
}

#[derive(Default)]
enum Collection {
    #[default]
    Resting,
    Marking {
        since: Time,
    },
    Condemning {
        since: Time,
        unnamed: Vec<Key>,
    },
    Deleting {
        since: Time,
        condemned: Vec<Key>,
    },
}

impl Garbage {
    /// Each step comes after a random wait, in which anything else may happen.
    pub fn tick(manager: &mut Manager, store: &mut BlobStore, network: &mut Network) {
        let is_saved = manager.is_saved();
        let Manager { cluster, garbage, disk, .. } = manager;
        garbage.abandon_uploads(cluster, store, network);
        if network.rng.u8(..5) > 0 {
            return;
        }
        garbage.collection = match std::mem::take(&mut garbage.collection) {
            Collection::Resting => Collection::Marking { since: cluster.now() },
            Collection::Marking { since } if is_saved => {
                Collection::Condemning { since, unnamed: unnamed_blobs(disk, None).unwrap() }
            }
            Collection::Condemning { since, mut unnamed } => {
                unnamed.retain(|(owner, hash)| cluster.condemn(owner, *hash, since).unwrap());
                Collection::Deleting { since, condemned: unnamed }
            }
            Collection::Deleting { since, condemned } if is_saved => {
                for key in &condemned {
                    store.0.remove(key);
                    cluster.blobs.deleted(key);
                }
                cluster.blobs.collected(since);
                Collection::Resting
            }
            waiting_for_a_commit => waiting_for_a_commit,
        };
    }

    fn abandon_uploads(
        &mut self,
        cluster: &mut Cluster,
        store: &mut BlobStore,
        network: &mut Network,
    ) {
        let is_due = network.rng.u8(..10) == 0;
        match self.abandoned.take() {
            Some(upload) if is_due => {
                let was_refused = network.rng.u8(..4) > 0;
                if was_refused {
                    cluster.refuse_upload(upload.hold, &[upload.blob.hash]);
                }
                upload.close(false, cluster);
            }
            Some(mut upload) => {
                upload.advance(cluster, store, network);
                self.abandoned = Some(upload);
            }
            None if is_due && network.is_faulty => {
                let owner = network.rng.choice(machine::users()).unwrap();
                self.abandoned = Some(Upload::start(&owner, cluster, network));
            }
            None => {}
        }
    }
}
