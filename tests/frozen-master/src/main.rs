//! A master that is built against `tests/fixtures/frozen-wit` alone.
//!
//! It imports every function of that interface, so the runner checks every one of its types when it
//! links this program. It runs its first input with the arguments `cat`, and prints what comes
//! back.

use creel::cluster::containers::{self, Command, Need, Order};
use creel::cluster::contents::{self, FolderEntry};
use creel::cluster::journal::{self, Entry, TaskResult};
use creel::cluster::master::{self, Event, Progress, Step};
use creel::cluster::types::*;

wit_bindgen::generate!({ path: "../fixtures/frozen-wit" });

fn main() -> Result<(), Error> {
    let registration = master::register()?;
    master::report(&Progress { total: 1, running: 1, tracking: "frozen".into() })?;

    let content = Some(contents::write(b"through the frozen interface\n")?);
    let pages = contents::write_folder(&[FolderEntry { path: "text".into(), content }])?;
    let stdin = contents::read_folder(&pages[0])?.remove(0).content;
    let result = run_cat(&registration.job.steps[0], stdin)?;
    print!("{}", String::from_utf8_lossy(&contents::read(&result.outcome.stdout, 0, 100)?));
    journal::append(&[Entry::Task(result)])?;
    journal::flush()?;

    // A first attempt has no batch to read, and this job has no page of tasks.
    assert_eq!(journal::read(0).unwrap_err().kind, ErrorKind::NotFound);
    assert!(contents::read_tasks(&Content::Inline(b"not a page".into())).is_err());
    master::finish(0, "the frozen master finished")
}

fn run_cat(step: &Step, stdin: Option<Content>) -> Result<TaskResult, Error> {
    let mut template = step.template.clone();
    let Source::File(code) = template.invocation.inputs.remove(0).source else {
        panic!("the first input is not a program");
    };
    template.program.code = code;
    let name = TaskName { id: 0, index: 1, item: "text".into() };
    let invocation = Invocation { args: vec!["cat".into()], stdin, ..template.invocation.clone() };

    containers::blacklist(&["absent".into()])?;
    let need = Need { resources: step.resources, priority: 0, locality: None };
    let request = containers::ask(&need, 0)?;
    containers::want(request, 1)?;
    let mut node = String::new();
    loop {
        for event in master::events(None)? {
            match event {
                Event::Granted(grant) => {
                    containers::cancel(request)?;
                    let task = Task { name: name.clone(), invocation: invocation.clone() };
                    let commands = [Command::Start(template.clone()), Command::Run(vec![task])];
                    let container = grant.container;
                    containers::send(&commands.map(|command| Order { container, command }))?;
                    node = grant.node;
                }
                Event::Outcomes(mut outcomes) => {
                    containers::release(&[outcomes.container])?;
                    let (_, outcome) = outcomes.tasks.remove(0);
                    return Ok(TaskResult { name, attempts: 1, node, outcome });
                }
                Event::Call(call) => master::answer(call.id, b"frozen")?,
                other => panic!("the master did not expect {other:?}"),
            }
        }
    }
}
