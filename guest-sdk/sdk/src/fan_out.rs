//! Running an iterator of tasks, with a pool for each shape among them.

use std::{collections::BTreeMap, iter::Fuse, ops::Deref, rc::Rc};

use crate::api::{ErrorKind, TaskResult};
use crate::past::{Asked, Fingerprint, POSITION_BITS, Past, Place};
use crate::{Cluster, Error, Master, PoolId, Result, Task, task::Shape};

/// How many tasks are matched to earlier attempts' results before those are read. If the tasks come
/// in a new order, the journal is read once for each so many.
const REPLAY_WINDOW: usize = 1 << 16;
/// How many shapes of task may be unfinished at once.
const SHAPES: usize = 256;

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
            earlier: self.progress().total,
            master: self,
            tasks: tasks.into_iter().fuse(),
            taken: 0,
            numbered: 0,
            replays: BTreeMap::new(),
            pools: Vec::new(),
            last: None,
            results: Vec::new().into_iter(),
            max_running: None,
            reuse: true,
            broken: false,
        }
    }

    fn past(&mut self) -> Result<&mut Past> {
        let past = match self.past.take() {
            Some(past) => past,
            None => Past::read(&*self.cluster(), self.registration().journal_batches)?,
        };
        Ok(self.past.insert(past))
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
    /// How many of this fan-out's ids have been given out or passed over.
    numbered: u64,
    /// The results to replay, each with the position of the task that it answers.
    replays: BTreeMap<Place, u64>,
    pools: Vec<(Shape, PoolId)>,
    /// The pool that took the last task.
    last: Option<PoolId>,
    /// Each with its task's position.
    results: std::vec::IntoIter<(u64, TaskResult)>,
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
            Some((self.replays.remove(&Place { batch, entry })?, read.into_result()?))
        });
        Ok(wanted.collect())
    }

    fn turn(&mut self) -> Result<Vec<(u64, TaskResult)>> {
        let results = self.master.turn()?.into_iter().map(|result| {
            let (id, asked) = (result.name.id, self.master.asked.remove(&result.name.id));
            (asked.map_or(id % (1 << POSITION_BITS), |asked| asked.position), result)
        });
        Ok(results.collect())
    }

    /// Takes tasks while there is room for them, and returns whether they have run out.
    fn feed(&mut self) -> Result<bool> {
        // Tasks keep the indexes that an earlier attempt began to give them.
        self.earlier =
            self.master.past()?.earlier.get(&self.number).copied().unwrap_or(self.earlier);
        let mut exhausted = false;
        while self.pools.len() < SHAPES
            && self.replays.len() < REPLAY_WINDOW
            && self.last.is_none_or(|pool| self.master.has_room(pool))
        {
            let Some(task) = self.tasks.next() else {
                exhausted = true;
                break;
            };
            let asked = Asked { fingerprint: Fingerprint::of(&task), position: self.taken };
            self.taken += 1;
            match self.master.past()?.take(asked.fingerprint) {
                Some(place) => drop(self.replays.insert(place, asked.position)),
                None => self.push(task, asked)?,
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

    /// Gives the task the first id that no result has, which in a first attempt is its position.
    fn push(&mut self, task: Task, asked: Asked) -> Result<()> {
        let id = loop {
            let id = self.number << POSITION_BITS | self.numbered;
            self.numbered += 1;
            if !self.master.past()?.ids.contains(id) {
                break id;
            }
        };
        let pool = self.pool_for(&task.shape)?;
        let task = task.resolve(self.master, id, self.earlier + self.numbered)?;
        self.master.asked.insert(id, asked);
        self.master.push(pool, task);
        self.last = Some(pool);
        Ok(())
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

    /// The master sees a result under the name that its position gives it in this attempt.
    fn judge(&self, (position, mut result): (u64, TaskResult)) -> Result<Output> {
        let index = std::mem::replace(&mut result.name.index, self.earlier + position + 1);
        result.name.id = self.number << POSITION_BITS | position;
        let Some(failure) = &result.outcome.failure else {
            return Ok(Output { result, cluster: self.master.cluster() });
        };
        let TaskResult { name, node, attempts, .. } = &result;
        let app = &self.master.registration().application;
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
        self.master.progress().total = self.earlier + self.taken.max(self.numbered);
        self.master.asked.clear();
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
