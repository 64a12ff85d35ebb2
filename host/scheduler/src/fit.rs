//! Whether a container could ever fit, on an idle cluster.

use creel_model::{
    AppId, Dimension, JobOption, Label, QueueName, Refusal, Resource, Result, refusal, refuse,
};

use crate::measure::{Pool, dominant};
use crate::users::master_share;
use crate::{Kind, Scheduler};

impl Scheduler {
    /// Refuses a container that can never fit. With no node yet it passes.
    pub fn check_fit(
        &self,
        queue: &QueueName,
        resource: Resource,
        kind: Kind,
        require: &[Label],
    ) -> Result<()> {
        if resource.millicores == 0 {
            refuse!(
                Invalid,
                "a container needs some CPU\nhelp: raise {} to 0.001 or more",
                JobOption("cpu")
            );
        }
        if self.cluster.is_empty() {
            return Ok(());
        }
        let pool = Pool::of(kind);
        let sizes = self.node_sizes(pool, if pool == Pool::Masters { &[] } else { require });
        if pool == Pool::Masters {
            let share = master_share(sizes.clone().sum());
            return match closest(resource, sizes.map(|size| size.zip(share, u64::min))) {
                Some(most) if !resource.fits_in(most) => Err(master_too_large(resource, most)),
                _ => Ok(()),
            };
        }
        if !sizes.clone().any(|size| resource.fits_in(size)) {
            return Err(match closest(resource, sizes) {
                Some(size) => too_large(resource, size, "the largest suitable node has", ""),
                None => no_such_labels(require),
            });
        }
        match self.queue_cap(queue) {
            cap if resource.fits_in(cap) => Ok(()),
            cap => {
                let holder = format!("queue {queue} allows you at most");
                Err(too_large(
                    resource,
                    cap,
                    &holder,
                    &format!(", or choose another queue with {}", JobOption("queue")),
                ))
            }
        }
    }

    /// The most of each resource that one of the application's containers can have.
    pub fn largest(&self, app: AppId) -> Option<Resource> {
        let spec = &self.apps[self.live_app(app)?].spec;
        let most = self.node_sizes(Pool::Ordinary, &spec.require).reduce(|a, b| a.zip(b, u64::max));
        Some(most?.zip(self.queue_cap(&spec.queue), u64::min))
    }

    fn node_sizes(&self, pool: Pool, labels: &[Label]) -> impl Iterator<Item = Resource> + Clone {
        self.cluster.nodes().filter(|node| node.has(labels)).map(move |node| node.bins[pool].size)
    }

    /// The most that one user can hold in a queue.
    fn queue_cap(&self, queue: &QueueName) -> Resource {
        let limit = self.catalog.limit(queue, self.cluster.potential);
        let user_limit = self.catalog.upwards(queue).next().and_then(|(_, up)| up.user_limit);
        user_limit.map_or(limit, |most| most.of(limit).zip(limit, u64::min))
    }
}

/// The one of `sizes` that comes nearest to holding `asked`.
pub(crate) fn closest(asked: Resource, sizes: impl Iterator<Item = Resource>) -> Option<Resource> {
    sizes.min_by(|&a, &b| dominant(asked, a).total_cmp(&dominant(asked, b)))
}

fn too_large(asked: Resource, most: Resource, holder: &str, otherwise: &str) -> Refusal {
    let short = Dimension::short(asked, most);
    refusal!(
        Invalid,
        "a container of {} can never fit: {holder} {}\nhelp: lower {} to {} or less{otherwise}",
        short.describe(asked),
        short.describe(most),
        JobOption(short.flag()),
        short.number(most)
    )
}

fn master_too_large(asked: Resource, most: Resource) -> Refusal {
    let short = Dimension::short(asked, most);
    let help = match short {
        Dimension::Memory => {
            format!("lower {} to {} or less", JobOption("master-memory"), short.number(most))
        }
        Dimension::Cpu | Dimension::Disk => "add a node with a larger allowance".into(),
    };
    refusal!(
        Invalid,
        "a master of {} can never fit: no node keeps more than {} for one user's masters\nhelp: {help}",
        short.describe(asked),
        short.describe(most)
    )
}

fn no_such_labels(require: &[Label]) -> Refusal {
    let labels: Vec<_> = require.iter().map(Label::as_str).collect();
    refusal!(
        Invalid,
        "no node is labelled {}\nhelp: change {}, or start a node with that label",
        labels.join(" and "),
        JobOption("require")
    )
}
