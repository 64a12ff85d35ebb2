//! Reads the TOML files that people write, and points at their mistakes. It knows no schema.

use serde::de::DeserializeOwned;
use toml::Spanned;
use toml::de::{DeTable, DeValue};

use crate::{Refusal, Result, clip, refusal};

/// How much of a faulty line a message repeats.
const QUOTED_BYTES: usize = 120;

/// Reads `text` as a `T`. A refusal starts with the line's number and, for a key or a choice that
/// `T` does not know, names the nearest one that it does. `T` must deny unknown fields.
pub fn read_toml<T: DeserializeOwned>(text: &str) -> Result<T> {
    read_toml_verbatim(text, &[])
}

/// Like [`read_toml`], except that a number or a date under one of `keys` is read as the text that
/// was typed, so that `007` keeps its zeros.
pub fn read_toml_verbatim<T: DeserializeOwned>(text: &str, keys: &[&str]) -> Result<T> {
    let read = DeTable::parse(text).and_then(|mut root| {
        spell_out(root.get_mut(), text, keys);
        T::deserialize(toml::de::Deserializer::from(root))
    });
    read.map_err(|error| {
        let cause = suggest(error.message()).unwrap_or_else(|| in_plain_words(error.message()));
        refuse_at_offset(text, error.span().map(|span| span.start), &cause)
    })
}

fn spell_out<'a>(table: &mut DeTable<'a>, text: &'a str, keys: &[&str]) {
    fn spell<'a>(value: &mut Spanned<DeValue<'a>>, text: &'a str) {
        let span = value.span();
        match value.get_mut() {
            DeValue::Array(values) => values.iter_mut().for_each(|value| spell(value, text)),
            DeValue::Table(table) => table.iter_mut().for_each(|(_, value)| spell(value, text)),
            DeValue::String(_) => {}
            other => *other = DeValue::String(text[span].into()),
        }
    }
    for (key, value) in table.iter_mut() {
        if keys.contains(&&**key.get_ref()) {
            spell(value, text);
        } else if let DeValue::Table(named) = value.get_mut() {
            // These keys are names, such as those of steps, even if one is spelled like a key.
            for (_, value) in named.iter_mut() {
                if let DeValue::Table(inner) = value.get_mut() {
                    spell_out(inner, text, keys);
                }
            }
        }
    }
}

/// Rewords the names of Rust's types in serde's "invalid type: string, expected u32".
fn in_plain_words(message: &str) -> String {
    let Some((found, expected)) = message.rsplit_once(", expected ") else { return message.into() };
    let Some(found) =
        ["invalid type: ", "invalid value: "].iter().find_map(|it| found.strip_prefix(it))
    else {
        return message.into();
    };
    let expected = match expected {
        "u8" => "a whole number from 0 to 255",
        "u32" => "a whole number from 0 to 4294967295",
        "u64" | "usize" => "a whole number, 0 or more",
        "a nonzero u64" => "a whole number, 1 or more",
        "i32" => "a whole number from -2147483648 to 2147483647",
        "f64" => "a number",
        "a boolean" => "`true` or `false`",
        "a string" | "path string" => "text in quotes",
        "a sequence" => "a list in square brackets",
        _ if expected == "a map" || expected.starts_with("struct ") => "a table",
        _ => expected,
    };
    let found = match found.split_once(' ') {
        Some(("string", text)) => format!("the text {text}"),
        Some(("integer" | "boolean", value)) => value.into(),
        Some(("floating", value)) => value.trim_start_matches("point ").into(),
        _ => found.replace("sequence", "a list").replace("map", "a table"),
    };
    format!("this should be {expected}, but it is {found}")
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
    let mut known: Vec<_> = expected.split('`').skip(1).step_by(2).collect();
    // serde also lists the capitalised aliases of each choice, which are not worth suggesting.
    known.retain(|name| !name.contains(char::is_uppercase));
    let best = nearest(word, known.iter().copied())?;
    let (word, known) = (word.escape_debug(), known.join(", "));
    Some(format!("unknown {what} `{word}`\nhelp: did you mean `{best}`? The {what}s are {known}"))
}
