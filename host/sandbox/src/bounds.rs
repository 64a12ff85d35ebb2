//! Fixed limits on what a tenant can make a runner or the compiler hold. A container's own memory,
//! disk and vcores come from its lease.

use creel_model::units::{GIB, KIB, MIB};

/// The size of a program.
pub const PROGRAM_BYTES: u64 = GIB;
/// The memory of one compilation.
pub const COMPILER_MEMORY: u64 = 6 * GIB;

/// A task's call stack.
pub const STACK_BYTES: usize = 4 * MIB as usize;
/// The elements of one table. They also count against the task's memory.
pub const TABLE_ELEMENTS: usize = 1_000_000;
pub const MEMORIES: usize = 16;
pub const TABLES: usize = 64;
pub const INSTANCES: usize = 1000;
/// The streams, pollables, descriptors and other handles that a task holds at once.
pub const HANDLES: usize = 8192;
/// What one call to the host may copy out of a guest.
pub const HOST_CALL_BYTES: usize = 64 * MIB as usize;
/// One read, write or request for random bytes. A longer read or write is a short one.
pub const TRANSFER_BYTES: u32 = 32 * MIB as u32;
pub const BACKTRACE_FRAMES: usize = 32;

/// The files and folders that a task has open.
pub const OPEN_FILES: usize = 1024;
/// What each name that a task makes counts against its disk.
pub const NAME_COST: u64 = 4 * KIB;
/// What a task that has been refused disk may still print, so that it can say so.
pub const LAST_WORDS_BYTES: u64 = 16 * KIB;
/// The files and folders among one task's inputs.
pub const INPUT_NAMES: usize = 1_000_000;
/// Their paths, added up.
pub const INPUT_PATH_BYTES: usize = 256 * MIB as usize;
/// One task's inputs that are written out and not linked: the small ones and the repeated ones.
pub const INPUT_COPY_BYTES: u64 = 16 * GIB;
/// The outputs that one task declares. A folder counts once.
pub const OUTPUTS: usize = 1024;

/// The sockets that a task has open.
pub const SOCKETS: usize = 64;
/// What a task sends and receives in a second.
pub const NETWORK_BYTES_PER_SECOND: u64 = 64 * MIB;
/// What a new socket or a name look-up counts against that: 256 of them fill a second.
pub const CONNECTION_COST: u64 = 256 * KIB;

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
