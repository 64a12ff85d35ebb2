//! A browser's session with the web UI.

use creel_model::{ClusterId, User};
use serde::Serialize;

/// The answer to signing in.
#[derive(Serialize)]
pub struct SignedInJson {
    /// The half of the session's token that the page keeps, in hexadecimal.
    pub half: String,
}

/// Who is signed in, and to what.
#[derive(Serialize)]
pub struct SessionJson {
    user: UserJson,
    cluster: String,
    version: &'static str,
}

#[derive(Serialize)]
struct UserJson {
    name: String,
    groups: Vec<String>,
    administrator: bool,
}

impl SessionJson {
    pub fn new(user: &User, cluster: ClusterId, version: &'static str) -> Self {
        let user = UserJson {
            name: user.name.to_string(),
            groups: user.groups.iter().map(ToString::to_string).collect(),
            administrator: user.administrator,
        };
        Self { user, cluster: cluster.to_string(), version }
    }
}
