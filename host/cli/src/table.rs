//! Columns under their headings, leaving out any column that is empty in every row.

use std::fmt;

use unicode_width::UnicodeWidthStr;

use crate::escape::push_escaped;

const COLUMN_GAP: usize = 2;

/// The cells are kept as one text, since a table may have millions of rows.
pub struct TextTable<const N: usize> {
    /// Each cell is followed by a tab, which no cell holds.
    cells: String,
    /// A column that is left out has a width of zero.
    widths: [usize; N],
}

impl<const N: usize> TextTable<N> {
    pub fn new(headings: [&str; N], rows: impl IntoIterator<Item = [String; N]>) -> Self {
        let mut cells = headings.join("\t") + "\t";
        let mut widths = [0; N];
        for row in rows {
            for (cell, width) in row.iter().zip(&mut widths) {
                let start = cells.len();
                push_escaped(&mut cells, cell);
                *width = cells[start..].width().max(*width);
                cells.push('\t');
            }
        }
        let has_no_rows = widths == [0; N];
        for (heading, width) in headings.iter().zip(&mut widths) {
            if *width > 0 || has_no_rows {
                *width = heading.width().max(*width);
            }
        }
        Self { cells, widths }
    }
}

impl<const N: usize> fmt::Display for TextTable<N> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut cells = self.cells.split_terminator('\t').peekable();
        let mut line = String::new();
        while cells.peek().is_some() {
            for (width, cell) in self.widths.iter().zip(&mut cells).filter(|(width, _)| **width > 0)
            {
                line.push_str(cell);
                line.extend(std::iter::repeat_n(' ', width - cell.width() + COLUMN_GAP));
            }
            writeln!(f, "{}", line.trim_end())?;
            line.clear();
        }
        Ok(())
    }
}
