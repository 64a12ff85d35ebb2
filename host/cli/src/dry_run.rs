//! `--dry-run`, which prints what a job would run.

use creel_client::PreparedJob;
use creel_model::{JobKind, Result, Task};

use crate::terminal;

pub fn describe(prepared: &PreparedJob) -> Result<()> {
    for step in &prepared.job.steps {
        let template = &step.template;
        let line = |task: &Task| {
            let args = template.invocation.args.iter().chain(&task.invocation.args);
            let words = [&template.program.name].into_iter().chain(args);
            Vec::from_iter(words.map(|word| quoted(word))).join(" ")
        };
        let name = if step.name.is_empty() { &prepared.job.name } else { &step.name };
        terminal::say(match prepared.job.kind {
            JobKind::Program => format!("{name} would run with {}", step.resource),
            JobKind::Master => {
                format!("{name} is a master; its tasks default to {}", step.resource)
            }
            JobKind::Tasks | JobKind::MapReduce => {
                format!("{name}: {} tasks, each with {}", step.tasks, step.resource)
            }
        });
        if step.pages.is_empty() {
            terminal::print(line(&Task::default()))?;
        }
        for page in &step.pages {
            terminal::print(Vec::from_iter(prepared.tasks(page)?.iter().map(line)).join("\n"))?;
        }
    }
    Ok(())
}

/// Returns a word as it would be typed to a shell.
fn quoted(word: &str) -> String {
    let plain = |c: char| c.is_alphanumeric() || "%+,-./:=@_".contains(c);
    if !word.is_empty() && word.chars().all(plain) {
        return word.into();
    }
    format!("'{}'", terminal::escaped(word).replace('\'', r"'\''"))
}
