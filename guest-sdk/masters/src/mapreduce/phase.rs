//! Runs some tasks, each in a container of its own near its data. It reruns what is lost, retries
//! what fails, and gives a straggler a twin. It knows nothing of maps, reduces or the journal.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::{rc::Rc, time::Duration};

use creel_sdk::api::*;
use creel_sdk::{Cluster, Error, Nodes, Plan, Result, Tries};

use super::median::Median;

/// The most containers that are asked for and not yet granted.
const ASK_AHEAD: usize = 256;
/// A straggler has run for twice as long as the median task took, and this much more.
const STRAGGLER_MARGIN: Duration = Duration::from_secs(2);
/// The most nodes that a request names.
const PREFERRED: usize = 100;

/// What lasts from one phase to the next.
pub struct Crew {
    pub cluster: Rc<dyn Cluster>,
    /// How many have been started.
    pub twins: u64,
    /// Those from `creel call` that have no answer yet.
    pub calls: Vec<u64>,
    clock: Box<dyn Fn() -> Duration>,
    nodes: Nodes,
}

impl Crew {
    pub fn new(cluster: Rc<dyn Cluster>, clock: impl Fn() -> Duration + 'static) -> Self {
        let (clock, nodes) = (Box::new(clock), Nodes::default());
        Self { cluster, twins: 0, calls: Vec::new(), clock, nodes }
    }
}

pub enum News {
    /// The one result of the task at this position.
    Ended(usize, Box<TaskResult>),
    NodeLost(String),
}

struct Run {
    at: usize,
    node: String,
    started: Duration,
}

/// Tasks are known by their positions in a list that the caller keeps.
pub struct Phase {
    plan: Plan,
    waiting: VecDeque<usize>,
    asked: BTreeMap<Request, usize>,
    running: BTreeMap<Container, Run>,
    tries: BTreeMap<usize, Tries>,
    /// Only these can have two runs, started or asked for.
    twinned: BTreeSet<usize>,
    /// Of the tasks that succeeded.
    median: Median,
    winding_down: bool,
    news: VecDeque<News>,
}

impl Phase {
    pub fn new(plan: Plan, tasks: Vec<usize>) -> Self {
        let (asked, running, tries, twinned, median, news) = Default::default();
        let waiting = tasks.into();
        Self { plan, waiting, asked, running, tries, twinned, median, winding_down: false, news }
    }

    pub fn take_news(&mut self) -> Option<News> {
        self.news.pop_front()
    }

    pub fn is_over(&self) -> bool {
        self.waiting.is_empty() && self.asked.is_empty() && self.running.is_empty()
    }

    pub fn running(&self) -> u64 {
        BTreeSet::from_iter(self.running.values().map(|run| run.at)).len() as u64
    }

    /// Lets what is running end, and starts nothing more.
    pub fn wind_down(&mut self, crew: &Crew) -> Result<()> {
        self.winding_down = true;
        self.waiting.clear();
        std::mem::take(&mut self.asked).into_keys().try_for_each(|it| crew.cluster.cancel(it))
    }

    /// Asks for containers, and waits until something happens. `prepare` has the last word on a
    /// task that is about to start.
    pub fn turn(
        &mut self,
        crew: &mut Crew,
        tasks: &[Task],
        prepare: impl Fn(usize, &mut Task),
    ) -> Result<()> {
        crew.nodes.publish(&*crew.cluster)?;
        while self.has_room()
            && let Some(at) = self.waiting.pop_front()
        {
            let nodes = match &tasks[at].invocation.feed {
                Some(Feed::Split(split)) if !self.tries.contains_key(&at) => split.nodes.clone(),
                _ => Vec::new(),
            };
            self.ask(crew, at, nodes)?;
        }
        let stalled = crew.nodes.patience().filter(|_| self.running.is_empty());
        let timeout = self.twin_stragglers(crew)?.or(stalled);
        let events = crew.cluster.events(timeout.map(|span| span.as_nanos() as u64))?;
        if events.is_empty() && stalled.is_some() {
            crew.nodes.pardon();
        }
        for event in events {
            match event {
                Event::Granted(grant) => self.start(crew, grant, tasks, &prepare)?,
                Event::Outcomes(Outcomes { container, tasks: outcomes }) => {
                    for (_, outcome) in outcomes {
                        self.ran(crew, container, outcome, tasks)?;
                    }
                }
                Event::Ended(ended) => self.ended(crew, ended, tasks)?,
                Event::Refused(Refusal { error, .. }) => {
                    return Err(Error::new(error.kind, error.message));
                }
                Event::Call(call) => crew.calls.push(call.id),
                // A container ends with its one task anyway.
                Event::Started(_) | Event::Notice(_) | Event::Returned(_) => {}
            }
        }
        Ok(())
    }

    fn has_room(&self) -> bool {
        let wanted = (self.asked.len() + self.running.len()) as u64;
        self.asked.len() < ASK_AHEAD
            && self.plan.max_running.is_none_or(|most| wanted < most.max(1))
    }

    fn ask(&mut self, crew: &Crew, at: usize, mut nodes: Vec<String>) -> Result<()> {
        nodes.truncate(PREFERRED);
        let locality =
            (!nodes.is_empty()).then_some(Locality { nodes, racks: Vec::new(), strict: false });
        self.asked.insert(crew.cluster.ask(&Need { locality, ..self.plan.need.clone() }, 1)?, at);
        Ok(())
    }

    /// Once every task has started, asks for twins, best on other nodes. Returns the time until the
    /// next would be due.
    fn twin_stragglers(&mut self, crew: &Crew) -> Result<Option<Duration>> {
        let all_started =
            self.waiting.is_empty() && self.asked.values().all(|at| self.twinned.contains(at));
        let Some(median) = self.median.get().filter(|_| all_started && !self.winding_down) else {
            return Ok(None);
        };
        while self.has_room()
            && let Some(oldest) = self
                .running
                .values()
                .filter(|run| !self.twinned.contains(&run.at))
                .min_by_key(|run| run.started)
        {
            let left =
                (oldest.started + 2 * median + STRAGGLER_MARGIN).saturating_sub((crew.clock)());
            if !left.is_zero() {
                return Ok(Some(left));
            }
            let (at, others) = (oldest.at, crew.nodes.known().filter(|node| *node != oldest.node));
            let others = others.map(String::from).collect();
            self.twinned.insert(at);
            self.ask(crew, at, others)?;
        }
        Ok(None)
    }

    fn start(
        &mut self,
        crew: &mut Crew,
        grant: Grant,
        tasks: &[Task],
        prepare: impl Fn(usize, &mut Task),
    ) -> Result<()> {
        let Grant { request, container, node, .. } = grant;
        let Some(at) = self.asked.remove(&request) else {
            return crew.cluster.release(&[container]);
        };
        crew.cluster.cancel(request)?;
        crew.nodes.meet(&node);
        crew.twins += u64::from(self.is_twin_running(at));
        self.running.insert(container, Run { at, node, started: (crew.clock)() });
        let mut task = tasks[at].clone();
        prepare(at, &mut task);
        let commands =
            [Command::Start(self.plan.template.clone()), Command::Run(vec![task]), Command::Close];
        crew.cluster.send(&commands.map(|command| Order { container, command }))
    }

    /// For a task whose other run has just ended, or is about to start.
    fn is_twin_running(&self, at: usize) -> bool {
        self.twinned.contains(&at) && self.running.values().any(|run| run.at == at)
    }

    fn ran(
        &mut self,
        crew: &mut Crew,
        container: Container,
        outcome: Outcome,
        tasks: &[Task],
    ) -> Result<()> {
        let Some(run) = self.running.remove(&container) else { return Ok(()) };
        let tries = self.tries.entry(run.at).or_default();
        let is_lost = outcome.failure.as_ref().is_some_and(|failure| failure.cause == Cause::Lost);
        if !is_lost && tries.ran(&outcome, self.plan.retries, &run.node, &mut crew.nodes)? {
            self.again(run.at);
            return Ok(());
        }
        if outcome.failure.is_none() {
            self.median.add((crew.clock)().saturating_sub(run.started));
        } else if is_lost && self.is_twin_running(run.at) {
            // Its twin may have fetched everything in time.
            return Ok(());
        }
        self.conclude(crew, run, outcome, tasks)
    }

    fn ended(
        &mut self,
        crew: &mut Crew,
        Ended { container, end }: Ended,
        tasks: &[Task],
    ) -> Result<()> {
        let Some(run) = self.running.remove(&container) else { return Ok(()) };
        if end == End::NodeLost {
            self.news.push_back(News::NodeLost(run.node.clone()));
        }
        match self.tries.entry(run.at).or_default().ended(end, &run.node, &mut crew.nodes) {
            Some(outcome) => return self.conclude(crew, run, outcome, tasks),
            None => self.again(run.at),
        }
        Ok(())
    }

    /// Queues a task again, unless its twin is still at it.
    fn again(&mut self, at: usize) {
        let is_covered = self.is_twin_running(at) || self.asked.values().any(|asked| *asked == at);
        self.twinned.remove(&at);
        if !is_covered && !self.winding_down {
            self.waiting.push_front(at);
        }
    }

    /// Only this run counts, so its twin is called off.
    fn conclude(&mut self, crew: &Crew, run: Run, outcome: Outcome, tasks: &[Task]) -> Result<()> {
        let Run { at, node, .. } = run;
        let mut attempts = self.tries.remove(&at).unwrap_or_default().attempts();
        if self.twinned.remove(&at) {
            for (request, _) in self.asked.extract_if(.., |_, asked| *asked == at) {
                crew.cluster.cancel(request)?;
            }
            for (container, _) in self.running.extract_if(.., |_, twin| twin.at == at) {
                crew.cluster.release(&[container])?;
                attempts += 1;
            }
        }
        let result = TaskResult { name: tasks[at].name.clone(), attempts, node, outcome };
        self.news.push_back(News::Ended(at, result.into()));
        Ok(())
    }
}
