//! The folder in which embedded runs keep their state, compiled code, large inputs and results.

use std::os::unix::fs::MetadataExt;
use std::{env, fs, path::Path, path::PathBuf, sync::Arc};

use creel_client::InputCache;
use creel_model::{Result, refusal};
use creel_python::PythonCache;
use creel_reuse::ResultFolder;
use rustix::fs::{Access, access};

use crate::terminal;

/// Yields the folders that may hold runs, best first. The first is in the user's cache. The second
/// is in the temporary folder, for a user with no writable home, as under cron or in a container.
pub fn folders() -> impl Iterator<Item = PathBuf> {
    let temporary = env::temp_dir().join(format!("creel-{}", rustix::process::geteuid().as_raw()));
    let own = dirs::cache_dir().map(|cache| cache.join("creel"));
    // Anyone may make a folder of that name, and compiled code is trusted, so it must be private.
    own.into_iter()
        .chain(Some(temporary).filter(|it| is_private(it) || it.symlink_metadata().is_err()))
}

/// Returns the first folder in which a new run can be made.
pub fn writable_folder() -> Result<PathBuf> {
    let is_writable = |folder: PathBuf| {
        creel_os::create_private_folder(&folder).is_ok()
            && access(&folder, Access::WRITE_OK).is_ok()
    };
    let is_usable = |cache: &PathBuf| {
        ["runs", "code"].into_iter().all(|name| is_writable(cache.join(name)))
            && folders().any(|safe| safe == *cache)
    };
    folders().find(is_usable).ok_or_else(|| {
        refusal!(
            Failed,
            "neither your cache folder nor {} can be written, so there is nowhere to run\n\
             help: set XDG_CACHE_HOME or TMPDIR to a folder that you can write",
            env::temp_dir().display()
        )
    })
}

pub fn inputs() -> Result<Arc<InputCache>> {
    Ok(Arc::new(InputCache::new(writable_folder()?.join("inputs"))))
}

/// The stored results of embedded runs.
pub fn results() -> Result<ResultFolder> {
    Ok(results_in(&writable_folder()?))
}

pub fn results_in(cache: &Path) -> ResultFolder {
    ResultFolder::new(cache.join("results"))
}

pub fn python() -> PythonCache {
    PythonCache::new(|| Ok(writable_folder()?.join("python")), |news| terminal::say(news))
}

fn is_private(folder: &Path) -> bool {
    let is_own = |found: fs::Metadata| {
        found.is_dir()
            && found.uid() == rustix::process::geteuid().as_raw()
            && found.mode() & 0o077 == 0
    };
    folder.symlink_metadata().is_ok_and(is_own)
}
