//! A file that only takes up room, so that a manager whose disk something else has filled can let
//! go of it, and come up far enough to free space.

use std::{fs, path::Path, path::PathBuf};

use creel_model::units::MIB;
use rustix::fs::{FallocateFlags, fallocate, statvfs};

use crate::{cluster::DiskSpace, layout::BALLAST};

const MAX_SIZE: u64 = 32 * MIB;

pub fn measure(folder: &Path) -> Option<DiskSpace> {
    let disk = statvfs(folder).ok().filter(|disk| disk.f_blocks > 0)?;
    Some(DiskSpace { free: disk.f_bavail * disk.f_frsize, total: disk.f_blocks * disk.f_frsize })
}

pub struct Ballast {
    dir: PathBuf,
    /// Whether to make the file. This is false for a manager that lasts only as long as one
    /// command.
    is_wanted: bool,
    is_there: bool,
}

impl Ballast {
    pub fn in_folder(dir: &Path, is_wanted: bool) -> Self {
        Self { dir: dir.into(), is_wanted, is_there: dir.join(BALLAST).exists() }
    }

    /// Removes the file if the disk is nearly full, and makes it if there is plenty of room.
    /// Returns the disk as it then is.
    pub fn adjust(&mut self) -> Option<DiskSpace> {
        let disk = measure(&self.dir)?;
        let size = (disk.total / 16).min(MAX_SIZE);
        if self.is_there && disk.free < size / 2 {
            self.is_there =
                fs::remove_file(self.dir.join(BALLAST)).is_err() && self.dir.join(BALLAST).exists();
            tracing::warn!("the disk under {} is nearly full; free some space", self.dir.display());
        } else if self.is_wanted && !self.is_there && disk.free > disk.reserve() + 2 * size {
            let Ok(file) = fs::File::create(self.dir.join(BALLAST)) else { return Some(disk) };
            // A file system that cannot set room aside leaves an empty file, and is not asked
            // again.
            fallocate(&file, FallocateFlags::empty(), 0, size).ok();
            self.is_there = true;
        } else {
            return Some(disk);
        }
        measure(&self.dir)
    }
}
