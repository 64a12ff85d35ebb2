//! Reads the TOML files that people write, and points at their mistakes. It knows no schema.

use serde::de::DeserializeOwned;
use toml::de::{DeTable, DeValue};

use crate::{Refusal, Result, clip, refusal};

/// How much of a faulty line a message repeats.
const QUOTED_BYTES: usize = 120;

/// Reads `text` as a `T`. A refusal starts with the line's number and, for a key or a choice that
/// `T` does not know, names the nearest one that it does. `T` must deny unknown fields.
pub fn read_toml<T: DeserializeOwned>(text: &str) -> Result<T> {
    toml::from_str(text).map_err(|error| {
        let cause = suggest(error.message()).unwrap_or_else(|| error.message().to_owned());
        refuse_at_offset(text, error.span().map(|span| span.start), &cause)
    })
}

/// Refuses a value that [`read_toml`] accepted, at the line of the key that `path` leads to, or of
/// its nearest ancestor that `text` has. An array's entries are named by position, from `"0"`.
pub fn refuse_key(text: &str, path: &[&str], cause: &str) -> Refusal {
    let root = DeTable::parse(text).ok().map(|table| DeValue::Table(table.into_inner()));
    let (mut value, mut offset) = (root.as_ref(), None);
    for &key in path {
        let child = value.and_then(|value| value.get(key).or(value.get(key.parse().unwrap_or(0))));
        offset = child.map(|child| child.span().start).or(offset);
        value = child.map(|child| child.get_ref());
    }
    refuse_at_offset(text, offset, cause)
}

/// The one of `known` that is most like `word`.
pub fn nearest<'a>(word: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let word = word.to_lowercase();
    let likeness = |known| strsim::jaro_winkler(&word, known);
    known.into_iter().max_by(|a, b| likeness(a).total_cmp(&likeness(b)))
}

fn refuse_at_offset(text: &str, offset: Option<usize>, cause: &str) -> Refusal {
    let Some(before) = offset.and_then(|offset| text.get(..offset)) else {
        return refusal!(Invalid, "{cause}");
    };
    let index = before.matches('\n').count();
    let line = text.lines().nth(index).unwrap_or_default().trim_start_matches('\u{feff}').trim();
    let line = clip(line.replace(char::is_control, " "), QUOTED_BYTES);
    refusal!(Invalid, "line {} (`{line}`): {cause}", index + 1)
}

/// Rewords serde's "unknown field `x`, expected one of `a`, `b`".
fn suggest(message: &str) -> Option<String> {
    let (what, rest) = (message.strip_prefix("unknown field `").map(|rest| ("key", rest)))
        .or(message.strip_prefix("unknown variant `").map(|rest| ("value", rest)))?;
    let (word, expected) = rest.rsplit_once("`, expected ")?;
    let known: Vec<_> = expected.split('`').skip(1).step_by(2).collect();
    let best = nearest(word, known.iter().copied())?;
    let (word, known) = (word.escape_debug(), known.join(", "));
    Some(format!("unknown {what} `{word}`\nhelp: did you mean `{best}`? The {what}s are {known}"))
}
