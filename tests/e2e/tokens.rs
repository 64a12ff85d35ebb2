//! Each way in which a token is refused, over real QUIC. The test plays a master and its node.

use std::time::Duration;

use creel_auth::Member;
use creel_model::token::{Bound, ContainerClaims};
use creel_model::wire::Follow;
use creel_model::wire::lease::{Channel, Command, FromLease, OpenSession, Packet, ToLease};
use creel_model::wire::master::{Grant, NodeAccess, ToMaster};
use creel_model::wire::node::{FromNode, Launch, ToNode};
use creel_model::wire::user::{CallMaster, GetMasterToken, ListNodes};
use creel_model::{Completion, End, RefusalKind, Result, codec};
use creel_rpc::{Calls, Stream};

use crate::harness::{wire::*, *};

/// The fake node sends no heartbeats.
const PATIENT: &str = "[timing]\nnode-expiry = '1h'\nmaster-expiry = '1h'\n";

/// Two real nodes with no room for masters, and a fake one that hosts a fake master.
struct Stage {
    cluster: Cluster,
    host: FakeNode,
    link: NodeSession,
    launch: Launch,
    master: FakeMaster,
}

impl Stage {
    async fn new(config: &str) -> Self {
        let mut cluster = Cluster::with_config(config, 0);
        for name in ["n1", "n2"] {
            cluster.add_node(name, &["--master-memory", "1MiB"]);
        }
        let host = FakeNode::join(&cluster.invite(&["node"]), "host", FakeNode::HOST).await;
        let mut link = host.register(&[]).await.unwrap();
        submit_array(&connect(&cluster.profile())).await;
        let launch = link.next_launch().await;
        let master = host.resume(&launch.master.as_ref().unwrap().token).await.unwrap();
        Self { cluster, host, link, launch, master }
    }

    async fn other_node(&self) -> FakeNode {
        FakeNode::join(&self.cluster.invite(&["node"]), "thief", FakeNode::HOST).await
    }
}

async fn open(from: &FakeNode, access: &NodeAccess) -> Result<Stream> {
    let (address, member) =
        (access.node.address.to_string(), Member::Node(access.node.name.clone()));
    let connection = from.endpoint.connect(&address, &member).await?;
    Ok(connection.open(OpenSession(access.token.clone())).await?.1)
}

/// Starts a container, gives it `command`, and waits for its answer.
async fn start(session: &mut Stream, grant: &Grant, command: Command) -> Result<()> {
    session.writer.queue(&ToLease::Start(grant.token.clone()))?;
    session.writer.send(&ToLease::Packet(Channel::new(grant.container).send(command))).await?;
    loop {
        match session.reader.receive().await? {
            FromLease::Refused(_, refusal) => return Err(refusal),
            FromLease::Packet(Packet { container, message: Some(_), .. })
                if container == grant.container =>
            {
                return Ok(());
            }
            FromLease::Packet(_) | FromLease::Started(..) => {}
        }
    }
}

const PROBE: Command = Command::TakeBack(1);

#[track_caller]
fn assert_denied<T>(result: Result<T>, why: &str) {
    let refusal = result.err().expect("it was let in");
    assert_eq!(refusal.kind, RefusalKind::Denied, "{refusal}");
    assert!(refusal.message.contains(why), "{refusal}");
}

#[test]
fn a_token_is_worthless_on_another_keys_connection() {
    in_time(async {
        let mut stage = Stage::new(PATIENT).await;
        let (grant, access) = stage.master.container_on("n1").await;
        let thief = stage.other_node().await;
        let master_token = &stage.launch.master.as_ref().unwrap().token;
        assert_denied(thief.resume(master_token).await, "belongs to another key");
        assert_denied(open(&thief, &access).await, "belongs to another key");
        start(&mut open(&stage.host, &access).await.unwrap(), &grant, PROBE).await.unwrap();
    });
}

#[test]
fn a_token_for_one_node_is_refused_by_another_and_no_node_can_forge_one() {
    in_time(async {
        let mut stage = Stage::new(PATIENT).await;
        let (for_n1, n1) = stage.master.container_on("n1").await;
        let (for_n2, n2) = stage.master.container_on("n2").await;
        let misdirected = NodeAccess { node: n2.node.clone(), ..n1 };
        assert_denied(open(&stage.host, &misdirected).await, "signature is wrong");

        let mut session = open(&stage.host, &n2).await.unwrap();
        assert_denied(start(&mut session, &for_n1, PROBE).await, "signature is wrong");
        let Bound::<ContainerClaims> { holder, expires, claims } =
            codec::decode(&for_n2.token.claims).unwrap();
        let token = creel_auth::token::sign(&stage.link.terms.keys[0], holder, expires, claims);
        assert_denied(
            start(&mut session, &Grant { token, ..for_n2 }, PROBE).await,
            "signature is wrong",
        );
    });
}

#[test]
fn a_container_token_with_a_changed_resource_is_refused() {
    in_time(async {
        let mut stage = Stage::new(PATIENT).await;
        let (mut grant, access) = stage.master.container_on("n1").await;
        let mut bound: Bound<ContainerClaims> = codec::decode(&grant.token.claims).unwrap();
        bound.claims.container.resource.memory *= 1000;
        grant.token.claims = codec::encode(&bound).into();
        let mut session = open(&stage.host, &access).await.unwrap();
        assert_denied(start(&mut session, &grant, PROBE).await, "signature is wrong");
    });
}

#[test]
fn a_container_that_is_never_started_is_taken_back_and_its_token_expires() {
    in_time(async {
        let mut stage = Stage::new(&format!("{PATIENT}container-expiry = '200ms'")).await;
        let (grant, access) = stage.master.container_on("n1").await;
        let end =
            stage.master.next(|m| if let ToMaster::Ended(_, end) = m { Some(end) } else { None });
        assert_eq!(end.await, End::Expired);
        let mut session = open(&stage.host, &access).await.unwrap();
        // The node's estimate of the manager's clock may lag by a round trip.
        while !start(&mut session, &grant, PROBE).await.unwrap_err().message.contains("expired at")
        {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
        assert_eq!(stage.cluster.json(&["nodes"])[1]["containers"], 0);
    });
}

#[test]
fn a_container_token_works_once() {
    in_time(async {
        let mut stage = Stage::new(&format!("{PATIENT}container-expiry = '1h'")).await;
        let (grant, access) = stage.master.container_on("n1").await;
        start(&mut open(&stage.host, &access).await.unwrap(), &grant, Command::Close)
            .await
            .unwrap();
        stage.master.next(|message| matches!(message, ToMaster::Ended(..)).then_some(())).await;
        // Until the manager's acknowledgement reaches the node, a second start is a harmless repeat.
        let refusal = loop {
            let mut session = open(&stage.host, &access).await.unwrap();
            session.writer.send(&ToLease::Start(grant.token.clone())).await.unwrap();
            let answers = async {
                loop {
                    if let FromLease::Refused(_, refusal) = session.reader.receive().await.unwrap()
                    {
                        break refusal;
                    }
                }
            };
            assert_eq!(stage.cluster.json(&["nodes"])[1]["containers"], 0);
            if let Ok(refusal) = tokio::time::timeout(Duration::from_secs(1), answers).await {
                break refusal;
            }
        };
        assert_denied(Err::<(), _>(refusal), "has been used");
    });
}

#[test]
fn an_old_attempts_tokens_are_refused() {
    in_time(async {
        let mut stage = Stage::new(PATIENT).await;
        let (old_grant, old_access) = stage.master.container_on("n1").await;
        let crashed = Completion::bare(stage.launch.container.id, End::Crashed);
        stage.link.send(FromNode::Completed(crashed)).await;
        let second = stage.link.next_launch().await.master.unwrap();
        assert_denied(
            stage.host.resume(&stage.launch.master.as_ref().unwrap().token).await,
            "has ended",
        );

        let mut master = stage.host.resume(&second.token).await.unwrap();
        let (grant, access) = master.container_on("n1").await;
        let mut session = open(&stage.host, &access).await.unwrap();
        assert_denied(start(&mut session, &old_grant, PROBE).await, "belongs to attempt 1");
        start(&mut session, &grant, PROBE).await.unwrap();
        while open(&stage.host, &old_access).await.is_ok() {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
        assert_denied(open(&stage.host, &old_access).await, "has ended");
    });
}

#[test]
fn an_old_terms_tokens_are_refused() {
    in_time(async {
        let mut stage = Stage::new(&format!("{PATIENT}container-expiry = '1h'")).await;
        let (old_grant, old_access) = stage.master.container_on("n1").await;
        stage.cluster.managers[0].kill();
        stage.cluster.managers[0].start(&[]);
        let _link = loop {
            if let Ok(link) = stage.host.register(&[&stage.launch]).await {
                break link;
            }
        };
        let mut master =
            stage.host.resume(&stage.launch.master.as_ref().unwrap().token).await.unwrap();
        let (grant, access) = master.container_on("n1").await;
        let mut session = open(&stage.host, &access).await.unwrap();
        assert_denied(start(&mut session, &old_grant, PROBE).await, "which is over");
        start(&mut session, &grant, PROBE).await.unwrap();
        assert_denied(open(&stage.host, &old_access).await, "which is over");
    });
}

#[test]
fn a_replaced_key_is_honoured_only_for_its_grace() {
    in_time(async {
        let timing =
            "[timing]\nnode-expiry = '4s'\nmaster-expiry = '100ms'\ncontainer-expiry = '1s'";
        let cluster = Cluster::with_config(timing, 0);
        let node = FakeNode::join(&cluster.invite(&["node"]), "host", FakeNode::HOST).await;
        cluster.creel(&["admin", "roll-keys"]).ok();
        let mut link = node.register(&[]).await.unwrap();
        while link.terms.keys.len() > 1 {
            link.send(FromNode::Heartbeat(Default::default())).await;
            if let Some(ToNode::Terms(terms)) = link.stream.reader.next().await.unwrap() {
                link.terms = terms;
            }
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
        assert_eq!(link.terms.keys[0].generation, 2);
    });
}

#[test]
fn a_client_token_is_bound_to_its_key_and_roles_do_not_mix() {
    in_time(async {
        let cluster = Cluster::start(1);
        let (alice, bob) = (cluster.user("alice", &[]), cluster.user("bob", &[]));
        let app = alice.submit(&[TEST_MASTER, "serve"]);
        alice.status_when(&app, |status| status["state"] == "running");
        let (alice, bob) = (connect(&alice.profile()), connect(&bob.profile()));
        let (alice, bob) = (&alice, &bob);
        let token = alice.call(GetMasterToken(app.parse().unwrap())).await.unwrap();
        assert_denied(bob.call(CallMaster { token, message: "stop".into() }).await, "another key");

        let node = FakeNode::join(&cluster.invite(&["node"]), "fake", FakeNode::HOST).await;
        assert_denied(node.managers.call(ListNodes).await, "that is for users");
        let posing = FakeNode { managers: connect(&cluster.profile()), ..node };
        assert_denied(posing.register(&[]).await, "that is for nodes");
    });
}

#[test]
fn no_task_fails_while_keys_roll() {
    let cluster = Cluster::with_config("timing.key-roll = '300ms'", 2);
    let mut run = cluster.guest("run --array 1-40", "sleep 0.2 then echo {}").start();
    while !run.has_ended() {
        cluster.creel(&["admin", "roll-keys"]).ok();
    }
    let expected: String = (1..=40).map(|item| format!("{item}\n")).collect();
    assert_eq!(run.finish().exits(0).out(), expected);
    let tasks = cluster.json(&["tasks", &cluster.newest_app()]);
    assert!(tasks.as_array().unwrap().iter().all(|task| task["attempts"] == 1), "{tasks}");
}

#[test]
fn nodes_whose_clocks_are_an_hour_off_still_work() {
    let cluster = Cluster::start(0);
    let _nodes = ["3600", "-3600"].map(|skew| {
        let name = format!("n{skew}");
        let mut node =
            Daemon::new("node", cluster.root().join(&name), &["--name", &name, "--cpu", "1"]);
        node.env =
            vec![("LD_PRELOAD".into(), SKEW.into()), ("CREEL_TEST_SKEW".into(), skew.into())];
        node.start(&["--join", &cluster.invite(&["node"])]);
        let logged = eventually("a line in its log", || {
            humantime::parse_rfc3339(node.process().stderr().split(' ').next()?).ok()
        });
        let off = std::time::SystemTime::now().duration_since(logged);
        assert!(off.unwrap_or_else(|ahead| ahead.duration()) > Duration::from_secs(3000));
        node
    });
    // Both tasks must run at once, so each node has to honour a token.
    let id = cluster.submit(&["--array", "1-2", GUEST_P2, "echo", "up", "then", "sleep"]);
    for task in ["1", "2"] {
        wait_until("a task's output", || {
            cluster.creel(&["logs", &id, "--task", task]).run().out() == "up\n"
        });
    }
}

#[test]
fn a_node_may_open_far_more_streams_than_its_connection_starts_with() {
    in_time(async {
        let cluster = Cluster::start(0);
        let node = FakeNode::join(&cluster.invite(&["node"]), "host", FakeNode::HOST).await;
        let manager = &node.managers;
        let all = futures::future::try_join_all((0..1000).map(|_| manager.open(Follow))).await;
        assert_eq!(all.unwrap().len(), 1000);
    });
}
