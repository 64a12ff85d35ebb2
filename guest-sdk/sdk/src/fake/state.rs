//! The fake's containers and clock.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use super::{Incident, Record, Run};
use crate::{Error, api::*, mib};

type FakeProgram = Box<dyn FnMut(&Run) -> Result<Outcome, End>>;

pub const LARGEST: Resources = Resources { millicores: 8000, memory: mib(8192), disk: mib(65536) };

pub struct FakeState {
    program: FakeProgram,
    pub job: Job,
    /// How many containers each node has room for.
    pub nodes: BTreeMap<String, usize>,
    pub blacklist: Vec<String>,
    pub incidents: VecDeque<(Duration, Incident)>,
    pub attempt: u32,
    pub requests: Vec<FakeRequest>,
    pub containers: BTreeMap<Container, FakeContainer>,
    pub events: Vec<Event>,
    pub journal: Vec<Vec<Entry>>,
    pub store: Vec<FakeBlob>,
    pub record: Record,
}

pub struct FakeRequest {
    pub wanted: u64,
    pub granted: u64,
    pub cancelled: bool,
    /// The nodes that the request prefers.
    pub nodes: Vec<String>,
}

#[derive(Default)]
pub struct FakeContainer {
    node: String,
    pub template: Option<Template>,
    pub queue: VecDeque<(Template, Task)>,
    /// When the running task ends, its id and its outcome.
    running: Option<(Duration, u64, Outcome)>,
    pub closed: bool,
}

pub enum FakeBlob {
    Bytes(Vec<u8>),
    Folder(Vec<FolderEntry>),
    Tasks(Vec<Task>),
}

impl FakeRequest {
    fn unmet(&self) -> u64 {
        if self.cancelled { 0 } else { self.wanted.saturating_sub(self.granted) }
    }
}

impl FakeState {
    pub fn new(program: FakeProgram) -> Self {
        Self {
            program,
            job: default_job(),
            nodes: [("n1".into(), 2)].into(),
            blacklist: Vec::new(),
            incidents: VecDeque::new(),
            attempt: 0,
            requests: Vec::new(),
            containers: BTreeMap::new(),
            events: Vec::new(),
            journal: Vec::new(),
            store: Vec::new(),
            record: Record::default(),
        }
    }

    pub fn record(&self) -> Record {
        let unmet = self.requests.iter().map(FakeRequest::unmet).sum();
        Record { held: self.containers.len(), unmet, ..self.record.clone() }
    }

    /// Stores a blob, whose position in the store serves as its hash.
    pub fn store(&mut self, stored: FakeBlob) -> Content {
        let size = if let FakeBlob::Bytes(bytes) = &stored { bytes.len() as u64 } else { 0 };
        self.store.push(stored);
        Content::Blob(Blob { hash: (self.store.len() - 1).to_le_bytes().into(), size })
    }

    pub fn stored(&self, content: &Content) -> Option<&FakeBlob> {
        let Content::Blob(blob) = content else { return None };
        self.store.get(usize::from_le_bytes(blob.hash[..].try_into().ok()?))
    }

    pub fn end(&mut self, container: Container, end: End) {
        // A crash takes the outcomes that were still on their way with it.
        if matches!(end, End::Crashed | End::NodeLost) {
            self.events
                .retain(|it| !matches!(it, Event::Outcomes(it) if it.container == container));
        }
        if self.containers.remove(&container).is_some() {
            self.events.push(Event::Ended(Ended { container, end }));
        }
    }

    /// Lets time pass until there are events, or until `deadline`.
    pub fn wait(&mut self, deadline: Option<Duration>) -> crate::Result<Vec<Event>> {
        loop {
            for container in Vec::from_iter(self.containers.keys().copied()) {
                self.advance(container);
            }
            self.grant();
            if !self.events.is_empty() || deadline.is_some_and(|at| at <= self.record.elapsed) {
                return Ok(std::mem::take(&mut self.events));
            }
            let endings =
                self.containers.values().filter_map(|held| Some(held.running.as_ref()?.0));
            let next = endings.chain(self.incidents.front().map(|(at, _)| *at)).chain(deadline);
            let stuck = || Error::new(ErrorKind::Failed, "the master would wait for ever");
            self.record.elapsed = next.min().ok_or_else(stuck)?.max(self.record.elapsed);
            let now = self.record.elapsed;
            while let Some((_, incident)) = self.incidents.pop_front_if(|(at, _)| *at <= now) {
                self.handle_incident(incident)?;
            }
        }
    }

    fn grant(&mut self) {
        while let Some(request) = self.requests.iter().position(|request| request.unmet() > 0)
            && let Some(node) = self.free_node(&self.requests[request].nodes)
        {
            self.requests[request].granted += 1;
            self.record.grants += 1;
            let (request, container) = (request as Request, self.record.grants);
            let held = FakeContainer { node: node.clone(), ..FakeContainer::default() };
            self.containers.insert(container, held);
            let rack = "default".into();
            self.events.push(Event::Granted(Grant { request, container, node, rack }));
        }
        self.record.most_held = self.record.most_held.max(self.containers.len());
    }

    /// Picks the first of the `preferred` nodes that has room, or else the first of any that has.
    fn free_node(&self, preferred: &[String]) -> Option<String> {
        let has_room = |node: &&String| {
            let used = self.containers.values().filter(|held| held.node == **node).count();
            !self.blacklist.contains(node) && self.nodes.get(*node).is_some_and(|room| used < *room)
        };
        preferred.iter().chain(self.nodes.keys()).find(has_room).cloned()
    }

    /// Reports the container's task if that has ended, and starts its next.
    pub fn advance(&mut self, container: Container) {
        let Some(held) = self.containers.get_mut(&container) else { return };
        let now = self.record.elapsed;
        if let Some((_, id, outcome)) = held.running.take_if(|(ends, ..)| *ends <= now) {
            self.events.push(Event::Outcomes(Outcomes { container, tasks: vec![(id, outcome)] }));
        }
        if held.running.is_some() {
            return;
        }
        let Some((template, Task { name, invocation })) = held.queue.pop_front() else {
            if held.closed {
                self.end(container, End::Finished);
            }
            return;
        };
        self.record.runs += 1;
        let args = [template.invocation.args, invocation.args].concat();
        let inputs = [template.invocation.inputs, invocation.inputs].concat();
        let (program, node) = (&template.program.name, &held.node);
        let feed = invocation.feed.as_ref().or(template.invocation.feed.as_ref());
        let shuffle = template.shuffle.as_ref();
        match (self.program)(&Run { program, node, name: &name, args, inputs, feed, shuffle }) {
            Ok(outcome) => {
                let ends = now + Duration::from_micros(outcome.micros);
                held.running = Some((ends, name.id, outcome));
            }
            Err(end) => self.end(container, end),
        }
    }

    fn handle_incident(&mut self, incident: Incident) -> crate::Result<()> {
        match (incident, self.containers.keys().next().copied()) {
            (Incident::End(end), Some(container)) => self.end(container, end),
            (Incident::Notice, Some(container)) => {
                self.events.push(Event::Notice(Notice { container, grace: None }));
            }
            (Incident::End(_) | Incident::Notice, None) => {}
            (Incident::Call(message), _) => {
                self.events.push(Event::Call(Call { id: 0, user: "user".into(), message }));
            }
            (Incident::MasterDies, _) => return Err(Error::new(ErrorKind::Failed, "it died")),
        }
        Ok(())
    }
}

fn default_job() -> Job {
    let (code, visibility) = (Content::Inline(Vec::new()), Visibility::Private);
    let template = Template {
        program: Program { name: "master.wasm".into(), code, visibility },
        invocation: Invocation::default(),
        fuel: None,
        timeout: None,
        ok_exit: vec![0],
        allow_net: Vec::new(),
        shuffle: None,
    };
    let step = Step {
        name: String::new(),
        after: Vec::new(),
        template,
        resources: Resources { millicores: 1000, memory: mib(512), disk: mib(1024) },
        retries: 0,
        max_fails: None,
        max_running: None,
        pages: Vec::new(),
        tasks: 0,
    };
    Job {
        name: "test".into(),
        kind: JobKind::Master,
        priority: 0,
        view: Vec::new(),
        modify: Vec::new(),
        require: Vec::new(),
        steps: vec![step],
    }
}
