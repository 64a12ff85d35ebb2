//! The large inputs that are on their way to this node, which other nodes may read as they grow.

use std::fs::File;
use std::sync::{Arc, Weak};

use creel_model::{AppId, Blob};
use parking_lot::Mutex;
use tokio::sync::watch;

#[derive(Default)]
pub struct Downloads(Mutex<Vec<Download>>);

struct Download {
    app: AppId,
    blob: Blob,
    file: Weak<File>,
    written: watch::Receiver<u64>,
}

impl Download {
    fn is_under_way(&self) -> bool {
        self.written.has_changed().is_ok()
    }
}

impl Downloads {
    /// Lists a download until the sender is dropped. The sender says how much of `file` is written.
    pub fn add(&self, app: AppId, blob: Blob, file: &Arc<File>) -> watch::Sender<u64> {
        let (sender, written) = watch::channel(0);
        let mut downloads = self.0.lock();
        downloads.retain(Download::is_under_way);
        downloads.push(Download { app, blob, file: Arc::downgrade(file), written });
        sender
    }

    pub fn find(&self, app: AppId, blob: Blob) -> Option<(Arc<File>, watch::Receiver<u64>)> {
        let downloads = self.0.lock();
        let found =
            downloads.iter().find(|it| (it.app, it.blob) == (app, blob) && it.is_under_way())?;
        Some((found.file.upgrade()?, found.written.clone()))
    }
}
