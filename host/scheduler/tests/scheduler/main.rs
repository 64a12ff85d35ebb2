//! The scheduler, stepped by hand in simulated time.

mod config;
mod placement;
mod preemption;
mod properties;
mod queues;
mod scenario;
mod shares;
mod simulation;
