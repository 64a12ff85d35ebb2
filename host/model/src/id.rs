//! Identifiers that the manager gives out.

use std::{fmt, str::FromStr};

use serde::{Deserialize, Serialize};

use crate::{Action, Refusal, Result, refusal, serde_as_text};

/// Chosen at random when a cluster is founded, so that ids from two clusters differ. A cluster that
/// is restored from a backup takes another for its new applications.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct ClusterId(pub u32);

impl fmt::Display for ClusterId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:08x}", self.0)
    }
}

/// An application, written `app-5f3a9c01-12`. Ids sort in the order of submission.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct AppId {
    pub number: u64,
    pub cluster: ClusterId,
}

impl fmt::Display for AppId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "app-{}-{}", self.cluster, self.number)
    }
}

impl FromStr for AppId {
    type Err = Refusal;

    fn from_str(text: &str) -> Result<Self> {
        let parse = |text: &str| {
            let (cluster, number) = text.strip_prefix("app-")?.split_once('-')?;
            let cluster = ClusterId(u32::from_str_radix(cluster, 16).ok()?);
            Some(Self { cluster, number: number.parse().ok()? })
        };
        parse(&text.trim().to_ascii_lowercase()).ok_or_else(|| {
            refusal!(
                Invalid,
                "{text:?} is not an application id, which looks like app-5f3a9c01-12\n\
                 help: {} lists them",
                Action::ListApps
            )
        })
    }
}

serde_as_text!(AppId);

/// One run of an application's first container: its master, or its only program.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct AttemptId {
    pub app: AppId,
    /// Counts from 1.
    pub number: u32,
}

impl fmt::Display for AttemptId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "attempt {} of {}", self.number, self.app)
    }
}

/// Numbers the periods for which one manager is active. It grows with every restart and failover.
pub type Term = u64;

/// A container. The id holds the term that granted it, so granting needs no disk write, and a
/// greater id is a younger container.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct ContainerId(pub u64);

impl ContainerId {
    const SERIAL_BITS: u32 = 44;

    pub fn new(term: Term, serial: u64) -> Self {
        Self(term << Self::SERIAL_BITS | serial)
    }

    pub fn term(self) -> Term {
        self.0 >> Self::SERIAL_BITS
    }
}

impl fmt::Display for ContainerId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "container-{}-{}", self.term(), self.0 & ((1 << Self::SERIAL_BITS) - 1))
    }
}

/// One of a node's registrations with one active manager. Later ones compare greater.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub struct Registration {
    pub term: Term,
    pub serial: u64,
}

/// A master's own number for one of its requests.
pub type RequestId = u32;
