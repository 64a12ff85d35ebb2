//! All that a runner holds, and what each message does to it. It outlives every connection to the
//! daemon, and does no I/O of its own.

use std::{sync::Arc, time::Duration};

use creel_model::wire::lease::{Command, Packet, Report};
use creel_model::wire::runner::{Attach, FromRunner, Question, ToRunner};
use creel_model::wire::{node::Launch, user::LogOf, user::ReadLog};
use creel_model::{AppId, AttemptId, Completion, Container, ContainerId, End, Permit, Refusal};
use creel_model::{NodeTasks, RunningTask, TaskName};
use creel_sandbox::stdio::TaskLogs;
use creel_session::weight;
use rustc_hash::FxHashMap;
use tokio::sync::mpsc::UnboundedSender;

use super::answers;
use super::reports::{AttemptReports, batches};
use crate::app::{AppCache, PreparedTemplate, RunnerResources};
use crate::container::{Mailbox, QueuedTask, TaskExecutor, run_first_program, run_queued_tasks};
use crate::cpu::{CpuExecutor, CpuJob};
use crate::daemon::{AppClient, DaemonClient};
use crate::{bounds, master::SessionHandle, programs::ProgramCache};

/// The end of the message of an `EMFILE` error.
const OUT_OF_FILES: &str = "(os error 24)";

/// What a container tells the control loop.
pub enum ContainerEvent {
    Outcomes(ContainerId),
    Ended(Completion),
}

pub struct RunnerState {
    daemon: DaemonClient,
    cpu: Arc<CpuExecutor>,
    programs: Arc<ProgramCache>,
    resources: Arc<RunnerResources>,
    events: UnboundedSender<ContainerEvent>,
    /// The connection to the daemon, or `None` while it is away. What is not sent then is restated
    /// when it is back.
    link: Option<UnboundedSender<FromRunner>>,
    running: FxHashMap<ContainerId, RunningContainer>,
    /// The containers that have ended, until the manager has recorded that.
    completed: FxHashMap<ContainerId, (Container, Completion)>,
    attempts: FxHashMap<AttemptId, AttemptReports>,
    apps: FxHashMap<AppId, Arc<AppCache>>,
}

struct RunningContainer {
    container: Container,
    mailbox: Arc<Mailbox>,
    job: Arc<CpuJob>,
    is_first: bool,
    /// The template for the tasks that are queued next, and its weight, which is added to the first
    /// of them.
    template: Option<(Arc<PreparedTemplate>, usize)>,
}

impl RunnerState {
    pub fn new(
        daemon: DaemonClient,
        cpu: Arc<CpuExecutor>,
        programs: ProgramCache,
        resources: RunnerResources,
        events: UnboundedSender<ContainerEvent>,
    ) -> Self {
        Self {
            daemon,
            cpu,
            programs: Arc::new(programs),
            resources: Arc::new(resources),
            events,
            link: None,
            running: FxHashMap::default(),
            completed: FxHashMap::default(),
            attempts: FxHashMap::default(),
            apps: FxHashMap::default(),
        }
    }

    /// Restates all that the runner holds. Returns the call that opens a connection, and sends what
    /// follows that call on `link`.
    pub fn attach(&mut self, link: UnboundedSender<FromRunner>) -> Attach {
        self.link = Some(link);
        for (_, completion) in self.completed.values() {
            self.send(FromRunner::Completed(completion.clone()));
        }
        self.attempts.keys().for_each(|attempt| self.repeat(*attempt));
        Attach {
            protocol: creel_model::wire::PROTOCOL.into(),
            containers: self.running.values().map(|running| running.container.clone()).collect(),
            completed: self.completed.values().map(|(container, _)| container.clone()).collect(),
            apps: self.apps.keys().copied().collect(),
        }
    }

    pub fn detach(&mut self) {
        self.link = None;
        self.cpu.limit(None);
    }

    pub fn send(&self, message: FromRunner) {
        if let Some(link) = &self.link {
            link.send(message).ok();
        }
    }

    pub fn handle_message(&mut self, message: ToRunner) {
        match message {
            ToRunner::Launch(launch) => self.launch(*launch),
            ToRunner::Start(container, permit) => self.start(container, permit),
            ToRunner::Packet(attempt, packet) => self.receive(attempt, packet),
            ToRunner::Repeat(attempt) => self.repeat(attempt),
            ToRunner::Stop(container, end) => self.stop(container, end),
            ToRunner::Pause(container, paused) => {
                if let Some(running) = self.running.get_mut(&container) {
                    running.container.paused = paused;
                    running.mailbox.pause(paused);
                }
            }
            ToRunner::Acknowledge(container) => drop(self.completed.remove(&container)),
            ToRunner::EndAttempt(last) => {
                self.abandon(|attempt| attempt.app == last.app && attempt.number <= last.number);
            }
            ToRunner::EndApp(app) => {
                self.abandon(|attempt| attempt.app == app);
                self.apps.remove(&app);
            }
            ToRunner::Ask(number, Question::Tail(request)) => {
                let logs = self.logs(&request);
                tokio::spawn(answers::tail(self.daemon.clone(), number, request, logs));
            }
            ToRunner::Ask(number, Question::Inspect(app)) => {
                tokio::spawn(answers::inspect(self.daemon.clone(), number, self.tasks(app)));
            }
            ToRunner::CpuLimit(millicores) => self.cpu.limit(millicores),
            ToRunner::Ping => {
                if self.attempts.values().any(|reports| reports.backlog > 0) {
                    self.send(FromRunner::Undelivered);
                }
                self.send(FromRunner::Pong);
            }
            // The control loop ends on this message, and never passes it on.
            ToRunner::Quit => {}
        }
    }

    pub fn handle_event(&mut self, event: ContainerEvent) {
        match event {
            ContainerEvent::Outcomes(id) => self.report_outcomes(id),
            ContainerEvent::Ended(mut completion) => {
                let id = completion.container;
                self.report_outcomes(id);
                let Some(RunningContainer { container, mailbox, .. }) = self.running.remove(&id)
                else {
                    return;
                };
                // Containers wait until there are enough files for an ordinary task. So if the
                // runner runs out, its own tasks are hoarding them and the machine is not at fault.
                let is_the_machines = |fault: &&Refusal| !fault.message.contains(OUT_OF_FILES);
                if let Some(fault) = mailbox.fault.get().filter(is_the_machines) {
                    self.send(FromRunner::Fault(fault.clone()));
                }
                completion.time_needed = mailbox.time_needed.get().copied();
                self.report(container.attempt, id, Report::Ended(completion.end));
                self.send(FromRunner::Completed(completion.clone()));
                self.completed.insert(id, (container, completion));
            }
        }
    }

    /// Runs an attempt's first container, which holds its master or its only program.
    fn launch(&mut self, Launch { container, template, permit, master }: Launch) {
        if self.holds(container.id) {
            return;
        }
        let session = master
            .map(|master| SessionHandle::start(self.daemon.clone(), container.attempt, master));
        let executor = self.executor(container, permit);
        let (prepared, logs) = (
            executor.app.prepare_template(template),
            TaskLogs::new(executor.container.resource.disk),
        );
        prepared.reuse_loaded_code(&executor.app);
        executor.mailbox.begin(TaskName::of_program(), logs.clone());
        self.spawn(executor, true, |executor| run_first_program(executor, prepared, logs, session));
    }

    /// Starts a container that a master was granted. Its tasks arrive through [`Self::receive`].
    fn start(&mut self, container: Container, permit: Permit) {
        if self.holds(container.id) {
            return;
        }
        let reports = self.attempts.entry(container.attempt).or_default();
        if reports.open(container.id) {
            let held_back = reports.held_back;
            let executor = self.executor(container, permit);
            executor.mailbox.hold_back(held_back);
            self.spawn(executor, false, run_queued_tasks);
        }
    }

    fn holds(&self, id: ContainerId) -> bool {
        self.running.contains_key(&id) || self.completed.contains_key(&id)
    }

    fn executor(&mut self, container: Container, permit: Permit) -> TaskExecutor {
        let id = container.attempt.app;
        let Self { daemon, programs, resources, .. } = self;
        let new = || {
            Arc::new(AppCache::new(
                AppClient::new(id, daemon.clone()),
                programs.clone(),
                resources.clone(),
            ))
        };
        let app = self.apps.entry(id).or_insert_with(new).clone();
        let mailbox = Arc::<Mailbox>::default();
        mailbox.pause(container.paused);
        TaskExecutor { container, permit, app, mailbox }
    }

    fn spawn<F>(
        &mut self,
        executor: TaskExecutor,
        is_first: bool,
        work: impl FnOnce(TaskExecutor) -> F,
    ) where
        F: Future<Output = Completion> + Send + 'static,
    {
        let (container, mailbox) = (executor.container.clone(), executor.mailbox.clone());
        let (work, events) = (Box::pin(work(executor)), self.events.clone());
        let future = async move { drop(events.send(ContainerEvent::Ended(work.await))) };
        // Outcomes are announced only when the container leaves its core, so they share a report.
        let (id, news, events) = (container.id, mailbox.clone(), self.events.clone());
        let job = self.cpu.spawn(container.resource.millicores, future, move |can_go_on| {
            if news.take_announcement(can_go_on) {
                events.send(ContainerEvent::Outcomes(id)).ok();
            }
        });
        self.running
            .insert(id, RunningContainer { container, mailbox, job, is_first, template: None });
    }

    fn stop(&self, id: ContainerId, end: End) {
        if let Some(running) = self.running.get(&id) {
            if !running.container.master
                && self.resources.deadline.is_some_and(|deadline| deadline <= creel_os::now())
                && let Some((task, _)) = running.mailbox.running()
            {
                running.mailbox.time_needed.get_or_init(|| Duration::from_micros(task.micros));
            }
            running.mailbox.stop(end);
            running.job.hurry();
        }
    }

    /// Drops attempts' reports, and stops the containers that would make more.
    fn abandon(&mut self, which: impl Fn(AttemptId) -> bool) {
        let abandoned: Vec<_> = self.attempts.extract_if(|attempt, _| which(*attempt)).collect();
        for id in abandoned.iter().flat_map(|(_, reports)| reports.containers()) {
            self.stop(id, End::Killed);
        }
    }

    fn receive(&mut self, attempt: AttemptId, packet: Packet<Command>) {
        let id = packet.container;
        let Some(reports) = self.attempts.get_mut(&attempt) else { return };
        let command = reports.receive(packet);
        if let Some(acknowledgement) = reports.overdue(id) {
            self.send(FromRunner::Packet(attempt, acknowledgement));
        }
        self.apply_backpressure(attempt);
        let (Some(command), Some(running)) = (command, self.running.get_mut(&id)) else { return };
        match command {
            Command::Template(template) => {
                let weight = weight::template(&template);
                running.template = self
                    .apps
                    .get(&attempt.app)
                    .map(|app| (app.prepare_template(*template), weight));
            }
            Command::Run(tasks) => {
                if let Err(fault) = running.queue(tasks) {
                    tracing::warn!("ending {id}, since the master of {attempt} {fault}");
                    self.stop(id, End::Killed);
                }
            }
            Command::TakeBack(count) => {
                let returned = running.mailbox.take_back(count);
                self.report(attempt, id, Report::Returned(returned));
            }
            Command::Close => running.mailbox.close(),
            Command::Stop => self.stop(id, End::Released),
        }
    }

    fn report_outcomes(&mut self, id: ContainerId) {
        let Some(running) = self.running.get(&id) else { return };
        let attempt = running.container.attempt;
        for report in batches(running.mailbox.take_outcomes()) {
            self.report(attempt, id, report);
        }
    }

    fn report(&mut self, attempt: AttemptId, id: ContainerId, report: Report) {
        let reports = self.attempts.get_mut(&attempt);
        if let Some(packet) = reports.and_then(|reports| reports.send(id, report)) {
            self.send(FromRunner::Packet(attempt, packet));
            self.apply_backpressure(attempt);
        }
    }

    /// Holds back the containers of a master that is not reading their reports.
    fn apply_backpressure(&mut self, attempt: AttemptId) {
        let Some(reports) = self.attempts.get_mut(&attempt) else { return };
        let held_back = reports.backlog > bounds::BACKLOG_BYTES;
        if std::mem::replace(&mut reports.held_back, held_back) != held_back {
            let running = reports.containers().filter_map(|id| self.running.get(&id));
            running.for_each(|running| running.mailbox.hold_back(held_back));
        }
        if reports.backlog > bounds::ABANDON_BYTES {
            tracing::warn!("ending the containers of {attempt}, whose master reads no reports");
            self.abandon(|other| other == attempt);
        }
    }

    fn repeat(&self, attempt: AttemptId) {
        for packet in self.attempts.get(&attempt).into_iter().flat_map(AttemptReports::repeat) {
            self.send(FromRunner::Packet(attempt, packet));
        }
    }

    fn containers_of(&self, app: AppId) -> impl Iterator<Item = &RunningContainer> {
        self.running.values().filter(move |each| each.container.attempt.app == app)
    }

    fn logs(&self, request: &ReadLog) -> Option<Arc<TaskLogs>> {
        self.containers_of(request.app).find_map(|each| {
            let RunningContainer { container, mailbox, is_first, .. } = each;
            let (task, logs) = mailbox.running()?;
            let matches = match request.of {
                LogOf::Attempt(number) => *is_first && container.attempt.number == number,
                LogOf::Task(id) => !container.master && task.name.id == id,
                LogOf::Index(index) => !container.master && task.name.index == index,
            };
            matches.then_some(logs)
        })
    }

    fn tasks(&self, app: AppId) -> Vec<RunningTask> {
        let workers = self.containers_of(app).filter(|each| !each.container.master);
        let tasks = workers.filter_map(|each| Some(each.mailbox.running()?.0));
        tasks.take(NodeTasks::MAX_TASKS).collect()
    }
}

impl RunningContainer {
    /// Queues tasks under the current template. An error says what the master did wrong.
    fn queue(&mut self, tasks: Vec<creel_model::Task>) -> Result<(), &'static str> {
        let (prepared, unweighed) =
            self.template.as_mut().ok_or("sent tasks without a template")?;
        let queued = tasks.into_iter().map(|task| {
            let weight = weight::task(&task) + std::mem::take(unweighed);
            QueuedTask { prepared: prepared.clone(), task, weight }
        });
        if self.mailbox.push(queued) > bounds::QUEUE_BYTES {
            self.mailbox.take_back(u64::MAX);
            return Err("queued too many tasks in it");
        }
        Ok(())
    }
}
