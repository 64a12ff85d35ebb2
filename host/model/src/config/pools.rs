//! The pools, from which the manager starts nodes when work waits for them.

use std::time::Duration;

use serde::Deserialize;

use crate::Label;
use crate::units::{Size, Span, Vcores};

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub struct PoolConfig {
    /// The command that brings up one node.
    pub start: Vec<String>,
    /// The command that takes one away, or nothing.
    #[serde(default)]
    pub stop: Vec<String>,
    pub cpu: Vcores,
    /// Without this or `disk`, a node offers what it would by default.
    pub memory: Option<Size>,
    pub disk: Option<Size>,
    #[serde(default)]
    pub labels: Vec<Label>,
    pub max_nodes: u32,
    /// How long a node may have nothing to do, and a pending start be unneeded.
    #[serde(default = "minutes::<2>")]
    pub idle: Span,
    /// How long `start` may run without yielding a node, and how long `stop` may run.
    #[serde(default = "minutes::<5>")]
    pub start_timeout: Span,
    /// How long a node may take to join, once `start` has succeeded.
    #[serde(default = "minutes::<60>")]
    pub join_timeout: Span,
}

impl PoolConfig {
    /// In `stop`, this stands for what `start` printed.
    pub const HANDLE: &str = "{}";
}

fn minutes<const COUNT: u64>() -> Span {
    Span(Duration::from_secs(60 * COUNT))
}
