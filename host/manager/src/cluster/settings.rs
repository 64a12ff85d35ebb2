//! Changing the configuration while work runs.

use creel_model::config::Config;
use creel_model::{QueueName, Result, User, refuse};

use super::Cluster;
use crate::schema;

impl Cluster {
    /// Applies all of a new configuration, or none of it.
    pub fn reload(&mut self, text: String) -> Result<()> {
        let config = Config::parse(&text)?;
        if config.storage != self.config.storage {
            refuse!(
                Invalid,
                "`[storage]` cannot change while the cluster runs\n\
                 help: restart the sole manager with this file, and it copies the blobs"
            );
        }
        self.scheduler.reconfigure(&config)?;
        (self.config, self.settings.config) = (config, text);
        self.load_stopped_queues();
        self.records.put(schema::SETTINGS, &(), &self.settings);
        self.check_keys();
        self.send_terms();
        for name in self.nodes.keys().cloned().collect::<Vec<_>>() {
            self.review_node(&name);
        }
        Ok(())
    }

    /// Stops the queues that were stopped, and forgets those that are no longer there.
    pub(super) fn load_stopped_queues(&mut self) {
        self.settings.stopped.retain(|queue| self.scheduler.keep_stopped(queue));
    }

    pub fn set_queue_state(&mut self, user: &User, queue: QueueName, stopped: bool) -> Result<()> {
        if !self.scheduler.administers(user, &queue) {
            refuse!(Denied, "{} does not administer queue {queue}", user.name);
        }
        self.scheduler.set_stopped(&queue, stopped)?;
        if stopped {
            self.settings.stopped.insert(queue);
        } else {
            self.settings.stopped.remove(&queue);
        }
        self.records.put(schema::SETTINGS, &(), &self.settings);
        Ok(())
    }
}
