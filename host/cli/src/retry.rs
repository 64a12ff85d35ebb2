//! `retry`, which runs what failed again, with other limits or with a fix.

use std::path::PathBuf;

use creel_client::{FixSpec, OptionDefinition};
use creel_model::units::{Fuel, Size, Span, Vcores};
use creel_model::wire::user::{GetJob, LimitChanges};
use creel_model::{AppId, Result};
use creel_python::Python;

use crate::cluster::{ClusterConnection, Profile};
use crate::options::{FlagSet, JobFlags};
use crate::{cache, embedded::Purpose, run::wait, signals::StopSignals, terminal};

/// Each limit that is given replaces the job's own.
#[derive(clap::Args)]
pub struct Retry {
    id: AppId,
    /// New vcores for each task
    #[arg(long, value_name = "VCORES")]
    cpu: Option<Vcores>,
    /// New memory for each task
    #[arg(long, value_name = "SIZE")]
    memory: Option<Size>,
    /// New disk for each task
    #[arg(long, value_name = "SIZE")]
    disk: Option<Size>,
    /// A new instruction budget for each task
    #[arg(long, value_name = "AMOUNT")]
    fuel: Option<Fuel>,
    /// New wall time for each task
    #[arg(long, value_name = "DURATION")]
    timeout: Option<Span>,
    /// A new number of reruns after the program fails
    #[arg(long, value_name = "N")]
    retries: Option<u32>,
    /// New memory for the master
    #[arg(long, value_name = "SIZE")]
    master_memory: Option<Size>,
    /// A new program or script for the tasks that run again
    #[arg(long, value_name = "PROGRAM")]
    program: Option<PathBuf>,
    /// The only step whose program, inputs and variables change
    #[arg(long, value_name = "NAME")]
    step: Option<String>,
    #[command(flatten)]
    replaced: JobFlags<Replaceable>,
}

struct Replaceable;

impl FlagSet for Replaceable {
    fn has(option: &OptionDefinition) -> bool {
        FixSpec::OPTIONS.contains(&option.key)
    }
}

impl Retry {
    pub async fn run(self, profile: &Profile) -> Result<u8> {
        let app = self.id;
        let changes = LimitChanges {
            millicores: self.cpu.map(|vcores| vcores.0),
            memory: self.memory.map(|size| size.0),
            disk: self.disk.map(|size| size.0),
            fuel: self.fuel.map(|fuel| fuel.0),
            timeout: self.timeout.map(|span| span.0),
            retries: self.retries,
            master_memory: self.master_memory.map(|size| size.0),
        };
        let mut options = self.replaced.0;
        options.program = self.program;
        let fix = FixSpec::new(self.step, options.to_spec()?, false)?;
        let retry = async |cluster: &ClusterConnection| {
            let signals = StopSignals::listen()?;
            let job = cluster.client.call(GetJob(app)).await?;
            cluster.supply_secrets(&job).await?;
            let fix = match fix {
                Some(fix) => {
                    let (failed, python) =
                        (cluster.client.failed_steps(app, &job).await?, cache::python());
                    Some(fix.prepare(&job, &failed, &|spec| Python::Cached(&python).attach(spec))?)
                }
                None => None,
            };
            let has_fix = fix.is_some();
            for path in cluster.client.retry_app(app, changes, fix).await? {
                terminal::say(format!("{path} replaces none of the job's files, so it is added"));
            }
            if !has_fix {
                terminal::say(
                    "using the files as they were submitted; `--program`, `--input` and `--env` \
                     replace them",
                );
            }
            let code = wait(cluster, app, Some(signals)).await?;
            if code == 0 {
                terminal::say(format!(
                    "{app} succeeded; `creel fetch {app}` gives all its results"
                ));
            }
            Ok(code)
        };
        profile.connect_to(app, Purpose::Run).await?.run_and_close(retry).await
    }
}
