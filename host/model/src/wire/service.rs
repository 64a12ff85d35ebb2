//! Between a node's daemon and the process of one auxiliary service.
//!
//! The daemon sends the [`Service`], and gets a reply once its component is compiled. It then sends
//! [`Event`]s, of which the first is `Resume`, and waits for an [`Answer`] to each.

use std::{path::PathBuf, str::FromStr, time::Duration};

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::units::{Fuel, KIB, MIB, Size, Span};
use crate::{AppId, Container, Refusal, Result, ServiceName, UserName, refuse};

/// What a service may return for one container.
pub const METADATA_BYTES: usize = 16 * KIB as usize;

/// What a node's services have said of a container.
pub type Metadata = Vec<(ServiceName, Bytes)>;

/// A service as its operator gives it: `NAME=FILE`, then any of `,LIMIT=VALUE`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Service {
    pub name: ServiceName,
    pub file: PathBuf,
    pub memory: u64,
    pub disk: u64,
    /// The fuel that the service may use for each event.
    pub fuel: u64,
    /// How long the service may take over each event.
    pub timeout: Duration,
    /// How long a container's first task may be held up for its metadata.
    pub wait: Duration,
}

impl FromStr for Service {
    type Err = Refusal;

    fn from_str(text: &str) -> Result<Self> {
        let mut parts = text.split(',');
        let Some((name, file)) = parts.next().and_then(|first| first.split_once('=')) else {
            refuse!(Invalid, "a service is NAME=FILE, such as `visits=visits.wasm`");
        };
        let mut service = Self {
            name: name.parse()?,
            file: file.into(),
            memory: 128 * MIB,
            disk: 256 * MIB,
            fuel: 5_000_000_000,
            timeout: Duration::from_secs(10),
            wait: Duration::from_millis(250),
        };
        for limit in parts {
            match limit.trim().split_once('=') {
                Some(("memory", size)) => service.memory = size.parse::<Size>()?.0,
                Some(("disk", size)) => service.disk = size.parse::<Size>()?.0,
                Some(("fuel", fuel)) => service.fuel = fuel.parse::<Fuel>()?.0,
                Some(("timeout", span)) => service.timeout = span.parse::<Span>()?.0,
                Some(("wait", span)) => service.wait = span.parse::<Span>()?.0,
                _ => refuse!(
                    Invalid,
                    "{limit:?} is not a limit of a service\n\
                     help: give `memory`, `disk`, `fuel`, `timeout` or `wait`, as in `,timeout=5s`"
                ),
            }
        }
        Ok(service)
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Event {
    Resume(Vec<(AppId, UserName)>, Vec<Container>),
    AppStarted(AppId, UserName),
    ContainerStarted(Container),
    ContainerEnded(Container),
    AppEnded(AppId, UserName),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Answer {
    pub printed: String,
    /// The metadata for a container that has started, and empty for other events. After an error,
    /// the service's process is restarted.
    pub metadata: Result<Bytes>,
}
