//! A registered master, and the loop that keeps its pools busy.

use std::{collections::BTreeMap, mem::take, rc::Rc, time::Duration};

use crate::api::{self, Call, Entry, ErrorKind, Event, Progress, Registration, Source, TaskResult};
use crate::past::{self, Asked, Past};
use crate::{
    Cluster, Error, Plan, Replay, Result, cluster::Host, inputs::Finder, pool::Nodes, pool::Pool,
};

/// What the tasks in all pools may take up in the master's memory.
const POOLED_BYTES: usize = 32 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct PoolId(u64);

/// Why a pool can run nothing: its program cannot start, or its request was refused.
pub struct PoolFault {
    pub pool: PoolId,
    pub error: Error,
    /// The run that found it out, if one did. It is not in the journal.
    pub result: Option<TaskResult>,
}

type CallHandler = Box<dyn FnMut(&Call) -> Vec<u8>>;
type StartHandler = Box<dyn FnMut(&api::Started)>;

pub struct Master {
    cluster: Rc<dyn Cluster>,
    registration: Registration,
    finder: Finder,
    pools: BTreeMap<PoolId, Pool>,
    nodes: Nodes,
    pools_made: u64,
    pooled_bytes: usize,
    /// Events that came during a turn, and are not about any pool.
    unread: Vec<Event>,
    progress: Progress,
    on_call: Option<CallHandler>,
    on_start: Option<StartHandler>,
    pub(crate) fan_outs: u64,
    /// What earlier attempts' fan-outs left, once it has been looked for.
    pub(crate) past: Option<Past>,
    /// What each unfinished task of a fan-out was asked to do, by its id.
    pub(crate) asked: BTreeMap<u64, Asked>,
}

impl Master {
    /// Registers with the cluster that this program runs in.
    pub fn register() -> Result<Self> {
        Self::register_with(Host)
    }

    /// Registers with a stand-in, such as a [`crate::fake::Fake`].
    pub fn register_with(cluster: impl Cluster + 'static) -> Result<Self> {
        let registration = cluster.register()?;
        Ok(Self {
            finder: Finder::new(&registration.job.steps[0].template.invocation.inputs),
            registration,
            cluster: Rc::new(cluster),
            pools: BTreeMap::new(),
            nodes: Nodes::default(),
            pools_made: 0,
            pooled_bytes: 0,
            unread: Vec::new(),
            progress: Progress { total: 0, running: 0, tracking: String::new() },
            on_call: None,
            on_start: None,
            fan_outs: 0,
            past: None,
            asked: BTreeMap::new(),
        })
    }

    /// The job as it was submitted, the attempt, the queue and the limits.
    pub fn registration(&self) -> &Registration {
        &self.registration
    }

    /// The low-level calls. A master that also uses pools takes its events from [`Self::events`].
    pub fn cluster(&self) -> Rc<dyn Cluster> {
        self.cluster.clone()
    }

    /// One of the master's `--input`s, or a file inside one.
    pub fn input(&mut self, path: &str) -> Result<api::File> {
        let inputs = &self.registration.job.steps[0].template.invocation.inputs;
        self.finder.find(&*self.cluster, inputs, path)
    }

    /// How to run the input at `program`, with no files and with the limits that `creel run` gave.
    pub fn plan(&mut self, program: &str) -> Result<Plan> {
        let api::File { path, source, visibility } = self.input(program)?;
        let Source::File(code) = source else {
            return Err(Error::new(ErrorKind::Invalid, format!("{path} is not a program")));
        };
        let name = path.rsplit('/').next().unwrap_or_default().into();
        let mut plan = Plan::of(&self.registration.job.steps[0]);
        plan.template.program = api::Program { name, code, visibility };
        plan.template.invocation = api::Invocation::default();
        Ok(plan)
    }

    /// What earlier attempts wrote to the journal.
    pub fn replay(&self) -> Replay {
        Replay::new(self.cluster(), 0..self.registration.journal_batches)
    }

    /// Waits for events that are not about any pool. There may be none.
    pub fn events(&mut self, timeout: Option<Duration>) -> Result<Vec<Event>> {
        if self.unread.is_empty() {
            self.listen(timeout)?;
        }
        Ok(take(&mut self.unread))
    }

    /// Answers `creel call` during turns and fan-outs. By default the answer is the progress.
    pub fn on_call(&mut self, answer: impl FnMut(&Call) -> Vec<u8> + 'static) {
        self.on_call = Some(Box::new(answer));
    }

    /// Hears what a node's auxiliary services say of each container that starts, pooled or not.
    pub fn on_start(&mut self, hear: impl FnMut(&api::Started) + 'static) {
        self.on_start = Some(Box::new(hear));
    }

    /// The progress that each turn reports, after counting the running tasks.
    pub fn progress(&mut self) -> &mut Progress {
        &mut self.progress
    }

    /// Ends the application in success. `creel run` prints `message`.
    pub fn succeed(self, message: impl AsRef<str>) -> Result<()> {
        self.finish(0, message)
    }

    /// Ends the application. `creel run` prints `message`, and exits with `exit_code`.
    pub fn finish(mut self, exit_code: u8, message: impl AsRef<str>) -> Result<()> {
        if self.pools_made > 0 {
            self.report()?;
        }
        self.cluster.finish(exit_code, message.as_ref())
    }
}

/// A pool runs the tasks that are pushed to it. It asks for containers as they are needed, reuses
/// them, gives them back on a notice, reruns what was lost, retries what failed, blacklists nodes
/// that keep failing, and journals each result. All of that happens in [`Master::turn`].
impl Master {
    pub fn pool(&mut self, plan: Plan) -> PoolId {
        self.pools_made += 1;
        self.pools.insert(PoolId(self.pools_made), Pool::new(plan));
        PoolId(self.pools_made)
    }

    /// Whether the pool could use more tasks now. Pushing only then keeps the master small.
    pub fn has_room(&self, pool: PoolId) -> bool {
        self.pooled_bytes < POOLED_BYTES && self.pools.get(&pool).is_some_and(Pool::has_room)
    }

    /// Adds a task, whose id must be unique in the application. A halted pool drops it.
    pub fn push(&mut self, pool: PoolId, task: api::Task) {
        self.pooled_bytes += self.pools.get_mut(&pool).map_or(0, |pool| pool.push(task));
    }

    /// Whether the pool has no more results to give.
    pub fn is_idle(&self, pool: PoolId) -> bool {
        self.pools.get(&pool).is_none_or(Pool::is_idle)
    }

    /// Whether the pool has dropped its tasks: it was closed, or reached its `max_fails`, or met
    /// an error.
    pub fn is_halted(&self, pool: PoolId) -> bool {
        self.pools.get(&pool).is_none_or(Pool::is_halted)
    }

    /// Drops the pool's unfinished tasks, and gives its containers back.
    pub fn close(&mut self, pool: PoolId) -> Result<()> {
        let Some(pool) = self.pools.get_mut(&pool) else { return Ok(()) };
        pool.halt();
        pool.dispatch(&*self.cluster, &self.nodes)?;
        self.take_stock();
        Ok(())
    }

    /// Hands out tasks, waits until something happens, and returns the results, which may be none.
    /// It fails if a pool's program cannot run or its request is refused; that pool is halted.
    pub fn turn(&mut self) -> Result<Vec<TaskResult>> {
        let results = self.poll()?;
        match results.is_empty().then(|| self.take_fault()).flatten() {
            Some(fault) => Err(fault.error),
            None => self.record(results),
        }
    }

    /// The first part of a [turn](Self::turn), for a master that judges results before they count.
    /// It must then [record](Self::record) them, and [take the faults](Self::take_fault).
    pub fn poll(&mut self) -> Result<Vec<TaskResult>> {
        self.nodes.publish(&*self.cluster)?;
        for pool in self.pools.values_mut() {
            pool.dispatch(&*self.cluster, &self.nodes)?;
        }
        self.report()?;
        if !self.pools.values().any(Pool::has_news)
            && self.pools.values().any(|pool| !pool.is_idle())
        {
            let patience = self.nodes.patience().filter(|_| self.progress.running == 0);
            if !self.listen(patience)? {
                self.nodes.pardon();
            }
            self.answer_calls()?;
        }
        let results = self.pools.values_mut().flat_map(Pool::take_results).collect();
        self.take_stock();
        Ok(results)
    }

    /// Appends results to the journal, and hands them back.
    pub fn record(&mut self, results: Vec<TaskResult>) -> Result<Vec<TaskResult>> {
        let note = past::note(&self.asked, &results);
        let entries = Vec::from_iter(note.into_iter().chain(results.into_iter().map(Entry::Task)));
        if !entries.is_empty() {
            self.cluster.append(&entries)?;
        }
        Ok(entries.into_iter().filter_map(Entry::into_result).collect())
    }

    /// A pool that has halted because it can run nothing. Each is returned once.
    pub fn take_fault(&mut self) -> Option<PoolFault> {
        self.pools.iter_mut().find_map(|(&pool, faulty)| {
            faulty.take_fault().map(|(error, result)| PoolFault { pool, error, result })
        })
    }

    /// Returns whether anything happened.
    fn listen(&mut self, timeout: Option<Duration>) -> Result<bool> {
        let events = self.cluster.events(timeout.map(crate::nanoseconds))?;
        let any = !events.is_empty();
        for event in events {
            if let (Event::Started(started), Some(hear)) = (&event, &mut self.on_start) {
                hear(started);
            }
            match self.pools.values_mut().find(|pool| pool.owns(&event)) {
                Some(pool) => pool.handle(event, &mut self.nodes),
                None => self.unread.push(event),
            }
        }
        Ok(any)
    }

    fn answer_calls(&mut self) -> Result<()> {
        for event in take(&mut self.unread) {
            let Event::Call(call) = event else {
                self.unread.push(event);
                continue;
            };
            let Progress { total, running, .. } = self.progress;
            let answer = match &mut self.on_call {
                Some(answer) => answer(&call),
                None => format!("{running} of {total} tasks are running").into(),
            };
            self.cluster.answer(call.id, &answer)?;
        }
        Ok(())
    }

    fn report(&mut self) -> Result<()> {
        self.progress.running = self.pools.values().map(Pool::running).sum();
        self.cluster.report(&self.progress)
    }

    fn take_stock(&mut self) {
        self.pools.retain(|_, pool| !pool.is_spent());
        self.pooled_bytes = self.pools.values().map(Pool::bytes).sum();
    }
}

impl Entry {
    pub fn into_result(self) -> Option<TaskResult> {
        match self {
            Self::Task(result) => Some(result),
            Self::Note(_) => None,
        }
    }
}
