//! The local folder that results are written into, each file by an atomic rename.

use std::path::{Path, PathBuf};
use std::{fs, io, io::Write, os::unix::fs::PermissionsExt, sync::Arc};

use cap_std::{ambient_authority, fs::Dir, fs::MetadataExt, fs::OpenOptions};
use creel_model::{Doing, Result, TaskPath, refusal};

/// Stands for a path within a step, in a set of millions.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct PathKey([u8; 16]);

impl PathKey {
    pub fn of(step: usize, path: &str) -> Self {
        let mut hasher = blake3::Hasher::new();
        hasher.update(&step.to_le_bytes()).update(&[path.starts_with('/').into()]);
        for part in path.split('/').filter(|part| !matches!(*part, "" | ".")) {
            hasher.update(part.as_bytes()).update(b"/");
        }
        let mut key = [0; 16];
        hasher.finalize_xof().fill(&mut key);
        Self(key)
    }
}

pub struct Destination {
    path: PathBuf,
    root: Dir,
    /// Whether the job is the user's own, so that its `--stdout` and `--stderr` may lead anywhere.
    trusted: bool,
    /// The folder last written into, which is usually the next one too.
    recent: Option<(PathBuf, Arc<Dir>)>,
    temporary_name: Arc<str>,
}

impl Destination {
    /// The folder at `path`, which is made if need be. Empty is the current folder.
    pub fn open(path: &Path, trusted: bool) -> Result<Self> {
        let root = open_anywhere(path).doing(|| format!("open the folder {path:?}"))?;
        let random = u64::from_le_bytes(creel_net::random());
        let temporary_name = format!(".creel-{random:016x}.tmp").into();
        Ok(Self { path: path.into(), root, trusted, recent: None, temporary_name })
    }

    pub(super) fn create_folder(&self, path: &TaskPath) -> Result<()> {
        self.root.create_dir_all(path.as_str()).doing(|| format!("make the folder {path}"))
    }

    /// Starts a file below the folder. No link can lead it outside.
    pub(super) fn create(&mut self, path: &str) -> Result<Arriving> {
        let path = Path::new(path);
        let folder = self.below(path.parent().unwrap_or(path)).map_err(|error| {
            let outside = error.kind() == io::ErrorKind::PermissionDenied;
            let help = match outside && error.raw_os_error().is_none() {
                true => "\nhelp: results stay inside the folder, so no `..` or link may lead out",
                false => "",
            };
            refusal!(Failed, "could not write {}: {error}{help}", path.display())
        })?;
        self.start(folder, path)
    }

    /// Starts a file that `--stdout` or `--stderr` names.
    pub(super) fn create_for_stream(&mut self, path: &str) -> Result<Arriving> {
        if !self.trusted {
            return self.create(path);
        }
        let path = self.path.join(path);
        let writing = || format!("write {}", path.display());
        // A rename would replace `/dev/null`, a pipe or a link, where writing through it is meant.
        if fs::symlink_metadata(&path).is_ok_and(|existing| !existing.is_file()) {
            let file = fs::File::create(&path).doing(writing)?;
            return Ok(Arriving { file, path, temporary: None });
        }
        let folder = open_anywhere(path.parent().unwrap_or(&path)).doing(writing)?;
        self.start(Arc::new(folder), &path)
    }

    fn below(&mut self, path: &Path) -> io::Result<Arc<Dir>> {
        if let Some((_, folder)) = self.recent.as_ref().filter(|(recent, _)| recent == path) {
            return Ok(folder.clone());
        }
        self.root.create_dir_all(path)?;
        let folder = Arc::new(self.root.open_dir(Path::new(".").join(path))?);
        self.recent = Some((path.into(), folder.clone()));
        Ok(folder)
    }

    fn start(&self, folder: Arc<Dir>, path: &Path) -> Result<Arriving> {
        let name = self.temporary_name.clone();
        let file = folder.open_with(&*name, OpenOptions::new().write(true).create_new(true));
        let file = file.doing(|| format!("write {}", path.display()))?.into_std();
        let replaced = folder.symlink_metadata(path.file_name().unwrap_or_default());
        let arriving = Arriving { file, path: path.into(), temporary: Some((folder, name)) };
        // What was private stays private.
        if let Some(replaced) = replaced.ok().filter(|replaced| replaced.is_file()) {
            let mode = fs::Permissions::from_mode(replaced.mode() & 0o777);
            arriving.file.set_permissions(mode).doing(|| format!("write {}", path.display()))?;
        }
        Ok(arriving)
    }
}

fn open_anywhere(path: &Path) -> io::Result<Dir> {
    let open = || Dir::open_ambient_dir(Path::new(".").join(path), ambient_authority());
    open().or_else(|_| fs::create_dir_all(path).and_then(|()| open()))
}

/// A file that is being written. If it is dropped unfinished, it leaves nothing.
pub(super) struct Arriving {
    file: fs::File,
    path: PathBuf,
    temporary: Option<(Arc<Dir>, Arc<str>)>,
}

impl Arriving {
    pub fn write(&mut self, bytes: &[u8]) -> Result<()> {
        self.file.write_all(bytes).doing(|| format!("write {}", self.path.display()))
    }

    pub fn finish(mut self) -> Result<()> {
        if let Some((folder, name)) = &self.temporary {
            let renamed = folder.rename(&**name, folder, self.path.file_name().unwrap_or_default());
            renamed.doing(|| format!("write {}", self.path.display()))?;
        }
        self.temporary = None;
        Ok(())
    }
}

impl Drop for Arriving {
    fn drop(&mut self) {
        if let Some((folder, name)) = &self.temporary {
            folder.remove_file(&**name).ok();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_owners_streams_may_leave_the_folder() {
        let outside = tempfile::tempdir().unwrap();
        let inside = outside.path().join("inside");
        let mut own = Destination::open(&inside, true).unwrap();
        let mut foreign = Destination::open(&inside, false).unwrap();
        std::os::unix::fs::symlink("..", inside.join("link")).unwrap();
        let target = outside.path().join("x");
        for path in ["../x", "link/x", target.to_str().unwrap()] {
            assert!(own.create(path).is_err(), "{path}");
            assert!(foreign.create_for_stream(path).is_err(), "{path}");
        }
        own.create_for_stream("../x").unwrap().finish().unwrap();
        assert!(target.exists());
    }

    #[test]
    fn a_private_file_is_replaced_by_a_private_one() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("a");
        creel_net::write_private(&path, b"old").unwrap();
        Destination::open(folder.path(), true).unwrap().create("a").unwrap().finish().unwrap();
        let new = fs::metadata(path).unwrap();
        assert_eq!((new.len(), new.permissions().mode() & 0o777), (0, 0o600));
    }

    #[test]
    fn an_unfinished_file_leaves_the_old_one_and_nothing_else() {
        let folder = tempfile::tempdir().unwrap();
        fs::write(folder.path().join("a"), "old").unwrap();
        let mut destination = Destination::open(folder.path(), true).unwrap();
        destination.create("a").unwrap().write(b"new").unwrap();
        assert_eq!(fs::read(folder.path().join("a")).unwrap(), b"old");
        assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 1);
    }
}
