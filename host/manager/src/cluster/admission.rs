//! Letting a job in, for the first time or again, and removing it when it is no longer wanted.

use creel_model::wire::user::{JobFix, Retry, SubmissionKey, Submit};
use creel_model::{Action, AppId, AppState, End, Job, QueueName, Result, User, refuse};

use super::parts::apps::{AppEvent, LiveApp, job_checks, rows};
use super::parts::identities::members;
use super::parts::storage::{accounts, catalog};
use super::{Cluster, Right};
use crate::schema::{Account, AppRecord};

/// What naming one blob counts against its owner's stored bytes.
const BYTES_PER_NAMED_BLOB: u64 = 64;

impl Cluster {
    /// Finds the application that `user` has submitted with this key, if it is still on record.
    pub fn find_submission(&self, user: &User, key: SubmissionKey) -> Result<Option<AppId>> {
        rows::find_submission(&self.records, &user.name, key)
    }

    pub fn submit(&mut self, user: &User, Submit { key, mut job, blobs }: Submit) -> Result<AppId> {
        if let Some(id) = self.find_submission(user, key)? {
            return Ok(id);
        }
        let job_bytes = job_checks::encoded_size(&job);
        job_checks::check_bounds(&job, job_bytes, &blobs)?;
        let bytes = job_bytes + BYTES_PER_NAMED_BLOB * blobs.len() as u64;
        accounts::check_room_for_bytes(&self.records, &self.config.limits, &user.name, bytes, 0)?;
        self.disks.check_submission_room()?;
        let queue = self.admit(user, &mut job)?;
        accounts::check_room_for_app(&self.records, &self.config.limits, &user.name)?;

        let id = rows::next_id(&self.records, self.incarnation)?;
        let record = AppRecord {
            bytes,
            priority_by_administrator: self.scheduler.administers(user, &queue),
            ..rows::new_record(id, key, user.name.clone(), queue, &job, self.now)
        };
        catalog::name_blobs(&mut self.records, &mut self.blobs, &record, &blobs, self.now)?;
        accounts::charge(&mut self.records, &user.name, Account { apps: 1, bytes })?;
        rows::add_submission(&mut self.records, &record);
        self.totals.submitted += 1;
        self.note_growth(&user.name);
        self.open_app(LiveApp::new(record, job, job_bytes));
        Ok(id)
    }

    pub fn retry(&mut self, user: &User, retry: Retry) -> Result<()> {
        let Retry { key, app: id, changes, fix } = retry;
        if key.is_some() && self.record_for(user, id, Right::Modify)?.retry == key {
            return Ok(());
        }
        let mut record = self.settle_ended_app(user, id)?;
        if record.verdict().is_some_and(|verdict| verdict.state == AppState::Succeeded) {
            refuse!(Invalid, "{id} succeeded, so there is nothing to retry");
        }
        let mut job = rows::job(&self.records, id)?;
        let old_bytes = job_checks::encoded_size(&job);
        if let Some(fix) = &fix {
            if user.name != record.user {
                refuse!(
                    Denied,
                    "only {} may replace a program, an input or a variable of {id}, since its tasks \
                     run with their secrets and rights\nhelp: retry it as it is",
                    record.user
                );
            }
            job_checks::apply_fix(&mut job, fix)?;
        }
        job_checks::change_limits(&mut job, &changes)?;
        // An application runs as its owner, whoever retries it.
        let owner = members::user(&self.records, &record.user, &self.config.administrators)?;
        self.admit(&owner, &mut job)?;

        let job_bytes = job_checks::encoded_size(&job);
        if let Some(JobFix { blobs, .. }) = &fix {
            let bytes =
                job_bytes.saturating_sub(old_bytes) + BYTES_PER_NAMED_BLOB * blobs.len() as u64;
            let limits = &self.config.limits;
            accounts::check_room_for_bytes(&self.records, limits, &user.name, bytes, 0)?;
            catalog::name_blobs(&mut self.records, &mut self.blobs, &record, blobs, self.now)?;
            accounts::charge(&mut self.records, &user.name, Account::of_bytes(bytes))?;
            record.bytes += bytes;
        }
        rows::cancel_expiry(&mut self.records, &record);
        record.reopen(key, self.now);
        self.open_app(LiveApp::new(record, job, job_bytes));
        Ok(())
    }

    /// Makes the checks that a submission and a retry share, and returns the job's queue.
    fn admit(&self, user: &User, job: &mut Job) -> Result<QueueName> {
        self.apps.check_room(&user.name, &self.config.limits)?;
        self.named_secrets(&user.name, job)?;
        job_checks::fit_to_queue(&self.scheduler, user, job)
    }

    fn open_app(&mut self, app: LiveApp) {
        let id = app.record.id;
        rows::save_job(&mut self.records, id, &app.job);
        rows::save_record(&mut self.records, &app.record);
        rows::mark_live(&mut self.records, id);
        self.outbox.changed.insert(id);
        self.make_live(app);
    }

    /// Returns the record of an application that has ended. One that is still stopping is settled
    /// at once, and loses the last of its first container's output.
    fn settle_ended_app(&mut self, user: &User, id: AppId) -> Result<AppRecord> {
        if self.record_for(user, id, Right::Modify)?.verdict().is_none() {
            refuse!(
                Invalid,
                "{id} has not ended\nhelp: wait for it, or end it with {}",
                Action::Kill
            );
        }
        self.handle_event(id, AppEvent::ContainerEnded(End::Killed, None));
        self.record(id)
    }

    pub fn remove(&mut self, user: &User, id: AppId) -> Result<()> {
        let record = self.settle_ended_app(user, id)?;
        self.delete_app(&record)
    }

    /// Removes an application if its results have expired.
    pub fn expire(&mut self, number: u64) -> Result<()> {
        let expired = rows::expired(&self.records, number, self.now)?;
        expired.map_or(Ok(()), |record| self.delete_app(&record))
    }

    fn delete_app(&mut self, record: &AppRecord) -> Result<()> {
        let cost = Account { apps: 1, bytes: record.bytes };
        accounts::refund(&mut self.records, &record.user, cost)?;
        rows::delete(&mut self.records, record);
        catalog::unname_blobs(&mut self.records, record.id);
        self.outbox.changed.insert(record.id);
        self.outbox.garbage = true;
        Ok(())
    }
}
