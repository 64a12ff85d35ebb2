//! The local folder that results are written into, and where in it each path leads.
//!
//! A path that the user named in their own job is followed through links, as any program would. The
//! rest of a path comes from a journal, which nobody vouches for, and can never lead out of the
//! folder that it starts in.

use std::path::{Path, PathBuf};
use std::{fs, io, sync::Arc};

use cap_std::{ambient_authority, fs::Dir};
use creel_model::{Context, JobOption, Result, TaskPath};

use super::pending_file::PendingFile;
use crate::local::follow_links;

pub struct Destination {
    path: PathBuf,
    /// Whether the job is the user's own, so that the paths that it names may lead anywhere.
    trusted: bool,
    /// The folder that was last written into, which is usually the next one too. Its key is the two
    /// halves of its path, as [`Self::split`] makes them.
    recent: Option<([PathBuf; 2], Arc<Dir>)>,
}

impl Destination {
    /// Opens the folder at `path`, and makes it if need be. An empty path is the current folder.
    pub fn open(path: &Path, trusted: bool) -> Result<Self> {
        open_anywhere(path).context(|| format!("open the folder {path:?}"))?;
        Ok(Self { path: path.into(), trusted, recent: None })
    }

    pub(super) fn exists(&self, path: &str) -> bool {
        self.path.join(path).symlink_metadata().is_ok()
    }

    /// Removes a file that the user's own job names, and returns whether it did.
    pub(super) fn remove(&self, path: &str) -> bool {
        self.trusted && fs::remove_file(self.path.join(path)).is_ok()
    }

    /// Makes a folder. `named` is the start of `path` that the job declared.
    pub(super) fn create_folder(&mut self, named: &TaskPath, path: &TaskPath) -> io::Result<()> {
        let (named, rest) = self.split(named.as_str(), path.as_str());
        self.folder(named, rest).map(drop)
    }

    /// Starts a file. `named` is the start of `path` that the job declared, or all of it.
    pub(super) fn create(&mut self, named: &str, path: &str) -> io::Result<PendingFile> {
        let (named, rest) = self.split(named, path);
        if let Some((folder, name)) = rest.parent().zip(rest.file_name()) {
            return PendingFile::start(self.folder(named, folder)?, name);
        }
        if !rest.as_os_str().is_empty() {
            return Err(io::ErrorKind::IsADirectory.into());
        }
        let Some(file) = follow_links(&named) else { return PendingFile::device(&named) };
        let (folder, name) =
            file.parent().zip(file.file_name()).ok_or(io::ErrorKind::IsADirectory)?;
        PendingFile::start(self.folder(folder.into(), Path::new(""))?, name)
    }

    /// Splits `path` into the part that is followed wherever it leads, and the part that must stay
    /// below that.
    fn split<'a>(&self, named: &str, path: &'a str) -> (PathBuf, &'a Path) {
        match Path::new(path).strip_prefix(named) {
            Ok(rest) if self.trusted => (self.path.join(named), rest),
            _ => (self.path.clone(), Path::new(path)),
        }
    }

    fn folder(&mut self, named: PathBuf, rest: &Path) -> io::Result<Arc<Dir>> {
        let wanted = [named, rest.into()];
        if let Some((_, folder)) = self.recent.as_ref().filter(|(recent, _)| *recent == wanted) {
            return Ok(folder.clone());
        }
        let top = open_anywhere(&wanted[0])?;
        let open = || top.open_dir(Path::new(".").join(rest));
        let folder = Arc::new(match open() {
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                top.create_dir_all(rest).and_then(|()| open())?
            }
            // When cap-std itself refuses a path, the error has no number from the operating
            // system.
            Err(error) if error.raw_os_error().is_none() => {
                return Err(leads_out());
            }
            opened => opened?,
        });
        self.recent = Some((wanted, folder.clone()));
        Ok(folder)
    }
}

fn leads_out() -> io::Error {
    io::Error::other(format!(
        "a `..` or a link on the way leads out of the folder\n\
         help: a link is followed only if your own job names it in {}",
        JobOption("output")
    ))
}

fn open_anywhere(path: &Path) -> io::Result<Dir> {
    let open = || Dir::open_ambient_dir(Path::new(".").join(path), ambient_authority());
    open().or_else(|_| fs::create_dir_all(path).and_then(|()| open()))
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::PermissionsExt;

    use super::*;

    #[test]
    fn only_what_its_owner_named_may_leave_the_folder() {
        let outside = tempfile::tempdir().unwrap();
        let inside = outside.path().join("inside");
        let mut own = Destination::open(&inside, true).unwrap();
        let mut foreign = Destination::open(&inside, false).unwrap();
        std::os::unix::fs::symlink("..", inside.join("link")).unwrap();
        let target = outside.path().join("x");
        for path in ["../x", "link/x", target.to_str().unwrap()] {
            assert!(own.create("", path).is_err(), "{path}");
            assert!(foreign.create(path, path).is_err(), "{path}");
            own.create(path, path).unwrap().finish().unwrap();
            fs::remove_file(&target).unwrap();
        }
    }

    #[test]
    fn a_private_file_is_replaced_by_a_private_one() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("a");
        creel_os::write_private(&path, b"old").unwrap();
        Destination::open(folder.path(), true).unwrap().create("", "a").unwrap().finish().unwrap();
        let new = fs::metadata(path).unwrap();
        assert_eq!((new.len(), new.permissions().mode() & 0o777), (0, 0o600));
    }

    #[test]
    fn an_unfinished_file_leaves_the_old_one_and_nothing_else() {
        let folder = tempfile::tempdir().unwrap();
        fs::write(folder.path().join("a"), "old").unwrap();
        let mut destination = Destination::open(folder.path(), true).unwrap();
        destination.create("", "a").unwrap().write(b"new").unwrap();
        assert_eq!(fs::read(folder.path().join("a")).unwrap(), b"old");
        assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 1);
    }
}
