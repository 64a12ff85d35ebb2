//! What the master of a workflow needs of each part of it: an array, or a MapReduce.

use creel_sdk::api::{Entry, File, Step, TaskResult};
use creel_sdk::{Cluster, Master, PoolId, Result};

/// A stage is made once its steps have their tasks. It may be given the entries of earlier attempts
/// before it is started.
pub trait Stage {
    /// `inherited` has the outputs of the earlier steps that every task gets.
    fn start(&mut self, inherited: Option<File>);

    /// Gives the stage's pool tasks, and returns whether the stage is still running. It may unpack
    /// another page of tasks only if `may_open`.
    fn advance(&mut self, master: &mut Master, may_open: bool) -> Result<bool>;

    fn pool(&self) -> Option<PoolId>;

    /// Decides what the journal is to say of a result.
    fn entry_for(
        &mut self,
        _: &(dyn Cluster + 'static),
        result: TaskResult,
    ) -> Result<Option<Entry>> {
        Ok(Some(Entry::Task(result)))
    }

    /// Whether a result that the journal holds already is the one that counts.
    fn is_repeat(&self, _id: u64) -> bool {
        false
    }

    /// Updates the stage from an entry of the journal, this attempt's or an earlier one's.
    fn apply(&mut self, master: &mut Master, entry: &Entry) -> Result<()>;

    fn lose_node(&mut self, _node: &str) {}

    fn holds_a_page(&self) -> bool {
        false
    }

    /// How far it has got, if that is more than the counts of tasks say.
    fn progress(&self) -> Option<String> {
        None
    }

    /// Once it has ended: what it has to say, as an error if it has failed.
    fn summary(&self) -> Result<String, String>;
}

/// The name that the user gave the step. A MapReduce's steps are named after it.
pub fn name_of(step: &Step, is_mapreduce: bool) -> &str {
    match is_mapreduce {
        true => step.name.strip_suffix("map").map_or("", |name| name.trim_end_matches('.')),
        false => &step.name,
    }
}
