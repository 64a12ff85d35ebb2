//! The items of an array, one at a time: numbers, lines or files.

use std::io::{BufRead, BufReader, Read};
use std::{fs, ops::RangeInclusive, path::Path, str::FromStr};

use creel_model::units::{KIB, Size};
use creel_model::{Doing, Refusal, Result, bounds, refusal, refuse};

use super::{Options, stage::utf8};

/// The longest line that `--each-line` takes.
const ITEM_BYTES: u64 = 128 * KIB;

pub struct Item {
    /// Its number for `--array`, else its position from 1.
    pub index: u64,
    pub text: String,
}

pub type Items<'a> = Box<dyn Iterator<Item = Result<Item>> + 'a>;

/// Ranges with their strides: `1-100`, `0-90:10` or `1,5,9`.
#[derive(Clone, Debug)]
pub struct Numbers(Vec<(RangeInclusive<u64>, usize)>);

impl FromStr for Numbers {
    type Err = Refusal;

    fn from_str(text: &str) -> Result<Self> {
        let range = |part: &str| {
            let (range, stride) = part.split_once(':').unwrap_or((part, "1"));
            let (first, last) = range.split_once('-').unwrap_or((range, range));
            let range = first.trim().parse::<u64>().ok()?..=last.trim().parse().ok()?;
            let stride = stride.trim().parse::<usize>().ok()?;
            (stride > 0 && !range.is_empty()).then_some((range, stride))
        };
        let Some(ranges) = text.split(',').map(range).collect::<Option<Vec<_>>>() else {
            refuse!(Invalid, "{text:?} is not a rising range or a list: 1-100, 0-90:10 or 1,5,9");
        };
        let counts = ranges
            .iter()
            .map(|(range, stride)| u128::from((range.end() - range.start()) / *stride as u64) + 1);
        if counts.sum::<u128>() > bounds::TASKS_PER_JOB.into() {
            refuse!(Limit, "a job may have at most {} tasks", bounds::TASKS_PER_JOB);
        }
        Ok(Self(ranges))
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
    Ok(Some(if let Some(Numbers(ranges)) = &options.array {
        let numbers = ranges.iter().flat_map(|(range, stride)| range.clone().step_by(*stride));
        Box::new(numbers.map(|index| Ok(Item { index, text: index.to_string() })))
    } else if let Some(file) = &options.each_line {
        let (source, name): (Box<dyn Read>, _) = match file.as_str() {
            "-" => (Box::new(stdin), "standard input"),
            _ => {
                (Box::new(fs::File::open(base.join(file)).doing(|| format!("read {file}"))?), file)
            }
        };
        let mut lines = Lines { source: BufReader::new(source), name, number: 0 }.peekable();
        if lines.peek().is_none() {
            refuse!(Invalid, "{name} has no lines, so there is nothing to run");
        }
        numbered(lines)
    } else if let Some(pattern) = &options.each_file {
        numbered(files(pattern, base)?.into_iter().map(Ok))
    } else {
        return Ok(None);
    }))
}

fn numbered<'a>(texts: impl Iterator<Item = Result<String>> + 'a) -> Items<'a> {
    Box::new(texts.zip(1..).map(|(text, index)| Ok(Item { index, text: text? })))
}

/// The lines that are not blank.
struct Lines<'a> {
    source: BufReader<Box<dyn Read + 'a>>,
    name: &'a str,
    number: u64,
}

impl Lines<'_> {
    fn read(&mut self) -> Result<Option<String>> {
        self.number += 1;
        let Self { name, number, .. } = *self;
        let mut line = Vec::new();
        let read = (&mut self.source).take(ITEM_BYTES + 1).read_until(b'\n', &mut line);
        if read.doing(|| format!("read {name}"))? as u64 > ITEM_BYTES {
            refuse!(Limit, "line {number} of {name} is longer than {}", Size(ITEM_BYTES));
        }
        let Some(line) = str::from_utf8(&line).ok().filter(|line| !line.contains('\0')) else {
            refuse!(Invalid, "line {number} of {name} is not UTF-8 text\nhelp: save it as UTF-8");
        };
        let item = line.trim_start_matches('\u{feff}').trim_end_matches(['\r', '\n']);
        if item.contains('\r') {
            refuse!(
                Invalid,
                "line {number} of {name} has a carriage return inside it\n\
                 help: save it with LF or CRLF line endings"
            );
        }
        Ok((!line.is_empty()).then(|| item.into()))
    }
}

impl Iterator for Lines<'_> {
    type Item = Result<String>;

    fn next(&mut self) -> Option<Result<String>> {
        std::iter::from_fn(|| self.read().transpose())
            .find(|line| !line.as_ref().is_ok_and(|line| line.trim().is_empty()))
    }
}

/// The files that match, sorted. As in a shell, `*` passes over hidden files.
pub fn files(pattern: &str, base: &Path) -> Result<Vec<String>> {
    let rooted = Path::new(&glob::Pattern::escape(utf8(base)?)).join(pattern);
    let rooted = utf8(&rooted)?;
    let bad =
        |error: glob::PatternError| refusal!(Invalid, "bad pattern {pattern:?}: {}", error.msg);
    // The crate's own option for hidden files panics on a name that is not UTF-8.
    let dotted = pattern.split('/').filter(|part| is_hidden(part)).map(glob::Pattern::new);
    let dotted = dotted.collect::<Result<Vec<_>, _>>().map_err(bad)?;
    let is_wanted = |part: &str| !is_hidden(part) || dotted.iter().any(|named| named.matches(part));
    let mut files = Vec::new();
    for path in glob::glob(rooted).map_err(bad)? {
        let path = path.doing(|| format!("look for {pattern}"))?;
        let relative = path.strip_prefix(base).ok().filter(|_| !pattern.starts_with('/'));
        let name = utf8(relative.unwrap_or(&path))?;
        if name.split('/').all(is_wanted) && !path.is_dir() {
            files.push(name.to_owned());
        }
    }
    if files.is_empty() {
        refuse!(
            Invalid,
            "no file matches {rooted}, so there is nothing to run\n\
             help: check the pattern, and quote it so that the shell leaves it alone"
        );
    }
    files.sort_unstable();
    Ok(files)
}

fn is_hidden(part: &str) -> bool {
    part.starts_with('.') && !matches!(part, "." | "..")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn texts(options: Options, mut stdin: &[u8]) -> Result<Vec<String>> {
        of(&options, Path::new(""), &mut stdin)?.unwrap().map(|item| Ok(item?.text)).collect()
    }

    #[test]
    fn ranges_strides_and_lists_combine() {
        let array = Some("0-25:10, 7,1-2".parse().unwrap());
        let items = texts(Options { array, ..Options::default() }, b"").unwrap();
        assert_eq!(items, ["0", "10", "20", "7", "1", "2"]);
        for bad in ["", "5-1", "1-9:0", "a", "1,", "0-18446744073709551615"] {
            assert!(bad.parse::<Numbers>().is_err(), "{bad}");
        }
    }

    #[test]
    fn a_hidden_folder_in_a_pattern_admits_no_other_hidden_name() {
        let base = tempfile::tempdir().unwrap();
        fs::create_dir_all(base.path().join(".logs/.git")).unwrap();
        for name in [".logs/a", ".logs/.a.swp", ".logs/.git/b"] {
            fs::write(base.path().join(name), "").unwrap();
        }
        assert_eq!(files(".logs/**/*", base.path()).unwrap(), [".logs/a"]);
        assert_eq!(files(".logs/.a*", base.path()).unwrap(), [".logs/.a.swp"]);
    }

    #[test]
    fn lines_survive_windows_and_bad_ones_are_named() {
        let lines =
            |bytes| texts(Options { each_line: Some("-".into()), ..Options::default() }, bytes);
        assert_eq!(lines(b"\xef\xbb\xbfa b\r\n\r\n \t\n c").unwrap(), ["a b", " c"]);
        assert!(lines(b"a\n\ncaf\xe9\n").unwrap_err().message.contains("line 3"));
        assert!(lines(b"a\rb\r").unwrap_err().message.contains("carriage return"));
        assert!(lines(b"\n\n").unwrap_err().message.contains("nothing to run"));
        assert!(lines(&[b'x'; 200_000]).unwrap_err().message.contains("longer than 128KiB"));
    }
}
