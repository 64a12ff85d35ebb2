//! Writes objects into a store that is a folder.
//!
//! `object_store` would make the folder anew if it had just been unmounted, and what it wrote there
//! would be hidden once the mount came back. Here only the folders below the store's own are made.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};

use object_store::path::Path as Key;
use parking_lot::Mutex;
use tempfile::NamedTempFile;

/// The disk is set to work each time that this much more has been written.
const WRITEBACK_BYTES: usize = 2 << 20;

pub struct Folder {
    pub root: PathBuf,
    /// The folders below `root` that are known to be durable.
    synced: Mutex<HashSet<PathBuf>>,
}

impl Folder {
    pub fn new(root: PathBuf) -> Self {
        Self { root, synced: Mutex::default() }
    }

    pub fn path(&self, key: &Key) -> PathBuf {
        self.root.join(key.as_ref())
    }

    /// Starts an empty object.
    pub fn draft(&self, key: &Key) -> io::Result<Draft> {
        self.draft_with(key, |names, folder| names.tempfile_in(folder))
    }

    /// Starts an object as another name for `file`. This fails across file systems.
    pub fn link(&self, key: &Key, file: &File) -> io::Result<Draft> {
        let link = |path: &Path| creel_os::link(file, path).and_then(|()| file.try_clone());
        self.draft_with(key, |names, folder| names.make_in(folder, link))
    }

    fn draft_with(
        &self,
        key: &Key,
        make: impl FnOnce(&tempfile::Builder, &Path) -> io::Result<NamedTempFile>,
    ) -> io::Result<Draft> {
        let path = self.path(key);
        self.make(parent(&path))?;
        // The `#` marks a file as unfinished, so that one which a crash leaves is swept away.
        let file = make(tempfile::Builder::new().prefix("draft#"), parent(&path))?;
        Ok(Draft { file, path, waiting: 0 })
    }

    fn make(&self, folder: &Path) -> io::Result<()> {
        if folder == self.root || self.synced.lock().contains(folder) && folder.exists() {
            return Ok(());
        }
        self.make(parent(folder))?;
        match fs::create_dir(folder) {
            Err(error) if error.kind() != ErrorKind::AlreadyExists => return Err(error),
            _ => sync_parent(folder)?,
        }
        self.synced.lock().insert(folder.into());
        Ok(())
    }
}

/// An object that appears only once it is whole and durable. Dropping it leaves nothing.
pub struct Draft {
    file: NamedTempFile,
    path: PathBuf,
    /// How much has been written since the disk was last set to work.
    waiting: usize,
}

impl Draft {
    pub fn write(&mut self, piece: &[u8]) -> io::Result<()> {
        self.file.as_file().write_all(piece)?;
        self.waiting += piece.len();
        if self.waiting >= WRITEBACK_BYTES {
            self.waiting = 0;
            creel_os::start_writeback(self.file.as_file());
        }
        Ok(())
    }

    pub fn commit(self) -> io::Result<()> {
        self.file.as_file().sync_all()?;
        self.file.persist(&self.path)?;
        sync_parent(&self.path)
    }
}

fn parent(path: &Path) -> &Path {
    path.parent().unwrap_or(path)
}

fn sync_parent(path: &Path) -> io::Result<()> {
    File::open(parent(path))?.sync_all()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_store_that_has_gone_is_not_made_anew() {
        let mount = tempfile::tempdir().unwrap();
        let folder = Folder::new(mount.path().join("v1"));
        let key = Key::from("cluster/ann/blob");
        assert_eq!(folder.draft(&key).err().map(|it| it.kind()), Some(ErrorKind::NotFound));
        assert!(!folder.root.exists());

        fs::create_dir(&folder.root).unwrap();
        folder.draft(&key).and_then(Draft::commit).unwrap();
        assert!(folder.path(&key).is_file());
    }
}
