//! The calls of `wit/steps.wit`, behind a trait so that a test can stand in for them.

use creel_sdk::steps::{self, Listing, StepDetails};
use creel_sdk::{Result, api::Content};

pub trait Lister {
    fn describe(&self) -> Result<Vec<StepDetails>>;
    fn list_tasks(&self, step: usize, outputs: &[Content]) -> Result<Listing>;
    fn stdout_path(&self, task: u64) -> Result<Option<String>>;
}

pub struct HostLister;

impl Lister for HostLister {
    fn describe(&self) -> Result<Vec<StepDetails>> {
        steps::describe().map_err(steps::error)
    }

    fn list_tasks(&self, step: usize, outputs: &[Content]) -> Result<Listing> {
        steps::list_tasks(step as u32, outputs).map_err(steps::error)
    }

    fn stdout_path(&self, task: u64) -> Result<Option<String>> {
        steps::stdout_path(task).map_err(steps::error)
    }
}
