//! What a container that is to give way is told, and when.

use std::{cell::Cell, time::Duration};

use creel_model::{ContainerId, Time};

use super::rules::{Goal, NOTICE_TIMEOUT};
use crate::api::{ContainerKind, Decision};
use crate::claims::{Means, Rule};
use crate::containers::{ContainerEntry, NoticeState};
use crate::tables::Tables;

/// The time of a review, and the first later moment at which one of its choices would differ.
pub(super) struct ReviewClock {
    pub now: Time,
    next_due: Cell<Option<Time>>,
}

impl ReviewClock {
    pub fn new(now: Time) -> Self {
        Self { now, next_due: Cell::new(None) }
    }

    pub fn next_due(&self) -> Option<Time> {
        self.next_due.get()
    }

    /// Asks for another review at `time`, if that is still to come.
    pub fn wake_at(&self, time: Time) {
        if time > self.now {
            self.next_due.set(Some(self.next_due.get().map_or(time, |due| due.min(time))));
        }
    }

    /// Whether `time` has come. If it has not, another review is held when it does.
    pub fn has_come(&self, time: Time) -> bool {
        self.wake_at(time);
        time <= self.now
    }
}

/// Speaks to one container that a claim counts on.
pub(super) struct Notifier<'a> {
    pub tables: &'a mut Tables,
    pub clock: &'a ReviewClock,
    pub decisions: &'a mut Vec<Decision>,
    pub id: ContainerId,
}

impl Notifier<'_> {
    /// Asks for a container that is to be paused, and says whether its time is up.
    pub fn ask_before_pausing(&mut self) -> bool {
        let wait = self.tables.settings.pause_after.0.unwrap_or_default();
        // However short the waits, time passes between a container's resuming and its next pause.
        let soonest = self.container().switched_at + Duration::from_millis(1);
        let due = soonest.max(self.ask() + wait);
        self.clock.has_come(due)
    }

    /// Tells a container that is to leave as much as is due by now.
    pub fn ask_to_leave(&mut self, goal: Goal) {
        if goal.tactic.means == Means::Evict {
            self.evict_when_due();
        } else if goal.tactic.kills() {
            self.kill_when_due();
        } else {
            self.ask_when_due(goal);
        }
    }

    fn container(&self) -> &ContainerEntry {
        &self.tables.containers[self.id]
    }

    /// The wait of one turn spares a master that is only between two tasks.
    fn evict_when_due(&mut self) {
        let due = self.ask() + self.tables.settings.turn.0;
        if self.clock.has_come(due) {
            self.tell(NoticeState::Killed);
        }
    }

    fn kill_when_due(&mut self) {
        let now = self.clock.now;
        let grace = self.tables.grace;
        let warned_at = match self.container().notice {
            Some(NoticeState::Warned { at }) if now <= at + grace + grace.max(NOTICE_TIMEOUT) => at,
            // A deadline that passed long ago was let go, so the container is warned afresh.
            _ => {
                self.tell(NoticeState::Warned { at: now });
                now
            }
        };
        if self.clock.has_come(warned_at + grace) {
            self.tell(NoticeState::Killed);
        }
    }

    fn ask_when_due(&mut self, goal: Goal) {
        let ContainerEntry { kind, notice, granted_at, .. } = *self.container();
        let keeps_turn = goal.tactic.rule == Rule::Turn
            && self.tables.app_of(goal.member).has_run
            && notice.is_none()
            && !self.clock.has_come(granted_at + self.tables.settings.turn.0);
        if kind == ContainerKind::Task && !keeps_turn {
            let asked_at = self.ask();
            self.clock.wake_at(asked_at + NOTICE_TIMEOUT);
        }
    }

    /// Asks for the container unless that has been done, and returns when it was.
    fn ask(&mut self) -> Time {
        if let Some(NoticeState::Asked { at } | NoticeState::Warned { at }) =
            self.container().notice
        {
            return at;
        }
        self.tell(NoticeState::Asked { at: self.clock.now });
        self.clock.now
    }

    fn tell(&mut self, notice: NoticeState) {
        let container = self.id;
        self.tables.containers[container].notice = Some(notice);
        let ContainerEntry { app, kind, .. } = *self.container();
        self.decisions.push(match notice {
            // Only a master can give a container back, so there is no one to ask for the others.
            NoticeState::Asked { .. } if kind != ContainerKind::Task => return,
            NoticeState::Asked { .. } => Decision::Notice { app, container, grace: None },
            NoticeState::Warned { .. } => {
                Decision::Notice { app, container, grace: Some(self.tables.grace) }
            }
            NoticeState::Killed => Decision::Kill { app, container },
        });
    }
}
