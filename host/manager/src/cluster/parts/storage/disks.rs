//! What the manager knows of the disks that hold its state and its blobs, and the reserve on each.

use creel_model::units::{MIB, Size};
use creel_model::{Action, Reason, Refusal, Result, bounds, clip, refuse};

/// One file system, as it was last measured.
#[derive(Clone, Copy, Debug)]
pub struct DiskSpace {
    pub free: u64,
    pub total: u64,
}

impl DiskSpace {
    /// The bytes that blobs must leave free, so that the state can always be written.
    pub fn reserve(self) -> u64 {
        (self.total / 8).min(256 * MIB)
    }
}

#[derive(Default)]
pub struct Disks {
    /// The disk that holds the replicated store.
    pub state: Option<DiskSpace>,
    /// The disk that holds the blobs, unless they are in S3.
    pub blobs: Option<DiskSpace>,
    /// Why the blob store does not answer.
    outage: Option<String>,
}

impl Disks {
    /// Checks that `bytes` of blobs fit above the reserve, once `arriving` more have been stored.
    pub fn check_blob_room(&self, bytes: u64, arriving: u64) -> Result<()> {
        let room =
            |disk: DiskSpace| disk.free.saturating_sub(disk.reserve()).saturating_sub(arriving);
        match self.blobs.map(room) {
            Some(room) if bytes > room => refuse!(
                StoreFull,
                "the cluster's disk has room for {} more, and {} is to be stored\n{}",
                Size(room),
                Size(bytes),
                advice_to_free_space()
            ),
            _ => Ok(()),
        }
    }

    /// Refuses new work while there is still room for running work to record its results.
    pub fn check_submission_room(&self) -> Result<()> {
        match self.state {
            Some(disk) if disk.free < disk.reserve() / 2 => {
                refuse!(
                    StoreFull,
                    "the manager's disk has only {} free\n{}",
                    Size(disk.free),
                    advice_to_free_space()
                )
            }
            _ => Ok(()),
        }
    }

    /// Whether journals must stop growing, to leave room for removing applications.
    pub fn is_state_full(&self) -> bool {
        self.state.is_some_and(|disk| disk.free < disk.reserve() / 4)
    }

    /// Whether the disk that holds the state has less than its reserve free.
    pub fn is_state_low(&self) -> bool {
        self.state.is_some_and(|disk| disk.free < disk.reserve())
    }

    /// Whether the disk that holds the blobs has less than its reserve free.
    pub fn is_blob_disk_low(&self) -> bool {
        self.blobs.is_some_and(|disk| disk.free < disk.reserve())
    }

    /// How many bytes must be freed for `bytes` of blobs to fit, and each disk to have its reserve.
    pub fn shortfall(&self, bytes: u64) -> u64 {
        let short = |disk: Option<DiskSpace>, bytes: u64| {
            disk.map_or(0, |disk| disk.reserve().saturating_add(bytes).saturating_sub(disk.free))
        };
        short(self.blobs, bytes).max(short(self.state, 0))
    }

    pub fn is_store_away(&self) -> bool {
        self.outage.is_some()
    }

    /// Notes why the blob store does not answer, or with `None` that it answers again.
    pub fn set_store_outage(&mut self, trouble: Option<&Refusal>) {
        let outage = trouble.map(|trouble| clip(trouble.cause().into(), bounds::TITLE_BYTES));
        match (&self.outage, &outage) {
            (None, Some(cause)) => {
                tracing::warn!("the blob store is away, and tasks wait for it: {cause}")
            }
            (Some(_), None) => tracing::info!("the blob store is back"),
            _ => {}
        }
        self.outage = outage;
    }

    /// Why every application is held up, if the trouble is with storage.
    pub fn reason_for_waiting(&self) -> Option<Reason> {
        let away = self.outage.clone().map(|cause| Reason::StoreAway { cause });
        away.or(self.is_state_full().then_some(Reason::ManagerDiskFull))
    }
}

fn advice_to_free_space() -> String {
    format!(
        "help: remove finished applications with {}, or have an administrator free some space",
        Action::Remove
    )
}
