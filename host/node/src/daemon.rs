//! What the daemon's tasks share, and the one place where the state machine's effects are done.

use std::{
    collections::{HashMap, HashSet},
    path::Path,
    sync::Arc,
    time::{Duration, Instant},
};

use creel_auth::Member;
use creel_model::units::GIB;
use creel_model::wire::{lease::FromLease, node::FromNode, runner::ToRunner};
use creel_model::{AppId, AttemptId, Hash, NodeName, NodeOffer, Result, Time, UserName};
use creel_model::{Vitals, refuse};
use creel_net::{Credentials, Endpoint, Managers, Pool};
use creel_rpc::Stream;
use parking_lot::Mutex;
use tokio::sync::{Notify, Semaphore, mpsc::UnboundedSender, oneshot};
use tokio_util::sync::CancellationToken;

use crate::containers::{Containers, Effect};
use crate::services::Services;
use crate::{Options, cache::Cache, layout::Layout, options, runners, runners::Runner};

const DEFAULT_CACHE: u64 = 10 * GIB;
/// Until the manager has said.
const DEFAULT_HEARTBEAT: Duration = Duration::from_secs(3);

pub struct Daemon {
    pub name: NodeName,
    /// The hash of the node's key, which the tokens of the masters that it hosts are bound to.
    pub key: Hash,
    pub options: Options,
    pub offer: NodeOffer,
    pub cores: u64,
    pub layout: Layout,
    pub cache: Cache,
    /// The size of the inputs that are being written to the cache.
    pub reserved: Mutex<u64>,
    /// One permit for each compiler that may run at once.
    pub compilers: Semaphore,
    pub endpoint: Endpoint,
    pub managers: Managers,
    pub peers: Pool,
    pub state: Mutex<State>,
    /// Woken when the manager has given new keys or a new registration.
    pub new_terms: Notify,
    /// Set when the node is ending its tasks and leaving the cluster.
    pub ending: CancellationToken,
    pub stopping: CancellationToken,
    started: Instant,
}

pub struct State {
    pub containers: Containers,
    /// `None` while no session with the manager is open.
    pub manager: Option<UnboundedSender<FromNode>>,
    pub runners: HashMap<UserName, Runner>,
    pub sessions: HashMap<AttemptId, (UserName, UnboundedSender<FromLease>)>,
    /// Log readers that wait for a runner to call back.
    pub tails: HashMap<u64, oneshot::Sender<Stream>>,
    /// The blobs that the manager has said each application may read.
    pub authorized: HashMap<AppId, HashSet<Hash>>,
    pub kept: crate::shuffle::Ledger,
    /// `None` if the operator has added none.
    pub services: Option<Services>,
    pub unhealthy: Option<String>,
    /// What a task last ran into on this machine, and until when it counts.
    pub fault: Option<(String, Instant)>,
}

impl State {
    pub fn tell_manager(&self, message: FromNode) {
        if let Some(manager) = &self.manager {
            manager.send(message).ok();
        }
    }

    /// Does nothing if the user has never had a runner here.
    pub fn tell_runner(&self, user: &UserName, message: ToRunner) {
        if let Some(runner) = self.runners.get(user) {
            runner.inbox.send(message).ok();
        }
    }
}

impl Daemon {
    pub fn new(
        dir: &Path,
        options: Options,
        offer: NodeOffer,
        credentials: &Credentials,
        endpoint: Endpoint,
        managers: Managers,
    ) -> Result<Arc<Self>> {
        let Member::Node(name) = credentials.member()? else {
            refuse!(Invalid, "the key in {} is not a node's", dir.display());
        };
        let code = options.code_cache.clone().unwrap_or_else(|| dir.join("code"));
        let layout = Layout { dir: dir.into(), code };
        let machine = options::machine(dir)?;
        let cores = machine.millicores / 1000;
        let cache_size = options.cache_size.unwrap_or(DEFAULT_CACHE.min(machine.disk / 5));
        let state = State {
            containers: Containers::new(name.clone()),
            manager: None,
            runners: HashMap::new(),
            sessions: HashMap::new(),
            tails: HashMap::new(),
            authorized: HashMap::new(),
            kept: crate::shuffle::Ledger::open(&layout),
            services: None,
            unhealthy: None,
            fault: None,
        };
        Ok(Arc::new(Self {
            name,
            key: credentials.key_hash()?,
            options,
            offer,
            cores,
            cache: Cache::open(&layout.cache_folders(), cache_size),
            reserved: Mutex::new(0),
            layout,
            compilers: Semaphore::new(cores.max(2) as usize),
            peers: Pool::new(endpoint.clone()),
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
    pub fn now(&self) -> Time {
        Time(0) + self.started.elapsed()
    }

    pub fn heartbeat(&self) -> Duration {
        self.state.lock().containers.terms().map_or(DEFAULT_HEARTBEAT, |terms| terms.heartbeat)
    }

    pub fn vitals(&self) -> Vitals {
        let unhealthy = self.state.lock().unhealthy.clone();
        Vitals { unhealthy, ..self.cache.vitals() }
    }

    /// Changes the state, and does what the containers' state machine asks as a result.
    pub fn step<T>(self: &Arc<Self>, change: impl FnOnce(&mut State, Time) -> T) -> T {
        let mut state = self.state.lock();
        let result = change(&mut state, self.now());
        for effect in std::mem::take(&mut state.containers.effects) {
            if let State { services: Some(services), containers, .. } = &mut *state {
                services.observe(&effect, containers);
            }
            match effect {
                Effect::Manager(message) => state.tell_manager(message),
                Effect::Runner(user, message) => {
                    runners::ensure(self, &mut state, &user);
                    state.tell_runner(&user, message);
                }
                Effect::EndAttempt(ended) => {
                    state.sessions.retain(|open, _| open.app != ended.app || *open > ended);
                }
                Effect::EndApp(app) => {
                    state.authorized.remove(&app);
                    state.kept.end(app, &self.layout);
                    self.cache.remove_app(app);
                }
            }
        }
        result
    }
}
