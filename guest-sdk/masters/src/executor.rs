//! The master of an executor, which runs tasks as its client sends them.
//!
//! `host/client/src/executor.rs` is the other end, and has the orders. The tasks' program is the
//! job's last input.

use std::collections::VecDeque;
use std::time::Duration;

use creel_sdk::api::{Blob, Call, Content, Entry, Event, Task};
use creel_sdk::{Master, PoolId, Result, TaskSet};

use crate::exit_code::CREEL_FAILED;

const INLINE_PAGE: u8 = 0;
const STORED_PAGE: u8 = 1;
const CANCEL: u8 = 2;
const FINISH: u8 = 3;

/// Idle containers are kept for this long after the last task, since another often follows.
const LINGER: Duration = Duration::from_secs(1);
/// A client that is silent for twice this long, while the manager answers, has gone.
const SILENCE: Duration = Duration::from_secs(5);
/// The pool is given about this much work ahead. The rest waits here, where it can be cancelled.
const WORK_AHEAD_MICROS: u64 = 100_000;
const MAX_TASKS_AHEAD: u64 = 1024;

struct ExecutorRun<'a> {
    master: &'a mut Master,
    pool: PoolId,
    /// Every task that this or an earlier attempt has taken on.
    known: TaskSet,
    waiting: VecDeque<Task>,
    in_pool: u64,
    /// A moving average of the tasks' wall time, once one has ended.
    mean_micros: Option<u64>,
    is_finished: bool,
}

/// Runs until the client finishes or falls silent, and returns the exit code and the message.
pub fn run(master: &mut Master) -> Result<(u8, String)> {
    let mut invocation = master.registration().job.steps[0].template.invocation.clone();
    let program = invocation.inputs.pop().map(|input| input.path).unwrap_or_default();
    let mut plan = master.plan(&program)?;
    plan.template.invocation = invocation;
    let mut known = TaskSet::default();
    for entry in master.replay() {
        if let Entry::Task(result) = entry? {
            known.insert(result.name.id);
            master.progress().total += 1;
        }
    }
    let pool = master.pool(plan);
    let waiting = VecDeque::new();
    ExecutorRun { master, pool, known, waiting, in_pool: 0, mean_micros: None, is_finished: false }
        .serve()
}

impl ExecutorRun<'_> {
    fn serve(&mut self) -> Result<(u8, String)> {
        let cluster = self.master.cluster();
        let (mut heard, mut busy, mut is_doubted) = (cluster.now(), cluster.now(), false);
        while !self.is_finished {
            self.feed();
            if self.in_pool > 0 {
                busy = cluster.now();
            }
            self.master.keep_idle_containers(self.pool, cluster.now() < busy + LINGER);
            let (results, events) = self.master.poll_for(LINGER)?;
            if let Some(fault) = self.master.take_fault() {
                return Err(fault.error);
            }
            let finished = self.master.record(results)?;
            for result in &finished {
                let micros = result.outcome.micros;
                self.mean_micros =
                    Some(self.mean_micros.map_or(micros, |mean| (7 * mean + micros) / 8));
            }
            self.in_pool -= finished.len() as u64;
            // With nothing else to do, the results need not wait for others to join them.
            if !finished.is_empty() && self.in_pool == 0 && self.waiting.is_empty() {
                cluster.flush()?;
            }
            for event in events {
                if let Event::Call(call) = event {
                    self.take_order(&call)?;
                    (heard, is_doubted) = (cluster.now(), false);
                }
            }
            if cluster.now() > heard + SILENCE {
                if is_doubted {
                    return Ok((CREEL_FAILED, "the executor's client has gone".into()));
                }
                // This returns only once the manager is there, so its outage is not held against
                // the client.
                cluster.append(&[Entry::Note(Vec::new())]).and_then(|()| cluster.flush())?;
                (heard, is_doubted) = (cluster.now(), true);
            }
        }
        Ok((0, String::new()))
    }

    /// Gives the pool enough tasks to fill its containers and to ask for as many again.
    fn feed(&mut self) {
        let each = self.mean_micros.map_or(0, |mean| WORK_AHEAD_MICROS / mean.max(1));
        let running = self.master.progress().running.max(1);
        let wanted = running * (2 + each.min(MAX_TASKS_AHEAD));
        while self.in_pool < wanted
            && self.master.has_room(self.pool)
            && let Some(task) = self.waiting.pop_front()
        {
            self.master.push(self.pool, task);
            self.in_pool += 1;
        }
    }

    fn take_order(&mut self, call: &Call) -> Result<()> {
        let cluster = self.master.cluster();
        let page = match call.message.split_first() {
            Some((&INLINE_PAGE, page)) => Some(Content::Inline(page.into())),
            Some((&STORED_PAGE, blob)) => blob.split_first_chunk().map(|(size, hash)| {
                Content::Blob(Blob { hash: hash.into(), size: u64::from_be_bytes(*size) })
            }),
            Some((&CANCEL, ids)) if !ids.is_empty() => {
                let ids = std::collections::BTreeSet::from_iter(
                    ids.as_chunks().0.iter().map(|id| u64::from_be_bytes(*id)),
                );
                let before = self.waiting.len();
                self.waiting.retain(|task| !ids.contains(&task.name.id));
                self.master.progress().total -= (before - self.waiting.len()) as u64;
                None
            }
            order => {
                self.is_finished |= order == Some((&FINISH, &[]));
                None
            }
        };
        for task in page.map(|page| cluster.read_tasks(&page)).transpose()?.into_iter().flatten() {
            if self.known.insert(task.name.id) {
                self.waiting.push_back(task);
                self.master.progress().total += 1;
            }
        }
        cluster.answer(call.id, &[])
    }
}
