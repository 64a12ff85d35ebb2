//! The queues as configured, and who may put what in them. It knows nothing of their use.

use std::collections::{BTreeMap, BTreeSet};

use creel_model::config::{Config, Placement, QueueConfig, nearest};
use creel_model::{
    Acl, Action, JobOption, Permit, QueueName, Refusal, Resource, Result, User, refusal, refuse,
};

use crate::api::Admission;

/// The queue of a cluster that configures none.
const DEFAULT_QUEUE: &str = "default";
/// How many queues a refusal offers instead.
const QUEUES_OFFERED: usize = 10;

/// A queue and then its ancestors.
pub(crate) fn lineage(name: &QueueName) -> impl Iterator<Item = QueueName> + use<> {
    std::iter::successors(Some(name.clone()), QueueName::parent)
}

pub(crate) struct QueueCatalog {
    /// The configured queues and the parents that the file leaves out, with inherited settings.
    queues: BTreeMap<QueueName, QueueConfig>,
    /// The queues that hold other queues rather than applications.
    parents: BTreeSet<QueueName>,
    /// The queue that exists only because no other is configured.
    implied: Option<QueueName>,
    rules: Vec<Placement>,
    administrators: Acl,
}

impl QueueCatalog {
    pub fn new(config: &Config) -> Self {
        let implied: Option<QueueName> =
            DEFAULT_QUEUE.parse().ok().filter(|_| config.queues.is_empty());
        let on_demand = config.placement.iter().filter(|rule| rule.create);
        let parents = (config.queues.keys().filter_map(QueueName::parent))
            .chain(on_demand.filter_map(Placement::parent))
            .flat_map(|parent| lineage(&parent))
            .collect::<BTreeSet<_>>();
        let names: BTreeSet<_> = config.queues.keys().chain(&parents).chain(&implied).collect();
        let mut queues = BTreeMap::new();
        for name in names {
            let own = config.queues.get(name).cloned().unwrap_or_default();
            let settings = match name.parent() {
                Some(parent) => own.under(&queues[&parent]),
                None => own,
            };
            queues.insert(name.clone(), settings);
        }
        let (rules, administrators) = (config.placement.clone(), config.administrators.clone());
        Self { queues, parents, implied, rules, administrators }
    }

    pub fn names(&self) -> impl Iterator<Item = &QueueName> {
        self.queues.keys()
    }

    pub fn creates_queues(&self) -> bool {
        self.rules.iter().any(|rule| rule.create)
    }

    pub fn contains(&self, name: &QueueName) -> bool {
        self.queues.contains_key(name)
    }

    pub fn is_parent(&self, name: &QueueName) -> bool {
        self.parents.contains(name)
    }

    /// Whether the operator wrote the queue down.
    pub fn is_explicit(&self, name: &QueueName) -> bool {
        self.contains(name) && self.implied.as_ref() != Some(name)
    }

    /// A queue that is not configured has only what it inherits.
    pub fn settings(&self, name: &QueueName) -> QueueConfig {
        match lineage(name).find_map(|known| self.queues.get_key_value(&known)) {
            Some((known, settings)) if known == name => settings.clone(),
            Some((_, ancestor)) => QueueConfig::default().under(ancestor),
            None => QueueConfig::default(),
        }
    }

    /// The configured queues on the way up from `name`.
    pub fn upwards(&self, name: &QueueName) -> impl Iterator<Item = (&QueueName, &QueueConfig)> {
        lineage(name).filter_map(|name| self.queues.get_key_value(&name))
    }

    /// The most that a queue can hold of a cluster of `total`.
    pub fn limit(&self, name: &QueueName, total: Resource) -> Resource {
        let outer = name.parent().map_or(total, |parent| self.limit(&parent, total));
        let own = self.queues.get(name).and_then(|queue| queue.limit);
        own.map_or(outer, |limit| limit.of(outer).zip(outer, u64::min))
    }

    /// What the percentages of the guarantees just below `parent` are of.
    pub fn promisable(&self, parent: Option<&QueueName>, total: Resource) -> Resource {
        let of =
            |parent| self.guarantee(parent, total).unwrap_or_else(|| self.limit(parent, total));
        parent.map_or(total, of)
    }

    pub fn guarantee(&self, name: &QueueName, total: Resource) -> Option<Resource> {
        let amount = self.queues.get(name)?.guarantee?;
        let promised = amount.of(self.promisable(name.parent().as_ref(), total));
        Some(promised.zip(self.limit(name, total), u64::min)).filter(|all| all.millicores > 0)
    }

    pub fn terms(&self, name: &QueueName) -> Admission {
        fn capped<T: Ord + Copy>(default: Option<T>, max: Option<T>) -> Option<T> {
            default.into_iter().chain(max).min()
        }
        let queue = self.settings(name);
        Admission {
            queue: name.clone(),
            default_fuel: capped(queue.default_fuel, queue.max_fuel).map(|fuel| fuel.0),
            default_timeout: capped(queue.default_timeout, queue.max_timeout).map(|span| span.0),
            permit: Permit {
                max_fuel: queue.max_fuel.map(|fuel| fuel.0),
                max_timeout: queue.max_timeout.map(|span| span.0),
                allow_net: queue.allow_net.unwrap_or_default(),
                has_secrets: false,
            },
        }
    }

    pub fn administers(&self, user: &User, name: &QueueName) -> bool {
        user.administrator
            || self.administrators.names(user)
            || self.upwards(name).any(|(_, queue)| queue.administer.names(user))
    }

    fn may_submit(&self, user: &User, name: &QueueName) -> bool {
        let agrees = |queue: &QueueConfig| queue.submit.as_ref().is_none_or(|acl| acl.names(user));
        self.upwards(name).all(|(_, queue)| agrees(queue)) || self.administers(user, name)
    }

    /// Chooses the queue for an application, and refuses a user who may not submit to it.
    pub fn choose(&self, user: &User, wanted: Option<&QueueName>) -> Result<QueueName> {
        let name = match wanted {
            Some(name) if self.is_parent(name) => refuse!(
                Invalid,
                "queue {name} holds other queues, and takes no applications\nhelp: {}",
                self.suggest_queues(user)
            ),
            Some(name) if self.contains(name) || self.placed(user).any(|own| own == *name) => {
                name.clone()
            }
            Some(name) => return Err(self.unknown(name, user)),
            None => self.placed(user).next().or_else(|| self.fallback(user)).ok_or_else(|| {
                refusal!(
                    Invalid,
                    "this cluster has no default queue\nhelp: {}",
                    self.suggest_queues(user)
                )
            })?,
        };
        if !self.may_submit(user, &name) {
            let offer = self.suggest_queues(user);
            refuse!(Denied, "{} may not submit to queue {name}\nhelp: {offer}", user.name);
        }
        Ok(name)
    }

    /// The queues that the placement rules give `user`, in order.
    fn placed(&self, user: &User) -> impl Iterator<Item = QueueName> {
        self.rules.iter().filter(|rule| rule.users.names(user)).flat_map(move |rule| {
            // A group that the rule names comes before the user's other groups.
            let mut groups: Vec<_> = user.groups.iter().collect();
            groups.sort_by_key(|&group| {
                !rule.users.0.contains(&creel_model::Grantee::Group(group.clone()))
            });
            (groups.into_iter().map(Some).chain([None]))
                .filter_map(|group| rule.queue_for(&user.name, group).ok())
                .filter(
                    |name| if self.contains(name) { !self.is_parent(name) } else { rule.create },
                )
                .filter(|name| {
                    name.parent().is_none_or(|up| self.is_parent(&up) || !self.contains(&up))
                })
        })
    }

    fn open_to(&self, user: &User) -> impl Iterator<Item = &QueueName> {
        self.names().filter(move |name| !self.is_parent(name) && self.may_submit(user, name))
    }

    /// The queue `default`, or else the only queue that is open to `user`.
    fn fallback(&self, user: &User) -> Option<QueueName> {
        let default = DEFAULT_QUEUE.parse().ok();
        default.filter(|name| self.contains(name) && !self.is_parent(name)).or_else(|| {
            let mut open = self.open_to(user);
            open.next().filter(|_| open.next().is_none()).cloned()
        })
    }

    fn suggest_queues(&self, user: &User) -> String {
        let open: Vec<_> = self.open_to(user).take(QUEUES_OFFERED).map(QueueName::as_str).collect();
        if open.is_empty() {
            return "ask an administrator to add you to a queue's `submit` list".into();
        }
        format!("choose a queue with {}: {}", JobOption("queue"), open.join(", "))
    }

    fn unknown(&self, name: &QueueName, user: &User) -> Refusal {
        let help = match nearest(name.as_str(), self.open_to(user).map(QueueName::as_str)) {
            Some(best) => format!("did you mean {best}? {} lists them", Action::ListQueues),
            None => self.suggest_queues(user),
        };
        refusal!(NotFound, "there is no queue {name}\nhelp: {help}")
    }
}
