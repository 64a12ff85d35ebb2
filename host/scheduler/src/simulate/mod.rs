//! Runs the real scheduler on a described workload, in simulated time.
//!
//! An array acts as the built-in master does: it runs task after task in each container, and
//! gives one back at a task boundary after a notice. Masters themselves take no room or time.

mod report;
mod workload;

use std::{collections::BTreeSet, time::Duration};

use creel_model::config::Config;
use creel_model::{AppId, ClusterId, ContainerId, Need, QueueName, Refusal, Result, Time, User};
use rustc_hash::FxHashMap;

use self::report::ReportCounters;
pub use self::report::{ReportRow, SimulationReport};
use self::workload::{AppGroup, Workload};
use crate::{AppSpec, ContainerKind, Decision, Priority, Scheduler};

/// `workload` is the text of a workload file.
pub fn simulate(config: &Config, workload: &str) -> Result<SimulationReport> {
    let workload = Workload::parse(workload)?;
    let mut simulation = Simulation::new(config, &workload)?;
    simulation.run();
    Ok(simulation.report())
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum SimulatedEvent {
    TaskEnds(ContainerId),
    Submit(usize),
}

struct SimulatedApp<'a> {
    /// The position of the application's `[[apps]]` table in the file, from 1.
    table: usize,
    apps: &'a AppGroup,
    submitted: Time,
    /// The application's queue, for as long as it is in the scheduler.
    queue: Option<QueueName>,
    started: bool,
    unstarted: u64,
    running: u64,
}

struct SimulatedTask {
    job: usize,
    noticed: bool,
    /// When the task ends if it is not paused.
    ends: Time,
    /// While the task is paused, how long it has still to run.
    left: Option<Duration>,
}

struct Simulation<'a> {
    scheduler: Scheduler,
    now: Time,
    last_end: Time,
    events: BTreeSet<(Time, SimulatedEvent)>,
    jobs: Vec<SimulatedApp<'a>>,
    running: FxHashMap<ContainerId, SimulatedTask>,
    counters: ReportCounters,
    problems: Vec<String>,
}

fn app_id(job: usize) -> AppId {
    AppId { cluster: ClusterId(0), number: job as u64 }
}

impl<'a> Simulation<'a> {
    fn new(config: &Config, workload: &'a Workload) -> Result<Self> {
        let mut scheduler = Scheduler::new(config, 1);
        let mut counters = ReportCounters::default();
        let nodes = workload.nodes.iter().flat_map(|nodes| (0..nodes.count).map(move |_| nodes));
        for (number, nodes) in (1_u64..).zip(nodes) {
            let offer = nodes.offer()?;
            counters.total += offer.capacity;
            scheduler.set_node(&format!("n{number}").parse()?, &offer);
        }
        let mut jobs = Vec::new();
        for (table, apps) in (1..).zip(&workload.apps) {
            jobs.extend((0..apps.count).map(|turn| SimulatedApp {
                table,
                apps,
                submitted: Time(0) + apps.at.0 + apps.every.0.saturating_mul(turn as u32),
                queue: None,
                started: false,
                unstarted: apps.tasks,
                running: 0,
            }));
        }
        jobs.sort_by_key(|job| job.submitted);
        let events =
            jobs.iter().enumerate().map(|(key, job)| (job.submitted, SimulatedEvent::Submit(key)));
        Ok(Self {
            scheduler,
            now: Time(0),
            last_end: Time(0),
            events: events.collect(),
            jobs,
            running: FxHashMap::default(),
            counters,
            problems: Vec::new(),
        })
    }

    fn run(&mut self) {
        let next_event =
            |events: &BTreeSet<(Time, SimulatedEvent)>| events.first().map(|&(time, _)| time);
        while let Some(now) =
            next_event(&self.events).into_iter().chain(self.scheduler.next_wake()).min()
        {
            self.now = self.now.max(now);
            while next_event(&self.events).is_some_and(|time| time <= self.now) {
                match self.events.pop_first() {
                    Some((_, SimulatedEvent::Submit(job))) => self.submit(job),
                    Some((_, SimulatedEvent::TaskEnds(container))) => self.end_task(container),
                    None => {}
                }
            }
            if self.now == Time::NEVER {
                return;
            }
            self.scheduler.schedule(self.now).into_iter().for_each(|decision| self.apply(decision));
        }
    }

    fn submit(&mut self, key: usize) {
        match self.admit(self.jobs[key].apps) {
            Ok(spec) => {
                self.jobs[key].queue = Some(spec.queue.clone());
                self.scheduler.add_app(app_id(key), spec);
                self.record(key, |row| row.applications += 1);
                self.record(key, |row| row.active += 1);
                self.update_request(key);
            }
            Err(refusal) => self.report_problem(key, "was refused", &refusal),
        }
    }

    fn admit(&self, apps: &AppGroup) -> Result<AppSpec> {
        let name = apps.user.clone().map_or_else(|| "user".parse(), Ok)?;
        // Where the file names no user, it is not asking about access.
        let user = User { name, groups: apps.groups.clone(), administrator: apps.user.is_none() };
        let queue = self.scheduler.admit(&user, apps.queue.as_ref())?.queue;
        self.scheduler.check_fit(&queue, apps.resource(), ContainerKind::Task, &apps.require)?;
        let by_administrator = self.scheduler.administers(&user, &queue);
        Ok(AppSpec {
            user: user.name,
            queue,
            priority: Priority { level: apps.priority, by_administrator },
            require: apps.require.clone(),
        })
    }

    /// Asks for a container for each task that has not started, or ends the job.
    fn update_request(&mut self, key: usize) {
        let job = &self.jobs[key];
        let need = Need { resource: job.apps.resource(), ..Need::default() };
        let kind = if job.apps.tasks == 1 { ContainerKind::Program } else { ContainerKind::Task };
        let over = job.unstarted + job.running == 0;
        if let Err(refusal) = self.scheduler.ask(app_id(key), 0, &need, job.unstarted, kind) {
            self.refuse(key, &refusal);
        } else if over {
            self.finish(key);
        }
    }

    fn refuse(&mut self, key: usize, refusal: &Refusal) {
        self.report_problem(key, "was refused", refusal);
        self.finish(key);
    }

    fn finish(&mut self, key: usize) {
        self.record(key, |row| row.active -= 1);
        self.scheduler.remove_app(app_id(key));
        self.jobs[key].queue = None;
    }

    fn apply(&mut self, decision: Decision) {
        match decision {
            Decision::Grant { lease, .. } => {
                let key = lease.app.number as usize;
                let now = self.now;
                self.running.insert(
                    lease.container,
                    SimulatedTask { job: key, noticed: false, ends: now, left: None },
                );
                self.jobs[key].running += 1;
                self.record(key, |row| row.used += lease.resource);
                if !std::mem::replace(&mut self.jobs[key].started, true) {
                    let wait = (now - self.jobs[key].submitted).as_secs_f64();
                    self.record(key, |row| row.waits.push(wait));
                }
                self.start_task(key, lease.container);
            }
            Decision::Notice { container, .. } => {
                self.running.entry(container).and_modify(|running| running.noticed = true);
            }
            Decision::Kill { app, container } => {
                let key = app.number as usize;
                self.jobs[key].unstarted += 1;
                self.record(key, |row| row.preempted += 1);
                self.release(key, container);
                // The container's task is gone, so this only brings on the next round.
                self.events.insert((self.now, SimulatedEvent::TaskEnds(container)));
            }
            Decision::Pause { container, paused, .. } => self.set_paused(container, paused),
            Decision::Refuse { app, refusal, .. } => self.refuse(app.number as usize, &refusal),
        }
    }

    fn start_task(&mut self, key: usize, container: ContainerId) {
        self.jobs[key].unstarted -= 1;
        self.run_for(container, self.jobs[key].apps.duration.0);
    }

    fn run_for(&mut self, container: ContainerId, span: Duration) {
        self.running.entry(container).and_modify(|running| running.ends = self.now + span);
        self.events.insert((self.now + span, SimulatedEvent::TaskEnds(container)));
    }

    fn set_paused(&mut self, container: ContainerId, paused: bool) {
        let running = self.running.get_mut(&container).expect("only a granted container pauses");
        let SimulatedTask { job: key, ends, .. } = *running;
        let resource = self.jobs[key].apps.resource();
        if let Some(left) = std::mem::replace(&mut running.left, paused.then(|| ends - self.now)) {
            self.run_for(container, left);
            self.record(key, |row| row.used += resource);
        } else {
            self.events.remove(&(ends, SimulatedEvent::TaskEnds(container)));
            self.record(key, |row| {
                row.used -= resource;
                row.pauses += 1;
            });
        }
    }

    fn end_task(&mut self, container: ContainerId) {
        let Some(&SimulatedTask { job: key, noticed, .. }) = self.running.get(&container) else {
            return;
        };
        self.last_end = self.now;
        self.record(key, |row| row.tasks += 1);
        if noticed || self.jobs[key].unstarted == 0 {
            return self.release(key, container);
        }
        self.start_task(key, container);
        self.update_request(key);
    }

    fn release(&mut self, key: usize, container: ContainerId) {
        let was_paused = self.running.remove(&container).is_some_and(|it| it.left.is_some());
        self.scheduler.release(container);
        self.jobs[key].running -= 1;
        let resource = self.jobs[key].apps.resource();
        if !was_paused {
            self.record(key, |row| row.used -= resource);
        }
        self.update_request(key);
    }

    fn record(&mut self, key: usize, change: impl Fn(&mut report::RowCounters)) {
        if let Some(queue) = &self.jobs[key].queue {
            self.counters.record(queue, self.jobs[key].apps.user.as_ref(), self.now, change);
        }
    }

    /// Applications from one table that follow one another with one problem report it once.
    fn report_problem(&mut self, key: usize, fate: &str, cause: &impl std::fmt::Display) {
        let problem =
            format!("an application of [[apps]] {} {fate}: {cause}", self.jobs[key].table);
        if self.problems.last() != Some(&problem) {
            self.problems.push(problem);
        }
    }

    fn report(mut self) -> SimulationReport {
        for key in 0..self.jobs.len() {
            if let Some(reason) = self.scheduler.why(app_id(key)).first() {
                self.report_problem(key, "never finished", reason);
            }
        }
        let seconds = (self.last_end - Time(0)).as_secs_f64();
        let (queues, users) = self.counters.into_reports();
        SimulationReport { seconds, queues, users, problems: self.problems }
    }
}
