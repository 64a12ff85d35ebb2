//! The queues: how they are configured, and how they and their users stand in the tree.

mod catalog;
mod entry;
mod policy;
mod table;
mod users;

pub(crate) use self::catalog::{QueueCatalog, lineage};
pub(crate) use self::table::QueueTable;
pub(crate) use self::users::master_share;
