//! What the scheduler tells people: why something waits, and how the queues stand.

use std::{fmt, time::Duration};

use serde::{Deserialize, Serialize};

use crate::units::{Size, Span, Vcores};
use crate::{Label, Locality, NodeName, PoolName, QueueName, Resource, Time, UserName};

/// One of the three parts of a [`Resource`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Dimension {
    Cpu,
    Memory,
    Disk,
}

impl Dimension {
    /// The first dimension in which `asked` is more than `room`, or CPU if there is none.
    pub fn short(asked: Resource, room: Resource) -> Self {
        match asked - room {
            Resource { millicores: 0, memory: 1.., .. } => Self::Memory,
            Resource { millicores: 0, disk: 1.., .. } => Self::Disk,
            _ => Self::Cpu,
        }
    }

    /// The option that sets it, without the dashes.
    pub fn flag(self) -> &'static str {
        match self {
            Self::Cpu => "cpu",
            Self::Memory => "memory",
            Self::Disk => "disk",
        }
    }

    /// This dimension of `amount` as it would be typed, such as `0.5` or `64MiB`.
    pub fn number(self, amount: Resource) -> String {
        match self {
            Self::Cpu => Vcores(amount.millicores).to_string(),
            Self::Memory => Size(amount.memory).to_string(),
            Self::Disk => Size(amount.disk).to_string(),
        }
    }

    /// This dimension of `amount` in words, such as `0.5 vcores` or `64MiB of memory`.
    pub fn describe(self, amount: Resource) -> String {
        match self {
            Self::Cpu => Vcores(amount.millicores).counted(),
            Self::Memory | Self::Disk => format!("{} of {}", self.number(amount), self.flag()),
        }
    }

    /// How much of this dimension is used, such as `58 of 58 vcores`.
    fn part(self, used: Resource, all: Resource) -> String {
        format!("{} of {}", self.number(used), self.describe(all))
    }
}

/// Why a request has not been met, with the numbers. `asked` is the size of one container.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Reason {
    NoNodes,
    RunningApps {
        queue: QueueName,
        running: u64,
        limit: u64,
    },
    QueueLimit {
        queue: QueueName,
        used: Resource,
        limit: Resource,
        asked: Resource,
    },
    UserLimit {
        queue: QueueName,
        user: UserName,
        used: Resource,
        limit: Resource,
        asked: Resource,
    },
    /// Its labels, strict locality and blacklist rule out every node.
    NoSuchNode {
        labels: Vec<Label>,
        locality: Locality,
        blacklisted: u64,
    },
    /// The nodes that were large enough have gone.
    TooLarge {
        asked: Resource,
        largest: Resource,
    },
    /// A node that would suit takes no work.
    NodeClosed {
        node: NodeName,
        cause: String,
    },
    /// It is waiting a moment for the nodes or racks that it prefers.
    Locality,
    /// No suitable node has room, in its capacity or with `masters` in its allowance. `free` is
    /// the room on the node that comes nearest.
    Full {
        masters: bool,
        asked: Resource,
        free: Resource,
        used: Resource,
        total: Resource,
    },
    /// There is room, but it is reserved.
    KeptForOthers {
        asked: Resource,
    },
    /// A node is reserved for the request, and this many containers have to leave it first.
    Reserved {
        node: NodeName,
        containers: u64,
        fate: Preemption,
    },
    /// Its user holds as much of the allowance for masters as one user may.
    MasterShare {
        user: UserName,
        used: Resource,
        limit: Resource,
        asked: Resource,
    },
    /// Whatever needs a blob waits for the store.
    StoreAway {
        cause: String,
    },
    ManagerDiskFull,
    /// This many of the application's containers are on a node that does not answer.
    NodeSilent {
        node: NodeName,
        containers: u64,
    },
    /// This many of the application's containers are paused, having lent their vcores to others.
    Paused {
        containers: u64,
    },
    /// A node that would suit reaches its time limit sooner than a task may end.
    TimeLimit {
        needed: Duration,
    },
    /// A pool that would suit has this many starts pending, the oldest since `since`.
    PoolAsked {
        pool: PoolName,
        nodes: u64,
        since: Time,
        waited: Duration,
    },
    /// A pool that would suit starts no node for the time of `pause`, after a failure.
    PoolFailing {
        pool: PoolName,
        error: String,
        pause: Duration,
    },
    PoolFull {
        pool: PoolName,
        max_nodes: u32,
        stopping: u64,
    },
    /// A pool that would suit is to start a node if the request still waits in a moment.
    PoolAboutToStart {
        pool: PoolName,
    },
}

/// What will happen to the containers that must make room for a request.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Preemption {
    Finish,
    Pause,
    KillForGuarantee,
    KillForShare,
}

impl Reason {
    /// Whether it is for containers that the application waits.
    pub fn is_lack_of_room(&self) -> bool {
        !matches!(self, Self::StoreAway { .. } | Self::ManagerDiskFull | Self::NodeSilent { .. })
    }
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NoNodes => f.write_str("no node has registered yet"),
            Self::RunningApps { queue, running, limit } => {
                write!(
                    f,
                    "queue {queue} is at its limit, {running} of {limit} running applications"
                )
            }
            Self::QueueLimit { queue, used, limit, asked } => {
                write!(f, "queue {queue} is at its limit, {}", at_limit(*used, *limit, *asked))
            }
            Self::UserLimit { queue, user, used, limit, asked } => {
                let numbers = at_limit(*used, *limit, *asked);
                write!(f, "{user} is at the limit for one user of queue {queue}, {numbers}")
            }
            Self::NoSuchNode { labels, locality, blacklisted } => {
                write!(f, "no node is {}", conditions(labels, locality, *blacklisted))
            }
            Self::TooLarge { asked, largest } => {
                let short = Dimension::short(*asked, *largest);
                let (asked, largest) = (short.describe(*asked), short.describe(*largest));
                write!(f, "it needs {asked}, and the largest suitable node now has {largest}")
            }
            Self::NodeClosed { node, cause } => write!(f, "node {node} is {cause}"),
            Self::Locality => f.write_str("it is waiting a moment for the nodes that it prefers"),
            Self::Full { masters, asked, free, used, total } => {
                let what =
                    if *masters { "the nodes' allowance for masters" } else { "the cluster" };
                let short = Dimension::short(*asked, *free);
                let (asked, free) = (short.describe(*asked), short.number(*free));
                let used = short.part(*used, *total);
                write!(
                    f,
                    "{what} is full, {used}: it needs {asked} on one node, and {free} is free"
                )
            }
            Self::KeptForOthers { asked } => {
                write!(f, "the room for {asked} is reserved for a request that is ahead in line")
            }
            Self::Reserved { node, containers, fate } => {
                let plural = if *containers == 1 { "" } else { "s" };
                let fate = match fate {
                    Preemption::Finish => "finish",
                    Preemption::Pause => "finish or be paused",
                    Preemption::KillForGuarantee => "be preempted for its guarantee",
                    Preemption::KillForShare => "be preempted for its user's share",
                };
                write!(f, "node {node} is reserved for it, waiting for {containers} ")?;
                write!(f, "container{plural} to {fate}")
            }
            Self::MasterShare { user, used, limit, asked } => {
                let numbers = at_limit(*used, *limit, *asked);
                write!(f, "{user}'s masters hold one user's part of the allowance, {numbers}")
            }
            Self::StoreAway { cause } => write!(f, "the blob store is away: {cause}"),
            Self::NodeSilent { node, containers } => {
                write!(
                    f,
                    "node {node} is not answering, and has {containers} of its containers; "
                )?;
                write!(f, "their tasks are not listed, and run again if the node is lost")
            }
            Self::ManagerDiskFull => {
                write!(f, "the manager's disk is full, and results wait for room")
            }
            Self::Paused { containers } => {
                let (verb, turns) = match containers {
                    1 => ("is", "it keeps its work"),
                    _ => ("are", "they keep their work"),
                };
                write!(
                    f,
                    "{containers} of its tasks {verb} paused while others have their share "
                )?;
                write!(f, "of the vcores; {turns}")
            }
            Self::TimeLimit { needed } => {
                let needed = Span(*needed);
                write!(f, "a task may take {needed}, and a node that would suit has less time left")
            }
            Self::PoolAsked { pool, nodes, since, waited } => {
                let when = format!("at {since}, {} ago", whole_seconds(*waited));
                match nodes {
                    1 => write!(f, "a node has been asked for from pool {pool}, {when}"),
                    _ => write!(
                        f,
                        "{nodes} nodes have been asked for from pool {pool}, the first {when}"
                    ),
                }
            }
            Self::PoolFailing { pool, error, pause } => {
                write!(f, "pool {pool} tries again in {}, since {error}", whole_seconds(*pause))
            }
            Self::PoolFull { pool, max_nodes, stopping: 0 } => {
                write!(f, "pool {pool} is at its `max-nodes` of {max_nodes}")
            }
            Self::PoolFull { pool, max_nodes, stopping } => {
                write!(f, "pool {pool} is at its `max-nodes` of {max_nodes}, ")?;
                write!(f, "with {stopping} whose `stop` has yet to succeed")
            }
            Self::PoolAboutToStart { pool } => {
                write!(f, "pool {pool} can start a node for it, if it still waits in a moment")
            }
        }
    }
}

fn whole_seconds(span: Duration) -> Span {
    Span(Duration::from_secs(span.as_secs()))
}

fn at_limit(used: Resource, limit: Resource, asked: Resource) -> String {
    let short = Dimension::short(used + asked, limit);
    let numbers = short.part(used, limit);
    if short.number(used) == short.number(limit) {
        numbers
    } else if (used + asked).fits_in(limit) {
        format!("{numbers}, with the rest reserved")
    } else {
        format!("{numbers}, and it needs {} more", short.number(asked))
    }
}

fn conditions(labels: &[Label], locality: &Locality, blacklisted: u64) -> String {
    let nodes = locality.nodes.iter().map(|node| format!("named {node}"));
    let racks = locality.racks.iter().map(|rack| format!("in rack {rack}"));
    let places: Vec<_> = nodes.chain(racks).filter(|_| locality.strict).collect();
    let mut all: Vec<_> = labels.iter().map(|label| format!("labelled {label}")).collect();
    all.extend((!places.is_empty()).then(|| places.join(" or ")));
    all.extend((blacklisted > 0).then(|| format!("outside its blacklist of {blacklisted}")));
    all.join(" and ")
}

/// One queue, with the queues below it counted in. Lists put a parent before its children.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct QueueStatus {
    pub name: QueueName,
    /// It admits no applications, and those that it has run to their end.
    pub stopped: bool,
    pub weight: f64,
    pub guarantee: Resource,
    pub limit: Resource,
    /// The guarantee and the limit as they are set, in words.
    pub guarantee_setting: Option<String>,
    pub limit_setting: Option<String>,
    /// Whether its own limit is reached, or holds a request back.
    pub at_limit: bool,
    /// Whether it has less than its guarantee, and asks for more.
    pub below_guarantee: bool,
    /// What each user holds in the applications that the caller may view, the most first.
    pub users: Vec<(UserName, Resource)>,
    /// The part of the cluster, from 0 to 1, that the policy owes it under today's demand.
    pub share: f64,
    pub used: Resource,
    /// What its masters hold of the nodes' allowances, outside `used`.
    pub masters: Resource,
    /// What is asked for and not yet granted.
    pub demand: Resource,
    /// How many containers are asked for and not yet granted, those of masters included.
    pub waiting_containers: u64,
    /// How many containers are paused. Their memory and disk count in `used`, and their vcores in
    /// `demand`.
    pub paused_containers: u64,
    pub running_apps: u64,
    /// Applications that have not had a container for a task yet.
    pub waiting_apps: u64,
}
