//! The policies. Each says how sibling queues divide what they compete for, and knows nothing of
//! nodes or containers. Guarantees and limits hold under all of them.

use creel_model::config::{Order, PolicyName};

/// What a policy may know of a queue. Parts are of the whole cluster, from 0 to 1.
pub(crate) struct Entitlement {
    pub weight: f64,
    pub guarantee: Option<f64>,
    /// For a queue with no guarantee, its weighted part of what no sibling is guaranteed.
    pub unpromised: f64,
}

pub(crate) trait Policy {
    /// Above their guarantees, siblings hold the cluster in proportion to this number. With `None`
    /// the queue is no contender, and its applications compete directly with those outside it.
    fn weight(&self, queue: &Entitlement) -> Option<f64>;

    /// The order inside a queue that sets none.
    fn order(&self) -> Order;
}

pub(crate) fn named(name: PolicyName) -> &'static dyn Policy {
    match name {
        PolicyName::Fifo => &Fifo,
        PolicyName::Capacity => &Capacity,
        PolicyName::Fair => &Fair,
    }
}

/// Applications form one line for the whole cluster.
struct Fifo;

impl Policy for Fifo {
    fn weight(&self, _: &Entitlement) -> Option<f64> {
        None
    }

    fn order(&self) -> Order {
        Order::Fifo
    }
}

/// Idle capacity is lent in proportion to guarantees.
struct Capacity;

impl Policy for Capacity {
    fn weight(&self, queue: &Entitlement) -> Option<f64> {
        // Where everything is promised, the other queues still share leftovers by weight.
        let least = queue.weight * 1e-12;
        Some(queue.guarantee.unwrap_or(queue.unpromised).max(least))
    }

    fn order(&self) -> Order {
        Order::Fifo
    }
}

/// Queues share by weight, then users evenly, then each user's applications.
struct Fair;

impl Policy for Fair {
    fn weight(&self, queue: &Entitlement) -> Option<f64> {
        Some(queue.weight)
    }

    fn order(&self) -> Order {
        Order::Fair
    }
}
