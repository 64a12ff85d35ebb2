//! What a user submits.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::{Acl, Code, Content, Label, Program, QueueName, Resource, SecretName, Template};
use crate::{Visibility, index::PageSummary, is_default, units::MIB};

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
    /// The built-in master runs a step of maps, and then one of reduces if there is one. The last
    /// step's [`Delivery::stdout`] is the folder for the parts.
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
            JobKind::Master => Template {
                invocation: own.invocation.clone(),
                allow_net: own.allow_net.clone(),
                ..Template::of(own.program.clone())
            },
            JobKind::Tasks | JobKind::MapReduce => {
                let name = "creel-master".into();
                Template::of(Program { name, code: Code::BuiltIn, visibility: Visibility::Public })
            }
        }
    }
}
