//! The folder that keeps what was built or downloaded for Python, and the tools that make it.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, SystemTime};

use creel_model::{Context, Result, refusal, refuse};

const UNUSED_LIFE: Duration = Duration::from_secs(30 * 24 * 60 * 60);

pub struct PythonCache {
    /// This finds the folder, which most commands never need.
    find: fn() -> Result<PathBuf>,
    /// This tells the user of work that takes a while.
    pub(crate) notify: fn(&str),
}

impl PythonCache {
    pub fn new(find: fn() -> Result<PathBuf>, notify: fn(&str)) -> Self {
        Self { find, notify }
    }

    /// Returns the folder called `name`. If there is none, `make` fills an empty one, which takes
    /// that name once it is whole and durable. Commands that want the same folder make it once.
    pub(crate) fn folder(
        &self,
        name: &str,
        make: impl FnOnce(&Path) -> Result<()>,
    ) -> Result<PathBuf> {
        let root = (self.find)()?;
        let (path, writing) = (root.join(name), || format!("write in {}", root.display()));
        if let Ok(found) = File::open(&path) {
            found.set_modified(SystemTime::now()).ok();
            return Ok(path);
        }
        creel_os::create_private_folder(&root)?;
        let lock = File::create(root.join(format!("{name}.lock"))).context(writing)?;
        lock.lock().context(writing)?;
        if !path.exists() {
            remove_unused(&root);
            let draft = tempfile::tempdir_in(&root).context(writing)?;
            make(draft.path())?;
            let mut entries = walkdir::WalkDir::new(&draft).into_iter().flatten();
            entries.try_for_each(|entry| File::open(entry.path())?.sync_all()).context(writing)?;
            fs::rename(&draft, &path).context(writing)?;
        }
        Ok(path)
    }
}

fn remove_unused(root: &Path) {
    for entry in fs::read_dir(root).into_iter().flatten().flatten() {
        let used = entry.metadata().and_then(|found| found.modified());
        if used.is_ok_and(|at| at + UNUSED_LIFE < SystemTime::now()) {
            fs::remove_dir_all(entry.path()).or_else(|_| fs::remove_file(entry.path())).ok();
        }
    }
}

/// Runs a tool, and returns what it printed. `what` completes "could not ...".
pub fn run(command: &mut Command, what: &str) -> Result<String> {
    let tool = command.get_program().display().to_string();
    let ran = command.stdin(Stdio::null()).output().map_err(|error| {
        refusal!(
            Invalid,
            "could not {what}, since {tool} did not start: {error}\nhelp: {NEEDS_PYTHON}"
        )
    })?;
    let said = String::from_utf8_lossy(&ran.stderr);
    if !ran.status.success() {
        let help = if said.contains("No module named pip") {
            format!("\nhelp: {NEEDS_PYTHON}")
        } else {
            String::new()
        };
        refuse!(Invalid, "could not {what}:\n{}{help}", said.trim());
    }
    Ok(String::from_utf8_lossy(&ran.stdout).into())
}

const NEEDS_PYTHON: &str = "install Python 3.10 or later, with pip, as `python3`";

/// This machine's own Python, which only ever runs Creel's tools.
pub fn host_python() -> Command {
    let mut python = Command::new("python3");
    // In the user's folder, `-m pip` would find a `pip.py` of theirs first.
    python.current_dir("/");
    python
}
