//! Times the turns of [`Rule::TimeShare`](crate::claims::Rule::TimeShare), so that the shares come
//! out even over time.
//!
//! Say that on 4 vcores ann runs one task of 3, and bob has the other vcore. Ann is 2 ahead. During
//! bob's turn her task is paused, and he is 4 ahead. So after a turn of 2 seconds he waits
//! 2 × 4/2 = 4 seconds for the next, and each of them holds 2 vcores on average.

use std::time::Duration;

use creel_model::config::Scheduling;
use creel_model::{Resource, Time};
use rustc_hash::FxHashMap;

use crate::tree::{MemberKey, ShareTree};

/// However uneven the leads are, a wait is no more than this many times the turn before it.
const LONGEST_WAIT_IN_TURNS: f64 = 10.0;

struct Turn {
    began: Time,
    /// The turn is over when the member is back to these millicores.
    millicores_before: u64,
    ended: Option<Time>,
}

#[derive(Default)]
pub(super) struct Turns {
    /// The latest turn of each user or queue that has had one.
    latest: FxHashMap<MemberKey, Turn>,
    /// Until these times, containers are taken from a member only by force.
    protected_until: FxHashMap<MemberKey, Time>,
}

impl Turns {
    pub fn clear(&mut self) {
        self.latest.clear();
        self.protected_until.clear();
    }

    pub fn forget(&mut self, member: MemberKey) {
        self.latest.remove(&member);
        self.protected_until.remove(&member);
    }

    /// Keeps a member's containers from being taken for one turn. Otherwise the one that gives way
    /// would be first in line, and would take the room straight back.
    pub fn protect(&mut self, member: MemberKey, now: Time, settings: &Scheduling) {
        self.protected_until.insert(member, now + settings.turn.0);
    }

    /// Begins the turn of a member that has held `used` so far.
    pub fn begin(&mut self, member: MemberKey, used: Resource, now: Time, settings: &Scheduling) {
        let turn = Turn { began: now, millicores_before: used.millicores, ended: None };
        self.latest.insert(member, turn);
        self.protect(member, now, settings);
    }

    /// Takes note of the turns that are over, and returns the steps that this took.
    pub fn update(&mut self, tree: &ShareTree, now: Time) -> u64 {
        self.protected_until.retain(|_, until| *until > now);
        for (&member, turn) in &mut self.latest {
            if tree[member].used.millicores <= turn.millicores_before {
                turn.ended.get_or_insert(now);
            }
        }
        self.latest.len() as u64
    }

    pub fn is_anyone_protected(&self) -> bool {
        !self.protected_until.is_empty()
    }

    pub fn protected_until(&self, member: MemberKey) -> Time {
        self.protected_until.get(&member).copied().unwrap_or(Time(0))
    }

    /// When a member may have its next turn. `lead_ratio` is its lead during a turn, divided by the
    /// other side's lead between turns.
    pub fn next_turn(&self, member: MemberKey, lead_ratio: f64, settings: &Scheduling) -> Time {
        self.latest.get(&member).map_or(Time(0), |turn| {
            let ended = turn.ended.unwrap_or(turn.began + settings.turn.0);
            // A turn that lasted longer than this was not at anyone's expense.
            let longest =
                settings.turn.0.saturating_add(settings.pause_after.0.unwrap_or_default());
            let lasted = (ended - turn.began).min(longest).as_millis() as f64;
            let wait = lasted * lead_ratio.clamp(1.0, LONGEST_WAIT_IN_TURNS);
            ended + Duration::from_millis(wait.round() as u64)
        })
    }
}
