//! One step of plain tasks, which run in a pool. Those that the journal holds are skipped.

use std::{mem::take, vec::IntoIter};

use creel_sdk::api::{Content, Entry, File, Step, Task};
use creel_sdk::{Master, Plan, PoolId, Result, TaskSet};

use crate::stage::Stage;

pub struct ArrayRun {
    step: Step,
    succeeded: u64,
    failed: u64,
    /// The tasks for which earlier attempts have results.
    done: TaskSet,
    inherited: Option<File>,
    pool: Option<PoolId>,
    pages: IntoIter<Content>,
    tasks: IntoIter<Task>,
}

impl ArrayRun {
    pub fn new(mut step: Step) -> Self {
        Self {
            pages: take(&mut step.pages).into_iter(),
            step,
            succeeded: 0,
            failed: 0,
            done: TaskSet::default(),
            inherited: None,
            pool: None,
            tasks: IntoIter::default(),
        }
    }

    /// How many more failures will end the step.
    fn fails_left(&self) -> Option<u64> {
        self.step.max_fails.map(|most| most.max(1).saturating_sub(self.failed))
    }

    fn open_pool(&mut self, master: &mut Master) -> PoolId {
        let mut plan = Plan { max_fails: self.fails_left(), ..Plan::of(&self.step) };
        if plan.max_fails == Some(0) || self.succeeded + self.failed == self.step.tasks {
            self.pages = IntoIter::default();
        }
        plan.template.invocation.inputs.extend(self.inherited.clone());
        *self.pool.insert(master.pool(plan))
    }
}

impl Stage for ArrayRun {
    fn start(&mut self, inherited: Option<File>) {
        self.inherited = inherited;
    }

    fn advance(&mut self, master: &mut Master, may_open: bool) -> Result<bool> {
        let pool = self.pool.unwrap_or_else(|| self.open_pool(master));
        while master.has_room(pool) {
            match self.tasks.next() {
                Some(task) if self.done.contains(task.name.id) => {}
                Some(mut task) => {
                    // A task's own input at the top would take the place of the inherited one.
                    let inputs = &mut task.invocation.inputs;
                    if inputs.iter().any(|input| input.path.is_empty()) {
                        inputs.extend(self.inherited.clone());
                    }
                    master.push(pool, task);
                }
                None if may_open && let Some(page) = self.pages.next() => {
                    self.tasks = master.cluster().read_tasks(&page)?.into_iter();
                }
                None => break,
            }
        }
        let exhausted = self.tasks.len() + self.pages.len() == 0 || master.is_halted(pool);
        let is_over = exhausted && master.is_idle(pool);
        if is_over {
            master.close(pool)?;
        }
        Ok(!is_over)
    }

    fn pool(&self) -> Option<PoolId> {
        self.pool
    }

    fn is_repeat(&self, id: u64) -> bool {
        self.done.contains(id)
    }

    fn apply(&mut self, master: &mut Master, entry: &Entry) -> Result<()> {
        let Entry::Task(result) = entry else { return Ok(()) };
        if self.pool.is_none() {
            self.done.insert(result.name.id);
        }
        if result.outcome.failure.is_none() {
            self.succeeded += 1;
            return Ok(());
        }
        self.failed += 1;
        // The pool counts failures too, but it does not know of clashes.
        self.pool.filter(|_| self.fails_left() == Some(0)).map_or(Ok(()), |pool| master.close(pool))
    }

    fn holds_a_page(&self) -> bool {
        self.tasks.len() > 0
    }

    fn summary(&self) -> Result<String, String> {
        let Self { step: Step { tasks, .. }, succeeded, failed, .. } = self;
        let rest = match tasks.saturating_sub(succeeded + failed) {
            0 if *failed == 0 => return Ok(String::new()),
            0 => String::new(),
            unfinished => format!(", and the `max-fails` option stopped {unfinished} more"),
        };
        Err(format!("{failed} of {tasks} tasks failed{rest}"))
    }
}
