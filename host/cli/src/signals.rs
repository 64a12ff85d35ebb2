//! The signals that ask a process to stop.

use std::time::Duration;

use creel_model::{Doing, Result};
use tokio::signal::unix::{Signal, SignalKind, signal};

const GRACE: Duration = Duration::from_secs(5);

/// What a shell reports for a process that `signal` ended.
pub fn exit_code(signal: i32) -> u8 {
    128 + signal as u8
}

/// Once these are made, the signals no longer end the process by themselves.
pub struct Stops {
    interrupt: Signal,
    terminate: Signal,
    /// `None` under `nohup`.
    hang_up: Option<Signal>,
    put_off: Option<i32>,
}

impl Stops {
    pub fn listen() -> Result<Self> {
        let listen = |kind| signal(kind).doing(|| "listen for signals");
        Ok(Self {
            interrupt: listen(SignalKind::interrupt())?,
            terminate: listen(SignalKind::terminate())?,
            hang_up: (!hang_ups_are_ignored()).then(|| listen(SignalKind::hangup())).transpose()?,
            put_off: None,
        })
    }

    /// Gives `work` some time to finish despite a signal, which is then the next. If that is not
    /// enough, or Ctrl-C follows, returns the signal.
    pub async fn put_off<T>(&mut self, work: impl Future<Output = T>) -> Result<T, i32> {
        let mut work = std::pin::pin!(work);
        let signal = tokio::select! {
            done = &mut work => return Ok(done),
            signal = self.next() => signal,
        };
        let done = tokio::select! {
            done = tokio::time::timeout(GRACE, work) => done.ok(),
            _ = self.interrupt.recv() => None,
        };
        self.put_off = Some(signal);
        done.ok_or(signal)
    }

    /// The number of the next one.
    pub async fn next(&mut self) -> i32 {
        if let Some(signal) = self.put_off.take() {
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
