//! Runs an iterator of tasks, with a pool for each shape among them.

use std::{collections::BTreeMap, iter::Fuse, ops::Deref, rc::Rc};

use crate::api::{ErrorKind, TaskResult};
use crate::history::{
    FanOutHistory, JournalPosition, POSITION_BITS, TaskFingerprint, UnfinishedTask,
};
use crate::{Cluster, Error, Master, PoolId, Result, Task, task::TaskShape};

/// This many tasks are matched to earlier attempts' results before those results are read. If the
/// tasks come in a new order, the whole journal is read once for each such window.
const REPLAY_WINDOW: usize = 1 << 16;
/// A fan-out has at most this many pools, and so this many shapes of unfinished task.
const MAX_POOLS: usize = 256;

impl Master {
    /// Runs `tasks`, taking them only as they are needed, and yields each one's result as it ends.
    /// A failed task is an error with [`Error::task`] set, and the others go on; any other error is
    /// the last item. Dropping the iterator stops what still runs.
    ///
    /// After a restart, a task that is the same as one that an earlier attempt finished is not run
    /// again: its result comes from the journal. The tasks may come in any order.
    pub fn fan_out<T: IntoIterator<Item = Task>>(&mut self, tasks: T) -> FanOut<'_, T::IntoIter> {
        self.fan_outs += 1;
        FanOut {
            number: self.fan_outs - 1,
            index_offset: self.progress().total,
            master: self,
            tasks: tasks.into_iter().fuse(),
            taken: 0,
            ids_used: 0,
            replays: BTreeMap::new(),
            pools: Vec::new(),
            last_pool: None,
            results: Vec::new().into_iter(),
            max_running: None,
            reuse: true,
            has_failed: false,
        }
    }

    fn history(&mut self) -> Result<&mut FanOutHistory> {
        let history = match self.history.take() {
            Some(history) => history,
            None => FanOutHistory::read(&*self.cluster(), self.registration().journal_batches)?,
        };
        Ok(self.history.insert(history))
    }
}

#[must_use = "tasks run only while the results are being read"]
pub struct FanOut<'a, T> {
    master: &'a mut Master,
    /// The fan-out's number among its master's, from 0.
    number: u64,
    /// How many tasks the master had before this fan-out.
    index_offset: u64,
    tasks: Fuse<T>,
    /// How many tasks have been taken from the iterator.
    taken: u64,
    /// How many of this fan-out's ids have been given out or passed over.
    ids_used: u64,
    /// The results to replay, each with the position of the task that it answers.
    replays: BTreeMap<JournalPosition, u64>,
    pools: Vec<(TaskShape, PoolId)>,
    /// The pool that took the last task.
    last_pool: Option<PoolId>,
    /// The results that have yet to be yielded, each with its task's position.
    results: std::vec::IntoIter<(u64, TaskResult)>,
    max_running: Option<u64>,
    reuse: bool,
    has_failed: bool,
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

    fn next_result(&mut self) -> Result<Option<(u64, TaskResult)>> {
        while self.results.len() == 0 {
            if self.replays.is_empty() {
                let exhausted = self.feed()?;
                self.close_idle_pools()?;
                if exhausted && self.pools.is_empty() && self.replays.is_empty() {
                    break;
                }
            }
            self.results = match self.replays.first_key_value() {
                Some((place, _)) => self.replay(place.batch)?,
                None => self.turn()?,
            }
            .into_iter();
        }
        Ok(self.results.next())
    }

    fn replay(&mut self, batch: u32) -> Result<Vec<(u64, TaskResult)>> {
        let entries = self.master.cluster().read_journal(batch.into())?;
        let wanted = (0..).zip(entries).filter_map(|(entry, read)| {
            Some((self.replays.remove(&JournalPosition { batch, entry })?, read.into_result()?))
        });
        Ok(wanted.collect())
    }

    fn turn(&mut self) -> Result<Vec<(u64, TaskResult)>> {
        let results = self.master.turn()?.into_iter().map(|result| {
            let id = result.name.id;
            let unfinished = self.master.fan_out_tasks.remove(&id);
            (unfinished.map_or(id % (1 << POSITION_BITS), |it| it.position), result)
        });
        Ok(results.collect())
    }

    /// Takes tasks while there is room for them, and returns whether they have run out.
    fn feed(&mut self) -> Result<bool> {
        // Tasks keep the indexes that an earlier attempt began to give them.
        self.index_offset = self
            .master
            .history()?
            .index_offsets
            .get(&self.number)
            .copied()
            .unwrap_or(self.index_offset);
        let mut exhausted = false;
        while self.pools.len() < MAX_POOLS
            && self.replays.len() < REPLAY_WINDOW
            && self.last_pool.is_none_or(|pool| self.master.has_room(pool))
        {
            let Some(task) = self.tasks.next() else {
                exhausted = true;
                break;
            };
            let unfinished =
                UnfinishedTask { fingerprint: TaskFingerprint::of(&task), position: self.taken };
            self.taken += 1;
            match self.master.history()?.take(unfinished.fingerprint) {
                Some(place) => drop(self.replays.insert(place, unfinished.position)),
                None => self.push(task, unfinished)?,
            }
        }
        // An endless iterator's lower bound says nothing.
        let remaining = match self.tasks.size_hint() {
            (least, Some(_)) => least as u64,
            (_, None) => 0,
        };
        self.master.progress().total = (self.index_offset + self.taken).saturating_add(remaining);
        Ok(exhausted)
    }

    /// Gives the task the first id that no result has, which in a first attempt is its position.
    fn push(&mut self, task: Task, unfinished: UnfinishedTask) -> Result<()> {
        let id = loop {
            let id = self.number << POSITION_BITS | self.ids_used;
            self.ids_used += 1;
            if !self.master.history()?.ids.contains(id) {
                break id;
            }
        };
        let pool = self.pool_for(&task.shape)?;
        let task = task.resolve(self.master, id, self.index_offset + self.ids_used)?;
        self.master.fan_out_tasks.insert(id, unfinished);
        self.master.push(pool, task);
        self.last_pool = Some(pool);
        Ok(())
    }

    fn pool_for(&mut self, shape: &TaskShape) -> Result<PoolId> {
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
            self.last_pool.take_if(|last| *last == pool);
            self.master.close(pool)?;
        }
        Ok(())
    }

    /// Renames a result after its task's position in this attempt, and turns a failure into an
    /// error.
    fn output_of(&self, (position, mut result): (u64, TaskResult)) -> Result<Output> {
        let index = std::mem::replace(&mut result.name.index, self.index_offset + position + 1);
        result.name.id = self.number << POSITION_BITS | position;
        let Some(failure) = &result.outcome.failure else {
            return Ok(Output { result, cluster: self.master.cluster() });
        };
        let TaskResult { name, node, attempts, .. } = &result;
        let app = &self.master.registration().application;
        let message = format!(
            "task {index} ({}) failed on {node}, at attempt {attempts}: {}\n\
             help: the `logs` command shows the output of task {index} of {app}",
            name.item, failure.message
        );
        Err(Error { task: Some(Box::new(result)), ..Error::new(ErrorKind::Failed, message) })
    }
}

impl<T: Iterator<Item = Task>> Iterator for FanOut<'_, T> {
    type Item = Result<Output>;

    fn next(&mut self) -> Option<Result<Output>> {
        if self.has_failed {
            return None;
        }
        let result = self.next_result().transpose()?;
        self.has_failed = result.is_err();
        Some(result.and_then(|result| self.output_of(result)))
    }
}

impl<T> Drop for FanOut<'_, T> {
    fn drop(&mut self) {
        self.master.progress().total = self.index_offset + self.taken.max(self.ids_used);
        self.master.fan_out_tasks.clear();
        for (_, pool) in &self.pools {
            // Closing fails only if the master's session is over, which its next call will report.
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

    /// The task's standard output.
    pub fn bytes(&self) -> Result<Vec<u8>> {
        self.cluster.read_all(&self.outcome.stdout)
    }

    /// The task's standard output, which must be UTF-8.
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
