//! The signals that ask a process to stop.

use creel_model::{Doing, Result};
use tokio::signal::unix::{Signal, SignalKind, signal};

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
}

impl Stops {
    pub fn listen() -> Result<Self> {
        let listen = |kind| signal(kind).doing(|| "listen for signals");
        Ok(Self {
            interrupt: listen(SignalKind::interrupt())?,
            terminate: listen(SignalKind::terminate())?,
            hang_up: (!hang_ups_are_ignored()).then(|| listen(SignalKind::hangup())).transpose()?,
        })
    }

    /// The number of the next one.
    pub async fn next(&mut self) -> i32 {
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
