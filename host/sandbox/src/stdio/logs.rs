//! A task's standard output and standard error: in memory while small, and readable as they grow.

use std::{fs::File, io, os::unix::fs::FileExt, sync::Arc};

use bytes::Bytes;
use creel_model::{Blob, bounds::INLINE_BYTES, wire::runner::WORK};
use parking_lot::Mutex;
use tokio::sync::{Notify, futures::Notified};

use crate::{UsageMeter, fs::DiskQuota};

#[derive(Clone, Copy)]
pub enum StdStream {
    Stdout,
    Stderr,
}

pub struct TaskLogs {
    pub quota: Arc<DiskQuota>,
    pub meter: UsageMeter,
    state: Mutex<LogsState>,
    changed: Notify,
}

#[derive(Default)]
struct LogsState {
    logs: [StreamLog; 2],
    /// Why something that the task printed was not kept.
    write_error: Option<String>,
    was_refused_memory: bool,
    ended: bool,
}

/// One stream, which consists of the bytes in `spill` and then those in `recent`.
#[derive(Default)]
struct StreamLog {
    spill: Option<Box<Spill>>,
    recent: Vec<u8>,
}

/// The older bytes of a long stream. The file has no name, so it needs no cleaning up.
struct Spill {
    file: Arc<File>,
    hasher: blake3::Hasher,
}

/// The whole of a stream.
pub enum LogContent {
    Small(Bytes),
    Large(Blob, Arc<File>),
}

impl TaskLogs {
    pub fn new(disk: u64) -> Arc<Self> {
        Arc::new(Self {
            quota: DiskQuota::new(disk),
            meter: UsageMeter::default(),
            state: Mutex::default(),
            changed: Notify::new(),
        })
    }

    pub fn write(&self, which: StdStream, bytes: &[u8]) -> io::Result<()> {
        let mut state = self.state.lock();
        let charged = self.quota.charge_printing(bytes.len() as u64);
        let written = charged.and_then(|()| state.logs[which as usize].write(bytes));
        if let Err(error) = &written {
            self.quota.probe_machine();
            state.write_error = Some(error.to_string());
        }
        drop(state);
        self.changed.notify_waiters();
        written
    }

    /// Empties both streams and refunds their bytes. The quota must be too small for either to have
    /// spilled.
    pub fn take_recent(&self) -> Vec<u8> {
        let logs = std::mem::take(&mut self.state.lock().logs);
        let taken = logs.map(|log| log.recent).concat();
        self.quota.refund(taken.len() as u64);
        taken
    }

    pub fn write_error(&self) -> Option<String> {
        self.state.lock().write_error.clone()
    }

    /// Notes that one of the task's programs asked for memory beyond its limit.
    pub(crate) fn note_refused_memory(&self) {
        self.state.lock().was_refused_memory = true;
    }

    /// Whether the task was refused memory or disk, and so might have done otherwise with more.
    pub fn met_a_limit(&self) -> bool {
        self.state.lock().was_refused_memory || self.quota.was_refused()
    }

    /// Tells readers that nothing more will be written.
    pub fn end(&self) {
        self.state.lock().ended = true;
        self.changed.notify_waiters();
    }

    pub fn has_ended(&self) -> bool {
        self.state.lock().ended
    }

    /// Completes at the first write or end after this call.
    pub fn changed(&self) -> Notified<'_> {
        self.changed.notified()
    }

    pub fn size(&self, which: StdStream) -> u64 {
        let StreamLog { spill, recent } = &self.state.lock().logs[which as usize];
        spill.as_ref().map_or(0, |spill| spill.hasher.count()) + recent.len() as u64
    }

    /// Reads some of the bytes from `offset` on. The result is empty if there are none yet.
    pub fn read(&self, which: StdStream, offset: u64) -> io::Result<Bytes> {
        let state = self.state.lock();
        let StreamLog { spill, recent } = &state.logs[which as usize];
        let spilled = spill.as_ref().map_or(0, |spill| spill.hasher.count());
        match spill {
            Some(spill) if offset < spilled => {
                let mut chunk = vec![0; (spilled - offset).min(4 * INLINE_BYTES as u64) as usize];
                spill.file.read_exact_at(&mut chunk, offset)?;
                Ok(chunk.into())
            }
            _ => Ok(recent.get((offset - spilled) as usize..).unwrap_or_default().to_vec().into()),
        }
    }

    pub fn whole(&self, which: StdStream) -> io::Result<LogContent> {
        let log = &mut self.state.lock().logs[which as usize];
        if log.spill.is_none() {
            return Ok(LogContent::Small(Bytes::copy_from_slice(&log.recent)));
        }
        let Spill { file, hasher } = log.flush()?;
        Ok(LogContent::Large(hasher.into(), file.clone()))
    }
}

impl StreamLog {
    fn write(&mut self, bytes: &[u8]) -> io::Result<()> {
        // Spilling in whole pieces keeps the hasher on its fast, aligned path.
        for piece in bytes.chunks(INLINE_BYTES) {
            let (fits, rest) = piece.split_at(piece.len().min(INLINE_BYTES - self.recent.len()));
            self.recent.extend_from_slice(fits);
            if !rest.is_empty() {
                self.flush()?;
                self.recent.extend_from_slice(rest);
            }
        }
        Ok(())
    }

    fn flush(&mut self) -> io::Result<&Spill> {
        let spill = match &mut self.spill {
            Some(spill) => spill,
            none => {
                let file = Arc::new(tempfile::tempfile_in(WORK)?);
                none.insert(Box::new(Spill { file, hasher: blake3::Hasher::new() }))
            }
        };
        spill.file.write_all_at(&self.recent, spill.hasher.count())?;
        spill.hasher.update(&self.recent);
        self.recent.clear();
        Ok(spill)
    }
}
