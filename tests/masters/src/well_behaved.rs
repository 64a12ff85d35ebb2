//! Masters that use each part of the interface as it is meant to be used.

use creel_sdk::api::{self, Command, Content, Entry, Event, Invocation, Order, TaskName};
use creel_sdk::{Master, Result, Task};

use crate::{misbehaving::wait_for_container, task};

/// Prints what it learnt by registering.
pub fn describe(master: Master) -> Result<()> {
    let own = master.registration();
    let (job, step) = (&own.job, &own.job.steps[0]);
    println!("{} {} {} {:?}", own.attempt, own.queue, job.name, job.view);
    println!("{} {} {:?}", step.resources.memory, step.retries, step.template.fuel);
    println!("{:?}", own.largest.map(|largest| largest.millicores));
    master.finish(7, "described")
}

/// Answers calls in capitals, and shows the last as its tracking text, until one says `stop`.
pub fn serve(mut master: Master) -> Result<()> {
    let cluster = master.cluster();
    loop {
        for event in master.events(None)? {
            let Event::Call(call) = event else { continue };
            cluster.answer(call.id, &call.message.to_ascii_uppercase())?;
            if call.message == b"stop" {
                return master.succeed("stopped");
            }
            master.progress().tracking = format!("{} called", call.user);
            cluster.report(master.progress())?;
        }
    }
}

/// Prints the sum of `0..tasks`, with a task for each number. With the option `crash`, the first
/// attempt traps halfway. With `per-task`, containers are not reused.
pub fn sum(mut master: Master, tasks: u64, options: &[&str]) -> Result<()> {
    let (cluster, attempt) = (master.cluster(), master.registration().attempt);
    let notes = master.replay().flatten().filter(|entry| matches!(entry, Entry::Note(_))).count();
    let mut sum = 0;
    for half in [0..tasks / 2, tasks / 2..tasks] {
        let is_first = half.start == 0;
        let mut outputs = master.fan_out(half.map(|number| task("print").arg(number)));
        if options.contains(&"per-task") {
            outputs = outputs.container_per_task();
        }
        for output in outputs {
            sum += output?.text()?.trim().parse::<u64>()?;
        }
        if is_first && attempt == 1 && options.contains(&"crash") {
            cluster.append(&[Entry::Note(vec![7; 1 << 20])])?;
            cluster.flush()?;
            panic!("this attempt was to crash");
        }
    }
    println!("{sum}");
    master.succeed(format!("attempt {attempt} found {notes} notes"))
}

/// Sends so many bytes through one task and then another, and checks what comes back.
pub fn pipe(mut master: Master, size: usize) -> Result<()> {
    let bytes: Vec<_> = (0..size).map(|at| (at % 251) as u8).collect();
    let mut content = master.cluster().write(&bytes)?;
    for _ in 0..2 {
        let output = master.fan_out([task("copy").stdin(content)]).next().expect("one result")?;
        content = output.outcome.stdout.clone();
    }
    let intact = master.cluster().read_all(&content)? == bytes;
    master.finish(u8::from(!intact), "")
}

/// Stores a blob, and prints its hash and size.
pub fn keep(master: Master) -> Result<()> {
    let Content::Blob(blob) = master.cluster().write(&vec![1; 1 << 20])? else {
        panic!("a mebibyte is not inline");
    };
    let hash: Vec<_> = blob.hash.iter().map(u8::to_string).collect();
    println!("{} {}", hash.join("."), blob.size);
    master.succeed("")
}

/// Prints its attempt's number and finishes. The first attempt then never exits.
pub fn linger(master: Master) -> Result<()> {
    let attempt = master.registration().attempt;
    println!("attempt {attempt}");
    master.succeed("")?;
    if attempt == 1 {
        eprintln!("finished");
        crate::misbehaving::sleep();
    }
    Ok(())
}

/// Runs two tasks, each in a new container, and prints the metadata that comes with each.
pub fn listen(mut master: Master) -> Result<()> {
    master.on_start(|started| {
        for (service, bytes) in &started.metadata {
            println!("{service}={}", String::from_utf8_lossy(bytes));
        }
    });
    for _ in 0..2 {
        for output in master.fan_out([task("print").arg("ran")]) {
            print!("{}", output?.text()?);
        }
    }
    master.succeed("listened")
}

/// Has `guest.wasm` add a file to the folder `d`, and then print what the folder came back with.
pub fn relay(mut master: Master) -> Result<()> {
    let guest = |args: &[&str]| args.iter().fold(Task::new("guest.wasm"), Task::arg);
    let add = guest(&["write", "d/new", "added"]).input("d").output("d");
    let added = master.fan_out([add]).next().expect("one result")?;
    let read = guest(&["cat", "d/kept", "d/new"]).file(added.outcome.outputs[0].clone());
    print!("{}", master.fan_out([read]).next().expect("one result")?.text()?);
    master.succeed("")
}

/// Traps once half of its tasks have ended. The next attempt lists them backwards.
pub fn reorder(mut master: Master) -> Result<()> {
    let (cluster, is_first) = (master.cluster(), master.registration().attempt == 1);
    let numbers = Vec::from_iter((0..100).map(|at| if is_first { at } else { 99 - at }));
    let outputs = master.fan_out(numbers.iter().map(|number| task("print").arg(number)));
    for (ended, output) in outputs.enumerate() {
        let output = output?;
        assert_eq!(output.text()?.trim().parse::<u64>()?, numbers[output.position() as usize]);
        if is_first && ended == 50 {
            cluster.flush()?;
            panic!("this attempt was to crash");
        }
    }
    println!("every result is its task's own");
    master.succeed("")
}

/// Runs thousands of its own tasks in one container, and then one of `guest.wasm`, whose output it
/// prints.
pub fn switch(mut master: Master) -> Result<()> {
    const LAST: u64 = 3000;
    let (cluster, need) = (master.cluster(), master.plan("task.wasm")?.need);
    let container = wait_for_container(&mut master, &need)?;
    let runs =
        [("task.wasm", "task print first", 0..LAST), ("guest.wasm", "echo second", LAST..LAST + 1)];
    for (program, args, ids) in runs {
        let mut template = master.plan(program)?.template;
        template.invocation.args = args.split(' ').map(String::from).collect();
        let names = ids.map(|id| TaskName { id, index: id + 1, item: String::new() });
        let tasks = names.map(|name| api::Task { name, invocation: Invocation::default() });
        let commands = [Command::Start(template), Command::Run(tasks.collect())];
        cluster.send(&commands.map(|command| Order { container, command }))?;
    }
    loop {
        for event in master.events(None)? {
            if let Event::Outcomes(outcomes) = event
                && let Some((LAST, outcome)) = outcomes.tasks.last()
            {
                print!("{}", String::from_utf8_lossy(&cluster.read_all(&outcome.stdout)?));
                return master.succeed("");
            }
        }
    }
}

/// Runs one task that never ends.
pub fn nap(mut master: Master) -> Result<()> {
    master.fan_out([task("sleep")]).try_for_each(|output| output.map(drop))
}
