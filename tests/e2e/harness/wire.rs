//! Speaking the protocol directly, as no user would: a node that runs nothing, and its masters.

use std::{net::Ipv4Addr, path::Path};

use creel_auth::Ticket;
use creel_model::token::{MasterClaims, Token};
use creel_model::units::{GIB, MIB};
use creel_model::wire::master::{Ask, FromMaster, Grant, NodeAccess, Resume, ToMaster};
use creel_model::wire::node::{FromNode, Launch, NodeSettings, Register, ToNode};
use creel_model::wire::{Role, user::Submit};
use creel_model::{
    AppId, Code, Job, JobKind, Locality, Need, NodeOffer, Program, Resource, Result,
};
use creel_model::{NodeVitals, Step, Template};
use creel_net::{Credentials, Endpoint, Managers};
use creel_rpc::{Calls, Dial, Stream};

pub const SMALL: Resource = Resource { millicores: 100, memory: MIB, disk: MIB };

/// Runs a test that waits on the wire, and fails it if it hangs.
pub fn in_time(test: impl Future<Output = ()>) {
    let timed = async { tokio::time::timeout(super::DEADLINE, test).await };
    tokio::runtime::Runtime::new().unwrap().block_on(timed).expect("the test hung");
}

/// Connects with a user's profile.
pub fn connect(profile: &Path) -> Managers {
    let credentials = Credentials::load(profile).unwrap();
    Managers::new(Endpoint::client(&credentials).unwrap(), credentials, None)
}

/// An array with no tasks, whose master is for a [`FakeNode`] to play.
pub fn empty_array() -> Job {
    let program =
        Program { name: "none".into(), code: Code::BuiltIn, visibility: Default::default() };
    Job::of(JobKind::Tasks, vec![Step::of(Template::of(program), SMALL)])
}

pub async fn submit_array(manager: &dyn Dial) -> AppId {
    let key = u128::from_ne_bytes(creel_os::random());
    manager.call(Submit { key: key.into(), job: empty_array(), blobs: Vec::new() }).await.unwrap()
}

pub struct FakeNode {
    pub endpoint: Endpoint,
    pub managers: Managers,
    pub offer: NodeOffer,
}

impl FakeNode {
    /// Room for masters, and for nothing else.
    pub const HOST: [Resource; 2] =
        [Resource::ZERO, Resource { millicores: 100_000, memory: 128 * GIB, disk: 256 * GIB }];

    pub async fn join(ticket: &str, name: &str, offer: [Resource; 2]) -> Self {
        Self::connect(Self::enrol(ticket, name).await, offer)
    }

    pub async fn enrol(ticket: &str, name: &str) -> Credentials {
        let (ticket, role) = (ticket.parse::<Ticket>().unwrap(), Role::Node(name.parse().unwrap()));
        Managers::join(&ticket, role).await.unwrap()
    }

    pub fn connect(credentials: Credentials, [capacity, allowance]: [Resource; 2]) -> Self {
        let endpoint = Endpoint::client(&credentials).unwrap();
        let (rack, address) = ("default".parse().unwrap(), (Ipv4Addr::LOCALHOST, 9).into());
        let offer = NodeOffer { rack, labels: Vec::new(), address, capacity, allowance };
        Self { managers: Managers::new(endpoint.clone(), credentials, None), endpoint, offer }
    }

    pub async fn register(&self, running: &[&Launch]) -> Result<NodeSession> {
        let register = Register {
            time_limit: None,
            kept: Vec::new(),
            offer: self.offer.clone(),
            vitals: NodeVitals::default(),
            containers: running.iter().map(|launch| launch.container.clone()).collect(),
            apps: Vec::new(),
        };
        let (registered, stream) = self.managers.open(register).await?;
        Ok(NodeSession { stream, terms: registered.terms })
    }

    pub async fn resume(&self, token: &Token<MasterClaims>) -> Result<FakeMaster> {
        let resume = Resume { token: token.clone(), held: Vec::new() };
        let (_, stream) = self.managers.open(resume).await?;
        Ok(FakeMaster { stream, access: Vec::new(), requests: 0 })
    }
}

pub struct NodeSession {
    pub stream: Stream,
    pub terms: NodeSettings,
}

impl NodeSession {
    pub async fn send(&mut self, message: FromNode) {
        self.stream.writer.send(&message).await.unwrap();
    }

    /// Skips messages until `pick` takes one.
    pub async fn next<T>(&mut self, pick: impl Fn(ToNode) -> Option<T>) -> T {
        loop {
            if let Some(picked) = pick(self.stream.reader.receive().await.unwrap()) {
                return picked;
            }
        }
    }

    pub async fn next_launch(&mut self) -> Launch {
        self.next(|message| if let ToNode::Launch(launch) = message { Some(*launch) } else { None })
            .await
    }
}

pub struct FakeMaster {
    pub stream: Stream,
    /// Every node token that it has been given, oldest first.
    pub access: Vec<NodeAccess>,
    requests: u32,
}

impl FakeMaster {
    pub async fn send(&mut self, message: FromMaster) {
        self.stream.writer.send(&message).await.unwrap();
    }

    /// Skips messages until `pick` takes one.
    pub async fn next<T>(&mut self, pick: impl Fn(ToMaster) -> Option<T>) -> T {
        loop {
            let message = self.stream.reader.receive().await.unwrap();
            if let ToMaster::NodeAccess(access) = &message {
                self.access.push(access.clone());
            }
            if let Some(picked) = pick(message) {
                return picked;
            }
        }
    }

    /// Gets one container on `node`, and the token for that node.
    pub async fn container_on(&mut self, node: &str) -> (Grant, NodeAccess) {
        self.requests += 1;
        let locality = Locality { nodes: vec![node.parse().unwrap()], racks: vec![], strict: true };
        let need = Need { resource: SMALL, priority: 0, locality };
        self.send(FromMaster::Ask(Ask { request: self.requests, need, wanted: 1, received: 0 }))
            .await;
        let grant =
            self.next(|m| if let ToMaster::Granted(grant) = m { Some(grant) } else { None }).await;
        let access = self.access.iter().rfind(|access| access.node.name == grant.node);
        (grant, access.unwrap().clone())
    }
}
