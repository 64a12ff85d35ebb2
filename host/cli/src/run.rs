//! `run`, `submit`, `wait` and `retry`: starting work, and staying with it.

use std::io::{self, IsTerminal};
use std::{path::Path, time::Duration};

use creel_client::{Client, Destination, Options, Piped, Plan, Request, Show, Stdin, Wants};
use creel_model::units::{Fuel, Size, Span, Vcores};
use creel_model::wire::user::{self, GetJob, LimitChanges};
use creel_model::{AppId, Result, refuse};

use crate::attend::{Attendance, patient};
use crate::cluster::{Cluster, Profile};
use crate::embedded::{Embedded, Purpose};
use crate::signals::{self, Stops};
use crate::stdin::{self, WatchedStdin};
use crate::{block_on, console, dry_run, expanded, terminal};

pub const RUN_EXAMPLES: &str = "\
In an array, {} is the item, {.} drops its extension, {/} its folders, {/.} both, and {#} is its
position. If the task would see no placeholder, the item is its last argument.

Examples:
  creel run hello.wasm world
  creel run --input top.v --output top.json yosys.wasm -p 'synth_ice40 -json top.json' top.v
  creel run --array 1-10000 --memory 64MiB simulate.wasm --seed {}
  creel run --each-file 'photos/*.png' --output 'small/{/}' resize.wasm {} 'small/{/}'
  creel run job.toml

Exit codes: the program's own; 1 if a task of an array failed; 124 out of time; 125 Creel could not
do it; 134 a trap; 137 out of memory or disk, or killed; 152 out of fuel.";

pub const SUBMIT_EXAMPLES: &str = "\
Example:
  id=$(creel submit --queue etl job.toml)
  creel wait $id && creel fetch $id";

/// How long `submit` waits for a manager that goes away in the middle.
const SUBMIT_PATIENCE: Duration = Duration::from_secs(60);

#[derive(clap::Args)]
pub struct JobArgs {
    /// A WASI program and its arguments, or a job file that ends in .toml
    #[arg(required = true, trailing_var_arg = true, value_name = "PROGRAM")]
    command: Vec<String>,
    /// Check everything and print each task's command line, but run nothing
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    options: Options,
}

impl JobArgs {
    pub fn run(self, profile: &Profile) -> Result<u8> {
        let Some((request, plan)) = self.plan(true)? else { return Ok(0) };
        let wants = Wants {
            follow: true,
            stdout: if io::stdout().is_terminal() { Show::Live } else { Show::Once },
            stderr: Show::Live,
            files: Some(Destination::open(&request.base, true)?),
        };
        see_through(profile, wants, async |_| Ok(plan))
    }

    pub fn submit(self, profile: &Profile) -> Result<u8> {
        if !self.dry_run {
            profile.require()?;
        }
        let Some((_, plan)) = self.plan(false)? else { return Ok(0) };
        let submit = async |client: &Client| {
            let client = patient(client, SUBMIT_PATIENCE, console::Console::new().voice());
            upload(&client, &plan).await?;
            terminal::print(client.submit(&plan).await?)
        };
        block_on(profile.with(submit)).map(|()| 0)
    }

    /// `None` after a dry run. `attached` says that this command will stay for the results.
    fn plan(self, attached: bool) -> Result<Option<(Request, Plan)>> {
        let Self { mut command, dry_run, mut options } = self;
        expanded::check(&options, &command)?;
        let first = command.remove(0);
        let mut request = if expanded::is_job_file(&first) {
            if let Some(extra) = command.first() {
                refuse!(
                    Invalid,
                    "a job file takes no arguments, but `{extra}` follows {first}\n\
                     help: put options before the file, and arguments in its `args`"
                );
            }
            Request::from_file(Path::new(&first), options)?
        } else {
            (options.program, options.args) = (Some(first.into()), command);
            Request::new(options)
        };
        request.is_delivered_here = attached;
        let piped = if dry_run { Piped::Nothing } else { stdin::piped(attached) };
        let plan = Plan::new(&request, Stdin { source: &mut WatchedStdin::default(), piped })?;
        if dry_run {
            return dry_run::describe(&plan).map(|()| None);
        }
        Ok(Some((request, plan)))
    }
}

/// Runs the job that `plan` makes, on the profile's cluster or an embedded one.
pub fn see_through(
    profile: &Profile,
    wants: Wants,
    plan: impl AsyncFnOnce(&Client) -> Result<Plan>,
) -> Result<u8> {
    block_on(async {
        let mut stops = Stops::listen()?;
        let cluster = match profile.file() {
            None => Cluster::embedded(Embedded::create().await?).await?,
            Some(_) => tokio::select! {
                cluster = profile.connect() => cluster?,
                signal = stops.next() => return Ok(signals::exit_code(signal)),
            },
        };
        let work = async |cluster: &Cluster| {
            let attendance = Attendance::new(cluster);
            let uploaded = async {
                let plan = plan(&attendance.client).await?;
                upload(&attendance.client, &plan).await.map(|()| plan)
            };
            let plan = tokio::select! {
                plan = uploaded => plan?,
                signal = stops.next() => return Ok(signals::exit_code(signal)),
            };
            // Without its id, the application could not be killed.
            let app = match stops.put_off(attendance.client.submit(&plan)).await {
                Ok(submitted) => submitted?,
                Err(signal) => {
                    terminal::say("the job may have been submitted; `creel ls` would show it");
                    return Ok(signals::exit_code(signal));
                }
            };
            attendance.attend(app, &plan.job, wants, Some(stops)).await
        };
        cluster.until_done(work).await
    })
}

async fn upload(client: &Client, plan: &Plan) -> Result<()> {
    let bar = console::upload_bar(plan.upload_bytes());
    let uploaded = client.upload(plan, &|done| bar.set_position(done)).await;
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

async fn wait(cluster: &Cluster, app: AppId, stops: Option<Stops>) -> Result<u8> {
    let attendance = Attendance::new(cluster);
    let job = attendance.client.call(GetJob(app)).await?;
    attendance.attend(app, &job, Wants { follow: true, ..Wants::default() }, stops).await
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
        let retry = async |cluster: &Cluster| {
            let stops = Stops::listen()?;
            let key = Some(u128::from_le_bytes(creel_os::random()));
            cluster.client.call(user::Retry { key, app, changes }).await?;
            let code = wait(cluster, app, Some(stops)).await?;
            if code == 0 {
                terminal::say(format!(
                    "{app} succeeded; `creel fetch {app}` gives all its results"
                ));
            }
            Ok(code)
        };
        profile.connect_to(app, Purpose::Run).await?.until_done(retry).await
    }
}
