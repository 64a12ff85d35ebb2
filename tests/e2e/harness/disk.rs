//! A small disk that a test can fill.

use std::{fs, io::Read, path::Path, path::PathBuf, process::Command};

use super::in_namespaces;

/// A file system of its own at a new folder.
pub struct SmallDisk(PathBuf);

impl SmallDisk {
    pub fn mount(at: &Path, mebibytes: u32) -> Self {
        fs::create_dir(at).unwrap();
        let size = format!("size={mebibytes}m,mode=700");
        in_namespaces("mount", &["-t", "tmpfs", "-o", &size, "small", at.to_str().unwrap()]);
        Self(at.into())
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    pub fn fill(&self) {
        self.fill_leaving(0);
    }

    pub fn fill_leaving(&self, bytes: u64) {
        let disk = rustix::fs::statvfs(&self.0).unwrap();
        let filler = fs::File::options().create(true).append(true).open(self.0.join("filler"));
        let filler = filler.unwrap();
        let more = (disk.f_bavail * disk.f_frsize).saturating_sub(bytes);
        // Whatever else writes to the disk meanwhile makes this stop short, with the disk full.
        std::io::copy(&mut std::io::repeat(1).take(more), &mut &filler).ok();
    }

    pub fn free(&self) {
        fs::remove_file(self.0.join("filler")).unwrap();
    }
}

impl Drop for SmallDisk {
    fn drop(&mut self) {
        Command::new("umount").arg("--lazy").arg(&self.0).status().ok();
    }
}
