//! Answering calls: who is calling, and which limits they are held to. `route` lists every call.

mod admin;
mod apps;
mod blobs;
mod http_backend;
mod members;
mod peers;
mod reuse;
mod route;
mod running;
mod sessions;
mod shuffle;
mod snapshot;
mod stdin;
mod usage;
mod watch;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use creel_auth::Member;

use creel_model::wire::ManagerCall;
use creel_model::wire::blob::{LocalSocket, OpenLocal};
use creel_model::{Hash, NodeName, Result, User, refusal, refuse, token::Secret, units::KIB};
use creel_net::{Connection, LocalListener};
use creel_rpc::Stream;
use tokio::sync::SetOnce;

pub use self::{http_backend::HttpBackend, snapshot::ClusterSnapshot};
use crate::cluster::{Cluster, Credential};
use crate::{active::ActiveTerm, process::ManagerProcess, rate_limits::UserLimits, upgrades};

/// Requests larger than this are read one at a time for each user, and refused from a stranger.
const SMALL_REQUEST: usize = 64 * KIB as usize;
/// How long a large request may take to arrive.
const LARGE_REQUEST_TIMEOUT: Duration = Duration::from_secs(60);
/// How long a connection with no certificate may stay open.
const STRANGER_TIMEOUT: Duration = Duration::from_secs(60);

enum CallerOrigin {
    Quic(Connection),
    /// A delegation token that was shown to the [`HttpBackend`].
    Bearer(Secret),
}

/// One connection's worth of calls.
struct Caller {
    process: Arc<ManagerProcess>,
    origin: CallerOrigin,
    /// Managers and nodes have no limits.
    limits: Option<Arc<UserLimits>>,
    /// Whether the caller was an administrator at its last call.
    is_administrator: AtomicBool,
    /// The hold on the blobs that the caller has uploaded and not yet submitted.
    hold: parking_lot::Mutex<Option<Arc<blobs::HoldGuard>>>,
    /// The socket that a caller on this machine has asked for.
    local: SetOnce<LocalListener>,
}

/// One call, to the active manager.
struct RequestContext<'a> {
    caller: &'a Caller,
    active: &'a Arc<ActiveTerm>,
}

pub async fn listen(process: Arc<ManagerProcess>) {
    let endpoint = process.endpoint.clone();
    endpoint.accept(move |connection| connect(process.clone(), connection)).await;
}

async fn connect(process: Arc<ManagerProcess>, connection: Connection) {
    let member = connection.peer().member.clone().ok();
    let limits = match &member {
        Some(Member::Manager | Member::Node(_)) => None,
        Some(Member::User(name)) => Some(process.rate_limits.of_user(Some(name))),
        None => Some(process.rate_limits.of_user(None)),
    };
    let permit = limits.as_ref().map(|limits| limits.try_connect());
    if matches!(permit, Some(None)) {
        return connection.close("this user has too many connections open");
    }
    let caller = Arc::new(Caller {
        process: process.clone(),
        origin: CallerOrigin::Quic(connection.clone()),
        limits,
        is_administrator: false.into(),
        hold: None.into(),
        local: SetOnce::new(),
    });
    let accept = async {
        while let Some(stream) = connection.accept().await {
            caller.pace().await;
            process.spawn(caller.clone().answer(stream, false));
        }
    };
    let unwelcome = async {
        match member {
            Some(member) => members::revocation(&process, member).await,
            None => tokio::time::sleep(STRANGER_TIMEOUT).await,
        }
    };
    tokio::select! {
        () = accept => {}
        () = caller.accept_local(&connection) => {}
        () = unwelcome => connection.close("this key is not welcome"),
    }
}

impl Caller {
    /// Holds a user to their rate. No more of their streams are accepted while this waits, so
    /// QUIC's flow control slows the client down.
    async fn pace(&self) {
        if let Some(limits) = self.limits.as_ref().filter(|_| !self.is_administrator.load(Relaxed))
        {
            self.process.rate_limits.pace_request(limits).await;
        }
    }

    fn open_local(&self, open: OpenLocal) -> Result<LocalSocket> {
        self.member()?;
        if !self.connection()?.is_on_this_machine() {
            refuse!(Invalid, "a local socket is for callers on the manager's machine");
        }
        let has_files = self.process.active().is_ok_and(|active| active.blobs.folder().is_some());
        let (listener, socket) = LocalListener::bind(open, has_files)?;
        self.local
            .set(listener)
            .map_err(|_| refusal!(Limit, "a connection may have one local socket"))?;
        Ok(socket)
    }

    /// Serves the streams on the caller's local socket. A user's are paced and limited in number.
    async fn accept_local(self: &Arc<Self>, connection: &Connection) {
        let listener = self.local.wait().await;
        loop {
            let (stream, shares_files) = listener.accept(|| connection.until_closed()).await;
            let permit = match &self.limits {
                Some(limits) => limits.local_streams.clone().acquire_owned().await.ok(),
                None => None,
            };
            self.pace().await;
            let answer = self.clone().answer(stream, shares_files);
            self.process.spawn(async move {
                answer.await;
                drop(permit);
            });
        }
    }

    /// `shares_files` says that the stream comes from a process which can open this one's files.
    async fn answer(self: Arc<Self>, mut stream: Stream, shares_files: bool) {
        let answered = match self.read(&mut stream).await {
            Ok(ManagerCall::UploadFiles(_) | ManagerCall::FindFiles(_)) if !shares_files => {
                Err(refusal!(Denied, "that is for callers who share the manager's files"))
            }
            Ok(ManagerCall::Follow(_)) => members::follow(&self.process, &mut stream).await,
            Ok(ManagerCall::Replicate(_)) if self.member() == Ok(Member::Manager) => {
                if stream.writer.reply(()).await.is_ok() {
                    self.process.store.serve(stream).await;
                }
                return;
            }
            Ok(ManagerCall::CheckConfig(text)) if self.member() == Ok(Member::Manager) => {
                stream.writer.reply(upgrades::check_config(&self.process, &text.0)).await
            }
            Ok(ManagerCall::OpenLocal(open)) => stream.writer.send(&self.open_local(*open)).await,
            Ok(call) => self.answer_as_active(call, &mut stream).await,
            Err(refusal) => Err(refusal),
        };
        if let Err(refusal) = answered {
            stream.writer.refuse(refusal).await;
        }
    }

    async fn read(&self, stream: &mut Stream) -> Result<ManagerCall> {
        let reader = &mut stream.reader;
        match &self.limits {
            Some(limits) if reader.next_length().await? > SMALL_REQUEST => {
                self.credential()?;
                let _permit = limits.large_request.lock().await;
                let late = |_| refusal!(Limit, "the request took too long to arrive");
                tokio::time::timeout(LARGE_REQUEST_TIMEOUT, reader.receive()).await.map_err(late)?
            }
            _ => reader.receive().await,
        }
    }

    async fn answer_as_active(&self, call: ManagerCall, stream: &mut Stream) -> Result<()> {
        let active = &self.process.active()?;
        let request = RequestContext { caller: self, active };
        // These two calls may end the term, and must still be answered.
        if matches!(call, ManagerCall::HandOver(_) | ManagerCall::RemoveManager(_)) {
            return request.route(call, stream).await;
        }
        // When the term ends a frame may be half written, so the stream is only dropped.
        active.ended.run_until_cancelled(request.route(call, stream)).await.unwrap_or(Ok(()))
    }

    fn connection(&self) -> Result<&Connection> {
        match &self.origin {
            CallerOrigin::Quic(connection) => Ok(connection),
            CallerOrigin::Bearer(_) => {
                refuse!(Denied, "that needs your own key, not a delegation token")
            }
        }
    }

    fn member(&self) -> Result<Member> {
        self.connection()?.peer().member.clone()
    }

    fn is_node(&self) -> bool {
        matches!(&self.origin, CallerOrigin::Quic(quic) if matches!(quic.peer().member, Ok(Member::Node(_))))
    }

    /// The hash to which the caller's signed tokens are bound.
    fn key(&self) -> Hash {
        match &self.origin {
            CallerOrigin::Quic(connection) => connection.peer().key.hash(),
            CallerOrigin::Bearer(secret) => Hash::of(&secret.0),
        }
    }

    fn credential(&self) -> Result<Credential> {
        if let CallerOrigin::Bearer(secret) = self.origin {
            return Ok(Credential::Delegation(secret));
        }
        match self.member()? {
            Member::User(name) => Ok(Credential::Key(name, self.key())),
            member => refuse!(Denied, "that is for users, and this key is {member}'s"),
        }
    }
}

impl RequestContext<'_> {
    /// Acts for the calling user, and returns once all that the result shows is durable.
    async fn as_user<T>(&self, act: impl FnOnce(&mut Cluster, &User) -> Result<T>) -> Result<T> {
        let result = self.as_user_unsaved(act).await;
        self.active.saved().await.and(result)
    }

    /// Like [`Self::as_user`], but does not wait for a commit, so the result must not be shown.
    async fn as_user_unsaved<T>(
        &self,
        act: impl FnOnce(&mut Cluster, &User) -> Result<T>,
    ) -> Result<T> {
        let Caller { process, is_administrator, .. } = self.caller;
        let credential = self.caller.credential()?;
        let _first_in_line = match is_administrator.load(Relaxed) {
            true => None,
            false => Some(process.rate_limits.user_queue.lock().await),
        };
        self.active.with(|cluster| {
            process.rate_limits.set_request_rate(cluster.config().limits.request_rate);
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
