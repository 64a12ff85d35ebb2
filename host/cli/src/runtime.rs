//! The async runtime on which a command runs.

use std::time::Duration;

use creel_model::{Context, Result};

/// Runs a command. It has the main thread to itself, so it may block on files and the terminal
/// while the runtime's workers keep its connections alive.
pub fn block_on<T>(command: impl Future<Output = Result<T>>) -> Result<T> {
    const WORKERS: usize = 4;
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    block_on_workers(cores.min(WORKERS), command)
}

pub fn block_on_workers<T>(workers: usize, command: impl Future<Output = Result<T>>) -> Result<T> {
    // Threads for blocking work take turns, so a trickle of it would keep alive all that a burst
    // ever started, each with megabytes of the allocator's pages.
    const SPARE_THREAD_LIFE: Duration = Duration::from_millis(100);
    let mut builder = tokio::runtime::Builder::new_multi_thread();
    builder.worker_threads(workers).thread_keep_alive(SPARE_THREAD_LIFE);
    let runtime = builder.enable_all().build().context(|| "start threads")?;
    let done = runtime.block_on(command);
    runtime.shutdown_background();
    done
}
