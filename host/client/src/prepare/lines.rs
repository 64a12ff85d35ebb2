//! Reads items from the lines of a list or the rows of a table, whichever program saved it.

use std::io::{BufRead, BufReader, Read};

use creel_model::units::{KIB, Size};
use creel_model::{Context, JobOption, Result, refuse};

use crate::columns::{ColumnSplitter, RowReader};

/// No line or row may be longer than this.
const ITEM_BYTES: usize = 128 * KIB as usize;

/// Yields the lines that are not blank, or the rows that have a cell that is not.
pub struct LineItems<'a> {
    source: BufReader<Box<dyn Read + 'a>>,
    name: &'a str,
    table: Option<Box<RowReader>>,
    /// The number of the line that was read last.
    number: u64,
    /// Whether the last line ended in a carriage return, which may be the first half of a CRLF.
    after_return: bool,
}

impl<'a> LineItems<'a> {
    pub fn new(source: impl Read + 'a, name: &'a str, colsep: Option<ColumnSplitter>) -> Self {
        let source = BufReader::new(Box::new(creel_os::as_utf8(source)) as _);
        let table =
            if let Some(ColumnSplitter::Table(table)) = colsep { Some(table) } else { None };
        Self { source, name, table, number: 0, after_return: false }
    }

    /// Reads the next line, without the LF, CRLF or CR that ends it.
    fn line(&mut self) -> Result<Option<String>> {
        self.number += 1;
        let Self { name, number, .. } = *self;
        let mut line = Vec::new();
        loop {
            let bytes = self.source.fill_buf().context(|| format!("read {name}"))?;
            if std::mem::take(&mut self.after_return) && bytes.starts_with(b"\n") {
                self.source.consume(1);
                continue;
            }
            if bytes.is_empty() && line.is_empty() {
                return Ok(None);
            }
            let length = memchr::memchr2(b'\r', b'\n', bytes).unwrap_or(bytes.len());
            let (end, is_last) = (bytes.get(length).copied(), bytes.is_empty());
            line.extend_from_slice(&bytes[..length]);
            self.source.consume(length + usize::from(end.is_some()));
            self.after_return = end == Some(b'\r');
            if line.len() > ITEM_BYTES {
                refuse!(
                    Limit,
                    "line {number} of {name} is longer than {}",
                    Size(ITEM_BYTES as u64)
                );
            }
            if end.is_some() || is_last {
                break;
            }
        }
        let Some(line) = String::from_utf8(line).ok().filter(|line| !line.contains('\0')) else {
            refuse!(
                Invalid,
                "line {number} of {name} is not UTF-8 text\n\
                 help: save it as UTF-8; in a spreadsheet, that is \"CSV UTF-8\""
            );
        };
        // Files that were joined with `cat` each bring their own byte-order mark.
        Ok(Some(line.trim_start_matches('\u{feff}').into()))
    }

    fn item(&mut self) -> Result<Option<String>> {
        while let Some(line) = self.line()? {
            let item = match self.table.take() {
                None => Some(line).filter(|line| !line.trim().is_empty()),
                Some(mut table) => {
                    let row = self.row(&mut table, line);
                    self.table = Some(table);
                    row?
                }
            };
            if item.is_some() {
                return Ok(item);
            }
        }
        Ok(None)
    }

    /// Reads the rest of the row whose first line is `text`. Returns `None` for a row with no data.
    fn row(&mut self, table: &mut RowReader, mut text: String) -> Result<Option<String>> {
        let (name, first) = (self.name, self.number);
        // Excel reads, and some exporters write, a first line that names the separator.
        if let (1, [b's' | b'S', b'e' | b'E', b'p' | b'P', b'=', named]) = (first, text.as_bytes())
        {
            if *named != table.separator {
                let named = char::from(*named);
                refuse!(
                    Invalid,
                    "{name} says that its separator is {named:?}\nhelp: give {} that",
                    JobOption("colsep")
                );
            }
            return Ok(None);
        }
        let mut is_complete = table.push_line(&text);
        while !is_complete
            && text.len() <= ITEM_BYTES
            && let Some(line) = self.line()?
        {
            is_complete = table.push_line(&line);
            text.extend(["\n", &line]);
        }
        let row = table.take();
        if !is_complete || row.has_stray_quote {
            refuse!(
                Invalid,
                "line {first} of {name} has a quote that is not closed where its cell ends\n\
                 help: close it, and write a quote inside a cell as two; if quotes are only text \
                 in this file, give {} a regular expression such as '[{}]'",
                JobOption("colsep"),
                table.separator.escape_ascii()
            );
        }
        Ok(row.cells.iter().any(|cell| !cell.is_empty()).then_some(text))
    }
}

impl Iterator for LineItems<'_> {
    type Item = Result<String>;

    fn next(&mut self) -> Option<Result<String>> {
        self.item().transpose()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn items(bytes: &[u8], colsep: Option<&str>) -> Result<Vec<String>> {
        LineItems::new(bytes, "f", colsep.map(|text| ColumnSplitter::new(text).unwrap())).collect()
    }

    #[test]
    fn lines_survive_windows_and_bad_ones_are_named() {
        let lines = |bytes| items(bytes, None);
        assert_eq!(lines(b"\xef\xbb\xbfa b\r\n\r\n \t\n c").unwrap(), ["a b", " c"]);
        assert_eq!(lines(b"\xff\xfe\xe9\0\r\0\n\0b\0").unwrap(), ["é", "b"]);
        assert_eq!(lines(b"a\rb\r").unwrap(), ["a", "b"]);
        assert!(lines(b"a\r\n\ncaf\xe9\n").unwrap_err().message.contains("line 3"));
        assert!(lines(&[b'x'; 200_000]).unwrap_err().message.contains("longer than 128KiB"));
    }

    #[test]
    fn a_row_may_span_lines_but_an_open_quote_may_not_swallow_the_next() {
        let rows = |bytes| items(bytes, Some(","));
        assert_eq!(
            rows(b"sep=,\r\na,\"b\r\nc\"\r\n, ,\"\"\r\n\r\nd").unwrap(),
            ["a,\"b\nc\"", "d"]
        );
        for open in [&b"a\nb,\"c\nd,e\n"[..], b"a\nb,\"c\nd,\"e\"\n", b"a\n\"b\" c,d"] {
            assert!(rows(open).unwrap_err().message.contains("line 2 of f has a quote"));
        }
    }
}
