//! Tells the user when a command is waiting for a part of the cluster to come back.

use std::time::Duration;

use creel_client::{Client, Dependency, OutageEvent};

use crate::console::Notices;

/// Returns a client that waits out an outage of up to `limit`, and says so.
pub fn wait_out(client: &Client, limit: Duration, notices: Notices) -> Client {
    client.with_retries(limit, move |event| match event {
        OutageEvent::Began(Dependency::Manager, why) => {
            notices
                .say(format!("lost touch with the manager, and waiting for it: {}", why.cause()));
        }
        OutageEvent::Ended(Dependency::Manager) => {
            notices.say("back in touch with the manager; carrying on");
        }
        OutageEvent::Began(Dependency::BlobStore, why) => {
            notices.say(format!("waiting for the blob store: {}", why.cause()));
        }
        OutageEvent::Ended(Dependency::BlobStore) => {
            notices.say("the blob store is back; carrying on")
        }
    })
}
