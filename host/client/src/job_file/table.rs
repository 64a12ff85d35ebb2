//! Reads one TOML table of a job file: its top, or one of its steps.
//!
//! Each key and value is checked while it is being deserialized, since only then can the TOML
//! parser say on which line a mistake is.

use std::{collections::BTreeMap, fmt, sync::LazyLock};

use serde::de::{DeserializeSeed, Error, MapAccess, Visitor};
use serde::{Deserialize, Deserializer};
use toml::{Spanned, Value};

use crate::options::{OptionDefinition, OptionValues, ValueForm};
use crate::spec::ItemSource;

#[derive(Default)]
pub struct JobTable {
    pub options: OptionValues,
    pub steps: BTreeMap<Spanned<String>, JobTable>,
    /// The names of the steps that must succeed before this one.
    pub after: Vec<String>,
}

impl<'de> Deserialize<'de> for JobTable {
    fn deserialize<D: Deserializer<'de>>(table: D) -> Result<Self, D::Error> {
        table.deserialize_map(JobTableVisitor)
    }
}

struct JobTableVisitor;

impl<'de> Visitor<'de> for JobTableVisitor {
    type Value = JobTable;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a table")
    }

    fn visit_map<M: MapAccess<'de>>(self, mut entries: M) -> Result<JobTable, M::Error> {
        let mut table = JobTable::default();
        while let Some(key) = entries.next_key()? {
            match key {
                JobKey::Program => table.options.program = Some(entries.next_value()?),
                JobKey::Args => table.options.args = words(entries.next_value()?),
                JobKey::Items => table.options.items = Some(entries.next_value::<InlineItems>()?.0),
                JobKey::Steps => table.steps = entries.next_value()?,
                JobKey::After => table.after = words(entries.next_value()?),
                JobKey::Option(option) => {
                    table.options.set(option.key, entries.next_value_seed(WordsOf(option))?);
                }
            }
        }
        Ok(table)
    }
}

enum JobKey {
    Program,
    Args,
    Items,
    Steps,
    After,
    Option(&'static OptionDefinition),
}

static ALL_KEYS: LazyLock<Vec<&str>> = LazyLock::new(|| {
    let options = OptionDefinition::all().map(|option| option.key);
    ["program", "args", "items", "steps", "after"].into_iter().chain(options).collect()
});

impl<'de> Deserialize<'de> for JobKey {
    fn deserialize<D: Deserializer<'de>>(key: D) -> Result<Self, D::Error> {
        Ok(match String::deserialize(key)?.as_str() {
            "program" => Self::Program,
            "args" => Self::Args,
            "items" => Self::Items,
            "steps" => Self::Steps,
            "after" => Self::After,
            key => match OptionDefinition::all().find(|option| option.key == key) {
                Some(option) => Self::Option(option),
                None => return Err(Error::unknown_field(key, ALL_KEYS.as_slice())),
            },
        })
    }
}

/// Reads an option's value as the words that a command line would give it.
struct WordsOf(&'static OptionDefinition);

impl<'de> DeserializeSeed<'de> for WordsOf {
    type Value = Vec<String>;

    fn deserialize<D: Deserializer<'de>>(self, value: D) -> Result<Vec<String>, D::Error> {
        let Self(option) = self;
        let words = match option.form {
            ValueForm::Switch => vec![bool::deserialize(value)?.to_string()],
            ValueForm::Text => vec![String::deserialize(value)?],
            // A string keeps its quotes here, so the check refuses it.
            ValueForm::Integer => vec![Value::deserialize(value)?.to_string()],
            ValueForm::Amount => vec![words(Value::deserialize(value)?).join(",")],
            ValueForm::List => words(Value::deserialize(value)?),
            ValueForm::OptionalList => words(Value::deserialize(value)?),
            ValueForm::Params => match Value::deserialize(value)? {
                Value::Table(params) => params.into_iter().map(param).collect(),
                typed => words(typed),
            },
            ValueForm::CommaList => {
                let words = words(Value::deserialize(value)?);
                words.iter().flat_map(|word| word.split(',')).map(|it| it.trim().into()).collect()
            }
        };
        option.check(&words).map_err(Error::custom)?;
        Ok(words)
    }
}

/// Writes a parameter as a command line would. Each element of an array is one value, as it is.
fn param((name, values): (String, Value)) -> String {
    match values {
        Value::Array(_) => format!("{name}={}", quoted_row(&words(values))),
        _ => format!("{name}={}", words(values).join(",")),
    }
}

fn quoted_row<'a>(cells: impl IntoIterator<Item = &'a String>) -> String {
    Vec::from_iter(cells.into_iter().map(|cell| creel_items::quote(cell))).join(",")
}

/// The value of `items`: an array of texts, or of tables that all have the same keys.
struct InlineItems(ItemSource);

impl<'de> Deserialize<'de> for InlineItems {
    fn deserialize<D: Deserializer<'de>>(items: D) -> Result<Self, D::Error> {
        let items = Vec::<Value>::deserialize(items)?;
        let header = match items.first() {
            None => return Err(Error::custom("there are no items, so there is nothing to run")),
            Some(Value::Table(first)) => Vec::from_iter(first.keys().cloned()),
            Some(_) if items.iter().all(Value::is_str) => {
                return Ok(Self(ItemSource::Texts(words(Value::Array(items)))));
            }
            Some(_) => Vec::new(),
        };
        let mut text = quoted_row(&header);
        for (item, position) in items.iter().zip(1..) {
            let cell = |name| Some(item.get(name)?.as_str()?.to_owned());
            let cells = header.iter().map(cell).collect::<Option<Vec<_>>>();
            let is_like_first = item.as_table().is_some_and(|row| row.len() == header.len());
            let cells = cells.filter(|_| is_like_first).ok_or_else(|| {
                Error::custom(format!(
                    "item {position} does not fit: the items must all be texts or numbers, or all \
                     tables of those with the same keys"
                ))
            })?;
            text.extend(["\n", &quoted_row(&cells)]);
        }
        Ok(Self(ItemSource::Table(text)))
    }
}

/// An array gives a word for each element, and a table gives a `KEY=VALUE` word for each entry.
fn words(value: Value) -> Vec<String> {
    let word = |value| match value {
        Value::String(text) => text,
        other => other.to_string(),
    };
    match value {
        Value::Array(values) => values.into_iter().map(word).collect(),
        Value::Table(table) => {
            table.into_iter().map(|(key, value)| format!("{key}={}", word(value))).collect()
        }
        one => vec![word(one)],
    }
}
