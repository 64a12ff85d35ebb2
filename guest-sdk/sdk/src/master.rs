//! A registered master, and the loop that keeps its pools busy.

use std::{collections::BTreeMap, mem::take, rc::Rc, time::Duration};

use crate::api::{self, Call, Entry, ErrorKind, Event, Progress, Registration, Source, TaskResult};
use crate::async_cluster::{Blocking, block_on};
use crate::history::{self, FanOutHistory, UnfinishedTask};
use crate::pool_set::{MasterEvents, PoolFault, PoolId, PoolSet};
use crate::{Cluster, Error, Plan, Replay, Result, cluster::Host, inputs::InputIndex};

type CallHandler = Box<dyn FnMut(&Call) -> Vec<u8>>;
type StartHandler = Box<dyn FnMut(&api::Started)>;

/// An application's master, once it has registered.
pub struct Master {
    cluster: Rc<dyn Cluster>,
    registration: Registration,
    inputs: InputIndex,
    pools: PoolSet,
    /// The events that came during a turn and are not about any pool.
    unread: Vec<Event>,
    progress: Progress,
    on_call: Option<CallHandler>,
    on_start: Option<StartHandler>,
    /// How many fan-outs this attempt has begun.
    pub(crate) fan_outs: u64,
    /// The results of earlier attempts' fan-outs, which the first fan-out reads from the journal.
    pub(crate) history: Option<FanOutHistory>,
    /// The unfinished tasks of the present fan-out, by their ids.
    pub(crate) fan_out_tasks: BTreeMap<u64, UnfinishedTask>,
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
            inputs: InputIndex::new(&registration.job.steps[0].template.invocation.inputs),
            registration,
            cluster: Rc::new(cluster),
            pools: PoolSet::default(),
            unread: Vec::new(),
            progress: Progress { total: 0, running: 0, tracking: String::new() },
            on_call: None,
            on_start: None,
            fan_outs: 0,
            history: None,
            fan_out_tasks: BTreeMap::new(),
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

    /// Finds one of the master's inputs, or a file inside one.
    pub fn input(&mut self, path: &str) -> Result<api::File> {
        let inputs = &self.registration.job.steps[0].template.invocation.inputs;
        self.inputs.find(&*self.cluster, inputs, path)
    }

    /// Makes a plan to run the input at `program`, with no files and with the job's limits.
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
            let events = block_on(self.pools.receive(&mut Blocking(&*self.cluster), timeout))?;
            self.accept(events);
        }
        Ok(take(&mut self.unread))
    }

    /// Answers `creel call` during turns and fan-outs. By default the answer is the progress.
    pub fn on_call(&mut self, answer: impl FnMut(&Call) -> Vec<u8> + 'static) {
        self.on_call = Some(Box::new(answer));
    }

    /// Calls `handler` with what a node's auxiliary services say of each container that starts,
    /// whether or not it is a pool's.
    pub fn on_start(&mut self, handler: impl FnMut(&api::Started) + 'static) {
        self.on_start = Some(Box::new(handler));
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
        if self.pools.opened() > 0 {
            self.report()?;
        }
        self.cluster.finish(exit_code, message.as_ref())
    }
}

/// A pool runs the tasks that are pushed to it, at any time. It asks for containers as they are
/// needed, reuses them, gives them back on a notice, reruns what was lost, retries what failed,
/// blacklists nodes that keep failing, and journals each result. It can also place tasks near their
/// data, and give stragglers a second run. All of that happens in [`Master::turn`].
impl Master {
    /// Opens a pool.
    pub fn pool(&mut self, plan: Plan) -> PoolId {
        self.pools.open(plan)
    }

    /// Whether the pool could use more tasks now. Pushing only then keeps the master small.
    pub fn has_room(&self, pool: PoolId) -> bool {
        self.pools.has_room(pool)
    }

    /// Adds a task, whose id must be unique in the application. A halted or draining pool drops it.
    pub fn push(&mut self, pool: PoolId, task: api::Task) {
        self.push_near(pool, task, &[]);
    }

    /// Adds a task whose first run should be on one of `nodes`. The manager relaxes that preference
    /// after a short delay.
    pub fn push_near(&mut self, pool: PoolId, task: api::Task, nodes: &[String]) {
        self.pools.push(pool, task, nodes);
    }

    /// Whether the pool has no more results to give.
    pub fn is_idle(&self, pool: PoolId) -> bool {
        self.pools.is_idle(pool)
    }

    /// Whether the pool has dropped its tasks: it was closed, or reached its `max_fails`, or met
    /// an error.
    pub fn is_halted(&self, pool: PoolId) -> bool {
        self.pools.is_halted(pool)
    }

    /// How many second runs of stragglers the pool has started. Ask before closing the pool.
    pub fn speculative_runs(&self, pool: PoolId) -> u64 {
        self.pools.speculative_runs(pool)
    }

    /// Lets the pool's running tasks finish, and drops the others without a result.
    pub fn drain(&mut self, pool: PoolId) {
        self.pools.drain(pool);
    }

    /// Drops the pool's unfinished tasks, and gives its containers back.
    pub fn close(&mut self, pool: PoolId) -> Result<()> {
        block_on(self.pools.close(&mut Blocking(&*self.cluster), pool))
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

    /// Does the first part of a [turn](Self::turn), for a master that checks results before they
    /// count. It must then [record](Self::record) them, and [take the faults](Self::take_fault).
    pub fn poll(&mut self) -> Result<Vec<TaskResult>> {
        block_on(self.pools.dispatch(&mut Blocking(&*self.cluster)))?;
        self.report()?;
        if !self.pools.has_output() && self.pools.has_unfinished_tasks() {
            let events = block_on(self.pools.wait(&mut Blocking(&*self.cluster), None))?;
            self.accept(events);
            self.answer_calls()?;
        }
        Ok(self.pools.take_results())
    }

    /// Like [`Self::poll`], for a master that is given work as it goes. It waits for up to `timeout`
    /// even if no task is unfinished, and also returns the calls, which it leaves unanswered.
    pub fn poll_for(&mut self, timeout: Duration) -> Result<(Vec<TaskResult>, Vec<Event>)> {
        block_on(self.pools.dispatch(&mut Blocking(&*self.cluster)))?;
        self.report()?;
        if !self.pools.has_output() {
            let events = block_on(self.pools.wait(&mut Blocking(&*self.cluster), Some(timeout)))?;
            self.accept(events);
        }
        Ok((self.pools.take_results(), take(&mut self.unread)))
    }

    /// Says whether the pool is to keep containers for which it has no task. At first it does not.
    pub fn keep_idle_containers(&mut self, pool: PoolId, keeps: bool) {
        self.pools.keep_idle_containers(pool, keeps);
    }

    /// Appends results to the journal, and hands them back.
    pub fn record(&mut self, results: Vec<TaskResult>) -> Result<Vec<TaskResult>> {
        let note = history::fingerprint_note(&self.fan_out_tasks, &results);
        let entries = Vec::from_iter(note.into_iter().chain(results.into_iter().map(Entry::Task)));
        if !entries.is_empty() {
            self.cluster.append(&entries)?;
        }
        Ok(entries.into_iter().filter_map(Entry::into_result).collect())
    }

    /// Returns the fault of a pool that has halted because it can run nothing, once for each pool.
    pub fn take_fault(&mut self) -> Option<PoolFault> {
        self.pools.take_fault()
    }

    /// Returns the nodes that have gone silent with a pool's container since the last call. The
    /// kept outputs on them are lost.
    pub fn take_lost_nodes(&mut self) -> Vec<String> {
        self.pools.take_lost_nodes()
    }

    fn accept(&mut self, events: MasterEvents) {
        if let Some(handler) = &mut self.on_start {
            events.started.iter().for_each(handler);
        }
        self.unread.extend(events.others);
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
        self.progress.running = self.pools.running();
        self.cluster.report(&self.progress)
    }
}
