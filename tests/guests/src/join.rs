//! A mapper and a reducer that join two files of `KEY<TAB>VALUE` lines.

use std::io::{self, BufWriter, Write};

/// Puts the input file's name after each line's key. A line with no tab is an error.
pub fn tag() -> io::Result<()> {
    let file = std::env::var("mapreduce_map_input_file").map_err(io::Error::other)?;
    let mut stdout = BufWriter::new(io::stdout());
    for line in io::stdin().lines() {
        let line = line?;
        let (key, value) = line.split_once('\t').ok_or(io::ErrorKind::InvalidData)?;
        writeln!(stdout, "{key}\t{file}\t{value}")?;
    }
    stdout.flush()
}

/// Prints each value from another file beside its key's value in `left`, whose name must sort first.
pub fn join(left: &str) -> io::Result<()> {
    let mut stdout = BufWriter::new(io::stdout());
    let mut last_left = None;
    for line in io::stdin().lines() {
        let line = line?;
        let [key, file, value] = Vec::from_iter(line.splitn(3, '\t'))[..] else {
            return Err(io::ErrorKind::InvalidData.into());
        };
        if file == left {
            last_left = Some((key.to_owned(), value.to_owned()));
        } else if let Some((_, left_value)) = last_left.as_ref().filter(|(known, _)| known == key) {
            writeln!(stdout, "{key}\t{left_value}\t{value}")?;
        }
    }
    stdout.flush()
}
