//! Letting a job in, for the first time or again.

use std::collections::BTreeSet;

use creel_model::units::{Fuel, KIB, Size, Span};
use creel_model::wire::user::{LimitChanges, Retry, SubmissionKey, Submit};
use creel_model::{
    Action, AppId, AppState, Code, Hash, Job, JobKind, JobOption, QueueName, Resource, Result,
    Step, User,
};
use creel_model::{Template, bounds, codec, refusal, refuse};
use creel_scheduler::{Admission, Kind};

use super::{Cluster, Right, apps::first_kind};
use crate::schema::{self, AppRecord, Journal, Phase};

/// One page of WebAssembly memory.
const LEAST_MEMORY: u64 = 64 * KIB;

/// What naming one blob counts against its owner's stored bytes.
const ROOT_BYTES: u64 = 64;

/// A user's applications that have not settled, which are in the manager's memory.
#[derive(Clone, Copy, Default)]
pub struct Unfinished {
    pub apps: u64,
    pub bytes: u64,
}

pub fn weigh(job: &Job) -> u64 {
    codec::encode(job).len() as u64
}

impl Cluster {
    /// The application that `user` has submitted with this key, if it is still on record.
    pub fn find_submission(&self, user: &User, key: SubmissionKey) -> Result<Option<AppId>> {
        let number = self.records.get(schema::SUBMISSIONS, &(user.name.clone(), key.key))?;
        let record = number.map(|number| self.records.get(schema::APPS, &number)).transpose()?;
        match record.flatten() {
            Some(record) if record.request != key.request => refuse!(
                Invalid,
                "that idempotency key was used for another job, {}\n\
                 help: give each job a key of its own",
                record.id
            ),
            record => Ok(record.map(|record| record.id)),
        }
    }

    pub fn submit(&mut self, user: &User, Submit { key, mut job, blobs }: Submit) -> Result<AppId> {
        if let Some(id) = self.find_submission(user, key)? {
            return Ok(id);
        }
        let weight = weigh(&job);
        check_shape(&job, weight, &blobs)?;
        let bytes = weight + ROOT_BYTES * blobs.len() as u64;
        self.check_room(&user.name, bytes)?;
        self.disks.check_submission_room()?;
        let queue = self.admit(user, &mut job)?;
        let (retained, limit) =
            (self.account(&user.name)?.apps, self.config.limits.retained_applications);
        if retained >= limit {
            refuse!(
                Limit,
                "{} has {retained} applications on record, and `limits.retained-applications` is \
                 {limit}\nhelp: remove some with {}",
                user.name,
                Action::Remove
            );
        }
        let number = self.records.get(schema::LAST_APP, &())?.unwrap_or(0) + 1;
        let id = AppId { cluster: self.incarnation, number };
        let record = AppRecord {
            id,
            submission: key.key,
            request: key.request,
            retry: None,
            name: job.name.clone(),
            user: user.name.clone(),
            priority_by_administrator: self.scheduler.administers(user, &queue),
            queue,
            kind: job.kind,
            priority: job.priority,
            view: job.view.clone(),
            modify: job.modify.clone(),
            submitted: self.now,
            opened: self.now,
            started: None,
            phase: Phase::Waiting,
            history: Vec::new(),
            failures: Vec::new(),
            crashes: 0,
            tasks: match job.kind {
                JobKind::Program => 1,
                JobKind::Master => 0,
                _ => job.steps.iter().map(|step| step.tasks).sum(),
            },
            tracking: String::new(),
            journal: Journal::default(),
            bytes,
            usage: Default::default(),
        };
        self.root(&record, &blobs)?;
        self.totals.submitted += 1;
        self.change_account(&user.name, |account| {
            (account.apps, account.bytes) = (account.apps + 1, account.bytes + bytes);
        })?;
        self.records.put(schema::LAST_APP, &(), &number);
        self.records.put(schema::SUBMISSIONS, &(user.name.clone(), key.key), &number);
        self.open_app(record, job, weight);
        Ok(id)
    }

    pub fn retry(&mut self, user: &User, Retry { key, app: id, changes }: Retry) -> Result<()> {
        if key.is_some() && self.record_for(user, id, Right::Modify)?.retry == key {
            return Ok(());
        }
        let mut record = self.ended_record(user, id)?;
        let Some(verdict) = record.verdict().filter(|v| v.state != AppState::Succeeded) else {
            refuse!(Invalid, "{id} succeeded, so there is nothing to retry");
        };
        let expiry = (verdict.ending.expires, id.number);
        let mut job = self.job(id)?;
        apply(&changes, &mut job);
        check_limits(&job)?;
        // It runs as its owner, whoever retries it.
        let owner = self.user(&record.user)?;
        self.admit(&owner, &mut job)?;

        self.records.delete(schema::EXPIRY, &expiry);
        (record.phase, record.opened, record.started) = (Phase::Waiting, self.now, None);
        (record.failures, record.crashes, record.retry) = (Vec::new(), 0, key);
        record.journal.retried_at = record.journal.batches;
        record.journal.tally.failed = 0;
        let weight = weigh(&job);
        self.open_app(record, job, weight);
        Ok(())
    }

    fn open_app(&mut self, record: AppRecord, job: Job, weight: u64) {
        let number = record.id.number;
        self.records.put(schema::JOBS, &number, &job);
        self.records.put(schema::APPS, &number, &record);
        self.records.put(schema::LIVE, &number, &());
        self.outbox.changed.insert(record.id);
        self.make_live(record, job, weight);
    }

    /// Finds the job's queue, checks the job against it, and fills in the queue's defaults.
    fn admit(&self, user: &User, job: &mut Job) -> Result<QueueName> {
        let Unfinished { apps: active, bytes } =
            self.unfinished.get(&user.name).copied().unwrap_or_default();
        if bytes >= bounds::UNFINISHED_JOB_BYTES {
            refuse!(
                Limit,
                "{}'s unfinished jobs come to the limit of {}\n\
                 help: wait for some to end, or make many jobs one array",
                user.name,
                Size(bounds::UNFINISHED_JOB_BYTES)
            );
        }
        let limit = self.config.limits.active_applications;
        if active >= limit {
            refuse!(
                Limit,
                "{} has {active} unfinished applications, and `limits.active-applications` is \
                 {limit}\nhelp: wait for some to end, or make many jobs one array",
                user.name
            );
        }
        let terms = self.scheduler.admit(user, job.queue.as_ref())?;
        let fits =
            |resource, kind| self.scheduler.check_fit(&terms.queue, resource, kind, &job.require);
        fits(job.first_resource(), first_kind(job))?;
        // A user's own master may never use the default size, and is refused when it asks.
        if !matches!(job.kind, JobKind::Program | JobKind::Master) {
            job.steps.iter().try_for_each(|step| fits(step.resource, Kind::Task))?;
        }
        job.steps.iter_mut().try_for_each(|step| apply_terms(&terms, &mut step.template))?;
        job.queue = Some(terms.queue.clone());
        Ok(terms.queue)
    }
}

fn apply(changes: &LimitChanges, job: &mut Job) {
    job.master_memory = changes.master_memory.unwrap_or(job.master_memory);
    for Step { resource, template, retries, .. } in &mut job.steps {
        resource.millicores = changes.millicores.unwrap_or(resource.millicores);
        resource.memory = changes.memory.unwrap_or(resource.memory);
        resource.disk = changes.disk.unwrap_or(resource.disk);
        template.fuel = changes.fuel.or(template.fuel);
        template.timeout = changes.timeout.or(template.timeout);
        *retries = changes.retries.unwrap_or(*retries);
    }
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
    let is_allowed = |asked: &str| permit.allow_net.iter().any(|at| at.eq_ignore_ascii_case(asked));
    if let Some(address) = template.allow_net.iter().find(|asked| !is_allowed(asked)) {
        refuse!(
            Denied,
            "queue {queue} does not allow connections to {address:?}\n\
             help: an administrator can add it to the queue's `allow-net`"
        );
    }
    Ok(())
}

/// Refuses what no cluster would take.
fn check_shape(job: &Job, weight: u64, blobs: &[Hash]) -> Result<()> {
    let tasks = job.steps.iter().fold(0_u64, |sum, step| sum.saturating_add(step.tasks));
    let lists = [job.view.0.len(), job.modify.0.len(), job.require.len()];
    for (what, count, limit) in [
        ("bytes", weight as usize, bounds::JOB_BYTES),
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
    let is_single = matches!(job.kind, JobKind::Program | JobKind::Master);
    if job.steps.is_empty() || (is_single && job.steps.len() > 1) {
        refuse!(Invalid, "a job of kind {} cannot have {} steps", job.kind, job.steps.len());
    }
    let submitted: BTreeSet<_> = blobs.iter().collect();
    for (position, step) in job.steps.iter().enumerate() {
        if step.after.iter().any(|earlier| *earlier as usize >= position) {
            refuse!(Invalid, "step {:?} comes before a step that it waits for", step.name);
        }
        // Nodes take a launch as authority to read its program.
        if let Code::Blob(program) = step.template.program.code
            && !submitted.contains(&program.hash)
        {
            refuse!(Invalid, "the program was not submitted with the job");
        }
    }
    check_limits(job)
}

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

/// A container of nothing could be granted without end.
pub(super) fn check_size(resource: Resource) -> Result<()> {
    if resource.millicores == 0 || resource.memory < LEAST_MEMORY {
        let least = Size(LEAST_MEMORY);
        refuse!(
            Invalid,
            "a container needs at least 0.001 vcores and {least} of memory\nhelp: raise {} or {}",
            JobOption("cpu"),
            JobOption("memory")
        );
    }
    Ok(())
}
