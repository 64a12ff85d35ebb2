//! The names of what a manager keeps in its `--dir`, apart from its credentials.

/// The folder of the replicated store.
pub const STORE: &str = "store";
/// The folder of the blobs, unless `[storage]` puts them elsewhere.
pub const BLOBS: &str = "blobs";
/// The profile of the cluster's first administrator.
pub const ADMIN_PROFILE: &str = "admin.toml";
/// The options that a restart need not repeat.
pub const SAVED_OPTIONS: &str = "manager.options";
/// A file that only takes up room, and is removed when the disk is nearly full.
pub const BALLAST: &str = "ballast";
/// An empty file which says that the store is a copy, on which no manager has been active yet.
pub const RESTORED_MARK: &str = "restored";
/// An empty file which says that this manager was removed from its cluster. It keeps a start-up
/// script that still passes its ticket from undoing the removal.
pub const REMOVED_MARK: &str = "manager.removed";
