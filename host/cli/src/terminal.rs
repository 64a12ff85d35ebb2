//! Prints messages, tables and JSON. Control characters in users' text are escaped, and advice is
//! put into the command line's words.

use std::fmt::Display;
use std::io::{self, BufWriter, StdoutLock, Write};
use std::sync::atomic::{AtomicBool, Ordering};

use creel_model::{Context, Interface, Refusal, Result};
use serde::Serialize;

pub use crate::escape::escaped;
use crate::{advice::CommandLine, table::TextTable};

static READER_GONE: AtomicBool = AtomicBool::new(false);

/// Whether standard output was a pipe that has been closed, as by `head`.
pub fn reader_has_gone() -> bool {
    READER_GONE.load(Ordering::Relaxed)
}

pub fn write_out(bytes: &[u8]) -> Result<()> {
    stream_out(|out| out.write_all(bytes))
}

fn stream_out(write: impl FnOnce(&mut BufWriter<StdoutLock>) -> io::Result<()>) -> Result<()> {
    let mut stdout = BufWriter::new(io::stdout().lock());
    let written = write(&mut stdout).and_then(|()| stdout.flush());
    if written.as_ref().is_err_and(|error| error.kind() == io::ErrorKind::BrokenPipe) {
        READER_GONE.store(true, Ordering::Relaxed);
    }
    written.context(|| "write to standard output")
}

/// Writes to standard error. A failure to do so has nowhere to be reported.
pub fn write_err(bytes: &[u8]) {
    io::stderr().write_all(bytes).ok();
}

/// Prints an answer on standard output.
pub fn print(text: impl Display) -> Result<()> {
    write_out(format!("{}\n", for_terminal(text)).as_bytes())
}

/// Prints a remark on standard error.
pub fn say(text: impl Display) {
    write_err(format!("creel: {}\n", for_terminal(text)).as_bytes());
}

/// Fails with the last of `refusals`, having said the others.
pub fn none_of(mut refusals: Vec<Refusal>) -> Result<()> {
    let last = refusals.pop();
    refusals.iter().for_each(say);
    last.map_or(Ok(()), Err)
}

pub fn print_json(value: &impl Serialize) -> Result<()> {
    stream_out(|out| {
        serde_json::to_writer_pretty(&mut *out, value)?;
        writeln!(out)
    })
}

/// Returns a message as the terminal shows it, with its advice reworded and each line escaped.
fn for_terminal(text: impl Display) -> String {
    Vec::from_iter(CommandLine.reword(&text.to_string()).trim_end().lines().map(escaped)).join("\n")
}

pub fn print_table<const N: usize>(
    headings: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
) -> Result<()> {
    stream_out(|out| write!(out, "{}", TextTable::new(headings, rows)))
}

/// Makes one row of a table, as an array of the values' texts.
macro_rules! row {
    ($($cell:expr),+ $(,)?) => { [$($cell.to_string()),+] };
}
pub(crate) use row;

/// Returns the text of a value, or an empty text if there is no value.
pub fn or_blank(value: Option<impl Display>) -> String {
    value.map(|value| value.to_string()).unwrap_or_default()
}
