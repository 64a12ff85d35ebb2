//! Joining, staying certified, delegating, and finding the active manager.

use std::time::Duration;

use bytes::Bytes;
use creel_auth::Member;
use creel_model::wire::{AddManager, Join, Joined, SharedStorage, Standing, user::Delegation};
use creel_model::{Result, Time, refuse, token::Secret};
use creel_rpc::Stream;

use super::Visit;
use crate::{host::Host, storage};

pub fn standing(host: &Host) -> Standing {
    let active = host.active().ok().map(|active| active.term);
    Standing { active, managers: host.voters(), web: host.reception.url.get().cloned() }
}

pub async fn follow(host: &Host, Stream { reader, writer }: &mut Stream) -> Result<()> {
    let (mut active, mut voters) = (host.active.subscribe(), host.store.standing());
    let mut said = standing(host);
    writer.reply(&said).await?;
    loop {
        tokio::select! {
            Ok(()) = active.changed() => {}
            Ok(()) = voters.changed() => {}
            _ = reader.next::<()>() => return Ok(()),
        }
        let now = standing(host);
        if now != said && writer.send(&now).await.is_err() {
            return Ok(());
        }
        said = now;
    }
}

/// Waits until `member` is revoked.
pub async fn revocation(host: &Host, member: Member) {
    let mut revoked = host.revoked.subscribe();
    // One who has missed some of the news is disconnected too, and comes straight back.
    while revoked.recv().await.is_ok_and(|whom| whom != member) {}
}

impl Visit<'_> {
    pub async fn join(&self, join: Join) -> Result<Joined> {
        let (host, connection) = (&self.caller.host, self.caller.connection()?);
        let member = self.active.with(|cluster| cluster.join(self.caller.key(), join));
        let member = self.active.saved().await.and(member)?;
        tracing::info!(target: "audit", from = %connection.remote_address(), "{member} joined");
        Ok(Joined {
            certificate: self.certify(&member)?,
            authority: host.authority.certificate().clone(),
            authority_key: (member == Member::Manager).then(|| host.authority.key_pem()),
            managers: host.voters(),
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
        self.caller.host.authority.issue(member, key, creel_os::now(), life)
    }

    fn check_newcomer(&self) -> Result<()> {
        if self.caller.member()? != Member::Manager {
            refuse!(Denied, "that is for managers");
        }
        storage::require_shared(&self.active.blobs)
    }

    pub async fn share_storage(&self) -> Result<SharedStorage> {
        self.check_newcomer()?;
        self.active.blobs.mark().await?;
        storage::stored(&self.caller.host)
    }

    pub async fn add_manager(&self, AddManager { id, address }: AddManager) -> Result<()> {
        self.check_newcomer()?;
        self.active.store.add_voter(id, address.clone()).await?;
        tracing::info!(target: "audit", "the manager at {address} became a voter");
        Ok(())
    }

    /// A delegation token cannot make or extend one, or it would never have to expire.
    pub async fn create_token(&self, life: Duration) -> Result<Delegation> {
        self.caller.connection()?;
        self.audited("create a token", |cluster, user| cluster.create_token(user, life)).await
    }

    pub async fn renew_token(&self, token: Secret) -> Result<Time> {
        self.caller.connection()?;
        self.audited("renew a token", |cluster, user| cluster.renew_token(user, token)).await
    }

    pub async fn cancel_token(&self, token: Secret) -> Result<()> {
        self.audited("cancel a token", |cluster, user| cluster.cancel_token(user, token)).await
    }
}
