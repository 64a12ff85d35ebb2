//! A task for [`Master::fan_out`], described by its program's path and what differs from the
//! defaults that `creel run` gave.

use std::time::Duration;

use crate::api::{self, Content, Invocation, TaskName};
use crate::{Master, Plan, Result};

/// One run of a program, for [`Master::fan_out`].
#[derive(Clone, Debug, Hash)]
pub struct Task {
    pub(crate) shape: TaskShape,
    invocation: Invocation,
    inputs: Vec<String>,
    item: Option<String>,
}

/// A task's program and limits. Tasks of one shape share a pool, and so can share a container.
#[derive(Clone, Debug, Default, PartialEq, Hash)]
pub struct TaskShape {
    program: String,
    names_its_inputs: bool,
    millicores: Option<u64>,
    memory: Option<u64>,
    disk: Option<u64>,
    fuel: Option<u64>,
    timeout: Option<Duration>,
    retries: Option<u32>,
}

impl Task {
    /// A run of one of the master's inputs. It sees all of those inputs, unless it names some with
    /// [`Self::input`] or [`Self::file`].
    pub fn new(program: impl Into<String>) -> Self {
        let shape = TaskShape { program: program.into(), ..TaskShape::default() };
        Self { shape, invocation: Invocation::default(), inputs: Vec::new(), item: None }
    }

    pub fn arg(mut self, arg: impl ToString) -> Self {
        self.invocation.args.push(arg.to_string());
        self
    }

    pub fn env(mut self, key: impl Into<String>, value: impl Into<String>) -> Self {
        self.invocation.env.push((key.into(), value.into()));
        self
    }

    /// Gives the task one of the master's inputs, or a file inside one, at the same path.
    pub fn input(mut self, path: impl Into<String>) -> Self {
        self.shape.names_its_inputs = true;
        self.inputs.push(path.into());
        self
    }

    /// Gives the task a file or folder, such as an earlier task's output.
    pub fn file(mut self, file: api::File) -> Self {
        self.shape.names_its_inputs = true;
        self.invocation.inputs.push(file);
        self
    }

    /// Sets the task's standard input: an earlier task's `stdout`, or what
    /// [`crate::Cluster::write`] made.
    pub fn stdin(mut self, content: Content) -> Self {
        self.invocation.stdin = Some(content);
        self
    }

    /// Declares a file or folder that the task must write.
    pub fn output(mut self, path: impl Into<String>) -> Self {
        self.invocation.outputs.push(path.into());
        self
    }

    /// Sets what `creel tasks` and errors call the task. The default is its arguments.
    pub fn item(mut self, item: impl Into<String>) -> Self {
        self.item = Some(item.into());
        self
    }

    /// Sets the task's vcores, in steps of 0.001.
    pub fn cpu(mut self, vcores: f64) -> Self {
        self.shape.millicores = Some((vcores * 1000.0).round() as u64);
        self
    }

    pub fn memory(mut self, bytes: u64) -> Self {
        self.shape.memory = Some(bytes);
        self
    }

    pub fn disk(mut self, bytes: u64) -> Self {
        self.shape.disk = Some(bytes);
        self
    }

    pub fn fuel(mut self, fuel: u64) -> Self {
        self.shape.fuel = Some(fuel);
        self
    }

    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.shape.timeout = Some(timeout);
        self
    }

    /// Sets how many times the task may run and fail. Lost containers do not count.
    pub fn attempts(mut self, attempts: u32) -> Self {
        self.shape.retries = Some(attempts.saturating_sub(1));
        self
    }

    pub(crate) fn resolve(mut self, master: &mut Master, id: u64, index: u64) -> Result<api::Task> {
        for path in &self.inputs {
            self.invocation.inputs.push(master.input(path)?);
        }
        let item = self.item.unwrap_or_else(|| self.invocation.args.join(" "));
        Ok(api::Task { name: TaskName { id, index, item }, invocation: self.invocation })
    }
}

impl TaskShape {
    pub fn plan(&self, master: &mut Master) -> Result<Plan> {
        let mut plan = master.plan(&self.program)?;
        let Plan { template, need: api::Need { resources, .. }, retries, .. } = &mut plan;
        if !self.names_its_inputs {
            let own = &master.registration().job.steps[0].template.invocation;
            template.invocation.inputs = own.inputs.clone();
        }
        resources.millicores = self.millicores.unwrap_or(resources.millicores);
        resources.memory = self.memory.unwrap_or(resources.memory);
        resources.disk = self.disk.unwrap_or(resources.disk);
        template.fuel = self.fuel.or(template.fuel);
        template.timeout = self.timeout.map(crate::nanoseconds).or(template.timeout);
        *retries = self.retries.unwrap_or(*retries);
        Ok(plan)
    }
}
