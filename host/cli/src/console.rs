//! Shows programs' output and progress bars on one terminal, without one garbling the other.

use std::io::{self, IsTerminal};

use creel_client::{Observer, StdStream};
use creel_model::{AppStatus, JobKind, Result};
use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};

use crate::terminal;

/// Output is buffered up to this size, so that small tasks do not cost a write each.
const BUFFER_BYTES: usize = 64 << 10;

/// Makes a bar that stays hidden until it is [shown](show).
fn hidden_bar(template: &str) -> ProgressBar {
    let style = ProgressStyle::with_template(template).expect("the template is well formed");
    ProgressBar::hidden().with_style(style.progress_chars("=> "))
}

/// Shows a bar with this length, if standard error is a terminal.
fn show(bar: &ProgressBar, length: u64) {
    if bar.length().is_none() && !bar.is_finished() {
        bar.set_draw_target(ProgressDrawTarget::stderr());
    }
    bar.set_length(length);
}

/// Makes the bar for an upload. It stays hidden if the upload will be over before it could be read.
pub fn upload_bar(bytes: u64) -> ProgressBar {
    let bar = hidden_bar("uploading [{bar:30}] {bytes} of {total_bytes}, {eta} left");
    if bytes > 4 << 20 {
        show(&bar, bytes);
    }
    bar
}

/// Prints remarks from any thread, without garbling the console's bar.
#[derive(Clone)]
pub struct Notices(ProgressBar);

impl Notices {
    pub fn say(&self, text: impl std::fmt::Display) {
        self.0.suspend(|| terminal::say(text));
    }
}

pub struct Console {
    bar: ProgressBar,
    stream: StdStream,
    buffer: Vec<u8>,
    /// The number of the attempt in the last status.
    attempt: u32,
}

impl Console {
    pub fn new() -> Self {
        let bar = hidden_bar("[{bar:30}] {human_pos} of {human_len} tasks, {eta} left{wide_msg}");
        Self { bar, stream: StdStream::Stdout, buffer: Vec::new(), attempt: 0 }
    }

    pub fn notices(&self) -> Notices {
        Notices(self.bar.clone())
    }

    fn remove_bar(&self) {
        self.bar.finish_and_clear();
        self.bar.set_draw_target(ProgressDrawTarget::hidden());
    }

    fn emit(&self, bytes: &[u8]) -> Result<()> {
        let write = || match self.stream {
            StdStream::Stdout => terminal::write_out(bytes),
            StdStream::Stderr => {
                terminal::write_err(bytes);
                Ok(())
            }
        };
        if self.bar.is_hidden() || self.stream == StdStream::Stdout && !io::stdout().is_terminal() {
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
    fn write(&mut self, stream: StdStream, bytes: &[u8]) -> Result<()> {
        if stream != self.stream {
            self.flush()?;
            self.stream = stream;
        }
        self.buffer.extend_from_slice(bytes);
        if self.buffer.len() >= BUFFER_BYTES {
            self.flush()?;
        }
        Ok(())
    }

    fn flush(&mut self) -> Result<()> {
        if !self.buffer.is_empty() {
            self.emit(&self.buffer)?;
            self.buffer.clear();
        }
        Ok(())
    }

    fn status(&mut self, status: &AppStatus) {
        let earlier = std::mem::replace(&mut self.attempt, status.attempts);
        if !status.kind.is_built_in() && (1..status.attempts).contains(&earlier) {
            self.notices().say(format!("starting again, as attempt {}", status.attempts));
        }
        let tasks = status.tasks;
        if status.kind == JobKind::Program || tasks.total == 0 || self.bar.is_finished() {
            return;
        }
        show(&self.bar, tasks.total);
        let failed = (tasks.failed > 0).then(|| format!(", {} failed", tasks.failed));
        let tracking = terminal::escaped(&status.tracking);
        self.bar.set_message(format!("{}  {tracking}", terminal::or_blank(failed)));
        self.bar.set_position(tasks.succeeded.saturating_add(tasks.failed));
    }
}

impl Drop for Console {
    fn drop(&mut self) {
        self.remove_bar();
    }
}
