//! What is known about one option: its name, how its value is written, and what it sets.

use std::{fmt::Display, path::Path, str::FromStr};

use creel_model::{Result, refusal};

use crate::spec::{JobSpec, StepSpec};

/// How an option's value is written.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ValueForm {
    /// A flag with no value, or a boolean in a job file.
    Switch,
    Text,
    Integer,
    /// A quantity or a range, which a job file may write with or without quotes.
    Amount,
    /// A flag that may be repeated, or an array in a job file.
    List,
    /// A list in which commas separate values too.
    CommaList,
    /// A list whose flag may have no value, which a job file writes as `true`. That is then its word.
    OptionalList,
    /// A list of parameters, which a job file may write as a table.
    Params,
}

/// A function that puts an option's value into a specification.
#[derive(Clone, Copy)]
pub(super) enum Setter {
    Step(fn(&mut StepSpec, OptionValue) -> Result<()>),
    Job(fn(&mut JobSpec, OptionValue) -> Result<()>),
}

pub struct OptionDefinition {
    /// The option's key in a job file, which is also its flag without the dashes.
    pub key: &'static str,
    pub form: ValueForm,
    /// What help calls the value, such as `SIZE`.
    pub value_name: &'static str,
    pub help: &'static str,
    /// Whether it is one of the ways to list an array's items, which exclude each other.
    pub lists_items: bool,
    /// Whether it makes its step a MapReduce.
    pub is_for_mapreduce: bool,
    pub(super) names_local_files: bool,
    pub(super) setter: Setter,
}

impl OptionDefinition {
    /// Marks an option whose value is a path on the user's machine.
    pub(super) const fn naming_local_files(self) -> Self {
        Self { names_local_files: true, ..self }
    }

    pub(super) const fn listing_items(self) -> Self {
        Self { lists_items: true, ..self }
    }

    pub(super) const fn for_mapreduce(self) -> Self {
        Self { is_for_mapreduce: true, ..self }
    }

    /// Refuses a malformed value. A front end calls this while it can still say where the value
    /// was written.
    pub fn check(&self, words: &[String]) -> Result<()> {
        let value = OptionValue { words, base: Path::new(""), is_for_mapreduce: false };
        match self.setter {
            Setter::Step(set) => set(&mut StepSpec::default(), value),
            Setter::Job(set) => set(&mut JobSpec::default(), value),
        }
    }
}

/// Defines an option that each step of a workflow may set for itself.
pub(super) const fn step_option(
    key: &'static str,
    (form, value_name): (ValueForm, &'static str),
    help: &'static str,
    set: fn(&mut StepSpec, OptionValue) -> Result<()>,
) -> OptionDefinition {
    let setter = Setter::Step(set);
    OptionDefinition {
        key,
        form,
        value_name,
        help,
        lists_items: false,
        is_for_mapreduce: false,
        names_local_files: false,
        setter,
    }
}

/// Defines an option of the whole application.
pub(super) const fn job_option(
    key: &'static str,
    value: (ValueForm, &'static str),
    help: &'static str,
    set: fn(&mut JobSpec, OptionValue) -> Result<()>,
) -> OptionDefinition {
    OptionDefinition { setter: Setter::Job(set), ..step_option(key, value, help, |_, _| Ok(())) }
}

/// The words that were given for one option.
#[derive(Clone, Copy)]
pub(super) struct OptionValue<'a> {
    pub words: &'a [String],
    /// The folder in which the job's relative paths start.
    pub base: &'a Path,
    /// Whether it was given for a MapReduce, where `input` and `output` name the data and the result.
    pub is_for_mapreduce: bool,
}

impl OptionValue<'_> {
    /// Parses the value of an option that is not a list.
    pub fn one<T: FromStr<Err: Display>>(self) -> Result<T> {
        parse(self.words.last().map_or("", String::as_str))
    }

    /// Parses one integer. `range` puts the values that `T` can hold into words, for the refusal.
    pub fn integer<T: FromStr>(self, range: &str) -> Result<T> {
        parse_integer(&self.one::<String>()?, range)
    }

    /// Parses each value of a list.
    pub fn all<T: FromStr<Err: Display>>(self) -> Result<Vec<T>> {
        self.words.iter().map(|word| parse(word)).collect()
    }
}

fn parse<T: FromStr<Err: Display>>(word: &str) -> Result<T> {
    word.parse().map_err(|error| refusal!(Invalid, "{error}"))
}

pub(super) fn parse_integer<T: FromStr>(word: &str, range: &str) -> Result<T> {
    word.parse().map_err(|_| refusal!(Invalid, "{word} is not a whole number {range}"))
}
