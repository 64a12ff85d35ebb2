//! The command line's names for what a message advises.

use creel_model::{Action, Interface};

pub struct CommandLine;

impl Interface for CommandLine {
    fn option(&self, key: &str) -> String {
        format!("`--{key}`")
    }

    fn action(&self, action: Action) -> &'static str {
        match action {
            Action::ListApps => "`creel ls`",
            Action::ListQueues => "`creel queues`",
            Action::ListNodes => "`creel nodes`",
            Action::ShowLogs => "`creel logs`",
            Action::Kill => "`creel kill`",
            Action::Remove => "`creel rm`",
        }
    }
}

/// The names to use for a mistake in a job file, where an option is a key and not a flag.
pub struct JobFile;

impl Interface for JobFile {
    fn option(&self, key: &str) -> String {
        format!("`{key}`")
    }

    fn action(&self, action: Action) -> &'static str {
        CommandLine.action(action)
    }
}
