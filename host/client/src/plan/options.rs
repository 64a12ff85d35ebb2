//! The options of `creel run`, which are also the keys of a job file.

use std::{collections::BTreeMap, fmt::Display, path::PathBuf, str::FromStr};

use creel_model::units::{Fuel, Size, Span, Vcores};
use creel_model::{Grantee, Label, QueueName, Refusal, Result, Visibility, refusal};
use serde::de::{Error, IntoDeserializer};
use serde::{Deserialize, Deserializer};
use toml::{Spanned, Value};

use super::items::Numbers;

const LIMITS: &str = "Limits for each task";
const FILES: &str = "Files and environment";
const ARRAYS: &str = "Arrays";
const APPLICATION: &str = "The application";

/// What is left unset is inherited, and in the end has a default.
#[derive(Clone, Debug, Default, clap::Args, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
#[command(about = None, long_about = None)]
pub struct Options {
    #[arg(skip)]
    pub program: Option<PathBuf>,
    #[arg(skip)]
    #[serde(deserialize_with = "list")]
    pub args: Vec<String>,
    #[arg(skip)]
    pub(super) steps: BTreeMap<Spanned<String>, Options>,
    #[arg(skip)]
    #[serde(deserialize_with = "list")]
    pub(super) after: Vec<String>,

    /// Vcores, in steps of 0.001 [default: 1]
    #[arg(long, value_name = "VCORES", help_heading = LIMITS)]
    pub cpu: Option<Vcores>,
    /// Memories, tables and heap together [default: 512MiB]
    #[arg(long, value_name = "SIZE", help_heading = LIMITS)]
    pub memory: Option<Size>,
    /// What it may write: files, standard output and standard error [default: 1GiB]
    #[arg(long, value_name = "SIZE", help_heading = LIMITS)]
    pub disk: Option<Size>,
    /// An instruction budget, such as 5G
    #[arg(long, value_name = "AMOUNT", help_heading = LIMITS)]
    pub fuel: Option<Fuel>,
    /// Wall time, such as 10m
    #[arg(long, value_name = "DURATION", help_heading = LIMITS)]
    pub timeout: Option<Span>,
    /// Reruns after the program fails [default: 0]
    #[arg(long, value_name = "N", help_heading = LIMITS)]
    pub retries: Option<u32>,
    /// Exit codes that count as success [default: 0]
    #[arg(long, value_name = "CODES", value_delimiter = ',', help_heading = LIMITS)]
    #[serde(deserialize_with = "comma_list")]
    pub ok_exit: Vec<u8>,
    /// An address that it may connect to, if its queue allows it
    #[arg(long, value_name = "HOST:PORT", help_heading = LIMITS)]
    #[serde(deserialize_with = "list")]
    pub allow_net: Vec<String>,

    /// A file or folder for the task, at DEST if given
    #[arg(long, value_name = "SRC[:DEST]", help_heading = FILES)]
    #[serde(deserialize_with = "list")]
    pub input: Vec<String>,
    /// A file or folder that the task writes, brought back to the same relative path; with a
    /// final `/`, the folder is made for it
    #[arg(long, value_name = "PATH", help_heading = FILES)]
    #[serde(deserialize_with = "list")]
    pub output: Vec<String>,
    /// Read standard input from this file
    #[arg(long, value_name = "FILE", help_heading = FILES)]
    pub stdin: Option<String>,
    /// Write standard output to this file
    #[arg(long, value_name = "PATH", help_heading = FILES)]
    pub stdout: Option<String>,
    /// Write standard error to this file
    #[arg(long, value_name = "PATH", help_heading = FILES)]
    pub stderr: Option<String>,
    /// Set a variable; none is inherited
    #[arg(long, value_name = "KEY=VALUE", help_heading = FILES)]
    #[serde(deserialize_with = "list")]
    pub env: Vec<Variable>,
    /// Who may share the nodes' cached copies: public, private or application [default: private]
    #[arg(long, value_name = "WHO", value_parser = visibility, help_heading = FILES)]
    pub visibility: Option<Visibility>,

    /// One task for each number: 1-100, 0-90:10 or 1,5,9
    #[arg(long, value_name = "NUMBERS", group = "items", help_heading = ARRAYS)]
    #[serde(deserialize_with = "numbers")]
    pub array: Option<Numbers>,
    /// One task for each line that is not blank; `-` is standard input
    #[arg(long, value_name = "FILE", group = "items", help_heading = ARRAYS)]
    pub each_line: Option<String>,
    /// One task for each matching file, which is also its input
    #[arg(long, value_name = "GLOB", group = "items", help_heading = ARRAYS)]
    pub each_file: Option<String>,
    /// Split each item into the columns {1}, {2} and so on: as a CSV row if this is one character,
    /// else by it as a regular expression
    #[arg(long, value_name = "SEPARATOR", help_heading = ARRAYS)]
    pub colsep: Option<String>,
    /// Put the item before each line of output
    #[arg(long, help_heading = ARRAYS)]
    pub tag: bool,
    /// Stop once this many tasks have failed
    #[arg(long, value_name = "N", help_heading = ARRAYS)]
    pub max_fails: Option<u64>,
    /// Run at most this many tasks at a time
    #[arg(long, value_name = "N", help_heading = ARRAYS)]
    pub max_running: Option<std::num::NonZeroU64>,

    /// What `creel ls` calls it [default: the program's file name]
    #[arg(long, help_heading = APPLICATION)]
    pub name: Option<String>,
    /// The queue to run in [default: the cluster's choice]
    #[arg(long, help_heading = APPLICATION)]
    pub queue: Option<QueueName>,
    /// Higher goes first within a queue [default: 0]
    #[arg(long, value_name = "N", allow_negative_numbers = true, help_heading = APPLICATION)]
    pub priority: Option<i32>,
    /// Run only on nodes with this label
    #[arg(long, value_name = "LABEL", value_delimiter = ',', help_heading = APPLICATION)]
    #[serde(deserialize_with = "comma_list")]
    pub require: Vec<Label>,
    /// Who else may see it and read its results: USER, @GROUP or *
    #[arg(long, value_name = "WHO", value_delimiter = ',', help_heading = APPLICATION)]
    #[serde(deserialize_with = "comma_list")]
    pub view: Vec<Grantee>,
    /// Who else may kill or change it: USER, @GROUP or *
    #[arg(long, value_name = "WHO", value_delimiter = ',', help_heading = APPLICATION)]
    #[serde(deserialize_with = "comma_list")]
    pub modify: Vec<Grantee>,
    /// Kill it this long after it is submitted
    #[arg(long, value_name = "DURATION", help_heading = APPLICATION)]
    pub lifetime: Option<Span>,
    /// Fail it if it has not started after this long
    #[arg(long, value_name = "DURATION", help_heading = APPLICATION)]
    pub queue_timeout: Option<Span>,
    /// Memory for its master [default: 128MiB]
    #[arg(long, value_name = "SIZE", help_heading = APPLICATION)]
    pub master_memory: Option<Size>,
}

impl Options {
    /// Fills in what is unset from `defaults`. Lists of files, variables and people add up.
    pub(super) fn over(mut self, defaults: &Self) -> Self {
        macro_rules! inherit {
            ($($field:ident)+) => { $(self.$field = self.$field.or(defaults.$field.clone());)+ };
        }
        macro_rules! add {
            ($($field:ident)+) => { $(self.$field.splice(..0, defaults.$field.clone());)+ };
        }
        if self.item_sources() == 0 {
            inherit!(array each_line each_file);
        }
        if self.args.is_empty() && self.program.is_none() {
            add!(args);
        }
        if self.ok_exit.is_empty() {
            add!(ok_exit);
        }
        inherit!(program cpu memory disk fuel timeout retries stdin stdout stderr visibility);
        inherit!(colsep max_fails max_running);
        inherit!(name queue priority lifetime queue_timeout master_memory);
        add!(allow_net input output env require view modify);
        self.tag |= defaults.tag;
        self
    }

    /// How many of the three ways to make an array are given.
    pub(super) fn item_sources(&self) -> usize {
        let given = [self.array.is_some(), self.each_line.is_some(), self.each_file.is_some()];
        given.into_iter().filter(|given| *given).count()
    }

    /// The first key given that names local files.
    pub(super) fn local_key(&self) -> Option<&'static str> {
        first_given([
            ("input", !self.input.is_empty()),
            ("output", !self.output.is_empty()),
            ("stdin", self.stdin.is_some()),
            ("stdout", self.stdout.is_some()),
            ("stderr", self.stderr.is_some()),
            ("each-line", self.each_line.as_ref().is_some_and(|file| file != "-")),
            ("each-file", self.each_file.is_some()),
        ])
    }

    /// The first key given that is about a whole application, not one step.
    pub(super) fn application_key(&self) -> Option<&'static str> {
        first_given([
            ("steps", !self.steps.is_empty()),
            ("name", self.name.is_some()),
            ("queue", self.queue.is_some()),
            ("priority", self.priority.is_some()),
            ("require", !self.require.is_empty()),
            ("view", !self.view.is_empty()),
            ("modify", !self.modify.is_empty()),
            ("lifetime", self.lifetime.is_some()),
            ("queue-timeout", self.queue_timeout.is_some()),
            ("master-memory", self.master_memory.is_some()),
        ])
    }
}

fn first_given<const N: usize>(keys: [(&'static str, bool); N]) -> Option<&'static str> {
    keys.into_iter().find_map(|(key, given)| given.then_some(key))
}

/// `KEY=VALUE`.
#[derive(Clone, Debug)]
pub struct Variable(pub String, pub String);

impl FromStr for Variable {
    type Err = Refusal;

    fn from_str(text: &str) -> Result<Self> {
        let pair = text.split_once('=').filter(|(key, _)| !key.is_empty());
        pair.map(|(key, value)| Self(key.into(), value.into())).ok_or_else(|| {
            refusal!(Invalid, "{text:?} is not KEY=VALUE; a task inherits no variable")
        })
    }
}

fn visibility(text: &str) -> Result<Visibility, serde::de::value::Error> {
    Visibility::deserialize(text.to_lowercase().into_deserializer())
}

/// A TOML value as the words that would follow a repeated option.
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

fn list<'de, D: Deserializer<'de>, T: FromStr<Err: Display>>(value: D) -> Result<Vec<T>, D::Error> {
    let words = words(Value::deserialize(value)?);
    words.iter().map(|word| word.parse().map_err(Error::custom)).collect()
}

fn comma_list<'de, D, T>(value: D) -> Result<Vec<T>, D::Error>
where
    D: Deserializer<'de>,
    T: FromStr<Err: Display>,
{
    let words = words(Value::deserialize(value)?);
    let parts = words.iter().flat_map(|word| word.split(','));
    parts.map(|part| part.trim().parse().map_err(Error::custom)).collect()
}

fn numbers<'de, D: Deserializer<'de>>(value: D) -> Result<Option<Numbers>, D::Error> {
    words(Value::deserialize(value)?).join(",").parse().map(Some).map_err(Error::custom)
}
