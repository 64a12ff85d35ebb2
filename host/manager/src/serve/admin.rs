//! Administrators' calls. Each that changes something leaves a line in the audit log.

use creel_model::wire::admin::{BackupSummary, Invitation, Invite, Invitee, Revoke};
use creel_model::wire::admin::{SetNodeService, SetQueueState};
use creel_model::{Context, ManagerStatus, Result, User, refuse};
use creel_rpc::Stream;

use super::RequestContext;
use crate::{blob_store, cluster::Cluster, process::read_config, upgrades};

pub(super) fn require_administrator(user: &User) -> Result<()> {
    if !user.administrator {
        refuse!(Denied, "{} is not one of the cluster's administrators", user.name);
    }
    Ok(())
}

impl RequestContext<'_> {
    /// Acts for an administrator, who must use their own key. With a delegation token, which
    /// expires, they could otherwise make credentials that last.
    async fn administer<T>(
        &self,
        action: impl std::fmt::Display,
        act: impl FnOnce(&mut Cluster) -> Result<T>,
    ) -> Result<T> {
        self.audited(action, |cluster, user| {
            self.caller.connection()?;
            require_administrator(user).and_then(|()| act(cluster))
        })
        .await
    }

    pub async fn invite(&self, invite: Invite) -> Result<Invitation> {
        let action = match &invite.invitee {
            Invitee::User { name, administrator: true, .. } => {
                format!("invite administrator {name}")
            }
            Invitee::User { name, .. } => format!("invite user {name}"),
            Invitee::Node | Invitee::PoolNode(_) => "invite a node".into(),
            Invitee::Manager => "invite a manager".into(),
        };
        let secret = self.administer(action, |cluster| {
            if invite.invitee == Invitee::Manager {
                blob_store::require_shared(&self.active.blobs)?;
            }
            cluster.invite(invite)
        });
        Ok(self.caller.process.invitation(secret.await?))
    }

    pub async fn revoke(&self, whom: Revoke) -> Result<()> {
        let action = match &whom {
            Revoke::User(name) => format!("revoke user {name}"),
            Revoke::Node(name) => format!("revoke node {name}"),
        };
        self.administer(action, |cluster| cluster.revoke(whom.clone())).await?;
        match whom {
            // Whoever is given this name next must not inherit results that came of its secrets.
            Revoke::User(name) => crate::eviction::clear(self.active, name).await,
            Revoke::Node(_) => Ok(()),
        }
    }

    pub async fn reload(&self) -> Result<()> {
        let text = self.read_new_config().await;
        self.administer("reload", |cluster| cluster.reload(text?)).await?;
        // The collector may be asleep for longer than the new retention.
        self.active.garbage.notify_one();
        Ok(())
    }

    /// Reads this manager's configuration file, and checks that the other voters can read it too.
    async fn read_new_config(&self) -> Result<String> {
        // Only an administrator may make this manager call the others.
        self.as_user_unsaved(|_, user| require_administrator(user)).await?;
        let process = &self.caller.process;
        let Some(file) = &process.config_file else {
            refuse!(
                Invalid,
                "the active manager, {}, has no configuration file to read\n\
                 help: start it with `--config FILE`",
                process.address
            );
        };
        let text = read_config(file)?;
        upgrades::require_readable_by_voters(process, &text).await.map(|()| text)
    }

    pub async fn set_queue_state(
        &self,
        SetQueueState { queue, stopped }: SetQueueState,
    ) -> Result<()> {
        let action = format!("{} queue {queue}", if stopped { "stop" } else { "start" });
        self.audited(action, |cluster, user| cluster.set_queue_state(user, queue, stopped)).await
    }

    pub async fn set_node_service(
        &self,
        SetNodeService { node, service }: SetNodeService,
    ) -> Result<()> {
        let action = format!("set node {node} to {service:?}");
        self.administer(action, |cluster| cluster.set_service(&node, service)).await
    }

    pub async fn roll_keys(&self) -> Result<()> {
        self.administer("roll keys", |cluster| {
            cluster.roll_keys();
            Ok(())
        })
        .await
    }

    pub async fn list_managers(&self) -> Result<Vec<ManagerStatus>> {
        self.as_user(|_, _| Ok(())).await?;
        let process = &self.caller.process;
        let status = |address: String| ManagerStatus {
            active: address == process.address,
            answering: process.store.hears(&address),
            address,
        };
        Ok(process.voters().into_iter().map(status).collect())
    }

    pub async fn hand_over(&self, to: Option<String>) -> Result<()> {
        let action = format!("hand over to {:?}", to.as_deref().unwrap_or("any standby"));
        self.administer(action, |cluster| {
            cluster.write_all_usage();
            Ok(())
        })
        .await?;
        self.active.store.hand_over(to).await
    }

    pub async fn remove_manager(&self, address: String) -> Result<()> {
        self.administer(format!("remove the manager at {address:?}"), |_| Ok(())).await?;
        self.active.store.remove_voter(&address).await
    }

    pub async fn backup(&self, stream: &mut Stream) -> Result<()> {
        self.administer("back up", |_| Ok(())).await?;
        let making = || "make a backup";
        let folder = tempfile::tempdir_in(self.caller.process.home.dir()).context(making)?;
        let store = self.active.store.clone();
        let path = folder.path().join("backup");
        let written = tokio::task::spawn_blocking(move || store.backup(&path).map(|n| (n, path)));
        let (bytes, path) = written.await.context(making)??;
        let mut file = tokio::fs::File::open(path).await.context(making)?;
        drop(folder);
        stream
            .writer
            .reply(BackupSummary { bytes, blobs_at: self.active.blobs.location() })
            .await?;
        // A failure cannot be reported after the reply, but the caller sees too few bytes.
        tokio::io::copy(&mut file, stream.writer.raw()).await.ok();
        Ok(())
    }
}
