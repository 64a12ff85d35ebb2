//! `internal serve`, which does the work of one job or executor of the Python package.
//!
//! It is a front end like the command line, whose user is at the other end of two pipes.

mod calls;
mod frames;

use std::path::Path;
use std::time::Duration;

use bytes::Bytes;
use creel_client::{Client, CollectOptions, DefaultStdin, Destination, JobSpec};
use creel_client::{
    LocalContext, Observer, OptionValues, PreparedJob, Producer, RunResult, StdStream, SubmittedJob,
};
use creel_model::wire::user::{GetStatus, Kill};
use creel_model::{Action, AppId, AppStatus, Context, Interface, Job, Refusal, Result, refuse};
use creel_python::Python;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};

use self::calls::CallQueue;
use self::frames::{FrameReader, Mode, Reply, Request, Start, TaskReply};
use crate::cluster::{ClusterConnection, Profile};
use crate::{advice::CommandLine, cache, embedded::EmbeddedCluster, follow, report::REFUSED};
use crate::{console::Console, outage, runtime::block_on, shell_expansion, signals::StopSignals};

/// How often this checks that its caller lives. A process that the caller has forked may hold the
/// pipes open for ever.
const PARENT_CHECK: Duration = Duration::from_millis(500);
/// Once the caller has gone, this process tries for this long to kill its application.
const KILL_TIMEOUT: Duration = Duration::from_secs(5);
const RESULTS_AT_ONCE: usize = 64;
/// The keys that mean something only for a program that is given its work in advance.
const NOT_FOR_CALLS: [&str; 15] = [
    "program",
    "args",
    "steps",
    "array",
    "each-line",
    "each-file",
    "each-row",
    "items",
    "param",
    "mapper",
    "stdin",
    "stdout",
    "stderr",
    "output",
    "master",
];

/// In Python, an option is a keyword.
struct Keywords;

impl Interface for Keywords {
    fn option(&self, key: &str) -> String {
        format!("`{}`", if key == "with" { "packages".into() } else { key.replace('-', "_") })
    }

    fn action(&self, action: Action) -> &'static str {
        CommandLine.action(action)
    }
}

pub fn run(profile: &Profile) -> Result<u8> {
    let last = serve(profile).unwrap_or_else(|refusal| {
        Some(Reply::Error { message: Keywords.reword(&refusal.message) })
    });
    frames::write(last.map(|reply| (reply, Vec::new())));
    Ok(0)
}

/// Returns the last reply, unless the caller has gone.
fn serve(profile: &Profile) -> Result<Option<Reply>> {
    let mut reader = FrameReader::new();
    let (start, stdin) = reader.next::<Start>()?;
    let (mode, parent) = (start.mode, start.parent);
    let input_cache = profile.file().is_none().then(cache::inputs).transpose()?;
    let python = cache::python();
    let context = LocalContext {
        stdin: &mut &stdin[..],
        default_stdin: DefaultStdin::Empty,
        delivers_here: true,
        input_cache: input_cache.clone(),
        attach_scripts: &|spec| Python::Cached(&python).attach(spec),
    };
    let (mut prepared, files) = prepare(start, Python::Cached(&python), context)?;

    let (sender, requests) = unbounded_channel();
    let leave = sender.clone();
    std::thread::spawn(move || {
        while let Ok(request) = reader.next()
            && sender.send(request).is_ok()
        {}
        sender.send((Request::Leave, Bytes::new()))
    });
    block_on(async {
        let mut signals = StopSignals::listen()?;
        tokio::spawn(async move {
            let orphaned = async {
                while std::os::unix::process::parent_id() as i32 == parent {
                    tokio::time::sleep(PARENT_CHECK).await;
                }
            };
            tokio::select! { _ = signals.next() => {}, () = orphaned => {} }
            leave.send((Request::Leave, Bytes::new()))
        });
        let cluster = match profile.file() {
            None => ClusterConnection::embedded(EmbeddedCluster::create().await?).await?,
            Some(_) => profile.connect().await?,
        };
        cluster
            .run_and_close(async |cluster| {
                serve_job(cluster, mode, &mut prepared, files, requests).await
            })
            .await
    })
}

fn prepare(
    Start { mode, mut job, has_stdin, .. }: Start,
    python: Python,
    context: LocalContext,
) -> Result<(PreparedJob, Destination)> {
    if let Some(key) =
        NOT_FOR_CALLS.iter().find(|key| mode == Mode::Executor && job.contains_key(**key))
    {
        refuse!(Invalid, "an executor takes no {}", Keywords.option(key));
    }
    job.extend(has_stdin.then(|| ("stdin".into(), "-".into())));
    let program = job.get("program").and_then(toml::Value::as_str).map(String::from);
    let job_file = program.filter(|program| shell_expansion::is_job_file(program));
    if job_file.is_some() {
        job.remove("program");
    }
    let text = toml::to_string(&job).context(|| "read the options")?;
    let mut spec = match job_file {
        Some(file) => JobSpec::from_file(
            Path::new(&file),
            &OptionValues::from_toml(&text).map_err(without_line_number)?,
        )?,
        None => JobSpec::from_toml(&text, Path::new("")).map_err(without_line_number)?,
    };
    let files = Destination::open(&spec.base, true)?;
    let prepared = if mode == Mode::Executor {
        let runtime = python.attach_to_calls(&mut spec.steps[0])?;
        PreparedJob::executor(spec, runtime, context)?
    } else {
        PreparedJob::new(spec, context)?
    };
    Ok((prepared, files))
}

/// The keywords are read as a job file, but their user has written no lines.
fn without_line_number(mut refusal: Refusal) -> Refusal {
    if let Some((_, quoted)) =
        refusal.message.strip_prefix("line ").and_then(|it| it.split_once(" ("))
    {
        refusal.message = quoted.replacen("`)", "`", 1);
    }
    refusal
}

/// Submits the job, and serves the caller until it has ended or the caller has gone.
async fn serve_job(
    cluster: &ClusterConnection,
    mode: Mode,
    prepared: &mut PreparedJob,
    files: Destination,
    mut requests: UnboundedReceiver<(Request, Bytes)>,
) -> Result<Option<Reply>> {
    let notices = Console::new().notices();
    let client = &outage::wait_out(&cluster.client, Duration::MAX, notices.clone());
    cluster.supply_secrets(&prepared.job).await?;
    cluster.client.upload(prepared, &|_| ()).await?;
    let app = cluster.client.submit(prepared).await?;
    frames::write([(Reply::Started { id: app.to_string() }, Vec::new())]);

    let calls = &CallQueue::default();
    let take_requests = async {
        while let Some((request, body)) = requests.recv().await {
            match request {
                Request::Call { id, item, modules } => calls.add(id, item, modules, body)?,
                Request::Cancel { id } => calls.cancel(id),
                Request::Finish => calls.finish(),
                Request::Kill => drop(cluster.client.call(Kill(app)).await),
                Request::Leave => break,
            }
        }
        Ok(None)
    };
    let send_calls = async {
        if mode == Mode::Executor
            && let Err(refusal) = calls.send(client, app).await
            && !client.call(GetStatus(app)).await?.state.has_ended()
        {
            return Err(refusal);
        }
        std::future::pending().await
    };
    let served = tokio::select! {
        ended = relay_results(client, app, &prepared.job, files, calls) => ended.map(Some),
        left = take_requests => left,
        failed = send_calls => failed,
        () = follow::explain_waits(cluster.client.clone(), app, notices.clone()) => Ok(None),
    };
    if !matches!(served, Ok(Some(_))) && mode != Mode::Submit {
        tokio::time::timeout(KILL_TIMEOUT, cluster.client.call(Kill(app))).await.ok();
    }
    served
}

enum Update {
    Result(Box<RunResult>),
    Attempt(u32),
}

struct Relay(UnboundedSender<Update>);

impl Observer for Relay {
    fn write(&mut self, _: StdStream, _: &[u8]) -> Result<()> {
        Ok(())
    }

    fn flush(&mut self) -> Result<()> {
        Ok(())
    }

    fn status(&mut self, status: &AppStatus) {
        self.0.send(Update::Attempt(status.attempts)).ok();
    }

    fn wants_results(&self) -> bool {
        true
    }

    fn result(&mut self, result: RunResult) {
        self.0.send(Update::Result(result.into())).ok();
    }
}

/// Delivers the job's files, passes each result on, and returns how the application ended.
async fn relay_results(
    client: &Client,
    app: AppId,
    job: &Job,
    files: Destination,
    calls: &CallQueue,
) -> Result<Reply> {
    let (sender, mut updates) = unbounded_channel();
    let options = CollectOptions { follow: true, files: Some(files), ..CollectOptions::default() };
    let collect = async { client.collect(app, job, options, &mut Relay(sender)).await };
    let pass_on = async {
        let mut batch = Vec::new();
        let mut submitted = SubmittedJob::new(client, app, job);
        while updates.recv_many(&mut batch, RESULTS_AT_ONCE).await > 0 {
            let mut replies = Vec::new();
            for update in batch.drain(..) {
                match update {
                    Update::Attempt(attempt) => calls.note_attempt(attempt),
                    Update::Result(result) => {
                        if result.producer == Producer::Task {
                            calls.note_result(result.task.name.id);
                        }
                        let values = submitted.values_of(&result).await?;
                        replies.push(to_reply(client, app, job, *result, values).await?);
                    }
                }
            }
            // A caller who is slow to read must not keep this from its other work.
            tokio::task::spawn_blocking(|| frames::write(replies)).await.context(|| "reply")?;
        }
        Ok(())
    };
    let (summary, ()) = tokio::try_join!(collect, pass_on)?;
    let ending = summary.status.ending.map(|it| (it.exit_code, Keywords.reword(&it.message)));
    let (exit_code, message) = ending.unwrap_or((REFUSED, String::new()));
    let problem = summary.problems.first().map(|problem| Keywords.reword(&problem.message));
    Ok(Reply::Ended { exit_code, message, problem })
}

async fn to_reply(
    client: &Client,
    app: AppId,
    job: &Job,
    result: RunResult,
    values: Vec<(String, String)>,
) -> Result<(Reply, Vec<u8>)> {
    let (name, outcome, mut body) = (result.task.name, result.task.outcome, Vec::new());
    for stream in [&outcome.stdout, &outcome.stderr] {
        let keep = |bytes: &[u8]| {
            body.extend_from_slice(bytes);
            Ok(())
        };
        client.download(app, stream, 0, keep).await?;
    }
    let task = TaskReply {
        returncode: outcome.exit_code,
        cause: outcome.failure.as_ref().map(|failure| failure.cause),
        message: outcome.failure.map(|failure| Keywords.reword(&failure.message)),
        fuel: outcome.fuel,
        seconds: outcome.micros as f64 / 1e6,
        peak_memory: outcome.peak_memory,
        step: job.steps[result.step].name.clone(),
        index: name.index,
        item: name.item,
        values,
        cached: outcome.cached,
    };
    let producer = match result.producer {
        Producer::Task => "task",
        Producer::Program => "program",
        Producer::Master => "master",
    };
    Ok((Reply::Result { id: name.id, producer, stdout_bytes: outcome.stdout.size(), task }, body))
}
