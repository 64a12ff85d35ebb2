//! Turns what happens to containers into events, and queues them for each service.
//!
//! Nothing here waits for a service. Events are dropped while one is down, and it is told how things
//! stand when it is back.

use std::collections::BTreeMap;

use bytes::Bytes;
use creel_model::wire::node::FromNode;
use creel_model::wire::service::{Event, Metadata, Service};
use creel_model::{AppId, Container, ContainerId, ServiceName, UserName};
use tokio::sync::{mpsc, watch};
use tokio::time::{Instant, timeout_at};

use crate::containers::{Containers, Effect};

/// A service that has this many events waiting for it is restarted.
pub const MAX_BACKLOG: usize = 10_000;

/// An event, and where its answer goes.
pub type QueuedEvent = (Event, watch::Sender<Option<Bytes>>);

#[derive(Default)]
pub struct Services {
    /// The queue of each service that is running.
    queues: BTreeMap<ServiceName, (Service, mpsc::Sender<QueuedEvent>)>,
    apps: BTreeMap<AppId, UserName>,
    containers: BTreeMap<ContainerId, (Container, Answers)>,
}

/// The services' answers to one event, each with the time until which it is worth waiting for.
#[derive(Clone, Default)]
pub struct Answers(Vec<(ServiceName, Instant, watch::Receiver<Option<Bytes>>)>);

impl Answers {
    pub async fn gather(self) -> Metadata {
        let mut metadata = Metadata::new();
        for (name, due, mut answer) in self.0 {
            if let Ok(Ok(answer)) = timeout_at(due, answer.wait_for(Option::is_some)).await {
                metadata.extend(answer.clone().map(|bytes| (name, bytes)));
            }
        }
        metadata
    }
}

impl Services {
    /// Starts with the containers that runners already hold.
    pub fn new(containers: &Containers) -> Self {
        let mut services = Self::default();
        containers.running().for_each(|container| services.started(container));
        services
    }

    /// The answers to a container's start, if any service was told of it.
    pub fn answers(&self, container: ContainerId) -> Option<Answers> {
        let (_, answers) = self.containers.get(&container)?;
        (!answers.0.is_empty()).then(|| answers.clone())
    }

    /// Turns what the containers' state machine does into events, each once.
    pub fn observe(&mut self, effect: &Effect, containers: &Containers) {
        match effect {
            Effect::Manager(FromNode::Started(id)) => {
                containers.get(*id).into_iter().for_each(|container| self.started(container));
            }
            Effect::Manager(FromNode::Completed(completion)) => self.ended(completion.container),
            Effect::EndApp(app) => self.app_ended(*app),
            _ => {}
        }
    }

    fn started(&mut self, container: &Container) {
        let (app, user) = (container.attempt.app, &container.user);
        if self.apps.insert(app, user.clone()).is_none() {
            self.broadcast(Event::AppStarted(app, user.clone()));
        }
        let answers = self.broadcast(Event::ContainerStarted(container.clone()));
        self.containers.insert(container.id, (container.clone(), answers));
    }

    fn ended(&mut self, id: ContainerId) {
        if let Some((container, _)) = self.containers.remove(&id) {
            self.broadcast(Event::ContainerEnded(container));
        }
    }

    fn app_ended(&mut self, app: AppId) {
        let own = self.containers.values().filter(|(container, _)| container.attempt.app == app);
        for id in Vec::from_iter(own.map(|(container, _)| container.id)) {
            self.ended(id);
        }
        if let Some(user) = self.apps.remove(&app) {
            self.broadcast(Event::AppEnded(app, user));
        }
    }

    fn broadcast(&mut self, event: Event) -> Answers {
        let mut answers = Answers::default();
        self.queues.retain(|name, (service, queue)| {
            let (reply, answer) = watch::channel(None);
            answers.0.push((name.clone(), Instant::now() + service.wait, answer));
            queue.try_send((event.clone(), reply)).is_ok()
        });
        answers
    }

    /// Returns an event with the present state, and a queue of later events that closes if it overflows.
    pub fn subscribe(&mut self, service: &Service) -> (Event, mpsc::Receiver<QueuedEvent>) {
        let (queue, events) = mpsc::channel(MAX_BACKLOG);
        self.queues.insert(service.name.clone(), (service.clone(), queue));
        let containers = self.containers.values().map(|(container, _)| container.clone());
        (Event::Resume(self.apps.clone().into_iter().collect(), containers.collect()), events)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_service_that_falls_behind_is_cut_off() {
        let mut services = Services::default();
        let (resume, events) = services.subscribe(&"slow=slow.wasm".parse().unwrap());
        (0..MAX_BACKLOG).for_each(|_| drop(services.broadcast(resume.clone())));
        assert!(!events.is_closed());
        assert_eq!(services.broadcast(resume).gather().await, []);
        assert!(events.is_closed());
    }
}
