//! What a task, an outcome or a message counts for against the limits on queues and backlogs.
//!
//! A master's session and a container's runner both count with these functions, so the two ends of
//! a channel always agree. A weight is the value's encoded length, raised where that would hide
//! the memory that the value takes up. Masters plan by these numbers, so they must not grow.

use creel_model::wire::lease::{Command, Report};
use creel_model::{File, Invocation, Outcome, Source, Task, Template, codec::encoded_len};
use serde::Serialize;

/// The least that any task, outcome, message or event weighs.
pub const MIN_WEIGHT: usize = 256;
/// The weight added for each entry of a list. An empty argument is one byte on the wire, but takes
/// up this much in memory.
const ENTRY_WEIGHT: usize = size_of::<String>();

pub fn task(task: &Task) -> usize {
    record(task, invocation_entries(&task.invocation))
}

pub fn template(template: &Template) -> usize {
    record(template, template.allow_net.len() + invocation_entries(&template.invocation))
}

pub fn outcome(outcome: &Outcome) -> usize {
    record(outcome, file_entries(&outcome.outputs))
}

pub fn outcomes(outcomes: &[(u64, Outcome)]) -> usize {
    outcomes.iter().map(|(_, each)| outcome(each)).sum()
}

pub fn command(command: &Command) -> usize {
    match command {
        Command::Template(shared) => template(shared),
        Command::Run(tasks) => tasks.iter().map(task).sum(),
        Command::TakeBack(_) | Command::Close | Command::Stop => MIN_WEIGHT,
    }
}

pub fn report(report: &Report) -> usize {
    MIN_WEIGHT
        + match report {
            Report::Outcomes(all) => outcomes(all),
            Report::Returned(ids) => size_of_val(ids.as_slice()),
            Report::Ended(_) => 0,
        }
}

fn record(value: &impl Serialize, entries: usize) -> usize {
    (encoded_len(value) + ENTRY_WEIGHT * entries).max(MIN_WEIGHT)
}

fn invocation_entries(Invocation { args, env, inputs, outputs, .. }: &Invocation) -> usize {
    args.len() + 2 * env.len() + outputs.len() + file_entries(inputs)
}

fn file_entries(files: &[File]) -> usize {
    let pages = |file: &File| match &file.source {
        Source::File(_) => 0,
        Source::Folder(pages) => pages.len(),
    };
    files.len() + files.iter().map(pages).sum::<usize>()
}

#[cfg(test)]
mod tests {
    use creel_model::{Feed, codec};

    use super::*;

    fn task_of(invocation: Invocation) -> Task {
        Task { invocation, ..Task::default() }
    }

    /// The MapReduce master works out how many reduces it may queue from this.
    #[test]
    fn a_reduce_weighs_exactly_its_encoding() {
        let outputs = vec![("n1".parse().unwrap(), vec![u64::MAX; 1000])];
        let feed = Some(Box::new(Feed::Merge { partition: 0, outputs }));
        let reduce = task_of(Invocation { feed, ..Invocation::default() });
        assert_eq!(task(&reduce), codec::encode(&reduce).len());
    }

    #[test]
    fn empty_tasks_and_empty_arguments_weigh_the_memory_that_they_take_up() {
        assert!(task(&Task::default()) >= size_of::<Task>());
        let args = vec![String::new(); 1000];
        let memory = size_of_val(args.as_slice());
        assert!(task(&task_of(Invocation { args, ..Invocation::default() })) >= memory);
    }
}
