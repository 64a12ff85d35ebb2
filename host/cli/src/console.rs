//! Programs' output and progress bars, sharing a terminal.

use std::io::{self, IsTerminal};

use creel_client::{Channel, Observer};
use creel_model::{AppStatus, JobKind, Result};
use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};

use crate::terminal;

/// Output is gathered up to this size, so that small tasks do not cost a write each.
const GATHERED_BYTES: usize = 64 << 10;

/// A bar that stays hidden until it is [shown](show).
fn hidden_bar(template: &str) -> ProgressBar {
    let style = ProgressStyle::with_template(template).expect("the template is well formed");
    ProgressBar::hidden().with_style(style.progress_chars("=> "))
}

/// Bars appear on a terminal only.
fn show(bar: &ProgressBar, length: u64) {
    if bar.length().is_none() && !bar.is_finished() {
        bar.set_draw_target(ProgressDrawTarget::stderr());
    }
    bar.set_length(length);
}

/// Hidden if the upload will be over before anyone could read it.
pub fn upload_bar(bytes: u64) -> ProgressBar {
    let bar = hidden_bar("uploading [{bar:30}] {bytes} of {total_bytes}, {eta} left");
    if bytes > 4 << 20 {
        show(&bar, bytes);
    }
    bar
}

/// Says things without tearing the bar, from any thread.
#[derive(Clone)]
pub struct Voice(ProgressBar);

impl Voice {
    pub fn say(&self, text: impl std::fmt::Display) {
        self.0.suspend(|| terminal::say(text));
    }
}

pub struct Console {
    bar: ProgressBar,
    channel: Channel,
    gathered: Vec<u8>,
    /// The last attempt seen.
    attempt: u32,
}

impl Console {
    pub fn new() -> Self {
        let bar = hidden_bar("[{bar:30}] {human_pos} of {human_len} tasks, {eta} left{wide_msg}");
        Self { bar, channel: Channel::Stdout, gathered: Vec::new(), attempt: 0 }
    }

    pub fn voice(&self) -> Voice {
        Voice(self.bar.clone())
    }

    fn remove_bar(&self) {
        self.bar.finish_and_clear();
        self.bar.set_draw_target(ProgressDrawTarget::hidden());
    }

    fn emit(&self, bytes: &[u8]) -> Result<()> {
        let write = || match self.channel {
            Channel::Stdout => terminal::write_out(bytes),
            Channel::Stderr => {
                terminal::write_err(bytes);
                Ok(())
            }
        };
        if self.bar.is_hidden() || self.channel == Channel::Stdout && !io::stdout().is_terminal() {
            return write();
        }
        // The bar would be drawn over a line that has not ended.
        if !bytes.ends_with(b"\n") {
            self.remove_bar();
        }
        self.bar.suspend(write)
    }
}

impl Observer for Console {
    fn write(&mut self, channel: Channel, bytes: &[u8]) -> Result<()> {
        if channel != self.channel {
            self.flush()?;
            self.channel = channel;
        }
        self.gathered.extend_from_slice(bytes);
        if self.gathered.len() >= GATHERED_BYTES {
            self.flush()?;
        }
        Ok(())
    }

    fn flush(&mut self) -> Result<()> {
        if !self.gathered.is_empty() {
            self.emit(&self.gathered)?;
            self.gathered.clear();
        }
        Ok(())
    }

    fn status(&mut self, status: &AppStatus) {
        let earlier = std::mem::replace(&mut self.attempt, status.attempts);
        if !status.kind.is_built_in() && (1..status.attempts).contains(&earlier) {
            self.voice().say(format!("starting again, as attempt {}", status.attempts));
        }
        let tasks = status.tasks;
        if status.kind == JobKind::Program || tasks.total == 0 || self.bar.is_finished() {
            return;
        }
        show(&self.bar, tasks.total);
        let failed = (tasks.failed > 0).then(|| format!(", {} failed", tasks.failed));
        let tracking = terminal::inert(&status.tracking);
        self.bar.set_message(format!("{}  {tracking}", terminal::or_blank(failed)));
        self.bar.set_position(tasks.succeeded.saturating_add(tasks.failed));
    }
}

impl Drop for Console {
    fn drop(&mut self) {
        self.remove_bar();
    }
}
