//! Gives a container that runs one template again and again an engine of its own.
//!
//! Sandboxes that share an engine also share its pool's counters and its code's reference counts.
//! Cores that take those from each other spend a sixth more on each short task.

use std::sync::Arc;

use creel_sandbox::{LinkedProgram, POOL_MEMORY_BYTES};

use super::executor::TaskExecutor;
use crate::{app::PreparedTemplate, programs::DedicatedProgram};

/// An engine takes about as long to make as a hundred short tasks take to run, so one is tried for
/// only once in this many.
const TASKS_PER_TRY: u64 = 2048;

/// The tasks of one template that a container has run in a row.
#[derive(Default)]
pub struct TaskStreak<'a> {
    template: Option<Arc<PreparedTemplate>>,
    tasks: u64,
    program: Option<DedicatedProgram<'a>>,
}

impl<'a> TaskStreak<'a> {
    /// Counts a task that is about to run. Returns its program, if that has its own engine.
    pub fn add(
        &mut self,
        executor: &'a TaskExecutor,
        template: &Arc<PreparedTemplate>,
    ) -> Option<&LinkedProgram> {
        if !self.template.as_ref().is_some_and(|last| Arc::ptr_eq(last, template)) {
            *self = Self { template: Some(template.clone()), ..Self::default() };
        }
        self.tasks += 1;
        if self.program.is_none()
            && self.tasks.is_multiple_of(TASKS_PER_TRY)
            && executor.container.resource.memory <= POOL_MEMORY_BYTES
        {
            self.program = executor.app.programs.dedicate(template.code_for_pool()?);
        }
        self.program.as_ref().map(|program| &program.linked)
    }
}
