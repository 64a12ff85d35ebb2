//! The ResourceManager's REST API, with YARN's paths, field names, types and units.

mod apps;
mod cluster;
mod scheduler;

use axum::{Router, routing::get};
use creel_model::{Resource, Result, refuse, units::MIB};

use crate::Shared;

pub fn routes() -> Router<Shared> {
    Router::new()
        .route("/", get(cluster::info))
        .route("/info", get(cluster::info))
        .route("/metrics", get(cluster::metrics))
        .route("/nodes", get(cluster::nodes))
        .route("/nodes/{id}", get(cluster::node))
        .route("/scheduler", get(scheduler::describe))
        .route("/apps", get(apps::list))
        .route("/apps/{id}", get(apps::describe))
        .route("/apps/{id}/appattempts", get(apps::attempts))
        .route("/apps/{id}/state", get(apps::state).put(apps::kill))
        .route("/apps/{id}/queue", get(apps::queue))
        .route("/apps/{id}/priority", get(apps::priority).put(apps::set_priority))
}

/// YARN counts in whole numbers. Rounding up keeps a small container from showing as nothing.
fn megabytes(amount: Resource) -> u64 {
    amount.memory.div_ceil(MIB)
}

fn vcores(amount: Resource) -> u64 {
    amount.millicores.div_ceil(1000)
}

/// A query's list of words, with commas between them, in capitals. Empty matches everything.
#[derive(Default, serde::Deserialize)]
#[serde(from = "String")]
struct Words(Vec<String>);

impl From<String> for Words {
    fn from(text: String) -> Self {
        let words = text.split(',').map(str::trim).filter(|word| !word.is_empty());
        Self(words.map(str::to_uppercase).collect())
    }
}

impl Words {
    fn check(&self, known: &[&str]) -> Result<()> {
        match self.0.iter().find(|word| !known.contains(&word.as_str())) {
            Some(word) => refuse!(Invalid, "{word:?} is not one of {}", known.join(", ")),
            None => Ok(()),
        }
    }

    fn admit(&self, word: &str) -> bool {
        self.0.is_empty() || self.0.iter().any(|wanted| wanted.eq_ignore_ascii_case(word))
    }
}

/// As in YARN, a key that is repeated means the same as its values with commas between.
fn parse_query<T: serde::de::DeserializeOwned>(pairs: Vec<(String, String)>) -> Result<T> {
    let mut values = std::collections::BTreeMap::<_, Vec<_>>::new();
    pairs.into_iter().for_each(|(key, value)| values.entry(key).or_default().push(value));
    let joined = Vec::from_iter(values.iter().map(|(key, values)| (key, values.join(","))));
    let query = serde_urlencoded::to_string(joined).unwrap_or_default();
    serde_urlencoded::from_str(&query)
        .or_else(|error| refuse!(Invalid, "the query is not valid: {error}"))
}
