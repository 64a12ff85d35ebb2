//! The disk ledger: what one task has written, and which files are its own to write.
//!
//! Both previews' shims ask here before a call that changes a folder or a file, and report back
//! once it has worked. Whatever the task did not make is an input or a folder laid out for it: it
//! may move or remove those names, but never change the bytes or times behind an input.

use std::{
    fs::File,
    io,
    os::unix::fs::MetadataExt as _,
    sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
    sync::{Arc, OnceLock},
};

use cap_std::fs::{Dir, Metadata, MetadataExt};
use cap_std::io_lifetimes::{AsFilelike, views::FilelikeView};
use creel_model::{Refusal, RefusalKind};
use rustc_hash::{FxHashMap, FxHashSet};
use rustix::io::Errno;

use crate::bounds;

/// Treats an open folder as a root that no path or link can leave.
pub fn as_dir(folder: &File) -> FilelikeView<'_, Dir> {
    folder.as_filelike_view()
}

/// A task's `--disk`, shared by its files and its standard streams. A task has one thread.
pub struct DiskQuota {
    limit: u64,
    used: AtomicU64,
    refused: AtomicBool,
    /// What the machine failed to give the task, within its quota.
    fault: OnceLock<Refusal>,
}

impl DiskQuota {
    pub fn new(limit: u64) -> Arc<Self> {
        Arc::new(Self {
            limit,
            used: AtomicU64::new(0),
            refused: false.into(),
            fault: OnceLock::new(),
        })
    }

    pub fn fault(&self) -> Option<&Refusal> {
        self.fault.get()
    }

    /// Takes note of an error that may have been the machine's fault.
    pub fn suspect(&self) {
        if self.fault.get().is_none() && !self.was_refused() {
            probe().into_iter().for_each(|fault| self.note(&fault));
        }
    }

    /// Takes note of a refusal if it is the machine's fault. The quota's own looks like a full disk.
    pub fn note(&self, refusal: &Refusal) {
        if refusal.kind == RefusalKind::MachineFault && !self.was_refused() {
            self.fault.get_or_init(|| refusal.clone());
        }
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
    quota: Arc<DiskQuota>,
    bytes: AtomicU64,
}

impl Charge {
    fn empty(quota: &Arc<DiskQuota>) -> Self {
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

/// Something that the task made, or its own copy of an input that is also an output.
struct OwnFile {
    size: Charge,
    /// Where it was put, if it is a copy of an input.
    input_at: Option<String>,
    written: AtomicBool,
    /// A write to it was refused, so it lacks bytes that the program meant it to have.
    cut: AtomicBool,
}

impl OwnFile {
    fn grow_to(&self, bytes: u64) -> io::Result<()> {
        self.written.store(true, Relaxed);
        self.size.grow_to(bytes).inspect_err(|_| self.cut.store(true, Relaxed))
    }

    fn shrink_to(&self, bytes: u64) {
        self.written.store(true, Relaxed);
        self.cut.fetch_and(bytes > 0, Relaxed);
        self.size.shrink_to(bytes);
    }
}

/// What became of a task's files, as far as its outputs depend on it. Both are by inode.
#[derive(Default)]
pub struct FileEdits {
    /// The copies of inputs that it never wrote to, with where each was put.
    pub untouched: FxHashMap<u64, String>,
    /// The files that were refused bytes, and the folders that were refused a name.
    pub cut: FxHashSet<u64>,
}

/// A file or folder that the task has open. A removed file stays charged while one of these lives.
pub struct Open {
    pub file: Arc<File>,
    /// Whether preview 1 writes at the end.
    pub appends: AtomicBool,
    own: Option<Arc<OwnFile>>,
    _counted: Arc<()>,
}

impl Open {
    /// Fails unless the task may write to it.
    fn own(&self) -> io::Result<&OwnFile> {
        self.own.as_deref().ok_or(Errno::BADF.into())
    }

    /// Charges for a write at `offset`, or with `None` at the end.
    pub fn before_write(&self, offset: Option<u64>, length: usize) -> io::Result<()> {
        let own = self.own()?;
        let end = offset.unwrap_or(own.size.bytes()).saturating_add(length as u64);
        if length == 0 { Ok(()) } else { own.grow_to(end) }
    }

    /// For a write that was charged for, and failed all the same.
    pub fn suspect(&self) {
        self.own.iter().for_each(|own| own.size.quota.suspect());
    }

    pub fn resize(&self, length: u64) -> io::Result<()> {
        let own = self.own()?;
        own.grow_to(length)?;
        self.file.set_len(length)?;
        own.shrink_to(length);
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
pub enum WorkdirChanges {
    /// It left this many names of its own, and all that was laid out for it is as it was.
    Added(u64),
    /// Too much to undo one by one.
    Unknown,
}

/// After this many new names a working directory is replaced, since folders never shrink.
const REPAIRABLE_NAMES: u64 = 1000;

pub struct TaskFs {
    pub quota: Arc<DiskQuota>,
    /// Each thing that the task made and that still has a name, by inode.
    own: FxHashMap<u64, Arc<OwnFile>>,
    /// The folders in which it was refused a name, by inode.
    cut_folders: FxHashSet<u64>,
    /// One for each name that it made and that is still there.
    names: Vec<Charge>,
    attempted_names: u64,
    disturbed: bool,
    /// By the number that the guest's preview knows it by.
    pub open: FxHashMap<u32, Arc<Open>>,
    /// Has a reference from everything that is open.
    counter: Arc<()>,
}

impl TaskFs {
    pub fn new(quota: Arc<DiskQuota>) -> Self {
        Self {
            quota,
            own: FxHashMap::default(),
            cut_folders: FxHashSet::default(),
            names: Vec::new(),
            attempted_names: 0,
            disturbed: false,
            open: FxHashMap::default(),
            counter: Arc::default(),
        }
    }

    pub fn edits(&self) -> FileEdits {
        let mut edits = FileEdits { cut: self.cut_folders.clone(), ..FileEdits::default() };
        for (inode, own) in &self.own {
            let untouched = own.input_at.as_ref().filter(|_| !own.written.load(Relaxed));
            edits.untouched.extend(untouched.map(|path| (*inode, path.clone())));
            edits.cut.extend(own.cut.load(Relaxed).then_some(*inode));
        }
        edits
    }

    /// The program's files stay charged, since the shuffle may work on for its task.
    pub fn close(self, exited: bool) -> WorkdirChanges {
        let (used, names) = (self.quota.used.load(Relaxed), self.names.len() as u64);
        drop((self.own, self.names));
        self.quota.used.store(used, Relaxed);
        // A task that did not exit by itself may have stopped between a change and its report.
        let trusted_names = if exited { REPAIRABLE_NAMES } else { 0 };
        if self.disturbed || self.attempted_names > trusted_names {
            return WorkdirChanges::Unknown;
        }
        WorkdirChanges::Added(names)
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
                opening.new_name = Some(self.before_naming(folder, path)?);
            }
            Err(error) => return Err(error),
        }
        Ok(opening)
    }

    pub fn opened(&mut self, opening: Opening, file: Arc<File>) -> io::Result<Arc<Open>> {
        let mut own = None;
        if opening.new_name.is_some() || !self.own.is_empty() {
            let inode = file.metadata().inspect_err(|_| self.disturbed = true)?.ino();
            if let Some(name) = opening.new_name {
                self.add(name, inode, None);
            }
            own = self.own.get(&inode).cloned();
        }
        if let Some(own) = own.as_ref().filter(|_| opening.truncates) {
            own.shrink_to(0);
        }
        Ok(Arc::new(Open { file, appends: false.into(), own, _counted: self.counter.clone() }))
    }

    /// Holds open something that the task may not write to.
    pub fn hold(&self, file: Arc<File>) -> Arc<Open> {
        Arc::new(Open { file, appends: false.into(), own: None, _counted: self.counter.clone() })
    }

    /// Charges for a new name at `path`.
    pub fn before_naming(&mut self, folder: &File, path: &str) -> io::Result<Charge> {
        self.charge_name().inspect_err(|_| {
            let parent =
                path.trim_end_matches('/').rsplit_once('/').map_or(".", |(above, _)| above);
            self.cut_folders.extend(stat(folder, parent, true).map(|parent| parent.ino()));
        })
    }

    fn charge_name(&mut self) -> io::Result<Charge> {
        self.attempted_names += 1;
        let name = Charge::empty(&self.quota);
        name.grow_to(bounds::NAME_COST)?;
        Ok(name)
    }

    /// Records a new folder or symbolic link.
    pub fn made(&mut self, name: Charge, folder: &File, path: &str) {
        match Self::occupant(folder, path).0 {
            Ok(made) => self.add(name, made.ino(), None),
            Err(_) => self.disturbed = true,
        }
    }

    /// A second name for an input would outlive the checks on the first.
    pub fn before_link(
        &mut self,
        source: Occupant,
        folder: &File,
        path: &str,
    ) -> io::Result<Charge> {
        self.refuse_input(&source.0?)?;
        self.before_naming(folder, path)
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
                    self.cut_folders.remove(&was.ino());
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

    /// Gives the task a new, empty file at `path`, which is about to be filled with an input of
    /// `size` bytes.
    pub fn adopt(&mut self, file: &File, path: &str, size: u64) -> io::Result<()> {
        let (name, inode) = (self.charge_name()?, file.metadata()?.ino());
        self.add(name, inode, Some(path.into()));
        self.own[&inode].size.grow_to(size)
    }

    fn add(&mut self, name: Charge, inode: u64, input_at: Option<String>) {
        self.names.push(name);
        let size = Charge::empty(&self.quota);
        let own = OwnFile { size, input_at, written: false.into(), cut: false.into() };
        self.own.insert(inode, Arc::new(own));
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
    let folder = as_dir(folder);
    match folder.symlink_metadata(path)? {
        link if follow && link.is_symlink() => folder.metadata(path),
        found => Ok(found),
    }
}

fn probe() -> Option<Refusal> {
    use {creel_model::Doing, creel_model::wire::runner::WORK, std::io::Write};
    let written = tempfile::tempfile_in(WORK).and_then(|mut file| file.write_all(&[0; 16 << 10]));
    written
        .doing(|| "write in its tasks' folder")
        .err()
        .map(|why| why.of_kind(RefusalKind::MachineFault))
}
