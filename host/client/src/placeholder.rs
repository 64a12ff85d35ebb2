//! GNU parallel's replacement strings: `{}`, `{.}`, `{/}`, `{//}`, `{/.}`, `{#}` and `{1}`.

use std::{cell::Cell, fmt::Write};

use creel_model::{Delivery, JobOption, Result, bounds, refusal, refuse, units::Size};

/// What one task's placeholders stand for.
#[derive(Clone, Copy)]
pub struct PlaceholderValues<'a> {
    pub item: &'a str,
    /// The item's position in its array, from 1.
    pub position: u64,
    /// There are no columns unless the step has a column separator.
    pub columns: &'a [String],
}

impl PlaceholderValues<'_> {
    /// These values serve for a pattern that has no placeholder.
    pub const NONE: Self = Self { item: "", position: 0, columns: &[] };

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

#[derive(Clone, Debug)]
enum PatternPart {
    Text(String),
    Position,
    /// The item or one of its columns, cut down by a function.
    Item(Option<usize>, fn(&str) -> &str),
}

impl PatternPart {
    /// Returns the placeholder that `text` starts with, and its length.
    fn starting(text: &str, columns: bool) -> Option<(Self, usize)> {
        let inside = text.strip_prefix('{')?;
        let inside = &inside[..inside.find('}')?];
        let modifier = inside.trim_start_matches(|c: char| columns && c.is_ascii_digit());
        let column = match &inside[..inside.len() - modifier.len()] {
            "" => None,
            digits => Some(digits.parse().ok().filter(|number| *number > 0)?),
        };
        let part = match modifier {
            "" => Self::Item(column, |whole| whole),
            "." => Self::Item(column, without_extension),
            "/" => Self::Item(column, last_part),
            "/." => Self::Item(column, |path| without_extension(last_part(path))),
            "//" => Self::Item(column, folder),
            "#" if column.is_none() => Self::Position,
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
    Items,
    Columns,
}

impl Syntax {
    pub fn of(is_array: bool, delivery: &Delivery) -> Self {
        match delivery.colsep {
            _ if !is_array => Self::Plain,
            Some(_) => Self::Columns,
            None => Self::Items,
        }
    }
}

/// The most text that all of one task's patterns may come to, once they are filled in.
const TASK_BYTES: usize = bounds::PAGE_BYTES / 2;

/// Counts how much of [`TASK_BYTES`] one task has used.
#[derive(Default)]
pub struct TextBudget(Cell<usize>);

/// An argument, path or value, ready to be filled in for each task.
#[derive(Clone, Debug)]
pub struct Pattern(Vec<PatternPart>);

impl Pattern {
    pub fn new(mut text: &str, syntax: Syntax) -> Self {
        let starting = |text| PatternPart::starting(text, syntax == Syntax::Columns);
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

    pub fn fill(&self, values: PlaceholderValues) -> Result<String> {
        self.fill_within(values, &TextBudget::default())
    }

    pub fn fill_within(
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
        let syntax = if colsep.is_some() { Syntax::Columns } else { Syntax::Items };
        Pattern::new(text, syntax).fill(PlaceholderValues { item, position: 7, columns })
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
        assert!(!Pattern::new("{{}}", Syntax::Items).varies());
        assert!(!Pattern::new("{}", Syntax::Plain).varies());
    }

    #[test]
    fn columns_are_trimmed_and_a_missing_one_is_named() {
        assert_eq!(fill("{2/.}-{1}", "x | in/y.txt", Some("|")).unwrap(), "y-x");
        assert_eq!(fill("{2}", "a b\tc", Some(r"\t")).unwrap(), "c");
        assert!(fill("{3}", "a,b", Some(",")).unwrap_err().message.contains("no column 3"));
    }
}
