//! What `creel run` does differently on a terminal.

use std::fs::File;
use std::io::Read;
use std::os::fd::FromRawFd;
use std::ptr::{null, null_mut};

use crate::harness::*;

/// A command whose three streams are a terminal.
pub struct OnTerminal {
    pub process: Process,
    pub screen: File,
    shown: String,
}

impl OnTerminal {
    pub fn start(command: Creel) -> Self {
        let (mut screen, mut device) = (0, 0);
        // SAFETY: the name, settings and size may be null, and on success both descriptors are new.
        let [screen, device] = unsafe {
            assert_eq!(libc::openpty(&mut screen, &mut device, null_mut(), null(), null()), 0);
            [screen, device].map(|descriptor| File::from_raw_fd(descriptor))
        };
        rustix::fs::fcntl_setfl(&screen, rustix::fs::OFlags::NONBLOCK).unwrap();
        let stream = || device.try_clone().unwrap();
        let process = command.env("TERM", "xterm").start_with(|command| {
            command.stdin(stream()).stdout(stream()).stderr(stream());
        });
        Self { process, screen, shown: String::new() }
    }

    #[track_caller]
    pub fn wait_for(&mut self, text: &str) {
        wait_until(text, || {
            let mut bytes = Vec::new();
            self.screen.read_to_end(&mut bytes).ok();
            self.shown += &String::from_utf8_lossy(&bytes);
            self.shown.contains(text)
        });
    }
}

#[test]
fn standard_output_is_live_and_is_not_repeated_at_the_end() {
    let machine = Workstation::new();
    let mut run = OnTerminal::start(machine.guest("run", "cat then echo early then sleep"));
    run.wait_for("early");
    run.process.signal(Signal::INT);
    run.wait_for("killed");
    assert_eq!(run.shown.matches("early").count(), 1);
}

#[test]
fn an_array_has_a_progress_bar_there_and_nowhere_else() {
    let cluster = Cluster::start(1);
    OnTerminal::start(cluster.guest("run --array 0,9999", "sleep")).wait_for("1 of 2 tasks");
    assert!(!cluster.guest("run --array 1-50", "true").ok().stderr.contains("of 50"));
}
