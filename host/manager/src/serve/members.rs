//! Joining, staying certified, delegating, and finding the active manager.

use std::time::{Duration, Instant};

use bytes::Bytes;
use creel_auth::Member;
use creel_model::wire::{
    AddManager, Join, Joined, ManagerRole, SharedStorage, SignInLink, user::Delegation,
};
use creel_model::{Result, Time, refusal, refuse, token::Secret};
use creel_rpc::Stream;

use super::RequestContext;
use crate::{blob_store, process::ManagerProcess};

pub fn standing(process: &ManagerProcess) -> ManagerRole {
    let active = process.active().ok().map(|active| active.term);
    ManagerRole { active, managers: process.voters(), web: process.web_url.get().cloned() }
}

/// Sends this manager's standing, and again whenever it changes. A standby answers this too.
pub async fn follow(
    process: &ManagerProcess,
    Stream { reader, writer }: &mut Stream,
) -> Result<()> {
    let (mut active, mut voters) = (process.active.subscribe(), process.store.standing());
    let mut sent = standing(process);
    writer.reply(&sent).await?;
    loop {
        tokio::select! {
            Ok(()) = active.changed() => {}
            Ok(()) = voters.changed() => {}
            _ = reader.next::<()>() => return Ok(()),
        }
        let now = standing(process);
        if now != sent && writer.send(&now).await.is_err() {
            return Ok(());
        }
        sent = now;
    }
}

/// Waits until `member` is revoked.
pub async fn revocation(process: &ManagerProcess, member: Member) {
    let mut revoked = process.revoked.subscribe();
    // A receiver that has lagged may have missed its own revocation, so it returns too. A member
    // that was not revoked connects again at once.
    while revoked.recv().await.is_ok_and(|whom| whom != member) {}
}

impl RequestContext<'_> {
    pub async fn join(&self, join: Join) -> Result<Joined> {
        let (process, connection) = (&self.caller.process, self.caller.connection()?);
        let member = self.active.with(|cluster| cluster.join(self.caller.key(), join));
        let member = self.active.saved().await.and(member)?;
        tracing::info!(target: "audit", from = %connection.remote_address(), "{member} joined");
        Ok(Joined {
            certificate: self.certify(&member)?,
            authority: process.authority.certificate().clone(),
            authority_key: (member == Member::Manager).then(|| process.authority.key_pem()),
            managers: process.voters(),
        })
    }

    pub async fn renew(&self) -> Result<Bytes> {
        match self.caller.is_node() {
            true => self.as_node(|_, _| Ok(()))?,
            false => self.as_user(|_, _| Ok(())).await?,
        }
        self.certify(&self.caller.member()?)
    }

    fn certify(&self, member: &Member) -> Result<Bytes> {
        let life = self.active.with(|cluster| cluster.config().timing.certificate_life.0);
        let key = &self.caller.connection()?.peer().key;
        self.caller.process.authority.issue(member, key, creel_os::now(), life)
    }

    fn check_joining_manager(&self) -> Result<()> {
        if self.caller.member()? != Member::Manager {
            refuse!(Denied, "that is for managers");
        }
        blob_store::require_shared(&self.active.blobs)
    }

    pub async fn share_storage(&self) -> Result<SharedStorage> {
        self.check_joining_manager()?;
        self.active.blobs.mark().await?;
        blob_store::stored(&self.caller.process)
    }

    pub async fn add_manager(&self, AddManager { id, address }: AddManager) -> Result<()> {
        self.check_joining_manager()?;
        self.active.store.add_voter(id, address.clone()).await?;
        tracing::info!(target: "audit", "the manager at {address} became a voter");
        Ok(())
    }

    /// A delegation token cannot be used to make or renew a token, or it would never have to
    /// expire.
    pub async fn create_token(&self, life: Duration) -> Result<Delegation> {
        self.caller.connection()?;
        self.audited("create a token", |cluster, user| cluster.create_token(user, life)).await
    }

    pub async fn create_link(&self) -> Result<SignInLink> {
        let process = &self.caller.process;
        let web = process.web_url.get().cloned();
        let web = web.ok_or_else(|| refusal!(Unavailable, "this manager serves no web UI"))?;
        let token = self.create_token(SignInLink::SESSION).await?.secret;
        Ok(SignInLink { web, code: process.sign_in_links.issue(token, Instant::now()) })
    }

    pub async fn renew_token(&self, token: Secret) -> Result<Time> {
        self.caller.connection()?;
        self.audited("renew a token", |cluster, user| cluster.renew_token(user, token)).await
    }

    pub async fn cancel_token(&self, token: Secret) -> Result<()> {
        self.audited("cancel a token", |cluster, user| cluster.cancel_token(user, token)).await
    }
}
