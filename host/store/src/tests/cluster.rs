//! Several voters. A loaded machine may end a term at any moment, so these tests ask whoever
//! leads, and ask again.

use std::collections::BTreeMap;

use creel_model::RefusalKind;
use futures::future::select_all;
use openraft::{BasicNode, RaftNetworkFactory, RaftNetworkV2, Vote};
use openraft::{network::RPCOption, raft::VoteRequest};
use tempfile::{TempDir, tempdir};

use super::*;
use crate::{log::SEGMENT_BYTES, machine, peers::Peers};

struct Cluster {
    dir: TempDir,
    switch: Switch,
    /// Those that are running and can reach each other.
    stores: BTreeMap<&'static str, Store>,
}

impl Cluster {
    async fn of(addresses: &[&'static str]) -> Self {
        let (dir, switch) = (tempdir().unwrap(), Switch::default());
        let mut cluster = Self { dir, switch, stores: BTreeMap::new() };
        cluster.start(addresses[0], addresses[0], Start::Found).await;
        for address in &addresses[1..] {
            cluster.join(address, address).await;
        }
        cluster
    }

    async fn start(&mut self, folder: &str, address: &'static str, start: Start) -> Store {
        let store = self.switch.open(&self.dir.path().join(folder), address, start).await.unwrap();
        self.connect(address, store.clone());
        store
    }

    async fn join(&mut self, folder: &str, address: &'static str) -> Store {
        let store = self.start(folder, address, Start::Join).await;
        self.ask(async |leader, _| leader.add_voter(store.id(), address).await).await.unwrap();
        standing(&store, |now| now.votes).await;
        store
    }

    fn connect(&mut self, address: &'static str, store: Store) {
        self.switch.plug(address, &store);
        self.stores.insert(address, store);
    }

    fn isolate(&mut self, address: &str) -> Store {
        self.switch.unplug(address);
        self.stores.remove(address).unwrap()
    }

    async fn leader(&self) -> (&'static str, Term) {
        let terms = self.stores.iter().map(|(at, it)| Box::pin(async { (*at, term(it).await) }));
        select_all(terms).await.0
    }

    async fn follower(&self) -> &'static str {
        let (leader, _) = self.leader().await;
        self.stores.keys().find(|address| **address != leader).unwrap()
    }

    /// Asks whoever leads, until the answer is final.
    async fn ask(&self, ask: impl AsyncFn(&Store, Term) -> Result<()>) -> Result<()> {
        let asking = async {
            loop {
                let (leader, term) = self.leader().await;
                match ask(&self.stores[leader], term).await {
                    Err(why) if why.is_transient() => tokio::task::yield_now().await,
                    outcome => return outcome,
                }
            }
        };
        tokio::time::timeout(PATIENCE, asking).await.expect("no leader gave an answer")
    }

    async fn commit(&self, change: Change) {
        self.ask(async |leader, term| leader.commit(term, vec![change.clone()]).await)
            .await
            .unwrap();
    }

    /// On a loaded machine, the voters that remain may for a moment seem not to answer.
    async fn remove(&self, address: &str) {
        let removal = self.ask(async |leader, _| match leader.remove_voter(address).await {
            Err(why) if why.message.contains("too few") => Err(refusal!(Unavailable, "{why}")),
            Err(why) if why.kind == RefusalKind::NotFound => Ok(()),
            outcome => outcome,
        });
        removal.await.unwrap();
    }

    async fn hand_over(&self, successor: Option<&str>) {
        let handing = self.ask(async |leader, _| {
            let outcome = leader.hand_over(successor.map(Into::into)).await;
            outcome.map_err(|why| refusal!(Unavailable, "{why}"))
        });
        handing.await.unwrap();
    }

    /// Waits until every store has applied what the leader has, and checks their keys.
    async fn expect(&self, expected: &[&str]) {
        let (leader, _) = self.leader().await;
        let state = self.stores[leader].voter.disk.read(machine::capture).unwrap();
        let applied = state.meta.last_log_id.map(|id| id.index);
        for store in self.stores.values() {
            let wait = store.voter.raft.wait(Some(PATIENCE));
            wait.applied_index_at_least(applied, "catch up").await.unwrap();
            assert_eq!(keys(store), expected);
        }
    }

    async fn expect_voters(&self, expected: &[&str]) {
        for address in expected {
            standing(&self.stores[address], |now| now.voters == expected).await;
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn every_voter_gets_the_state_and_commits_larger_than_a_frame() {
    let mut cluster = Cluster::of(&["a"]).await;
    cluster.commit(put("before", "")).await;
    let joiner = cluster.start("b", "b", Start::Join).await;
    assert_eq!(*joiner.standing().borrow(), VoterStatus::default());
    for _ in 0..2 {
        cluster.ask(async |leader, _| leader.add_voter(joiner.id(), "b").await).await.unwrap();
    }
    cluster.join("c", "c").await;
    cluster.expect_voters(&["a", "b", "c"]).await;
    cluster.commit(put("large", vec![7; 20 << 20])).await;
    cluster.expect(&["before", "large"]).await;
    assert_eq!(joiner.get(b"large").unwrap().unwrap().len(), 20 << 20);
}

#[tokio::test(flavor = "multi_thread")]
async fn another_voter_leads_when_the_leader_dies() {
    let mut cluster = Cluster::of(&["a", "b", "c"]).await;
    cluster.commit(put("first", "")).await;
    let (dead, old) = cluster.leader().await;
    cluster.isolate(dead).close().await;
    let (successor, new) = cluster.leader().await;
    assert!(new > old);
    assert_eq!(keys(&cluster.stores[successor]), ["first"]);
    cluster.commit(put("second", "")).await;
    cluster.start(dead, dead, Start::Found).await;
    cluster.expect(&["first", "second"]).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_leader_that_restarts_calls_no_election_that_it_cannot_win() {
    let mut cluster = Cluster::of(&["a", "b"]).await;
    let (address, _) = cluster.leader().await;
    let leader = cluster.isolate(address);
    let elections = |store: &Store| store.voter.report(|now| now.current_term);
    leader.close().await;
    let dir = cluster.dir.path().join(address);
    let restarted = cluster.switch.open(&dir, address, Start::Join).await.unwrap();
    assert_eq!(elections(&restarted), elections(&leader));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_leader_that_is_cut_off_stops_before_another_starts() {
    let mut cluster = Cluster::of(&["a", "b", "c"]).await;
    let (address, old) = cluster.leader().await;
    let cut_off = cluster.isolate(address);
    let (refused, ()) = tokio::join!(cut_off.commit(old, vec![put("lost", "")]), async {
        cluster.leader().await;
        assert!(!cut_off.leads(old));
    });
    assert_eq!(refused.unwrap_err().kind, RefusalKind::Unavailable);
    assert_eq!(cut_off.standing().borrow().leading, None);
    cluster.commit(put("kept", "")).await;
    cluster.connect(address, cut_off);
    cluster.expect(&["kept"]).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_leader_that_regains_its_quorum_begins_a_new_term() {
    let mut cluster = Cluster::of(&["a", "b"]).await;
    let ((leader, old), follower) = (cluster.leader().await, cluster.follower().await);
    let away = cluster.isolate(follower);
    standing(&cluster.stores[leader], |now| now.leading.is_none()).await;
    cluster.connect(follower, away);
    assert!(cluster.leader().await.1 > old);
}

#[tokio::test(flavor = "multi_thread")]
async fn the_lead_is_handed_to_a_voter_that_answers() {
    let mut cluster = Cluster::of(&["a", "b", "c"]).await;
    for successor in [Some(cluster.follower().await), None] {
        let (_, old) = cluster.leader().await;
        cluster.hand_over(successor).await;
        assert!(!cluster.stores.values().any(|store| store.leads(old)));
        let (leader, new) = cluster.leader().await;
        assert!(new > old && successor.is_none_or(|successor| successor == leader));
    }
    let to =
        |successor: &'static str| async |it: &Store, _| it.hand_over(Some(successor.into())).await;
    assert_refused(cluster.ask(to("z")).await, "no manager is at z");
    let (dead, _) = cluster.leader().await;
    cluster.isolate(dead).close().await;
    assert_refused(cluster.ask(to(dead)).await, "is not answering");
    cluster.commit(put("after", "")).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn voters_are_removed_down_to_the_last() {
    let mut cluster = Cluster::of(&["a", "b", "c"]).await;
    for leads in [true, false] {
        let leaver = if leads { cluster.leader().await.0 } else { cluster.follower().await };
        cluster.remove(leaver).await;
        standing(&cluster.stores[leaver], |now| !now.votes && now.leading.is_none()).await;
        cluster.commit(put(leaver, "")).await;
        cluster.isolate(leaver).close().await;
    }
    let (last, _) = cluster.leader().await;
    cluster.expect_voters(&[last]).await;
    assert_refused(
        cluster.ask(async |it, _| it.remove_voter(last).await).await,
        "is the only manager",
    );
    assert_eq!(keys(&cluster.stores[last]).len(), 2);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_removal_that_would_stop_the_cluster_is_refused() {
    let mut cluster = Cluster::of(&["a", "b", "c"]).await;
    let (dead, _) = cluster.leader().await;
    cluster.isolate(dead).close().await;
    let live = cluster.follower().await;
    assert_refused(cluster.ask(async |it, _| it.remove_voter(live).await).await, "too few");
    cluster.remove(dead).await;
    cluster.expect_voters(&cluster.stores.keys().copied().collect::<Vec<_>>()).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_voter_that_missed_the_purged_log_catches_up_by_snapshot() {
    let mut cluster = Cluster::of(&["a", "b", "c"]).await;
    cluster.commit(put("stale", "")).await;
    cluster.expect(&["stale"]).await;
    let address = cluster.follower().await;
    let away = cluster.isolate(address);
    cluster.commit(Change::Delete("stale".into())).await;
    let last = away.voter.report(|now| now.last_log_index);
    let has_purged = |it: &Store| it.voter.report(|now| now.purged.map(|id| id.index) > last);
    while !cluster.stores.values().all(has_purged) {
        cluster.commit(put("large", vec![7; SEGMENT_BYTES as usize / 2])).await;
    }
    cluster.connect(address, away);
    cluster.commit(put("new", "")).await;
    cluster.expect(&["large", "new"]).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_voter_can_move_or_lose_its_folder_and_join_again() {
    let mut cluster = Cluster::of(&["a", "b", "c"]).await;
    cluster.commit(put("key", "")).await;
    cluster.isolate("b").close().await;
    let wiped = cluster.start("empty", "b", Start::Join).await;
    cluster.ask(async |leader, _| leader.add_voter(wiped.id(), "b").await).await.unwrap();

    cluster.isolate("c").close().await;
    cluster.join("c", "d").await;
    cluster.expect_voters(&["a", "b", "d"]).await;
    cluster.expect(&["key"]).await;
}

#[tokio::test]
async fn a_voter_that_never_answers_is_not_added() {
    let cluster = Cluster::of(&["a"]).await;
    let (store, (_, term)) = (&cluster.stores["a"], cluster.leader().await);
    assert_refused(store.add_voter(1, "a").await, "own address");
    assert_refused(store.add_voter(1, "nowhere").await, "does not answer at nowhere");
    assert_eq!(store.voter.raft.learner_ids().count(), 0);
    store.commit(term, vec![put("still leading", "")]).await.unwrap();
}

#[tokio::test]
async fn a_store_answers_only_to_its_own_id() {
    let cluster = Cluster::of(&["a"]).await;
    let id = cluster.stores["a"].id();
    let mut peers = Peers { network: cluster.switch.port("a"), transfers: Arc::default() };
    for to in [id, !id] {
        let mut peer = peers.new_client(to, &BasicNode::new("a")).await;
        let request = VoteRequest::new(Vote::new(0, 0), None);
        assert_eq!(peer.pre_vote(request, RPCOption::new(PATIENCE)).await.is_ok(), to == id);
    }
}
