//! Uploads and garbage collection, step by step, around the manager's real blob index.
//!
//! Users draw their files from a small set, so that one blob is often uploaded, named and collected
//! at about the same time.

use std::collections::BTreeSet;

use creel_manager::cluster::{BlobKey, BlobState, Cluster, HoldId, blob_cost, unnamed_blobs};
use creel_manager::schema;
use creel_model::{Blob, Hash, Time, UserName};

use crate::{disk::Disk, names, network::Network};

const DISTINCT_BLOBS: u8 = 4;

/// The blobs whose bytes are in the store. They outlive every manager.
#[derive(Default)]
pub struct BlobStore(BTreeSet<BlobKey>);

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
            UploadState::Offered => match cluster.look_up_blob(&self.owner, self.blob).unwrap() {
                BlobState::BeingDeleted => {}
                BlobState::Recorded { .. } if store.0.contains(&key) => {
                    self.state = UploadState::Stored
                }
                BlobState::Recorded { .. } | BlobState::Missing => {
                    cluster
                        .reserve_room(self.hold, &self.owner, blob_cost(self.blob.size))
                        .unwrap();
                    self.state = UploadState::Sending { until: network.after(0..800) };
                }
            },
            UploadState::Sending { until } if until <= network.now => {
                store.0.insert(key);
                cluster.record_blob(self.hold, &self.owner, self.blob, None, false).unwrap();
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
pub struct GarbageCollector {
    abandoned: Option<Upload>,
    collection: Collection,
}

#[derive(Default)]
enum Collection {
    #[default]
    Idle,
    Marking {
        since: Time,
    },
    Marked {
        since: Time,
        unnamed: Vec<BlobKey>,
    },
    Deleting {
        since: Time,
        deleting: Vec<BlobKey>,
    },
}

impl GarbageCollector {
    /// Takes the collection one step on, or at random does not, so that anything else may happen
    /// between two steps. `saved` is the disk, if every change so far has reached it.
    pub fn tick(
        &mut self,
        cluster: &mut Cluster,
        saved: Option<&Disk>,
        store: &mut BlobStore,
        network: &mut Network,
    ) {
        self.abandon_uploads(cluster, store, network);
        if network.rng.u8(..5) > 0 {
            return;
        }
        self.collection = match (std::mem::take(&mut self.collection), saved) {
            (Collection::Idle, _) => Collection::Marking { since: cluster.now() },
            (Collection::Marking { since }, Some(disk)) => {
                Collection::Marked { since, unnamed: unnamed_blobs(disk, None).unwrap() }
            }
            (Collection::Marked { since, mut unnamed }, _) => {
                unnamed.retain(|key| cluster.begin_deletion(key, since).unwrap());
                Collection::Deleting { since, deleting: unnamed }
            }
            (Collection::Deleting { since, deleting }, Some(_)) => {
                for key in &deleting {
                    store.0.remove(key);
                    cluster.blobs.end_deletion(key);
                }
                cluster.blobs.end_collection(since);
                Collection::Idle
            }
            (waiting_for_a_commit, None) => waiting_for_a_commit,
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
                let owner = network.rng.choice(names::users()).unwrap();
                self.abandoned = Some(Upload::start(&owner, cluster, network));
            }
            None => {}
        }
    }
}
