//! `login`, `admin` and `token`: who belongs to the cluster, and how it is run.

use std::{collections::BTreeMap, path::Path, path::PathBuf, time::Duration};

use clap::{Args, Subcommand, ValueEnum};
use creel_client::Client;
use creel_model::units::{GIB, Size, Span};
use creel_model::wire::user::{CancelToken, CreateToken, GetNode, RenewToken};
use creel_model::wire::{Role, admin::*};
use creel_model::{Doing, GroupName, ManagerStatus, NodeName, NodeState, QueueName, Result, Time};
use creel_model::{Usage, UserName, refusal, refuse};
use creel_net::{Bearer, Managers, Ticket};
use serde_json::json;
use tokio::io::AsyncReadExt;

use crate::terminal::{self, row};
use crate::{attend::patient, cluster::Profile, console::Console, daemons};

/// How often `drain --wait` looks.
const DRAIN_CHECK: Duration = Duration::from_millis(200);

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
        writable.doing(|| format!("write {}", path.display()))?;

        let credentials = Managers::join(&ticket, Role::User).await?;
        let user = credentials.member()?;
        if path.is_file() {
            let old = path.with_added_extension("old");
            std::fs::rename(&path, &old).doing(|| format!("replace {}", path.display()))?;
            terminal::say(format!("the earlier profile is now {}", old.display()));
        }
        credentials.save(&path)?;
        terminal::say(format!("logged in as {user}; the profile is {}", path.display()));
        Ok(())
    }
}

#[derive(Subcommand)]
pub enum Admin {
    /// Print a ticket with which a node, a user or a manager can join
    Invite {
        #[command(subcommand)]
        whom: Whom,
        /// How many times it works
        #[arg(long, global = true, value_name = "N", default_value = "1")]
        uses: std::num::NonZeroU32,
        /// How long it works for
        #[arg(long, global = true, value_name = "DURATION", default_value = "24h")]
        expires: Span,
    },
    /// Withdraw the keys, tickets and tokens of a user or a node, and close its connections
    #[command(subcommand)]
    Revoke(Revoked),
    /// Apply the manager's configuration file again: all of it, or none
    Reload,
    /// Stop a queue, which then drains, or start it again
    Queue { action: QueueAction, name: QueueName },
    /// Give a node no more work, and decommission it once what it has is done
    Drain {
        node: NodeName,
        /// Return only then
        #[arg(long)]
        wait: bool,
    },
    /// Take a node out of service now; its tasks run again elsewhere
    Exclude { node: NodeName },
    /// Put a drained or excluded node back into service
    Readmit { node: NodeName },
    /// Replace the key that signs tokens; no task is disturbed
    RollKeys,
    /// List the managers
    Managers {
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Make a standby the active manager
    HandOver {
        /// Which one [default: any]
        address: Option<String>,
    },
    /// Take a manager out of the cluster for good
    RemoveManager { address: String },
    /// Save the cluster's authority and state, for `creel manager --restore`
    Backup { file: PathBuf },
    /// Report what users and queues have consumed
    Usage(UsageQuery),
}

#[derive(Subcommand)]
pub enum Whom {
    /// For `creel node --join TICKET`
    Node,
    /// For `creel login TICKET`
    User {
        name: UserName,
        /// A group that the user is in
        #[arg(long, value_delimiter = ',')]
        group: Vec<GroupName>,
        /// Make the user an administrator of the cluster
        #[arg(long)]
        admin: bool,
    },
    /// For `creel manager --join TICKET`
    Manager,
}

#[derive(Subcommand)]
pub enum Revoked {
    /// A user, who needs a new ticket to come back
    User { name: UserName },
    /// A node, which needs a new ticket to come back
    Node { name: NodeName },
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum QueueAction {
    Stop,
    Start,
}

impl Admin {
    pub async fn run(self, client: &Client) -> Result<()> {
        let serve = |node, service| client.call(SetNodeService { node, service });
        match self {
            Self::Invite { whom, uses, expires } => {
                let invitee = match whom {
                    Whom::Node => Invitee::Node,
                    Whom::Manager => Invitee::Manager,
                    Whom::User { name, group: groups, admin: administrator } => {
                        Invitee::User { name, groups, administrator }
                    }
                };
                let invite = Invite { invitee, uses: uses.get(), life: expires.0 };
                terminal::print(Ticket(client.call(invite).await?))
            }
            Self::Revoke(Revoked::User { name }) => client.call(Revoke::User(name)).await,
            Self::Revoke(Revoked::Node { name }) => client.call(Revoke::Node(name)).await,
            Self::Reload => client.call(Reload).await,
            Self::Queue { action, name: queue } => {
                client.call(SetQueueState { queue, stopped: action == QueueAction::Stop }).await
            }
            Self::Drain { node, wait } => {
                serve(node.clone(), Service::Draining).await?;
                if wait { drained(client, node).await } else { Ok(()) }
            }
            Self::Exclude { node } => serve(node, Service::Excluded).await,
            Self::Readmit { node } => serve(node, Service::Admitted).await,
            Self::RollKeys => client.call(RollKeys).await,
            Self::Managers { json } => print_managers(&client.call(ListManagers).await?, json),
            Self::HandOver { address } => client.manager().call(HandOver(address)).await,
            Self::RemoveManager { address } => client.manager().call(RemoveManager(address)).await,
            Self::Backup { file } => backup(client, &file).await,
            Self::Usage(query) => query.run(client).await,
        }
    }
}

async fn drained(client: &Client, node: NodeName) -> Result<()> {
    let client = patient(client, Duration::MAX, Console::new().voice());
    loop {
        let status = client.call(GetNode(node.clone())).await?.status;
        match status.state {
            NodeState::Decommissioned | NodeState::Lost => return Ok(()),
            NodeState::Running => refuse!(Failed, "{node} was readmitted before it had drained"),
            NodeState::Draining | NodeState::Unhealthy => tokio::time::sleep(DRAIN_CHECK).await,
        }
    }
}

fn print_managers(managers: &[ManagerStatus], json: bool) -> Result<()> {
    let state = |manager: &ManagerStatus| if manager.active { "active" } else { "standby" };
    if json {
        let object = |manager: &ManagerStatus| json!({"address": manager.address, "state": state(manager), "answering": manager.answering});
        return terminal::print_json(&Vec::from_iter(managers.iter().map(object)));
    }
    let row = |manager: &ManagerStatus| {
        row![manager.address, state(manager), if manager.answering { "" } else { "not answering" }]
    };
    terminal::print_table(["ADDRESS", "STATE", "PROBLEM"], managers.iter().map(row))
}

/// The file holds the authority's key, so only its owner can read it.
async fn backup(client: &Client, path: &Path) -> Result<()> {
    let writing = || format!("write {}", path.display());
    let folder = Path::new(".").join(path.parent().unwrap_or(path));
    let temporary = tempfile::NamedTempFile::new_in(folder).doing(writing)?;
    let mut file = tokio::fs::File::from_std(temporary.reopen().doing(writing)?);
    let (BackupSummary { bytes, blobs_at }, stream) = client.manager().open(Backup).await?;
    let copied = tokio::io::copy(&mut stream.reader.take(bytes), &mut file).await.doing(writing)?;
    if copied < bytes {
        return Err(creel_net::broken("the backup was cut short"));
    }
    file.sync_all().await.doing(writing)?;
    temporary.persist(path).doing(writing)?;
    terminal::print(format!(
        "{} holds the cluster's authority and state ({}); keep it secret.\n\
         Blobs are not included: back up {blobs_at} as well.",
        path.display(),
        Size(bytes)
    ))
}

#[derive(Args)]
pub struct UsageQuery {
    /// The start, in UTC: 2030-01-31, 2030-01-31T09:00:00Z, or a time ago such as 7d
    #[arg(long, value_name = "TIME", value_parser = moment)]
    from: Option<Time>,
    /// The end, written the same way
    #[arg(long, value_name = "TIME", value_parser = moment)]
    to: Option<Time>,
    /// Sum by this alone [default: by both]
    #[arg(long)]
    by: Option<Grouping>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Grouping {
    User,
    Queue,
}

fn moment(text: &str) -> Result<Time> {
    let exact = |text: &str| humantime::parse_rfc3339_weak(text).ok().map(Time::from);
    let ago = || std::time::SystemTime::now().checked_sub(text.parse::<Span>().ok()?.0);
    let time = exact(text).or_else(|| exact(&format!("{text}T00:00:00")));
    time.or_else(|| ago().map(Time::from)).ok_or_else(|| {
        refusal!(Invalid, "{text:?} is not a time such as 2030-01-31, 2030-01-31T09:00:00Z or 7d")
    })
}

#[derive(serde::Serialize)]
struct UsageSum {
    #[serde(skip_serializing_if = "Option::is_none")]
    user: Option<UserName>,
    #[serde(skip_serializing_if = "Option::is_none")]
    queue: Option<QueueName>,
    #[serde(flatten)]
    usage: Usage,
}

impl UsageQuery {
    async fn run(self, client: &Client) -> Result<()> {
        let mut sums = BTreeMap::<_, Usage>::new();
        for row in client.call(GetUsage { from: self.from, to: self.to }).await? {
            let user = (self.by != Some(Grouping::Queue)).then_some(row.user);
            let queue = (self.by != Some(Grouping::User)).then_some(row.queue);
            sums.entry((user, queue)).or_default().add(row.usage);
        }
        let sums = sums.into_iter().map(|((user, queue), usage)| UsageSum { user, queue, usage });
        if self.json {
            return terminal::print_json(&Vec::from_iter(sums));
        }
        let row = |UsageSum { user, queue, usage }| {
            row![
                terminal::or_blank(user),
                terminal::or_blank(queue),
                format!("{:.1}", usage.vcore_seconds),
                format!("{:.1}", usage.memory_seconds / GIB as f64),
                format!("{:.1}", usage.master_vcore_seconds),
                format!("{:.1}", usage.master_memory_seconds / GIB as f64),
                usage.fuel,
                Size(usage.stored_bytes),
            ]
        };
        let headings = [
            "USER",
            "QUEUE",
            "VCORE-SECONDS",
            "GIB-SECONDS",
            "MASTER VCORE-S",
            "MASTER GIB-S",
            "FUEL",
            "STORED",
        ];
        terminal::print_table(headings, sums.map(row))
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
                terminal::print(Bearer(delegation.secret))?;
                delegation.expires
            }
            Self::Renew { token } => client.call(RenewToken(token.parse::<Bearer>()?.0)).await?,
            Self::Cancel { token } => {
                return client.call(CancelToken(token.parse::<Bearer>()?.0)).await;
            }
        };
        terminal::say(format!("the token expires at {expires}"));
        Ok(())
    }
}
