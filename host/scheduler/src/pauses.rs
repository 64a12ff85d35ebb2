//! Paused containers, which keep their memory and disk and lend out their vcores.
//!
//! Each has a request for those vcores on its own node, first in its application's line. So it
//! resumes in the same order, and by the same rights, as anything else is granted.

use creel_model::{ContainerId, Resource, Time};

use crate::apps::{AppKey, Stage};
use crate::containers::Container;
use crate::measure::Pool;
use crate::{Decision, Scheduler};

impl Scheduler {
    /// Takes note that a container which was just restored is paused.
    pub fn restore_pause(&mut self, id: ContainerId) {
        if self.containers.contains(id) && !self.containers[id].paused {
            self.set_paused(id, true, Time(0));
        }
    }

    pub(crate) fn switch(
        &mut self,
        app: AppKey,
        id: ContainerId,
        paused: bool,
        now: Time,
    ) -> Decision {
        self.set_paused(id, paused, now);
        Decision::Pause { app: self.apps[app].id, container: id, paused }
    }

    /// Only to the state that the container is not in.
    pub(crate) fn set_paused(&mut self, id: ContainerId, paused: bool, now: Time) {
        let container = &mut self.containers[id];
        (container.paused, container.switched) = (paused, now);
        let Container { member, node, resource, .. } = *container;
        let (given, kept): (Change, Change) = match paused {
            true => (std::ops::Sub::sub, std::ops::Add::add),
            false => (std::ops::Add::add, std::ops::Sub::sub),
        };
        self.paused.remove(&id).flatten().into_iter().for_each(|key| self.drop_request(key));
        self.cluster.change(node, |node| {
            let bin = &mut node.bins[Pool::Ordinary];
            bin.used = given(bin.used, resource.only_vcores());
        });
        if let Some(member) = member {
            self.tree.along(member, |up| {
                up.paused = kept(up.paused, resource);
                up.paused_containers =
                    up.paused_containers + u64::from(paused) - u64::from(!paused);
            });
            self.tree.charge(member, |held| given(held, resource));
        }
        if paused {
            let owner = self.owner(&self.containers[id]);
            let live = owner.filter(|&app| self.apps[app].stage != Stage::Ended);
            let request = live.map(|app| self.ask_to_resume(app, id));
            self.paused.insert(id, request);
            self.note_room(id, node, Pool::Ordinary);
        }
        self.pending.claims = true;
    }

    /// A node that takes no work meets no request, but must still finish what it has.
    pub(crate) fn resume_on_closed_nodes(&mut self, now: Time, decisions: &mut Vec<Decision>) {
        let stranded = self.paused.iter().filter_map(|(&id, &request)| {
            request.filter(|_| !self.cluster[self.containers[id].node].takes_work())
        });
        for key in Vec::from_iter(stranded) {
            let request = &self.requests[key];
            let Some(id) = request.resumes else { continue };
            let (node, vcores) = (self.containers[id].node, request.need.resource);
            let bin = self.cluster[node].bins[Pool::Ordinary];
            if vcores.fits_in(bin.size - bin.used)
                && self.tree.binding(request.member, |up| up.used + vcores).is_none()
            {
                decisions.push(self.grant(key, node, now));
            }
        }
    }
}

type Change = fn(Resource, Resource) -> Resource;
