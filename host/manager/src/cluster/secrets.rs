//! Users' secrets. A value leaves the manager only for a node that runs a job which names it.

use std::collections::BTreeMap;

use creel_model::wire::user::SetSecret;
use creel_model::{AppId, Job, NodeName, Result, SecretName, SecretStatus, SecretValue, UserName};
use creel_model::{bounds, refusal, refuse};

use super::Cluster;
use crate::schema::{SECRETS, SecretRecord};

impl Cluster {
    fn secrets_of(&self, user: &UserName) -> Result<BTreeMap<SecretName, SecretRecord>> {
        Ok(self.records.get(SECRETS, user)?.unwrap_or_default())
    }

    pub fn set_secret(
        &mut self,
        user: &UserName,
        SetSecret { name, value }: SetSecret,
    ) -> Result<()> {
        let mut all = self.secrets_of(user)?;
        match value {
            Some(value) => drop(all.insert(name, SecretRecord { value, set: self.now })),
            None => drop(
                all.remove(&name).ok_or_else(|| refusal!(NotFound, "you have no secret {name}"))?,
            ),
        }
        if all.len() > bounds::SECRETS_PER_USER {
            refuse!(
                Limit,
                "a user may keep {} secrets\nhelp: remove one",
                bounds::SECRETS_PER_USER
            );
        }
        self.records.put(SECRETS, user, &all);
        Ok(())
    }

    pub fn list_secrets(&self, user: &UserName) -> Result<Vec<SecretStatus>> {
        let all = self.secrets_of(user)?.into_iter();
        let status = |(name, SecretRecord { value, set })| SecretStatus {
            name,
            set,
            version: value.version(),
        };
        Ok(all.map(status).collect())
    }

    pub fn read_secrets(
        &self,
        node: &NodeName,
        app: AppId,
    ) -> Result<Vec<(SecretName, SecretValue)>> {
        self.named_secrets(&self.owner_for_node(node, app)?, &self.apps[app].job)
    }

    pub(super) fn named_secrets(
        &self,
        owner: &UserName,
        job: &Job,
    ) -> Result<Vec<(SecretName, SecretValue)>> {
        if job.secrets.is_empty() {
            return Ok(Vec::new());
        }
        let all = self.secrets_of(owner)?;
        let find = |name: &SecretName| match all.get(name) {
            Some(secret) => Ok((name.clone(), secret.value.clone())),
            None => refuse!(
                NotFound,
                "there is no secret {name} of {owner}'s\nhelp: set it with `creel secret set {name}`"
            ),
        };
        job.secrets.iter().map(find).collect()
    }
}
