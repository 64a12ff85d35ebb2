//! Working directories: laid out once, and repaired between tasks.
//!
//! A directory holds a base, which its template's tasks share, and an addition for the task at
//! hand. Going from one task to the next changes only the names in which their plans differ.

mod lay;
mod outputs;
mod plan;
mod remove;

use std::{
    fs::{self, File},
    io,
    path::{Path, PathBuf},
    sync::Arc,
};

use creel_model::{Doing, Invocation, Result, TaskPath, refusal, wire::runner::WORK};
use rustix::fs::CWD;
use wasmtime_wasi::filesystem::{Descriptor, WasiFilesystemCtx, WasiFilesystemCtxView};
use wasmtime_wasi::p2::bindings::filesystem::preopens::Host;
use wasmtime_wasi::{FsPerms, ResourceTable, WasiCtx};

use self::lay::{Laid, Layer};
pub use self::{outputs::collect, plan::Plan};
use crate::app::App;
use crate::disk::{Changes, Ledger, beneath};

/// Leaves the folder of working directories there and empty.
pub fn clear_all() -> io::Result<()> {
    fs::create_dir_all(WORK)?;
    remove::clear(CWD, WORK, |_| false).map(drop)
}

/// Dropping one removes it, on another thread.
pub struct Workdir {
    /// Taken by whichever removal comes first.
    path: Option<PathBuf>,
    pub root: Arc<File>,
    /// Gives a guest the folder as `/`. Cloning it saves each task opening the folder again.
    pub preopen: WasiFilesystemCtx,
    base: Arc<Plan>,
    addition: Plan,
    laid: Laid,
}

impl Workdir {
    pub fn create() -> Result<Self> {
        let path = Path::new(WORK).join(format!("{:016x}", fastrand::u64(..)));
        fs::create_dir(&path).doing(|| "make a working directory")?;
        let mut workdir = Self::lasting(&path).inspect_err(|_| drop(fs::remove_dir(&path)))?;
        workdir.path = Some(path);
        Ok(workdir)
    }

    /// A folder that is there already, and that stays when this is dropped.
    pub fn lasting(path: &Path) -> Result<Self> {
        let (preopen, root) = preopen(path)
            .map_err(|error| refusal!(Failed, "could not open a working directory: {error}"))?;
        let (base, addition, laid) = Default::default();
        Ok(Self { path: None, root, preopen, base, addition, laid })
    }

    pub fn follows(&self, base: &Arc<Plan>) -> bool {
        Arc::ptr_eq(&self.base, base)
    }

    /// Whether it holds only the empty folder that every task gets.
    pub fn is_blank(&self) -> bool {
        self.base.entries.len() == 1 && self.base.copies.is_empty() && self.addition.is_empty()
    }

    /// Makes the directory hold just what a task should find. `base` is its template's plan.
    pub async fn arrange(
        mut self,
        app: &App,
        base: &Arc<Plan>,
        [template, task]: [&Invocation; 2],
        ledger: &mut Ledger,
    ) -> Result<Self> {
        let adds_files = !(task.inputs.is_empty() && task.outputs.is_empty());
        let is_ready = self.follows(base) && self.addition.entries.is_empty();
        if is_ready && !adds_files && base.copies.is_empty() {
            return Ok(self);
        }
        let (base, addition) = match Box::pin(base.addition(app, template, task)).await? {
            Some(addition) => (base.clone(), addition),
            None => (Box::pin(Plan::whole(app, &[template, task])).await?.into(), Plan::default()),
        };

        let rebases = !self.follows(&base);
        let mut layer = Layer::new(app, &self.root, &mut self.laid);
        Box::pin(async {
            let (mut old, nothing) = (&self.addition, Plan::default());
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
    pub async fn repair(mut self, changes: Changes, outputs: &[&TaskPath]) -> Option<Self> {
        if let Changes::Added(names) = changes
            && self.remove_added(names, outputs).is_ok_and(|left| left == 0)
        {
            return Some(self);
        }
        // Waiting keeps the next task from filling the disk while this one's files are still on it.
        self.start_removal()?.await.ok();
        None
    }

    /// Whether `path` is a folder or a read-only input that was put there for the task.
    fn was_laid(&self, path: &str) -> bool {
        self.addition.entries.contains_key(path) || self.base.entries.contains_key(path)
    }

    /// Looks for the task's names in the likeliest places first. Returns how many were not found.
    fn remove_added(&self, mut names: u64, outputs: &[&TaskPath]) -> io::Result<u64> {
        let is_laid = |path: &str| self.was_laid(path);
        for output in outputs.iter().map(|output| output.as_str()) {
            if names > 0 && !is_laid(output) && beneath(&self.root).remove_file(output).is_ok() {
                names -= 1;
            }
        }
        let likely = [".", "tmp"].into_iter().chain(self.addition.folders());
        let mut folders = likely.chain(self.base.folders());
        while names > 0
            && let Some(folder) = folders.next()
        {
            let keep = |name: &str| match folder {
                "." => is_laid(name),
                _ => is_laid(&format!("{folder}/{name}")),
            };
            let removed = remove::clear(&*self.root, folder, keep)?;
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

/// WASI's view of a folder as `/`, and the open folder behind it.
fn preopen(folder: &Path) -> wasmtime::Result<(WasiFilesystemCtx, Arc<File>)> {
    let mut wasi = WasiCtx::builder()
        .allow_blocking_current_thread(true)
        .preopened_dir(folder, "/", FsPerms::ReadWrite)?
        .build();
    let mut table = ResourceTable::new();
    let mut view = WasiFilesystemCtxView { ctx: wasi.filesystem(), table: &mut table };
    let (root, _) = Host::get_directories(&mut view)?.remove(0);
    let Descriptor::Dir(root) = table.delete(root)? else { wasmtime::bail!("it is not a folder") };
    Ok((wasi.filesystem().clone(), root.dir))
}
