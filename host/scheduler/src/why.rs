//! Explains why an application waits. It changes nothing.

use creel_model::{Reason, Resource};

use crate::apps::{AppEntry, AppKey, AppStage};
use crate::fit::closest;
use crate::measure::Partition;
use crate::nodes::{Bin, NodeEntry};
use crate::queues::lineage;
use crate::tables::Tables;
use crate::tree::RequestKey;

/// How many of an application's requests are explained, and how many closed nodes are named.
const EXAMPLES: usize = 5;

pub(crate) fn reasons(tables: &Tables, key: AppKey) -> Vec<Reason> {
    let app = &tables.apps[key];
    if let Some(reason) = queued_reason(tables, app) {
        return vec![reason];
    }
    let mut requests = tables.asked_by(key);
    requests.dedup_by_key(|request| tables.requests[*request].shape);
    let paused = tables.tree[app.members[Partition::Ordinary]].paused_containers;
    let mut reasons = Vec::from_iter((paused > 0).then_some(Reason::Paused { containers: paused }));
    for reason in requests.into_iter().take(EXAMPLES).flat_map(|key| explain(tables, key)) {
        if !reasons.contains(&reason) {
            reasons.push(reason);
        }
    }
    reasons
}

fn queued_reason(tables: &Tables, app: &AppEntry) -> Option<Reason> {
    let at_limit = tables.queues.at_running_limit(&app.spec.queue);
    let (queue, limit) = at_limit.filter(|_| app.stage == AppStage::Queued)?;
    let running = tables.queues[&queue].count(AppStage::RUNNING);
    Some(Reason::RunningApps { queue, running, limit })
}

fn explain(tables: &Tables, key: RequestKey) -> Vec<Reason> {
    let request = &tables.requests[key];
    let shape = &tables.requests.shapes()[request.shape];
    // The caller explains what the pools are doing, since only it knows.
    let may_grow = tables.nodes.pools.iter().any(|pool| shape.suits(pool));
    if tables.nodes.is_empty() && !may_grow {
        return vec![Reason::NoNodes];
    }
    let asked = request.need.resource;
    let size = |node: &NodeEntry| node.bins[shape.partition].size;
    let allowed = tables.nodes.iter().filter(|node| shape.allows(node));
    let suitable = allowed.clone().filter(|node| asked.fits_in(size(node)));
    let open = suitable.clone().filter(|node| node.closed.is_none());
    let open = Vec::from_iter(open.map(|node| node.bins[shape.partition]));

    let ends_too_soon = tables.nodes.iter().any(|node| {
        !shape.allows(node) && shape.allows_but_for_time(node) && asked.fits_in(size(node))
    });

    let has_prospects = may_grow || !open.is_empty();
    let mut reasons = if has_prospects { limit_reasons(tables, key) } else { Vec::new() };
    if !tables.has_room(key) {
        reasons.extend(ends_too_soon.then_some(Reason::TimeLimit { needed: shape.time_needed }));
        match closest(asked, allowed.map(size)) {
            _ if request.level.next().is_some() => reasons.push(Reason::Locality),
            _ if open.is_empty() && (may_grow || ends_too_soon) => {}
            None => reasons.push(Reason::NoSuchNode {
                labels: shape.labels.to_vec(),
                locality: request.need.locality.clone(),
                blacklisted: shape.blacklist.len() as u64,
            }),
            Some(largest) if !asked.fits_in(largest) => {
                reasons.push(Reason::TooLarge { asked, largest });
            }
            Some(_) => reasons.extend(full_reasons(asked, shape.partition, &open)),
        }
    }
    let closed = suitable.filter_map(|node| {
        Some(Reason::NodeClosed { cause: node.closed.clone()?, node: node.name.clone() })
    });
    reasons.extend(closed.take(EXAMPLES));
    reasons.extend(tables.claims.first_of(key).map(|claim| Reason::Reserved {
        node: tables.nodes[claim.node].name.clone(),
        containers: claim.leaving.len() as u64,
        fate: claim.tactic.fate(),
    }));
    reasons
}

/// A reason names one resource that is short, and vcores if they are. But pausing frees vcores, so
/// what keeps a request waiting is any memory or disk that is short too. If both are short of
/// `room`, this yields the request without its vcores, for a reason that names the rest, and then
/// the whole request.
fn parts_to_explain(
    asked: Resource,
    room: Resource,
    partition: Partition,
) -> impl Iterator<Item = Resource> {
    let rest = asked.without_vcores();
    let both_are_short = asked.millicores > room.millicores && !rest.fits_in(room);
    (both_are_short && partition == Partition::Ordinary).then_some(rest).into_iter().chain([asked])
}

fn limit_reasons(tables: &Tables, key: RequestKey) -> Vec<Reason> {
    let Some(limited) = tables.limit_in_the_way(key) else { return Vec::new() };
    let request = &tables.requests[key];
    let spec = &tables.app_of(request.member).spec;
    let member = &tables.tree[limited];
    let used = member.held();
    let limit = member.limit.expect("only a limit is in the way");
    let queue = lineage(&spec.queue).find(|name| tables.queues[name].member == limited);
    let reason = |asked| {
        let user = spec.user.clone();
        match queue.clone() {
            _ if member.partition == Partition::Masters => {
                Reason::MasterShare { user, used, limit, asked }
            }
            Some(queue) => Reason::QueueLimit { queue, used, limit, asked },
            None => Reason::UserLimit { queue: spec.queue.clone(), user, used, limit, asked },
        }
    };
    parts_to_explain(request.need.resource, limit - used, member.partition).map(reason).collect()
}

/// `bins` are those of the open nodes that could hold the container if they were empty.
fn full_reasons(asked: Resource, partition: Partition, bins: &[Bin]) -> Vec<Reason> {
    let reason = |asked| {
        let free = closest(asked, bins.iter().map(Bin::unused))?;
        Some(match asked.fits_in(free) {
            true => Reason::KeptForOthers { asked },
            false => Reason::Full {
                masters: partition == Partition::Masters,
                asked,
                free,
                used: bins.iter().map(|bin| bin.used).sum(),
                total: bins.iter().map(|bin| bin.size).sum(),
            },
        })
    };
    let roomiest = closest(asked.without_vcores(), bins.iter().map(Bin::unused));
    parts_to_explain(asked, roomiest.unwrap_or_default(), partition).filter_map(reason).collect()
}
