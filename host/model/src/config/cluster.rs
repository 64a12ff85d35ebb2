//! The sections of the configuration that are not about queues.

use std::time::Duration;

use serde::Deserialize;

use crate::{
    NodeName,
    units::{GIB, Size, Span},
};

const fn seconds(count: u64) -> Span {
    Span(Duration::from_secs(count))
}

const DAY: u64 = 24 * 60 * 60;

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct Timing {
    /// How long a node may be silent before it is lost.
    pub node_expiry: Span,
    /// How long a master may make no call before its attempt fails.
    pub master_expiry: Span,
    /// How long a granted container may stay unstarted.
    pub container_expiry: Span,
    /// How long a program may take to compile.
    pub compile_limit: Span,
    /// How long a container has between the notice of its preemption and its kill.
    pub preemption_grace: Span,
    /// A master's failures older than this no longer count against its attempts.
    pub attempt_window: Span,
    /// How often the master key is replaced.
    pub key_roll: Span,
    /// How long a certificate lasts. Its holder renews it when half of that has passed.
    pub certificate_life: Span,
    /// How long a finished application's results are kept.
    pub retention: Span,
}

impl Default for Timing {
    fn default() -> Self {
        Self {
            node_expiry: seconds(30),
            master_expiry: seconds(30),
            container_expiry: seconds(30),
            compile_limit: seconds(10 * 60),
            preemption_grace: seconds(15),
            attempt_window: seconds(60 * 60),
            key_roll: seconds(DAY),
            certificate_life: seconds(365 * DAY),
            retention: seconds(7 * DAY),
        }
    }
}

impl Timing {
    /// How often nodes and masters show that they are alive.
    pub fn heartbeat(&self) -> Duration {
        (self.node_expiry.min(self.master_expiry).0 / 10).max(Duration::from_millis(10))
    }
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct Storage {
    /// `file:///folder` or `s3://bucket/prefix`. The default is a folder under `--dir`.
    pub url: Option<String>,
    /// The URL of an S3 server other than Amazon's.
    pub endpoint: Option<String>,
    pub region: Option<String>,
    pub credentials: CredentialSource,
}

impl Storage {
    /// Whether permission to read S3 below `prefix` would include the cluster's own blobs.
    pub fn is_exposed_by(&self, prefix: &str) -> bool {
        let parts = |url: &str| {
            Vec::from_iter(url.split('/').filter(|part| !part.is_empty()).map(String::from))
        };
        let Some(blobs) = self.url.as_ref().map(|url| parts(&format!("{url}/v1"))) else {
            return false;
        };
        blobs.iter().zip(parts(prefix)).all(|(ours, theirs)| *ours == theirs)
    }
}

/// Where a manager gets its keys for S3.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum CredentialSource {
    #[default]
    Environment,
    InstanceRole,
    WebIdentity,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct Limits {
    /// Blobs, jobs and journals, for each user.
    pub stored_bytes: Size,
    /// Applications that have not ended, for each user.
    pub active_applications: u64,
    /// Applications of any state, for each user.
    pub retained_applications: u64,
    /// One application's journal.
    pub journal_bytes: Size,
    /// Failures of a master, within `attempt-window`, that fail its application.
    pub master_attempts: u32,
    /// Requests a second, for each user. Further ones wait their turn.
    pub request_rate: u32,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            stored_bytes: Size(256 * GIB),
            active_applications: 10_000,
            retained_applications: 100_000,
            journal_bytes: Size(32 * GIB),
            master_attempts: 2,
            request_rate: 2000,
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Nodes {
    /// If not empty, only these nodes and those of pools are given work.
    pub include: Vec<NodeName>,
    pub exclude: Vec<NodeName>,
}
