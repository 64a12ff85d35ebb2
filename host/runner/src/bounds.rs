//! Fixed limits on what a tenant can make a runner hold. A container's own memory, disk and vcores
//! come from its lease, and the limits on one guest are in `creel_sandbox`.

use creel_model::units::{GIB, MIB};

/// The files and folders among one task's inputs.
pub const INPUT_NAMES: usize = 1_000_000;
/// Their paths, added up.
pub const INPUT_PATH_BYTES: usize = 256 * MIB as usize;
/// One task's inputs that are written out and not linked: the small ones and the repeated ones.
pub const INPUT_COPY_BYTES: u64 = 16 * GIB;
/// The outputs that one task declares. A folder counts once.
pub const OUTPUTS: usize = 1024;

/// The unstarted tasks of one container. A master that queues more loses the container.
pub const QUEUE_BYTES: usize = 64 * MIB as usize;
/// A container goes on while this many of its finished tasks are being stored, and as many wait.
pub const UNREPORTED_TASKS: usize = 16;
/// What each of those may have left to store. It is less under a small `--disk`.
pub const UNREPORTED_BYTES: u64 = MIB;
/// While an attempt has this much of its reports unacknowledged, its containers start no task.
pub const BACKLOG_BYTES: usize = 32 * MIB as usize;
/// With this much, the attempt loses its containers and their reports.
pub const ABANDON_BYTES: usize = 512 * MIB as usize;

/// What is kept for reuse: templates and working directories by each application, and programs by
/// the runner.
pub const KEPT_TEMPLATES: usize = 16;
pub const KEPT_WORKDIRS: usize = 256;
pub const KEPT_PROGRAMS: usize = 16;
