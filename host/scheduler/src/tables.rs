//! Holds the tables, and makes the changes that touch several of them: grants, releases, pauses,
//! and the end of a request or an application.

use std::time::Duration;

use creel_model::config::{Config, Scheduling};
use creel_model::{ContainerId, Need, Term, Time};

use crate::api::{ContainerKind, Decision, Lease};
use crate::apps::{AppEntry, AppKey, AppStage, AppTable};
use crate::claims::{ClaimTable, RoomClaim};
use crate::containers::{ContainerEntry, ContainerTable, NoticeState};
use crate::measure::Partition;
use crate::nodes::{NodeKey, NodeTable};
use crate::queues::QueueTable;
use crate::requests::{RequestEntry, RequestTable, ReservationHistory};
use crate::tree::{MemberKey, RequestKey, RequestSearch, ShareTree};

pub(crate) struct Tables {
    pub settings: Scheduling,
    /// The time from a forced notice to its kill.
    pub grace: Duration,
    pub tree: ShareTree,
    pub nodes: NodeTable,
    pub queues: QueueTable,
    pub apps: AppTable,
    pub requests: RequestTable,
    pub containers: ContainerTable,
    pub claims: ClaimTable,
}

impl Tables {
    pub fn new(config: &Config, term: Term) -> Self {
        let mut tree = ShareTree::new();
        Self {
            settings: config.scheduler.clone(),
            grace: config.timing.preemption_grace.0,
            queues: QueueTable::new(&mut tree, config),
            tree,
            nodes: NodeTable::default(),
            apps: AppTable::default(),
            requests: RequestTable::default(),
            containers: ContainerTable::new(term),
            claims: ClaimTable::default(),
        }
    }

    fn app_key(&self, member: MemberKey) -> AppKey {
        self.tree[member].app.expect("requests and containers belong to applications")
    }

    /// The application that a member stands for.
    pub fn app_of(&self, member: MemberKey) -> &AppEntry {
        &self.apps[self.app_key(member)]
    }

    /// An application's requests for new containers, in the order in which they are served.
    pub fn asked_by(&self, app: AppKey) -> Vec<RequestKey> {
        let mut requests = self.apps[app].requests(&self.tree);
        requests.retain(|&key| self.requests[key].resumes.is_none());
        requests
    }

    /// Whether a container is on its way out, whatever is decided now.
    pub fn is_ending(&self, container: &ContainerEntry) -> bool {
        container.member.is_none_or(|member| self.app_of(member).stage == AppStage::Ended)
            || container.notice == Some(NoticeState::Killed)
    }

    /// Whether some node has room for a container of the request's.
    pub fn has_room(&self, key: RequestKey) -> bool {
        self.requests.shapes().has_room(self.requests[key].shape, &self.nodes)
    }

    /// The queue or user whose limit keeps a request from having one more container.
    pub fn limit_in_the_way(&self, key: RequestKey) -> Option<MemberKey> {
        let RequestEntry { member, ref need, .. } = self.requests[key];
        self.tree.limit_passed(member, |up| up.used + up.claimed + need.resource)
    }

    /// Grants, in order, everything that fits.
    pub fn allocate(&mut self, now: Time, decisions: &mut Vec<Decision>) {
        self.queues.update_master_limits(&mut self.tree);
        for partition in Partition::BOTH {
            let mut search = self.start_search(partition);
            while let Some(key) = self.next_grantable(&search, partition) {
                // A request's last grant drops its claims, and their room may suit one that the
                // search has passed.
                let frees_room = self.requests[key].outstanding == 1 && self.claims.count(key) > 0;
                self.requests.wake_next(&mut self.tree, key);
                decisions.push(self.grant_anywhere(key, now));
                if frees_room {
                    search = self.start_search(partition);
                }
            }
        }
    }

    fn start_search(&mut self, partition: Partition) -> RequestSearch {
        self.requests.wake_for_search(&mut self.tree, &self.nodes);
        RequestSearch::new(&mut self.tree, partition)
    }

    fn next_grantable(
        &mut self,
        search: &RequestSearch,
        partition: Partition,
    ) -> Option<RequestKey> {
        let mut without_room = Vec::new();
        let found = search.next(&self.tree, self.nodes.most_room(partition), |key| {
            let has_room = self.has_room(key);
            without_room.extend((!has_room).then_some(key));
            has_room && self.limit_in_the_way(key).is_none()
        });
        without_room.into_iter().for_each(|key| self.requests.park(&mut self.tree, key));
        found
    }

    /// Grants one container for a request that some node has room for.
    pub fn grant_anywhere(&mut self, key: RequestKey, now: Time) -> Decision {
        let RequestEntry { member, kind, .. } = self.requests[key];
        let app = &self.apps[self.app_key(member)];
        let avoided = if kind == ContainerKind::Task { &[] } else { &app.avoided[..] };
        let node = self.requests.place(key, &self.nodes, avoided);
        self.grant(key, node.expect("some node has room for the request"), now)
    }

    /// Grants one container on a node, or resumes the container that the request is for.
    pub fn grant(&mut self, key: RequestKey, node: NodeKey, now: Time) -> Decision {
        let RequestEntry { app, member, id: request, kind, outstanding, resumes, .. } =
            self.requests[key];
        if let Some(container) = resumes {
            self.resume(container, now);
            return Decision::Pause { app, container, paused: false };
        }
        let Need { resource, priority, .. } = self.requests[key].need;
        if outstanding == 1 {
            self.drop_request(key);
        } else {
            self.requests.set_outstanding(key, outstanding - 1);
            *self.requests.reservations_mut(key) = ReservationHistory::default();
        }
        let container = self.containers.next_id();
        let entry = ContainerEntry::new(app, Some(member), node, resource, kind);
        self.add_container(container, ContainerEntry { priority, granted_at: now, ..entry });
        self.queues.update_master_limits(&mut self.tree);
        let node = self.nodes[node].name.clone();
        Decision::Grant { request, lease: Lease { container, app, node, resource, kind } }
    }

    /// Enters a running container in the accounts of its node and its application.
    pub fn add_container(&mut self, id: ContainerId, container: ContainerEntry) {
        let ContainerEntry { member, node, resource, kind, .. } = container;
        self.containers.insert(id, container);
        self.nodes.add_container(node, id, Partition::of(kind), resource);
        let Some(member) = member else { return };
        self.requests.wake_only_request(&mut self.tree, member);
        self.tree.charge(member, resource, kind != ContainerKind::Task);
        let key = self.app_key(member);
        let app = &mut self.apps[key];
        app.containers.insert(id);
        if kind == ContainerKind::Master {
            app.masters += 1;
            self.queues.note_masters_changed();
        } else {
            app.has_run = true;
        }
        let stage = if app.has_run { AppStage::Started } else { AppStage::Runnable };
        if AppStage::WAITING.contains(&app.stage) && app.stage != stage {
            self.queues.set_stage(&mut self.tree, app, stage);
        }
    }

    pub fn release(&mut self, id: ContainerId) {
        let ContainerEntry { member, node, resource, kind, paused, .. } = self.containers[id];
        if paused {
            self.resume(id, Time(0));
        }
        self.containers.remove(id);
        self.nodes.remove_container(node, id, Partition::of(kind), resource);
        self.claims.note_room(id, node);
        let Some(member) = member else { return };
        self.tree.discharge(member, resource);
        let key = self.app_key(member);
        self.apps[key].containers.remove(&id);
        if kind == ContainerKind::Master {
            self.apps[key].masters -= 1;
            self.queues.note_masters_changed();
        }
        self.forget_app_if_over(key);
    }

    /// Frees a container's vcores, and asks for them back. It keeps its memory and disk.
    pub fn pause(&mut self, id: ContainerId, now: Time) {
        self.containers.set_paused(id, true, now);
        let container = self.containers[id];
        let vcores = container.resource.only_vcores();
        self.nodes.pause_container(container.node, vcores);
        self.claims.note_room(id, container.node);
        let Some(member) = container.member else { return };
        self.tree.pause(member, container.resource);
        if self.app_of(member).stage != AppStage::Ended {
            let request = self.requests.add_resume(&mut self.tree, &self.nodes, id, &container);
            self.containers.set_resume_request(id, Some(request));
        }
    }

    fn resume(&mut self, id: ContainerId, now: Time) {
        if let Some(request) = self.containers.resume_request(id) {
            self.drop_request(request);
        }
        self.containers.set_paused(id, false, now);
        let ContainerEntry { member, node, resource, .. } = self.containers[id];
        self.nodes.resume_container(node, resource.only_vcores());
        if let Some(member) = member {
            self.tree.resume(member, resource);
        }
    }

    /// A node that takes no work meets no request, but it must still finish what it has.
    pub fn resume_on_closed_nodes(&mut self, now: Time, decisions: &mut Vec<Decision>) {
        let stranded = self.containers.paused().filter_map(|(id, request)| {
            let node = self.containers[id].node;
            Some((request?, node)).filter(|_| !self.nodes[node].takes_work())
        });
        for (key, node) in Vec::from_iter(stranded) {
            let RequestEntry { member, need: Need { resource, .. }, .. } = self.requests[key];
            if resource.fits_in(self.nodes[node].bins[Partition::Ordinary].unused())
                && self.tree.limit_passed(member, |up| up.used + resource).is_none()
            {
                decisions.push(self.grant(key, node, now));
            }
        }
    }

    pub fn drop_request(&mut self, key: RequestKey) {
        self.claims.drop_of(&mut self.tree, &mut self.nodes, key);
        let RequestEntry { member, resumes, .. } = self.requests[key];
        let user = &self.apps[self.app_key(member)].spec.user;
        self.requests.remove(&mut self.tree, key, user);
        if let Some(container) = resumes {
            self.containers.set_resume_request(container, None);
        }
    }

    /// Follows a change in where a request may go.
    pub fn reshape_request(&mut self, key: RequestKey) {
        self.claims.drop_of(&mut self.tree, &mut self.nodes, key);
        let app = &self.apps[self.app_key(self.requests[key].member)];
        self.requests.reshape(&mut self.tree, &self.nodes, app, key);
    }

    pub fn drop_all_claims(&mut self) -> Vec<RoomClaim> {
        self.claims.drop_all(&mut self.tree, &mut self.nodes)
    }

    /// Ends an application. It is forgotten once its containers have been released.
    pub fn end_app(&mut self, key: AppKey) {
        for request in self.apps[key].requests(&self.tree) {
            self.drop_request(request);
        }
        self.queues.set_stage(&mut self.tree, &mut self.apps[key], AppStage::Ended);
        self.forget_app_if_over(key);
    }

    fn forget_app_if_over(&mut self, key: AppKey) {
        let app = &self.apps[key];
        if app.stage == AppStage::Ended && app.containers.is_empty() {
            self.queues.leave(&mut self.tree, app);
            self.apps.remove(&mut self.tree, key);
        }
    }
}
