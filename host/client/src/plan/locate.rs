//! Where a job's paths really lead on this machine, so that two spellings of one compare equal.

use std::path::{Component, Path, PathBuf};

use creel_model::{Result, refuse};
use rustix::fs::{Access, access};

pub struct Locator {
    base: PathBuf,
    /// The folder that was located last, as it was spelled and as it is.
    recent: (PathBuf, PathBuf),
}

impl Locator {
    pub fn new(base: &Path) -> Self {
        let base =
            real_path(&std::path::absolute(Path::new(".").join(base)).unwrap_or(base.into()));
        Self { recent: (base.clone(), base.clone()), base }
    }

    pub fn base(&self) -> &Path {
        &self.base
    }

    /// An absolute path with no link or `..` in the part of it that exists.
    pub fn locate(&mut self, path: impl AsRef<Path>) -> PathBuf {
        let path = self.base.join(path);
        let Some((folder, name)) = path.parent().zip(path.file_name()) else {
            return real_path(&path);
        };
        if self.recent.0 != folder {
            self.recent = (folder.into(), real_path(folder));
        }
        let path = self.recent.1.join(name);
        if path.is_symlink() { real_path(&path) } else { path }
    }
}

fn real_path(path: &Path) -> PathBuf {
    let existing = path.ancestors().find_map(|above| Some((above, above.canonicalize().ok()?)));
    let Some((above, mut real)) = existing else { return path.into() };
    for part in path.strip_prefix(above).unwrap_or(path).components() {
        match part {
            Component::ParentDir => drop(real.pop()),
            part => real.push(part),
        }
    }
    real
}

/// Refuses a folder that can be neither written in nor made. `result` is what was to go there.
pub fn check_writable(folder: &Path, result: &str) -> Result<()> {
    let Some(existing) = folder.ancestors().find(|above| above.symlink_metadata().is_ok()) else {
        return Ok(());
    };
    let problem = match existing.metadata() {
        Err(_) => "is a link that leads nowhere".into(),
        Ok(found) if !found.is_dir() => "is not a folder".into(),
        Ok(_) => match access(existing, Access::WRITE_OK) {
            Ok(()) => return Ok(()),
            Err(errno) => format!("cannot be written in: {}", std::io::Error::from(errno)),
        },
    };
    refuse!(
        Invalid,
        "{result} could not be delivered, since {} {problem}\nhelp: mend that, or name another place",
        existing.display()
    )
}
