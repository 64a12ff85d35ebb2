//! GNU parallel's replacement strings (`{}`, `{.}`, `{/}`, `{//}`, `{/.}`, `{#}` and `{1}`), and
//! named ones such as `{seed}`.

use std::{cell::Cell, fmt::Write};

use creel_model::{Delivery, JobOption, Result, bounds, refusal, refuse, units::Size};

use crate::names::{NameUse, Names, is_name};

/// What one task's placeholders stand for.
#[derive(Clone, Copy)]
pub struct PlaceholderValues<'a> {
    pub item: &'a str,
    /// The item's position in its array, from 1.
    pub position: u64,
    /// There are no columns unless the step has a column separator.
    pub columns: &'a [String],
    pub names: &'a Names,
    /// The value for each of `names`.
    pub values: &'a [String],
}

impl PlaceholderValues<'_> {
    /// These values serve for a pattern that has no placeholder.
    pub const NONE: Self =
        Self { item: "", position: 0, columns: &[], names: Names::NONE, values: &[] };

    fn named(&self, used: &NameUse, cut: Cut) -> Result<&str> {
        let found = self.names.find(used).and_then(|(at, is_whole)| {
            self.values.get(at).map(|value| if is_whole { value } else { cut(value) })
        });
        found.ok_or_else(|| self.names.refuse_unknown(used, "there is no"))
    }

    fn column(&self, number: usize) -> Result<&str> {
        self.columns.get(number - 1).map(String::as_str).ok_or_else(|| {
            refusal!(
                Invalid,
                "item {}, {:?}, has no column {number}\nhelp: check that line, and {}",
                self.position,
                self.item,
                JobOption("colsep")
            )
        })
    }
}

/// What one task's placeholders stand for on each side. The two differ only if the item is a local
/// file that the task finds at another path, as `../a.txt` is found at `a.txt`.
#[derive(Clone, Copy)]
pub struct TaskValues<'a> {
    /// These fill in the paths on the user's machine.
    pub local: PlaceholderValues<'a>,
    /// These fill in whatever the task sees.
    pub task: PlaceholderValues<'a>,
}

impl TaskValues<'_> {
    pub const NONE: Self = Self { local: PlaceholderValues::NONE, task: PlaceholderValues::NONE };
}

/// Takes a part of a path.
type Cut = fn(&str) -> &str;

/// The endings that a placeholder may have. One that ends another comes after it.
const MODIFIERS: [(&str, Cut); 5] = [
    ("/.", |path| without_extension(last_part(path))),
    ("//", folder),
    (".", without_extension),
    ("/", last_part),
    ("", |whole| whole),
];

#[derive(Clone, Debug)]
enum PatternPart {
    Text(String),
    Position,
    /// The item or one of its columns.
    Item(Option<usize>, Cut),
    Named(NameUse, Cut),
}

impl PatternPart {
    /// Returns the placeholder that `text` starts with, and its length.
    fn starting(text: &str, syntax: Syntax) -> Option<(Self, usize)> {
        let Syntax::Array { columns, names } = syntax else { return None };
        let inside = text.strip_prefix('{')?;
        let inside =
            &inside[..inside.find(['{', '}']).filter(|at| inside[*at..].starts_with('}'))?];
        let strip = |&(ending, cut): &(&str, Cut)| Some((inside.strip_suffix(ending)?, cut));
        let (stem, cut) = MODIFIERS.iter().find_map(strip)?;
        let is_number = stem.bytes().all(|byte| byte.is_ascii_digit());
        let part = match stem {
            "" => Self::Item(None, cut),
            _ if inside == "#" => Self::Position,
            _ if columns && is_number => {
                Self::Item(Some(stem.parse().ok().filter(|number| *number > 0)?), cut)
            }
            _ if names && is_name(stem) => Self::Named(NameUse::new(inside, stem), cut),
            _ => return None,
        };
        Some((part, inside.len() + 2))
    }
}

fn last_part(path: &str) -> &str {
    path.rsplit_once('/').map_or(path, |(_, last)| last)
}

fn without_extension(path: &str) -> &str {
    path.rsplit_once('.').filter(|(_, after)| !after.contains('/')).map_or(path, |(stem, _)| stem)
}

fn folder(path: &str) -> &str {
    match path.rsplit_once('/') {
        Some(("", _)) => "/",
        Some((folder, _)) => folder,
        None => ".",
    }
}

/// Which placeholders a step's text may hold.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Syntax {
    /// Outside an array, braces are only text.
    Plain,
    Array {
        columns: bool,
        names: bool,
    },
}

impl Syntax {
    /// The syntax of a submitted step's streams.
    pub fn of(is_array: bool, delivery: &Delivery) -> Self {
        let (columns, names) = (delivery.colsep.is_some(), !delivery.names.is_empty());
        if is_array { Self::Array { columns, names } } else { Self::Plain }
    }
}

/// The most text that all of one task's patterns may come to, once they are filled in.
const TASK_BYTES: usize = bounds::PAGE_BYTES / 2;

/// Counts how much of [`TASK_BYTES`] one task has used.
#[derive(Default)]
pub(crate) struct TextBudget(Cell<usize>);

/// An argument, path or value, ready to be filled in for each task.
#[derive(Clone, Debug)]
pub struct Pattern(Vec<PatternPart>);

impl Pattern {
    pub fn new(mut text: &str, syntax: Syntax) -> Self {
        let starting = |text| PatternPart::starting(text, syntax);
        let mut parts = Vec::new();
        while let Some(brace) = text.find('{').filter(|_| syntax != Syntax::Plain) {
            parts.push(PatternPart::Text(text[..brace].into()));
            text = &text[brace..];
            let (part, length) = match starting(&text[1..]) {
                Some((_, inner)) if text[1 + inner..].starts_with('}') => {
                    (PatternPart::Text(text[1..=inner].into()), inner + 2)
                }
                _ => starting(text).unwrap_or((PatternPart::Text("{".into()), 1)),
            };
            parts.push(part);
            text = &text[length..];
        }
        parts.push(PatternPart::Text(text.into()));
        Self(parts)
    }

    /// Whether the pattern holds a placeholder, and so differs from task to task.
    pub fn varies(&self) -> bool {
        self.0.iter().any(|part| !matches!(part, PatternPart::Text(_)))
    }

    /// The text before the first placeholder.
    pub fn start(&self) -> &str {
        if let Some(PatternPart::Text(text)) = self.0.first() { text } else { "" }
    }

    /// Returns a pattern for paths that matches what this could be filled in as, for any item that
    /// matches `item`.
    pub fn as_glob(&self, item: &str) -> String {
        let glob = String::from_iter(self.0.iter().map(|part| match part {
            PatternPart::Text(text) => text,
            PatternPart::Item(None, cut) if item != "*" => cut(item),
            _ => "*",
        }));
        // Two wildcards in a row would stand for any number of folders.
        let part = |part: &str| if part == "**" { part.into() } else { part.replace("**", "*") };
        Vec::from_iter(glob.split('/').map(part)).join("/")
    }

    pub(crate) fn names(&self) -> impl Iterator<Item = &NameUse> {
        self.0.iter().filter_map(|part| match part {
            PatternPart::Named(used, _) => Some(used),
            _ => None,
        })
    }

    pub fn fill(&self, values: PlaceholderValues) -> Result<String> {
        self.fill_within(values, &TextBudget::default())
    }

    pub(crate) fn fill_within(
        &self,
        values: PlaceholderValues,
        TextBudget(used): &TextBudget,
    ) -> Result<String> {
        let mut filled = String::new();
        for part in &self.0 {
            match part {
                PatternPart::Text(text) => filled += text,
                PatternPart::Position => _ = write!(filled, "{}", values.position),
                PatternPart::Item(None, cut) => filled += cut(values.item),
                PatternPart::Item(Some(number), cut) => filled += cut(values.column(*number)?),
                PatternPart::Named(used, cut) => filled += values.named(used, *cut)?,
            }
            if used.get() + filled.len() > TASK_BYTES {
                refuse!(
                    Limit,
                    "a task's arguments, variables and paths come to more than {}\n\
                     help: give it long text in a file, with {}",
                    Size(TASK_BYTES as u64),
                    JobOption("input")
                );
            }
        }
        used.set(used.get() + filled.len());
        Ok(filled)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::columns::ColumnSplitter;

    fn fill(text: &str, item: &str, colsep: Option<&str>) -> Result<String> {
        let columns =
            &colsep.map_or(Vec::new(), |text| ColumnSplitter::new(text).unwrap().split(item));
        let syntax = Syntax::Array { columns: colsep.is_some(), names: false };
        let values = PlaceholderValues { item, position: 7, columns, ..PlaceholderValues::NONE };
        Pattern::new(text, syntax).fill(values)
    }

    #[test]
    fn names_take_modifiers_and_ignore_case_spacing_and_the_encoding_of_accents() {
        let names = &Names::new(["File", "No.", "Dure\u{301}e  (s)"].map(String::from).into());
        let values = &["in/a.txt", "1.5", "9"].map(String::from);
        let fill = |text| {
            let values = PlaceholderValues { names, values, ..PlaceholderValues::NONE };
            Pattern::new(text, Syntax::Array { columns: false, names: true }).fill(values)
        };
        assert_eq!(fill("{file/.} {no.} { durée (S) } {{file}}").unwrap(), "a 1.5 9 {file}");
        assert_eq!(
            fill(r#"{"k":{file/}} {a,b} {print $1}"#).unwrap(),
            r#"{"k":a.txt} {a,b} {print $1}"#
        );
        assert!(fill("{fiel}").unwrap_err().message.contains("did you mean {file}?"));
    }

    #[test]
    fn placeholders_cut_paths_as_gnu_parallel_does() {
        let all = "{} {.} {/} {/.} {//} {#}";
        assert_eq!(fill(all, "a/b.c.gz", None).unwrap(), "a/b.c.gz a/b.c b.c.gz b.c a 7");
        assert_eq!(fill(all, "v1.2/é", None).unwrap(), "v1.2/é v1.2/é é é v1.2 7");
    }

    #[test]
    fn other_braces_and_those_in_an_item_are_text() {
        let text = r#"{{}} {{/}} a{2} {"k":{}} {"#;
        assert_eq!(fill(text, "{#}", None).unwrap(), r#"{} {/} a{2} {"k":{#}} {"#);
        assert!(!Pattern::new("{{}}", Syntax::Array { columns: false, names: false }).varies());
        assert!(!Pattern::new("{}", Syntax::Plain).varies());
    }

    #[test]
    fn columns_are_trimmed_and_a_missing_one_is_named() {
        assert_eq!(fill("{2/.}-{1}", "x | in/y.txt", Some("|")).unwrap(), "y-x");
        assert_eq!(fill("{2}", "a b\tc", Some(r"\t")).unwrap(), "c");
        assert!(fill("{3}", "a,b", Some(",")).unwrap_err().message.contains("no column 3"));
    }
}
