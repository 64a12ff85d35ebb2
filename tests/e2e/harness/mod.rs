//! Users' machines and clusters for tests, each in a temporary folder that goes when it is dropped.
//!
//! ```ignore
//! let cluster = Cluster::start(2); // or `Workstation::new()`, which runs embedded
//! let ran = cluster.creel(&["run", GUEST_P2, "echo", "hi"]).ok();
//! assert_eq!(ran.out(), "hi\n");
//! ```

mod cluster;
mod disk;
mod gate;
mod http;
mod pool;
mod process;
mod s3;
mod standing;
pub mod wire;
mod workstation;

use std::time::{Duration, Instant};

pub use creel_test_programs::*;
pub use rustix::process::Signal;

pub use self::{
    cluster::*, disk::*, gate::*, http::*, pool::*, process::*, s3::*, standing::*, workstation::*,
};

/// Only a hang should take this long, even on a machine under heavy load.
const DEADLINE: Duration = Duration::from_secs(180);

/// Waits until `probe` finds something. `what` completes "gave up waiting for".
#[track_caller]
pub fn eventually<T>(what: &str, mut probe: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        if let Some(found) = probe() {
            return found;
        }
        assert!(start.elapsed() < DEADLINE, "gave up waiting for {what}");
        let pause = start.elapsed() / 10;
        std::thread::sleep(pause.clamp(Duration::from_millis(2), Duration::from_millis(200)));
    }
}

/// Waits until `condition` holds.
#[track_caller]
pub fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    eventually(what, || condition().then_some(()));
}

/// Every file below a folder.
pub fn files_under(folder: &std::path::Path) -> Vec<std::path::PathBuf> {
    let entries = std::fs::read_dir(folder).into_iter().flatten().flatten();
    let below = |entry: std::fs::DirEntry| match entry.file_type().is_ok_and(|kind| kind.is_dir()) {
        true => files_under(&entry.path()),
        false => vec![entry.path()],
    };
    entries.flat_map(below).collect()
}

/// Runs a command that changes the network or the mounts, which must be the suite's own.
#[track_caller]
pub fn in_namespaces(program: &str, args: &[&str]) {
    let is_apart = std::env::var_os("CREEL_TEST_NAMESPACES").is_some();
    assert!(is_apart, "run this test through tests/suites/network");
    let status = std::process::Command::new(program).args(args).status().unwrap();
    assert!(status.success(), "{program} {args:?} failed");
}
