//! What a job must satisfy to be admitted: the fixed bounds, and the terms of its queue.

use std::collections::BTreeSet;

use creel_model::config::is_address;
use creel_model::units::{Fuel, KIB, Size, Span};
use creel_model::wire::user::{JobFix, LimitChanges};
use creel_model::{Code, Hash, Job, JobKind, JobOption, QueueName, Resource, Result, Step};
use creel_model::{Template, User, bounds, codec, refusal, refuse};
use creel_scheduler::{Admission, ContainerKind, Scheduler};

use super::app::first_kind;

/// One page of WebAssembly memory.
const MIN_MEMORY: u64 = 64 * KIB;

pub fn encoded_size(job: &Job) -> u64 {
    codec::encode(job).len() as u64
}

/// Finds the job's queue, checks the job against it, and fills in the queue's defaults.
pub fn fit_to_queue(scheduler: &Scheduler, user: &User, job: &mut Job) -> Result<QueueName> {
    let terms = scheduler.admit(user, job.queue.as_ref())?;
    let fits = |resource, kind| scheduler.check_fit(&terms.queue, resource, kind, &job.require);
    fits(job.first_resource(), first_kind(job))?;
    // A user's own master may never use the default size, so it is refused only when it asks.
    if job.kind.is_built_in() {
        job.steps.iter().try_for_each(|step| fits(step.resource, ContainerKind::Task))?;
    }
    job.steps.iter_mut().try_for_each(|step| apply_terms(&terms, &mut step.template))?;
    job.queue = Some(terms.queue.clone());
    Ok(terms.queue)
}

/// Applies the changes that a retry asks for, and checks the result.
pub fn change_limits(job: &mut Job, changes: &LimitChanges) -> Result<()> {
    job.master_memory = changes.master_memory.unwrap_or(job.master_memory);
    for Step { resource, template, retries, .. } in &mut job.steps {
        resource.millicores = changes.millicores.unwrap_or(resource.millicores);
        resource.memory = changes.memory.unwrap_or(resource.memory);
        resource.disk = changes.disk.unwrap_or(resource.disk);
        template.fuel = changes.fuel.or(template.fuel);
        template.timeout = changes.timeout.or(template.timeout);
        *retries = changes.retries.unwrap_or(*retries);
    }
    check_limits(job)
}

fn apply_terms(terms: &Admission, template: &mut Template) -> Result<()> {
    let Admission { queue, permit, .. } = terms;
    let too_much = |key: &str, asked: &dyn std::fmt::Display, most: &dyn std::fmt::Display| {
        refusal!(
            Invalid,
            "queue {queue} allows a task {most} of {key} at most, but {asked} was asked for\n\
             help: lower {}, or pick another queue with {}",
            JobOption(key),
            JobOption("queue")
        )
    };
    template.fuel = template.fuel.or(terms.default_fuel);
    template.timeout = template.timeout.or(terms.default_timeout);
    if let Some((asked, most)) = template.fuel.zip(permit.max_fuel).filter(|(a, most)| a > most) {
        return Err(too_much("fuel", &Fuel(asked), &Fuel(most)));
    }
    if let Some((asked, most)) = template.timeout.zip(permit.max_timeout).filter(|(a, m)| a > m) {
        return Err(too_much("timeout", &Span(asked), &Span(most)));
    }
    if let Some(bad) = template.allow_net.iter().find(|asked| !is_address(asked)) {
        refuse!(
            Invalid,
            "{bad:?} is not HOST:PORT\nhelp: give {} one like example.org:443",
            JobOption("allow-net")
        );
    }
    if let Some(address) = template.allow_net.iter().find(|asked| !permit.allows(asked)) {
        refuse!(
            Denied,
            "queue {queue} does not allow connections to {address:?}\n\
             help: an administrator can add it to the queue's `allow-net`"
        );
    }
    Ok(())
}

/// Refuses a job that has too much of anything.
pub fn check_counts(job: &Job, job_bytes: u64, blobs: &[Hash]) -> Result<()> {
    let tasks = job.steps.iter().fold(0_u64, |sum, step| sum.saturating_add(step.tasks));
    let lists = [job.view.0.len(), job.modify.0.len(), job.require.len(), job.secrets.len()];
    for (what, count, limit) in [
        ("bytes", job_bytes as usize, bounds::JOB_BYTES),
        ("bytes in its name", job.name.len(), bounds::TITLE_BYTES),
        ("steps", job.steps.len(), bounds::STEPS_PER_JOB),
        ("tasks", tasks as usize, bounds::TASKS_PER_JOB as usize),
        ("large files", blobs.len(), bounds::BLOBS_PER_JOB),
        ("entries in a list", lists.into_iter().max().unwrap_or(0), bounds::LIST_ENTRIES),
    ] {
        if count > limit {
            refuse!(Limit, "the job has {count} {what}, and the limit is {limit}");
        }
    }
    Ok(())
}

/// Refuses a job that no cluster would take, whatever its configuration.
pub fn check_bounds(job: &Job, job_bytes: u64, blobs: &[Hash]) -> Result<()> {
    check_counts(job, job_bytes, blobs)?;
    let is_single = matches!(job.kind, JobKind::Program | JobKind::Master);
    if job.steps.is_empty() || (is_single && job.steps.len() > 1) {
        refuse!(Invalid, "a job of kind {} cannot have {} steps", job.kind, job.steps.len());
    }
    let submitted: BTreeSet<_> = blobs.iter().collect();
    for (position, step) in job.steps.iter().enumerate() {
        if step.after.iter().any(|earlier| *earlier as usize >= position) {
            refuse!(Invalid, "step {:?} comes before a step that it waits for", step.name);
        }
        check_program(&step.template, &submitted)?;
    }
    check_limits(job)
}

/// Nodes take a launch as authority to read its program, so that must be one of the job's blobs.
fn check_program(template: &Template, submitted: &BTreeSet<&Hash>) -> Result<()> {
    match template.program.code {
        Code::Blob(program) if !submitted.contains(&program.hash) => {
            refuse!(Invalid, "the program was not submitted with the job")
        }
        _ => Ok(()),
    }
}

/// Gives steps the templates and pages of a retry's fix. The journal knows tasks by their ids, so a
/// step keeps its number of tasks.
pub fn apply_fix(job: &mut Job, fix: &JobFix) -> Result<()> {
    let submitted: BTreeSet<_> = fix.blobs.iter().collect();
    for (template, listed) in fix.steps.iter().cloned() {
        let step = job.steps.get_mut(listed.step as usize).filter(|it| it.tasks == listed.tasks);
        let step = step.ok_or_else(|| refusal!(Invalid, "the fix is for another job"))?;
        if template.program.code != step.template.program.code {
            check_program(&template, &submitted)?;
        }
        (step.template, step.pages, step.summaries) = (template, listed.pages, listed.summaries);
    }
    check_counts(job, encoded_size(job), &fix.blobs)
}

/// Checks the retries and the container sizes, which `creel retry` can change after admission.
fn check_limits(job: &Job) -> Result<()> {
    if job.steps.iter().any(|step| step.retries > bounds::RETRIES) {
        refuse!(
            Limit,
            "a task may have {} retries at most\nhelp: lower {}",
            bounds::RETRIES,
            JobOption("retries")
        );
    }
    let sizes = job.steps.iter().map(|step| step.resource);
    sizes.chain([job.first_resource()]).try_for_each(check_size)
}

/// Refuses a container that takes no room, since any number of those would fit on a node.
pub fn check_size(resource: Resource) -> Result<()> {
    if resource.millicores == 0 || resource.memory < MIN_MEMORY {
        let least = Size(MIN_MEMORY);
        refuse!(
            Invalid,
            "a container needs at least 0.001 vcores and {least} of memory\nhelp: raise {} or {}",
            JobOption("cpu"),
            JobOption("memory")
        );
    }
    Ok(())
}
