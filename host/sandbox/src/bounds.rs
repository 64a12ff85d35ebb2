//! Fixed limits on what one guest, or the compiling of one program, can make the host hold. A
//! guest's memory, disk and fuel are not fixed: they come with its capabilities.

use creel_model::units::{GIB, KIB, MIB};

/// The largest program that is compiled.
pub const PROGRAM_BYTES: u64 = GIB;
/// The most memory that one compilation may use.
pub const COMPILER_MEMORY: u64 = 6 * GIB;

/// The size of a task's call stack.
pub const STACK_BYTES: usize = 4 * MIB as usize;
/// The most elements in one table. They also count against the task's memory.
pub const TABLE_ELEMENTS: usize = 1_000_000;
pub const MEMORIES: usize = 16;
pub const TABLES: usize = 64;
pub const INSTANCES: usize = 1000;
/// The most streams, pollables, descriptors and other handles that a task may hold at once.
pub const HANDLES: usize = 8192;
/// The most bytes that one call to the host may copy out of a guest.
pub const HOST_CALL_BYTES: usize = 64 * MIB as usize;
/// The most bytes in one read, write or request for random bytes. A longer read or write is cut to
/// this length.
pub const TRANSFER_BYTES: u32 = 32 * MIB as u32;
pub const BACKTRACE_FRAMES: usize = 32;

/// The most files and folders that a task may have open.
pub const OPEN_FILES: usize = 1024;
/// The bytes that each name that a task makes counts against its disk.
pub const NAME_COST: u64 = 4 * KIB;
/// The bytes that a task may still print after it has been refused disk, so that it can say so.
pub const PRINT_GRACE_BYTES: u64 = 16 * KIB;

/// The host holds what is in HTTP's handles, outside the task's memory. So a task that uses HTTP may
/// hold fewer handles, and each part of a request is bounded.
pub const HTTP_HANDLES: usize = 2048;
pub const HTTP_HEADER_BYTES: usize = 32 * KIB as usize;
/// The most bytes in a request's method, its host, or its path and query.
pub const HTTP_TARGET_BYTES: usize = 16 * KIB as usize;
/// The most bytes in one write to a request's body.
pub const HTTP_CHUNK_BYTES: usize = 16 * KIB as usize;
/// The most sockets and HTTP requests that a task may have open.
pub const SOCKETS: usize = 64;
/// The bytes that a task may send and receive in a second, added together.
pub const NETWORK_BYTES_PER_SECOND: u64 = 64 * MIB;
/// The bytes that a new socket or a name look-up counts against the bandwidth, so that a task can
/// make 256 in a second.
pub const CONNECTION_COST: u64 = 256 * KIB;
