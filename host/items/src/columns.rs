//! Splits an item into columns, as a row of a CSV table or by a regular expression.

use creel_model::{JobOption, Result, refusal};
use csv_core::ReadFieldResult;
use regex_lite::Regex;

const QUOTE: u8 = b'"';

pub enum ColumnSplitter {
    Table(Box<RowReader>),
    Regex(Regex),
}

impl ColumnSplitter {
    /// One character, or `\t` for a tab, makes a table. Anything else is a regular expression.
    pub fn new(text: &str) -> Result<Self> {
        let regex = match text.as_bytes() {
            br"\t" => return Ok(Self::Table(RowReader::new(b'\t').into())),
            &[separator] if separator != QUOTE => {
                return Ok(Self::Table(RowReader::new(separator).into()));
            }
            _ if text.chars().count() == 1 => Regex::new(&regex_lite::escape(text)),
            _ => Regex::new(text),
        };
        regex.ok().filter(|regex| !regex.is_match("")).map(Self::Regex).ok_or_else(|| {
            refusal!(
                Invalid,
                "{text:?} is not a column separator\n\
                 help: give {} one character, or a regular expression such as ' +'",
                JobOption("colsep")
            )
        })
    }

    /// Returns the item's columns, trimmed.
    pub fn split(&mut self, item: &str) -> Vec<String> {
        match self {
            Self::Regex(regex) => regex.split(item).map(|cell| cell.trim().into()).collect(),
            Self::Table(reader) => {
                item.split('\n').for_each(|line| _ = reader.push_line(line));
                reader.take().cells
            }
        }
    }
}

#[derive(Default)]
pub struct CsvRow {
    /// The cells are trimmed, and have lost their quotes.
    pub cells: Vec<String>,
    /// A cell has text after its closing quote, so a quote before it was probably left open.
    pub has_stray_quote: bool,
}

/// Reads a table a line at a time. A row goes on over several lines while a quote is open.
pub struct RowReader {
    pub separator: u8,
    csv: csv_core::Reader,
    row: CsvRow,
    /// The cell that is being read, and the text that it is read from.
    cell: Vec<u8>,
    source: Vec<u8>,
}

impl RowReader {
    pub fn new(separator: u8) -> Self {
        let csv = csv_core::ReaderBuilder::new().delimiter(separator).build();
        Self { separator, csv, row: CsvRow::default(), cell: Vec::new(), source: Vec::new() }
    }

    /// Takes a line without its end, and returns whether the row is complete.
    pub fn push_line(&mut self, line: &str) -> bool {
        let line = [line.as_bytes(), b"\n"].concat();
        let mut output = [0; 256];
        let mut rest = &line[..];
        while !rest.is_empty() {
            if self.source.is_empty() {
                // People type a space after a comma, which would make a quote there mere text.
                let is_blank = |byte: &&u8| b" \t".contains(byte) && **byte != self.separator;
                rest = &rest[rest.iter().take_while(is_blank).count()..];
            }
            let (result, read, written) = self.csv.read_field(rest, &mut output);
            self.source.extend_from_slice(&rest[..read]);
            self.cell.extend_from_slice(&output[..written]);
            rest = &rest[read..];
            if let ReadFieldResult::Field { .. } = result {
                self.source.pop();
                self.end_cell();
            }
        }
        // The reader passes over an empty line without ending a cell.
        self.source.first() != Some(&QUOTE)
    }

    fn end_cell(&mut self) {
        let source = self.source.trim_ascii_end();
        if source.first() == Some(&QUOTE) {
            let quotes = |bytes: &[u8]| memchr::memchr_iter(QUOTE, bytes).count();
            let is_whole =
                source.ends_with(&[QUOTE]) && quotes(source) == 2 + 2 * quotes(&self.cell);
            self.row.has_stray_quote |= !is_whole;
        }
        self.row.cells.push(String::from_utf8_lossy(&self.cell).trim().into());
        self.cell.clear();
        self.source.clear();
    }

    /// Returns the row so far. The next line starts another.
    pub fn take(&mut self) -> CsvRow {
        self.csv.reset();
        self.cell.clear();
        self.source.clear();
        std::mem::take(&mut self.row)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn split(colsep: &str, item: &str) -> Vec<String> {
        ColumnSplitter::new(colsep).unwrap().split(item)
    }

    #[test]
    fn one_character_makes_a_table_and_more_make_a_regular_expression() {
        assert_eq!(
            split(",", r#"s1,"9,600", "a ""b""" ,5" disk,"#),
            ["s1", "9,600", r#"a "b""#, r#"5" disk"#, ""]
        );
        assert_eq!(split(r"\t", "\t\"a\n\nb\"\tc d"), ["", "a\n\nb", "c d"]);
        assert_eq!(split("[,]", r#""a,b""#), [r#""a"#, r#"b""#]);
        assert!(ColumnSplitter::new(" *").is_err());
    }
}
