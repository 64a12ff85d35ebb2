//! The sections of the configuration that say how the cluster is shared.

use std::time::Duration;

use serde::Deserialize;

use super::{Amount, Percent};
use crate::units::{Delay, Fuel, Span};
use crate::{Acl, GroupName, QueueName, Result, UserName};

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct Scheduling {
    pub policy: PolicyName,
    /// How long a request waits for its nodes, and then again for their racks.
    pub locality_delay: Span,
    /// How long an application keeps its last container while an equal has none.
    pub turn: Span,
    /// How long a container has to reach a task boundary before it is paused for its vcores.
    pub pause_after: Delay,
    /// How long a user may be under half of their share before containers are killed for them.
    pub kill_for_user_after: Delay,
    /// Whether containers are ever killed for their room.
    pub preemption: bool,
    /// A queue that is over its guarantee by no more than this part of it loses nothing by force.
    pub dead_zone: Percent,
}

impl Default for Scheduling {
    fn default() -> Self {
        Self {
            policy: PolicyName::Fair,
            locality_delay: Span(Duration::from_millis(500)),
            turn: Span(Duration::from_secs(2)),
            pause_after: Delay(Some(Duration::from_secs(1))),
            kill_for_user_after: Delay(Some(Duration::from_secs(10 * 60))),
            preemption: true,
            dead_zone: Percent(100_000),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum PolicyName {
    #[serde(alias = "Fifo", alias = "FIFO")]
    Fifo,
    #[serde(alias = "Capacity", alias = "CAPACITY")]
    Capacity,
    #[serde(alias = "Fair", alias = "FAIR")]
    Fair,
}

/// How a queue's applications of one priority take turns.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Order {
    /// The oldest first.
    #[serde(alias = "Fifo", alias = "FIFO")]
    Fifo,
    /// The user who holds least first, and of their applications the one that holds least.
    #[serde(alias = "Fair", alias = "FAIR")]
    Fair,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct QueueConfig {
    /// What the queue can take back by force. A percentage is of its parent's guarantee.
    pub guarantee: Option<Amount>,
    /// The most that the queue may hold. A percentage is of its parent's limit.
    pub limit: Option<Amount>,
    /// The queue's weight when spare capacity is divided among it and its siblings, 1 by default.
    pub weight: Option<f64>,
    /// The most applications that may be running, in this queue and those below it.
    pub max_running_apps: Option<u64>,
    /// The most applications that may be waiting to start, in this queue and those below it.
    pub max_waiting_apps: Option<u64>,
    /// Who may submit, here and below. Every list on the way down from the root must agree.
    pub submit: Option<Acl>,
    /// Who may see and change the applications here and below.
    pub administer: Acl,

    // A queue inherits each of the settings below from its parent, unless it sets its own.
    pub order: Option<Order>,
    /// The most that one user may hold in the queue. A percentage is of the queue's limit.
    pub user_limit: Option<Amount>,
    /// Users who compete divide the queue evenly, into parts no smaller than this.
    pub min_user_share: Option<Percent>,
    pub default_fuel: Option<Fuel>,
    pub max_fuel: Option<Fuel>,
    pub default_timeout: Option<Span>,
    pub max_timeout: Option<Span>,
    /// The `HOST:PORT` addresses that tasks may ask to connect to.
    pub allow_net: Option<Vec<String>>,
    /// The `s3://BUCKET/PREFIX` folders that a MapReduce may read, with the manager's keys.
    pub allow_s3: Option<Vec<String>>,
}

impl QueueConfig {
    /// Fills in the settings that pass from a parent to its children.
    pub fn under(self, parent: &Self) -> Self {
        Self {
            order: self.order.or(parent.order),
            user_limit: self.user_limit.or(parent.user_limit),
            min_user_share: self.min_user_share.or(parent.min_user_share),
            default_fuel: self.default_fuel.or(parent.default_fuel),
            max_fuel: self.max_fuel.or(parent.max_fuel),
            default_timeout: self.default_timeout.or(parent.default_timeout),
            max_timeout: self.max_timeout.or(parent.max_timeout),
            allow_net: self.allow_net.or_else(|| parent.allow_net.clone()),
            allow_s3: self.allow_s3.or_else(|| parent.allow_s3.clone()),
            ..self
        }
    }
}

/// A rule that chooses a queue for an application that names none.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Placement {
    /// The users and groups that the rule is for.
    #[serde(rename = "match", default = "Acl::everyone")]
    pub users: Acl,
    /// A queue's name, in which `{user}` and `{group}` stand for the submitter's.
    pub queue: String,
    /// Whether to make the queue if it does not exist. Without this, the rule is skipped in that
    /// case.
    #[serde(default)]
    pub create: bool,
}

impl Placement {
    /// Fills in the rule's queue name for a user and one of their groups.
    pub fn queue_for(&self, user: &UserName, group: Option<&GroupName>) -> Result<QueueName> {
        let name = self.queue.replace("{user}", user.as_str());
        group.map(|group| name.replace("{group}", group.as_str())).unwrap_or(name).parse()
    }

    /// The deepest queue that all of the rule's queues are below.
    pub fn parent(&self) -> Option<QueueName> {
        self.queue.split('{').next()?.rsplit_once('/')?.0.parse().ok()
    }
}

impl QueueName {
    /// `None` for a queue at the top of the tree.
    pub fn parent(&self) -> Option<Self> {
        self.as_str().rsplit_once('/')?.0.parse().ok()
    }

    /// Whether `other` is this queue, or is below it.
    pub fn contains(&self, other: &Self) -> bool {
        let below = other.as_str().strip_prefix(self.as_str());
        below.is_some_and(|below| below.is_empty() || below.starts_with('/'))
    }
}
