//! Reads a table with a header, as spreadsheets and people save them.
//!
//! The header is the first row that holds every name that the job uses, and it shows which separator
//! the table has. A row that does not fit the header is refused, since a value might be in the wrong
//! column.

use std::io::Read;

use creel_model::{JobOption, Refusal, Result, refusal, refuse};

use crate::columns::RowReader;
use crate::lines::LineReader;
use crate::names::{NameUse, Names};

const SEPARATORS: [u8; 3] = *b",;\t";
/// The header must start within this many lines.
const HEADER_LINES: usize = 200;
/// A header whose cells hold line ends may have this many lines.
const LINES_IN_HEADER: usize = 20;

pub struct TableRows<R> {
    lines: LineReader<R>,
    reader: RowReader,
    /// A name for each of the header's cells, which is empty if the cell is.
    header: Names,
    header_line: u64,
    /// The names that the job uses, each with its column.
    used: Vec<(NameUse, usize)>,
    /// The sum of each of those columns, as long as it has only numbers. It is empty before the first row.
    sums: Vec<Option<f64>>,
}

/// A row as it would be if it were the header.
struct Candidate {
    skipped_lines: usize,
    separator: u8,
    cells: Names,
    /// How many of the used names it holds.
    found: usize,
}

impl<R: Read> TableRows<R> {
    /// `used` are the names that the table must hold.
    pub fn open(source: R, name: &str, used: Vec<NameUse>) -> Result<Self> {
        let mut lines = LineReader::new(source, name);
        let Some(header) = best_header(lines.peek(HEADER_LINES + LINES_IN_HEADER)?, &used) else {
            refuse!(Invalid, "{name} has no rows, so there is nothing to run");
        };
        let Candidate { skipped_lines, separator, cells: header, .. } = header;
        if used.is_empty() {
            refuse!(
                Invalid,
                "the job uses no column of {name}, so its header cannot be told from its rows\n\
                 help: name a column, as in {{{}}}; for a table with no header, use {} with {}",
                header.spelled().iter().find(|name| !name.is_empty()).map_or("", |name| name),
                JobOption("each-line"),
                JobOption("colsep")
            );
        }
        let column = |used: NameUse| match header.find(&used) {
            None => Err(header.refuse_unknown(&used, &format!("no header in {name} gives a"))),
            Some((column, _)) if header.is_repeated(column) => refuse!(
                Invalid,
                "the header of {name} has two columns for {{{}}}\nhelp: rename one",
                used.typed()
            ),
            Some((column, _)) => Ok((used, column)),
        };
        let used = used.into_iter().map(column).collect::<Result<_>>()?;
        (0..skipped_lines).try_for_each(|_| lines.line().map(drop))?;
        let (mut reader, first) = (RowReader::new(separator), lines.line()?.unwrap_or_default());
        let header_line = lines.number;
        lines.row(&mut reader, first, "")?;
        Ok(Self { lines, reader, header, header_line, used, sums: Vec::new() })
    }

    pub fn name(&self) -> &str {
        &self.lines.name
    }

    /// The names of the columns that have one.
    pub fn names(&self) -> impl Iterator<Item = &String> {
        self.header.spelled().iter().filter(|name| !name.is_empty())
    }

    /// Returns the next row that is not empty, as a value for each of [`Self::names`].
    pub fn next_row(&mut self) -> Result<Option<Vec<String>>> {
        let mut follows_gap = false;
        while let Some(line) = self.lines.line()? {
            let number = self.lines.number;
            let (text, row) = self.lines.row(&mut self.reader, line, "")?;
            let mut cells = row.cells;
            if is_blank(&text) || cells.iter().all(String::is_empty) {
                follows_gap = true;
                continue;
            }
            self.check(&text, &cells)
                .and_then(|()| self.check_is_data(&text, &cells, follows_gap))
                .map_err(|why| refusal!(Invalid, "line {number} of {} {why}", self.lines.name))?;
            cells.resize(self.header.spelled().len(), String::new());
            let named = cells.into_iter().zip(self.header.spelled());
            return Ok(Some(named.filter(|(_, name)| !name.is_empty()).map(|it| it.0).collect()));
        }
        Ok(None)
    }

    /// The refusal is the end of a sentence about the row.
    fn check(&self, text: &str, cells: &[String]) -> Result<(), Refusal> {
        let (line, columns, count) = (self.header_line, self.header.spelled().len(), cells.len());
        // A header of one cell shows no separator, so any of them might divide the row.
        let might_be_divided = columns == 1
            && !text.trim_start().starts_with('"')
            && cells[0].bytes().any(|byte| SEPARATORS.contains(&byte));
        if might_be_divided || count > columns {
            refuse!(
                Invalid,
                "has more cells than the header on line {line}, which has {columns}\n\
                 help: put quotes around a value that holds a separator, as in \"0,5\""
            );
        }
        let named = self.header.spelled().iter().rposition(|name| !name.is_empty());
        if let Some(extra) = named.and_then(|last| cells.get(last + 1)).filter(|it| !it.is_empty())
        {
            refuse!(
                Invalid,
                "has {extra:?} after the last name of the header on line {line}\n\
                 help: name that column, or put quotes around a value that holds a separator; if \
                 line {line} is a title, remove it"
            );
        }
        // Some programs leave out a row's last cells if they are empty. One cell alone may be a note.
        if (count == 1 && columns > 1) || self.used.iter().any(|(_, column)| *column >= count) {
            refuse!(
                Invalid,
                "has {count} of the {columns} cells that the header on line {line} has\n\
                 help: fill it in, with {:?} between its cells, or remove it",
                char::from(self.reader.separator)
            );
        }
        let is_name = |(used, column): &(NameUse, usize)| {
            let cell = &cells[*column];
            cell.len() < 4 * used.typed().len() + 8
                && Names::new(vec![cell.clone()]).find(used).is_some()
        };
        if self.used.iter().all(is_name) {
            refuse!(
                Invalid,
                "looks like a header, and so does line {line}\nhelp: remove one of them"
            );
        }
        Ok(())
    }

    /// Refuses what people put below a table: a total, or after an empty row a note or another table.
    fn check_is_data(&mut self, text: &str, cells: &[String], follows_gap: bool) -> Result<()> {
        let number = |cell: &String| cell.replace(',', ".").parse::<f64>().ok();
        let numbers = Vec::from_iter(self.used.iter().map(|(_, column)| number(&cells[*column])));
        if self.sums.is_empty() {
            self.sums = numbers;
            return Ok(());
        }
        let (mut breaks_numbers, mut has_sum) = (false, false);
        for (sum, number) in self.sums.iter_mut().zip(numbers) {
            breaks_numbers |= sum.is_some() && number.is_none();
            has_sum |= sum.zip(number).is_some_and(|(sum, it)| (sum - it).abs() <= sum.abs() / 1e3);
            *sum = sum.zip(number).map(|(sum, it)| sum + it);
        }
        let is_total = cells[0].to_lowercase().split([' ', ':']).next() == Some("total")
            && (has_sum || cells.iter().any(String::is_empty));
        let is_apart = follows_gap && breaks_numbers && cells.iter().all(|it| number(it).is_none());
        if (is_total || is_apart) && !text.starts_with('"') {
            refuse!(
                Invalid,
                "looks like a total, a note or another table, and not like the rows above it\n\
                 help: remove it; if it is a row to run, put its first cell in quotes"
            );
        }
        Ok(())
    }
}

/// Spreadsheets save an empty row as its separators.
fn is_blank(row: &str) -> bool {
    row.bytes().all(|byte| SEPARATORS.contains(&byte) || byte == b' ')
}

/// Returns the first row that holds all the `used` names, or else the one that comes nearest.
fn best_header(lines: &[String], used: &[NameUse]) -> Option<Candidate> {
    let mut best = None::<Candidate>;
    let rank = |row: &Candidate| {
        let cells = row.cells.spelled();
        (row.found, cells.iter().filter(|cell| !cell.is_empty()).count(), cells.len())
    };
    for skipped_lines in (0..lines.len().min(HEADER_LINES)).filter(|at| !is_blank(&lines[*at])) {
        for separator in SEPARATORS {
            let mut reader = RowReader::new(separator);
            let mut rest = lines[skipped_lines..].iter().take(LINES_IN_HEADER);
            if !rest.any(|line| reader.push_line(line)) {
                continue;
            }
            let cells = Names::new(reader.take().cells);
            let found = used.iter().filter(|used| cells.find(used).is_some()).count();
            let row = Candidate { skipped_lines, separator, cells, found };
            if rank(&row).1 > 0 && best.as_ref().is_none_or(|best| rank(&row) > rank(best)) {
                best = Some(row);
            }
        }
        if !used.is_empty() && best.as_ref().is_some_and(|best| best.found == used.len()) {
            break;
        }
    }
    best
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(text: &str, used: &[&str]) -> Result<Vec<String>> {
        let used = used.iter().map(|name| NameUse::new(name, name)).collect();
        let mut table = TableRows::open(text.as_bytes(), "t.csv", used)?;
        std::iter::from_fn(|| table.next_row().transpose()).map(|row| Ok(row?.join("|"))).collect()
    }

    #[test]
    fn a_table_reads_the_same_however_it_was_saved() {
        for text in [
            "alpha,seed\n0.1,1\n\"a,b\",2",
            "sep=;\r\n ALPHA ; Seed\r\n\r\n0.1;1\r\n;\r\na,b;2\r\n",
            "The 5\" sweep\n\"of, alpha\n\nalpha\tseed\t\t\r0.1\t1\t\tnote\ra,b\t2\r",
            "alpha and seed,,\n,,\n,\"alpha\",\"seed\"\n0,0.1,1\n1, \"a,b\" ,2\n,,\n",
        ] {
            assert_eq!(read(text, &["alpha", "seed"]).unwrap(), ["0.1|1", "a,b|2"], "{text:?}");
        }
        assert_eq!(read("a,\"b\nc\",d\n1,2\n", &["b c"]).unwrap(), ["1|2|"]);
        assert_eq!(read("seed\n1\n\"0,5\"\n", &["seed"]).unwrap(), ["1", "0,5"]);
    }

    #[test]
    fn a_table_that_could_be_misread_is_refused_with_the_cause() {
        for (text, cause) in [
            ("alpha,seed\n0,5,1\n", "line 2 of t.csv has more cells"),
            ("alpha,seed\n1,2\nTotal: 1\n", "line 3 of t.csv has 1 of the 2 cells"),
            ("alpha,seed\n1;2\n", "line 2 of t.csv has 1 of the 2 cells"),
            ("alpha\n1;2\n", "line 2 of t.csv has more cells"),
            ("Alpha,May\nalpha,seed\n1,2\n", "line 2 of t.csv looks like a header"),
            ("alpha,seed,note\n0,5,1,\n", "line 2 of t.csv has more cells"),
            ("alpha,seed,\n0,5,1\n", "line 2 of t.csv has \"1\" after the last name"),
            ("Alpha,\nseed,alpha\n1,2\n", "if line 1 is a title"),
            ("name,alpha,note\nAda,1,x\nTotal,1,\n", "line 3 of t.csv looks like a total"),
            ("name,alpha\nAda,1\n,\nid,weight\n", "line 4 of t.csv looks like a total"),
            ("name,alpha\na,1\nb,2.5\nTotal,3.5\n", "line 4 of t.csv looks like a total"),
            ("alpha,ALPHA\n1,2\n", "two columns for {alpha}"),
            ("Title\nalfa,seed\n1,2\n", "did you mean {alfa}?"),
            ("alpha,seed\n\"1,2\n3,4\n", "line 2 of t.csv has a quote"),
            ("\n,,\n", "has no rows"),
        ] {
            let message = read(text, &["alpha"]).unwrap_err().message;
            assert!(message.contains(cause), "{text:?}: {message}");
        }
        assert!(read("1,2\n3,4\n", &[]).unwrap_err().message.contains("uses no column"));
    }
}
