//! One user's machine: a home folder, a folder to work in, and perhaps a profile.

use std::fs;
use std::path::{Path, PathBuf};

use serde_json::Value;
use tempfile::TempDir;

use super::{Creel, GUEST_P2, eventually};

/// Compiled code that all tests share, so that each program is compiled once.
pub fn shared_code_cache() -> PathBuf {
    let cache = Path::new(env!("CARGO_TARGET_TMPDIR")).join("code");
    fs::create_dir_all(&cache).unwrap();
    cache
}

pub struct Workstation {
    home: TempDir,
}

impl Workstation {
    /// It has no profile, so `creel run` uses an embedded cluster.
    pub fn new() -> Self {
        let machine = Self { home: tempfile::tempdir().unwrap() };
        fs::create_dir(machine.path("")).unwrap();
        fs::create_dir_all(machine.cache()).unwrap();
        std::os::unix::fs::symlink(shared_code_cache(), machine.cache().join("code")).unwrap();
        machine
    }

    /// A command that runs in the working folder.
    pub fn creel(&self, args: &[&str]) -> Creel {
        let mut creel = Creel::new(args).env("HOME", self.home.path());
        creel.command.env_remove("XDG_CACHE_HOME").env_remove("XDG_CONFIG_HOME");
        creel.command.current_dir(self.path(""));
        creel
    }

    /// `creel COMMAND guest.wasm SCRIPT`, with both split at white space:
    /// `machine.guest("run --array 1-3", "echo {}")`.
    pub fn guest(&self, command: &str, script: &str) -> Creel {
        let words = command.split_whitespace().chain([GUEST_P2]).chain(script.split_whitespace());
        self.creel(&Vec::from_iter(words))
    }

    /// The names in a folder below the working one, sorted.
    pub fn list(&self, relative: &str) -> Vec<String> {
        let entries = fs::read_dir(self.path(relative)).into_iter().flatten().flatten();
        let mut names =
            Vec::from_iter(entries.map(|entry| entry.file_name().display().to_string()));
        names.sort();
        names
    }

    /// The ids of the embedded clusters that have left a folder.
    pub fn embedded_runs(&self) -> Vec<String> {
        self.list("../.cache/creel/runs")
    }

    /// Where its profile is, or would be.
    pub fn profile(&self) -> PathBuf {
        self.home.path().join(".config/creel/profile.toml")
    }

    /// Creel's folder in the user's cache.
    pub fn cache(&self) -> PathBuf {
        self.home.path().join(".cache/creel")
    }

    /// A path in the working folder.
    pub fn path(&self, relative: &str) -> PathBuf {
        self.home.path().join("work").join(relative)
    }

    pub fn write(&self, relative: &str, bytes: impl AsRef<[u8]>) {
        let path = self.path(relative);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, bytes).unwrap();
    }

    /// Makes `relative` a symbolic link.
    pub fn link(&self, relative: &str, target: impl AsRef<Path>) {
        std::os::unix::fs::symlink(target, self.path(relative)).unwrap();
    }

    #[track_caller]
    pub fn read(&self, relative: &str) -> String {
        fs::read_to_string(self.path(relative)).unwrap()
    }

    /// Runs `creel submit`, and returns the application's id.
    #[track_caller]
    pub fn submit(&self, args: &[&str]) -> String {
        self.creel(&["submit"]).args(args).ok().word()
    }

    /// What a command prints with `--json`.
    #[track_caller]
    pub fn json(&self, args: &[&str]) -> Value {
        self.creel(args).args(&["--json"]).ok().json()
    }

    /// Waits until an application's `creel status --json` meets `condition`, and returns it.
    #[track_caller]
    pub fn status_when(&self, id: &str, condition: impl Fn(&Value) -> bool) -> Value {
        eventually(&format!("a change in {id}"), || {
            Some(self.json(&["status", id])).filter(&condition)
        })
    }

    /// Waits until there is an application, and returns the newest one's id.
    #[track_caller]
    pub fn newest_app(&self) -> String {
        eventually("an application", || Some(self.json(&["ls"])[0]["id"].as_str()?.into()))
    }
}
