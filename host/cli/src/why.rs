//! `creel why`: why an application waits, is slow, or has failed.

use std::fmt::Write;

use creel_client::{Client, CollectOptions, TaskRow};
use creel_model::wire::user::{Explain, GetJob};
use creel_model::{AppId, AppStatus, Explanation, JobKind, Reason, Result, TaskPhase};

use crate::{apps::describe_counts, console::Console, report};

/// How many of the longest-running tasks are named.
const LONGEST_TASKS: usize = 5;

pub async fn explain(client: &Client, app: AppId) -> Result<String> {
    let Explanation { status, reasons, attempts, .. } = client.call(Explain(app)).await?;
    let mut text = format!("{app}: {}\ntasks: {}", status.state, describe_counts(&status));
    for reason in &reasons {
        _ = write!(text, "\nwaiting: {reason}");
    }
    if let Some(activity) = &status.activity {
        _ = write!(text, "\nbusy: {activity}");
    }
    if !status.state.has_ended() {
        text += &explain_pace(client, &status, &reasons).await?;
    }
    // How the last attempt of an ended application went is told by the ending, below. So an only
    // attempt is not listed.
    let ended = attempts.iter().filter(|attempt| attempt.ended.is_some());
    for attempt in ended.filter(|_| status.attempts > 1 || status.ending.is_none()) {
        let how = attempt.message.lines().next().unwrap_or_default();
        _ = write!(text, "\nattempt {} on {}: {how}", attempt.number, attempt.node);
    }
    if let Some(ending) = &status.ending {
        text += format!("\nexit code {}. {}", ending.exit_code, ending.message).trim_end();
    }
    if status.tasks.failed > 0 && status.kind != JobKind::Program {
        let job = client.call(GetJob(app)).await?;
        let summary =
            client.collect(app, &job, CollectOptions::default(), &mut Console::new()).await?;
        text += if status.ending.is_none() { "\nfailed:" } else { "" };
        text += &report::list_failures(&summary.failed, summary.status.tasks.failed, app);
    }
    Ok(text)
}

/// Says what a live application's time goes on. Each line starts with a line break.
async fn explain_pace(client: &Client, status: &AppStatus, reasons: &[Reason]) -> Result<String> {
    let running = client.running_tasks(status.id, None).await?;
    let (mut text, waiting) = (String::new(), status.tasks.waiting);
    text += match (reasons.iter().any(Reason::is_lack_of_room), waiting > 0) {
        (true, _) => "\nit is short of containers",
        (false, _) if !reasons.is_empty() => "",
        (false, true) if status.kind.is_built_in() && !running.is_empty() => {
            "\nit has every container that it asked for; its other tasks wait for their turn, under \
             `max-running` or after earlier steps"
        }
        (false, _) if running.is_empty() && status.kind == JobKind::Master => {
            "\nits master is running, with no task under way and no request waiting"
        }
        (false, _) => "\nit has every container that it asked for",
    };
    for (phase, doing) in [
        (TaskPhase::Fetching, "fetching inputs"),
        (TaskPhase::Compiling, "waiting for the program to be fetched and compiled"),
        (TaskPhase::Storing, "storing outputs"),
    ] {
        let count = running.iter().filter(|task| task.phase == Some(phase)).count();
        if count > 0 {
            _ = write!(text, "\n{doing}: {count} of {} running tasks", running.len());
        }
    }
    if running.is_empty() {
        return Ok(text);
    }
    let medians = client.median_seconds(status.id).await?;
    text += "\nrunning longest:";
    for task in running.iter().take(LONGEST_TASKS) {
        let TaskRow { step, index, item, values, node, seconds, .. } = task;
        _ = write!(text, "\n  {}: ", report::describe_task(step, *index, item, values));
        _ = write!(text, "{} for {:.1}s", report::describe_state(task), seconds.unwrap_or(0.0));
        text.extend(node.iter().map(|node| format!(" on {node}")));
        text += &match medians.get(step) {
            Some(median) => format!("; the median task took {median:.3}s"),
            None if status.kind == JobKind::Program => String::new(),
            None => "; none has succeeded yet, so there is no median".into(),
        };
    }
    Ok(text)
}
