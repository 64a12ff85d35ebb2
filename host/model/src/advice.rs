//! Advice that fits the interface that a user came by.
//!
//! A message's `help:` line often names something to change or to do, and each front end has its
//! own name for that: a flag, a JSON key, an HTTP method. So the code that finds a problem writes a
//! [`JobOption`] or an [`Action`], which are displayed in neutral words, and a front end passes each
//! message that it shows through [`Interface::reword`]:
//!
//! | Written | Command line | REST |
//! | --- | --- | --- |
//! | raise the `memory` option | raise `--memory` | raise the `memory` key |
//!
//! The advice travels as text because messages pass through users' masters and are stored.

use std::fmt;

/// One of a job's options, by its key in a job file, such as `"master-memory"`.
#[derive(Clone, Copy)]
pub struct JobOption<'a>(pub &'a str);

const BEFORE_OPTION: &str = "the `";
const AFTER_OPTION: &str = "` option";

impl fmt::Display for JobOption<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{BEFORE_OPTION}{}{AFTER_OPTION}", self.0)
    }
}

/// Something that a user can do through any front end.
#[derive(Clone, Copy)]
pub enum Action {
    ListApps,
    ListQueues,
    ListNodes,
    ShowLogs,
    Kill,
    Remove,
}

impl Action {
    const ALL: [Self; 6] = [
        Self::ListApps,
        Self::ListQueues,
        Self::ListNodes,
        Self::ShowLogs,
        Self::Kill,
        Self::Remove,
    ];
}

impl fmt::Display for Action {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::ListApps => "the `ls` command",
            Self::ListQueues => "the `queues` command",
            Self::ListNodes => "the `nodes` command",
            Self::ShowLogs => "the `logs` command",
            Self::Kill => "the `kill` command",
            Self::Remove => "the `rm` command",
        })
    }
}

/// A front end's names for options and actions.
pub trait Interface {
    fn option(&self, key: &str) -> String;
    fn action(&self, action: Action) -> &'static str;

    /// Puts the `help:` lines of a message into this front end's words. Other lines may hold users'
    /// own text, and stay as they are.
    fn reword(&self, message: &str) -> String {
        let reword_line = |line: &str| {
            if !line.starts_with("help:") {
                return line.to_owned();
            }
            let mut pieces = line.split(BEFORE_OPTION);
            let mut line = pieces.next().unwrap_or_default().to_owned();
            for piece in pieces {
                line += &match piece.split_once(AFTER_OPTION).filter(|(key, _)| !key.contains('`'))
                {
                    Some((key, rest)) => self.option(key) + rest,
                    None => format!("{BEFORE_OPTION}{piece}"),
                };
            }
            let replace = |line: String, action: Action| {
                line.replace(&action.to_string(), self.action(action))
            };
            Action::ALL.into_iter().fold(line, replace)
        };
        message.split_inclusive('\n').map(reword_line).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    struct Flags;

    impl Interface for Flags {
        fn option(&self, key: &str) -> String {
            format!("--{key}")
        }

        fn action(&self, _: Action) -> &'static str {
            "rm"
        }
    }

    #[test]
    fn only_the_advice_in_help_lines_is_reworded() {
        let (memory, queue, remove) = (JobOption("memory"), JobOption("queue"), Action::Remove);
        let message = format!(
            "step {memory} failed\nhelp: raise {memory}, try {remove} or the `x` of {queue}\n"
        );
        assert_eq!(
            Flags.reword(&message),
            "step the `memory` option failed\nhelp: raise --memory, try rm or the `x` of --queue\n"
        );
    }
}
