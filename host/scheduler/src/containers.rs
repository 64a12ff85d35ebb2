//! Grants containers, and keeps their accounts on the nodes and in the tree.

use creel_model::{AppId, ContainerId, Need, NodeName, NodeOffer, Resource, Time};

use crate::apps::{AppKey, Stage};
use crate::cluster::NodeKey;
use crate::measure::Pool;
use crate::requests::{Request, RequestKey};
use crate::tree::MemberKey;
use crate::{Decision, Held, Kind, Lease, Scheduler};

#[derive(Clone, Copy)]
pub(crate) struct Container {
    pub app: AppId,
    /// Whom it is charged to. `None` if it was restored after its application had ended.
    pub member: Option<MemberKey>,
    pub node: NodeKey,
    pub resource: Resource,
    pub kind: Kind,
    /// Its request's.
    pub priority: i32,
    pub granted: Time,
    pub paused: bool,
    /// When it was last paused or resumed, if ever.
    pub switched: Time,
}

impl Container {
    fn new(
        app: AppId,
        member: Option<MemberKey>,
        node: NodeKey,
        resource: Resource,
        kind: Kind,
    ) -> Self {
        let (granted, switched) = (Time(0), Time(0));
        Self { app, member, node, resource, kind, priority: 0, granted, paused: false, switched }
    }
}

impl Scheduler {
    /// Adds a node, open, or updates one and leaves it as open or closed as it was.
    pub fn set_node(&mut self, name: &NodeName, offer: &NodeOffer) {
        let key = self.cluster.offer(name, offer);
        self.drop_claims_on(key);
        self.pending.sizes = true;
    }

    /// With a cause, which completes "node n1 is ...", the node gets no work; `None` opens it.
    pub fn set_closed(&mut self, name: &NodeName, cause: Option<String>) {
        if let Some(key) = self.cluster.key(name).filter(|&key| self.cluster[key].closed != cause) {
            self.cluster.set_closed(key, cause);
            self.pending.sizes = true;
        }
    }

    /// Also releases its containers.
    pub fn remove_node(&mut self, name: &NodeName) {
        let Some(key) = self.cluster.key(name) else { return };
        self.drop_claims_on(key);
        self.cluster[key].containers.clone().into_iter().for_each(|id| self.release(id));
        self.cluster.remove(key);
        self.pending.sizes = true;
    }

    pub fn used(&self, node: &NodeName) -> Held {
        self.cluster.key(node).map(|key| &self.cluster[key]).map_or_else(Held::default, |node| {
            Held {
                ordinary: node.bins[Pool::Ordinary].used,
                masters: node.bins[Pool::Masters].used,
                containers: node.containers.len() as u64,
                paused: node.containers.iter().filter(|&&id| self.containers[id].paused).count()
                    as u64,
            }
        })
    }

    /// Looks up a container that has been granted or restored, and not yet released.
    pub fn container(&self, id: ContainerId) -> Option<Lease> {
        let Container { app, node, resource, kind, .. } =
            self.containers.contains(id).then(|| self.containers[id])?;
        Some(Lease { container: id, app, node: self.cluster[node].name.clone(), resource, kind })
    }

    /// Whether the container exists and is paused.
    pub fn is_paused(&self, id: ContainerId) -> bool {
        self.paused.contains_key(&id)
    }

    /// Lists the containers on a node, oldest first. [`Scheduler::used`] counts them.
    pub fn containers_on(&self, node: &NodeName) -> Vec<ContainerId> {
        let node = self.cluster.key(node).map(|key| &self.cluster[key]);
        crate::apps::sorted(node.into_iter().flat_map(|node| &node.containers))
    }

    /// Lists an application's containers, oldest first, even after [`Scheduler::remove_app`].
    /// [`Scheduler::held`] counts them.
    pub fn containers_of(&self, app: AppId) -> Vec<ContainerId> {
        let granted = self.app_keys.get(&app).into_iter().flat_map(|&key| &self.apps[key].granted);
        crate::apps::sorted(granted.filter(|&&id| self.containers.contains(id)))
    }

    /// Counts a container that a node reports. Add its node first, and its application if it has
    /// not ended. Repeating it changes nothing.
    pub fn restore(&mut self, Lease { container: id, app, node, resource, kind }: Lease) {
        let node = self.cluster.key(&node).filter(|_| !self.containers.contains(id));
        if let Some(node) = node {
            let member = self.app_keys.get(&app).map(|&app| self.apps[app].members[Pool::of(kind)]);
            self.occupy(id, Container::new(app, member, node, resource, kind));
        }
    }

    pub fn release(&mut self, id: ContainerId) {
        if !self.paused.is_empty() && self.paused.contains_key(&id) {
            self.set_paused(id, false, Time(0));
        }
        let Some(container) = self.containers.remove(id) else { return };
        let Container { member, node, resource, kind, .. } = container;
        let (pool, app) = (Pool::of(kind), self.owner(&container));
        self.cluster.change(node, |node| {
            node.bins[pool].used -= resource;
            if let Some(index) = node.containers.iter().position(|&known| known == id) {
                node.containers.swap_remove(index);
            }
        });
        self.reclaim.warnings.remove(&id);
        self.note_room(id, node, pool);
        self.pending.masters |= pool == Pool::Masters;
        if let Some((member, app)) = member.zip(app) {
            self.tree.charge(member, |held| held - resource);
            self.tree[member].containers -= 1;
            if self.tree[member].containers == 0 {
                self.forget_if_over(app);
            }
        }
    }

    pub(crate) fn owner(&self, container: &Container) -> Option<AppKey> {
        self.tree[container.member?].app
    }

    fn occupy(&mut self, id: ContainerId, container: Container) {
        let Container { resource, kind, .. } = container;
        let pool = Pool::of(kind);
        self.containers.insert(id, container);
        self.cluster.change(container.node, |node| {
            node.bins[pool].used += resource;
            node.containers.push(id);
        });
        self.pending.claims = true;
        self.pending.masters |= pool == Pool::Masters;
        let Some((member, key)) = container.member.zip(self.owner(&container)) else { return };
        let app = &mut self.apps[key];
        // Sweeping only when half are gone keeps a release from touching this list.
        if app.granted.len() > 2 * self.tree[member].containers {
            app.granted.retain(|&id| self.containers.contains(id));
        }
        app.granted.push(id);
        self.tree[member].containers += 1;
        app.newcomer &= kind == Kind::Master;
        self.tree[member].fragile = kind != Kind::Task;
        self.tree.charge(member, |held| held + resource);
        let stage = if app.newcomer { Stage::Cleared } else { Stage::Started };
        if Stage::WAITING.contains(&app.stage) && app.stage != stage {
            self.set_stage(key, stage);
        }
    }

    /// Whether a node has room for the request and no limit stands in its way.
    pub(crate) fn can_grant(&self, key: RequestKey) -> bool {
        let request = &self.requests[key];
        let size = request.need.resource;
        !self.cluster.shapes[request.shape].nodes.is_empty()
            && self.tree.binding(request.member, |up| up.used + up.claimed + size).is_none()
    }

    /// Grants, in order, everything that fits.
    pub(crate) fn allocate(&mut self, now: Time, decisions: &mut Vec<Decision>) {
        self.limit_masters();
        for pool in Pool::BOTH {
            while let Some(key) =
                self.tree.next_request(pool, self.cluster.shapes.ready(), |key| self.can_grant(key))
            {
                decisions.push(self.grant_anywhere(key, now));
            }
        }
    }

    /// Only for a request that [`Scheduler::can_grant`].
    pub(crate) fn grant_anywhere(&mut self, key: RequestKey, now: Time) -> Decision {
        let request = &self.requests[key];
        let first = request.kind != Kind::Task;
        let avoided = if first { &self.apps[request.app].avoided[..] } else { &[] };
        let node = self.cluster.place(request.shape, &request.need.locality, avoided);
        self.grant(key, node.expect("the shape has a node with room"), now)
    }

    pub(crate) fn grant(&mut self, key: RequestKey, node: NodeKey, now: Time) -> Decision {
        let Request { app, id, kind, member, ref need, resumes, .. } = self.requests[key];
        if let Some(container) = resumes {
            return self.switch(app, container, false, now);
        }
        let Need { resource, priority, .. } = *need;
        let (container, member) = (self.containers.next_id(), Some(member));
        let (app, name) = (self.apps[app].id, self.cluster[node].name.clone());
        let request = &mut self.requests[key];
        request.outstanding -= 1;
        request.claims.note_grant();
        if request.outstanding == 0 {
            self.drop_request(key);
        }
        let new = Container {
            priority,
            granted: now,
            ..Container::new(app, member, node, resource, kind)
        };
        self.occupy(container, new);
        self.limit_masters();
        Decision::Grant { request: id, lease: Lease { container, app, node: name, resource, kind } }
    }
}
