//! The cluster's TOML file. Everything in it has a default.

mod cluster;

use serde::Deserialize;

pub use self::cluster::*;
use crate::{Acl, Result, refusal};

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct Config {
    /// Users and groups who administer the cluster, besides those invited as administrators.
    pub administrators: Acl,
    pub timing: Timing,
    pub storage: Storage,
    pub limits: Limits,
    pub nodes: Nodes,
}

impl Config {
    pub fn parse(text: &str) -> Result<Self> {
        toml::from_str(text).map_err(|error| refusal!(Invalid, "{error}"))
    }
}
