//! A master with a policy of its own, written on the low-level calls. It looks for the first block
//! of numbers with fewer primes than its argument. It starts with one container, runs one more at
//! once after each result, and stops asking at the first hit. After a restart, it skips the blocks
//! that the journal has results for.
//!
//! ```sh
//! creel run --input primes.wasm search.wasm 750
//! ```

use std::collections::{BTreeMap, BTreeSet};

use creel_sdk::api::{
    Command, Entry, Event, Invocation, Order, Outcome, Task, TaskName, TaskResult,
};
use creel_sdk::{Master, Result};

const WIDEST: u64 = 64;

fn task(block: u64) -> Task {
    let name = TaskName { id: block, index: block, item: block.to_string() };
    Task { name, invocation: Invocation { args: vec![block.to_string()], ..Default::default() } }
}

fn main() -> Result<()> {
    let limit: u64 = std::env::args().nth(1).unwrap_or_default().parse()?;
    let mut master = Master::register()?;
    let (cluster, plan) = (master.cluster(), master.plan("primes.wasm")?);
    let is_hit = |outcome: &Outcome| -> Result<bool> {
        Ok(String::from_utf8(cluster.read_all(&outcome.stdout)?)?.trim().parse::<u64>()? < limit)
    };

    let (mut done, mut found) = (BTreeSet::new(), u64::MAX);
    for entry in master.replay() {
        let Entry::Task(TaskResult { name, outcome, .. }) = entry? else { continue };
        done.insert(name.id);
        if is_hit(&outcome)? {
            found = found.min(name.id);
        }
    }
    let mut next = done.last().map_or(0, |last| last + 1);
    // The blocks whose containers were lost, in this attempt or with an earlier one.
    let mut lost = Vec::from_iter((0..next).filter(|block| !done.contains(block)));
    // The block and node of each container.
    let mut running = BTreeMap::new();
    let (request, mut granted, mut width) = (cluster.ask(&plan.need, 0)?, 0, 1);
    while found == u64::MAX || !running.is_empty() || !lost.is_empty() {
        let more = if found == u64::MAX { width - running.len() as u64 } else { lost.len() as u64 };
        cluster.want(request, granted + more)?;
        for event in master.events(None)? {
            match event {
                Event::Granted(grant) => {
                    granted += 1;
                    let block = lost.pop().unwrap_or(next);
                    next = next.max(block + 1);
                    let start = Command::Start(plan.template.clone());
                    let commands = [start, Command::Run(vec![task(block)]), Command::Close];
                    let container = grant.container;
                    cluster.send(&commands.map(|command| Order { container, command }))?;
                    running.insert(container, (block, grant.node));
                }
                Event::Outcomes(mut ran) => {
                    let Some((block, node)) = running.remove(&ran.container) else { continue };
                    let (_, outcome) = ran.tasks.remove(0);
                    if let Some(failure) = outcome.failure {
                        return master.finish(1, format!("block {block}: {}", failure.message));
                    }
                    if is_hit(&outcome)? {
                        found = found.min(block);
                    }
                    width = WIDEST.min(width + 1);
                    let result = TaskResult { name: task(block).name, attempts: 1, node, outcome };
                    cluster.append(&[Entry::Task(result)])?;
                }
                Event::Ended(ended) => lost.extend(running.remove(&ended.container).map(|it| it.0)),
                Event::Refused(refusal) => return master.finish(125, refusal.error.message),
                Event::Call(call) => cluster.answer(call.id, format!("at {next}").as_bytes())?,
                // Each container ends after its one task anyway.
                Event::Notice(_) | Event::Returned(_) | Event::Started(_) => {}
            }
        }
    }
    println!("{found}");
    master.succeed(format!("block {found} is the first with fewer than {limit} primes"))
}
