//! The scheduler, stepped by hand in simulated time.

mod bounds;
mod config;
mod fairness;
mod growth;
mod placement;
mod preemption;
mod properties;
mod queues;
mod scenario;
mod shares;
mod simulation;
