//! The disk ledger: what one task has written, and which files are its own to write.
//!
//! Both previews' shims ask here before a call that changes a folder or a file, and report back
//! once it has worked. Whatever the task did not make is an input or a folder laid out for it: it
//! may move or remove those names, but never change the bytes or times behind an input.

use std::{
    fs::File,
    io,
    os::unix::fs::MetadataExt as _,
    sync::Arc,
    sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
};

use cap_std::fs::{Dir, Metadata, MetadataExt};
use cap_std::io_lifetimes::{AsFilelike, views::FilelikeView};
use rustc_hash::FxHashMap;
use rustix::io::Errno;

use crate::bounds;

/// Treats an open folder as a root that no path or link can leave.
pub fn beneath(folder: &File) -> FilelikeView<'_, Dir> {
    folder.as_filelike_view()
}

/// A task's `--disk`, shared by its files and its standard streams. A task has one thread.
pub struct Quota {
    limit: u64,
    used: AtomicU64,
    refused: AtomicBool,
}

impl Quota {
    pub fn new(limit: u64) -> Arc<Self> {
        Arc::new(Self { limit, used: AtomicU64::new(0), refused: AtomicBool::new(false) })
    }

    pub fn was_refused(&self) -> bool {
        self.refused.load(Relaxed)
    }

    pub fn charge_printing(&self, bytes: u64) -> io::Result<()> {
        let grace = if self.was_refused() { bounds::LAST_WORDS_BYTES } else { 0 };
        self.charge_up_to(self.limit.saturating_add(grace), bytes)
    }

    pub fn charge(&self, bytes: u64) -> io::Result<()> {
        self.charge_up_to(self.limit, bytes)
    }

    fn charge_up_to(&self, limit: u64, bytes: u64) -> io::Result<()> {
        if bytes > limit.saturating_sub(self.used.load(Relaxed)) {
            self.refused.store(true, Relaxed);
            return Err(Errno::NOSPC.into());
        }
        self.used.fetch_add(bytes, Relaxed);
        Ok(())
    }

    pub fn refund(&self, bytes: u64) {
        self.used.fetch_sub(bytes, Relaxed);
    }
}

/// Bytes charged to a quota until this is dropped.
pub struct Charge {
    quota: Arc<Quota>,
    bytes: AtomicU64,
}

impl Charge {
    fn empty(quota: &Arc<Quota>) -> Self {
        Self { quota: quota.clone(), bytes: AtomicU64::new(0) }
    }

    pub fn bytes(&self) -> u64 {
        self.bytes.load(Relaxed)
    }

    pub fn grow_to(&self, bytes: u64) -> io::Result<()> {
        self.quota.charge(bytes.saturating_sub(self.bytes()))?;
        self.bytes.fetch_max(bytes, Relaxed);
        Ok(())
    }

    fn shrink_to(&self, bytes: u64) {
        self.quota.refund(self.bytes.fetch_min(bytes, Relaxed).saturating_sub(bytes));
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.shrink_to(0);
    }
}

/// A file or folder that the task has open. A removed file stays charged while one of these lives.
pub struct Open {
    pub file: Arc<File>,
    /// Whether preview 1 writes at the end.
    pub appends: AtomicBool,
    size: Option<Arc<Charge>>,
    _counted: Arc<()>,
}

impl Open {
    /// The charge for the file's size, if the task may write to it.
    pub fn size(&self) -> io::Result<&Charge> {
        self.size.as_deref().ok_or(Errno::BADF.into())
    }

    /// Charges for a write at `offset`, or with `None` at the end.
    pub fn before_write(&self, offset: Option<u64>, length: usize) -> io::Result<()> {
        let size = self.size()?;
        let end = offset.unwrap_or(size.bytes()).saturating_add(length as u64);
        if length == 0 { Ok(()) } else { size.grow_to(end) }
    }

    pub fn resize(&self, length: u64) -> io::Result<()> {
        let size = self.size()?;
        size.grow_to(length)?;
        self.file.set_len(length)?;
        size.shrink_to(length);
        Ok(())
    }
}

/// How a path is to be opened.
#[derive(Clone, Copy)]
pub struct Mode {
    pub follow: bool,
    pub create: bool,
    pub exclusive: bool,
    pub truncate: bool,
    pub write: bool,
}

/// Leave to open a path.
pub struct Opening {
    new_name: Option<Charge>,
    truncates: bool,
}

/// What was at a path before a call that may take its name away.
pub struct Occupant(io::Result<Metadata>);

/// What a task did to its working directory.
#[derive(Clone, Copy)]
pub enum Changes {
    /// It left this many names of its own, and all that was laid out for it is as it was.
    Added(u64),
    /// Too much to undo one by one.
    Unknown,
}

/// After this many new names a working directory is replaced, since folders never shrink.
const REPAIRABLE_NAMES: u64 = 1000;

pub struct Ledger {
    quota: Arc<Quota>,
    /// The size of each thing that the task made and that still has a name, by inode.
    own: FxHashMap<u64, Arc<Charge>>,
    /// One for each name that it made and that is still there.
    names: Vec<Charge>,
    attempted_names: u64,
    disturbed: bool,
    /// By the number that the guest's preview knows it by.
    pub open: FxHashMap<u32, Arc<Open>>,
    /// Has a reference from everything that is open.
    counter: Arc<()>,
}

impl Ledger {
    pub fn new(quota: Arc<Quota>) -> Self {
        Self {
            quota,
            own: FxHashMap::default(),
            names: Vec::new(),
            attempted_names: 0,
            disturbed: false,
            open: FxHashMap::default(),
            counter: Arc::default(),
        }
    }

    /// The program's files stay charged, since the shuffle may work on for its task.
    pub fn close(self, exited: bool) -> Changes {
        let (used, names) = (self.quota.used.load(Relaxed), self.names.len() as u64);
        drop((self.own, self.names));
        self.quota.used.store(used, Relaxed);
        // A task that did not exit by itself may have stopped between a change and its report.
        let trusted_names = if exited { REPAIRABLE_NAMES } else { 0 };
        if self.disturbed || self.attempted_names > trusted_names {
            return Changes::Unknown;
        }
        Changes::Added(names)
    }

    pub fn get(&self, number: u32) -> io::Result<&Arc<Open>> {
        self.open.get(&number).ok_or(Errno::BADF.into())
    }

    /// Counts one more open file until the result is dropped.
    pub fn count_open(&self) -> io::Result<Arc<()>> {
        if Arc::strong_count(&self.counter) > bounds::OPEN_FILES {
            return Err(Errno::MFILE.into());
        }
        Ok(self.counter.clone())
    }

    pub fn before_open(&mut self, folder: &File, path: &str, mode: Mode) -> io::Result<Opening> {
        self.count_open()?;
        let mut opening = Opening { new_name: None, truncates: mode.truncate };
        if !(mode.create || mode.truncate || mode.write) {
            return Ok(opening);
        }
        match stat(folder, path, mode.follow) {
            Ok(_) if mode.create && mode.exclusive => return Err(Errno::EXIST.into()),
            Ok(found) if mode.truncate || mode.write => self.refuse_input(&found)?,
            Ok(_) => {}
            Err(error) if error.kind() == io::ErrorKind::NotFound && mode.create => {
                opening.new_name = Some(self.before_naming()?);
            }
            Err(error) => return Err(error),
        }
        Ok(opening)
    }

    pub fn opened(&mut self, opening: Opening, file: Arc<File>) -> io::Result<Arc<Open>> {
        let mut size = None;
        if opening.new_name.is_some() || !self.own.is_empty() {
            let inode = file.metadata().inspect_err(|_| self.disturbed = true)?.ino();
            if let Some(name) = opening.new_name {
                self.add(name, inode);
            }
            size = self.own.get(&inode).cloned();
        }
        if let Some(size) = size.as_ref().filter(|_| opening.truncates) {
            size.shrink_to(0);
        }
        Ok(self.hold(file, size))
    }

    pub fn hold(&self, file: Arc<File>, size: Option<Arc<Charge>>) -> Arc<Open> {
        Arc::new(Open { file, appends: false.into(), size, _counted: self.counter.clone() })
    }

    pub fn before_naming(&mut self) -> io::Result<Charge> {
        self.attempted_names += 1;
        let name = Charge::empty(&self.quota);
        name.grow_to(bounds::NAME_COST)?;
        Ok(name)
    }

    /// Records a new folder or symbolic link.
    pub fn made(&mut self, name: Charge, folder: &File, path: &str) {
        match Self::occupant(folder, path).0 {
            Ok(made) => self.add(name, made.ino()),
            Err(_) => self.disturbed = true,
        }
    }

    /// A second name for an input would outlive the checks on the first.
    pub fn before_link(&mut self, folder: &File, source: &str) -> io::Result<Charge> {
        self.refuse_input(&Self::occupant(folder, source).0?)?;
        self.before_naming()
    }

    pub fn linked(&mut self, name: Charge) {
        self.names.push(name);
    }

    pub fn occupant(folder: &File, path: &str) -> Occupant {
        Occupant(stat(folder, path.trim_end_matches('/'), false))
    }

    pub fn removed(&mut self, Occupant(was): Occupant) {
        match was {
            Ok(was) if self.own.contains_key(&was.ino()) => {
                self.names.pop();
                if was.is_dir() || was.nlink() <= 1 {
                    self.own.remove(&was.ino());
                }
            }
            _ => self.disturbed = true,
        }
    }

    pub fn renamed(&mut self, Occupant(source): Occupant, target: Occupant) {
        let moved = source.ok().map(|source| source.ino());
        self.disturbed |= !moved.is_some_and(|inode| self.own.contains_key(&inode));
        match &target.0 {
            Err(error) if error.kind() == io::ErrorKind::NotFound => {}
            // Renaming a file onto another of its own names does nothing.
            Ok(target) if Some(target.ino()) == moved => {}
            _ => self.removed(target),
        }
    }

    pub fn before_retiming_at(
        &mut self,
        folder: &File,
        path: &str,
        follow: bool,
    ) -> io::Result<()> {
        self.before_retiming_of(&stat(folder, path, follow)?)
    }

    pub fn before_retiming(&mut self, file: &File) -> io::Result<()> {
        self.before_retiming_of(&Metadata::from_file(file)?)
    }

    fn before_retiming_of(&mut self, found: &Metadata) -> io::Result<()> {
        self.refuse_input(found)?;
        self.disturbed |= !self.own.contains_key(&found.ino());
        Ok(())
    }

    /// Gives the task a new, empty file that is about to be filled with `size` bytes for it.
    pub fn adopt(&mut self, file: &File, size: u64) -> io::Result<()> {
        let (name, inode) = (self.before_naming()?, file.metadata()?.ino());
        self.add(name, inode);
        self.own[&inode].grow_to(size)
    }

    fn add(&mut self, name: Charge, inode: u64) {
        self.names.push(name);
        self.own.insert(inode, Arc::new(Charge::empty(&self.quota)));
    }

    fn refuse_input(&self, found: &Metadata) -> io::Result<()> {
        if found.is_file() && !self.own.contains_key(&found.ino()) {
            return Err(Errno::ACCESS.into());
        }
        Ok(())
    }
}

/// A plain name that is not followed takes one system call, and most are no links anyway.
fn stat(folder: &File, path: &str, follow: bool) -> io::Result<Metadata> {
    let folder = beneath(folder);
    match folder.symlink_metadata(path)? {
        link if follow && link.is_symlink() => folder.metadata(path),
        found => Ok(found),
    }
}
