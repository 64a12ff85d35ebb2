//! Masters that break the rules. Most print how the cluster refused them, and then finish.

use std::time::Duration;

use creel_sdk::api::*;
use creel_sdk::{Master, Result};

pub fn sleep() -> ! {
    loop {
        std::thread::sleep(Duration::from_secs(3600));
    }
}

pub fn spin() -> ! {
    loop {
        std::hint::spin_loop();
    }
}

/// Prints on one line whether a call was allowed, or how it was refused.
fn print<T>(what: &str, result: Result<T>) {
    match result {
        Ok(_) => println!("{what}: allowed"),
        Err(error) => {
            let line = format!("{what}: {:?}: {error}", error.kind);
            println!("{}", line.replace("ErrorKind::", "").replace('\n', " "));
        }
    }
}

/// Asks for every container for ever, and starts none. It tracks how many were taken back.
pub fn hoard(mut master: Master) -> Result<()> {
    let (cluster, plan) = (master.cluster(), master.plan("task.wasm")?);
    cluster.ask(&plan.need, u64::MAX)?;
    let mut expired = 0;
    loop {
        let has_expired =
            |event: &&Event| matches!(event, Event::Ended(it) if it.end == End::Expired);
        expired += master.events(None)?.iter().filter(has_expired).count();
        master.progress().total = expired as u64;
        cluster.report(master.progress())?;
    }
}

/// Repeats one kind of call until it is refused, or many thousands of times.
pub fn flood(mut master: Master, what: &str) -> Result<()> {
    let (cluster, mut plan) = (master.cluster(), master.plan("task.wasm")?);
    let flooded = match what {
        "requests" => (0..1_000_000).try_for_each(|_| cluster.ask(&plan.need, 1).map(drop)),
        "changes" => {
            let request = cluster.ask(&plan.need, 0)?;
            (0..200_000).try_for_each(|round| {
                cluster.want(request, round % 2)?;
                cluster.blacklist(&[format!("n{round}")])?;
                cluster.report(&Progress { total: round, running: 0, tracking: "busy".into() })
            })
        }
        "tasks" => {
            let container = wait_for_container(&mut master, &plan.need)?;
            plan.template.invocation.args = vec!["task".into(), "sleep".into()];
            cluster.send(&[Order { container, command: Command::Start(plan.template) }])?;
            let name = TaskName { id: 0, index: 1, item: String::new() };
            let tasks = vec![Task { name, invocation: Invocation::default() }; 10_000];
            let order = [Order { container, command: Command::Run(tasks) }];
            // Enough to pass the node's bound for one container, but not the session's for all.
            (0..50).try_for_each(|_| cluster.send(&order))?;
            loop {
                if let [.., Event::Ended(ended)] = &master.events(None)?[..] {
                    println!("tasks: {:?}", ended.end);
                    return master.succeed("");
                }
            }
        }
        "notes" => {
            (0..1000).try_for_each(|_| cluster.append(&[Entry::Note(random_bytes(1 << 20))]))
        }
        _ => panic!("there is no flood of {what}"),
    };
    print(what, flooded);
    master.succeed("")
}

pub fn wait_for_container(master: &mut Master, need: &Need) -> Result<Container> {
    master.cluster().ask(need, 1)?;
    loop {
        if let [Event::Granted(grant), ..] = &master.events(None)?[..] {
            return Ok(grant.container);
        }
    }
}

/// Makes bytes that do not compress.
fn random_bytes(size: usize) -> Vec<u8> {
    use std::hash::{BuildHasher, RandomState};
    let random = RandomState::new();
    (0..size / 8).flat_map(|at| random.hash_one(at).to_le_bytes()).collect()
}

/// Passes an oversized value to each call that takes one.
pub fn shout(mut master: Master) -> Result<()> {
    let (cluster, mut plan) = (master.cluster(), master.plan("task.wasm")?);
    let huge = "é".repeat(10 << 20);
    cluster.report(&Progress { total: 0, running: 0, tracking: huge.clone() })?;
    print("answer", cluster.answer(1, huge.as_bytes()));
    print("note", cluster.append(&[Entry::Note(huge.clone().into())]));
    print("blacklist", cluster.blacklist(&vec!["n1".into(); 100_000]));
    print("inline", cluster.read(&Content::Inline(vec![0; 1 << 20]), 0, 1));
    plan.template.invocation.args = vec![huge.clone()];
    let container = wait_for_container(&mut master, &plan.need)?;
    print("template", cluster.send(&[Order { container, command: Command::Start(plan.template) }]));
    cluster.finish(1, &huge)
}

/// Names containers and a blob that are not its own.
pub fn steal(mut master: Master, hash: &str, size: u64) -> Result<()> {
    let cluster = master.cluster();
    let hash = hash.split('.').map(str::parse).collect::<Result<_, _>>()?;
    let theirs = Content::Blob(Blob { hash, size });
    print("release", cluster.release(&[1]));
    print("stop", cluster.send(&[Order { container: 1 << 44 | 1, command: Command::Stop }]));
    print("read", cluster.read(&theirs, 0, size));
    print("page", cluster.read_tasks(&theirs));
    let task = crate::task("copy").stdin(theirs);
    print("task", master.fan_out([task]).next().expect("one result"));
    master.succeed("")
}

/// Names a blob that its node has cached, with a size that would cost a task less of its disk.
pub fn shrink(master: Master) -> Result<()> {
    let cluster = master.cluster();
    let Content::Blob(blob) = cluster.write(&random_bytes(1 << 20))? else {
        panic!("it is inline")
    };
    print("true", cluster.read(&Content::Blob(blob.clone()), 0, 1));
    print("false", cluster.read(&Content::Blob(Blob { size: 1, ..blob }), 0, 1));
    master.succeed("")
}

/// Has a task try to act as a master.
pub fn delegate(mut master: Master) -> Result<()> {
    let error = master.fan_out([crate::task("register")]).find_map(Result::err);
    let result = error.and_then(|error| error.task).expect("the task fails");
    let said = master.cluster().read_all(&result.outcome.stderr)?;
    master.succeed(String::from_utf8(said)?)
}
