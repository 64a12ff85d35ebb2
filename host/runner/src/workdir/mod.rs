//! Working directories: laid out once, and repaired between tasks.
//!
//! A directory holds a base, which its template's tasks share, and an addition for the task at
//! hand. Going from one task to the next changes only the names in which their plans differ.

mod layout;
mod materialize;
mod outputs;
mod remove;

use std::{
    fs, io,
    path::{Path, PathBuf},
    sync::Arc,
};

use creel_model::{Doing, Invocation, Result, TaskPath, wire::runner::WORK};
use creel_sandbox::WasiRoot;
use creel_sandbox::fs::{TaskFs, WorkdirChanges, as_dir};
use rustix::fs::CWD;

use self::materialize::{Materializer, PlacedInputs};
pub use self::{layout::WorkdirLayout, outputs::collect};
use crate::daemon::AppClient;

/// Leaves the folder of working directories there and empty.
pub fn clear_all() -> io::Result<()> {
    fs::create_dir_all(WORK)?;
    remove::clear(CWD, WORK, |_| false).map(drop)
}

/// Dropping one removes it, on another thread.
pub struct Workdir {
    /// Taken by whichever removal comes first.
    path: Option<PathBuf>,
    pub root: WasiRoot,
    base: Arc<WorkdirLayout>,
    addition: WorkdirLayout,
    placed: PlacedInputs,
}

impl Workdir {
    pub fn create() -> Result<Self> {
        let path = Path::new(WORK).join(format!("{:016x}", fastrand::u64(..)));
        fs::create_dir(&path).doing(|| "make a working directory")?;
        let root = WasiRoot::open(&path).inspect_err(|_| drop(fs::remove_dir(&path)))?;
        Ok(Self {
            path: Some(path),
            root,
            base: Arc::default(),
            addition: WorkdirLayout::default(),
            placed: PlacedInputs::default(),
        })
    }

    pub fn follows(&self, base: &Arc<WorkdirLayout>) -> bool {
        Arc::ptr_eq(&self.base, base)
    }

    /// Whether it holds only the empty folder that every task gets.
    pub fn is_blank(&self) -> bool {
        self.base.entries.len() == 1 && self.base.copies.is_empty() && self.addition.is_empty()
    }

    /// Makes the directory hold just what a task should find. `base` is its template's plan.
    pub async fn arrange(
        mut self,
        app: &AppClient,
        base: &Arc<WorkdirLayout>,
        [template, task]: [&Invocation; 2],
        ledger: &mut TaskFs,
        min_free_disk: u64,
    ) -> Result<Self> {
        let adds_files = !(task.inputs.is_empty() && task.outputs.is_empty());
        let is_ready = self.follows(base) && self.addition.entries.is_empty();
        if is_ready && !adds_files && base.copies.is_empty() {
            return Ok(self);
        }
        let (base, addition) = match Box::pin(base.addition(app, template, task)).await? {
            Some(addition) => (base.clone(), addition),
            None => (
                Box::pin(WorkdirLayout::whole(app, &[template, task])).await?.into(),
                WorkdirLayout::default(),
            ),
        };

        let rebases = !self.follows(&base);
        let mut layer = Materializer::new(app, &self.root.folder, &mut self.placed, min_free_disk);
        Box::pin(async {
            let (mut old, nothing) = (&self.addition, WorkdirLayout::default());
            if rebases {
                layer.change(std::mem::replace(&mut old, &nothing), &nothing).await?;
                layer.change(&self.base, &base).await?;
            }
            layer.change(old, &addition).await?;
            layer.copy(&base, ledger).await?;
            layer.copy(&addition, ledger).await
        })
        .await?;
        (self.base, self.addition) = (base, addition);
        Ok(self)
    }

    /// Undoes what a task did. If that cannot be done, the directory is removed.
    pub async fn repair(mut self, changes: WorkdirChanges, outputs: &[&TaskPath]) -> Option<Self> {
        if let WorkdirChanges::Added(names) = changes
            && self.remove_added(names, outputs).is_ok_and(|left| left == 0)
        {
            return Some(self);
        }
        // Waiting keeps the next task from filling the disk while this one's files are still on it.
        self.start_removal()?.await.ok();
        None
    }

    /// Whether `path` is a folder or a read-only input that was put there for the task.
    fn is_in_layout(&self, path: &str) -> bool {
        self.addition.entries.contains_key(path) || self.base.entries.contains_key(path)
    }

    /// Looks for the task's names in the likeliest places first. Returns how many were not found.
    fn remove_added(&self, mut names: u64, outputs: &[&TaskPath]) -> io::Result<u64> {
        let in_layout = |path: &str| self.is_in_layout(path);
        for output in outputs.iter().map(|output| output.as_str()) {
            if names > 0
                && !in_layout(output)
                && as_dir(&self.root.folder).remove_file(output).is_ok()
            {
                names -= 1;
            }
        }
        let likely = [".", "tmp"].into_iter().chain(self.addition.folders());
        let mut folders = likely.chain(self.base.folders());
        while names > 0
            && let Some(folder) = folders.next()
        {
            let keep = |name: &str| match folder {
                "." => in_layout(name),
                _ => in_layout(&format!("{folder}/{name}")),
            };
            let removed = remove::clear(&*self.root.folder, folder, keep)?;
            names = names.checked_sub(removed).ok_or(io::ErrorKind::InvalidData)?;
        }
        Ok(names)
    }

    fn start_removal(&mut self) -> Option<tokio::task::JoinHandle<()>> {
        let path = self.path.take()?;
        Some(tokio::runtime::Handle::try_current().ok()?.spawn_blocking(move || {
            let removed = remove::clear(CWD, &path, |_| false).and_then(|_| fs::remove_dir(&path));
            if let Err(error) = removed {
                tracing::warn!("could not remove {}: {error}", path.display());
            }
        }))
    }
}

impl Drop for Workdir {
    fn drop(&mut self) {
        self.start_removal();
    }
}
