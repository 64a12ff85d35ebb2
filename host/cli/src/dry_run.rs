//! `--dry-run`, which prints what a job would run.

use creel_client::{Forecaster, PreparedJob, StepForecast, StoredResults};
use creel_model::units::Size;
use creel_model::wire::user::ListSecrets;
use creel_model::{JobKind, Recipe, Result, SecretStatus, Step, StepRole, Task};

use crate::{cache, cluster::Profile, runtime::block_on, secrets, terminal};

/// A job that does not reuse results needs no cluster for this.
pub fn describe(prepared: &PreparedJob, profile: &Profile) -> Result<()> {
    block_on(async {
        if !prepared.job.uses_cache() {
            return describe_steps(prepared, None, Vec::new()).await;
        }
        if profile.file().is_none() {
            let store = StoredResults::Folder(cache::results()?);
            return describe_steps(prepared, Some(&store), secrets::list_here()?).await;
        }
        profile
            .with(async |client| {
                let (store, secrets) =
                    (StoredResults::Cluster(client.clone()), client.call(ListSecrets).await?);
                describe_steps(prepared, Some(&store), secrets).await
            })
            .await
    })
}

async fn describe_steps(
    prepared: &PreparedJob,
    store: Option<&StoredResults>,
    secrets: Vec<SecretStatus>,
) -> Result<()> {
    let job = &prepared.job;
    let named = secrets.into_iter().filter(|secret| job.secrets.contains(&secret.name));
    let secrets = Vec::from_iter(named.map(|secret| (secret.name, secret.version)));
    let mut forecaster = Forecaster::new(prepared, store, &secrets);
    for (position, step) in job.steps.iter().enumerate() {
        let forecast = forecaster.next_step().await?;
        if step.role == StepRole::Maps {
            describe_maps(prepared, position)?;
        } else if step.role == StepRole::Tasks {
            let name = if step.name.is_empty() { &job.name } else { &step.name };
            terminal::say(terminal::escaped(name) + &heading(job.kind, step, &forecast));
        }
        let mut before = 0..;
        for page in forecast.pages.iter().flatten() {
            let tasks = prepared.tasks(page)?;
            let running =
                tasks.iter().zip(&mut before).filter(|(_, at)| !forecast.reused.contains(*at));
            let lines = Vec::from_iter(running.map(|(task, _)| command_line(step, task)));
            if !lines.is_empty() {
                terminal::print(lines.join("\n"))?;
            }
        }
    }
    Ok(())
}

/// The rest of a sentence about a step.
fn heading(kind: JobKind, step: &Step, forecast: &StepForecast) -> String {
    let (StepForecast { tasks, is_uncertain, .. }, resource) = (forecast, step.resource);
    let reused = forecast.reused.len();
    match kind {
        JobKind::Master => format!(" is a master; its tasks default to {resource}"),
        JobKind::Program if reused > 0 => " would be reused".into(),
        JobKind::Program if *is_uncertain => {
            format!(" would run with {resource}, unless it has read this standard input before")
        }
        JobKind::Program => format!(" would run with {resource}"),
        _ if forecast.pages.is_none() => {
            format!(
                ": its tasks are listed once the steps before it have run, each with {resource}"
            )
        }
        _ if *is_uncertain => format!(
            ": {tasks} tasks, each with {resource}; those whose inputs come out as before would be reused"
        ),
        _ if reused == *tasks => format!(": {tasks} tasks, all reused"),
        _ if reused > 0 => {
            format!(": {} of {tasks} tasks would run, each with {resource}", tasks - reused)
        }
        _ => format!(": {tasks} tasks, each with {resource}"),
    }
}

fn describe_maps(prepared: &PreparedJob, position: usize) -> Result<()> {
    let step = &prepared.job.steps[position];
    let earlier = match step.listing.as_ref().map(|listing| &listing.recipe) {
        Some(Recipe::Maps { patterns, .. }) => &patterns[..],
        _ => &[],
    };
    terminal::say(match prepared.job.kind {
        JobKind::MapReduce => {
            format!("it would upload {}, and read:", Size(prepared.upload_bytes()))
        }
        _ => format!(
            "{}: its maps are listed as the job runs, and read:",
            terminal::escaped(&step.name)
        ),
    });
    prepared
        .map_inputs(position)
        .chain(earlier)
        .try_for_each(|name| terminal::print(terminal::escaped(name)))
}

fn command_line(step: &Step, task: &Task) -> String {
    let template = &step.template;
    let program = match task.invocation.extras.as_ref().and_then(|extras| extras.program.as_ref()) {
        None => &template.program,
        Some(Ok(program)) => program,
        Some(Err(why)) => {
            return format!("# {}", terminal::escaped(why.lines().next().unwrap_or_default()));
        }
    };
    let args = template.invocation.args.iter().chain(&task.invocation.args);
    Vec::from_iter([&program.name].into_iter().chain(args).map(|word| quoted(word))).join(" ")
}

/// Returns a word as it would be typed to a shell.
fn quoted(word: &str) -> String {
    let plain = |c: char| c.is_alphanumeric() || "%+,-./:=@_".contains(c);
    if !word.is_empty() && word.chars().all(plain) {
        return word.into();
    }
    format!("'{}'", terminal::escaped(word).replace('\'', r"'\''"))
}
