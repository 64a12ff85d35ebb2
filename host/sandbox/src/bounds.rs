//! Fixed limits on what one guest, or the compiling of one program, can make the host hold. A
//! guest's memory, disk and fuel are not fixed: they come with its capabilities.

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

/// The sockets that a task has open.
pub const SOCKETS: usize = 64;
/// What a task sends and receives in a second.
pub const NETWORK_BYTES_PER_SECOND: u64 = 64 * MIB;
/// What a new socket or a name look-up counts against that: 256 of them fill a second.
pub const CONNECTION_COST: u64 = 256 * KIB;
