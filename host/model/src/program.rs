//! The WebAssembly that a task runs.

use serde::{Deserialize, Serialize};

use crate::{Blob, Visibility};

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Program {
    /// Becomes `argv[0]`.
    pub name: String,
    pub code: Code,
    pub visibility: Visibility,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Code {
    /// A preview-1 module or a preview-2 component.
    Blob(Blob),
    /// The component inside the node's own binary that holds the built-in masters.
    BuiltIn,
    /// No program: standard input is copied to standard output.
    PassThrough,
    /// No program yet: each task has [its own](crate::TaskExtras::program).
    PerTask,
}
