//! Estimates of the memory that messages hold, by which queues and backlogs are bounded.

use creel_model::wire::lease::{Command, Report};
use creel_model::{Content, File, Invocation, Outcome, Source, Task, Template};

/// For a task, an outcome or a report, before anything that it points to.
const RECORD: usize = 256;
/// For each string, file or page.
const PART: usize = 64;

fn text(text: &str) -> usize {
    PART + text.len()
}

fn content(content: &Content) -> usize {
    PART + if let Content::Inline(bytes) = content { bytes.len() } else { 0 }
}

fn file(file: &File) -> usize {
    text(file.path.as_str())
        + match &file.source {
            Source::File(bytes) => content(bytes),
            Source::Folder(pages) => pages.iter().map(content).sum(),
        }
}

/// For what few tasks have.
fn encoded(value: &Option<impl serde::Serialize>) -> usize {
    value.as_ref().map_or(0, |value| PART + creel_model::codec::encode(value).len())
}

fn invocation(Invocation { args, env, inputs, outputs, stdin, feed }: &Invocation) -> usize {
    let texts = args.iter().chain(env.iter().flat_map(|(name, value)| [name, value]));
    let texts = texts.map(String::as_str).chain(outputs.iter().map(|path| path.as_str()));
    texts.map(text).chain(inputs.iter().map(file)).chain(stdin.iter().map(content)).sum::<usize>()
        + encoded(feed)
}

pub fn task(task: &Task) -> usize {
    RECORD + task.name.item.len() + invocation(&task.invocation)
}

pub fn template(template: &Template) -> usize {
    let texts = template.allow_net.iter().chain([&template.program.name]).map(|name| text(name));
    RECORD
        + template.ok_exit.len()
        + texts.sum::<usize>()
        + invocation(&template.invocation)
        + encoded(&template.shuffle)
}

pub fn command(command: &Command) -> usize {
    match command {
        Command::Template(shared) => template(shared),
        Command::Run(tasks) => tasks.iter().map(task).sum(),
        Command::TakeBack(_) | Command::Close | Command::Stop => 0,
    }
}

pub fn outcome(Outcome { failure, stdout, stderr, outputs, flow, .. }: &Outcome) -> usize {
    let message = failure.as_ref().map_or(0, |failure| failure.message.len());
    RECORD
        + message
        + content(stdout)
        + content(stderr)
        + outputs.iter().map(file).sum::<usize>()
        + encoded(flow)
}

pub fn report(report: &Report) -> usize {
    RECORD
        + match report {
            Report::Outcomes(outcomes) => outcomes.iter().map(|(_, each)| outcome(each)).sum(),
            Report::Returned(ids) => size_of_val(ids.as_slice()),
            Report::Ended(_) => 0,
        }
}
