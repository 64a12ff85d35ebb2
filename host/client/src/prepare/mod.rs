//! From a [`JobSpec`](crate::JobSpec) to a job and the files that go with it. Every mistake that
//! can be found without a cluster is found here, before anything is uploaded.

mod confine;
mod context;
mod expand;
mod fix;
mod input_cache;
mod invocation;
mod items;
mod job;
mod late;
mod leftovers;
mod outputs;
mod program;
mod retry;
mod stager;
mod stale_inputs;
mod steps;
mod tasks;

pub use self::context::{AttachScripts, DefaultStdin, LocalContext};
pub use self::fix::{FixSpec, PreparedFix};
pub use self::input_cache::InputCache;
pub use self::job::{PreparedJob, StagedStdin};
pub(crate) use self::program::{stage_program, stage_script};
pub(crate) use self::stager::{FileStager, PageWriter, TaskWriter};
