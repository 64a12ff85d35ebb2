//! The numbers of an array, such as `1-100`.

use std::collections::HashSet;
use std::{ops::RangeInclusive, str::FromStr};

use creel_model::{Refusal, Result, bounds, refuse};
use roaring::RoaringBitmap;

/// Ranges with their strides: `1-100`, `0-90:10`, `008-010` or `1,5,9`.
#[derive(Clone, Debug)]
pub struct NumberRanges(Vec<NumberRange>);

#[derive(Clone, Debug)]
struct NumberRange {
    range: RangeInclusive<u64>,
    stride: usize,
    /// Each number is padded with zeros to this many digits.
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

impl FromStr for NumberRanges {
    type Err = Refusal;

    fn from_str(text: &str) -> Result<Self> {
        let Some(ranges) = text.split(',').map(NumberRange::parse).collect::<Option<Vec<_>>>()
        else {
            refuse!(Invalid, "{text:?} is not a rising range or a list: 1-100, 0-90:10 or 1,5,9");
        };
        let numbers = Self(ranges);
        check_count(numbers.count()).map(|()| numbers)
    }
}

pub fn check_count(tasks: u128) -> Result<()> {
    if tasks > bounds::TASKS_PER_JOB.into() {
        refuse!(Limit, "a job may have at most {} tasks\nhelp: split it up", bounds::TASKS_PER_JOB);
    }
    Ok(())
}

impl NumberRanges {
    /// How many numbers the ranges have, with repeats.
    pub(crate) fn count(&self) -> u128 {
        let count = |NumberRange { range, stride, .. }: &NumberRange| {
            u128::from((range.end() - range.start()) / *stride as u64) + 1
        };
        self.0.iter().map(count).sum()
    }

    /// Yields each number with its text. A number that is in several ranges comes only once.
    pub(crate) fn iter(&self) -> impl Iterator<Item = (u64, String)> + use<> {
        let is_rising = self.0.is_sorted_by(|a, b| a.range.end() < b.range.start());
        let mut seen = RoaringBitmap::new();
        // Larger numbers may lie so far apart that each would cost a bitmap of its own.
        let mut seen_large = HashSet::new();
        let mut is_new = move |number: u64| match u32::try_from(number) {
            Ok(small) => seen.insert(small),
            Err(_) => seen_large.insert(number),
        };
        let numbers =
            self.0.clone().into_iter().flat_map(|NumberRange { range, stride, width }| {
                range.step_by(stride).map(move |number| (number, width))
            });
        numbers
            .filter(move |(number, _)| is_rising || is_new(*number))
            .map(|(number, width)| (number, format!("{number:0width$}")))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn texts(numbers: &str) -> Vec<String> {
        numbers.parse::<NumberRanges>().unwrap().iter().map(|(_, text)| text).collect()
    }

    #[test]
    fn ranges_strides_and_lists_combine() {
        assert_eq!(texts("0-25:10, 7,1-2"), ["0", "10", "20", "7", "1", "2"]);
        assert_eq!(texts("09-10,3,9-11"), ["09", "10", "3", "11"]);
        assert_eq!(texts("4294967296,0,4294967296"), ["4294967296", "0"]);
        for bad in ["", "5-1", "1-9:0", "a", "1,", "0-18446744073709551615"] {
            assert!(bad.parse::<NumberRanges>().is_err(), "{bad}");
        }
    }
}
