//! What the containers of one application share on this node, so that a new one starts warm.

use std::{collections::VecDeque, fs::File, sync::Arc};

use creel_model::wire::runner::Localize;
use creel_model::{AppId, Blob, RefusalKind, Result, Template, Visibility};
use parking_lot::Mutex;
use rustix::process::{Resource, getrlimit};
use tokio::sync::{OnceCell, Semaphore};

use crate::programs::{Loaded, Programs};
use crate::workdir::{Plan, Workdir};
use crate::{Daemon, bounds, health::Episodes};

/// The runner's part of the node's disk and open files.
pub struct Ground {
    /// Working directories that hold nothing of any application's, so that any may take one.
    pub blank: Mutex<Vec<Workdir>>,
    /// What copies of inputs must leave free.
    pub min_free: u64,
    /// One for each container that the limit on open files has room for. The rest wait.
    pub seats: Semaphore,
}

impl Ground {
    pub fn new(min_free: u64) -> Self {
        /// What a container holds open, with an ordinary task.
        const FILES_PER_CONTAINER: u64 = 12;

        let files = getrlimit(Resource::Nofile).current.unwrap_or(u32::MAX.into());
        let seats = Semaphore::new((files / FILES_PER_CONTAINER).max(1) as usize);
        Self { blank: Mutex::default(), min_free, seats }
    }
}

pub struct App {
    pub id: AppId,
    pub daemon: Daemon,
    pub programs: Arc<Programs>,
    pub ground: Arc<Ground>,
    pub episodes: Mutex<Episodes>,
    /// Newest first.
    recipes: Mutex<VecDeque<Arc<Recipe>>>,
    idle: Mutex<Vec<Workdir>>,
}

impl App {
    pub fn new(id: AppId, daemon: Daemon, programs: Arc<Programs>, ground: Arc<Ground>) -> Self {
        Self {
            id,
            daemon,
            programs,
            ground,
            episodes: Mutex::default(),
            recipes: Mutex::default(),
            idle: Mutex::default(),
        }
    }

    pub fn recipe(&self, template: Template) -> Arc<Recipe> {
        let mut recipes = self.recipes.lock();
        if let Some(known) = recipes.iter().find(|known| known.template == template) {
            return known.clone();
        }
        let recipe = Arc::new(Recipe { template, code: Default::default(), plan: OnceCell::new() });
        recipes.push_front(recipe.clone());
        recipes.truncate(bounds::KEPT_TEMPLATES);
        recipe
    }

    /// An idle working directory, best one that is laid out for `plan`, or else a new one.
    pub fn take_workdir(&self, plan: &Arc<Plan>) -> Result<Workdir> {
        let mut idle = self.idle.lock();
        let best = idle.iter().rposition(|workdir| workdir.follows(plan));
        let reused = best.map(|at| idle.swap_remove(at)).or_else(|| idle.pop());
        drop(idle);
        reused.or_else(|| self.ground.blank.lock().pop()).map_or_else(Workdir::create, Ok)
    }

    pub fn keep_workdir(&self, workdir: Workdir) {
        let mut idle = if workdir.is_blank() { self.ground.blank.lock() } else { self.idle.lock() };
        if idle.len() < bounds::KEPT_WORKDIRS {
            idle.push(workdir);
        }
    }

    pub async fn open(&self, blob: Blob, visibility: Visibility) -> Result<File> {
        self.daemon.open_blob(Localize { app: self.id, blob, visibility }).await
    }
}

/// A template, with what has been worked out from it so far.
pub struct Recipe {
    pub template: Template,
    /// For sandboxes outside the pool, and in it. A program that cannot run is asked about once.
    code: [OnceCell<Result<Loaded>>; 2],
    plan: OnceCell<Arc<Plan>>,
}

impl Recipe {
    /// Takes shared code that the runner has loaded already, without asking the daemon. The
    /// manager's own launch is all the authority that its program needs.
    pub fn launched(&self, app: &App) {
        if self.template.program.visibility == Visibility::Application {
            return;
        }
        for (for_pool, cell) in [false, true].into_iter().zip(&self.code) {
            if let Some(loaded) = app.programs.loaded(self.template.program.code, for_pool) {
                cell.set(Ok(loaded)).ok();
            }
        }
    }

    pub async fn code(&self, app: &App, for_pool: bool) -> Result<&Loaded> {
        let load = || async {
            match Box::pin(app.programs.load(app.id, &self.template.program, for_pool)).await {
                Err(refusal) if refusal.kind != RefusalKind::Invalid => Err(refusal),
                lasting => Ok(lasting),
            }
        };
        self.code[usize::from(for_pool)].get_or_try_init(load).await?.as_ref().map_err(Clone::clone)
    }

    pub async fn plan(&self, app: &App) -> Result<&Arc<Plan>> {
        let layers = [&self.template.invocation];
        let make = || async { Box::pin(Plan::whole(app, &layers)).await.map(Arc::new) };
        self.plan.get_or_try_init(make).await
    }
}
