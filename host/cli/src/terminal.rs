//! Creel's own words: messages, tables and JSON. Users' text in them stays text.

use std::fmt::Display;
use std::io::{self, BufWriter, StdoutLock, Write};
use std::sync::atomic::{AtomicBool, Ordering};

use creel_model::{Doing, Interface, Refusal, Result};
use serde::Serialize;

use crate::{advice::CommandLine, table::Table};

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
    written.doing(|| "write to standard output")
}

/// A failure to write here has nowhere to be reported.
pub fn write_err(bytes: &[u8]) {
    io::stderr().write_all(bytes).ok();
}

/// Prints an answer on standard output.
pub fn print(text: impl Display) -> Result<()> {
    write_out(format!("{}\n", lines(text)).as_bytes())
}

/// Prints a remark on standard error.
pub fn say(text: impl Display) {
    write_err(format!("creel: {}\n", lines(text)).as_bytes());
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

/// Text on one line, with anything that a terminal would obey shown as an escape.
pub fn inert(text: impl Display) -> String {
    let mut shown = String::new();
    push_inert(&mut shown, &text.to_string());
    shown
}

pub fn push_inert(shown: &mut String, text: &str) {
    let reorders = |c| matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    for c in text.chars() {
        if c.is_control() || reorders(c) { shown.extend(c.escape_debug()) } else { shown.push(c) }
    }
}

/// A message as the terminal shows it: each line inert, and its advice in the command line's words.
fn lines(text: impl Display) -> String {
    Vec::from_iter(CommandLine.reword(&text.to_string()).trim_end().lines().map(inert)).join("\n")
}

pub fn print_table<const N: usize>(
    headings: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
) -> Result<()> {
    stream_out(|out| write!(out, "{}", Table::new(headings, rows)))
}

/// An array of the values' texts: one row of a table.
macro_rules! row {
    ($($cell:expr),+ $(,)?) => { [$($cell.to_string()),+] };
}
pub(crate) use row;

/// The text of a value, or none.
pub fn or_blank(value: Option<impl Display>) -> String {
    value.map(|value| value.to_string()).unwrap_or_default()
}
