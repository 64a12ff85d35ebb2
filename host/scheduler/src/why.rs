//! Explains why an application waits. It changes nothing.

use creel_model::{AppId, Reason, Resource};

use crate::Scheduler;
use crate::apps::{App, Stage};
use crate::catalog::lineage;
use crate::cluster::Node;
use crate::fit::closest;
use crate::measure::Pool;
use crate::requests::{Request, RequestKey};

/// How many of an application's requests are explained, and how many closed nodes are named.
const EXAMPLES: usize = 5;

impl Scheduler {
    /// Empty if the application waits for nothing.
    pub fn why(&self, app: AppId) -> Vec<Reason> {
        let Some(key) = self.live_app(app) else { return Vec::new() };
        if let Some(reason) = self.gate_reason(&self.apps[key]) {
            return vec![reason];
        }
        let mut requests = self.asked_by(key);
        requests.dedup_by_key(|request| self.requests[*request].shape);
        let paused = self.held(app).paused;
        let mut reasons =
            Vec::from_iter((paused > 0).then_some(Reason::Paused { containers: paused }));
        for reason in requests.into_iter().take(EXAMPLES).flat_map(|key| self.explain(key)) {
            if !reasons.contains(&reason) {
                reasons.push(reason);
            }
        }
        reasons
    }

    fn gate_reason(&self, app: &App) -> Option<Reason> {
        let (name, queue) =
            self.shut_gate(&app.spec.queue).filter(|_| app.stage == Stage::Gated)?;
        let (running, limit) = (queue.count(Stage::PAST_GATE), queue.settings.max_running_apps?);
        Some(Reason::RunningApps { queue: name.clone(), running, limit })
    }

    fn explain(&self, key: RequestKey) -> Vec<Reason> {
        let request = &self.requests[key];
        if self.cluster.is_empty() {
            return vec![Reason::NoNodes];
        }
        let tracked = &self.cluster.shapes[request.shape];
        let (shape, asked) = (&tracked.shape, request.need.resource);
        let allowed = self.cluster.nodes().filter(|node| shape.allows(node));
        let size = |node: &Node| node.bins[shape.pool].size;
        let suitable = allowed.clone().filter(|node| asked.fits_in(size(node)));

        let any_open = suitable.clone().any(|node| node.closed.is_none());
        let mut reasons = Vec::from_iter(self.limit_reason(request).filter(|_| any_open));
        if tracked.nodes.is_empty() {
            reasons.extend(match closest(asked, allowed.map(size)) {
                _ if request.reach.next().is_some() => Some(Reason::Locality),
                None => Some(Reason::NoSuchNode {
                    labels: shape.labels.to_vec(),
                    locality: request.need.locality.clone(),
                    blacklisted: shape.blacklist.len() as u64,
                }),
                Some(largest) if !asked.fits_in(largest) => {
                    Some(Reason::TooLarge { asked, largest })
                }
                Some(_) => self.full_reason(request, suitable.clone()),
            });
        }
        let closed = suitable.filter_map(|node| {
            Some(Reason::NodeClosed { cause: node.closed.clone()?, node: node.name.clone() })
        });
        reasons.extend(closed.take(EXAMPLES));
        reasons.extend(self.claim_reason(key));
        reasons
    }

    fn limit_reason(&self, request: &Request) -> Option<Reason> {
        let (spec, asked) = (&self.apps[request.app].spec, request.need.resource);
        let key = self.tree.binding(request.member, |up| up.used + up.claimed + asked)?;
        let member = &self.tree[key];
        let (used, limit) = (member.held(), member.limit?);
        if member.pool == Pool::Masters {
            return Some(Reason::MasterShare { user: spec.user.clone(), used, limit, asked });
        }
        Some(match lineage(&spec.queue).find(|name| self.queues[name].member == key) {
            Some(queue) => Reason::QueueLimit { queue, used, limit, asked },
            None => {
                let (queue, user) = (spec.queue.clone(), spec.user.clone());
                Reason::UserLimit { queue, user, used, limit, asked }
            }
        })
    }

    fn full_reason<'a>(
        &self,
        request: &Request,
        suitable: impl Iterator<Item = &'a Node> + Clone,
    ) -> Option<Reason> {
        let (pool, asked) = (Pool::of(request.kind), request.need.resource);
        let open = suitable.filter(|node| node.closed.is_none());
        let bins = open.map(|node| node.bins[pool]);
        let free = closest(asked, bins.clone().map(|bin| bin.size - bin.used))?;
        if asked.fits_in(free) {
            return Some(Reason::KeptForOthers { asked });
        }
        Some(Reason::Full {
            masters: pool == Pool::Masters,
            asked,
            free,
            used: bins.clone().map(|bin| bin.used).sum::<Resource>(),
            total: bins.map(|bin| bin.size).sum(),
        })
    }

    fn claim_reason(&self, key: RequestKey) -> Option<Reason> {
        let node = *self.requests[key].claims.nodes.first()?;
        let claim = self.reclaim.claims[&node].iter().find(|claim| claim.request == key)?;
        Some(Reason::Reserved {
            node: self.cluster[node].name.clone(),
            containers: claim.leaving.len() as u64,
            fate: claim.terms.fate(),
        })
    }
}
