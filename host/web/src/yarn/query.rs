//! Queries, read as YARN reads them.

use std::collections::BTreeMap;

use creel_model::{Result, refuse};
use serde::{Deserialize, de::DeserializeOwned};

/// A query's list of words, with commas between them, in capitals. An empty list matches
/// everything.
#[derive(Default, Deserialize)]
#[serde(from = "String")]
pub struct WordList(pub Vec<String>);

impl From<String> for WordList {
    fn from(text: String) -> Self {
        let words = text.split(',').map(str::trim).filter(|word| !word.is_empty());
        Self(words.map(str::to_uppercase).collect())
    }
}

impl WordList {
    /// Refuses a list that has a word outside `known`.
    pub fn check(&self, known: &[&str]) -> Result<()> {
        match self.0.iter().find(|word| !known.contains(&word.as_str())) {
            Some(word) => refuse!(Invalid, "{word:?} is not one of {}", known.join(", ")),
            None => Ok(()),
        }
    }

    pub fn matches(&self, word: &str) -> bool {
        self.0.is_empty() || self.0.iter().any(|wanted| wanted.eq_ignore_ascii_case(word))
    }
}

/// Reads a query. As in YARN, a key that is repeated means the same as its values with commas
/// between them.
pub fn parse_query<T: DeserializeOwned>(pairs: Vec<(String, String)>) -> Result<T> {
    let mut values = BTreeMap::<_, Vec<_>>::new();
    pairs.into_iter().for_each(|(key, value)| values.entry(key).or_default().push(value));
    let joined = Vec::from_iter(values.iter().map(|(key, values)| (key, values.join(","))));
    let query = serde_urlencoded::to_string(joined).unwrap_or_default();
    serde_urlencoded::from_str(&query)
        .or_else(|error| refuse!(Invalid, "the query is not valid: {error}"))
}
