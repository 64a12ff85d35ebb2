//! Tasks that are listed while their application runs. They become part of the stored job, so every
//! later attempt and every reader sees the same ones.

use creel_model::wire::user::ListTasks;
use creel_model::{Job, NodeName, Result, refuse};

use super::Cluster;
use super::parts::apps::{job_checks, rows};
use super::parts::storage::accounts;
use crate::schema::Account;

impl Cluster {
    /// Gives unlisted steps their tasks, and returns the job as it then is.
    pub fn list_tasks(&mut self, node: &NodeName, list: ListTasks) -> Result<Job> {
        let ListTasks { app: id, steps } = list;
        let owner = self.owner_for_node(node, id)?;
        let app = &mut self.apps[id];
        if app.record.attempt().is_none_or(|attempt| attempt.node != *node) {
            refuse!(Denied, "{node} does not run the master of {id}");
        }
        let mut job = app.job.clone();
        for listed in steps {
            if let Some(step) =
                job.steps.get_mut(listed.step as usize).filter(|it| it.is_unlisted())
            {
                step.set_tasks(listed);
                step.listing.iter_mut().for_each(|listing| listing.is_done = true);
            }
        }
        let job_bytes = job_checks::encoded_size(&job);
        job_checks::check_counts(&job, job_bytes, &[])?;
        let added = job_bytes.saturating_sub(job_checks::encoded_size(&app.job));
        accounts::charge(&mut self.records, &owner, Account::of_bytes(added))?;
        app.record.bytes += added;
        app.job = job.clone();
        rows::save_job(&mut self.records, id, &job);
        self.save_app(id);
        Ok(job)
    }
}
