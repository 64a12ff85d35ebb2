//! What a container that is to give way is told, and when.

use std::time::Duration;

use creel_model::{ContainerId, Time};

use super::review::Review;
use super::rules::Want;
use super::{Means, PATIENCE, Rule, Warning};
use crate::{Decision, Kind};

impl Review<'_> {
    /// Tells a container as much as is due by now.
    pub(super) fn warn(&mut self, want: Want, id: ContainerId) {
        if self.scheduler.is_ending(id) {
            return;
        }
        if self.pausing.contains(&id) {
            self.pause_in_time(id);
        } else if want.terms.means == Means::Evict {
            self.evict_in_time(id);
        } else if want.terms.kills() {
            self.kill_in_time(id);
        } else {
            self.ask_back(want, id);
        }
    }

    fn pause_in_time(&mut self, id: ContainerId) {
        let wait = self.scheduler.settings.pause_after.0.unwrap_or_default();
        // However short the waits, time passes between a container's resuming and its next pause.
        let soonest = self.scheduler.containers[id].switched + Duration::from_millis(1);
        let due = soonest.max(self.ask(id) + wait);
        if self.has_come(due) {
            self.to_pause.push(id);
        }
    }

    /// A master that is only between two tasks is spared.
    fn evict_in_time(&mut self, id: ContainerId) {
        let due = self.ask(id) + self.scheduler.settings.turn.0;
        if self.has_come(due) {
            self.tell(id, Warning::Killed);
        }
    }

    fn kill_in_time(&mut self, id: ContainerId) {
        let grace = self.scheduler.grace;
        let doomed = match self.scheduler.reclaim.warnings.get(&id) {
            Some(&Warning::Doomed { at }) if self.now <= at + grace + grace.max(PATIENCE) => at,
            // A deadline that passed long ago was let go, and the container is warned afresh.
            _ => {
                self.tell(id, Warning::Doomed { at: self.now });
                self.now
            }
        };
        if self.has_come(doomed + grace) {
            self.tell(id, Warning::Killed);
        }
    }

    fn ask_back(&mut self, want: Want, id: ContainerId) {
        let scheduler = &*self.scheduler;
        let container = scheduler.containers[id];
        let newcomer = scheduler.apps[scheduler.requests[want.request].app].newcomer;
        let keeps_turn = want.terms.rule == Rule::Turn
            && !newcomer
            && !scheduler.reclaim.warnings.contains_key(&id)
            && !self.has_come(container.granted + scheduler.settings.turn.0);
        if container.kind == Kind::Task && !keeps_turn {
            let asked = self.ask(id);
            self.wake_at(asked + PATIENCE);
        }
    }

    /// Asks for a container unless that has been done, and returns when it was.
    fn ask(&mut self, id: ContainerId) -> Time {
        if let Some(&(Warning::Asked { at } | Warning::Doomed { at })) =
            self.scheduler.reclaim.warnings.get(&id)
        {
            return at;
        }
        self.tell(id, Warning::Asked { at: self.now });
        self.now
    }

    fn tell(&mut self, container: ContainerId, warning: Warning) {
        let scheduler = &mut *self.scheduler;
        scheduler.reclaim.warnings.insert(container, warning);
        let held = &scheduler.containers[container];
        let Some(app) = scheduler.owner(held).map(|app| scheduler.apps[app].id) else { return };
        self.decisions.push(match warning {
            Warning::Asked { .. } if held.kind != Kind::Task => return,
            Warning::Asked { .. } => Decision::Notice { app, container, grace: None },
            Warning::Doomed { .. } => {
                Decision::Notice { app, container, grace: Some(scheduler.grace) }
            }
            Warning::Killed => Decision::Kill { app, container },
        });
    }
}
