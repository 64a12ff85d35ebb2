//! The daemon's parts, and the one place where the effects of the containers' state machine are done.
//!
//! The parts know nothing of this module. The tasks that serve calls are built on top of it.

use std::collections::{HashMap, HashSet};
use std::path::Path;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use creel_auth::Member;
use creel_model::{AppId, AttemptId, Hash, NodeName, NodeOffer, Result, Time, UserName};
use creel_model::{refuse, units::GIB, wire::lease::FromLease};
use creel_net::{ConnectionPool, Credentials, Endpoint, Managers};
use creel_rpc::Stream;
use parking_lot::Mutex;
use tokio::sync::{Notify, Semaphore, mpsc::UnboundedSender, oneshot};
use tokio_util::sync::CancellationToken;

use crate::containers::{Containers, Effect};
use crate::options::{self, Options};
use crate::runners::{RunnerInbox, Runners};
use crate::services::Services;
use crate::{cache::Cache, disk::DiskBudget, health::Health, kept::KeptOutputs};
use crate::{downloads::Downloads, layout::Layout, uplink::Uplink};

const DEFAULT_CACHE: u64 = 10 * GIB;
/// The heartbeat interval until the manager has given one.
const DEFAULT_HEARTBEAT: Duration = Duration::from_secs(3);
/// How long a token may wait for the message from the manager that makes it valid.
const EARLY_TOKEN_TIMEOUT: Duration = Duration::from_secs(5);
/// How many large inputs a node sends to other nodes at once.
const MAX_FEEDS: usize = 64;

pub struct Daemon {
    pub name: NodeName,
    /// The hash of the node's key, which the tokens of the masters that it hosts are bound to.
    pub key: Hash,
    pub options: Options,
    pub offer: NodeOffer,
    pub layout: Layout,
    pub cache: Arc<Cache>,
    pub disk: DiskBudget,
    pub downloads: Downloads,
    /// One permit for each large input that may be on its way to another node.
    pub feeds: Semaphore,
    pub health: Health,
    pub uplink: Arc<Uplink>,
    /// Unset if the operator has added no auxiliary service.
    pub services: OnceLock<Arc<Mutex<Services>>>,
    /// One permit for each compiler that may run at once.
    pub compilers: Semaphore,
    pub endpoint: Endpoint,
    pub managers: Managers,
    pub peers: ConnectionPool,
    pub state: Mutex<DaemonState>,
    /// Woken when the manager has given new keys or a new registration.
    pub new_terms: Notify,
    /// Set when the node is ending its tasks and leaving the cluster.
    pub ending: CancellationToken,
    /// Set when the daemon stops, whether or not its tasks run on.
    pub stopping: CancellationToken,
    started: Instant,
}

/// What must change together with the containers, under one lock.
pub struct DaemonState {
    pub containers: Containers,
    pub runners: Runners,
    /// The masters that have a session with this node.
    pub sessions: HashMap<AttemptId, (UserName, UnboundedSender<FromLease>)>,
    /// The calls of the manager that wait for a runner to call back, by the number that it was given.
    pub askers: HashMap<u64, oneshot::Sender<Stream>>,
    /// The blobs that the manager has said each application may read.
    pub authorized: HashMap<AppId, HashSet<Hash>>,
    pub kept: KeptOutputs,
}

impl Daemon {
    pub fn new(
        dir: &Path,
        options: Options,
        offer: NodeOffer,
        credentials: &Credentials,
        endpoint: Endpoint,
        managers: Managers,
        unsupervised: UnboundedSender<(UserName, RunnerInbox)>,
    ) -> Result<Arc<Self>> {
        let Member::Node(name) = credentials.member()? else {
            refuse!(Invalid, "the key in {} is not a node's", dir.display());
        };
        let code = options.code_cache.clone().unwrap_or_else(|| dir.join("code"));
        let layout = Layout { dir: dir.into(), code };
        let machine = options::machine(dir)?;
        let cores = machine.millicores / 1000;
        let cache_size = options.cache_size.unwrap_or(DEFAULT_CACHE.min(machine.disk / 5));
        let cache = Arc::new(Cache::open(&layout.cache_folders(), cache_size));
        let uplink = Arc::new(Uplink::default());
        let state = DaemonState {
            containers: Containers::new(name.clone()),
            runners: Runners::new(cores, unsupervised),
            sessions: HashMap::new(),
            askers: HashMap::new(),
            authorized: HashMap::new(),
            kept: KeptOutputs::open(&layout),
        };
        Ok(Arc::new(Self {
            disk: DiskBudget::new(name.clone(), dir, options.min_free_disk),
            downloads: Downloads::default(),
            feeds: Semaphore::new(MAX_FEEDS),
            health: Health::new(cache.clone(), uplink.clone()),
            name,
            key: credentials.key_hash()?,
            options,
            offer,
            cache,
            uplink,
            services: OnceLock::new(),
            layout,
            compilers: Semaphore::new(cores.max(2) as usize),
            peers: ConnectionPool::new(endpoint.clone()),
            endpoint,
            managers,
            state: Mutex::new(state),
            new_terms: Notify::new(),
            ending: CancellationToken::new(),
            stopping: CancellationToken::new(),
            started: Instant::now(),
        }))
    }

    /// Runs `task` until it ends or the daemon stops.
    pub fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        tokio::spawn(self.stopping.clone().run_until_cancelled_owned(task));
    }

    /// A clock that never jumps. Only differences of it are used.
    fn now(&self) -> Time {
        Time(0) + self.started.elapsed()
    }

    pub fn heartbeat_interval(&self) -> Duration {
        self.state.lock().containers.terms().map_or(DEFAULT_HEARTBEAT, |terms| terms.heartbeat)
    }

    /// Changes the state, and does what the containers' state machine asks as a result.
    pub fn step<T>(&self, change: impl FnOnce(&mut DaemonState, Time) -> T) -> T {
        let mut state = self.state.lock();
        let result = change(&mut state, self.now());
        for effect in std::mem::take(&mut state.containers.effects) {
            if let Some(services) = self.services.get() {
                services.lock().observe(&effect, &state.containers);
            }
            match effect {
                Effect::Manager(message) => self.uplink.send(message),
                Effect::Runner(user, message) => {
                    state.runners.ensure(&user);
                    state.runners.send(&user, message);
                }
                Effect::EndAttempt(ended) => {
                    state.sessions.retain(|open, _| open.app != ended.app || *open > ended);
                }
                Effect::EndApp(app) => {
                    state.authorized.remove(&app);
                    state.kept.remove_app(app, &self.layout);
                    self.cache.remove_app(app);
                }
            }
        }
        result
    }

    /// Runs a check that involves a token. A token can arrive before the manager's message with the
    /// key or the registration that it rests on, so the check is repeated when such a message comes.
    pub async fn check_token<T>(
        &self,
        check: impl Fn(&mut Containers, Time) -> Result<T>,
    ) -> Result<T> {
        loop {
            let new_terms = self.new_terms.notified();
            match self.step(|state, now| check(&mut state.containers, now)) {
                Err(early) if early.is_transient() => {
                    tokio::time::timeout(EARLY_TOKEN_TIMEOUT, new_terms)
                        .await
                        .map_err(|_| early)?;
                }
                verdict => return verdict,
            }
        }
    }
}
