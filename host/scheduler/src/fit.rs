//! Whether a container could ever fit, on an idle cluster.

use std::time::Duration;

use creel_model::units::Span;
use creel_model::{
    Dimension, JobOption, Label, QueueName, Refusal, Resource, Result, refusal, refuse,
};

use crate::api::{AppSpec, ContainerKind};
use crate::measure::{Partition, dominant};
use crate::nodes::NodeTable;
use crate::queues::{QueueCatalog, master_share};

/// Refuses a container that can never fit. While there is no node and no pool, every container
/// passes.
pub(crate) fn check(
    nodes: &NodeTable,
    catalog: &QueueCatalog,
    queue: &QueueName,
    resource: Resource,
    kind: ContainerKind,
    require: &[Label],
) -> Result<()> {
    if resource.millicores == 0 {
        refuse!(
            Invalid,
            "a container needs some CPU\nhelp: raise {} to 0.001 or more",
            JobOption("cpu")
        );
    }
    if !nodes.has_sizes() {
        return Ok(());
    }
    if kind == ContainerKind::Master {
        let sizes = node_sizes(nodes, Partition::Masters, &[]);
        let share = master_share(sizes.clone().sum());
        return match closest(resource, sizes.map(|size| size.zip(share, u64::min))) {
            Some(most) if !resource.fits_in(most) => Err(master_too_large(resource, most)),
            _ => Ok(()),
        };
    }
    let sizes = node_sizes(nodes, Partition::Ordinary, require);
    if !sizes.clone().any(|size| resource.fits_in(size)) {
        return Err(match closest(resource, sizes) {
            Some(size) if size.millicores == 0 => refusal!(
                Invalid,
                "the only suitable nodes have no vcores for tasks\nhelp: add a node or a pool"
            ),
            Some(size) => too_large(resource, size, "the largest suitable node has", ""),
            None => no_such_labels(require),
        });
    }
    let most = most_for_one_user(nodes, catalog, queue);
    if !resource.fits_in(most) {
        let holder = format!("queue {queue} allows you at most");
        let otherwise = format!(", or choose another queue with {}", JobOption("queue"));
        return Err(too_large(resource, most, &holder, &otherwise));
    }
    Ok(())
}

/// Refuses a container that only pools could hold, if their nodes do not last for `needed`. A node
/// that someone started with a time limit says nothing of how long the next one will last.
pub(crate) fn check_time(
    nodes: &NodeTable,
    resource: Resource,
    kind: ContainerKind,
    require: &[Label],
    needed: Duration,
) -> Result<()> {
    let partition = Partition::of(kind);
    let labels = if kind == ContainerKind::Master { &[] } else { require };
    let pools = nodes.pools.iter().filter(|pool| pool.has_labels(labels));
    let pools = pools.filter(|pool| resource.fits_in(pool.size(partition)));
    let Some(longest) = pools.map(|pool| pool.lifetime.unwrap_or(Duration::MAX)).max() else {
        return Ok(());
    };
    let mut unpooled = nodes.iter().filter(|it| !it.tenure.is_pooled && it.has_labels(labels));
    if needed <= longest || unpooled.any(|node| resource.fits_in(node.bins[partition].size)) {
        return Ok(());
    }
    let [needed, longest] = [needed, longest].map(|it| Span(Duration::from_secs(it.as_secs())));
    refuse!(
        Invalid,
        "a task needs a node for {needed} or more, and the nodes that suit it can give a task {longest}\n\
         help: shorten the task and its {}, or have an administrator raise the nodes' time limit",
        JobOption("timeout")
    )
}

/// The most of each resource that one of an application's containers can have, as far as is known.
pub(crate) fn largest(
    nodes: &NodeTable,
    catalog: &QueueCatalog,
    app: &AppSpec,
) -> Option<Resource> {
    let sizes = node_sizes(nodes, Partition::Ordinary, &app.require);
    let known = sizes.filter(|size| size.memory.max(size.disk) < u64::MAX);
    let most = known.reduce(|a, b| a.zip(b, u64::max))?;
    Some(most.zip(most_for_one_user(nodes, catalog, &app.queue), u64::min))
}

/// The sizes of the nodes with these labels, and of one new node of each such pool.
fn node_sizes(
    nodes: &NodeTable,
    partition: Partition,
    labels: &[Label],
) -> impl Iterator<Item = Resource> + Clone {
    let pools = nodes.pools.iter().filter(|pool| pool.has_labels(labels));
    let nodes = nodes.iter().filter(|node| node.has_labels(labels));
    let sizes = nodes.map(move |node| node.bins[partition].size);
    sizes.chain(pools.map(move |pool| pool.size(partition)))
}

/// The most that one user could hold in a queue, with every node open.
fn most_for_one_user(nodes: &NodeTable, catalog: &QueueCatalog, queue: &QueueName) -> Resource {
    let limit = catalog.limit(queue, nodes.full_capacity());
    let user_limit = catalog.upwards(queue).next().and_then(|(_, up)| up.user_limit);
    user_limit.map_or(limit, |most| most.of(limit).zip(limit, u64::min))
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
