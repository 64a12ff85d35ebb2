//! The cluster's TOML file. Everything in it has a default.

mod amount;
mod check;
mod cluster;
mod pools;
mod queues;
mod reading;

use std::collections::BTreeMap;

use serde::Deserialize;

pub use self::check::is_address;
pub use self::{amount::*, cluster::*, pools::*, queues::*, reading::*};
use crate::{Acl, PoolName, QueueName, Result};

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct Config {
    /// Users and groups who administer the cluster, besides those invited as administrators.
    pub administrators: Acl,
    pub scheduler: Scheduling,
    /// The queues, by their paths. If the file names none, there is one queue, `default`. A parent
    /// that is left out has the default settings.
    pub queues: BTreeMap<QueueName, QueueConfig>,
    /// The first rule that matches places an application that names no queue.
    pub placement: Vec<Placement>,
    pub timing: Timing,
    pub storage: Storage,
    pub limits: Limits,
    pub nodes: Nodes,
    pub pools: BTreeMap<PoolName, PoolConfig>,
}

impl Config {
    /// Refuses an unknown key or an impossible value, with its line.
    pub fn parse(text: &str) -> Result<Self> {
        let config = read_toml(text)?;
        check::check(&config, text)?;
        Ok(config)
    }
}
