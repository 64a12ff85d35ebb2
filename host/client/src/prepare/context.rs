//! What preparing a job needs to know about the process that prepares it.

use std::{io::Read, sync::Arc};

use creel_model::Result;

use super::input_cache::InputCache;
use crate::spec::JobSpec;

/// Gives each step whose program is a script its interpreter, and the inputs that it needs.
pub type AttachScripts<'a> = &'a dyn Fn(&mut JobSpec) -> Result<()>;

pub struct LocalContext<'a> {
    /// The user's standard input, which is read only if the job needs it now.
    pub stdin: &'a mut dyn Read,
    pub default_stdin: DefaultStdin,
    /// Whether the results will be written into the job's base folder. If so, a result that could
    /// not be written there is refused before anything runs.
    pub delivers_here: bool,
    /// Where large inputs are copied as they are read, for a cluster that can link them from there.
    pub input_cache: Option<Arc<InputCache>>,
    pub attach_scripts: AttachScripts<'a>,
}

/// What a single task reads if its job names no standard input.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum DefaultStdin {
    Empty,
    /// The user's standard input is read to its end while the job is prepared.
    ReadNow,
    /// The caller [supplies](crate::Client::supply_stdin) the user's standard input if the program
    /// starts to read it.
    OnDemand,
}
