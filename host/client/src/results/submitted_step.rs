//! The paths that one step of a submitted job gives each of its tasks' results.

use creel_items::{ColumnSplitter, Names, Pattern, PlaceholderValues, Syntax, late_patterns};
use creel_model::{Result, Step, Task, TaskPath};

use super::observer::StdStream;

/// A path at which results may be delivered.
pub struct DeclaredPath<P> {
    pub path: P,
    /// The start of the path that its user wrote. If an earlier step named the task's item, the rest
    /// is that step's word, and must stay below this.
    pub named: P,
}

pub struct StepPaths {
    names: Names,
    splitter: Option<ColumnSplitter>,
    streams: [Option<Pattern>; 2],
    /// The outputs that have placeholders, if the step's tasks were listed in the cluster.
    late_outputs: Option<Vec<Pattern>>,
}

impl StepPaths {
    pub fn new(step: &Step, is_array: bool) -> Result<Self> {
        let (delivery, syntax) = (&step.delivery, Syntax::of(is_array, &step.delivery));
        let colsep = delivery.colsep.as_deref().filter(|_| is_array);
        Ok(Self {
            names: Names::new(delivery.names.clone()),
            splitter: colsep.map(ColumnSplitter::new).transpose()?,
            streams: [&delivery.stdout, &delivery.stderr]
                .map(|path| path.as_ref().map(|path| Pattern::new(path, syntax))),
            late_outputs: late_patterns(step).map(|patterns| patterns.own.outputs),
        })
    }

    fn fill(
        &mut self,
        pattern: &Pattern,
        task: &Task,
        position: u64,
    ) -> Result<DeclaredPath<String>> {
        let (item, names, values) = (&task.name.item, &self.names, task.invocation.values());
        let columns = &self.splitter.as_mut().map_or(Vec::new(), |splitter| splitter.split(item));
        let path = pattern.fill(PlaceholderValues { item, position, columns, names, values })?;
        let named = match pattern.start() {
            start if self.late_outputs.is_some() && pattern.varies() => {
                &start[..start.rfind('/').map_or(0, |slash| slash + 1)]
            }
            _ => &path,
        };
        Ok(DeclaredPath { named: named.into(), path })
    }

    /// Returns the file for one of a task's streams, if that stream goes to a file.
    pub fn stream(
        &mut self,
        stream: StdStream,
        task: &Task,
        position: u64,
    ) -> Result<Option<DeclaredPath<String>>> {
        self.streams[stream as usize]
            .clone()
            .map(|path| self.fill(&path, task, position))
            .transpose()
    }

    /// Returns the outputs that a task has besides those of its step. A node made the tasks that were
    /// listed in the cluster, so their outputs are worked out again from the job's own patterns.
    pub fn outputs(&mut self, task: &Task, position: u64) -> Result<Vec<DeclaredPath<TaskPath>>> {
        let Some(patterns) = self.late_outputs.clone() else {
            return Ok(task.invocation.outputs.iter().map(DeclaredPath::whole).collect());
        };
        let output = |pattern| {
            let DeclaredPath { path, named } = self.fill(pattern, task, position)?;
            Ok(DeclaredPath { path: path.parse()?, named: named.parse()? })
        };
        patterns.iter().map(output).collect()
    }
}

impl<P: Clone> DeclaredPath<P> {
    pub fn whole(path: &P) -> Self {
        Self { path: path.clone(), named: path.clone() }
    }
}
