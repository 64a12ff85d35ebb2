//! Running an iterator of tasks, with a pool for each shape among them.

use std::{collections::BTreeMap, iter::Fuse, ops::Deref, ops::Range, rc::Rc};

use crate::api::{Entry, ErrorKind, TaskResult};
use crate::{Cluster, Error, Master, PoolId, Replay, Result, Task, TaskSet, task::Shape};

/// A task's id is its fan-out's number, and then its position in these many bits.
const POSITION_BITS: u32 = 40;
/// How many shapes of task may be unfinished at once.
const SHAPES: usize = 256;

impl Master {
    /// Runs `tasks`, taking them only as they are needed, and yields each one's result as it ends.
    /// A failed task is an error with [`Error::task`] set, and the others go on; any other error is
    /// the last item. Dropping the iterator stops what still runs.
    ///
    /// After a restart, the results that the journal holds are yielded first and their tasks are
    /// skipped. So each attempt must make the same fan-outs, of the same tasks, in the same order.
    pub fn fan_out<T: IntoIterator<Item = Task>>(&mut self, tasks: T) -> FanOut<'_, T::IntoIter> {
        self.fan_outs += 1;
        FanOut {
            number: self.fan_outs - 1,
            earlier: self.progress().total,
            master: self,
            tasks: tasks.into_iter().fuse(),
            taken: 0,
            replayed: 0,
            replay: None,
            done: TaskSet::default(),
            pools: Vec::new(),
            last: None,
            results: Vec::new().into_iter(),
            max_running: None,
            reuse: true,
            broken: false,
        }
    }

    /// The journal's batches that hold a fan-out's results.
    fn batches_of(&mut self, fan_out: u64) -> Result<Range<u64>> {
        if self.past_fan_outs.is_none() {
            let mut past = BTreeMap::new();
            for batch in 0..self.registration().journal_batches {
                let entries = self.cluster().read_journal(batch)?;
                for result in entries.into_iter().filter_map(Entry::into_result) {
                    let batches = past.entry(result.name.id >> POSITION_BITS).or_insert(batch..0);
                    batches.end = batch + 1;
                }
            }
            self.past_fan_outs = Some(past);
        }
        Ok(self.past_fan_outs.as_mut().and_then(|past| past.remove(&fan_out)).unwrap_or_default())
    }
}

#[must_use = "tasks run only while the results are being read"]
pub struct FanOut<'a, T> {
    master: &'a mut Master,
    number: u64,
    /// How many tasks the master had before this fan-out.
    earlier: u64,
    tasks: Fuse<T>,
    taken: u64,
    /// How many an earlier attempt is known to have taken.
    replayed: u64,
    replay: Option<Replay>,
    done: TaskSet,
    pools: Vec<(Shape, PoolId)>,
    /// The pool that took the last task.
    last: Option<PoolId>,
    results: std::vec::IntoIter<TaskResult>,
    max_running: Option<u64>,
    reuse: bool,
    broken: bool,
}

impl<T: Iterator<Item = Task>> FanOut<'_, T> {
    /// Limits how many tasks with the same program and limits run at once.
    pub fn max_running(mut self, tasks: u64) -> Self {
        self.max_running = Some(tasks);
        self
    }

    /// Asks the manager for a container for each task, as in YARN.
    pub fn container_per_task(mut self) -> Self {
        self.reuse = false;
        self
    }

    fn next_result(&mut self) -> Result<Option<TaskResult>> {
        if let Some(result) = self.next_replayed()? {
            return Ok(Some(result));
        }
        while self.results.len() == 0 {
            let exhausted = self.feed()?;
            self.close_idle_pools()?;
            if exhausted && self.pools.is_empty() {
                break;
            }
            self.results = self.master.turn()?.into_iter();
        }
        Ok(self.results.next())
    }

    fn next_replayed(&mut self) -> Result<Option<TaskResult>> {
        let replay = match &mut self.replay {
            Some(replay) => replay,
            unread => unread
                .insert(Replay::new(self.master.cluster(), self.master.batches_of(self.number)?)),
        };
        for entry in replay {
            if let Entry::Task(result) = entry?
                && result.name.id >> POSITION_BITS == self.number
                && self.done.insert(result.name.id)
            {
                // Tasks keep the numbers that an earlier attempt began to give them.
                let count = result.name.id % (1 << POSITION_BITS) + 1;
                self.earlier = result.name.index.saturating_sub(count);
                self.replayed = self.replayed.max(count);
                return Ok(Some(result));
            }
        }
        Ok(None)
    }

    /// Takes tasks while there is room for them, and returns whether they have run out.
    fn feed(&mut self) -> Result<bool> {
        let mut exhausted = false;
        while self.pools.len() < SHAPES && self.last.is_none_or(|pool| self.master.has_room(pool)) {
            let Some(task) = self.tasks.next() else {
                exhausted = true;
                break;
            };
            let id = self.number << POSITION_BITS | self.taken;
            self.taken += 1;
            if !self.done.contains(id) {
                let pool = self.pool_for(&task.shape)?;
                let task = task.resolve(self.master, id, self.earlier + self.taken)?;
                self.master.push(pool, task);
                self.last = Some(pool);
            }
        }
        // An endless iterator's lower bound says nothing.
        let remaining = match self.tasks.size_hint() {
            (least, Some(_)) => least as u64,
            (_, None) => 0,
        };
        self.master.progress().total = (self.earlier + self.taken).saturating_add(remaining);
        Ok(exhausted)
    }

    fn pool_for(&mut self, shape: &Shape) -> Result<PoolId> {
        if let Some((_, pool)) = self.pools.iter().find(|(known, _)| known == shape) {
            return Ok(*pool);
        }
        let mut plan = shape.plan(self.master)?;
        plan.max_running = self.max_running.or(plan.max_running);
        plan.max_fails = None;
        plan.reuse = self.reuse;
        let pool = self.master.pool(plan);
        self.pools.push((shape.clone(), pool));
        Ok(pool)
    }

    fn close_idle_pools(&mut self) -> Result<()> {
        while let Some(at) = self.pools.iter().position(|(_, pool)| self.master.is_idle(*pool)) {
            let (_, pool) = self.pools.swap_remove(at);
            self.last.take_if(|last| *last == pool);
            self.master.close(pool)?;
        }
        Ok(())
    }

    fn judge(&self, result: TaskResult) -> Result<Output> {
        let Some(failure) = &result.outcome.failure else {
            return Ok(Output { result, cluster: self.master.cluster() });
        };
        let TaskResult { name, node, attempts, .. } = &result;
        let (index, app) = (name.index, &self.master.registration().application);
        let message = format!(
            "task {index} ({}) failed on {node}, at attempt {attempts}: {}\n\
             help: `creel logs {app} --task {index}` shows its output",
            name.item, failure.message
        );
        Err(Error { task: Some(Box::new(result)), ..Error::new(ErrorKind::Failed, message) })
    }
}

impl<T: Iterator<Item = Task>> Iterator for FanOut<'_, T> {
    type Item = Result<Output>;

    fn next(&mut self) -> Option<Result<Output>> {
        if self.broken {
            return None;
        }
        let result = self.next_result().transpose()?;
        self.broken = result.is_err();
        Some(result.and_then(|result| self.judge(result)))
    }
}

impl<T> Drop for FanOut<'_, T> {
    fn drop(&mut self) {
        self.master.progress().total = self.earlier + self.taken.max(self.replayed);
        for (_, pool) in &self.pools {
            // Only a session that is over refuses this, and the master's next call will say so.
            self.master.close(*pool).ok();
        }
    }
}

/// A task that succeeded.
pub struct Output {
    result: TaskResult,
    cluster: Rc<dyn Cluster>,
}

impl Output {
    /// The task's position in its fan-out, from 0.
    pub fn position(&self) -> u64 {
        self.name.id % (1 << POSITION_BITS)
    }

    /// Its standard output.
    pub fn bytes(&self) -> Result<Vec<u8>> {
        self.cluster.read_all(&self.outcome.stdout)
    }

    /// Its standard output, which must be UTF-8.
    pub fn text(&self) -> Result<String> {
        Ok(String::from_utf8(self.bytes()?)?)
    }
}

impl Deref for Output {
    type Target = TaskResult;

    fn deref(&self) -> &TaskResult {
        &self.result
    }
}
