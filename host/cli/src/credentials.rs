//! `login` and `token`: how a user comes to be known to a cluster.

use std::path::Path;

use clap::{Args, Subcommand};
use creel_auth::DelegationToken;
use creel_client::Client;
use creel_model::wire::Role;
use creel_model::wire::user::{CancelToken, CreateToken, RenewToken};
use creel_model::{Context, Result, refuse, units::Span};
use creel_net::Managers;

use crate::{cluster::Profile, daemons, terminal};

#[derive(Args)]
pub struct Login {
    /// What `creel admin invite user` printed; `-` reads it from standard input
    ticket: String,
}

impl Login {
    pub async fn run(self, profile: &Profile) -> Result<()> {
        let ticket = match self.ticket.as_str() {
            "-" => daemons::read_ticket(Path::new("/dev/stdin"))?,
            text => text.parse()?,
        };
        let Some(path) = profile.path() else {
            refuse!(Invalid, "there is no configuration folder\nhelp: give `--profile FILE`");
        };
        // A ticket works once, so find out first whether its profile can be written.
        let folder = Path::new(".").join(path.parent().unwrap_or(&path));
        let writable =
            std::fs::create_dir_all(&folder).and_then(|()| tempfile::tempfile_in(&folder));
        writable.context(|| format!("write {}", path.display()))?;

        let credentials = Managers::join(&ticket, Role::User).await?;
        let user = credentials.member()?;
        if path.is_file() {
            let old = path.with_added_extension("old");
            std::fs::rename(&path, &old).context(|| format!("replace {}", path.display()))?;
            terminal::say(format!("the earlier profile is now {}", old.display()));
        }
        credentials.save(&path)?;
        terminal::say(format!("logged in as {user}; the profile is {}", path.display()));
        Ok(())
    }
}

/// Tokens are parsed after the arguments, so that a usage error does not repeat one.
#[derive(Subcommand)]
pub enum Token {
    /// Print a new token
    Create {
        /// How long it lasts, and how far each renewal extends it
        #[arg(long, value_name = "DURATION", default_value = "24h")]
        expires: Span,
    },
    /// Extend a token's life
    Renew { token: String },
    /// End a token now
    Cancel { token: String },
}

impl Token {
    pub async fn run(self, client: &Client) -> Result<()> {
        let expires = match self {
            Self::Create { expires } => {
                let delegation = client.call(CreateToken { life: expires.0 }).await?;
                terminal::print(DelegationToken(delegation.secret))?;
                delegation.expires
            }
            Self::Renew { token } => {
                client.call(RenewToken(token.parse::<DelegationToken>()?.0)).await?
            }
            Self::Cancel { token } => {
                return client.call(CancelToken(token.parse::<DelegationToken>()?.0)).await;
            }
        };
        terminal::say(format!("the token expires at {expires}"));
        Ok(())
    }
}
