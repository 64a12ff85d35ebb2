//! The counts that hold a task to its disk limit and to its limit on open files.

use std::io::{self, Write};
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use creel_model::{Context, Refusal, RefusalKind, wire::runner::WORK};
use rustix::io::Errno;

use crate::bounds;

/// A task's disk limit, which its files, its standard streams and its shuffle share.
///
/// A task runs on one thread at a time, so a check and the update after it need not be one step.
pub struct DiskQuota {
    limit: u64,
    used: AtomicU64,
    peak: AtomicU64,
    open_files: AtomicUsize,
    refused: AtomicBool,
    /// The first fault of the machine that the task met while it was within its quota.
    fault: OnceLock<Refusal>,
}

impl DiskQuota {
    pub fn new(limit: u64) -> Arc<Self> {
        Arc::new(Self {
            limit,
            used: AtomicU64::new(0),
            peak: AtomicU64::new(0),
            open_files: AtomicUsize::new(0),
            refused: AtomicBool::new(false),
            fault: OnceLock::new(),
        })
    }

    /// Counts `bytes` as used, or fails as a full disk would.
    pub fn charge(&self, bytes: u64) -> io::Result<()> {
        self.charge_up_to(self.limit, bytes)
    }

    /// Like [`Self::charge`], but a task that has been refused may print a little more, to say so.
    pub(crate) fn charge_printing(&self, bytes: u64) -> io::Result<()> {
        let grace = if self.was_refused() { bounds::PRINT_GRACE_BYTES } else { 0 };
        self.charge_up_to(self.limit.saturating_add(grace), bytes)
    }

    fn charge_up_to(&self, limit: u64, bytes: u64) -> io::Result<()> {
        if bytes > limit.saturating_sub(self.used()) {
            self.refused.store(true, Relaxed);
            return Err(Errno::NOSPC.into());
        }
        let used = self.used.fetch_add(bytes, Relaxed) + bytes;
        self.peak.store(self.peak().max(used), Relaxed);
        Ok(())
    }

    pub fn refund(&self, bytes: u64) {
        self.used.fetch_sub(bytes, Relaxed);
    }

    pub(super) fn used(&self) -> u64 {
        self.used.load(Relaxed)
    }

    /// The most that has been charged at once.
    pub fn peak(&self) -> u64 {
        self.peak.load(Relaxed)
    }

    /// Whether any charge has failed.
    pub fn was_refused(&self) -> bool {
        self.refused.load(Relaxed)
    }

    /// The fault of the machine that the task met, if it met one.
    pub fn machine_fault(&self) -> Option<&Refusal> {
        self.fault.get()
    }

    /// Tries a small write, and records a fault of the machine if that fails.
    ///
    /// A task that meets a full disk sees only an error, which it may ignore. So call this whenever
    /// a task meets an error that could be the machine's.
    pub fn probe_machine(&self) {
        if self.fault.get().is_some() || self.was_refused() {
            return;
        }
        let written =
            tempfile::tempfile_in(WORK).and_then(|mut file| file.write_all(&[0; 16 << 10]));
        if let Err(why) = written.context(|| "write in its tasks' folder") {
            self.record_if_machine_fault(&why.of_kind(RefusalKind::MachineFault));
        }
    }

    /// Nothing is recorded once the quota has refused, since its refusal looks like a full disk.
    pub fn record_if_machine_fault(&self, refusal: &Refusal) {
        if refusal.kind == RefusalKind::MachineFault && !self.was_refused() {
            self.fault.get_or_init(|| refusal.clone());
        }
    }
}

/// Bytes that are charged to a quota until this is dropped.
pub(super) struct Charge {
    pub quota: Arc<DiskQuota>,
    bytes: AtomicU64,
}

impl Charge {
    pub fn empty(quota: &Arc<DiskQuota>) -> Self {
        Self { quota: quota.clone(), bytes: AtomicU64::new(0) }
    }

    pub fn grow_to(&self, bytes: u64) -> io::Result<()> {
        self.quota.charge(bytes.saturating_sub(self.bytes.load(Relaxed)))?;
        self.bytes.fetch_max(bytes, Relaxed);
        Ok(())
    }

    pub fn shrink_to(&self, bytes: u64) {
        self.quota.refund(self.bytes.fetch_min(bytes, Relaxed).saturating_sub(bytes));
    }

    /// Leaves the bytes charged for as long as the quota lasts.
    pub fn make_permanent(&self) {
        self.bytes.store(0, Relaxed);
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.shrink_to(0);
    }
}

/// Counts as one of a task's open files until it is dropped.
pub(crate) struct OpenFileSlot(Arc<DiskQuota>);

impl OpenFileSlot {
    pub(super) fn take(quota: &Arc<DiskQuota>) -> io::Result<Self> {
        if quota.open_files.load(Relaxed) >= bounds::OPEN_FILES {
            return Err(Errno::MFILE.into());
        }
        quota.open_files.fetch_add(1, Relaxed);
        Ok(Self(quota.clone()))
    }
}

impl Drop for OpenFileSlot {
    fn drop(&mut self) {
        self.0.open_files.fetch_sub(1, Relaxed);
    }
}
