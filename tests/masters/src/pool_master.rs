//! Masters that run tasks only through the `pool` interface, as one in another language would.
//!
//! They do not use the SDK. The first argument picks one, and the first input is the tasks'
//! program.

use creel::cluster::containers::Need;
use creel::cluster::journal::{self, Entry, TaskResult};
use creel::cluster::master::{self, Event};
use creel::cluster::pool::{self, Plan, PoolId};
use creel::cluster::types::*;

wit_bindgen::generate!({ path: "../../wit" });

fn main() -> Result<(), Error> {
    let step = master::register()?.job.steps.remove(0);
    let mut template = step.template;
    let Source::File(code) = template.invocation.inputs.remove(0).source else {
        panic!("the first input is not a program");
    };
    template.program.code = code;
    template.invocation = invocation("");
    let plan = Plan {
        template,
        need: Need { resources: step.resources, priority: 0, locality: None },
        retries: step.retries,
        max_fails: None,
        max_running: None,
        reuse: true,
        speculate: true,
        merge_outputs: Vec::new(),
    };
    match std::env::args().nth(1).as_deref() {
        Some("sum") => sum(&plan)?,
        Some("serve") => serve(&plan)?,
        Some("mistakes") => make_mistakes(&plan)?,
        Some("flood") => flood(&plan)?,
        other => panic!("there is no master {other:?}"),
    }
    master::finish(0, "")
}

fn invocation(command: &str) -> Invocation {
    let args = command.split_whitespace().map(String::from).collect();
    Invocation { args, env: vec![], inputs: vec![], outputs: vec![], stdin: None, feed: None }
}

fn task(id: u64, command: &str) -> Task {
    let name = TaskName { id, index: id + 1, item: String::new() };
    Task { name, invocation: invocation(command) }
}

/// Polls once, journals the results and returns them. A pool's fault is an error.
fn poll() -> Result<Vec<TaskResult>, Error> {
    let mut update = pool::poll(None)?;
    if let Some(fault) = update.faults.pop() {
        return Err(fault.error);
    }
    journal::append(&Vec::from_iter(update.results.iter().cloned().map(Entry::Task)))?;
    Ok(update.results)
}

fn run_to_end(pool: PoolId) -> Result<Vec<TaskResult>, Error> {
    let mut results = Vec::new();
    while pool::status(pool)?.unfinished > 0 {
        results.extend(poll()?);
    }
    Ok(results)
}

fn stdout(result: &TaskResult) -> &str {
    let Content::Inline(bytes) = &result.outcome.stdout else { panic!("the output is too long") };
    str::from_utf8(bytes).expect("the output is text").trim()
}

/// Prints the sum of `0..10_000`, with a task for each number that is pushed once there is room.
/// It then prints how many times a task that always fails has run.
fn sum(plan: &Plan) -> Result<(), Error> {
    let pool = pool::open(plan)?;
    let mut numbers = 0..10_000;
    let mut sum = 0;
    while !numbers.is_empty() || pool::status(pool)?.unfinished > 0 {
        while !numbers.is_empty() && pool::status(pool)?.has_room {
            let tasks = numbers.by_ref().take(100).map(|it| task(it, &format!("echo {it}")));
            pool::push(pool, &Vec::from_iter(tasks), &[])?;
        }
        sum += poll()?.iter().map(|it| stdout(it).parse::<u64>().expect("a number")).sum::<u64>();
    }
    pool::push(pool, &[task(numbers.end, "exit 3")], &[])?;
    let failed = run_to_end(pool)?.remove(0);
    println!("{sum}\nexit {} after {} runs", failed.outcome.exit_code, failed.attempts);
    pool::close(pool)
}

/// Runs a task near the node that each call names, and answers with the node on which it ran.
fn serve(plan: &Plan) -> Result<(), Error> {
    let pool = pool::open(plan)?;
    loop {
        let update = pool::poll(None)?;
        for result in update.results {
            master::answer(result.name.id, result.node.as_bytes())?;
        }
        for event in update.events {
            let Event::Call(call) = event else { continue };
            let node = String::from_utf8_lossy(&call.message).into_owned();
            let name = TaskName { id: call.id, index: 1, item: String::new() };
            pool::push(pool, &[Task { name, invocation: invocation("true") }], &[node])?;
        }
    }
}

fn print_kind<T>(what: &str, result: Result<T, Error>) {
    let kind = result.map_or_else(|error| format!("{:?}", error.kind), |_| "allowed".into());
    println!("{what}: {}", kind.replace("ErrorKind::", ""));
}

/// Prints how each mistake is refused, and then shows that a sound pool still works.
fn make_mistakes(plan: &Plan) -> Result<(), Error> {
    let run = |plan: &Plan, task: Task| {
        let pool = pool::open(plan)?;
        pool::push(pool, &[task], &[])?;
        let results = run_to_end(pool);
        assert_eq!(pool::status(pool)?.halted, results.is_err());
        results
    };
    print_kind("handle", pool::status(1));

    let mut escaping = task(0, "true");
    escaping.invocation.outputs.push("../above".into());
    print_kind("task", run(plan, escaping));

    let mut unrunnable = plan.clone();
    unrunnable.template.program.code = Content::Inline(b"not a program".into());
    print_kind("program", run(&unrunnable, task(0, "true")));

    print_kind("events", master::events(Some(0)));
    println!("{}", stdout(&run(plan, task(0, "echo sound"))?[0]));
    Ok(())
}

/// Pushes large tasks and then opens pools, each well past the limit, without ever polling.
fn flood(plan: &Plan) -> Result<(), Error> {
    let pool = pool::open(plan)?;
    let large = [task(0, &"x".repeat(1 << 20))];
    print_kind("tasks", (0..100).try_for_each(|_| pool::push(pool, &large, &[])));
    println!("{} were taken", pool::status(pool)?.unfinished);
    pool::close(pool)?;
    print_kind("after closing", pool::open(plan));
    print_kind("pools", (0..3000).try_for_each(|_| pool::open(plan).map(drop)));
    Ok(())
}
