//! Reads one TOML table of a job file: its top, or one of its steps.
//!
//! Each key and value is checked while it is being deserialized, since only then can the TOML
//! parser say on which line a mistake is.

use std::{collections::BTreeMap, fmt, sync::LazyLock};

use serde::de::{DeserializeSeed, Error, MapAccess, Visitor};
use serde::{Deserialize, Deserializer};
use toml::{Spanned, Value};

use crate::options::{OptionDefinition, OptionValues, ValueForm};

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
    Steps,
    After,
    Option(&'static OptionDefinition),
}

static ALL_KEYS: LazyLock<Vec<&str>> = LazyLock::new(|| {
    let options = OptionDefinition::all().map(|option| option.key);
    ["program", "args", "steps", "after"].into_iter().chain(options).collect()
});

impl<'de> Deserialize<'de> for JobKey {
    fn deserialize<D: Deserializer<'de>>(key: D) -> Result<Self, D::Error> {
        Ok(match String::deserialize(key)?.as_str() {
            "program" => Self::Program,
            "args" => Self::Args,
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
            ValueForm::CommaList => {
                let words = words(Value::deserialize(value)?);
                words.iter().flat_map(|word| word.split(',')).map(|it| it.trim().into()).collect()
            }
        };
        option.check(&words).map_err(Error::custom)?;
        Ok(words)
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
