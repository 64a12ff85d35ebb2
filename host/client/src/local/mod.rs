//! The files on the user's own machine: opening them, finding them, and seeing where paths lead.

mod files;
mod matching;
mod resolve;

pub use self::files::{open, unreadable, utf8};
pub use self::matching::{files_below, matching_files, matching_or_below};
pub use self::resolve::{PathResolver, check_writable, follow_links, is_device};
