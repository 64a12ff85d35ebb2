//! `run`, `submit`, `wait` and `retry`: the commands that start work and follow it.

use std::io::{self, IsTerminal};
use std::{path::Path, sync::Arc, time::Duration};

use creel_client::{
    Client, CollectOptions, DefaultStdin, Destination, InputCache, JobSpec, LocalContext,
    PreparedJob, Show,
};
use creel_model::units::{Fuel, Size, Span, Vcores};
use creel_model::wire::user::{self, GetJob, LimitChanges};
use creel_model::{AppId, Interface, Refusal, Result, refuse};
use creel_python::Python;

use crate::cluster::{ClusterConnection, Profile};
use crate::embedded::{EmbeddedCluster, Purpose};
use crate::signals::{self, StopSignals};
use crate::stdin::{self, WatchedStdin};
use crate::{advice::JobFile, follow::Follower, options::JobFlags, runtime::block_on};
use crate::{cache, console, dry_run, outage, shell_expansion, terminal};

pub const RUN_EXAMPLES: &str = "\
In an array, {} is the item, {.} drops its extension, {/} its folders, {/.} both, and {#} is its
position. If the task would see no placeholder, the item is its last argument.

Examples:
  creel run hello.wasm world
  creel run --input top.v --output top.json yosys.wasm -p 'synth_ice40 -json top.json' top.v
  creel run --array 1-10000 --memory 64MiB simulate.wasm --seed {}
  creel run --each-file 'photos/*.png' --output 'small/{/}' resize.wasm {} 'small/{/}'
  creel run --with jinja2 --input page.html render.py page.html
  creel run job.toml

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
    flags: JobFlags,
}

impl JobArgs {
    pub fn run(self, profile: &Profile) -> Result<u8> {
        let is_embedded = profile.file().is_none() && !self.dry_run;
        let input_cache = is_embedded.then(cache::inputs).transpose()?;
        let Some((spec, prepared)) = self.prepare(true, input_cache.clone())? else { return Ok(0) };
        let options = CollectOptions {
            follow: true,
            stdout: if io::stdout().is_terminal() { Show::Live } else { Show::Once },
            stderr: Show::Live,
            files: Some(Destination::open(&spec.base, true)?),
            journal: None,
        };
        run_to_end(profile, options, async |_| Ok(prepared))
    }

    pub fn submit(self, profile: &Profile) -> Result<u8> {
        if !self.dry_run {
            profile.require()?;
        }
        let Some((_, prepared)) = self.prepare(false, None)? else { return Ok(0) };
        let submit = async |client: &Client| {
            let client =
                outage::wait_out(client, SUBMIT_TIMEOUT, console::Console::new().notices());
            upload(&client, &prepared).await?;
            terminal::print(client.submit(&prepared).await?)
        };
        block_on(profile.with(submit)).map(|()| 0)
    }

    /// Reads the job and its files. Returns `None` after a dry run. `attached` says that this
    /// command will stay for the results.
    fn prepare(
        self,
        attached: bool,
        input_cache: Option<Arc<InputCache>>,
    ) -> Result<Option<(JobSpec, PreparedJob)>> {
        let Self { mut command, dry_run, flags: JobFlags(mut options) } = self;
        shell_expansion::check(&options, &command)?;
        let first = command.remove(0);
        let is_job_file = shell_expansion::is_job_file(&first);
        let mut spec = if is_job_file {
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
        let context = LocalContext {
            stdin: &mut WatchedStdin::default(),
            default_stdin: if dry_run {
                DefaultStdin::Empty
            } else {
                stdin::default_for_task(attached)
            },
            delivers_here: attached,
            input_cache,
        };
        let scripts = Python::Cached(&cache::python()).attach(&mut spec);
        let prepared =
            scripts.and_then(|()| PreparedJob::new(&spec, context)).map_err(|refusal| {
                match is_job_file {
                    true => Refusal { message: JobFile.reword(&refusal.message), ..refusal },
                    false => refusal,
                }
            })?;
        if dry_run {
            return dry_run::describe(&prepared).map(|()| None);
        }
        Ok(Some((spec, prepared)))
    }
}

/// Runs the job that `prepare` makes, on the profile's cluster or an embedded one, and returns the
/// exit code.
pub fn run_to_end(
    profile: &Profile,
    options: CollectOptions,
    prepare: impl AsyncFnOnce(&Client) -> Result<PreparedJob>,
) -> Result<u8> {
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
                let prepared = prepare(&follower.client).await?;
                cluster.supply_secrets(&prepared.job).await?;
                upload(&follower.client, &prepared).await.map(|()| prepared)
            };
            let prepared = tokio::select! {
                prepared = uploaded => prepared?,
                signal = signals.next() => return Ok(signals::exit_code(signal)),
            };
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

async fn upload(client: &Client, prepared: &PreparedJob) -> Result<()> {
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

async fn wait(cluster: &ClusterConnection, app: AppId, signals: Option<StopSignals>) -> Result<u8> {
    let follower = Follower::new(cluster);
    let job = follower.client.call(GetJob(app)).await?;
    follower
        .follow(app, &job, CollectOptions { follow: true, ..CollectOptions::default() }, signals)
        .await
}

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
        let retry = async |cluster: &ClusterConnection| {
            let signals = StopSignals::listen()?;
            cluster.supply_secrets(&cluster.client.call(GetJob(app)).await?).await?;
            let key = Some(u128::from_le_bytes(creel_os::random()));
            cluster.client.call(user::Retry { key, app, changes }).await?;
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
