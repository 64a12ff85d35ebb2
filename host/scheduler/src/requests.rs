//! What applications ask for, and how a request's locality relaxes as it waits.

use creel_model::{AppId, ContainerId, Locality, Need, Refusal, RequestId, Result, Time};

use crate::apps::AppKey;
use crate::cluster::{Places, Shape, ShapeKey};
use crate::measure::Pool;
use crate::reclaim::Claims;
use crate::tree::{Entry, MemberKey, Rank};
use crate::{Decision, Kind, Scheduler};

pub(crate) type RequestKey = usize;

/// How far from its places a request may go for now.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Reach {
    /// The nodes and racks that it names, for ever.
    Named,
    Nodes,
    Racks,
    Anywhere,
}

impl Reach {
    fn at_first(locality: &Locality) -> Self {
        match (locality.nodes.is_empty(), locality.racks.is_empty()) {
            (true, true) => Self::Anywhere,
            _ if locality.strict => Self::Named,
            (true, false) => Self::Racks,
            (false, _) => Self::Nodes,
        }
    }

    /// What it relaxes to.
    pub fn next(self) -> Option<Self> {
        match self {
            Self::Nodes => Some(Self::Racks),
            Self::Racks => Some(Self::Anywhere),
            Self::Named | Self::Anywhere => None,
        }
    }
}

pub(crate) struct Request {
    pub app: AppKey,
    pub id: RequestId,
    pub need: Need,
    pub kind: Kind,
    /// Never zero.
    pub outstanding: u64,
    pub shape: ShapeKey,
    /// Its application's member in the right pool.
    pub member: MemberKey,
    pub reach: Reach,
    pub claims: Claims,
    /// It is no application's, but is for the vcores of this paused container.
    pub resumes: Option<ContainerId>,
    /// Its slot in the member's line.
    slot: usize,
    /// Its entry in [`Scheduler::relaxing`].
    relax_at: Option<Time>,
}

/// Stands in [`Scheduler::relaxing`] for a delay that starts at the next call that knows the time.
const UNSTARTED: Time = Time(0);

impl Scheduler {
    /// Replaces a request; zero drops it. One that can never fit is refused and dropped, and so
    /// is one too many for its user.
    pub fn ask(
        &mut self,
        app: AppId,
        id: RequestId,
        need: &Need,
        outstanding: u64,
        kind: Kind,
    ) -> Result<()> {
        self.pending.claims = true;
        if let Some(&key) = self.request_keys.get(&(app, id)) {
            let request = &mut self.requests[key];
            if outstanding > 0 && request.need == *need && request.kind == kind {
                request.outstanding = outstanding;
                return Ok(());
            }
            self.drop_request(key);
        }
        if let Some(app) = self.live_app(app).filter(|_| outstanding > 0) {
            let spec = &self.apps[app].spec;
            self.check_open_requests(&spec.user)?;
            self.check_fit(&spec.queue, need.resource, kind, &spec.require)?;
            self.add_request(app, id, need, outstanding, kind)?;
        }
        Ok(())
    }

    pub fn drop_requests(&mut self, app: AppId) {
        let requests = self.live_app(app).map(|app| self.asked_by(app)).unwrap_or_default();
        requests.into_iter().for_each(|key| self.drop_request(key));
    }

    /// Its requests for new containers.
    pub(crate) fn asked_by(&self, app: AppKey) -> Vec<RequestKey> {
        let mut requests = self.requests_of(app);
        requests.retain(|&key| self.requests[key].resumes.is_none());
        requests
    }

    /// In the order in which they are served.
    pub(crate) fn requests_of(&self, app: AppKey) -> Vec<RequestKey> {
        let members = Pool::BOTH.map(|pool| &self.tree[self.apps[app].members[pool]]);
        let entries = members.into_iter().flat_map(|member| member.line.entries());
        let mut waiting: Vec<_> = entries.filter(|entry| entry.wants()).collect();
        waiting.sort_by_key(|entry| entry.first);
        waiting.into_iter().map(|entry| entry.child).collect()
    }

    fn add_request(
        &mut self,
        app: AppKey,
        id: RequestId,
        need: &Need,
        outstanding: u64,
        kind: Kind,
    ) -> Result<()> {
        let member = self.apps[app].members[Pool::of(kind)];
        let (shape, reach) = self.take_shape(app, need, kind, Reach::at_first(&need.locality))?;
        let key = self.requests.insert(Request {
            app,
            id,
            need: need.clone(),
            kind,
            outstanding,
            shape,
            member,
            reach,
            claims: Claims::default(),
            resumes: None,
            slot: self.tree[member].line.insert(),
            relax_at: None,
        });
        self.request_keys.insert((self.apps[app].id, id), key);
        self.set_relax_at(key, Some(UNSTARTED));
        self.publish(key);
        self.pending.fits |= self.cluster.is_empty();
        Ok(())
    }

    /// No bound on its user's requests applies, since the container has been granted already.
    pub(crate) fn ask_to_resume(&mut self, app: AppKey, id: ContainerId) -> RequestKey {
        let (container, member) = (self.containers[id], self.apps[app].members[Pool::Ordinary]);
        let node = &self.cluster[container.node];
        // Its node may have started again with fewer vcores.
        let resource =
            container.resource.only_vcores().zip(node.bins[Pool::Ordinary].size, u64::min);
        let within = Some(Places { nodes: vec![node.name.clone()], racks: Vec::new() });
        let (labels, blacklist) = Default::default();
        let shape = Shape { rare: true, pool: Pool::Ordinary, resource, labels, within, blacklist };
        let key = self.requests.insert(Request {
            app,
            id: 0,
            need: Need { resource, ..Need::default() },
            kind: container.kind,
            outstanding: 1,
            shape: self.cluster.track(shape),
            member,
            reach: Reach::Named,
            claims: Claims::default(),
            resumes: Some(id),
            slot: self.tree[member].line.insert(),
            relax_at: None,
        });
        self.publish(key);
        key
    }

    pub(crate) fn drop_request(&mut self, key: RequestKey) {
        self.drop_claims_of(key);
        self.set_relax_at(key, None);
        let request = self.requests.remove(key);
        if let Some(container) = request.resumes {
            self.paused.entry(container).and_modify(|request| *request = None);
            self.cluster.shapes.release(request.shape);
        } else {
            self.request_keys.remove(&(self.apps[request.app].id, request.id));
            self.release_shape(request.app, request.shape);
        }
        self.tree[request.member].line.remove(request.slot);
        self.tree.refresh(request.member);
    }

    /// Drops a request that was accepted, and says so at the next [`Scheduler::schedule`].
    fn refuse(&mut self, key: RequestKey, refusal: Refusal) {
        let Request { app, id: request, .. } = self.requests[key];
        self.drop_request(key);
        self.pending.refusals.push(Decision::Refuse { app: self.apps[app].id, request, refusal });
    }

    /// Follows a change in where a request may go.
    pub(crate) fn reshape(&mut self, key: RequestKey) {
        self.drop_claims_of(key);
        let Request { app, ref need, kind, reach, shape: old, .. } = self.requests[key];
        match self.take_shape(app, &need.clone(), kind, reach) {
            Ok((shape, reach)) => {
                (self.requests[key].shape, self.requests[key].reach) = (shape, reach);
                self.release_shape(app, old);
                self.publish(key);
            }
            Err(refusal) => self.refuse(key, refusal),
        }
    }

    fn publish(&mut self, key: RequestKey) {
        let request = &self.requests[key];
        let bit = self.cluster.shapes[request.shape].bit;
        let first = match request.resumes {
            Some(container) => Rank::new(0, 0, self.containers[container].switched.0),
            None => Rank::new(Rank::tier_of(request.need.priority), 1, request.id.into()),
        };
        self.tree.least[bit] = self.cluster.shapes.least(bit);
        self.tree[request.member]
            .line
            .set(request.slot, Entry { first, shapes: 1 << bit, child: key, ..Entry::EMPTY });
        self.tree.refresh(request.member);
        self.pending.claims = true;
    }

    fn set_relax_at(&mut self, key: RequestKey, time: Option<Time>) {
        let request = &mut self.requests[key];
        let time = time.filter(|_| request.reach.next().is_some());
        if let Some(old) = std::mem::replace(&mut request.relax_at, time) {
            self.relaxing.remove(&(old, key));
        }
        self.relaxing.extend(time.map(|time| (time, key)));
    }

    /// Starts the delays of new requests, and widens those whose delay is over.
    pub(crate) fn relax(&mut self, now: Time) {
        while let Some(&(time, key)) = self.relaxing.first().filter(|(time, _)| *time <= now) {
            let wider = self.requests[key].reach.next().filter(|_| time != UNSTARTED);
            self.requests[key].reach = wider.unwrap_or(self.requests[key].reach);
            // However short the delay, a request is offered its own places once.
            let next = (now + self.settings.locality_delay.0).max(Time(now.0 + 1));
            self.set_relax_at(key, Some(next));
            if wider.is_some() {
                self.reshape(key);
            }
        }
    }

    /// Refuses the requests that were made before there was a node, and that no node can meet.
    pub(crate) fn refuse_unfit(&mut self) {
        let asked = self.requests.iter().filter(|(_, request)| request.resumes.is_none());
        for key in Vec::from_iter(asked.map(|(key, _)| key)) {
            let Request { app, ref need, kind, .. } = self.requests[key];
            let spec = &self.apps[app].spec;
            if let Err(refusal) = self.check_fit(&spec.queue, need.resource, kind, &spec.require) {
                self.refuse(key, refusal);
            }
        }
        self.pending.fits = false;
    }
}
