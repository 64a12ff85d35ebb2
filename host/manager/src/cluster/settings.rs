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
        self.config = config;
        self.settings.config = text;
        self.restore_stopped_queues();
        self.records.put(schema::SETTINGS, &(), &self.settings);
        self.check_keys();
        self.send_terms();
        // Whoever reloads may have mended a pool's commands.
        self.pools.histories.values_mut().for_each(|history| history.end_pause());
        self.note_pools_changed();
        self.nodes.names().iter().for_each(|name| self.apply_node_state(name));
        Ok(())
    }

    /// Stops the queues that were stopped, and forgets those that the configuration lacks.
    pub(super) fn restore_stopped_queues(&mut self) {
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
