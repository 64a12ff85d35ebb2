//! The one-time codes by which a user at a terminal signs a browser in to the web UI.

use std::{collections::HashMap, time::Instant};

use creel_model::{Hash, token::Secret, wire::SignInLink};
use parking_lot::Mutex;

/// Maps the hash of each code to the delegation token that it is traded for, and its expiry. Each
/// entry counts against its user's tokens, which bounds the map.
#[derive(Default)]
pub struct SignInLinks(Mutex<HashMap<Hash, (Secret, Instant)>>);

impl SignInLinks {
    /// Returns a code for `token`. A link holds only the code, so it is worthless once opened.
    pub fn issue(&self, token: Secret, now: Instant) -> Secret {
        let code = Secret(creel_os::random());
        let mut links = self.0.lock();
        links.retain(|_, (_, expires)| now < *expires);
        links.insert(Hash::of(&code.0), (token, now + SignInLink::LIFE));
        code
    }

    pub fn redeem(&self, code: Secret, now: Instant) -> Option<Secret> {
        let (token, expires) = self.0.lock().remove(&Hash::of(&code.0))?;
        (now < expires).then_some(token)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_link_expires() {
        let links = SignInLinks::default();
        let token = Secret([7; 32]);
        let now = Instant::now();
        let [prompt, late] = [(); 2].map(|()| links.issue(token, now));
        assert_eq!(links.redeem(prompt, now + SignInLink::LIFE / 2), Some(token));
        assert_eq!(links.redeem(late, now + SignInLink::LIFE), None);
    }
}
