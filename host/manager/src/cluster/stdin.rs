//! Standard input that stays with `creel run` until the program reads it.
//!
//! The program's node says that it is wanted, the client uploads it, and from then on it is part of
//! the stored job, so that every attempt sees the same bytes.

use std::time::Duration;

use creel_model::wire::user::SupplyStdin;
use creel_model::{AppId, Content, End, NodeName, Result, User, bounds, refusal, refuse};

use super::{Cluster, Right, Timer};
use crate::schema;

/// How long a program keeps its container while it waits for its input and others wait for room.
/// The one that is to write the input may be among those others, as in `creel run a | creel run b`.
const STDIN_WAIT: Duration = Duration::from_secs(2);

impl Cluster {
    /// The standard input of a program that `node` runs, or `None` until it has been supplied.
    pub fn read_stdin(&mut self, node: &NodeName, id: AppId) -> Result<Option<Content>> {
        self.owner_for_node(node, id)?;
        let app = self.apps.get_mut(&id).ok_or_else(|| refusal!(Denied, "{id} has ended"))?;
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
            self.set_timer(self.now + STDIN_WAIT, Timer::Stdin(id));
        }
        Ok(None)
    }

    /// Whether the program has read its standard input, or `None` while it still may.
    pub fn has_read_stdin(&self, user: &User, id: AppId) -> Result<Option<bool>> {
        self.record_for(user, id, Right::Modify)?;
        Ok(self.apps.get(&id).map_or(Some(false), |app| app.waits_for_stdin.then_some(true)))
    }

    pub fn supply_stdin(&mut self, user: &User, supply: SupplyStdin) -> Result<()> {
        let SupplyStdin { app: id, content } = supply;
        let record = self.record_for(user, id, Right::Modify)?;
        if user.name != record.user {
            refuse!(Denied, "only its owner may supply the standard input of {id}");
        }
        if !self.apps.get(&id).is_some_and(|app| app.job.steps[0].template.stdin_on_demand) {
            return Ok(());
        }
        let inline = match &content {
            Content::Blob(blob) => self.root(&record, &[blob.hash]).map(|()| 0)?,
            Content::Inline(bytes) if bytes.len() <= bounds::INLINE_BYTES => bytes.len() as u64,
            Content::Inline(_) => refuse!(Limit, "standard input of that size must be a blob"),
        };
        self.change_account(&record.user, |account| account.bytes += inline)?;
        let Some(app) = self.apps.get_mut(&id) else { return Ok(()) };
        let template = &mut app.job.steps[0].template;
        template.invocation.stdin = Some(content);
        template.stdin_on_demand = false;
        app.record.bytes += inline;
        self.records.put(schema::JOBS, &id.number, &app.job);
        let has_left = std::mem::take(&mut app.waits_for_stdin) && app.record.attempt().is_none();
        self.save_app(id);
        if has_left {
            self.request_first_container(id);
        }
        Ok(())
    }

    /// Takes back the container of a program that still waits, if another could use it. The program
    /// starts again, at no cost, once its input is here.
    pub(super) fn check_stdin_wait(&mut self, id: AppId) {
        let waiting = self.apps.get(&id).filter(|app| app.waits_for_stdin);
        let Some(attempt) = waiting.and_then(|app| app.record.attempt()) else { return };
        if self.scheduler.has_waiting_requests() {
            self.stop_container(attempt.container, End::Preempted);
        } else {
            self.set_timer(self.now + STDIN_WAIT, Timer::Stdin(id));
        }
    }
}
