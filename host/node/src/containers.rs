//! The node's containers, and the tokens that start them, as a pure state machine.
//!
//! It knows no socket, process or clock: each method takes a fact, and leaves the messages to send
//! in [`Containers::effects`].

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use creel_model::token::{Claims, ContainerClaims, NodeClaims, Token};
use creel_model::wire::node::{FromNode, Launch, NodeSettings, Registered, ToNode};
use creel_model::wire::runner::{Attach, ToRunner};
use creel_model::{AppId, AttemptId, Completion, Container, ContainerId, End, Hash, NodeName};
use creel_model::{Registration, Result, Time, UserName, refusal, refuse};

#[derive(Debug)]
pub enum Effect {
    /// The driver drops this if the manager is not connected, since registering restates it.
    Manager(FromNode),
    Runner(UserName, ToRunner),
    /// Close the sessions of this attempt and earlier ones.
    EndAttempt(AttemptId),
    /// Remove the application's files.
    EndApp(AppId),
}

struct HeldContainer {
    container: Container,
    /// Set once it has ended, until the manager acknowledges that.
    completion: Option<Completion>,
}

/// What the node knows of an application that has had a container here.
struct App {
    user: UserName,
    /// The tokens of attempts up to this number are void.
    ended_attempts: u32,
}

pub struct Containers {
    name: NodeName,
    held: BTreeMap<ContainerId, HeldContainer>,
    apps: BTreeMap<AppId, App>,
    /// Containers that must not start, or start again, kept until their tokens have expired.
    spent: BTreeSet<ContainerId>,
    /// The same containers, each with when it may be forgotten, earliest first.
    spent_order: VecDeque<(Time, ContainerId)>,
    /// Containers that were paused before they started.
    paused_early: BTreeSet<ContainerId>,
    /// The node's current registration, or `None` while one is under way. No master may start a
    /// container then, since the manager would not find it in the list that it was sent.
    registration: Option<Registration>,
    /// The settings and keys that the manager last sent. They are unrelated to a manager's `Term`.
    terms: Option<NodeSettings>,
    /// The manager's clock, and this node's at the same moment.
    clock: (Time, Time),
    pub effects: Vec<Effect>,
}

impl Containers {
    pub fn new(name: NodeName) -> Self {
        Self {
            name,
            held: BTreeMap::new(),
            apps: BTreeMap::new(),
            spent: BTreeSet::new(),
            spent_order: VecDeque::new(),
            paused_early: BTreeSet::new(),
            registration: None,
            terms: None,
            clock: (Time(0), Time(0)),
            effects: Vec::new(),
        }
    }

    pub fn terms(&self) -> Option<&NodeSettings> {
        self.terms.as_ref()
    }

    pub fn running(&self) -> impl Iterator<Item = &Container> {
        self.held.values().filter(|held| held.completion.is_none()).map(|held| &held.container)
    }

    pub fn get(&self, id: ContainerId) -> Option<&Container> {
        self.held.get(&id).map(|held| &held.container)
    }

    pub fn apps(&self) -> impl Iterator<Item = AppId> {
        self.apps.keys().copied()
    }

    pub fn user_of(&self, app: AppId) -> Option<&UserName> {
        self.apps.get(&app).map(|app| &app.user)
    }

    /// Begins a registration, and returns the containers to report in it.
    pub fn register(&mut self) -> Vec<Container> {
        self.registration = None;
        self.paused_early.clear();
        self.held.values().map(|held| held.container.clone()).collect()
    }

    pub fn registered(&mut self, Registered { registration, terms }: Registered, now: Time) {
        self.registration = Some(registration);
        // Every older token is void now, and the manager restates which attempts have ended. One
        // that was restored from a backup may use an attempt's number again.
        self.apps.values_mut().for_each(|app| app.ended_attempts = 0);
        self.handle_message(ToNode::Terms(terms), now);
        let completions = self.held.values().filter_map(|held| held.completion.clone());
        self.effects.extend(completions.map(FromNode::Completed).map(Effect::Manager));
    }

    pub fn handle_message(&mut self, message: ToNode, now: Time) {
        match message {
            ToNode::Clock(theirs) => {
                self.clock = (theirs, now);
                while let Some((_, id)) = self.spent_order.pop_front_if(|(at, _)| *at <= theirs) {
                    self.spent.remove(&id);
                }
            }
            ToNode::Terms(terms) => {
                self.clock = (terms.now, now);
                self.terms = Some(terms);
            }
            // The driver handles this one, since it needs the network.
            ToNode::Probe(_) => {}
            ToNode::Launch(launch) => self.launch(launch),
            ToNode::Stop(id, end) => self.stop(id, end, now),
            ToNode::Pause(id, paused) => self.pause(id, paused),
            ToNode::Acknowledge(id) => {
                if self.held.get(&id).is_some_and(|held| held.completion.is_some())
                    && let Some(held) = self.held.remove(&id)
                {
                    self.mark_spent(id, now);
                    self.tell_runner(held.container.user, ToRunner::Acknowledge(id));
                }
            }
            ToNode::EndAttempt(attempt) => {
                if let Some(app) = self.apps.get_mut(&attempt.app) {
                    app.ended_attempts = app.ended_attempts.max(attempt.number);
                    let user = app.user.clone();
                    self.tell_runner(user, ToRunner::EndAttempt(attempt));
                }
                self.effects.push(Effect::EndAttempt(attempt));
            }
            ToNode::EndApp(id) => {
                if let Some(app) = self.apps.remove(&id) {
                    self.tell_runner(app.user, ToRunner::EndApp(id));
                }
                self.effects.push(Effect::EndApp(id));
            }
        }
    }

    fn pause(&mut self, id: ContainerId, paused: bool) {
        match self.held.get_mut(&id) {
            Some(HeldContainer { container, .. }) => {
                container.paused = paused;
                self.effects
                    .push(Effect::Runner(container.user.clone(), ToRunner::Pause(id, paused)));
            }
            None if paused && !self.spent.contains(&id) => drop(self.paused_early.insert(id)),
            None => drop(self.paused_early.remove(&id)),
        }
    }

    /// Starts an attempt's first container on the manager's order, which needs no token.
    fn launch(&mut self, mut launch: Box<Launch>) {
        let Container { id, user, .. } = launch.container.clone();
        if !self.spent.contains(&id) && !self.held.contains_key(&id) {
            launch.container.paused = self.paused_early.remove(&id);
            self.insert(launch.container.clone());
            self.tell_runner(user, ToRunner::Launch(launch));
            self.effects.push(Effect::Manager(FromNode::Started(id)));
        }
    }

    fn stop(&mut self, id: ContainerId, end: End, now: Time) {
        let effect = match self.held.get(&id) {
            Some(HeldContainer { container, completion: None }) => {
                Effect::Runner(container.user.clone(), ToRunner::Stop(id, end))
            }
            Some(HeldContainer { completion: Some(completion), .. }) => {
                Effect::Manager(FromNode::Completed(completion.clone()))
            }
            None => {
                self.mark_spent(id, now);
                Effect::Manager(FromNode::Completed(Completion::bare(id, end)))
            }
        };
        self.effects.push(effect);
    }

    /// Checks the token with which `holder` opens a master's session. Like [`Self::start`], it is
    /// refused as transient if the token is newer than what the manager has told this node so far.
    pub fn open(&self, token: &Token<NodeClaims>, holder: Hash, now: Time) -> Result<NodeClaims> {
        let claims = self.verify(token, holder, now)?;
        if claims.node != self.name {
            refuse!(Denied, "the node token is for {}, and this is {}", claims.node, self.name);
        }
        self.check_current(claims.registration, claims.attempt)?;
        Ok(claims)
    }

    /// Starts a container for the master whose session is `session`.
    pub fn start(
        &mut self,
        session: &NodeClaims,
        token: &Token<ContainerClaims>,
        holder: Hash,
        now: Time,
    ) -> Result<()> {
        // A master repeats its start until it has heard from the container, by when the token may
        // have expired. That changes nothing, so it needs no authority.
        let is_repeat =
            |id| self.held.get(&id).is_some_and(|h| h.container.attempt == session.attempt);
        let ContainerClaims { container, registration } = match self.verify(token, holder, now) {
            Ok(claims) if !is_repeat(claims.container.id) => claims,
            Err(refusal) if !named_in(token).is_ok_and(is_repeat) => return Err(refusal),
            _ => return Ok(()),
        };
        let id = container.id;
        if container.attempt != session.attempt {
            refuse!(Denied, "{id} belongs to {}", container.attempt);
        }
        self.check_current(registration, container.attempt)?;
        if self.spent.contains(&id) {
            refuse!(Denied, "{id} has been used or taken back");
        }
        let container = Container { paused: self.paused_early.remove(&id), ..container };
        self.insert(container.clone());
        self.tell_runner(
            container.user.clone(),
            ToRunner::Start(container, session.permit.clone()),
        );
        self.effects.push(Effect::Manager(FromNode::Started(id)));
        Ok(())
    }

    pub fn verify<C: Claims>(&self, token: &Token<C>, holder: Hash, now: Time) -> Result<C> {
        let keys = self.terms.as_ref().map_or(&[][..], |terms| &terms.keys);
        if keys.iter().all(|key| key.generation < token.generation) {
            refuse!(Unavailable, "node {} does not have the token's key yet", self.name);
        }
        creel_auth::token::verify(token, keys, holder, self.manager_time(now))
    }

    fn check_current(&self, registration: Registration, attempt: AttemptId) -> Result<()> {
        let name = &self.name;
        let current = self.registration.filter(|current| *current >= registration);
        let current = current.ok_or_else(|| refusal!(Unavailable, "node {name} is registering"))?;
        if registration.term < current.term {
            refuse!(Denied, "the token is from term {}, which is over", registration.term);
        }
        if registration < current {
            refuse!(Denied, "node {name} has registered again since the token was made");
        }
        if self.apps.get(&attempt.app).is_some_and(|app| attempt.number <= app.ended_attempts) {
            refuse!(Denied, "{attempt} has ended");
        }
        Ok(())
    }

    /// Takes what a runner that outlived the last daemon still holds.
    pub fn attached(&mut self, user: &UserName, attach: Attach) {
        let Attach { containers, completed, apps, .. } = attach;
        let held = containers.into_iter().chain(completed);
        held.filter(|container| container.user == *user).for_each(|own| self.insert(own));
        apps.into_iter().for_each(|app| _ = self.app_entry(app, user));
    }

    pub fn completed(&mut self, user: &UserName, completion: Completion) {
        if let Some(held) = self.held.get_mut(&completion.container)
            && held.container.user == *user
            && held.completion.is_none()
        {
            held.completion = Some(completion.clone());
            self.effects.push(Effect::Manager(FromNode::Completed(completion)));
        }
    }

    /// Ends every container that `user`'s runner was running.
    pub fn runner_ended(&mut self, user: &UserName, end: End) {
        let own = self.running().filter(|container| container.user == *user);
        for id in own.map(|container| container.id).collect::<Vec<_>>() {
            self.completed(user, Completion::bare(id, end));
        }
    }

    fn app_entry(&mut self, app: AppId, user: &UserName) -> &mut App {
        self.apps.entry(app).or_insert_with(|| App { user: user.clone(), ended_attempts: 0 })
    }

    fn insert(&mut self, container: Container) {
        let app = self.app_entry(container.attempt.app, &container.user);
        app.ended_attempts = app.ended_attempts.max(container.attempt.number.saturating_sub(1));
        self.held.entry(container.id).or_insert(HeldContainer { container, completion: None });
    }

    fn mark_spent(&mut self, id: ContainerId, now: Time) {
        let life = self.terms.as_ref().map(|terms| terms.token_life).unwrap_or_default();
        self.paused_early.remove(&id);
        if self.spent.insert(id) {
            self.spent_order.push_back((self.manager_time(now) + life * 2, id));
        }
    }

    fn manager_time(&self, now: Time) -> Time {
        let (theirs, ours) = self.clock;
        theirs + (now - ours)
    }

    fn tell_runner(&mut self, user: UserName, message: ToRunner) {
        self.effects.push(Effect::Runner(user, message));
    }
}

/// The container that a token names, whether or not the token is good.
pub fn named_in(token: &Token<ContainerClaims>) -> Result<ContainerId> {
    creel_auth::token::unverified(token).map(|claims| claims.container.id)
}
