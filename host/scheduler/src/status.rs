//! Reports how the queues stand, and the shares that they tend to. It changes nothing.

use std::collections::BTreeMap;

use creel_model::{QueueName, QueueStatus, Resource};

use crate::Scheduler;
use crate::apps::Stage;
use crate::catalog::lineage;
use crate::measure::{Pool, dominant, narrowest};
use crate::tree::Ranking;

/// A queue's bid for its parent's share. All are parts of the cluster but the weight.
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

impl Scheduler {
    pub fn has_waiting_requests(&self) -> bool {
        !self.requests.is_empty()
    }

    /// Every queue, each parent just before the queues below it.
    pub fn queues(&self) -> Vec<QueueStatus> {
        let mut rows: BTreeMap<_, _> =
            self.queues.keys().map(|name| (name.clone(), self.bare_status(name))).collect();
        for (key, app) in &self.apps {
            let requests = self.requests_of(key);
            let requests = requests.iter().map(|&key| &self.requests[key]);
            let asked = requests.clone().filter(|r| r.resumes.is_none());
            let containers = asked.map(|r| r.outstanding).fold(0, u64::saturating_add);
            let demand: Resource = (requests.filter(|r| Pool::of(r.kind) == Pool::Ordinary))
                .map(|r| {
                    r.need.resource.zip(Resource::ZERO, |a, _| a.saturating_mul(r.outstanding))
                })
                .sum();
            for name in lineage(&app.spec.queue) {
                rows.entry(name).and_modify(|row| {
                    row.demand += demand;
                    row.waiting_containers = row.waiting_containers.saturating_add(containers);
                    row.masters += self.tree[app.members[Pool::Masters]].used;
                });
            }
        }
        let mut rows: Vec<_> = rows.into_values().collect();
        rows.sort_by(|a, b| a.name.as_str().split('/').cmp(b.name.as_str().split('/')));
        self.fill_in_shares(&mut rows);
        rows
    }

    fn bare_status(&self, name: &QueueName) -> QueueStatus {
        let (queue, total) = (&self.queues[name], self.cluster.totals[Pool::Ordinary]);
        QueueStatus {
            name: name.clone(),
            stopped: lineage(name).any(|name| self.stopped.contains(&name)),
            weight: queue.settings.weight.unwrap_or(1.0),
            guarantee: self.catalog.guarantee(name, total).unwrap_or_default(),
            limit: self.catalog.limit(name, total),
            share: 0.0,
            used: self.tree[queue.member].held(),
            masters: Resource::ZERO,
            demand: Resource::ZERO,
            waiting_containers: 0,
            paused_containers: self.tree[queue.member].paused_containers,
            running_apps: queue.count(&[Stage::Started]),
            waiting_apps: queue.count(Stage::WAITING),
        }
    }

    fn fill_in_shares(&self, rows: &mut [QueueStatus]) {
        let mut families = BTreeMap::<_, Vec<usize>>::new();
        for (index, row) in rows.iter().enumerate() {
            families.entry(row.name.parent()).or_default().push(index);
        }
        // A parent's name sorts before its children's, so its share is known when they divide it.
        let mut shares = BTreeMap::from([(None, 1.0)]);
        for (parent, children) in families {
            let bids: Vec<_> = children.iter().map(|&index| self.bid(&rows[index])).collect();
            for (index, share) in children.into_iter().zip(divide(shares[&parent], &bids)) {
                rows[index].share = share;
                shares.insert(Some(rows[index].name.clone()), share);
            }
        }
    }

    fn bid(&self, row: &QueueStatus) -> Bid {
        let total = self.cluster.totals[Pool::Ordinary];
        let wanted = row.used + row.demand;
        let reachable = dominant(wanted, total) / dominant(wanted, row.limit).max(1.0);
        match self.tree[self.queues[&row.name].member].ranking {
            Ranking::Share { weight, .. } => {
                Bid { weight, least: narrowest(row.guarantee, total), most: reachable.min(1.0) }
            }
            // Where queues do not contend, each is owed just what its applications have won.
            Ranking::Through | Ranking::Arrival { .. } => {
                let held = dominant(row.used, total);
                Bid { weight: 1.0, least: held, most: held }
            }
        }
    }
}
