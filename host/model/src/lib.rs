//! Creel's vocabulary: ids, resources, jobs, configuration and every message.
//!
//! Nothing here does I/O or reads a clock. Types that hold users' input check it as they are
//! parsed or decoded, so the other crates take them on trust.

mod acl;
mod advice;
pub mod bounds;
pub mod codec;
pub mod config;
mod container;
mod defaults;
mod file;
mod glob;
mod id;
pub mod index;
mod job;
pub mod journal;
mod listing;
mod name;
mod pool;
mod program;
mod refusal;
mod resource;
mod reuse;
mod running;
mod scheduling;
mod secret;
mod shuffle;
mod status;
mod task;
mod text;
mod time;
pub mod token;
pub mod units;
pub mod wire;

pub use self::{
    acl::*, advice::*, container::*, file::*, glob::*, id::*, job::*, listing::*, name::*, pool::*,
    program::*, refusal::*, resource::*, reuse::*, running::*, scheduling::*, secret::*,
    shuffle::*, status::*, task::*, text::*, time::*,
};

/// Lets serde leave out fields that hold their default, which keeps the per-task messages small.
fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// Serializes a type as the text that its `Display` writes and its `FromStr` checks.
macro_rules! serde_as_text {
    ($type:ty) => {
        impl serde::Serialize for $type {
            fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.collect_str(self)
            }
        }

        impl<'de> serde::Deserialize<'de> for $type {
            fn deserialize<D: serde::Deserializer<'de>>(text: D) -> Result<Self, D::Error> {
                <String as serde::Deserialize>::deserialize(text)?
                    .parse()
                    .map_err(serde::de::Error::custom)
            }
        }
    };
}
pub(crate) use serde_as_text;
