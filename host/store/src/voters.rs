//! What the leader can do about the voters: add one, remove one, or give one the lead.

use std::time::Duration;

use creel_model::{Result, refusal, refuse};
use openraft::{BasicNode, ChangeMembers, Instant, async_runtime::WatchReceiver};
use tokio::{sync::MutexGuard, time::timeout};

use crate::Store;
use crate::raft::{LEASE, Metrics};
use crate::voter::{Voter, address_of};

/// How long a new voter may go without answering while it catches up.
const CATCH_UP_TIMEOUT: Duration = Duration::from_secs(10);
/// How long a voter that is being removed is given to hear of it.
const REMOVAL_NOTICE_TIMEOUT: Duration = Duration::from_secs(1);
const HAND_OVER_TIMEOUT: Duration = Duration::from_secs(5);

impl Store {
    /// Whether this voter, as the leader, has lately heard from the one at `address`.
    pub fn hears(&self, address: &str) -> bool {
        self.voter.report(|now| voter_at(now, address).is_ok_and(|id| silence(now, id) < LEASE))
    }

    /// Copies the state to the store with this `id`, and then makes it a voter. A voter that is
    /// known by this id moves to `address`; one known at this address by another id is replaced.
    pub async fn add_voter(&self, id: u64, address: impl Into<String>) -> Result<()> {
        let (voter, address) = (&self.voter, address.into());
        let _changing = voter.begin_change().await?;
        if id != voter.id && voter.report(|now| voter_at(now, &address)) == Ok(voter.id) {
            refuse!(
                Invalid,
                "{address} is the active manager's own address\n\
                 help: give the new manager an address of its own with `--listen`"
            );
        }
        let node = [(id, BasicNode::new(&address))].into();
        voter.change(ChangeMembers::SetNodes(node), true).await?;
        if let Err(why) = voter.catch_up(id, &address).await {
            voter.remove_learners().await?;
            return Err(why);
        }
        let voters = voter.report(|now| {
            let others = now.membership_config.voter_ids();
            others.filter(|other| address_of(now, *other) != Some(&address)).chain([id]).collect()
        });
        voter.change(ChangeMembers::ReplaceAllVoters(voters), false).await?;
        voter.remove_learners().await
    }

    /// Removes the voter at `address`, which may be this one, or dead.
    pub async fn remove_voter(&self, address: impl AsRef<str>) -> Result<()> {
        let (voter, address) = (&self.voter, address.as_ref());
        let _changing = voter.begin_change().await?;
        let id = voter.report(|now| voter_at(now, address))?;
        voter.report(|now| check_quorum_without(now, id, address))?;
        let removal = ChangeMembers::RemoveVoters([id].into());
        if id == voter.id {
            return voter.change(removal, false).await;
        }
        // For a moment it stays on as a learner, and so learns that it no longer votes.
        voter.change(removal, true).await?;
        let told = voter.raft.wait(Some(REMOVAL_NOTICE_TIMEOUT));
        told.metrics(|now| is_current(now, id) || silence(now, id) > LEASE, "told").await.ok();
        voter.remove_learners().await
    }

    /// Gives the lead to the voter at `address`, or else to the one last heard from. It returns
    /// once that voter has been elected.
    pub async fn hand_over(&self, address: Option<String>) -> Result<()> {
        let voter = &self.voter;
        let _changing = voter.begin_change().await?;
        let successor = voter.report(|now| choose_successor(now, address.as_deref()))?;
        if successor == voter.id {
            return Ok(());
        }
        // The successor does not wait for the lease to run out, so the term must end first.
        let _succession = voter.succession.lock().await;
        voter.end_term(voter.leading().ok_or_else(|| voter.not_leading())?);
        voter.raft.trigger().transfer_leader(successor).await.map_err(|_| voter.not_leading())?;
        let elected = voter.raft.wait(Some(HAND_OVER_TIMEOUT));
        elected.current_leader(successor, "hand over").await.map(drop).map_err(|_| {
            refusal!(
                Failed,
                "the other manager did not take over\n\
                 help: `creel admin managers` shows which is active now"
            )
        })
    }
}

impl Voter {
    async fn begin_change(&self) -> Result<MutexGuard<'_, ()>> {
        let changing = self.changing.lock().await;
        self.leading().map(|_| changing).ok_or_else(|| self.not_leading())
    }

    /// With `retain`, a voter that is removed becomes a learner.
    async fn change(&self, change: ChangeMembers<u64, BasicNode>, retain: bool) -> Result<()> {
        let changed = timeout(CATCH_UP_TIMEOUT, self.raft.change_membership(change, retain)).await;
        let why = match changed {
            Ok(Ok(_)) => return Ok(()),
            Ok(Err(error)) => error.to_string(),
            Err(_) => "too few of them answer".into(),
        };
        refuse!(Unavailable, "could not change the set of managers: {why}")
    }

    /// Drops whoever is sent entries but has no vote, including any left by a change cut short.
    async fn remove_learners(&self) -> Result<()> {
        let learners = self.raft.learner_ids().collect::<std::collections::BTreeSet<_>>();
        if learners.is_empty() {
            return Ok(());
        }
        self.change(ChangeMembers::RemoveNodes(learners), true).await
    }

    async fn catch_up(&self, id: u64, address: &str) -> Result<()> {
        let (mut reports, started) = (self.raft.metrics(), std::time::Instant::now());
        while !self.report(|now| is_current(now, id) && silence(now, id) < LEASE) {
            if self.report(|now| now.current_leader != Some(self.id)) {
                return Err(self.not_leading());
            }
            let is_silent =
                self.report(|now| silence(now, id)).min(started.elapsed()) > CATCH_UP_TIMEOUT;
            if is_silent && !self.is_sending_snapshot() {
                refuse!(
                    Failed,
                    "the new manager does not answer at {address}\n\
                     help: check that the other managers can reach that address over UDP"
                );
            }
            if let Ok(Err(_)) = timeout(LEASE, reports.changed()).await {
                return Err(self.not_leading());
            }
        }
        Ok(())
    }
}

fn voter_at(metrics: &Metrics, address: &str) -> Result<u64> {
    let mut voters = metrics.membership_config.voter_ids();
    voters.find(|id| address_of(metrics, *id).is_some_and(|at| at == address)).ok_or_else(|| {
        refusal!(NotFound, "no manager is at {address}\nhelp: `creel admin managers` lists them")
    })
}

/// How long ago the leader last heard from `id`.
fn silence(metrics: &Metrics, id: u64) -> Duration {
    if id == metrics.id {
        return Duration::ZERO;
    }
    let heard = metrics.heartbeat.as_ref().and_then(|heard| *heard.get(&id)?);
    heard.map_or(Duration::MAX, |heard| heard.elapsed())
}

/// Whether `id` has the log as far as the latest change of voters.
fn is_current(metrics: &Metrics, id: u64) -> bool {
    let matched = metrics.replication.as_ref().and_then(|matched| *matched.get(&id)?);
    matched >= *metrics.membership_config.log_id()
}

/// A change that the remaining voters cannot commit would stop the cluster.
fn check_quorum_without(metrics: &Metrics, leaver: u64, address: &str) -> Result<()> {
    let rest: Vec<_> = metrics.membership_config.voter_ids().filter(|id| *id != leaver).collect();
    let live = rest.iter().filter(|id| silence(metrics, **id) < LEASE).count();
    if rest.is_empty() {
        refuse!(Invalid, "{address} is the only manager\nhelp: add another before removing it");
    }
    if live <= rest.len() / 2 {
        refuse!(
            Invalid,
            "without {address}, only {live} of {} managers would be answering, which is too few\n\
             help: first start or remove the managers that are down",
            rest.len()
        );
    }
    Ok(())
}

fn choose_successor(metrics: &Metrics, address: Option<&str>) -> Result<u64> {
    let others = metrics.membership_config.voter_ids().filter(|id| *id != metrics.id);
    let successor = match address {
        Some(address) => Some(voter_at(metrics, address)?),
        None => others.min_by_key(|id| silence(metrics, *id)),
    };
    successor.filter(|id| silence(metrics, *id) < LEASE).ok_or_else(|| {
        let trouble = match address {
            Some(address) => format!("the manager at {address} is not answering"),
            None => "no other manager is answering".into(),
        };
        refusal!(Invalid, "{trouble}\nhelp: `creel admin managers` lists the managers")
    })
}
