//! Tells the user how an application ended, and chooses the exit code.

use std::{collections::BTreeSet, fmt::Write};

use creel_client::{FailedTask, ResultSummary, TaskRow};
use creel_model::{AppId, AppState, AppStatus, Cause, Job, JobKind, TaskPhase, clip};

use crate::terminal;

/// The exit code when Creel could not do what was asked.
pub const REFUSED: u8 = 125;
/// The list of failures shows this much of an item, and of why it failed.
const LISTED_BYTES: usize = 300;

/// Whether a retry has something to run: the application is an array or a workflow that began, and
/// did not succeed.
pub fn is_resumable(status: &AppStatus) -> bool {
    let began =
        status.state == AppState::Killed || status.tasks.succeeded + status.tasks.failed > 0;
    status.kind.is_built_in() && status.state != AppState::Succeeded && began
}

/// Says how the application ended, and returns the exit code.
pub fn report_ending(summary: &ResultSummary, delivering: bool) -> u8 {
    let ResultSummary { status, failure, failed, problems, .. } = summary;
    let app = status.id;
    let Some(ending) = &status.ending else { return REFUSED };
    // A program that chose its exit code has printed its own error, so Creel adds nothing to it.
    let own_exit = status.kind == JobKind::Program
        && failure.as_ref().is_some_and(|failure| failure.cause == Cause::Exit)
        && status.state == AppState::Failed;
    let mut text = if own_exit && delivering { String::new() } else { ending.message.clone() };
    if status.state != AppState::Succeeded && status.kind != JobKind::Program {
        text += &list_failures(failed, status.tasks.failed, app);
        if is_resumable(status) {
            text += &format!("\nhelp: `creel retry {app}` runs the failed and unfinished items");
        }
    }
    if !text.is_empty() {
        terminal::say(text.trim_start());
    }
    report_kept(summary);
    if !problems.is_empty() {
        terminal::say(format!("some results were not written; `creel fetch {app}` tries again"));
    }
    problems.iter().for_each(terminal::say);
    if ending.exit_code == 0 && !problems.is_empty() { REFUSED } else { ending.exit_code }
}

/// Names the files that a failed task's standard output did not replace.
pub fn report_kept(ResultSummary { status, kept, .. }: &ResultSummary) {
    for path in kept {
        terminal::say(format!(
            "{} stays as it was, since its task failed",
            terminal::escaped(path)
        ));
    }
    if !kept.is_empty() {
        terminal::say(format!("`creel logs {}` shows what was printed", status.id));
    }
}

/// Names a task's item with its values, as in `a.txt seed=1`. An item that is only its values is not
/// repeated.
pub fn describe_item(item: &str, values: &[(String, String)]) -> String {
    let is_own = Vec::from_iter(values.iter().map(|(_, value)| value.as_str())).join(" ") != item;
    let named = values.iter().map(|(name, value)| format!("{name}={value}"));
    Vec::from_iter(is_own.then(|| item.to_owned()).into_iter().chain(named)).join(" ")
}

/// Names a task as in `step align, task 2 (b.txt)`.
pub fn describe_task(step: &str, index: u64, item: &str, values: &[(String, String)]) -> String {
    let mut label = format!("task {index}");
    if !step.is_empty() {
        label = format!("step {}, {label}", terminal::escaped(step));
    }
    let item = describe_item(item, values);
    if !item.is_empty() && item != index.to_string() {
        label = format!("{label} ({})", clip(terminal::escaped(&item), LISTED_BYTES));
    }
    label
}

/// A task's state, with what is being done for it if its program is not running.
pub fn describe_state(task: &TaskRow) -> String {
    match task.phase {
        _ if task.cached => "reused".into(),
        None | Some(TaskPhase::Executing) => task.state.to_string(),
        Some(phase) => format!("{} ({phase})", task.state),
    }
}

/// Says how many results were reused, if the job asked for that.
pub fn report_reuse(job: &Job, ResultSummary { results, reused, .. }: &ResultSummary) {
    if *results > 0 && job.uses_cache() {
        terminal::say(format!("reused {reused} of {results} results"));
    }
}

/// Returns a line for each failed task and then their advice. Each line starts with a line break.
pub fn list_failures(failed: &[FailedTask], total: u64, app: AppId) -> String {
    let mut text = String::new();
    for FailedTask { step, name, values, failure } in failed {
        let label = describe_task(step, name.index, &name.item, values);
        let why = failure.message.lines().next().unwrap_or_default();
        _ = write!(text, "\n  {label}: {}", clip(why.into(), LISTED_BYTES));
    }
    if let more @ 1.. = total.saturating_sub(failed.len() as u64) {
        _ = write!(text, "\n  and {more} more, which `creel tasks {app} --failed` lists");
    }
    let advice = failed.iter().flat_map(|task| task.failure.message.lines().last());
    for line in BTreeSet::from_iter(advice.filter(|line| line.starts_with("help:"))) {
        _ = write!(text, "\n{line}");
    }
    text
}
