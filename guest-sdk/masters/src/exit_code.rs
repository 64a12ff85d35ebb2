//! The exit codes with which the built-in masters report a failure.

pub const TASKS_FAILED: u8 = 1;
/// Creel could not do something, as opposed to a task having failed.
pub const CREEL_FAILED: u8 = 125;
