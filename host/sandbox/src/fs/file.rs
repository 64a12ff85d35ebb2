//! A task's open files, and what writing to them costs.

use std::io::{self, Seek, SeekFrom};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::{fs::File, os::unix::fs::FileExt, sync::Arc};

use rustix::io::Errno;

use super::quota::{Charge, DiskQuota, OpenFileSlot};

/// A file, folder or symbolic link that the task made, or its copy of an input that is also an
/// output.
pub(super) struct OwnFile {
    pub size: Charge,
    /// The path at which the file was put, if it is a copy of an input.
    input_path: Option<String>,
    written: AtomicBool,
    /// Whether a write was refused, so that the file lacks bytes that the program meant it to have.
    incomplete: AtomicBool,
}

impl OwnFile {
    pub fn new(quota: &Arc<DiskQuota>, input_path: Option<String>) -> Arc<Self> {
        let size = Charge::empty(quota);
        Arc::new(Self { size, input_path, written: false.into(), incomplete: false.into() })
    }

    /// The path at which the file was put, if it is a copy of an input and was never written to.
    pub fn untouched_input(&self) -> Option<&String> {
        self.input_path.as_ref().filter(|_| !self.written.load(Relaxed))
    }

    pub fn is_incomplete(&self) -> bool {
        self.incomplete.load(Relaxed)
    }

    fn grow_to(&self, bytes: u64) -> io::Result<()> {
        self.written.store(true, Relaxed);
        self.size.grow_to(bytes).inspect_err(|_| self.incomplete.store(true, Relaxed))
    }

    /// A file that is emptied is complete again, since the program has started it afresh.
    pub fn shrink_to(&self, bytes: u64) {
        self.written.store(true, Relaxed);
        self.incomplete.fetch_and(bytes > 0, Relaxed);
        self.size.shrink_to(bytes);
    }
}

/// A file or folder that the task has open. A removed file stays charged while it is open.
pub(crate) struct OpenFile {
    pub file: Arc<File>,
    pub(super) own: Option<Arc<OwnFile>>,
    pub(super) writable: bool,
    pub(super) _slot: OpenFileSlot,
}

impl OpenFile {
    /// Writes all of `bytes` at `offset`, or with `None` at the end of the file. Returns the offset
    /// after them.
    pub fn write(&self, offset: Option<u64>, bytes: &[u8]) -> io::Result<u64> {
        let own = self.check_writable()?;
        let start = offset.map_or_else(|| (&*self.file).seek(SeekFrom::End(0)), Ok)?;
        let end = start.saturating_add(bytes.len() as u64);
        if !bytes.is_empty() {
            own.grow_to(end)?;
            self.file.write_all_at(bytes, start).inspect_err(|_| own.size.quota.probe_machine())?;
        }
        Ok(end)
    }

    pub fn set_len(&self, length: u64) -> io::Result<()> {
        let own = self.check_writable()?;
        own.grow_to(length)?;
        self.file.set_len(length)?;
        own.shrink_to(length);
        Ok(())
    }

    fn check_writable(&self) -> io::Result<&OwnFile> {
        self.own.as_deref().filter(|_| self.writable).ok_or(Errno::BADF.into())
    }
}
