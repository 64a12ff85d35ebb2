//! The free space on the node's disk, and the part of it that is promised to inputs on their way.

use std::path::{Path, PathBuf};

use creel_model::units::{MIB, Size};
use creel_model::{Context, NODE_FAULT, NodeName, Result, refuse};
use parking_lot::Mutex;

const DEFAULT_MIN_FREE: u64 = 256 * MIB;

pub struct DiskBudget {
    node: NodeName,
    dir: PathBuf,
    /// With less free than this, the node is unhealthy.
    pub min_free: u64,
    /// The size of the inputs that are being written to the cache.
    reserved: Mutex<u64>,
}

/// Keeps room for an input that is being written, until it is dropped.
pub struct Reservation<'a> {
    budget: &'a DiskBudget,
    bytes: u64,
}

impl Drop for Reservation<'_> {
    fn drop(&mut self) {
        *self.budget.reserved.lock() -= self.bytes;
    }
}

impl DiskBudget {
    pub fn new(node: NodeName, dir: &Path, min_free: Option<u64>) -> Self {
        let min_free = min_free.unwrap_or(DEFAULT_MIN_FREE);
        Self { node, dir: dir.into(), min_free, reserved: Mutex::new(0) }
    }

    /// Inputs count against no task's disk limit, so without this check one user's inputs could
    /// fill the disk and put the node out of service.
    pub fn reserve(&self, bytes: u64) -> Result<Reservation<'_>> {
        let free = free_disk(&self.dir)?;
        let room = free.saturating_sub(self.min_free);
        if room == 0 {
            refuse!(MachineFault, "its disk has {} free, and no room for an input", Size(free));
        }
        if bytes > room {
            refuse!(
                Limit,
                "{NODE_FAULT}: {} has room for {} more, and an input has {}\n\
                 help: give it smaller inputs",
                self.node,
                Size(room),
                Size(bytes)
            );
        }
        // The bytes that other inputs have written count both as used and as reserved, so this
        // input may still fit once they are done.
        let mut reserved = self.reserved.lock();
        if bytes > room.saturating_sub(*reserved) {
            refuse!(Unavailable, "node {} is keeping its room for other inputs", self.node);
        }
        *reserved += bytes;
        Ok(Reservation { budget: self, bytes })
    }

    /// Says what is wrong if the disk is too full or cannot be written.
    pub fn check(&self) -> Result<(), String> {
        let free = free_disk(&self.dir).map_err(|why| why.message)?;
        if free < self.min_free {
            let (free, least) = (Size(free), Size(self.min_free));
            return Err(format!("its disk has {free} free, below the threshold of {least}"));
        }
        tempfile::tempfile_in(&self.dir)
            .map(drop)
            .map_err(|error| format!("its disk is not writable: {error}"))
    }
}

pub fn free_disk(dir: &Path) -> Result<u64> {
    let disk = rustix::fs::statvfs(dir).context(|| format!("measure {}", dir.display()))?;
    Ok(disk.f_bavail * disk.f_frsize)
}
