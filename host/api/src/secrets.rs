//! A user's secrets, whose values are never shown.

use creel_model::SecretStatus;
use serde::Serialize;

#[derive(Serialize)]
pub struct SecretJson {
    name: String,
    /// When it was last set, in milliseconds since the Unix epoch.
    set: u64,
}

impl From<SecretStatus> for SecretJson {
    fn from(SecretStatus { name, set, .. }: SecretStatus) -> Self {
        Self { name: name.to_string(), set: set.0 }
    }
}
