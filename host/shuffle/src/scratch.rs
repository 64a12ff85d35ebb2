//! Files that are charged to an account for as long as they exist.

use std::{fs::File, io, io::Write, path::Path, sync::Arc};

use tempfile::NamedTempFile;

use crate::{Accounting, SortBudget};

/// A temporary file, which is removed and refunded when it is dropped.
pub struct Scratch {
    file: NamedTempFile,
    size: u64,
    account: Arc<dyn Accounting>,
}

impl Scratch {
    pub fn new(room: &SortBudget) -> io::Result<Self> {
        let file = NamedTempFile::new_in(&room.folder)?;
        Ok(Self { file, size: 0, account: room.account.clone() })
    }

    pub fn append(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.account.charge(bytes.len() as u64)?;
        self.size += bytes.len() as u64;
        self.file.as_file().write_all(bytes)
    }

    pub fn size(&self) -> u64 {
        self.size
    }

    pub fn path(&self) -> &Path {
        self.file.path()
    }

    pub(crate) fn file(&self) -> &File {
        self.file.as_file()
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        self.account.refund(self.size);
    }
}
