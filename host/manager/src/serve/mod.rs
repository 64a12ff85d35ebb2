//! Answering calls: who is calling, and which lane they take.

mod admin;
mod apps;
mod blobs;
mod front;
mod members;
mod route;
mod sessions;
mod shuffle;
mod stdin;
mod usage;

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use creel_auth::Member;
use creel_model::wire::ManagerCall;
use creel_model::{Hash, NodeName, Result, User, refusal, refuse, token::Secret, units::KIB};
use creel_net::Connection;
use creel_rpc::Stream;

pub use self::front::{ClusterSnapshot, HttpBackend, Reception};
pub use self::shuffle::Holders;
use crate::cluster::{Cluster, Credential};
use crate::{active::Active, host::Host, lanes::Share};

/// Each user has one request larger than this read at a time. A stranger may send none.
const SMALL_REQUEST: usize = 64 * KIB as usize;
/// How long a large request may take to arrive, and a stranger may stay.
const PATIENCE: Duration = Duration::from_secs(60);

enum Origin {
    Quic(Connection),
    /// Through the [`HttpBackend`].
    Bearer(Secret),
}

/// One connection's worth of calls.
struct Caller {
    host: Arc<Host>,
    origin: Origin,
    /// `None` for a daemon.
    share: Option<Arc<Share>>,
    /// As of its last call.
    is_administrator: AtomicBool,
    /// Of the blobs that its user has uploaded.
    hold: parking_lot::Mutex<Option<Arc<blobs::Hold>>>,
}

/// One call, to the active manager.
struct Visit<'a> {
    caller: &'a Caller,
    active: &'a Arc<Active>,
}

pub async fn listen(host: Arc<Host>) {
    let endpoint = host.endpoint.clone();
    endpoint.accept(move |connection| connect(host.clone(), connection)).await;
}

async fn connect(host: Arc<Host>, connection: Connection) {
    let member = connection.peer().member.clone().ok();
    let share = match &member {
        Some(Member::Manager | Member::Node(_)) => None,
        Some(Member::User(name)) => Some(host.lanes.share(Some(name))),
        None => Some(host.lanes.share(None)),
    };
    let permit = share.as_ref().map(|share| share.connect());
    if matches!(permit, Some(None)) {
        return connection.close("this user has too many connections open");
    }
    let (origin, is_administrator) = (Origin::Quic(connection.clone()), false.into());
    let caller =
        Arc::new(Caller { host: host.clone(), origin, share, is_administrator, hold: None.into() });
    let accept = async {
        while let Some(stream) = connection.accept().await {
            caller.pace().await;
            host.spawn(caller.clone().answer(stream));
        }
    };
    let unwelcome = async {
        match member {
            Some(member) => members::revocation(&host, member).await,
            None => tokio::time::sleep(PATIENCE).await,
        }
    };
    tokio::select! {
        () = accept => {}
        () = unwelcome => connection.close("this key is not welcome"),
    }
}

impl Caller {
    /// While this waits, no more of the caller's streams are accepted, which QUIC passes back.
    async fn pace(&self) {
        if let Some(share) = self.share.as_ref().filter(|_| !self.is_administrator.load(Relaxed)) {
            share.pace.wait(1, self.host.lanes.request_rate.load(Relaxed)).await;
        }
    }

    async fn answer(self: Arc<Self>, mut stream: Stream) {
        let answered = match self.read(&mut stream).await {
            Ok(ManagerCall::Follow(_)) => members::follow(&self.host, &mut stream).await,
            Ok(ManagerCall::Replicate(_)) if self.member() == Ok(Member::Manager) => {
                if stream.writer.reply(()).await.is_ok() {
                    self.host.store.serve(stream).await;
                }
                return;
            }
            Ok(call) => self.visit(call, &mut stream).await,
            Err(refusal) => Err(refusal),
        };
        if let Err(refusal) = answered {
            stream.writer.refuse(refusal).await;
        }
    }

    async fn read(&self, stream: &mut Stream) -> Result<ManagerCall> {
        let reader = &mut stream.reader;
        match &self.share {
            Some(share) if reader.next_length().await? > SMALL_REQUEST => {
                self.credential()?;
                let _turn = share.large.lock().await;
                let late = |_| refusal!(Limit, "the request took too long to arrive");
                tokio::time::timeout(PATIENCE, reader.receive()).await.map_err(late)?
            }
            _ => reader.receive().await,
        }
    }

    async fn visit(&self, call: ManagerCall, stream: &mut Stream) -> Result<()> {
        let active = &self.host.active()?;
        let visit = Visit { caller: self, active };
        // These two may end the term, and must still be answered.
        if matches!(call, ManagerCall::HandOver(_) | ManagerCall::RemoveManager(_)) {
            return visit.route(call, stream).await;
        }
        // When the term ends a frame may be half written, so the stream is only dropped.
        active.over.run_until_cancelled(visit.route(call, stream)).await.unwrap_or(Ok(()))
    }

    fn connection(&self) -> Result<&Connection> {
        match &self.origin {
            Origin::Quic(connection) => Ok(connection),
            Origin::Bearer(_) => refuse!(Denied, "that needs your own key, not a delegation token"),
        }
    }

    fn member(&self) -> Result<Member> {
        self.connection()?.peer().member.clone()
    }

    fn is_node(&self) -> bool {
        matches!(&self.origin, Origin::Quic(quic) if matches!(quic.peer().member, Ok(Member::Node(_))))
    }

    /// What the caller's tokens are bound to.
    fn key(&self) -> Hash {
        match &self.origin {
            Origin::Quic(connection) => connection.peer().key.hash(),
            Origin::Bearer(secret) => Hash::of(&secret.0),
        }
    }

    fn credential(&self) -> Result<Credential> {
        if let Origin::Bearer(secret) = self.origin {
            return Ok(Credential::Delegation(secret));
        }
        match self.member()? {
            Member::User(name) => Ok(Credential::Key(name, self.key())),
            member => refuse!(Denied, "that is for users, and this key is {member}'s"),
        }
    }
}

impl Visit<'_> {
    /// Acts for the calling user, and returns once all that the result shows is durable.
    async fn as_user<T>(&self, act: impl FnOnce(&mut Cluster, &User) -> Result<T>) -> Result<T> {
        let result = self.in_lane(act).await;
        self.active.saved().await.and(result)
    }

    /// Like [`Self::as_user`], for a result that the caller is not told.
    async fn in_lane<T>(&self, act: impl FnOnce(&mut Cluster, &User) -> Result<T>) -> Result<T> {
        let Caller { host, is_administrator, .. } = self.caller;
        let credential = self.caller.credential()?;
        let _lane = match is_administrator.load(Relaxed) {
            true => None,
            false => Some(host.lanes.users.lock().await),
        };
        self.active.with(|cluster| {
            host.lanes.request_rate.store(cluster.config().limits.request_rate, Relaxed);
            let user = cluster.authenticate(&credential)?;
            is_administrator.store(user.administrator, Relaxed);
            act(cluster, &user)
        })
    }

    /// Acts for the calling node.
    fn as_node<T>(&self, act: impl FnOnce(&mut Cluster, &NodeName) -> Result<T>) -> Result<T> {
        let Member::Node(name) = self.caller.member()? else {
            refuse!(Denied, "that is for nodes")
        };
        self.active.with(|cluster| {
            cluster.check_node_key(&name, self.caller.key())?;
            act(cluster, &name)
        })
    }

    /// Acts for a user, and leaves a line in the audit log whether or not it was allowed.
    async fn audited<T>(
        &self,
        action: impl std::fmt::Display,
        act: impl FnOnce(&mut Cluster, &User) -> Result<T>,
    ) -> Result<T> {
        let mut who = None;
        let result = self.as_user(|cluster, user| act(cluster, who.insert(user.clone()))).await;
        if let Some(User { name, .. }) = who {
            let refused = result.as_ref().err().and_then(|why| why.message.lines().next());
            tracing::info!(target: "audit", user = %name, refused, "{action}");
        }
        result
    }
}
