//! Where a job's paths really lead on this machine, so that two spellings of one compare equal.

use std::path::{Component, Path, PathBuf};

use creel_model::{Result, refuse};
use rustix::fs::{Access, access};

/// Linux follows this many links in a row.
const MAX_LINKS: usize = 40;

pub struct PathResolver {
    base: PathBuf,
    /// The folder that was resolved last: its path as it was spelled, and its real path.
    recent: (PathBuf, PathBuf),
}

impl PathResolver {
    pub fn new(base: &Path) -> Self {
        let base =
            real_path(&std::path::absolute(Path::new(".").join(base)).unwrap_or(base.into()));
        Self { recent: (base.clone(), base.clone()), base }
    }

    pub fn base(&self) -> &Path {
        &self.base
    }

    /// Returns an absolute path that has no link or `..` in the part of it that exists.
    pub fn resolve(&mut self, path: impl AsRef<Path>) -> PathBuf {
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

/// Whether `path` is something to write through, such as `/dev/null`, and not to replace.
pub fn is_device(path: &Path) -> bool {
    follow_links(path).is_none()
}

/// Returns the file that writing to `path` would make or replace, or `None` for a device.
pub fn follow_links(path: &Path) -> Option<PathBuf> {
    let mut path = path.to_owned();
    for _ in 0..MAX_LINKS {
        match path.symlink_metadata() {
            Ok(found) if found.is_symlink() => {}
            Ok(found) if !found.is_file() && !found.is_dir() => return None,
            _ => return Some(path),
        }
        let folder = Path::new(".").join(path.parent()?);
        // `/dev/stdout` leads to a descriptor, which may be a file that a shell holds open.
        if folder.canonicalize().is_ok_and(|folder| folder.starts_with("/proc")) {
            return None;
        }
        path = folder.join(path.read_link().ok()?);
    }
    None
}
