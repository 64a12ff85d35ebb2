//! Reports how the queues stand, and the shares that they tend to. It changes nothing.

use std::collections::BTreeMap;

use creel_model::{QueueName, QueueStatus, Resource};

use crate::apps::AppStage;
use crate::measure::{Partition, dominant, narrowest, times};
use crate::queues::lineage;
use crate::tables::Tables;
use crate::tree::Ranking;

/// A queue's bid for its parent's share. `least` and `most` are parts of the cluster.
struct Bid {
    weight: f64,
    least: f64,
    most: f64,
}

/// Gives each bid `weight × R` within its bounds, for the `R` at which they add up to `total`.
fn divide(total: f64, bids: &[Bid]) -> Vec<f64> {
    let promised: f64 = bids.iter().map(|bid| bid.least.min(bid.most)).sum();
    let scale = if promised > total { total / promised } else { 1.0 };
    let shares = |r: f64| bids.iter().map(move |b| (b.weight * r).max(b.least * scale).min(b.most));
    // Weights span many orders of magnitude, so the search halves the exponent's range.
    let (mut low, mut high) = (1e-30_f64, 1e30_f64);
    for _ in 0..64 {
        let middle = (low * high).sqrt();
        *(if shares(middle).sum::<f64>() < total { &mut low } else { &mut high }) = middle;
    }
    shares(high).collect()
}

/// Every queue, each parent just before the queues below it.
pub(crate) fn queues(tables: &Tables) -> Vec<QueueStatus> {
    let mut rows: BTreeMap<_, _> = tables
        .queues
        .iter()
        .map(|(name, _)| (name.clone(), status_without_demand(tables, name)))
        .collect();
    for app in tables.apps.iter() {
        let requests = app.requests(&tables.tree);
        let requests = requests.iter().map(|&key| &tables.requests[key]);
        let asked = requests.clone().filter(|r| r.resumes.is_none());
        let containers = asked.map(|r| r.outstanding).fold(0, u64::saturating_add);
        let ordinary = requests.filter(|r| Partition::of(r.kind) == Partition::Ordinary);
        let demand: Resource =
            (ordinary.clone()).map(|r| times(r.need.resource, r.outstanding)).sum();
        for name in lineage(&app.spec.queue) {
            let row = rows.get_mut(&name).expect("a queue exists while it has applications");
            row.demand += demand;
            let mut waiting = ordinary.clone().filter(|r| r.outstanding > 0);
            let total = tables.nodes.open_totals()[Partition::Ordinary];
            row.at_limit |= waiting.any(|r| passes_limit(row, row.used + r.need.resource, total));
            let is_met = |used, promised| u64::from(used >= promised);
            row.below_guarantee |=
                demand != Resource::ZERO && row.used.zip(row.guarantee, is_met) == Resource::ZERO;
            row.waiting_containers = row.waiting_containers.saturating_add(containers);
            row.masters += tables.tree[app.members[Partition::Masters]].used;
        }
    }
    let mut rows: Vec<_> = rows.into_values().collect();
    rows.sort_by(|a, b| a.name.as_str().split('/').cmp(b.name.as_str().split('/')));
    fill_in_shares(tables, &mut rows);
    rows
}

fn status_without_demand(tables: &Tables, name: &QueueName) -> QueueStatus {
    let queue = &tables.queues[name];
    let total = tables.nodes.open_totals()[Partition::Ordinary];
    let status = QueueStatus {
        name: name.clone(),
        stopped: tables.queues.is_stopped(name),
        weight: queue.settings.weight.unwrap_or(1.0),
        guarantee: tables.queues.catalog().guarantee(name, total).unwrap_or_default(),
        limit: tables.queues.catalog().limit(name, tables.nodes.limit_base()).zip(total, u64::min),
        guarantee_setting: queue.settings.guarantee.map(|amount| amount.to_string()),
        limit_setting: queue.settings.limit.map(|amount| amount.to_string()),
        at_limit: false,
        below_guarantee: false,
        users: Vec::new(),
        share: 0.0,
        used: tables.tree[queue.member].held(),
        masters: Resource::ZERO,
        demand: Resource::ZERO,
        waiting_containers: 0,
        paused_containers: tables.tree[queue.member].paused_containers,
        running_apps: queue.count(&[AppStage::Started]),
        waiting_apps: queue.count(AppStage::WAITING),
    };
    let any_more = status.used.zip(status.used, |used, _| used + 1);
    QueueStatus { at_limit: passes_limit(&status, any_more, total), ..status }
}

/// Whether `wanted` is more than a queue's own limit, in a dimension where that is below `total`.
fn passes_limit(queue: &QueueStatus, wanted: Resource, total: Resource) -> bool {
    let binding = queue.limit.zip(total, |limit, all| if limit < all { limit } else { u64::MAX });
    queue.limit_setting.is_some() && !wanted.fits_in(binding)
}

fn fill_in_shares(tables: &Tables, rows: &mut [QueueStatus]) {
    let mut families = BTreeMap::<_, Vec<usize>>::new();
    for (index, row) in rows.iter().enumerate() {
        families.entry(row.name.parent()).or_default().push(index);
    }
    // A parent's name sorts before its children's, so its share is known when they divide it.
    let mut shares = BTreeMap::from([(None, 1.0)]);
    for (parent, children) in families {
        let bids: Vec<_> = children.iter().map(|&index| bid(tables, &rows[index])).collect();
        for (index, share) in children.into_iter().zip(divide(shares[&parent], &bids)) {
            rows[index].share = share;
            shares.insert(Some(rows[index].name.clone()), share);
        }
    }
}

fn bid(tables: &Tables, row: &QueueStatus) -> Bid {
    let total = tables.nodes.open_totals()[Partition::Ordinary];
    let wanted = row.used + row.demand;
    let reachable = dominant(wanted, total) / dominant(wanted, row.limit).max(1.0);
    match tables.tree[tables.queues[&row.name].member].ranking {
        Ranking::Share { weight, .. } => {
            Bid { weight, least: narrowest(row.guarantee, total), most: reachable.min(1.0) }
        }
        // Where queues do not contend, each is owed just what its applications have won.
        Ranking::Transparent | Ranking::Arrival { .. } => {
            let held = dominant(row.used, total);
            Bid { weight: 1.0, least: held, most: held }
        }
    }
}
