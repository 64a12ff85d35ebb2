//! The scheduler, stepped by hand in simulated time.

mod bounds;
mod config;
mod fairness;
mod placement;
mod preemption;
mod properties;
mod queues;
mod scenario;
mod shares;
mod simulation;
