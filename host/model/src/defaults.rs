//! A job, a step and a template with nothing optional set.

use crate::{Job, JobKind, Program, Resource, Step, Template};

impl Template {
    pub fn of(program: Program) -> Self {
        Self {
            program,
            invocation: Default::default(),
            fuel: None,
            timeout: None,
            ok_exit: vec![0],
            allow_net: Vec::new(),
            shuffle: None,
            whole_outputs: false,
            stdin_on_demand: false,
        }
    }
}

impl Step {
    pub fn of(template: Template, resource: Resource) -> Self {
        Self {
            name: String::new(),
            after: Vec::new(),
            template,
            resource,
            retries: 0,
            max_fails: None,
            max_running: None,
            pages: Vec::new(),
            summaries: Vec::new(),
            tasks: 0,
            delivery: Default::default(),
            listing: None,
            role: Default::default(),
        }
    }
}

impl Job {
    pub fn of(kind: JobKind, steps: Vec<Step>) -> Self {
        Self {
            name: String::new(),
            queue: None,
            priority: 0,
            view: Default::default(),
            modify: Default::default(),
            require: Vec::new(),
            lifetime: None,
            queue_timeout: None,
            kind,
            master_memory: Self::MASTER_MEMORY,
            secrets: Vec::new(),
            report: None,
            steps,
        }
    }
}
