//! Leaving out the syncs of a store that nobody would want after a crash.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use redb::{BackendError, StorageBackend, backends::FileBackend};

/// Says whether a store syncs its writes, which it does by default. Clones share the answer. Only a
/// store that was made while the switch was off heeds it, and any other always syncs.
///
/// A crash while syncs are off may damage the store. The first commit after that makes its whole
/// file durable, but the folders above are left for the caller to sync.
#[derive(Clone, Debug, Default)]
pub struct SyncSwitch {
    is_off: Arc<AtomicBool>,
}

impl SyncSwitch {
    pub fn set(&self, is_on: bool) {
        self.is_off.store(!is_on, SeqCst);
    }

    pub fn is_on(&self) -> bool {
        !self.is_off.load(SeqCst)
    }
}

/// A file that is synced only while its switch is on. It takes no lock, since its folder has one.
#[derive(Debug)]
pub struct SwitchedFile(pub FileBackend, pub SyncSwitch);

impl StorageBackend for SwitchedFile {
    fn len(&self) -> Result<u64, BackendError> {
        self.0.len()
    }

    fn read(&self, offset: u64, out: &mut [u8]) -> Result<(), BackendError> {
        self.0.read(offset, out)
    }

    fn set_len(&self, length: u64) -> Result<(), BackendError> {
        self.0.set_len(length)
    }

    fn sync_data(&self) -> Result<(), BackendError> {
        if self.1.is_on() { self.0.sync_data() } else { Ok(()) }
    }

    fn write(&self, offset: u64, data: &[u8]) -> Result<(), BackendError> {
        self.0.write(offset, data)
    }

    fn close(&self) -> Result<(), BackendError> {
        self.0.close()
    }
}
