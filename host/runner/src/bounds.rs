//! Fixed limits on what a tenant can make a runner hold. A container's own memory, disk and vcores
//! come from its lease, and the limits on one guest are in `creel_sandbox`.

use creel_model::units::{GIB, MIB};

/// The most files and folders among one task's inputs.
pub const INPUT_NAMES: usize = 1_000_000;
/// The most bytes in the paths of one task's inputs, added up.
pub const INPUT_PATH_BYTES: usize = 256 * MIB as usize;
/// The most bytes of one task's inputs that are copied and not linked. Those are the small ones and
/// the repeated ones.
pub const INPUT_COPY_BYTES: u64 = 16 * GIB;
/// The most outputs that one task may declare. A folder counts once.
pub const OUTPUTS: usize = 1024;

/// The most that one container's unstarted tasks may weigh. A master that queues more loses the
/// container.
pub const QUEUE_BYTES: usize = 64 * MIB as usize;
/// A container runs further tasks while the blobs of this many finished ones are being stored, and
/// as many again wait their turn.
pub const UNREPORTED_TASKS: usize = 64;
/// The most bytes that those finished tasks may have left to store. A small disk limit lowers this.
pub const UNREPORTED_BYTES: u64 = 64 * MIB;
/// While an attempt has this much of its reports unacknowledged, its containers start no task.
pub const BACKLOG_BYTES: usize = 32 * MIB as usize;
/// With this much of its reports unacknowledged, an attempt loses its containers and their reports.
pub const ABANDON_BYTES: usize = 512 * MIB as usize;

/// Each application remembers the paths of this many prefetched inputs.
pub const PREFETCHED_BLOBS: usize = 16_384;
/// A container looks up the stored results of queued tasks that weigh up to this much at once.
pub const LOOKAHEAD_BYTES: usize = 4 * MIB as usize;
/// Each application keeps this many prepared templates for reuse.
pub const KEPT_TEMPLATES: usize = 16;
/// Each application keeps this many idle working directories, and the runner as many blank ones.
pub const KEPT_WORKDIRS: usize = 256;
/// The runner keeps this many programs loaded.
pub const KEPT_PROGRAMS: usize = 16;

/// The plans and unfinished tasks that one master has given to the `pool` interface.
pub const POOL_BYTES: usize = 64 * MIB as usize;
