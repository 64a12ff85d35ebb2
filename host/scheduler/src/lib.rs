//! Decides who gets which container. It does no I/O, reads no clock and starts no thread, and the
//! same calls always give the same decisions.
//!
//! Tell a [`Scheduler`] what has changed, then call [`Scheduler::schedule`]; call it also at
//! [`Scheduler::next_wake`]. Messages can be late, so the public methods ignore applications, nodes
//! and containers that they do not know. Below them, keys are always valid, and a stale one panics.
//!
//! Each module uses only those that are listed below it.
//!
//! | Module | Its job |
//! | --- | --- |
//! | `scheduler` | The public methods |
//! | `preemption` | Makes room for requests that do not fit. A new rule for that goes here |
//! | `growth` | Decides how many nodes each pool should start |
//! | `why`, `status` | Explain why an application waits, and report on the queues |
//! | `tables` | Holds the tables, and makes the changes that touch several of them |
//! | `fit` | Refuses a container that could never fit |
//! | `claims` | The room that is kept back for particular requests |
//! | `requests`, `containers`, `queues`, `apps` | One table each. A new policy goes in `queues` |
//! | `parking` | Keeps searches away from the requests whose own nodes are full |
//! | `placement` | Chooses the node for a container |
//! | `nodes` | The nodes and their free room, and the sizes of those that pools could add |
//! | `tree` | The order in which requests are served |

mod api;
mod apps;
mod claims;
mod containers;
mod fit;
mod growth;
mod measure;
mod nodes;
mod parking;
mod placement;
mod preemption;
mod queues;
mod requests;
mod scheduler;
pub mod simulate;

mod status;
mod tables;
mod tree;
mod why;

pub use self::api::*;
pub use self::scheduler::Scheduler;
