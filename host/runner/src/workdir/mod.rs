//! Working directories, which are filled once and then repaired between tasks.
//!
//! Making and removing a folder costs many times as much as running a trivial task. So a container
//! keeps its directory, and changes only the names that must differ for the next task.
//!
//! A directory holds two [`WorkdirLayout`]s: the *base*, which all tasks of a template share, and
//! the *addition* for the task at hand. [`Workdir::materialize`] brings it to a task's layouts, and
//! [`Workdir::repair`] removes what that task made.
//!
//! # Example
//!
//! A template has the input `model.bin`. Task 1 adds the input `in/1.txt` and declares the output
//! `out/1.txt`, and task 2 does likewise with `2.txt`.
//!
//! | Step | Work on the disk |
//! | --- | --- |
//! | Materialize for task 1 | Make the base: `tmp/` and `model.bin`. Make the addition: `in/`, `out/` and `in/1.txt` |
//! | Task 1 runs | It writes `out/1.txt` and `tmp/scratch`, so its filesystem reports `Added(2)` |
//! | Repair | Remove the declared output, which leaves one name to find. `.` has nothing unknown, and `tmp` has `scratch`. That makes two, so no other folder is read |
//! | Materialize for task 2 | Remove `in/1.txt` and add `in/2.txt`. Everything else stays |
//!
//! A task that made nothing reports `Added(0)`, and its repair takes no system call. If task 1 had
//! moved `model.bin`, it would report `Unknown`. Then, as when the names found do not match the
//! count, the whole directory is removed and task 2 gets a new one.

mod layout;
mod materialize;
mod outputs;
mod remove;

use std::{
    fs, io,
    path::{Path, PathBuf},
    sync::Arc,
};

use creel_model::{Context, Invocation, Result, TaskPath, wire::runner::WORK};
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

/// A working directory. Dropping it removes it from the disk, on another thread.
pub struct Workdir {
    /// This is `None` once the removal has started.
    path: Option<PathBuf>,
    pub root: WasiRoot,
    base: Arc<WorkdirLayout>,
    addition: WorkdirLayout,
    placed: PlacedInputs,
}

impl Workdir {
    pub fn create() -> Result<Self> {
        let path = Path::new(WORK).join(format!("{:016x}", fastrand::u64(..)));
        fs::create_dir(&path).context(|| "make a working directory")?;
        let root = WasiRoot::open(&path).inspect_err(|_| drop(fs::remove_dir(&path)))?;
        Ok(Self {
            path: Some(path),
            root,
            base: Arc::default(),
            addition: WorkdirLayout::default(),
            placed: PlacedInputs::default(),
        })
    }

    pub fn has_base(&self, base: &Arc<WorkdirLayout>) -> bool {
        Arc::ptr_eq(&self.base, base)
    }

    /// Whether the directory holds only the empty `tmp` that every task gets.
    pub fn is_blank(&self) -> bool {
        self.base.entries.len() == 1 && self.base.copies.is_empty() && self.addition.is_empty()
    }

    /// Makes the directory hold just what a task should find. `base` is the layout of its template.
    pub async fn materialize(
        mut self,
        app: &AppClient,
        base: &Arc<WorkdirLayout>,
        [template, task]: [&Invocation; 2],
        fs: &mut TaskFs,
        min_free_disk: u64,
    ) -> Result<Self> {
        let adds_files = !(task.inputs.is_empty() && task.outputs.is_empty());
        let is_ready = self.has_base(base) && self.addition.entries.is_empty();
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

        let rebases = !self.has_base(&base);
        let mut materializer =
            Materializer::new(app, &self.root.folder, &mut self.placed, min_free_disk);
        Box::pin(async {
            let (mut old, nothing) = (&self.addition, WorkdirLayout::default());
            if rebases {
                materializer
                    .apply_difference(std::mem::replace(&mut old, &nothing), &nothing)
                    .await?;
                materializer.apply_difference(&self.base, &base).await?;
            }
            materializer.apply_difference(old, &addition).await?;
            materializer.write_own_copies(&base, fs).await?;
            materializer.write_own_copies(&addition, fs).await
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

    /// Removes the `names` names that a task added, looking in the likeliest places first. Returns
    /// how many it did not find.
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
