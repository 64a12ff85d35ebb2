//! A task's filesystem: its working directory, under its disk quota.
//!
//! Each call that changes a folder is one method of [`TaskFs`], which checks that the task may make
//! it, makes it through cap-std, and records what it did. The adapters for WASI previews 1 and 2
//! only translate arguments and errors. A change to a file's bytes goes through `OpenFile`.
//!
//! A task owns what it made, and pays for each name and each byte of that. Everything else is an
//! input or a folder that was put there for it. The task may move or remove those names, but it
//! can never change an input's bytes or times, since other tasks share the inode.
//!
//! Files are told apart by inode and not by path, and every call names its folder in a `GuestPath`,
//! so nothing here assumes that the guest has only one root.

mod file;
mod path;
mod quota;
#[cfg(test)]
mod tests;

use std::{fs::File, io, sync::Arc};

use cap_std::fs::{Metadata, MetadataExt};
use rustc_hash::{FxHashMap, FxHashSet};
use rustix::io::Errno;

use self::file::OwnFile;
pub(crate) use self::{file::OpenFile, path::GuestPath, quota::OpenFileSlot};
pub use self::{path::as_dir, quota::DiskQuota};
use crate::bounds::NAME_COST;

/// After this many new names a working directory is replaced, since folders never shrink.
const REPAIRABLE_NAMES: u64 = 1000;

type Inode = u64;

/// How a guest asks for a path to be opened.
#[derive(Clone, Copy)]
pub(crate) struct OpenRequest {
    pub follow: bool,
    pub create: bool,
    pub exclusive: bool,
    pub truncate: bool,
    pub write: bool,
}

pub(crate) enum OpenError<E> {
    /// The task may not open the path in this way, so it was not tried.
    Refused(io::Error),
    /// The system did not open it.
    Failed(E),
    /// It is open but could not be recorded. The guest must trap, or it could write for free.
    Unrecorded(io::Error),
}

/// What became of a task's files, as far as its outputs depend on it.
#[derive(Default)]
pub struct FileEdits {
    /// The copies of inputs that the task never wrote to, with the path at which each was put.
    pub untouched: FxHashMap<Inode, String>,
    /// The files that were refused bytes, and the folders that were refused a name.
    pub incomplete: FxHashSet<Inode>,
}

/// What a task did to its working directory.
#[derive(Clone, Copy)]
pub enum WorkdirChanges {
    /// The task left this many names of its own, and all that was put there for it is as it was.
    Added(u64),
    /// The changes cannot be undone one by one.
    Unknown,
}

pub struct TaskFs {
    pub(crate) quota: Arc<DiskQuota>,
    /// Everything that the task owns and that still has a name.
    own: FxHashMap<Inode, Arc<OwnFile>>,
    /// The folders in which the task was refused a name.
    incomplete_folders: FxHashSet<Inode>,
    /// How many names the task is charged for.
    names: u64,
    /// How many names it has tried to make, whatever became of them.
    attempted_names: u64,
    /// Whether it may have moved, removed or touched something that it does not own.
    layout_changed: bool,
}

/// The host's side, before and after the guest runs.
impl TaskFs {
    pub fn new(quota: Arc<DiskQuota>) -> Self {
        Self {
            quota,
            own: FxHashMap::default(),
            incomplete_folders: FxHashSet::default(),
            names: 0,
            attempted_names: 0,
            layout_changed: false,
        }
    }

    /// Makes the file at `path` the task's own, and charges for `size` bytes in it.
    pub fn adopt(&mut self, file: &File, path: &str, size: u64) -> io::Result<()> {
        self.charge_name()?;
        let own = OwnFile::new(&self.quota, Some(path.into()));
        own.size.grow_to(size)?;
        self.own.insert(inode_of(file)?, own);
        Ok(())
    }

    /// Sums up what the task did. Its files stay charged, since the shuffle may go on using the
    /// same quota.
    pub fn finish(self, exited: bool) -> (FileEdits, WorkdirChanges) {
        let mut edits = FileEdits { incomplete: self.incomplete_folders, ..FileEdits::default() };
        for (inode, own) in self.own {
            edits.untouched.extend(own.untouched_input().map(|path| (inode, path.clone())));
            edits.incomplete.extend(own.is_incomplete().then_some(inode));
            own.size.make_permanent();
        }
        // A task that did not exit by itself may have stopped between opening and recording a file.
        let trusted_names = if exited { REPAIRABLE_NAMES } else { 0 };
        let is_known = !self.layout_changed && self.attempted_names <= trusted_names;
        (edits, if is_known { WorkdirChanges::Added(self.names) } else { WorkdirChanges::Unknown })
    }
}

/// The guest's calls.
impl TaskFs {
    /// Opens a path by awaiting `open`, which returns the guest's handle and the file behind it.
    ///
    /// This call is wasmtime's to make, since only wasmtime can add a preview-1 descriptor.
    pub(crate) async fn open<H, E>(
        &mut self,
        at: GuestPath<'_>,
        request: OpenRequest,
        open: impl Future<Output = Result<(H, Arc<File>), E>>,
    ) -> Result<(H, Arc<OpenFile>), OpenError<E>> {
        let _slot = self.take_open_slot().map_err(OpenError::Refused)?;
        let writable = request.create || request.truncate || request.write;
        let is_new = writable && self.check_open(at, request).map_err(OpenError::Refused)?;

        let (handle, file) = open.await.map_err(|error| {
            if is_new {
                self.refund_name();
            }
            OpenError::Failed(error)
        })?;

        let mut own = None;
        if is_new || !self.own.is_empty() {
            let inode = inode_of(&file).inspect_err(|_| self.layout_changed = true);
            let inode = inode.map_err(OpenError::Unrecorded)?;
            if is_new {
                self.own.insert(inode, OwnFile::new(&self.quota, None));
            }
            own = self.own.get(&inode).cloned();
        }
        if let Some(own) = own.as_ref().filter(|_| request.truncate) {
            own.shrink_to(0);
        }
        Ok((handle, Arc::new(OpenFile { file, own, writable, _slot })))
    }

    /// Counts a folder that the guest starts with among its open files.
    pub(crate) fn preopen(&self, folder: Arc<File>) -> io::Result<Arc<OpenFile>> {
        let _slot = self.take_open_slot()?;
        Ok(Arc::new(OpenFile { file: folder, own: None, writable: false, _slot }))
    }

    pub(crate) fn take_open_slot(&self) -> io::Result<OpenFileSlot> {
        OpenFileSlot::take(&self.quota)
    }

    pub(crate) fn create_dir(&mut self, at: GuestPath<'_>) -> io::Result<()> {
        self.add_name(at, || at.dir().create_dir(at.path))?;
        self.record_created(at);
        Ok(())
    }

    pub(crate) fn symlink(&mut self, target: &str, at: GuestPath<'_>) -> io::Result<()> {
        self.add_name(at, || at.dir().symlink(target, at.path))?;
        self.record_created(at);
        Ok(())
    }

    /// An input gets no second name, which would be charged as the task's own and never refunded.
    pub(crate) fn hard_link(
        &mut self,
        from: GuestPath<'_>,
        follow: bool,
        to: GuestPath<'_>,
    ) -> io::Result<()> {
        self.check_not_input(&from.entry()?)?;
        if follow {
            return Err(Errno::INVAL.into());
        }
        self.add_name(to, || from.dir().hard_link(from.path, &to.dir(), to.path))
    }

    pub(crate) fn remove_file(&mut self, at: GuestPath<'_>) -> io::Result<()> {
        let removed = at.entry();
        at.dir().remove_file(at.path)?;
        self.record_removed(removed);
        Ok(())
    }

    pub(crate) fn remove_dir(&mut self, at: GuestPath<'_>) -> io::Result<()> {
        let removed = at.entry();
        at.dir().remove_dir(at.path)?;
        self.record_removed(removed);
        Ok(())
    }

    pub(crate) fn rename(&mut self, from: GuestPath<'_>, to: GuestPath<'_>) -> io::Result<()> {
        let moved = from.entry().ok().map(|moved| moved.ino());
        let replaced = to.entry();
        // Only a folder may move to a path that ends in a slash. cap-std drops that slash, but has
        // the system make the same check for one at the end of the source.
        let slash = if to.path.ends_with('/') && !from.path.is_empty() { "/" } else { "" };
        from.dir().rename([from.path, slash].concat(), &to.dir(), to.path)?;
        self.layout_changed |= !moved.is_some_and(|inode| self.own.contains_key(&inode));
        match &replaced {
            Err(error) if error.kind() == io::ErrorKind::NotFound => {}
            // Renaming a file onto another of its own names does nothing.
            Ok(replaced) if Some(replaced.ino()) == moved => {}
            _ => self.record_removed(replaced),
        }
        Ok(())
    }

    /// Checks and records that the times of `target` are about to be set. The caller has wasmtime
    /// set them, since cap-std cannot.
    pub(crate) fn allow_set_times(&mut self, target: &Metadata) -> io::Result<()> {
        self.check_not_input(target)?;
        self.layout_changed |= !self.own.contains_key(&target.ino());
        Ok(())
    }
}

/// The checks and records that those calls share.
impl TaskFs {
    /// Checks an open that may change something. Returns whether it will make a new file, whose
    /// name has then been charged.
    fn check_open(&mut self, at: GuestPath<'_>, request: OpenRequest) -> io::Result<bool> {
        match at.metadata(request.follow) {
            Ok(_) if request.create && request.exclusive => Err(Errno::EXIST.into()),
            Ok(found) if request.truncate || request.write => {
                self.check_not_input(&found).map(|()| false)
            }
            Ok(_) => Ok(false),
            Err(error) if error.kind() == io::ErrorKind::NotFound && request.create => {
                self.charge_name_at(at).map(|()| true)
            }
            Err(error) => Err(error),
        }
    }

    fn check_not_input(&self, found: &Metadata) -> io::Result<()> {
        if found.is_file() && !self.own.contains_key(&found.ino()) {
            return Err(Errno::ACCESS.into());
        }
        Ok(())
    }

    /// Charges for a name at `at`, and refunds it if `make` fails.
    fn add_name(
        &mut self,
        at: GuestPath<'_>,
        make: impl FnOnce() -> io::Result<()>,
    ) -> io::Result<()> {
        self.charge_name_at(at)?;
        make().inspect_err(|_| self.refund_name())
    }

    fn charge_name_at(&mut self, at: GuestPath<'_>) -> io::Result<()> {
        self.charge_name().inspect_err(|_| {
            self.incomplete_folders.extend(at.parent().metadata(true).map(|parent| parent.ino()));
        })
    }

    fn charge_name(&mut self) -> io::Result<()> {
        self.attempted_names += 1;
        self.quota.charge(NAME_COST)?;
        self.names += 1;
        Ok(())
    }

    fn refund_name(&mut self) {
        if self.names > 0 {
            self.names -= 1;
            self.quota.refund(NAME_COST);
        }
    }

    fn record_created(&mut self, at: GuestPath<'_>) {
        match at.entry() {
            Ok(created) => drop(self.own.insert(created.ino(), OwnFile::new(&self.quota, None))),
            Err(_) => self.layout_changed = true,
        }
    }

    /// `removed` is the metadata from before the name was removed.
    fn record_removed(&mut self, removed: io::Result<Metadata>) {
        match removed {
            Ok(removed) if self.own.contains_key(&removed.ino()) => {
                self.refund_name();
                if removed.is_dir() || removed.nlink() <= 1 {
                    self.own.remove(&removed.ino());
                    self.incomplete_folders.remove(&removed.ino());
                }
            }
            _ => self.layout_changed = true,
        }
    }
}

fn inode_of(file: &File) -> io::Result<Inode> {
    Ok(Metadata::from_file(file)?.ino())
}
