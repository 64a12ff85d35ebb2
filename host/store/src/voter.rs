//! One running voter: it follows openraft's reports, and begins and ends terms.
//!
//! openraft's leader stays leader when it loses touch with its quorum. A term does not: it lasts
//! only while the voter holds a lease, which runs out before the others will vote again.

use std::sync::Arc;

use creel_model::{Context, Refusal, Result, Term, refusal};
use openraft::impls::ProgressResponder;
use openraft::{BasicNode, ChangeMembers, Instant as _, ServerState, async_runtime::WatchReceiver};
use tokio::sync::{Mutex, watch};
use tokio::time::{Instant, sleep_until};

use crate::disk::Disk;
use crate::raft::{self, LEASE, LogId, Metrics, RaftCommand, Types, Vote};
use crate::{Change, Network, VoterStatus, log::Log, machine::StateMachine, peers::Peers};

type Raft = openraft::Raft<Types, StateMachine>;

/// The right to act as the leader.
#[derive(Clone, Copy)]
struct LeaderLease {
    /// The election that it comes from.
    vote: Vote,
    /// A sole voter's lease has no end.
    ends: Option<Instant>,
}

impl LeaderLease {
    fn held(metrics: &Metrics) -> Option<Self> {
        let is_leader = metrics.running_state.is_ok() && metrics.state == ServerState::Leader;
        if !is_leader || !votes(metrics, metrics.id) {
            return None;
        }
        let vote = metrics.vote;
        if is_sole(metrics) {
            return Some(Self { vote, ends: None });
        }
        let now = Instant::now();
        let left = LEASE.checked_sub(metrics.last_quorum_acked?.elapsed())?;
        Some(Self { vote, ends: Some(now + left) })
    }
}

fn votes(metrics: &Metrics, id: u64) -> bool {
    metrics.membership_config.voter_ids().any(|voter| voter == id)
}

fn is_sole(metrics: &Metrics) -> bool {
    metrics.membership_config.voter_ids().eq([metrics.id])
}

pub fn address_of(metrics: &Metrics, id: u64) -> Option<&String> {
    metrics.membership_config.get_node(&id).map(|node| &node.addr)
}

pub struct Voter {
    pub id: u64,
    address: String,
    pub raft: Raft,
    pub disk: Disk,
    log: Log,
    peers: Peers,
    pub standing: watch::Sender<VoterStatus>,
    /// The last term that this voter began, and the entry that began it.
    began: parking_lot::Mutex<Option<(Term, LogId)>>,
    /// No term begins while this is locked.
    pub succession: Mutex<()>,
    /// Locked while the voters are being changed.
    pub changing: Mutex<()>,
}

impl Voter {
    pub async fn start(disk: Disk, address: String, network: Arc<dyn Network>) -> Result<Self> {
        let (id, log) = (disk.id()?, Log::open(disk.clone())?);
        let peers = Peers { network, transfers: Arc::default() };
        let raft =
            Raft::new(id, raft::config(), peers.clone(), log.clone(), StateMachine(disk.clone()));
        let raft = raft.await.context(|| format!("load the state in {}", disk.dir().display()))?;
        let (standing, began, succession, changing) = Default::default();
        Ok(Self { id, address, raft, disk, log, peers, standing, began, succession, changing })
    }

    /// Waits until the standing is known, which for a sole voter is when it leads.
    pub async fn ready(&self) -> Result<()> {
        // openraft answers only once it has made its first report.
        self.raft.is_initialized().await.ok();
        self.report(|metrics| self.publish(metrics));
        if self.report(is_sole) {
            self.until(|standing| standing.leading.is_some() || standing.failure.is_some()).await;
        }
        self.disk.failure().or_else(|| self.standing.borrow().failure.clone()).map_or(Ok(()), Err)
    }

    /// Looks at openraft's latest report.
    pub fn report<T>(&self, look: impl FnOnce(&Metrics) -> T) -> T {
        look(&self.raft.metrics().borrow_watched())
    }

    pub async fn until(&self, holds: impl FnMut(&VoterStatus) -> bool) {
        self.standing.subscribe().wait_for(holds).await.ok();
    }

    pub fn leading(&self) -> Option<Term> {
        self.standing.borrow().leading
    }

    pub fn leads(&self, term: Term) -> bool {
        let leads = self.leading() == Some(term) && self.report(LeaderLease::held).is_some();
        if !leads {
            // The lease may be renewed before anyone else sees that it lapsed.
            self.end_term(term);
        }
        leads
    }

    /// Why this voter cannot do what only the leader can.
    pub fn not_leading(&self) -> Refusal {
        self.disk.failure().unwrap_or_else(|| refusal!(Unavailable, "this manager is not active"))
    }

    pub fn end_term(&self, term: Term) {
        self.standing.send_if_modified(|now| now.leading.take_if(|it| *it == term).is_some());
    }

    pub async fn commit(
        &self,
        term: Term,
        changes: Vec<Change>,
        on_durable: impl FnOnce(),
    ) -> Result<()> {
        let made = self.leads(term)
            && tokio::select! {
                biased;
                applied_in = self.write(term, changes, on_durable) => applied_in == Some(term),
                () = self.until(|standing| standing.leading != Some(term)) => false,
            };
        if !made {
            // The caller cannot know whether the commit was made, so the term ends. In a new term
            // it reads the state afresh.
            self.end_term(term);
            return Err(self.not_leading());
        }
        Ok(())
    }

    /// Logs and applies a write, and returns the term that was then in force.
    pub async fn write(
        &self,
        term: Term,
        changes: Vec<Change>,
        on_durable: impl FnOnce(),
    ) -> Option<Term> {
        let write = RaftCommand::Write { term, changes: Arc::new(changes) };
        let (responder, committed, applied) = ProgressResponder::new();
        self.raft.client_write_ff(write, Some(responder)).await.ok()?;
        if committed.await.is_ok_and(|entry| self.is_in_term(term, entry)) {
            on_durable();
        }
        Some(applied.await.ok()?.ok()?.data)
    }

    /// Whether a committed entry is sure to be applied in `term`. If one election made both it and
    /// the term's first entry, then this voter wrote all that lies between them. And this voter
    /// begins no term until it has ended the last.
    fn is_in_term(&self, term: Term, entry: LogId) -> bool {
        let began = self.began.lock().filter(|(began, _)| *began == term);
        began.is_some_and(|(_, first)| first.leader_id == entry.leader_id)
            && self.leading() == Some(term)
    }

    /// Runs until openraft stops.
    pub async fn supervise(self: Arc<Self>) {
        tokio::select! {
            () = self.follow_reports() => {}
            () = self.begin_terms() => {}
        }
        let failure = self.disk.failure().or_else(|| {
            let fatal = self.report(|metrics| metrics.running_state.clone()).err()?;
            let was_closed = matches!(fatal, openraft::errors::Fatal::Stopped);
            (!was_closed).then(|| {
                refusal!(Failed, "replication stopped: {fatal}\nhelp: start the manager again")
            })
        });
        self.standing.send_modify(|now| (now.leading, now.failure) = (None, failure));
    }

    async fn follow_reports(&self) {
        let mut reports = self.raft.metrics();
        while self.report(|metrics| metrics.running_state.is_ok()) {
            self.report(|metrics| self.publish(metrics));
            self.compact().await;
            if reports.changed().await.is_err() {
                return;
            }
        }
    }

    fn publish(&self, metrics: &Metrics) {
        let address = |id| address_of(metrics, id).cloned();
        let mut voters: Vec<_> =
            metrics.membership_config.voter_ids().filter_map(address).collect();
        voters.sort();
        let votes = votes(metrics, self.id);
        self.standing.send_if_modified(|now| {
            let new = VoterStatus { votes, voters, failure: now.failure.clone(), ..*now };
            std::mem::replace(now, new) != *now
        });

        // A voter that is alone has nobody to send heartbeats to, and so sets no timer at all.
        let has_peers = metrics.membership_config.nodes().count() > 1;
        if self.raft.runtime_config().is_tick_enabled() != has_peers {
            self.raft.runtime_config().tick(has_peers);
        }
    }

    pub fn is_sending_snapshot(&self) -> bool {
        self.peers.transfers.try_write().is_err()
    }

    /// When a segment of the log fills, drops those before it and marks its end with a snapshot.
    async fn compact(&self) {
        if !self.is_sending_snapshot() && self.log.roll_segment() {
            if let Some(mark) = self.report(|metrics| metrics.snapshot) {
                self.raft.trigger().purge_log(mark.index).await.ok();
            }
            self.raft.trigger().snapshot().await.ok();
        }
    }

    async fn begin_terms(&self) {
        let mut reports = self.raft.metrics();
        loop {
            if let Some((term, vote)) = self.begin_term().await {
                tokio::select! {
                    () = self.lease_lost(vote) => self.end_term(term),
                    () = self.until(|standing| standing.leading != Some(term)) => {}
                }
            } else if reports.changed().await.is_err() {
                return;
            }
        }
    }

    /// Begins a term if this voter holds the lease.
    async fn begin_term(&self) -> Option<(Term, Vote)> {
        let _succession = self.succession.lock().await;
        let vote = self.report(LeaderLease::held)?.vote;
        let term = tokio::select! {
            term = self.claim() => term?,
            () = self.lease_lost(vote) => return None,
        };
        self.report(|metrics| {
            LeaderLease::held(metrics).filter(|lease| lease.vote == vote)?;
            self.publish(metrics);
            self.standing.send_modify(|standing| standing.leading = Some(term));
            Some((term, vote))
        })
    }

    /// Records this voter's address if it has changed, and commits the start of the next term.
    async fn claim(&self) -> Option<Term> {
        if self.report(|metrics| address_of(metrics, self.id) != Some(&self.address)) {
            let moved = ChangeMembers::SetNodes([(self.id, BasicNode::new(&self.address))].into());
            self.raft.change_membership(moved, true).await.ok()?;
        }
        let lead = self.raft.client_write(RaftCommand::Lead).await.ok()?;
        *self.began.lock() = Some((lead.data, lead.log_id));
        Some(lead.data)
    }

    /// Waits until this voter no longer holds a lease from the election of `vote`.
    async fn lease_lost(&self, vote: Vote) {
        let mut reports = self.raft.metrics();
        while let Some(lease) = self.report(LeaderLease::held).filter(|lease| lease.vote == vote) {
            let expiry = async {
                match lease.ends {
                    Some(ends) => sleep_until(ends).await,
                    None => std::future::pending().await,
                }
            };
            tokio::select! {
                Ok(()) = reports.changed() => {}
                () = expiry => {}
            }
        }
    }

    pub async fn close(&self) {
        self.raft.shutdown().await.ok();
        self.standing.send_if_modified(|standing| standing.leading.take().is_some());
        self.disk.close().await;
    }
}
