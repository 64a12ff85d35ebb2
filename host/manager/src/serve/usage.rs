//! The report of what each user has used in each queue, and has stored now.

use std::collections::{BTreeMap, HashMap};

use creel_model::wire::admin::GetUsage;
use creel_model::{Context, QueueName, Result, Time, Usage, UsageRow, UserName};
use creel_store::Store;

use super::{RequestContext, admin::require_administrator};
use crate::cluster::{blob_cost, hour_of};
use crate::schema;

type Sums = BTreeMap<(UserName, Option<QueueName>), Usage>;

impl RequestContext<'_> {
    pub async fn usage(&self, GetUsage { from, to }: GetUsage) -> Result<Vec<UsageRow>> {
        let mut sums = Sums::new();
        self.as_user(|cluster, user| {
            require_administrator(user)?;
            cluster.write_all_usage();
            for (app, bytes) in cluster.kept_bytes() {
                let sum = sums.entry((app.user.clone(), Some(app.queue.clone()))).or_default();
                sum.stored_bytes = sum.stored_bytes.saturating_add(bytes);
            }
            Ok(())
        })
        .await?;
        let store = self.active.store.clone();
        let scan = move || {
            let (start, end) = (hour_of(from.unwrap_or_default()), to.unwrap_or(Time::NEVER));
            schema::USAGE.scan_from(&store, &start, |(hour, (user, queue)), usage| {
                if hour < end {
                    sums.entry((user, Some(queue)))
                        .or_default()
                        .add(Usage { stored_bytes: 0, ..usage });
                }
                hour < end
            })?;
            add_stored(&store, &mut sums).map(|()| sums)
        };
        let sums = tokio::task::spawn_blocking(scan).await.context(|| "add up the use")??;
        Ok(sums.into_iter().map(|((user, queue), usage)| UsageRow { user, queue, usage }).collect())
    }
}

/// A blob counts in the queue of the oldest application that names it, or else in none, as
/// stored results do.
fn add_stored(store: &Store, sums: &mut Sums) -> Result<()> {
    let mut add = |user, queue, bytes| sums.entry((user, queue)).or_default().stored_bytes += bytes;
    let (mut queues, mut named) = (HashMap::new(), HashMap::new());
    schema::APPS.scan_from(store, &(), |number, app| {
        queues.insert(number, app.queue.clone());
        add(app.user, Some(app.queue), app.bytes);
        true
    })?;
    schema::RESULT_RECORDS.scan_from(store, &(), |(user, _), result| {
        add(user, None, result.bytes);
        true
    })?;
    schema::ROOTS.scan_from(store, &(), |(number, hash), owner| {
        named.entry((owner, hash)).or_insert(number);
        true
    })?;
    schema::BLOBS.scan_from(store, &(), |key, blob| {
        let queue = named.get(&key).and_then(|number| queues.get(number)).cloned();
        add(key.0, queue, blob_cost(blob.size));
        true
    })
}
