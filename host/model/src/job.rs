//! What a user submits.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::{Acl, Code, Content, Label, Program, QueueName, Resource, SecretName, Template};
use crate::{
    CacheMode, ListedTasks, Listing, Visibility, index::PageSummary, is_default, units::MIB,
};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Job {
    pub name: String,
    /// `None` leaves it to the cluster's placement rules.
    pub queue: Option<QueueName>,
    /// Among its user's applications in the queue, a higher priority is served first.
    pub priority: i32,
    pub view: Acl,
    pub modify: Acl,
    /// Labels that a node must have to run this job's tasks.
    pub require: Vec<Label>,
    /// The application is killed this long after it is submitted.
    pub lifetime: Option<Duration>,
    /// The application fails if it has waited this long for its first container.
    pub queue_timeout: Option<Duration>,
    pub kind: JobKind,
    pub master_memory: u64,
    /// The owner's secrets that every task gets as variables.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub secrets: Vec<SecretName>,
    /// The local path of the table of results. The cluster only keeps this for `creel fetch`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub report: Option<String>,
    /// The steps, of which there is at least one.
    pub steps: Vec<Step>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum JobKind {
    /// The one step's template runs once, as the first container, with no master.
    Program,
    /// The one step's program is the user's own master. The step's resource, fuel, timeout and
    /// retries are the defaults for that master's tasks.
    Master,
    /// The built-in master runs each step's tasks: an array if there is one step, else a workflow.
    Tasks,
    /// The built-in master runs a step of maps, and then one of reduces if there is one.
    MapReduce,
}

impl JobKind {
    /// Whether its steps list their tasks, which the built-in master runs.
    pub fn is_built_in(self) -> bool {
        matches!(self, Self::Tasks | Self::MapReduce)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Step {
    /// The step's name in a workflow, and otherwise empty.
    pub name: String,
    /// Earlier steps, by position, that must succeed first. Their outputs become inputs.
    pub after: Vec<u32>,
    pub template: Template,
    /// The size of each task's container.
    pub resource: Resource,
    pub retries: u32,
    pub max_fails: Option<u64>,
    pub max_running: Option<u64>,
    /// The tasks in order, as [packed](crate::codec::pack) pages of [`crate::Task`].
    pub pages: Vec<Content>,
    /// A summary of each page, or none at all.
    #[serde(default, skip_serializing_if = "is_default")]
    pub summaries: Vec<PageSummary>,
    /// How many tasks the pages hold.
    pub tasks: u64,
    pub delivery: Delivery,
    #[serde(default, skip_serializing_if = "is_default")]
    pub listing: Option<Box<Listing>>,
    /// Read this through [`Job::role`].
    #[serde(default, skip_serializing_if = "is_default")]
    pub role: StepRole,
}

/// What a step's tasks are. A MapReduce is a step of maps and, unless it has no reducers, the step of
/// reduces right after it. The [`Delivery::stdout`] of the last of these is the folder for the parts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum StepRole {
    #[default]
    Tasks,
    Maps,
    Reduces,
}

impl Step {
    /// Whether the step's tasks are yet to be listed.
    pub fn is_unlisted(&self) -> bool {
        self.listing.as_ref().is_some_and(|listing| !listing.is_done)
    }

    /// Whether each task has a program of its own.
    pub fn has_own_programs(&self) -> bool {
        self.template.program.code == Code::PerTask
    }

    /// Returns the page with the task that has `offset` tasks before it, and how many of those are in
    /// earlier pages. It finds nothing in a step that has no summaries.
    pub fn page_of(&self, offset: u64) -> Option<(&Content, u64)> {
        let mut skipped = 0_u64;
        for (page, summary) in self.pages.iter().zip(&self.summaries) {
            if offset - skipped < summary.tasks {
                return Some((page, skipped));
            }
            skipped += summary.tasks;
        }
        None
    }

    pub fn set_tasks(&mut self, listed: ListedTasks) {
        (self.pages, self.summaries, self.tasks) = (listed.pages, listed.summaries, listed.tasks);
        self.delivery.names = listed.names;
    }

    /// The first id of the step at `position`, if it is one whose tasks are listed after the others'.
    pub fn first_late_id(position: usize) -> u64 {
        (position as u64 + 1) << 32
    }
}

/// How a client hands a step's results over. The cluster only keeps this for `creel fetch`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Delivery {
    /// The local paths for each task's standard output and error, with their placeholders unfilled.
    pub stdout: Option<String>,
    pub stderr: Option<String>,
    pub colsep: Option<String>,
    pub tag: bool,
    /// Whether each task's output is printed as soon as it finishes.
    #[serde(skip_serializing_if = "is_default")]
    pub unordered: bool,
    /// The names of a table's columns and of the parameters, for each task's
    /// [values](crate::TaskExtras::values).
    #[serde(skip_serializing_if = "is_default")]
    pub names: Vec<String>,
}

impl Job {
    /// The vcores that a master is promised; like any container it may borrow idle ones.
    pub const MASTER_MILLICORES: u64 = 100;
    /// A master's memory, unless the job asks for another amount.
    pub const MASTER_MEMORY: u64 = 128 * MIB;
    /// What a master may write: files, standard output and standard error.
    pub const MASTER_DISK: u64 = 256 * MIB;
    /// A master's container, unless the job asks for other memory.
    pub const MASTER: Resource = Resource {
        millicores: Self::MASTER_MILLICORES,
        memory: Self::MASTER_MEMORY,
        disk: Self::MASTER_DISK,
    };

    pub fn has_master(&self) -> bool {
        self.kind != JobKind::Program
    }

    /// Whether any of its steps reuses or stores results.
    pub fn uses_cache(&self) -> bool {
        self.steps.iter().any(|step| step.template.invocation.mode.cache != CacheMode::Off)
    }

    /// The id of each step's first task. Ids count from 0 through the steps in turn, except that
    /// MapReduces and the steps that are listed in the cluster each have a range of their own.
    pub fn first_ids(&self) -> Vec<u64> {
        let mut next = 0_u64;
        let first_id = |(position, step): (usize, &Step)| {
            if step.listing.is_some() || step.role != StepRole::Tasks {
                return Step::first_late_id(position);
            }
            let first = next;
            next = next.saturating_add(step.tasks);
            first
        };
        self.steps.iter().enumerate().map(first_id).collect()
    }

    /// The role of the step at `position`. Stored format 1 shows it only by the job's kind.
    pub fn role(&self, position: usize) -> StepRole {
        match (self.kind, position) {
            (JobKind::MapReduce, 0) => StepRole::Maps,
            (JobKind::MapReduce, _) => StepRole::Reduces,
            _ => self.steps.get(position).map_or(StepRole::Tasks, |step| step.role),
        }
    }

    /// The folder for the part files, if the step at `position` is the last of a MapReduce.
    pub fn parts_folder(&self, position: usize) -> Option<&str> {
        let folder = self.steps[position].delivery.stdout.as_deref();
        folder.filter(|_| self.role(position) != StepRole::Tasks)
    }

    /// The size of each attempt's first container.
    pub fn first_resource(&self) -> Resource {
        if self.has_master() {
            let memory = self.master_memory;
            Resource { memory, ..Self::MASTER }
        } else {
            self.steps[0].resource
        }
    }

    /// What runs in each attempt's first container.
    pub fn first_template(&self) -> Template {
        let own = &self.steps[0].template;
        match self.kind {
            JobKind::Program => own.clone(),
            JobKind::Master => {
                let mut invocation = own.invocation.clone();
                invocation.mode.cache = CacheMode::Off;
                let allow_net = own.allow_net.clone();
                Template { invocation, allow_net, ..Template::of(own.program.clone()) }
            }
            JobKind::Tasks | JobKind::MapReduce => {
                let name = "creel-master".into();
                Template::of(Program { name, code: Code::BuiltIn, visibility: Visibility::Public })
            }
        }
    }
}
