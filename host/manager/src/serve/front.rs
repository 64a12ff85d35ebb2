//! The way in for users who come over HTTP with a delegation token. Their calls take the same
//! route, lane and checks as those that come over QUIC.

use std::sync::Arc;

use async_trait::async_trait;
use creel_model::{Result, User, token::Secret, wire::Standing};
use creel_net::{Dial, Stream};

use super::{Caller, Origin, members};
use crate::{cluster::Credential, host::Host};

#[derive(Clone)]
pub struct Front(Arc<Host>);

impl Front {
    pub(crate) fn new(host: Arc<Host>) -> Self {
        Self(host)
    }

    pub fn standing(&self) -> Standing {
        members::standing(&self.0)
    }

    /// Whom a delegation token stands for, and a way to make calls as them. Each call checks the
    /// token again.
    pub fn sign_in(&self, token: Secret) -> Result<(User, Arc<dyn Dial>)> {
        let credential = Credential::Delegation(token);
        let user = self.0.active()?.with(|cluster| cluster.authenticate(&credential))?;
        let caller = Caller {
            host: self.0.clone(),
            origin: Origin::Bearer(token),
            share: Some(self.0.lanes.share(Some(&user.name))),
            is_administrator: user.administrator.into(),
        };
        Ok((user, Arc::new(InProcess(Arc::new(caller)))))
    }
}

struct InProcess(Arc<Caller>);

#[async_trait]
impl Dial for InProcess {
    async fn dial(&self) -> Result<Stream> {
        self.0.pace().await;
        let (near, far) = Stream::pair();
        self.0.host.spawn(self.0.clone().answer(far));
        Ok(near)
    }
}
