//! Keeps the processes that share a folder of compiled code from each compiling the same program.
//!
//! It only saves work. Nothing is harmed if two go ahead at once, so a lock that cannot be had is
//! done without.

use std::fs::{self, File, TryLockError};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use tokio::time::sleep;

const POLL: Duration = Duration::from_millis(20);
/// How often the holder shows that it is still at work, by touching the lock's file.
const HEARTBEAT: Duration = Duration::from_secs(1);
/// A holder that has been silent this long is taken to be suspended, as by Ctrl-Z.
const SUSPENDED_AFTER: Duration = Duration::from_secs(10);

pub struct CompileLock {
    path: PathBuf,
    file: File,
}

impl CompileLock {
    /// Waits until no other process holds the lock at `path`.
    pub async fn acquire(path: &Path) -> Option<Self> {
        let file = File::options().create(true).append(true).open(path).ok()?;
        while let Err(error) = file.try_lock() {
            let touched = file.metadata().ok()?.modified().ok()?;
            let is_silent = touched.elapsed().is_ok_and(|silence| silence > SUSPENDED_AFTER);
            if is_silent || !matches!(error, TryLockError::WouldBlock) {
                return None;
            }
            sleep(POLL).await;
        }
        Some(Self { path: path.into(), file })
    }

    /// Keeps the others waiting until `work` is done.
    pub async fn during<T>(&self, work: impl Future<Output = T>) -> T {
        let mut work = std::pin::pin!(work);
        loop {
            self.file.set_modified(SystemTime::now()).ok();
            if let Ok(done) = tokio::time::timeout(HEARTBEAT, &mut work).await {
                return done;
            }
        }
    }
}

impl Drop for CompileLock {
    fn drop(&mut self) {
        fs::remove_file(&self.path).ok();
    }
}
