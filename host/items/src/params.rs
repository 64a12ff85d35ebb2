//! A parameter and its values, as in `seed=1..100` or `alpha=0.1,0.5`.

use std::str::FromStr;

use creel_model::{Refusal, Result, refusal, refuse};

use crate::names::is_name;
use crate::numbers::check_count;

#[derive(Clone, Debug)]
pub struct Param {
    pub name: String,
    /// The text that it was read from.
    pub typed: String,
    /// Each run of values, with how many values come before it.
    runs: Vec<(u64, Values)>,
    count: u64,
}

#[derive(Clone, Debug)]
enum Values {
    One(String),
    /// Each number is padded with zeros to `width` characters.
    Range {
        first: i64,
        stride: i128,
        width: usize,
    },
}

/// Writes a value so that a [`Param`] or a table takes it as it is.
pub fn quote(value: &str) -> String {
    format!("\"{}\"", value.replace('"', "\"\""))
}

impl FromStr for Param {
    type Err = Refusal;

    fn from_str(typed: &str) -> Result<Self> {
        let Some((name, mut rest)) = typed.split_once('=').filter(|(name, _)| is_name(name)) else {
            refuse!(Invalid, "{typed:?} is not NAME=VALUES, as in alpha=0.1,0.5 or seed=1..100");
        };
        let name = name.trim().to_owned();
        let (mut runs, mut count) = (Vec::new(), 0);
        loop {
            let (values, more, after) = take_values(rest.trim_start())
                .map_err(|why| refusal!(Invalid, "the parameter {name} has {why}"))?;
            runs.push((count as u64, values));
            count += more;
            check_count(count)?;
            match after.strip_prefix(',') {
                Some(after) => rest = after,
                None => return Ok(Self { name, typed: typed.into(), runs, count: count as u64 }),
            }
        }
    }
}

/// Reads the value or range that `text` starts with. Returns it, how many values it has, and the
/// text from the comma that follows.
fn take_values(text: &str) -> Result<(Values, u128, &str), String> {
    if let Some(mut rest) = text.strip_prefix('"') {
        let mut value = String::new();
        while let Some((part, after)) = rest.split_once('"') {
            value += part;
            match (after.strip_prefix('"'), after.trim_start()) {
                (Some(after), _) => (value, rest) = (value + "\"", after),
                (None, after) if after.is_empty() || after.starts_with(',') => {
                    return Ok((Values::One(value), 1, after));
                }
                _ => break,
            }
        }
        return Err("a quote that is not closed where its value ends".into());
    }
    let (word, after) = text.split_at(text.find(',').unwrap_or(text.len()));
    let word = word.trim();
    if word.is_empty() {
        return Err(
            "an empty value\nhelp: remove the comma, or write \"\" for an empty text".into()
        );
    }
    let (range, stride) = word.split_once(':').unwrap_or((word, "1"));
    let is_number = |text: &str| text.trim().parse::<f64>().is_ok();
    let Some((first, last)) = range.split_once("..").filter(|(first, _)| is_number(first)) else {
        return Ok((Values::One(word.into()), 1, after));
    };
    let (values, count) =
        parse_range([first.trim(), last.trim()], stride.trim()).ok_or_else(|| {
            format!(
                "{word}, which is not a range of whole numbers such as 1..100 or 0..90:10\n\
             help: list other numbers with commas, and put double quotes around a text"
            )
        })?;
    Ok((values, count, after))
}

fn parse_range(ends: [&str; 2], stride: &str) -> Option<(Values, u128)> {
    let (first, last) = (ends[0].parse::<i64>().ok()?, ends[1].parse::<i64>().ok()?);
    let stride = i128::from(stride.parse::<u64>().ok().filter(|stride| *stride > 0)?);
    let padded = ends.iter().filter(|end| end.trim_start_matches('-').starts_with('0'));
    let width = padded.map(|end| end.len()).max().unwrap_or(0);
    let count = u128::from(first.abs_diff(last)) / stride.unsigned_abs() + 1;
    Some((
        Values::Range { first, stride: if last < first { -stride } else { stride }, width },
        count,
    ))
}

impl Param {
    pub(crate) fn count(&self) -> u64 {
        self.count
    }

    /// Returns the value that has `position` others before it.
    pub(crate) fn value(&self, position: u64) -> String {
        let run = self.runs.partition_point(|(before, _)| *before <= position) - 1;
        match &self.runs[run] {
            (_, Values::One(value)) => value.clone(),
            &(before, Values::Range { first, stride, width }) => {
                format!("{:0width$}", i128::from(first) + i128::from(position - before) * stride)
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn values(text: &str) -> Vec<String> {
        let param: Param = text.parse().unwrap();
        (0..param.count()).map(|position| param.value(position)).collect()
    }

    #[test]
    fn lists_and_ranges_combine() {
        assert_eq!(values("a=0.10, 0..25:10,08..10"), ["0.10", "0", "10", "20", "08", "09", "10"]);
        assert_eq!(values("a=1..-1,../x,a:b=c"), ["1", "0", "-1", "../x", "a:b=c"]);
        let odd = [" 1..2, \"x\"", ""];
        assert_eq!(values(&format!("a={}", odd.map(quote).join(" , "))), odd);
    }

    #[test]
    fn what_could_be_misread_is_refused() {
        for bad in
            ["a", "=1", "a=", "a=1,", "a=0.1..0.5", "a=1..", "a=1..5:0", "a=\"x", "a=0..10000000"]
        {
            assert!(bad.parse::<Param>().is_err(), "{bad}");
        }
    }
}
