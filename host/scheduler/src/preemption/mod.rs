//! Makes room for requests that do not fit: by reservations, notices, pauses and kills.
//!
//! After every change, a review throws away all claims and plans them afresh, so a claim never
//! outlives its reason. The review goes through the waiting requests in the tree's order. For each
//! it tries tactics from the mildest to the harshest, and a tactic succeeds if it finds a node on
//! which enough containers may be taken for the request to fit. The review then tells those
//! containers, and counts the exchange as made, so that the next request is judged against the
//! outcome.
//!
//! | Module | Its job |
//! | --- | --- |
//! | `review` | Which request is next, and which tactics it tries |
//! | `plan` | Finds the node and the containers, for one request and one tactic |
//! | `rules` | Says whether one container may be taken, and from when |
//! | `notices` | Tells a container to leave, and pauses or kills it when its time is up |
//! | `starvation`, `turns` | What the rules need to remember between reviews |
//!
//! # Example
//!
//! One node has 4 vcores. Ann runs four tasks of 1 vcore, `a1` to `a4`, and bob asks for many.
//!
//! | Loads of ann and bob | First in line | Plan |
//! | --- | --- | --- |
//! | 4, 0 | bob | Without `a4`, her youngest, ann has 3. Bob's 0 is less, so he claims its room |
//! | 3, 1 | bob | Without `a3` ann has 2. Bob's 1 is less, so he claims that too |
//! | 2, 2 | either | Without `a2` ann has 1. Bob's 2 is not less, so no more is taken |
//!
//! That is [`Rule::Share`](crate::claims::Rule::Share), and `a3` and `a4` get a notice. If `a4`
//! ends, its room goes to bob's claim, although ann may be asking too. If `a3` is still there after
//! `pause-after`, the review that is held at that moment pauses it. If bob's application ends
//! first, the next review makes no claim for him, and nothing is paused.
//!
//! If bob had wanted memory too, pausing would not help. He would wait for the notices to be
//! answered, and `a3` would be killed only for a guarantee or after `kill-for-user-after`.
//!
//! # Cost
//!
//! Reviews count their work in steps, and are put off when they have taken more than a few percent
//! of a core. Claims stay in force until the next review.

mod notices;
mod plan;
mod review;
mod rules;
mod starvation;
mod turns;

use creel_model::Time;

use self::review::STEPS_PER_REVIEW;
use self::starvation::Starvation;
use self::turns::Turns;
use crate::api::Decision;
use crate::measure::Partition;
use crate::tables::Tables;
use crate::tree::MemberKey;

/// Reviews may take this many steps for each millisecond that passes: a few percent of a core.
const STEPS_PER_MILLISECOND: u64 = 1000;
/// Reviews may run this far ahead of that rate, so only a large, busy cluster ever waits for one.
const BURST_MILLISECONDS: u64 = 250;

/// What is kept from one review to the next, apart from the claims.
#[derive(Default)]
pub(crate) struct Preemption {
    /// When the next review is wanted. It is zero if something has changed.
    due: Option<Time>,
    /// The steps that reviews have taken, on a scale where the clock pays them off.
    steps: u64,
    starvation: Starvation,
    turns: Turns,
}

impl Preemption {
    pub fn note_change(&mut self) {
        self.due = Some(Time(0));
    }

    /// Forgets a removed member, whose key may be given to another.
    pub fn forget(&mut self, member: MemberKey) {
        self.starvation.forget(member);
        self.turns.forget(member);
    }

    /// When the next review is both wanted and affordable.
    pub fn next_review(&self) -> Option<Time> {
        let affordable = (self.steps / STEPS_PER_MILLISECOND).saturating_sub(BURST_MILLISECONDS);
        self.due.map(|due| due.max(Time(affordable)))
    }

    /// Reviews and grants by turns, until nothing more moves or no review is affordable.
    pub fn review_if_due(&mut self, tables: &mut Tables, now: Time, decisions: &mut Vec<Decision>) {
        let wants = |partition| tables.tree[tables.tree.root(partition)].wants();
        if !Partition::BOTH.into_iter().any(wants) && tables.claims.is_empty() {
            self.due = None;
            self.starvation.clear();
            self.turns.clear();
        }
        // If the clock was set back, the debt must not last until it catches up.
        let clock = now.0 * STEPS_PER_MILLISECOND;
        self.steps = self.steps.clamp(clock, clock + 2 * STEPS_PER_REVIEW);
        while self.next_review().is_some_and(|time| time <= now) {
            let before = decisions.len();
            tables.resume_on_closed_nodes(now, decisions);
            self.steps += tables.containers.paused().len() as u64;
            let outcome =
                review::run(tables, &mut self.starvation, &mut self.turns, now, decisions);
            self.steps += outcome.steps;
            self.due = outcome.next_due;
            self.meet_claims(tables, now, decisions);
            tables.allocate(now, decisions);
            let moves =
                |it: &Decision| matches!(it, Decision::Grant { .. } | Decision::Pause { .. });
            if decisions[before..].iter().any(moves) {
                self.note_change();
            }
        }
    }

    /// Grants the claims whose room has come free, ahead of everything else.
    pub fn meet_claims(&mut self, tables: &mut Tables, now: Time, decisions: &mut Vec<Decision>) {
        while let Some(claim) =
            tables.claims.take_met(&mut tables.tree, &mut tables.nodes, &tables.containers)
        {
            if let Some(member) = claim.turn_of {
                self.turns.begin(member, tables.tree[member].used, now, &tables.settings);
            }
            decisions.push(tables.grant(claim.request, claim.node, now));
        }
    }
}
