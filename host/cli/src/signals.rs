//! The signals that ask a process to stop.

use std::time::Duration;

use creel_model::{Context, Result};
use tokio::signal::unix::{Signal, SignalKind, signal};

/// How long [`StopSignals::defer_during`] lets its work go on after a signal.
const GRACE: Duration = Duration::from_secs(5);

/// Returns the exit code that a shell reports for a process that `signal` ended.
pub fn exit_code(signal: i32) -> u8 {
    128 + signal as u8
}

/// Listens for the signals. Once this exists, they do not end the process by themselves.
pub struct StopSignals {
    interrupt: Signal,
    terminate: Signal,
    /// This is `None` if hang-ups are ignored, as under `nohup`.
    hang_up: Option<Signal>,
    /// A signal that came during [`Self::defer_during`], and has not been handled yet.
    deferred: Option<i32>,
}

impl StopSignals {
    pub fn listen() -> Result<Self> {
        let listen = |kind| signal(kind).context(|| "listen for signals");
        Ok(Self {
            interrupt: listen(SignalKind::interrupt())?,
            terminate: listen(SignalKind::terminate())?,
            hang_up: (!hang_ups_are_ignored()).then(|| listen(SignalKind::hangup())).transpose()?,
            deferred: None,
        })
    }

    /// Gives `work` some time to finish despite a signal, which [`Self::next`] then returns. If the
    /// time is not enough, or Ctrl-C follows, this returns the signal as its error.
    pub async fn defer_during<T>(&mut self, work: impl Future<Output = T>) -> Result<T, i32> {
        let mut work = std::pin::pin!(work);
        let signal = tokio::select! {
            done = &mut work => return Ok(done),
            signal = self.next() => signal,
        };
        let done = tokio::select! {
            done = tokio::time::timeout(GRACE, work) => done.ok(),
            _ = self.interrupt.recv() => None,
        };
        self.deferred = Some(signal);
        done.ok_or(signal)
    }

    /// Waits for the next signal, and returns its number.
    pub async fn next(&mut self) -> i32 {
        if let Some(signal) = self.deferred.take() {
            return signal;
        }
        tokio::select! {
            _ = self.interrupt.recv() => libc::SIGINT,
            _ = self.terminate.recv() => libc::SIGTERM,
            Some(()) = async { self.hang_up.as_mut()?.recv().await } => libc::SIGHUP,
        }
    }
}

fn hang_ups_are_ignored() -> bool {
    // SAFETY: all zeroes is a valid `sigaction`, and with no new action the call only fills it in.
    unsafe {
        let mut current: libc::sigaction = std::mem::zeroed();
        libc::sigaction(libc::SIGHUP, std::ptr::null(), &mut current);
        current.sa_sigaction == libc::SIG_IGN
    }
}
