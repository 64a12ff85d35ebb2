//! What the manager knows of the disks that hold its state and its blobs, and the reserve on each.

use creel_model::units::{MIB, Size};
use creel_model::{Action, Reason, Refusal, Result, bounds, clip, refuse};

use super::Cluster;

/// One file system, as it was last measured.
#[derive(Clone, Copy, Debug)]
pub struct DiskSpace {
    pub free: u64,
    pub total: u64,
}

impl DiskSpace {
    /// What blobs leave free, so that the state can always be written.
    pub fn reserve(self) -> u64 {
        (self.total / 8).min(256 * MIB)
    }
}

#[derive(Default)]
pub struct Disks {
    pub state: Option<DiskSpace>,
    /// `None` for S3.
    pub blobs: Option<DiskSpace>,
    /// Why the blob store does not answer.
    outage: Option<String>,
}

impl Disks {
    pub fn check_blob_room(&self, bytes: u64, arriving: u64) -> Result<()> {
        let room =
            |disk: DiskSpace| disk.free.saturating_sub(disk.reserve()).saturating_sub(arriving);
        match self.blobs.map(room) {
            Some(room) if bytes > room => refuse!(
                StoreFull,
                "the cluster's disk has room for {} more, and {} is to be stored\n{}",
                Size(room),
                Size(bytes),
                free_some()
            ),
            _ => Ok(()),
        }
    }

    /// New work stops first, so that what is running can still record its results.
    pub(super) fn check_submission_room(&self) -> Result<()> {
        match self.state {
            Some(disk) if disk.free < disk.reserve() / 2 => {
                refuse!(
                    StoreFull,
                    "the manager's disk has only {} free\n{}",
                    Size(disk.free),
                    free_some()
                )
            }
            _ => Ok(()),
        }
    }

    /// Whether journals must stop growing, to leave room for removing applications.
    pub fn is_state_full(&self) -> bool {
        self.state.is_some_and(|disk| disk.free < disk.reserve() / 4)
    }

    pub fn is_short(&self) -> bool {
        self.blobs.is_some_and(|disk| disk.free < disk.reserve())
    }

    pub fn is_store_away(&self) -> bool {
        self.outage.is_some()
    }

    pub(super) fn reason(&self) -> Option<Reason> {
        let away = self.outage.clone().map(|cause| Reason::StoreAway { cause });
        away.or(self.is_state_full().then_some(Reason::ManagerDiskFull))
    }
}

fn free_some() -> String {
    format!(
        "help: remove finished applications with {}, or have an administrator free some space",
        Action::Remove
    )
}

impl Cluster {
    /// Takes note of why the blob store does not answer, or with `None` that it does again.
    pub fn note_store(&mut self, trouble: Option<&Refusal>) {
        let outage = trouble.map(|trouble| clip(trouble.cause().into(), bounds::TITLE_BYTES));
        match (&self.disks.outage, &outage) {
            (None, Some(cause)) => {
                tracing::warn!("the blob store is away, and tasks wait for it: {cause}")
            }
            (Some(_), None) => tracing::info!("the blob store is back"),
            _ => {}
        }
        self.disks.outage = outage;
    }
}
