//! A job's options as flags. They are declared in the client's table of options, and not here.

use clap::{Arg, ArgAction, ArgMatches, Args, Command, FromArgMatches};
use creel_client::{OPTION_SECTIONS, OptionDefinition, OptionValues, ValueForm};

/// Says which of a job's options a command takes.
pub trait FlagSet {
    fn has(option: &OptionDefinition) -> bool;
}

/// A command gets a flag for each option in `S` by flattening this into its arguments.
pub struct JobFlags<S>(pub OptionValues, std::marker::PhantomData<S>);

fn flag(option: &'static OptionDefinition) -> Arg {
    let flag = Arg::new(option.key).long(option.key).help(option.help);
    let flag = if option.lists_items { flag.group("items") } else { flag };
    let check = move |word: &str| option.check(&[word.into()]).map(|()| word.to_owned());
    let with_value = |flag: Arg| flag.value_name(option.value_name).value_parser(check);
    let list = |flag| with_value(flag).action(ArgAction::Append);
    match option.form {
        ValueForm::Switch => flag.action(ArgAction::SetTrue),
        ValueForm::Text | ValueForm::Amount => with_value(flag),
        ValueForm::Integer => with_value(flag).allow_negative_numbers(true),
        ValueForm::List | ValueForm::Params => list(flag),
        ValueForm::CommaList => list(flag).value_delimiter(','),
        ValueForm::OptionalList => {
            list(flag).num_args(0..=1).require_equals(true).default_missing_value("true")
        }
    }
}

impl<S: FlagSet> Args for JobFlags<S> {
    fn augment_args(command: Command) -> Command {
        command.args(OPTION_SECTIONS.into_iter().flat_map(|(heading, options)| {
            let options = options.iter().filter(|option| S::has(option));
            options.map(move |option| flag(option).help_heading(heading))
        }))
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl<S: FlagSet> FromArgMatches for JobFlags<S> {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let mut flags = Self(OptionValues::default(), std::marker::PhantomData);
        flags.update_from_arg_matches(matches).map(|()| flags)
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        for &OptionDefinition { key, form, .. } in OptionDefinition::all().filter(|it| S::has(it)) {
            let words = match form {
                ValueForm::Switch => Vec::from_iter(matches.get_flag(key).then(|| "true".into())),
                _ => matches.get_many::<String>(key).into_iter().flatten().cloned().collect(),
            };
            self.0.set(key, words);
        }
        Ok(())
    }
}
