//! Files and folders that only their owner can read.

use std::{
    fs::{self, File},
    io::{self, Write},
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
};

use creel_model::{Context, Result};
use tempfile::NamedTempFile;

/// Makes a folder, and those above it.
pub fn create_private_folder(dir: &Path) -> Result<()> {
    let made = fs::DirBuilder::new().recursive(true).mode(0o700).create(dir);
    made.context(|| format!("make the folder {}", dir.display()))
}

/// Replaces a file, and makes its folder if need be.
pub fn write_private(path: &Path, bytes: &[u8]) -> Result<()> {
    replace(path, bytes, Replacement::commit)
}

/// Like [`write_private`], but the file may not outlast a crash until [`sync_folder`] has covered it.
pub fn write_private_unsynced(path: &Path, bytes: &[u8]) -> Result<()> {
    replace(path, bytes, |new| Ok(new.draft.persist(new.path).map(drop)?))
}

fn replace(path: &Path, bytes: &[u8], commit: fn(Replacement) -> io::Result<()>) -> Result<()> {
    let write = || {
        path.parent().map(fs::create_dir_all).transpose()?;
        let replacement = Replacement::of(path)?;
        replacement.file().write_all(bytes)?;
        commit(replacement)
    };
    write().context(|| format!("write {}", path.display()))
}

/// Makes a folder durable, with the files that are directly in it.
pub fn sync_folder(dir: &Path) -> Result<()> {
    let sync = || {
        for entry in fs::read_dir(dir)? {
            let entry = entry?;
            if entry.file_type()?.is_file() {
                File::open(entry.path())?.sync_all()?;
            }
        }
        File::open(dir)?.sync_all()
    };
    sync().context(|| format!("sync {}", dir.display()))
}

/// A file that takes another's place at once, and only when all of it is durable.
pub struct Replacement {
    draft: NamedTempFile,
    path: PathBuf,
}

impl Replacement {
    pub fn of(path: &Path) -> io::Result<Self> {
        let path = std::path::absolute(path)?;
        Ok(Self { draft: NamedTempFile::new_in(folder_of(&path))?, path })
    }

    pub fn file(&self) -> &File {
        self.draft.as_file()
    }

    pub fn commit(self) -> io::Result<()> {
        self.file().sync_all()?;
        self.draft.persist(&self.path)?;
        File::open(folder_of(&self.path))?.sync_all()
    }
}

fn folder_of(path: &Path) -> &Path {
    path.parent().unwrap_or(path)
}
