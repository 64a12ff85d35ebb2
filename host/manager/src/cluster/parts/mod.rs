//! The parts of the cluster's state.
//!
//! Each can be read alone: it knows neither `Cluster` nor another part, sends no message and sets
//! no timer. A function that reads or writes stored rows is handed the `Records`.

pub mod apps;
pub mod containers;
pub mod identities;
pub mod nodes;
pub mod pools;
pub mod storage;
pub mod totals;
pub mod usage;
