//! Managers of different releases in one cluster.
//!
//! Releases that speak one protocol may still differ in the configuration keys that they know, and
//! the configuration in force is replicated as text. Two rules keep that from stopping a manager:
//!
//! - A reload is refused while a voter that answers could not read the new text.
//! - A voter that was away for such a reload goes on voting, but declines to be the active manager.
//!   If it is elected, it hands over to a voter that can read the text.

use std::time::Duration;

use creel_auth::Member;
use creel_model::wire::{CheckConfig, ConfigCheck};
use creel_model::{Refusal, Result, refusal, refuse};

use crate::process::{ManagerProcess, RELEASE};

/// How long another voter has to say whether it can read a configuration.
const CHECK_TIMEOUT: Duration = Duration::from_secs(3);
/// How long a leader that cannot be active waits before it looks for a successor again.
const HAND_OVER_INTERVAL: Duration = Duration::from_secs(1);

/// Answers another manager's [`CheckConfig`].
pub fn check_config(process: &ManagerProcess, text: &str) -> ConfigCheck {
    let problem = (process.parse_config)(text).err().map(|why| why.cause().into());
    ConfigCheck { release: RELEASE.into(), problem }
}

/// Refuses a configuration that another voter says it cannot read. A voter that is down does not
/// stand in the way, since a reload may be what the outage calls for.
pub async fn require_readable_by_voters(process: &ManagerProcess, text: &str) -> Result<()> {
    for (voter, answer) in ask_voters(process, text).await {
        match answer {
            Ok(ConfigCheck { problem: None, .. }) => {}
            Ok(ConfigCheck { problem: Some(problem), release }) => refuse!(
                Invalid,
                "the manager at {voter}, which runs Creel {release}, cannot read that \
                 configuration: {problem}\n\
                 help: upgrade every manager to Creel {RELEASE} first, or leave that setting out"
            ),
            Err(why) => tracing::warn!(
                "the manager at {voter} did not say whether it can read the configuration: {}",
                why.cause()
            ),
        }
    }
    Ok(())
}

/// Logs why this manager, though it votes, will not be the active one.
pub fn report_unreadable(why: &Refusal) {
    tracing::error!("{}; it votes, but will not be active until it is upgraded", why.cause());
}

/// Passes the lead to a voter that can read the stored configuration. If there is none yet, this
/// returns after a pause, for the caller to try again.
pub async fn decline_to_lead(process: &ManagerProcess, text: &str) {
    for (voter, answer) in ask_voters(process, text).await {
        if answer.is_ok_and(|check| check.problem.is_none())
            && process.store.hand_over(Some(voter)).await.is_ok()
        {
            return;
        }
    }
    tokio::time::sleep(HAND_OVER_INTERVAL).await;
}

async fn ask_voters(process: &ManagerProcess, text: &str) -> Vec<(String, Result<ConfigCheck>)> {
    let ask = async |voter: String| {
        let call = async {
            let mut stream = process.peers.dial(&voter, Member::Manager).await?;
            stream.call(CheckConfig(text.into())).await
        };
        let answer = tokio::time::timeout(CHECK_TIMEOUT, call).await;
        (voter, answer.unwrap_or_else(|_| Err(refusal!(Unavailable, "it does not answer"))))
    };
    futures::future::join_all(process.other_voters().into_iter().map(ask)).await
}
