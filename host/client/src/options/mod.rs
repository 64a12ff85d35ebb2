//! A job's options as text, and how they become a [`JobSpec`]. The command line and job files both
//! come through here. `table.rs` declares the options, and says how to add one.

mod definition;
mod mapreduce;
mod table;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use creel_model::{Result, refuse};

pub use self::definition::{OptionDefinition, ValueForm};
use self::definition::{OptionValue, Setter};
pub use self::table::OPTION_SECTIONS;
use crate::spec::{ItemSource, JobSpec, StepSpec};

impl OptionDefinition {
    pub fn all() -> impl Iterator<Item = &'static Self> {
        OPTION_SECTIONS.into_iter().flat_map(|(_, options)| options)
    }
}

/// The options that were given in one place: on a command line, at the top of a job file, or in
/// one of its steps.
#[derive(Clone, Debug, Default)]
pub struct OptionValues {
    pub program: Option<PathBuf>,
    pub args: Vec<String>,
    /// Items that a job file lists itself.
    pub items: Option<ItemSource>,
    /// Whether these describe a MapReduce even if none of its own options is among them.
    pub is_mapreduce: bool,
    words_by_key: BTreeMap<&'static str, Vec<String>>,
}

impl OptionValues {
    /// Sets the option with this key. With no words, the option counts as not given.
    pub fn set(&mut self, key: &'static str, words: Vec<String>) {
        debug_assert!(OptionDefinition::all().any(|option| option.key == key), "no option {key}");
        self.words_by_key.insert(key, words);
    }

    pub fn get(&self, key: &str) -> &[String] {
        self.words_by_key.get(key).map_or(&[], Vec::as_slice)
    }

    pub fn take(&mut self, key: &str) -> Vec<String> {
        self.words_by_key.remove(key).unwrap_or_default()
    }

    /// Makes a job of one step, whose paths start in the current folder.
    pub fn to_spec(&self) -> Result<JobSpec> {
        self.to_spec_in(Path::new(""))
    }

    pub fn to_spec_in(&self, base: &Path) -> Result<JobSpec> {
        let mut step = StepSpec::default();
        self.apply_to_step(&mut step, base)?;
        let mut job = JobSpec { base: base.into(), steps: vec![step], ..JobSpec::default() };
        self.apply_to_job(&mut job)?;
        Ok(job)
    }

    /// Applies the options that belong to a step, on top of what `step` has already.
    pub(crate) fn apply_to_step(&self, step: &mut StepSpec, base: &Path) -> Result<()> {
        if self.given().filter(|(option, _)| option.lists_items).count() + self.items.iter().len()
            > 1
        {
            refuse!(
                Invalid,
                "only one of `array`, `each-line`, `each-file`, `each-row` and `items` may be given\n\
                 help: to cross it with more values, use `param`"
            );
        }
        if self.items.is_some() {
            step.items.clone_from(&self.items);
        }
        // What the command line adds to a workflow is for all of its steps, and so is not data.
        let is_for_mapreduce = self.is_mapreduce
            || self.first_mapreduce_key().is_some()
            || (step.mapreduce.is_some() && step.name.is_empty());
        if is_for_mapreduce && (self.program.is_some() || !self.args.is_empty()) {
            refuse!(
                Invalid,
                "a MapReduce has no `program` or `args`\nhelp: use `mapper` and `mapper-arg`"
            );
        }
        if is_for_mapreduce {
            step.mapreduce.get_or_insert_default();
        }
        // A new program does not inherit the arguments that were meant for another.
        if self.program.is_some() || !self.args.is_empty() {
            step.args.clone_from(&self.args);
        }
        if self.program.is_some() {
            step.program.clone_from(&self.program);
        }
        self.given().try_for_each(|(option, words)| match option.setter {
            Setter::Step(set) => set(step, OptionValue { words, base, is_for_mapreduce }),
            Setter::Job(_) => Ok(()),
        })
    }

    /// Applies the options that belong to the whole application, on top of what `job` has already.
    pub(crate) fn apply_to_job(&self, job: &mut JobSpec) -> Result<()> {
        let base = &job.base.clone();
        self.given().try_for_each(|(option, words)| match option.setter {
            Setter::Job(set) => set(job, OptionValue { words, base, is_for_mapreduce: false }),
            Setter::Step(_) => Ok(()),
        })
    }

    /// The key of the first option given that names a local file.
    pub(crate) fn first_local_key(&self) -> Option<&'static str> {
        let is_local = |(option, words): &(&OptionDefinition, &[String])| {
            let is_list_on_stdin = option.lists_items && *words == ["-"];
            option.names_local_files && !is_list_on_stdin
        };
        self.given().find(is_local).map(|(option, _)| option.key)
    }

    /// The key of the first option given that belongs to the whole application.
    pub(crate) fn first_job_key(&self) -> Option<&'static str> {
        let mut options = self.given().map(|(option, _)| option);
        options.find(|option| matches!(option.setter, Setter::Job(_))).map(|option| option.key)
    }

    pub(crate) fn first_mapreduce_key(&self) -> Option<&'static str> {
        self.given().find(|(option, _)| option.is_for_mapreduce).map(|(option, _)| option.key)
    }

    fn given(&self) -> impl Iterator<Item = (&'static OptionDefinition, &[String])> {
        let options = OptionDefinition::all().map(|option| (option, self.get(option.key)));
        options.filter(|(_, words)| !words.is_empty())
    }
}
