//! A user's side of Creel: a typed job goes in, and a stream of task results comes out.
//!
//! 1. A front end makes a [`JobSpec`]. One that starts from text, as the command line, job files
//!    and REST do, gathers [`OptionValues`] first.
//! 2. [`PreparedJob`] reads the local files and expands the arrays.
//! 3. [`Client`] uploads and submits it.
//! 4. [`ResultStream`] reads the results. Printing, output files, task lists and logs are all built
//!    on it.
//!
//! Everything here works over any [`creel_rpc::Dial`] and returns data. It knows nothing of flags,
//! terminals, signals or profiles.

mod client;
mod executor;
mod forecast;
mod job_file;
mod local;
mod mapreduce;
mod options;
mod outage;
mod prepare;
mod results;
mod spec;

pub use creel_items::default_place;

pub use self::client::Client;
pub use self::executor::{CallFiles, ExecutorCall, ExecutorLink};
pub use self::forecast::{Forecaster, StepForecast, StoredResults};
pub use self::options::{OPTION_SECTIONS, OptionDefinition, OptionValues, ValueForm};
pub use self::outage::{Dependency, OutageEvent};
pub use self::prepare::{
    AttachScripts, DefaultStdin, FixSpec, InputCache, LocalContext, PreparedFix, PreparedJob,
    StagedStdin,
};
pub use self::results::*;
pub use self::spec::{
    FileOrStdin, InputSpec, ItemSource, JobSpec, MapReduceSpec, ProgramSpec, StepSpec,
};
