//! The items of an array, and the placeholders that make a task of each.
//!
//! [`Items`] reads numbers, lines or a table's rows, and multiplies them by the parameters.
//! [`TaskPattern`] fills in the text of one item's task. Neither opens a file. The client finds what
//! a path names on the user's machine. For a step that works on what earlier steps wrote,
//! [`TaskLister`] or [`MapLister`] finds it in an [`OutputIndex`].

mod columns;
mod items;
mod lines;
mod listing;
mod maps;
mod names;
mod numbers;
mod outputs;
mod params;
mod placeholder;
mod places;
mod splits;
mod table;
mod task;

pub use self::columns::ColumnSplitter;
pub use self::items::{Item, ItemInput, Items};
pub use self::listing::{TaskLister, late_patterns};
pub use self::maps::MapLister;
pub use self::names::{NameUse, Names};
pub use self::numbers::NumberRanges;
pub use self::outputs::OutputIndex;
pub use self::params::{Param, quote};
pub use self::placeholder::{Pattern, PlaceholderValues, Syntax, TaskValues};
pub use self::places::{add_input, add_outputs, default_place, input_path, stream_place};
pub use self::splits::{MapInput, check_splits, partitions, split_size};
pub use self::task::{ArrayShape, ItemKind, StepPatterns, TaskPattern};
