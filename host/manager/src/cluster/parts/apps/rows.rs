//! An application's rows in the store, from its submission to its removal.

use creel_model::wire::user::SubmissionKey;
use creel_model::{Action, AppId, ClusterId, Job, JobKind, QueueName, Refusal, Result, Time};
use creel_model::{UserName, refusal, refuse};

use crate::schema::{self, AppPhase, AppRecord, JournalSummary};
use crate::table::Records;

pub fn unknown_app(id: AppId) -> Refusal {
    refusal!(
        NotFound,
        "there is no application {id} that you may see\nhelp: {} lists them",
        Action::ListApps
    )
}

pub fn record(records: &Records, id: AppId) -> Result<AppRecord> {
    let stored = records.get(schema::APPS, &id.number)?;
    stored.filter(|record| record.id == id).ok_or_else(|| unknown_app(id))
}

pub fn job(records: &Records, id: AppId) -> Result<Job> {
    records.get(schema::JOBS, &id.number)?.ok_or_else(|| unknown_app(id))
}

/// Reads the applications that had not settled when the last manager stopped.
pub fn live(records: &Records) -> Result<Vec<(AppRecord, Job)>> {
    let mut live = Vec::new();
    for (number, ()) in schema::LIVE.all(records.durable())? {
        match records.get(schema::APPS, &number)?.zip(records.get(schema::JOBS, &number)?) {
            Some(app) => live.push(app),
            None => tracing::error!(number, "the store is damaged: a live application is missing"),
        }
    }
    Ok(live)
}

/// Finds the application that `user` has submitted with this key, if it is still on record.
pub fn find_submission(
    records: &Records,
    user: &UserName,
    key: SubmissionKey,
) -> Result<Option<AppId>> {
    let number = records.get(schema::SUBMISSIONS, &(user.clone(), key.key))?;
    let record = number.map(|number| records.get(schema::APPS, &number)).transpose()?;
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

/// Returns the id for the next application. It is taken only by [`add_submission`].
pub fn next_id(records: &Records, cluster: ClusterId) -> Result<AppId> {
    Ok(AppId { cluster, number: records.get(schema::LAST_APP, &())?.unwrap_or(0) + 1 })
}

/// The record of a job that has just been admitted to `queue`, before anything is charged for it.
pub fn new_record(
    id: AppId,
    key: SubmissionKey,
    user: UserName,
    queue: QueueName,
    job: &Job,
    now: Time,
) -> AppRecord {
    AppRecord {
        id,
        submission: key.key,
        request: key.request,
        retry: None,
        name: job.name.clone(),
        user,
        queue,
        kind: job.kind,
        priority: job.priority,
        priority_by_administrator: false,
        view: job.view.clone(),
        modify: job.modify.clone(),
        submitted: now,
        opened: now,
        started: None,
        served: None,
        phase: AppPhase::Waiting,
        history: Vec::new(),
        failures: Vec::new(),
        crashes: 0,
        tasks: match job.kind {
            JobKind::Program => 1,
            JobKind::Master => 0,
            JobKind::Tasks | JobKind::MapReduce => job.steps.iter().map(|step| step.tasks).sum(),
        },
        tracking: String::new(),
        journal: JournalSummary::default(),
        bytes: 0,
        usage: Default::default(),
    }
}

pub fn add_submission(records: &mut Records, record: &AppRecord) {
    records.put(schema::LAST_APP, &(), &record.id.number);
    records.put(schema::SUBMISSIONS, &(record.user.clone(), record.submission), &record.id.number);
}

pub fn save_record(records: &mut Records, record: &AppRecord) {
    records.put(schema::APPS, &record.id.number, record);
}

pub fn save_job(records: &mut Records, id: AppId, job: &Job) {
    records.put(schema::JOBS, &id.number, job);
}

pub fn mark_live(records: &mut Records, id: AppId) {
    records.put(schema::LIVE, &id.number, &());
}

pub fn mark_settled(records: &mut Records, id: AppId, expires: Time) {
    records.delete(schema::LIVE, &id.number);
    records.put(schema::EXPIRY, &(expires, id.number), &());
}

/// Keeps a settled application from being removed when its results expire.
pub fn cancel_expiry(records: &mut Records, record: &AppRecord) {
    if let Some(verdict) = record.verdict() {
        records.delete(schema::EXPIRY, &(verdict.ending.expires, record.id.number));
    }
}

/// Returns the record of an application whose results have expired. One that was listed as due may
/// have been removed or retried since.
pub fn expired(records: &Records, number: u64, now: Time) -> Result<Option<AppRecord>> {
    Ok(records.get(schema::APPS, &number)?.filter(|record| {
        matches!(&record.phase, AppPhase::Settled(verdict) if verdict.ending.expires <= now)
    }))
}

/// Deletes a settled application's record, job, journal and idempotency key.
pub fn delete(records: &mut Records, record: &AppRecord) {
    let number = record.id.number;
    cancel_expiry(records, record);
    records.delete(schema::APPS, &number);
    records.delete(schema::JOBS, &number);
    records.delete(schema::SUBMISSIONS, &(record.user.clone(), record.submission));
    records.delete_under(schema::JOURNALS, &number);
    records.delete_under(schema::SUMMARIES, &number);
}
