//! `cache`, which looks after a user's stored results: their cluster's, or with no profile those of
//! embedded runs.

use clap::Subcommand;
use creel_model::wire::reuse::{ClearResults, MeasureResults};
use creel_model::{Result, ResultUsage, units::Size};

use crate::{cache, cluster::Profile, runtime::block_on, terminal};

#[derive(Subcommand)]
pub enum CacheCommand {
    /// Show how many results you have stored, and the room that they take
    Size,
    /// Forget all your stored results, so that every task runs again
    Clear,
}

impl CacheCommand {
    pub fn run(self, profile: &Profile) -> Result<()> {
        let is_local = profile.file().is_none();
        match self {
            Self::Size if is_local => print_usage(cache::results()?.usage()),
            Self::Size => {
                print_usage(block_on(profile.with(async |it| it.call(MeasureResults).await))?)
            }
            Self::Clear if is_local => cache::results()?.clear(),
            Self::Clear => block_on(profile.with(async |it| it.call(ClearResults).await)),
        }
    }
}

fn print_usage(ResultUsage { results, bytes }: ResultUsage) -> Result<()> {
    terminal::print_table(["RESULTS", "SIZE"], [[results.to_string(), Size(bytes).to_string()]])
}
