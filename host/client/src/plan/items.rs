//! The items of an array, one at a time: numbers, lines or files.

use std::collections::HashSet;
use std::{io::Read, ops::RangeInclusive, path::Path, str::FromStr};

use creel_model::{Hidden, Refusal, Result, bounds, refuse};

use super::{Options, lines::Lines, open};
use crate::{columns::Colsep, matching::matching_files};

pub struct Item {
    /// Its number for `--array`, else its position from 1.
    pub index: u64,
    pub text: String,
}

pub type Items<'a> = Box<dyn Iterator<Item = Result<Item>> + 'a>;

/// Ranges with their strides: `1-100`, `0-90:10`, `008-010` or `1,5,9`.
#[derive(Clone, Debug)]
pub struct Numbers(Vec<NumberRange>);

#[derive(Clone, Debug)]
struct NumberRange {
    range: RangeInclusive<u64>,
    stride: usize,
    /// How many digits zeros fill each number up to.
    width: usize,
}

impl NumberRange {
    fn parse(text: &str) -> Option<Self> {
        let (range, stride) = text.split_once(':').unwrap_or((text, "1"));
        let ends = <[_; 2]>::from(range.split_once('-').unwrap_or((range, range))).map(str::trim);
        let padded = ends.iter().filter(|end| end.starts_with('0'));
        let width = padded.map(|end| end.len()).max().unwrap_or(0);
        let (range, stride) =
            (ends[0].parse().ok()?..=ends[1].parse().ok()?, stride.trim().parse().ok()?);
        (stride > 0 && !range.is_empty()).then_some(Self { range, stride, width })
    }
}

impl FromStr for Numbers {
    type Err = Refusal;

    fn from_str(text: &str) -> Result<Self> {
        let Some(ranges) = text.split(',').map(NumberRange::parse).collect::<Option<Vec<_>>>()
        else {
            refuse!(Invalid, "{text:?} is not a rising range or a list: 1-100, 0-90:10 or 1,5,9");
        };
        let counts = ranges.iter().map(|NumberRange { range, stride, .. }| {
            u128::from((range.end() - range.start()) / *stride as u64) + 1
        });
        if counts.sum::<u128>() > bounds::TASKS_PER_JOB.into() {
            refuse!(Limit, "a job may have at most {} tasks", bounds::TASKS_PER_JOB);
        }
        Ok(Self(ranges))
    }
}

impl Numbers {
    /// A number that is in more than one range comes once.
    fn items(&self) -> impl Iterator<Item = Item> {
        let is_rising = self.0.is_sorted_by(|a, b| a.range.end() < b.range.start());
        let mut seen = HashSet::new();
        let numbers = self.0.iter().flat_map(|&NumberRange { ref range, stride, width }| {
            range.clone().step_by(stride).map(move |index| (index, width))
        });
        numbers
            .filter(move |(index, _)| is_rising || seen.insert(*index))
            .map(|(index, width)| Item { index, text: format!("{index:0width$}") })
    }
}

/// The items that `options` ask for, of which there is at least one, or `None` outside an array.
pub fn of<'a>(
    options: &'a Options,
    base: &Path,
    stdin: &'a mut dyn Read,
) -> Result<Option<Items<'a>>> {
    if options.item_sources() > 1 {
        refuse!(Invalid, "only one of `array`, `each-line` and `each-file` may be given");
    }
    Ok(Some(if let Some(numbers) = &options.array {
        Box::new(numbers.items().map(Ok))
    } else if let Some(file) = &options.each_line {
        let (source, name): (Box<dyn Read>, _) = match file.as_str() {
            "-" => (Box::new(stdin), "standard input"),
            _ => (Box::new(open(&base.join(file))?.0), file),
        };
        let colsep = options.colsep.as_deref().map(Colsep::new).transpose()?;
        let mut lines = Lines::new(source, name, colsep).peekable();
        if lines.peek().is_none() {
            refuse!(Invalid, "{name} has no lines, so there is nothing to run");
        }
        numbered(lines)
    } else if let Some(pattern) = &options.each_file {
        numbered(matching_files(pattern, base, Hidden::Dot)?.into_iter().map(Ok))
    } else {
        return Ok(None);
    }))
}

fn numbered<'a>(texts: impl Iterator<Item = Result<String>> + 'a) -> Items<'a> {
    Box::new(texts.zip(1..).map(|(text, index)| Ok(Item { index, text: text? })))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn texts(numbers: &str) -> Vec<String> {
        numbers.parse::<Numbers>().unwrap().items().map(|item| item.text).collect()
    }

    #[test]
    fn ranges_strides_and_lists_combine() {
        assert_eq!(texts("0-25:10, 7,1-2"), ["0", "10", "20", "7", "1", "2"]);
        assert_eq!(texts("09-10,3,9-11"), ["09", "10", "3", "11"]);
        for bad in ["", "5-1", "1-9:0", "a", "1,", "0-18446744073709551615"] {
            assert!(bad.parse::<Numbers>().is_err(), "{bad}");
        }
    }

    #[test]
    fn a_list_of_blank_lines_is_refused() {
        let options = Options { each_line: Some("-".into()), ..Options::default() };
        let refusal = of(&options, Path::new(""), &mut &b"\n\n"[..]).err().unwrap();
        assert!(refusal.message.contains("nothing to run"));
    }
}
