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
        let racks = match reach {
            Reach::Anywhere => None,
            Reach::Nodes => Some(Vec::new()),
            Reach::Named => Some(sorted(&locality.racks)),
            Reach::Racks => Some(sorted(self.cluster.racks_of(locality))),
        };
        Shape {
            rare: false,
            pool: Pool::of(kind),
            resource: need.resource,
            labels: if kind == Kind::Master { Arc::default() } else { app.labels.clone() },
            within: racks.map(|racks| Places { nodes: sorted(&locality.nodes), racks }),
            blacklist: if kind == Kind::Task { app.blacklist.clone() } else { Arc::default() },
        }
    }
}
