//! `run`, `submit` and `wait`: the commands that start work and follow it.

use std::io::{self, IsTerminal};
use std::{path::Path, sync::Arc, time::Duration};

use creel_client::{Client, CollectOptions, DefaultStdin, Destination, InputCache, JobSpec};
use creel_client::{LocalContext, OptionDefinition, PreparedJob, Show};
use creel_model::wire::user::GetJob;
use creel_model::{AppId, Interface, Refusal, Result, refuse};
use creel_python::Python;

use crate::cluster::{ClusterConnection, Profile};
use crate::embedded::EmbeddedCluster;
use crate::options::{FlagSet, JobFlags};
use crate::signals::{self, StopSignals};
use crate::stdin::{self, WatchedStdin};
use crate::{advice::JobFile, follow::Follower, runtime::block_on};
use crate::{cache, console, dry_run, outage, shell_expansion, terminal};

pub const RUN_EXAMPLES: &str = "\
In an array, {} is the item, {.} drops its extension, {/} its folders, {/.} both, and {#} is its
position. {NAME} is a table's column or a parameter. If the task would see no placeholder, the item is
its last argument.

Examples:
  creel run hello.wasm world
  creel run --input top.v --output top.json yosys.wasm -p 'synth_ice40 -json top.json' top.v
  creel run --array 1-10000 --memory 64MiB simulate.wasm --seed {}
  creel run --each-file 'photos/*.png' --output 'small/{/}' resize.wasm {} 'small/{/}'
  creel run --each-row params.csv --report results.csv sim.py --alpha {alpha} --seed {seed}
  creel run --param alpha=0.1,0.5 --param seed=1..100 --unordered sim.wasm {alpha} {seed}
  creel run --with jinja2 --input page.html render.py page.html
  creel run --cache pipeline.toml

Exit codes: the program's own; 1 if a task of an array failed; 124 out of time; 125 Creel could not
do it; 134 a trap; 137 out of memory or disk, or killed; 152 out of fuel.";

pub const SUBMIT_EXAMPLES: &str = "\
Example:
  id=$(creel submit --queue etl job.toml)
  creel wait $id && creel fetch $id";

/// How long `submit` waits for a manager that goes away in the middle.
const SUBMIT_TIMEOUT: Duration = Duration::from_secs(60);

#[derive(clap::Args)]
pub struct JobArgs {
    /// A WASI program or a Python script and its arguments, or a job file that ends in .toml
    #[arg(required = true, trailing_var_arg = true, value_name = "PROGRAM")]
    command: Vec<String>,
    /// Check everything and print each task's command line, but run nothing
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    flags: JobFlags<ForRun>,
}

struct ForRun;

impl FlagSet for ForRun {
    fn has(option: &OptionDefinition) -> bool {
        !option.is_for_mapreduce
    }
}

impl JobArgs {
    pub fn run(self, profile: &Profile) -> Result<u8> {
        self.read()?.run(profile)
    }

    pub fn submit(self, profile: &Profile) -> Result<u8> {
        if !self.dry_run {
            profile.require()?;
        }
        self.read()?.submit(profile)
    }

    fn read(self) -> Result<JobRequest> {
        let (mut command, mut options) = (self.command, self.flags.0);
        shell_expansion::check(&options, &command)?;
        let first = command.remove(0);
        let is_job_file = shell_expansion::is_job_file(&first);
        let spec = if is_job_file {
            if let Some(extra) = command.first() {
                refuse!(
                    Invalid,
                    "a job file takes no arguments, but `{extra}` follows {first}\n\
                     help: put options before the file, and arguments in its `args`"
                );
            }
            JobSpec::from_file(Path::new(&first), &options)?
        } else {
            options.program = Some(first.into());
            options.args = command;
            options.to_spec()?
        };
        Ok(JobRequest { spec, is_job_file, dry_run: self.dry_run })
    }
}

/// A job that a command has been given, none of whose files has been read.
pub struct JobRequest {
    pub spec: JobSpec,
    pub is_job_file: bool,
    pub dry_run: bool,
}

impl JobRequest {
    pub fn run(self, profile: &Profile) -> Result<u8> {
        if self.dry_run {
            return dry_run::describe(&self.prepare(true, None)?, profile).map(|()| 0);
        }
        let input_cache = profile.file().is_none().then(cache::inputs).transpose()?;
        let base = self.spec.base.clone();
        let prepared = self.prepare(true, input_cache)?;
        let options = CollectOptions {
            follow: true,
            stdout: if io::stdout().is_terminal() { Show::Live } else { Show::Once },
            stderr: Show::Live,
            files: Some(Destination::open(&base, true)?),
            journal: None,
        };
        run_to_end(profile, options, prepared)
    }

    fn submit(self, profile: &Profile) -> Result<u8> {
        if self.dry_run {
            return dry_run::describe(&self.prepare(false, None)?, profile).map(|()| 0);
        }
        let mut prepared = self.prepare(false, None)?;
        let submit = async |client: &Client| {
            let client =
                outage::wait_out(client, SUBMIT_TIMEOUT, console::Console::new().notices());
            upload(&client, &mut prepared).await?;
            terminal::print(client.submit(&prepared).await?)
        };
        block_on(profile.with(submit)).map(|()| 0)
    }

    /// Reads the job's files. `attached` says that this command will stay for the results.
    fn prepare(self, attached: bool, input_cache: Option<Arc<InputCache>>) -> Result<PreparedJob> {
        let python = cache::python();
        let context = LocalContext {
            stdin: &mut WatchedStdin::default(),
            default_stdin: match stdin::default_for_task(attached) {
                DefaultStdin::ReadNow if self.dry_run => DefaultStdin::OnDemand,
                default => default,
            },
            delivers_here: attached,
            input_cache,
            attach_scripts: &|spec| Python::Cached(&python).attach(spec),
        };
        PreparedJob::new(self.spec, context).map_err(|refusal| match self.is_job_file {
            true => Refusal { message: JobFile.reword(&refusal.message), ..refusal },
            false => refusal,
        })
    }
}

/// Runs a job on the profile's cluster or an embedded one, and returns the exit code.
fn run_to_end(profile: &Profile, options: CollectOptions, mut prepared: PreparedJob) -> Result<u8> {
    block_on(async {
        let mut signals = StopSignals::listen()?;
        let cluster = match profile.file() {
            None => ClusterConnection::embedded(EmbeddedCluster::create().await?).await?,
            Some(_) => tokio::select! {
                cluster = profile.connect() => cluster?,
                signal = signals.next() => return Ok(signals::exit_code(signal)),
            },
        };
        let work = async |cluster: &ClusterConnection| {
            let mut follower = Follower::new(cluster);
            let uploaded = async {
                cluster.supply_secrets(&prepared.job).await?;
                upload(&follower.client, &mut prepared).await
            };
            tokio::select! {
                uploaded = uploaded => uploaded?,
                signal = signals.next() => return Ok(signals::exit_code(signal)),
            }
            follower.client = follower.client.with_pages_of(&prepared);
            // A signal waits for the submission, since without the application's id it cannot be
            // killed.
            let journal =
                match signals.defer_during(follower.client.submit_and_follow(&prepared)).await {
                    Ok(submitted) => submitted?,
                    Err(signal) => {
                        terminal::say("the job may have been submitted; `creel ls` would show it");
                        return Ok(signals::exit_code(signal));
                    }
                };
            let app = journal.app();
            let options = CollectOptions { journal: Some(journal), ..options };
            follower.follow(app, &prepared.job, options, Some(signals)).await
        };
        cluster.run_and_close(work).await
    })
}

async fn upload(client: &Client, prepared: &mut PreparedJob) -> Result<()> {
    let bar = console::upload_bar(prepared.upload_bytes());
    let uploaded = client.upload(prepared, &|done| bar.set_position(done)).await;
    bar.finish_and_clear();
    uploaded
}

#[derive(clap::Args)]
pub struct Wait {
    id: AppId,
}

impl Wait {
    pub async fn run(self, profile: &Profile) -> Result<u8> {
        profile.with_app(self.id, async |cluster| wait(cluster, self.id, None).await).await
    }
}

pub async fn wait(
    cluster: &ClusterConnection,
    app: AppId,
    signals: Option<StopSignals>,
) -> Result<u8> {
    let follower = Follower::new(cluster);
    let job = follower.client.call(GetJob(app)).await?;
    follower
        .follow(app, &job, CollectOptions { follow: true, ..CollectOptions::default() }, signals)
        .await
}
