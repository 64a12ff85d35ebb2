//! What the containers of one application share on this node, so that a new one starts warm.

use std::{collections::VecDeque, sync::Arc};

use creel_model::wire::user::ReadSecrets;
use creel_model::{Program, RefusalKind, Result, SecretName, SecretValue, Template, Visibility};
use creel_reuse::TemplateKey;
use creel_rpc::Calls;
use parking_lot::Mutex;
use rustix::process::{Resource, getrlimit};
use tokio::sync::{OnceCell, Semaphore};

use crate::programs::{LoadedProgram, ProgramCache};
use crate::workdir::{Workdir, WorkdirLayout};
use crate::{bounds, daemon::AppClient, daemon::retry_transient, faults::FaultEpisodes};

/// The disk and open files that all of a runner's applications share.
pub struct RunnerResources {
    /// Working directories that hold nothing of any application's, so that any may take one.
    pub blank_workdirs: Mutex<Vec<Workdir>>,
    /// The bytes of disk that copying inputs must leave free.
    pub min_free_disk: u64,
    /// This has a permit for each container that fits within the limit on open files. Other
    /// containers wait.
    pub container_slots: Semaphore,
    /// When the node's time limit ends its tasks.
    pub deadline: Option<creel_model::Time>,
}

impl RunnerResources {
    pub fn new(min_free_disk: u64, deadline: Option<creel_model::Time>) -> Self {
        /// The files that a container holds open while it runs an ordinary task.
        const FILES_PER_CONTAINER: u64 = 12;

        let files = getrlimit(Resource::Nofile).current.unwrap_or(u32::MAX.into());
        let container_slots = Semaphore::new((files / FILES_PER_CONTAINER).max(1) as usize);
        Self { blank_workdirs: Mutex::default(), min_free_disk, container_slots, deadline }
    }
}

/// One application's prepared templates and idle working directories.
pub struct AppCache {
    pub client: AppClient,
    pub programs: Arc<ProgramCache>,
    pub resources: Arc<RunnerResources>,
    pub fault_episodes: Mutex<FaultEpisodes>,
    /// The most recently prepared templates, newest first.
    templates: Mutex<VecDeque<Arc<PreparedTemplate>>>,
    idle: Mutex<Vec<Workdir>>,
    secrets: OnceCell<Vec<(SecretName, SecretValue)>>,
}

impl AppCache {
    pub fn new(
        client: AppClient,
        programs: Arc<ProgramCache>,
        resources: Arc<RunnerResources>,
    ) -> Self {
        Self {
            client,
            programs,
            resources,
            fault_episodes: Mutex::default(),
            templates: Mutex::default(),
            idle: Mutex::default(),
            secrets: OnceCell::new(),
        }
    }

    /// The secrets that the job names, as they were when its first task here started.
    pub async fn secrets(&self) -> Result<&[(SecretName, SecretValue)]> {
        let manager = self.client.daemon.manager();
        let read = || retry_transient(|| manager.call(ReadSecrets(self.client.id)));
        Ok(self.secrets.get_or_try_init(read).await?)
    }

    pub fn prepare_template(&self, template: Template) -> Arc<PreparedTemplate> {
        self.prepare(template, Arc::default())
    }

    /// Prepares a template that differs from `shared` only in its program.
    pub fn prepare_with_program(
        &self,
        shared: &PreparedTemplate,
        program: Program,
    ) -> Arc<PreparedTemplate> {
        self.prepare(Template { program, ..shared.template.clone() }, shared.layout.clone())
    }

    fn prepare(&self, template: Template, layout: Arc<LayoutCell>) -> Arc<PreparedTemplate> {
        let mut templates = self.templates.lock();
        if let Some(known) = templates.iter().find(|known| known.template == template) {
            return known.clone();
        }
        let prepared = Arc::new(PreparedTemplate {
            template,
            code: Default::default(),
            layout,
            key: OnceCell::new(),
        });
        templates.push_front(prepared.clone());
        templates.truncate(bounds::KEPT_TEMPLATES);
        prepared
    }

    /// Takes an idle working directory, preferably one that already has `layout`, or else makes
    /// one.
    pub fn take_workdir(&self, layout: &Arc<WorkdirLayout>) -> Result<Workdir> {
        let mut idle = self.idle.lock();
        let best = idle.iter().rposition(|workdir| workdir.has_base(layout));
        let reused = best.map(|at| idle.swap_remove(at)).or_else(|| idle.pop());
        drop(idle);
        reused
            .or_else(|| self.resources.blank_workdirs.lock().pop())
            .map_or_else(Workdir::create, Ok)
    }

    pub fn keep_workdir(&self, workdir: Workdir) {
        let mut idle = if workdir.is_blank() {
            self.resources.blank_workdirs.lock()
        } else {
            self.idle.lock()
        };
        if idle.len() < bounds::KEPT_WORKDIRS {
            idle.push(workdir);
        }
    }
}

/// A template, with its code, its layout and its key, each of which is worked out on first use.
pub struct PreparedTemplate {
    pub template: Template,
    /// The code for sandboxes outside the pool, and then for those in it. A refusal to run the
    /// program is kept too, so that it is asked about only once.
    code: [OnceCell<Result<LoadedProgram>>; 2],
    layout: Arc<LayoutCell>,
    /// What its tasks' keys share, or `None` if their results cannot be reused.
    pub key: OnceCell<Option<Box<TemplateKey>>>,
}

type LayoutCell = OnceCell<Arc<WorkdirLayout>>;

impl PreparedTemplate {
    /// Takes the program's code from the runner's cache, if it is there, without asking the daemon.
    /// Only call this for a launch by the manager, which is authority enough to run the program.
    pub fn reuse_loaded_code(&self, app: &AppCache) {
        if self.template.program.visibility == Visibility::Application {
            return;
        }
        for (for_pool, cell) in [false, true].into_iter().zip(&self.code) {
            if let Some(loaded) = app.programs.loaded(self.template.program.code, for_pool) {
                cell.set(Ok(loaded)).ok();
            }
        }
    }

    pub async fn code(&self, app: &AppCache, for_pool: bool) -> Result<&LoadedProgram> {
        let load = || async {
            match Box::pin(app.programs.load(app.client.id, &self.template.program, for_pool)).await
            {
                Err(refusal) if refusal.kind != RefusalKind::Invalid => Err(refusal),
                lasting => Ok(lasting),
            }
        };
        self.code[usize::from(for_pool)].get_or_try_init(load).await?.as_ref().map_err(Clone::clone)
    }

    /// The code for sandboxes in the pool, if that has been loaded.
    pub fn code_for_pool(&self) -> Option<&LoadedProgram> {
        self.code[usize::from(true)].get()?.as_ref().ok()
    }

    pub async fn layout(&self, app: &AppCache) -> Result<&Arc<WorkdirLayout>> {
        let layers = [&self.template.invocation];
        let make =
            || async { Box::pin(WorkdirLayout::whole(&app.client, &layers)).await.map(Arc::new) };
        self.layout.get_or_try_init(make).await
    }
}
