//! Reads the lines of a list or the rows of a table, whichever program saved it.

use std::collections::VecDeque;
use std::io::{BufRead, BufReader, Read};

use creel_model::units::{KIB, Size};
use creel_model::{Context, JobOption, Result, refuse};

use crate::columns::{CsvRow, RowReader};

/// No line or row may be longer than this.
const ITEM_BYTES: usize = 128 * KIB as usize;

pub struct LineReader<R> {
    source: BufReader<R>,
    pub name: String,
    /// The number of the line that was taken last.
    pub number: u64,
    /// The lines after that one that have been read already.
    ahead: VecDeque<String>,
    /// Whether the last line ended in a carriage return, which may be the first half of a CRLF.
    after_return: bool,
}

impl<R: Read> LineReader<R> {
    pub fn new(source: R, name: &str) -> Self {
        let (source, name) = (BufReader::new(source), name.into());
        Self { source, name, number: 0, ahead: VecDeque::new(), after_return: false }
    }

    /// Returns up to `count` of the next lines, without taking them.
    pub fn peek(&mut self, count: usize) -> Result<&[String]> {
        while self.ahead.len() < count
            && let Some(line) = self.read_line()?
        {
            self.ahead.push_back(line);
        }
        Ok(self.ahead.make_contiguous())
    }

    pub fn line(&mut self) -> Result<Option<String>> {
        let line = self.ahead.pop_front().map_or_else(|| self.read_line(), |line| Ok(Some(line)));
        self.number += 1;
        line
    }

    /// Reads the next line, without the LF, CRLF or CR that ends it.
    fn read_line(&mut self) -> Result<Option<String>> {
        let (name, number) = (&self.name, self.number + self.ahead.len() as u64 + 1);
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

    /// Returns the next line that is not blank or, with a `table`, the text of the next row that has a
    /// cell that is not.
    pub fn item(&mut self, mut table: Option<&mut RowReader>) -> Result<Option<String>> {
        while let Some(line) = self.line()? {
            let item = match &mut table {
                None => Some(line).filter(|line| !line.trim().is_empty()),
                Some(table) if self.names_separator(&line, table)? => None,
                Some(table) => {
                    let help = format!(
                        "; if quotes are only text in this file, give {} a regular expression such \
                         as '[{}]'",
                        JobOption("colsep"),
                        table.separator.escape_ascii()
                    );
                    let (text, row) = self.row(table, line, &help)?;
                    row.cells.iter().any(|cell| !cell.is_empty()).then_some(text)
                }
            };
            if item.is_some() {
                return Ok(item);
            }
        }
        Ok(None)
    }

    /// Excel reads, and some exporters write, a first line that names the separator.
    fn names_separator(&self, line: &str, table: &RowReader) -> Result<bool> {
        let (1, [b's' | b'S', b'e' | b'E', b'p' | b'P', b'=', named]) =
            (self.number, line.as_bytes())
        else {
            return Ok(false);
        };
        if *named != table.separator {
            refuse!(
                Invalid,
                "{} says that its separator is {:?}\nhelp: give {} that",
                self.name,
                char::from(*named),
                JobOption("colsep")
            );
        }
        Ok(true)
    }

    /// Reads the rest of the row whose first line is `text`. `more_help` ends the advice on a quote
    /// that is not closed.
    pub fn row(
        &mut self,
        table: &mut RowReader,
        mut text: String,
        more_help: &str,
    ) -> Result<(String, CsvRow)> {
        let first = self.number;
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
                "line {first} of {} has a quote that is not closed where its cell ends\n\
                 help: close it, and write a quote inside a cell as two{more_help}",
                self.name
            );
        }
        Ok((text, row))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn items(bytes: &[u8], colsep: Option<&str>) -> Result<Vec<String>> {
        let mut lines = LineReader::new(creel_os::as_utf8(bytes), "f");
        let mut table = colsep.map(|separator| RowReader::new(separator.as_bytes()[0]));
        std::iter::from_fn(|| lines.item(table.as_mut()).transpose()).collect()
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
