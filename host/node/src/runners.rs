//! The daemon's handle on each user's runner: its inbox, and its share of the machine's cores.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use creel_model::UserName;
use creel_model::wire::runner::{CpuDemand, ToRunner};
use tokio::sync::mpsc::{self, UnboundedReceiver, UnboundedSender};

use crate::cpu;

/// The messages for one user's runner, which that user's supervisor passes on.
pub type RunnerInbox = UnboundedReceiver<ToRunner>;

pub struct Runners {
    handles: HashMap<UserName, RunnerHandle>,
    /// Each inbox that [`Self::ensure`] makes goes here, to have a supervisor started for it.
    unsupervised: UnboundedSender<(UserName, RunnerInbox)>,
    cores: u64,
}

struct RunnerHandle {
    inbox: UnboundedSender<ToRunner>,
    demand: CpuDemand,
    /// The millicores that the runner was last told to keep within.
    cpu_limit: Option<u64>,
    /// When it last had a container running, or results that had not been delivered.
    last_busy: Instant,
}

impl Runners {
    pub fn new(cores: u64, unsupervised: UnboundedSender<(UserName, RunnerInbox)>) -> Self {
        Self { handles: HashMap::new(), unsupervised, cores }
    }

    /// Makes the user's inbox, for a caller who will supervise that runner.
    pub fn insert(&mut self, user: UserName) -> RunnerInbox {
        let (inbox, receiver) = mpsc::unbounded_channel();
        let handle = RunnerHandle {
            inbox,
            demand: CpuDemand::default(),
            cpu_limit: None,
            last_busy: Instant::now(),
        };
        self.handles.insert(user, handle);
        receiver
    }

    pub fn has(&self, user: &UserName) -> bool {
        self.handles.contains_key(user)
    }

    /// Makes sure that `user` has an inbox and a supervisor.
    pub fn ensure(&mut self, user: &UserName) {
        if !self.has(user) {
            let inbox = self.insert(user.clone());
            self.unsupervised.send((user.clone(), inbox)).ok();
        }
    }

    /// Does nothing if the user has never had a runner here.
    pub fn send(&self, user: &UserName, message: ToRunner) {
        if let Some(runner) = self.handles.get(user) {
            runner.inbox.send(message).ok();
        }
    }

    pub fn note_busy(&mut self, user: &UserName) {
        if let Some(runner) = self.handles.get_mut(user) {
            runner.last_busy = Instant::now();
        }
    }

    pub fn idle_for(&self, user: &UserName) -> Duration {
        self.handles.get(user).map(|runner| runner.last_busy.elapsed()).unwrap_or_default()
    }

    /// Records what one runner wants, and divides the machine's cores again among all of them.
    pub fn set_demand(&mut self, user: &UserName, demand: CpuDemand) {
        if let Some(runner) = self.handles.get_mut(user) {
            runner.demand = demand;
        }
        let demands = Vec::from_iter(self.handles.values().map(|runner| runner.demand));
        for (runner, limit) in self.handles.values_mut().zip(cpu::limits(self.cores, &demands)) {
            if std::mem::replace(&mut runner.cpu_limit, limit) != limit {
                runner.inbox.send(ToRunner::CpuLimit(limit)).ok();
            }
        }
    }

    /// Completes when every supervisor has returned, which they do once the node is ending.
    pub fn all_ended(&self) -> impl Future<Output = ()> + use<> {
        let inboxes = Vec::from_iter(self.handles.values().map(|runner| runner.inbox.clone()));
        async move {
            for inbox in inboxes {
                inbox.closed().await;
            }
        }
    }
}
