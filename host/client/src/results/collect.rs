//! Reads an application's results as they come, and hands each to where it belongs.

use std::collections::BTreeMap;

use creel_clashes::Writer;
use creel_model::journal::{Entry, TaskResult};
use creel_model::wire::user::{LogOf, Watch};
use creel_model::{AppId, AppState, AppStatus, Failure, Job, JobKind, Outcome, Result, Step};
use creel_model::{Cause, TaskName, TaskPath};
use futures::TryStreamExt;

use super::courier::{Courier, Existing, Parcel};
use super::printer::{Printer, Printout};
use super::{Channel, Destination, News, Observer, catalog::Catalog, live::Live, parts::Parts};
use super::{feed::no_last_status, tasks::only_task};
use crate::placeholder::{Pattern, Syntax, Values};
use crate::{Client, columns::Colsep};

/// How many failed tasks a [`Summary`] names.
const FAILURES: usize = 100;

/// When one of a program's streams is passed to the [`Observer`].
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Show {
    #[default]
    Never,
    /// Whole, from the attempt that counted.
    Once,
    /// As it is written, from every attempt. The tasks of an array are still shown once.
    Live,
}

/// What to do with an application's results. The default is nothing but to sum them up.
#[derive(Default)]
pub struct Wants {
    /// Go on until it ends.
    pub follow: bool,
    pub stdout: Show,
    pub stderr: Show,
    /// Where to write its outputs, and the streams that the job sends to files.
    pub files: Option<Destination>,
}

impl Wants {
    /// Then the journal need be read only to explain a failure.
    fn are_only_for_the_verdict(&self) -> bool {
        [self.stdout, self.stderr] == [Show::Never; 2] && self.files.is_none()
    }
}

pub struct Summary {
    pub status: AppStatus,
    /// How the last attempt's first container failed, if it did.
    pub failure: Option<Failure>,
    /// The first of the failed tasks, in order.
    pub failed: Vec<FailedTask>,
    /// Why results that exist were not written.
    pub problems: Vec<creel_model::Refusal>,
    /// The first of the files that were to be a task's standard output, and stay as they were
    /// because it failed.
    pub kept: Vec<String>,
}

pub struct FailedTask {
    /// Empty outside a workflow.
    pub step: String,
    pub name: TaskName,
    pub failure: Failure,
}

impl Client {
    pub async fn collect(
        &self,
        app: AppId,
        job: &Job,
        wants: Wants,
        observer: &mut dyn Observer,
    ) -> Result<Summary> {
        let follow = wants.follow;
        if wants.are_only_for_the_verdict()
            && let status = self.last_status(app, follow, observer).await?
            && (status.state, status.tasks.failed) == (AppState::Succeeded, 0)
        {
            let (failed, problems, kept) = (Vec::new(), Vec::new(), Vec::new());
            return Ok(Summary { status, failure: None, failed, problems, kept });
        }
        let mut collector = Collector::new(Catalog::new(self, app, job), wants, observer).await?;
        let mut feed = self.watch(Watch { app, journal: Some(0), follow });
        loop {
            let news = tokio::select! {
                news = feed.try_next() => news?,
                Some(chunk) = collector.live.next() => {
                    collector.live.show(chunk, collector.observer)?;
                    continue;
                }
            };
            match news.ok_or_else(no_last_status)? {
                News::Entries(entries) => collector.entries(entries).await?,
                News::Status(status) if follow && !status.is_settled() => collector.status(&status),
                News::Status(status) => return collector.finish(*status).await,
            }
        }
    }

    async fn last_status(
        &self,
        app: AppId,
        follow: bool,
        observer: &mut dyn Observer,
    ) -> Result<AppStatus> {
        let mut feed = self.watch(Watch { app, journal: None, follow });
        while let Some(News::Status(status)) = feed.try_next().await? {
            if !follow || status.is_settled() {
                return Ok(*status);
            }
            observer.status(&status);
        }
        Err(no_last_status())
    }
}

/// Where one of a step's streams goes.
enum Route {
    Nowhere,
    Observer(Show),
    File(Pattern),
}

struct Routes {
    channels: [Route; 2],
    colsep: Option<Colsep>,
}

impl Routes {
    /// `array` says whether the paths hold placeholders.
    fn new(step: &Step, wants: &Wants, array: bool) -> Result<Self> {
        let colsep = step.delivery.colsep.as_deref().filter(|_| array);
        let syntax = match colsep {
            Some(_) => Syntax::Columns,
            None if array => Syntax::Items,
            None => Syntax::Plain,
        };
        let route = |path: &Option<String>, show| match path {
            Some(path) if wants.files.is_some() => Route::File(Pattern::new(path, syntax)),
            _ if show == Show::Never => Route::Nowhere,
            _ => Route::Observer(show),
        };
        let (stdout, stderr) = (&step.delivery.stdout, &step.delivery.stderr);
        let channels = [route(stdout, wants.stdout), route(stderr, wants.stderr)];
        Ok(Self { channels, colsep: colsep.map(Colsep::new).transpose()? })
    }

    fn shown(&self, when: Show) -> [bool; 2] {
        self.channels
            .each_ref()
            .map(|route| matches!(route, Route::Observer(show) if *show == when))
    }
}

struct Collector<'a> {
    catalog: Catalog<'a>,
    observer: &'a mut dyn Observer,
    follow: bool,
    /// By step.
    routes: Vec<Routes>,
    courier: Option<Courier<'a>>,
    parts: Parts,
    printer: Printer<'a>,
    live: Live<'a>,
    last_attempt: Option<(u32, Outcome)>,
    failed: BTreeMap<u64, FailedTask>,
}

impl<'a> Collector<'a> {
    async fn new(
        catalog: Catalog<'a>,
        wants: Wants,
        observer: &'a mut dyn Observer,
    ) -> Result<Self> {
        let Catalog { client, app, job, .. } = catalog;
        let built_in = job.kind.is_built_in();
        let routes =
            job.steps.iter().map(|step| Routes::new(step, &wants, job.kind == JobKind::Tasks));
        let routes = routes.collect::<Result<Vec<_>>>()?;
        let live = if built_in { [false; 2] } else { routes[0].shown(Show::Live) };
        let courier = match wants.files {
            Some(files) => Some(Courier::new(client, app, job, files).await?),
            None => None,
        };
        Ok(Self {
            catalog,
            observer,
            follow: wants.follow,
            routes,
            courier,
            parts: Parts::default(),
            printer: Printer::new(client, app),
            live: Live::new(client, app, live),
            last_attempt: None,
            failed: BTreeMap::new(),
        })
    }

    fn status(&mut self, status: &AppStatus) {
        if status.node.is_some() {
            self.live.start(LogOf::Attempt(status.attempts), self.follow);
        }
        self.observer.status(status);
    }

    async fn entries(&mut self, entries: Vec<Entry>) -> Result<()> {
        for entry in entries {
            match entry {
                Entry::Task(result) => self.task(result).await?,
                Entry::Attempt { number, outcome, .. } => {
                    self.live.finish(LogOf::Attempt(number), &outcome, self.observer).await?;
                    self.last_attempt = Some((number, outcome));
                }
                Entry::Note(_) => {}
            }
        }
        self.observer.flush()
    }

    async fn task(&mut self, TaskResult { name, mut outcome, .. }: TaskResult) -> Result<()> {
        let Some((step, position)) = self.catalog.locate(name.id) else { return Ok(()) };
        let job = self.catalog.job;
        let built_in = job.kind.is_built_in();
        if let Some(courier) = &mut self.courier
            && outcome.failure.is_none()
            && !outcome.outputs.is_empty()
        {
            let declared = &self.catalog.outputs(step, name.id).await?;
            let (outputs, under) = (&outcome.outputs, &TaskPath::default());
            let writer = built_in.then_some(Writer { step, index: name.index });
            courier.deliver(Parcel { outputs, declared, under, writer }).await?;
        }
        if job.kind == JobKind::MapReduce {
            self.parts.take(job, (step, position), &mut outcome);
            self.print(step, &name, &mut outcome).await?;
        } else if built_in {
            // The paths are made from the job's own item, since a node could report any.
            if self.routes[step].channels.iter().any(|route| matches!(route, Route::File(_)))
                && let Some(task) = self.catalog.task(name.id).await?
            {
                let name = task.name.clone();
                self.streams_to_files(step, &name, position, &outcome).await?;
            }
            self.print(step, &name, &mut outcome).await?;
        }
        if let Some(failure) = outcome.failure {
            let step = job.steps[step].name.clone();
            self.failed.insert(name.id, FailedTask { step, name, failure });
            if self.failed.len() > FAILURES {
                self.failed.pop_last();
            }
        }
        Ok(())
    }

    async fn print(&mut self, step: usize, name: &TaskName, outcome: &mut Outcome) -> Result<()> {
        let Step { name: step_name, delivery, .. } = &self.catalog.job.steps[step];
        let [stdout, stderr] = &self.routes[step].channels;
        let take = |route: &Route, content: &mut creel_model::Content| {
            let shown = matches!(route, Route::Observer(_)) && content.size() > 0;
            shown.then(|| std::mem::take(content))
        };
        let streams = [take(stdout, &mut outcome.stdout), take(stderr, &mut outcome.stderr)];
        let label = if name.item.is_empty() { step_name } else { &name.item };
        let printout = Printout { tag: delivery.tag.then(|| label.clone()), streams };
        self.printer.add(name.id, printout, self.observer).await
    }

    /// Standard error is a log, and always the latest. Standard output is a result, so a failed
    /// task's replaces nothing.
    async fn streams_to_files(
        &mut self,
        step: usize,
        TaskName { index, item, .. }: &TaskName,
        position: u64,
        outcome: &Outcome,
    ) -> Result<()> {
        let Routes { channels, colsep } = &mut self.routes[step];
        let columns = &colsep.as_mut().map_or(Vec::new(), |colsep| colsep.split(item));
        for (route, channel) in channels.iter().zip(Channel::BOTH) {
            if let (Route::File(path), Some(courier)) = (route, &mut self.courier) {
                let path = path.fill(Values { item, position, columns })?;
                let is_no_result = channel == Channel::Stdout && outcome.failure.is_some();
                let existing = if is_no_result { Existing::Keep } else { Existing::Replace };
                let writer = Some(Writer { step, index: *index });
                courier.stream(&path, channel.of(outcome), writer, existing).await;
            }
        }
        Ok(())
    }

    /// Hands over what the user's own program or master left.
    async fn first_container(&mut self, number: u32, outcome: &Outcome, good: bool) -> Result<()> {
        let Catalog { client, app, job, .. } = self.catalog;
        if let Some(courier) = self.courier.as_mut().filter(|_| good) {
            let declared = &job.steps[0].template.invocation.outputs;
            let (outputs, under) = (&outcome.outputs, &TaskPath::default());
            let writer = Some(Writer { step: 0, index: only_task().index });
            courier.deliver(Parcel { outputs, declared, under, writer }).await?;
        }
        // A master may exit cleanly after it has finished its application with a failure.
        let failure = Outcome::failed(Cause::Exit, "").failure.filter(|_| !good);
        self.streams_to_files(0, &only_task(), 1, &Outcome { failure, ..outcome.clone() }).await?;
        let mut once = Live::new(client, app, self.routes[0].shown(Show::Once));
        once.finish(LogOf::Attempt(number), outcome, self.observer).await
    }

    async fn finish(mut self, status: AppStatus) -> Result<Summary> {
        self.printer.finish(self.observer).await?;
        if status.node.is_some() {
            self.live.snapshot(LogOf::Attempt(status.attempts), self.observer).await?;
        }
        let last = self.last_attempt.take().filter(|_| status.state.has_ended());
        if let Some((number, outcome)) = &last
            && !self.catalog.job.kind.is_built_in()
        {
            self.first_container(*number, outcome, status.state == AppState::Succeeded).await?;
        }
        if let Some(courier) = self.courier.as_mut().filter(|_| status.state == AppState::Succeeded)
        {
            self.parts.deliver(self.catalog.job, courier).await;
        }
        self.observer.flush()?;
        let (problems, kept) = self.courier.map(|it| (it.problems, it.kept)).unwrap_or_default();
        Ok(Summary {
            status,
            failure: last.and_then(|(_, outcome)| outcome.failure),
            failed: self.failed.into_values().collect(),
            problems,
            kept,
        })
    }
}
