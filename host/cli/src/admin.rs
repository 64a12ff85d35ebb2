//! `admin`: who belongs to the cluster, and how it is run.

use std::{path::Path, path::PathBuf, time::Duration};

use clap::{Subcommand, ValueEnum};
use creel_api::ManagerJson;
use creel_auth::Ticket;
use creel_client::Client;
use creel_model::units::{Size, Span};
use creel_model::wire::{admin::*, user::GetNode};
use creel_model::{Context, GroupName, ManagerStatus, NodeName, NodeState, QueueName, Result};
use creel_model::{UserName, refuse};
use creel_os::Replacement;
use creel_rpc::Calls;
use tokio::io::AsyncReadExt;

use crate::terminal::{self, row};
use crate::{console::Console, outage, usage::UsageQuery};

/// How often `drain --wait` asks for the node's state.
const DRAIN_POLL_INTERVAL: Duration = Duration::from_millis(200);

#[derive(Subcommand)]
pub enum Admin {
    /// Print a ticket with which a node, a user or a manager can join
    Invite {
        #[command(subcommand)]
        target: InviteTarget,
        /// How many times it works
        #[arg(long, global = true, value_name = "N", default_value = "1")]
        uses: std::num::NonZeroU32,
        /// How long it works for
        #[arg(long, global = true, value_name = "DURATION", default_value = "24h")]
        expires: Span,
    },
    /// Withdraw the keys, tickets and tokens of a user or a node, and close its connections
    #[command(subcommand)]
    Revoke(RevokeTarget),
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
pub enum InviteTarget {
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
pub enum RevokeTarget {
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
        let set_service = |node, service| client.call(SetNodeService { node, service });
        match self {
            Self::Invite { target, uses, expires } => {
                let invitee = match target {
                    InviteTarget::Node => Invitee::Node,
                    InviteTarget::Manager => Invitee::Manager,
                    InviteTarget::User { name, group: groups, admin: administrator } => {
                        Invitee::User { name, groups, administrator }
                    }
                };
                let invite = Invite { invitee, uses: uses.get(), life: expires.0 };
                terminal::print(Ticket(client.call(invite).await?))
            }
            Self::Revoke(RevokeTarget::User { name }) => client.call(Revoke::User(name)).await,
            Self::Revoke(RevokeTarget::Node { name }) => client.call(Revoke::Node(name)).await,
            Self::Reload => client.call(Reload).await,
            Self::Queue { action, name: queue } => {
                client.call(SetQueueState { queue, stopped: action == QueueAction::Stop }).await
            }
            Self::Drain { node, wait } => {
                set_service(node.clone(), NodeService::Draining).await?;
                if wait { wait_until_drained(client, node).await } else { Ok(()) }
            }
            Self::Exclude { node } => set_service(node, NodeService::Excluded).await,
            Self::Readmit { node } => set_service(node, NodeService::Admitted).await,
            Self::RollKeys => client.call(RollKeys).await,
            Self::Managers { json } => print_managers(client.call(ListManagers).await?, json),
            Self::HandOver { address } => client.manager().call(HandOver(address)).await,
            Self::RemoveManager { address } => client.manager().call(RemoveManager(address)).await,
            Self::Backup { file } => backup(client, &file).await,
            Self::Usage(query) => query.run(client).await,
        }
    }
}

async fn wait_until_drained(client: &Client, node: NodeName) -> Result<()> {
    let client = outage::wait_out(client, Duration::MAX, Console::new().notices());
    loop {
        let status = client.call(GetNode(node.clone())).await?.status;
        match status.state {
            NodeState::Decommissioned | NodeState::Lost => return Ok(()),
            NodeState::Running => refuse!(Failed, "{node} was readmitted before it had drained"),
            NodeState::Draining | NodeState::Unhealthy => {
                tokio::time::sleep(DRAIN_POLL_INTERVAL).await
            }
        }
    }
}

fn print_managers(managers: Vec<ManagerStatus>, json: bool) -> Result<()> {
    let managers = Vec::from_iter(managers.into_iter().map(ManagerJson::from));
    if json {
        return terminal::print_json(&managers);
    }
    let row = |manager: &ManagerJson| {
        row![manager.address, manager.state, if manager.answering { "" } else { "not answering" }]
    };
    terminal::print_table(["ADDRESS", "STATE", "PROBLEM"], managers.iter().map(row))
}

/// Saves a backup. The file holds the authority's key, so only its owner can read it.
async fn backup(client: &Client, path: &Path) -> Result<()> {
    let writing = || format!("write {}", path.display());
    let replacement = Replacement::of(path).context(writing)?;
    let mut file = tokio::fs::File::from_std(replacement.file().try_clone().context(writing)?);
    let (BackupSummary { bytes, blobs_at }, stream) = client.manager().open(Backup).await?;
    let copied =
        tokio::io::copy(&mut stream.reader.take(bytes), &mut file).await.context(writing)?;
    if copied < bytes {
        return Err(creel_rpc::broken("the backup was cut short"));
    }
    replacement.commit().context(writing)?;
    terminal::print(format!(
        "{} holds the cluster's authority and state ({}); keep it secret.\n\
         Blobs are not included: back up {blobs_at} as well.",
        path.display(),
        Size(bytes)
    ))
}
