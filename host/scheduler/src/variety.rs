//! Gives each request its shape, and bounds how many shapes one user can make everyone pay for.
//!
//! Every grant and release compares every shape, and a search passes over the requests whose shapes
//! share a bit. So a user has a few common shapes, each for any number of requests, and a bounded
//! number of requests for rare ones, which keep to a bit of their own.

use std::{collections::hash_map::Entry, sync::Arc};

use creel_model::{Need, Result, UserName, refuse};
use rustc_hash::FxHashMap;

use crate::apps::{AppKey, sorted};
use crate::cluster::{Places, Shape, ShapeKey};
use crate::measure::Pool;
use crate::requests::Reach;
use crate::{Kind, Scheduler};

/// Over all of a user's applications.
const OPEN_REQUESTS: usize = 50_000;
const COMMON_SHAPES: usize = 16;
const RARE_REQUESTS: usize = 256;
/// Past this many rare requests, one that only prefers some places does not wait for them.
const CHOOSY_REQUESTS: usize = RARE_REQUESTS / 2;

/// One user's waiting requests.
#[derive(Default)]
pub(crate) struct Variety {
    common: FxHashMap<ShapeKey, usize>,
    rare: usize,
}

impl Variety {
    fn requests(&self) -> usize {
        self.rare + self.common.values().sum::<usize>()
    }
}

impl Scheduler {
    pub(crate) fn check_open_requests(&self, user: &UserName) -> Result<()> {
        if self.varieties.get(user).is_some_and(|variety| variety.requests() >= OPEN_REQUESTS) {
            refuse!(
                Limit,
                "{user} has {OPEN_REQUESTS} requests waiting, which is the most allowed\n\
                 help: ask for containers that are alike in one request"
            );
        }
        Ok(())
    }

    /// Counts a request until [`Scheduler::release_shape`]. It may have to reach further.
    pub(crate) fn take_shape(
        &mut self,
        app: AppKey,
        need: &Need,
        kind: Kind,
        reach: Reach,
    ) -> Result<(ShapeKey, Reach)> {
        let mut shape = self.shape(app, need, kind, reach);
        let user = &self.apps[app].spec.user;
        let variety = self.varieties.entry(user.clone()).or_default();
        let choosy = reach.next().is_some();
        if choosy && variety.rare >= CHOOSY_REQUESTS {
            return self.take_shape(app, need, kind, Reach::Anywhere);
        }
        let known =
            self.cluster.shapes.key(&shape).is_some_and(|k| variety.common.contains_key(&k));
        shape.rare = choosy || (!known && variety.common.len() >= COMMON_SHAPES);
        if shape.rare && variety.rare >= RARE_REQUESTS {
            refuse!(
                Limit,
                "{user} is waiting for {COMMON_SHAPES} kinds of container, and has {RARE_REQUESTS} \
                 requests for other kinds, which is the most allowed\n\
                 help: use fewer different sizes, strict places and blacklists, or ask again when \
                 some have started"
            );
        }
        let (rare, key) = (shape.rare, self.cluster.track(shape));
        *(if rare { &mut variety.rare } else { variety.common.entry(key).or_default() }) += 1;
        Ok((key, reach))
    }

    pub(crate) fn release_shape(&mut self, app: AppKey, key: ShapeKey) {
        self.cluster.shapes.release(key);
        let user = &self.apps[app].spec.user;
        let Some(variety) = self.varieties.get_mut(user) else { return };
        match variety.common.entry(key) {
            Entry::Occupied(requests) if *requests.get() == 1 => drop(requests.remove()),
            Entry::Occupied(requests) => *requests.into_mut() -= 1,
            Entry::Vacant(_) => variety.rare -= 1,
        }
        if variety.requests() == 0 {
            self.varieties.remove(user);
        }
    }

    fn shape(&self, app: AppKey, need: &Need, kind: Kind, reach: Reach) -> Shape {
        let (app, locality) = (&self.apps[app], &need.locality);
        let within = match reach {
            Reach::Anywhere => None,
            Reach::Nodes => Some(Places { nodes: sorted(&locality.nodes), racks: Vec::new() }),
            Reach::Named => {
                Some(Places { nodes: sorted(&locality.nodes), racks: sorted(&locality.racks) })
            }
            // The racks cover the nodes that exist, so requests near one another share a shape.
            Reach::Racks => Some(Places {
                nodes: sorted(locality.nodes.iter().filter(|it| self.cluster.key(it).is_none())),
                racks: sorted(self.cluster.racks_of(locality)),
            }),
        };
        Shape {
            rare: false,
            pool: Pool::of(kind),
            resource: need.resource,
            labels: if kind == Kind::Master { Arc::default() } else { app.labels.clone() },
            within,
            blacklist: if kind == Kind::Task { app.blacklist.clone() } else { Arc::default() },
        }
    }
}

#[cfg(test)]
mod tests {
    use creel_model::{AppId, ClusterId, NodeOffer, Resource, config::Config};

    use super::*;
    use crate::AppSpec;

    const NODES: usize = 100;
    const CORE: Resource = Resource { millicores: 1000, ..Resource::ZERO };

    /// One rack of nodes, and an application.
    fn cluster() -> (Scheduler, AppKey) {
        let mut scheduler = Scheduler::new(&Config::default(), 1);
        let (rack, address) = ("r1".parse().unwrap(), ([127, 0, 0, 1], 1).into());
        let offer = NodeOffer { rack, labels: vec![], address, capacity: CORE, allowance: CORE };
        (0..NODES).for_each(|node| scheduler.set_node(&near(node).locality.nodes[0], &offer));
        let (user, queue) = ("ann".parse().unwrap(), "default".parse().unwrap());
        let id = AppId { cluster: ClusterId(1), number: 1 };
        scheduler.add_app(id, AppSpec { user, queue, priority: 0.into(), require: Vec::new() });
        let app = scheduler.app_keys[&id];
        (scheduler, app)
    }

    fn near(node: usize) -> Need {
        let mut need = Need { resource: CORE, ..Need::default() };
        need.locality.nodes.push(format!("n{node}").parse().unwrap());
        need
    }

    #[test]
    fn requests_that_have_relaxed_to_the_same_rack_share_a_shape() {
        let (scheduler, app) = cluster();
        let shape = |node| scheduler.shape(app, &near(node), Kind::Task, Reach::Racks);
        assert_eq!(shape(0), shape(1));
    }

    #[test]
    fn requests_for_named_nodes_do_not_displace_the_shape_of_every_node() {
        let (mut scheduler, app) = cluster();
        let preferences = (0..NODES).map(|node| (node, Reach::Nodes));
        for (node, reach) in [(0, Reach::Anywhere)].into_iter().chain(preferences) {
            let (key, _) = scheduler.take_shape(app, &near(node), Kind::Task, reach).unwrap();
            scheduler.release_shape(app, key);
        }
        let anywhere = scheduler.shape(app, &near(0), Kind::Task, Reach::Anywhere);
        assert!(scheduler.cluster.shapes.key(&anywhere).is_some());
    }
}
