//! The log that daemons write on standard error.

use std::io::{self, IsTerminal, Write};

use clap::ValueEnum;
use creel_model::Interface;
use tracing_subscriber::{EnvFilter, filter::LevelFilter};

use crate::advice::CommandLine;

/// The log filter if `CREEL_LOG` is not set. Openraft is off, since it warns of each missed
/// heartbeat.
const DEFAULT_LOG: &str = "warn,openraft=off,creel=info,audit=info,summary=info";

#[derive(Clone, Copy, ValueEnum)]
pub enum LogFormat {
    Text,
    Json,
}

/// The embedded cluster is silent unless its user asks for a log.
pub fn start_embedded_log() {
    if std::env::var_os("CREEL_LOG").is_some() {
        start_log(LogFormat::Text);
    }
}

pub fn start_log(format: LogFormat) {
    let filter = EnvFilter::builder().with_default_directive(LevelFilter::WARN.into());
    let filter = filter.parse_lossy(std::env::var("CREEL_LOG").unwrap_or(DEFAULT_LOG.into()));
    let log = tracing_subscriber::fmt().with_env_filter(filter).with_writer(|| RewordingStderr);
    // Starting fails only if this process has started its log already.
    _ = match format {
        LogFormat::Text => log.with_target(false).with_ansi(io::stderr().is_terminal()).try_init(),
        LogFormat::Json => log.json().try_init(),
    };
}

/// Puts the advice in log events into the command line's words. Each write is one whole event.
struct RewordingStderr;

impl Write for RewordingStderr {
    fn write(&mut self, event: &[u8]) -> io::Result<usize> {
        let reworded = CommandLine.reword(&String::from_utf8_lossy(event));
        // The logger would report a failure on standard error too, and panic when that failed.
        io::stderr().write_all(reworded.as_bytes()).ok();
        Ok(event.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        io::stderr().flush()
    }
}
