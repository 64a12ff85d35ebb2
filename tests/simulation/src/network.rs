//! Streams that keep their order but stall, repeat themselves and break, and the clock.

use std::{
    collections::{BTreeMap, BTreeSet},
    hash::{DefaultHasher, Hash, Hasher},
    time::Duration,
};

use creel_model::token::{NodeClaims, Token};
use creel_model::wire::lease::{FromLease, ToLease};
use creel_model::wire::master::{FromMaster, Resume, Resumed, ToMaster};
use creel_model::wire::node::{FromNode, Register, Registered, ToNode};
use creel_model::{AttemptId, Time};
use fastrand::Rng;

/// How far the clock moves between two turns of every machine.
pub const TICK: Duration = Duration::from_millis(100);

pub type StreamId = u64;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Party {
    Manager,
    Node(usize),
    /// A master, whose streams pass through the daemon of the machine that hosts it.
    Master(usize, AttemptId),
}

impl Party {
    pub fn machine(self) -> Option<usize> {
        match self {
            Self::Manager => None,
            Self::Node(machine) | Self::Master(machine, _) => Some(machine),
        }
    }
}

#[derive(Clone, Debug)]
pub enum Frame {
    Register(Register),
    Registered(Registered),
    FromNode(FromNode),
    ToNode(ToNode),
    Resume(Resume),
    Resumed(Resumed),
    FromMaster(FromMaster),
    ToMaster(ToMaster),
    Open(Token<NodeClaims>),
    Opened,
    ToLease(ToLease),
    FromLease(FromLease),
    Closed,
}

impl Frame {
    /// Whether the frame states a fact, so that the network may deliver it twice. A stream's
    /// opening and a grant are events, which are delivered once.
    fn may_repeat(&self) -> bool {
        use Frame::*;
        matches!(self, FromNode(_) | ToNode(_) | FromMaster(_) | ToLease(_) | FromLease(_))
    }
}

pub struct Delivery {
    pub stream: StreamId,
    pub from: Party,
    pub to: Party,
    pub frame: Frame,
}

struct Stream {
    ends: [Party; 2],
    /// When the last frame towards each end arrives.
    arrives: [Time; 2],
}

pub struct Network {
    pub now: Time,
    pub rng: Rng,
    /// The machines that a partition has cut off from everyone.
    pub isolated: BTreeSet<usize>,
    pub is_faulty: bool,
    verbose: bool,
    /// A hash of every delivery so far.
    trace: DefaultHasher,
    streams: BTreeMap<StreamId, Stream>,
    queue: BTreeMap<(Time, u64), Delivery>,
    serial: u64,
}

impl Network {
    pub fn new(seed: u64, now: Time, verbose: bool) -> Self {
        Self {
            now,
            rng: Rng::with_seed(seed),
            isolated: BTreeSet::new(),
            is_faulty: true,
            verbose,
            trace: DefaultHasher::new(),
            streams: BTreeMap::new(),
            queue: BTreeMap::new(),
            serial: 0,
        }
    }

    pub fn log(&self, what: std::fmt::Arguments) {
        if self.verbose {
            println!("{:>7} {what:.240}", self.now.0 % 10_000_000, what = what.to_string());
        }
    }

    /// Draws a time that is so many milliseconds from now.
    pub fn after(&mut self, millis: std::ops::Range<u64>) -> Time {
        self.now + Duration::from_millis(self.rng.u64(millis))
    }

    /// Opens a stream with its first frame. If there is no way through, it is soon closed.
    pub fn dial(&mut self, from: Party, to: Party, frame: Frame) -> StreamId {
        self.serial += 1;
        let id = self.serial;
        self.streams.insert(id, Stream { ends: [from, to], arrives: [self.now; 2] });
        let is_cut = |party: Party| party.machine().is_some_and(|at| self.isolated.contains(&at));
        if from.machine() != to.machine() && (is_cut(from) || is_cut(to)) {
            self.break_streams(|stream, _| stream == id);
        }
        self.send(id, from, frame);
        id
    }

    pub fn send(&mut self, id: StreamId, from: Party, frame: Frame) {
        let stalls = self.is_faulty && self.rng.u32(..200) == 0;
        let at = self.after(if stalls { 100..1500 } else { 0..5 });
        let Some(stream) = self.streams.get_mut(&id) else { return };
        let side = usize::from(stream.ends[0] == from);
        stream.arrives[side] = at.max(stream.arrives[side]);
        let (at, to) = (stream.arrives[side], stream.ends[side]);
        if self.is_faulty && frame.may_repeat() && self.rng.u32(..50) == 0 {
            self.enqueue(at, Delivery { stream: id, from, to, frame: frame.clone() });
        }
        self.enqueue(at, Delivery { stream: id, from, to, frame });
    }

    /// Ends a stream after what `from` has sent on it.
    pub fn close(&mut self, id: StreamId, from: Party) {
        self.send(id, from, Frame::Closed);
        self.streams.remove(&id);
    }

    /// Breaks streams. What is on its way is lost, and each end finds out in its own time.
    pub fn break_streams(&mut self, which: impl Fn(StreamId, [Party; 2]) -> bool) {
        let broken = self.streams.extract_if(.., |id, stream| which(*id, stream.ends));
        for (stream, Stream { ends: [a, b], .. }) in broken.collect::<Vec<_>>() {
            self.queue.retain(|_, delivery| delivery.stream != stream);
            for (from, to) in [(a, b), (b, a)] {
                let at = self.after(1..1500);
                self.enqueue(at, Delivery { stream, from, to, frame: Frame::Closed });
            }
        }
    }

    pub fn any_stream(&mut self) -> Option<StreamId> {
        self.rng.choice(self.streams.keys()).copied()
    }

    fn enqueue(&mut self, at: Time, delivery: Delivery) {
        self.serial += 1;
        self.queue.insert((at, self.serial), delivery);
    }

    /// The next frame that arrives by `until`, with the clock moved to it.
    pub fn next(&mut self, until: Time) -> Option<Delivery> {
        let ((at, _), delivery) =
            self.queue.first_entry().filter(|e| e.key().0 <= until)?.remove_entry();
        self.now = self.now.max(at);
        let Delivery { stream, from, to, frame } = &delivery;
        (at, stream, to, std::mem::discriminant(frame)).hash(&mut self.trace);
        if self.verbose {
            self.log(format_args!("{from:?} -> {to:?} on {stream}: {frame:?}"));
        }
        Some(delivery)
    }

    pub fn fingerprint(&self) -> u64 {
        self.trace.finish()
    }
}
