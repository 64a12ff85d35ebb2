//! Standard input that stays with `creel run` until the program reads it.
//!
//! The program's node says that it is wanted, the client uploads it, and from then on it is part of
//! the stored job, so that every attempt sees the same bytes.

use std::time::Duration;

use creel_model::wire::user::SupplyStdin;
use creel_model::{AppId, Content, End, NodeName, Result, User, bounds, refuse};

use super::parts::apps::rows;
use super::parts::storage::{accounts, catalog};
use super::{Cluster, Right, Timer};
use crate::schema::Account;

/// How long a program keeps its container while it waits for its input and others wait for room.
/// The program that writes the input may be among those others, as in `creel run a | creel run b`.
const STDIN_WAIT: Duration = Duration::from_secs(2);

impl Cluster {
    /// Returns the standard input of a program that `node` runs, or `None` until it is supplied.
    pub fn read_stdin(&mut self, node: &NodeName, id: AppId) -> Result<Option<Content>> {
        self.owner_for_node(node, id)?;
        let app = &mut self.apps[id];
        let template = &app.job.steps[0].template;
        if !template.stdin_on_demand {
            return Ok(Some(template.invocation.stdin.clone().unwrap_or_default()));
        }
        if app.record.retry.is_some() {
            refuse!(
                Invalid,
                "it reads standard input, which the `creel run` that started it never sent\n\
                 help: run it again with `creel run`"
            );
        }
        if !std::mem::replace(&mut app.waits_for_stdin, true) {
            self.outbox.changed.insert(id);
            self.timers.set(self.now + STDIN_WAIT, Timer::StdinWait(id));
        }
        Ok(None)
    }

    /// Whether the program has read its standard input, or `None` while it still may.
    pub fn has_read_stdin(&self, user: &User, id: AppId) -> Result<Option<bool>> {
        self.record_for(user, id, Right::Modify)?;
        Ok(self.apps.get(id).map_or(Some(false), |app| app.waits_for_stdin.then_some(true)))
    }

    pub fn supply_stdin(&mut self, user: &User, supply: SupplyStdin) -> Result<()> {
        let SupplyStdin { app: id, content } = supply;
        let record = self.record_for(user, id, Right::Modify)?;
        if user.name != record.user {
            refuse!(Denied, "only its owner may supply the standard input of {id}");
        }
        // The application may have settled, or the client may be repeating itself.
        let app = self.apps.get_mut(id);
        let Some(app) = app.filter(|app| app.job.steps[0].template.stdin_on_demand) else {
            return Ok(());
        };
        let inline = match &content {
            Content::Blob(blob) => {
                let hashes = [blob.hash];
                catalog::name_blobs(
                    &mut self.records,
                    &mut self.blobs,
                    &record,
                    &hashes,
                    self.now,
                )?;
                0
            }
            Content::Inline(bytes) if bytes.len() <= bounds::INLINE_BYTES => bytes.len() as u64,
            Content::Inline(_) => refuse!(Limit, "standard input of that size must be a blob"),
        };
        accounts::charge(&mut self.records, &record.user, Account::of_bytes(inline))?;
        let template = &mut app.job.steps[0].template;
        template.invocation.stdin = Some(content);
        template.stdin_on_demand = false;
        app.record.bytes += inline;
        rows::save_job(&mut self.records, id, &app.job);
        let was_preempted =
            std::mem::take(&mut app.waits_for_stdin) && app.record.attempt().is_none();
        self.save_app(id);
        if was_preempted {
            self.request_first_container(id);
        }
        Ok(())
    }

    /// Takes back the container of a program that still waits, if another could use it. The program
    /// starts again, at no cost, once its input is here.
    pub(super) fn check_stdin_wait(&mut self, id: AppId) {
        // The input may have arrived, or the attempt ended, since the timer was set.
        let waiting = self.apps.get(id).filter(|app| app.waits_for_stdin);
        let Some(attempt) = waiting.and_then(|app| app.record.attempt()) else { return };
        if self.scheduler.has_waiting_requests() {
            self.stop_container(attempt.container, End::Preempted);
        } else {
            self.timers.set(self.now + STDIN_WAIT, Timer::StdinWait(id));
        }
    }
}
