//! Finding the active manager, and following it through restarts and failovers.
//!
//! A member stays connected to every manager, and each says when it becomes the active one. So a
//! failover is noticed when the new manager is ready, not when the old one's silence times out.

use std::sync::{Arc, Mutex};
use std::{collections::BTreeMap, path::PathBuf, time::Duration};

use async_trait::async_trait;
use creel_model::wire::{Follow, Join, ManagerRole, Renew, Role};
use creel_model::{Refusal, Result, Term, refusal};
use tokio::{
    sync::{mpsc, watch},
    task::{AbortHandle, JoinSet},
};

use crate::{Connection, Credentials, Endpoint};
use creel_auth::{Member, PrivateKey, Ticket};
use creel_rpc::{Calls, Dial, Stream};

/// How long [`Dial::dial`] waits for there to be an active manager.
const ACTIVE_MANAGER_TIMEOUT: Duration = Duration::from_secs(5);
const REDIAL_PAUSE: Duration = Duration::from_millis(100);

#[derive(Clone, Default)]
struct ManagersView {
    addresses: Vec<String>,
    /// The connection to each manager that has answered.
    open: BTreeMap<String, Connection>,
    /// The managers that claim to be active. There can be several, since one manager may be known
    /// by two addresses, and a deposed one may not know it yet.
    claims: BTreeMap<String, Connection>,
    /// The newest term heard of, which is the term of every claim that is kept.
    term: Term,
    /// The manager that reported the newest term. If that same manager reports a lower one, it has
    /// been restored from a backup, and is believed.
    term_from: String,
    /// Why each of the other managers cannot be reached.
    troubles: BTreeMap<String, Refusal>,
}

impl ManagersView {
    fn connection(&self) -> Option<&Connection> {
        self.claims.values().find(|connection| !connection.is_closed())
    }

    /// A refusal that waiting will not mend, if every manager has given one.
    fn rejection(&self) -> Option<&Refusal> {
        let refused = |at| self.troubles.get(at).is_some_and(|trouble| !trouble.is_transient());
        self.troubles.values().next().filter(|_| self.addresses.iter().all(refused))
    }
}

/// Credentials, and the file that is kept in step with them.
struct CredentialsFile {
    credentials: Mutex<Credentials>,
    file: PathBuf,
}

impl CredentialsFile {
    fn get(&self) -> Credentials {
        self.credentials.lock().expect("no panic while locked").clone()
    }

    fn change(&self, change: impl FnOnce(&mut Credentials)) {
        let mut credentials = self.credentials.lock().expect("no panic while locked");
        let old = credentials.clone();
        change(&mut credentials);
        // A later login may have put another key in the file.
        if *credentials != old
            && Credentials::load(&self.file).is_ok_and(|saved| saved.key == old.key)
            && let Err(refusal) = credentials.save(&self.file)
        {
            tracing::warn!("{refusal}");
        }
    }
}

/// Dials whichever manager is active. Clones share the connections, which close with the last.
#[derive(Clone)]
pub struct Managers {
    endpoint: Endpoint,
    view: watch::Receiver<ManagersView>,
    kept: Option<Arc<CredentialsFile>>,
    _tasks: Arc<JoinSet<()>>,
}

impl Managers {
    /// Starts connecting. With a `file`, the credentials in it are kept current: the managers'
    /// addresses as they change, and the certificate as it ages.
    pub fn new(endpoint: Endpoint, credentials: Credentials, file: Option<PathBuf>) -> Self {
        let mut managers = Self::at(endpoint, credentials.managers.clone());
        if let Some(file) = file {
            let mut tasks = JoinSet::new();
            let kept = Arc::new(CredentialsFile { credentials: Mutex::new(credentials), file });
            tasks.spawn(managers.clone().keep_current(kept.clone()));
            (managers.kept, managers._tasks) = (Some(kept), Arc::new(tasks));
        }
        managers
    }

    fn at(endpoint: Endpoint, addresses: Vec<String>) -> Self {
        let (publish, view) = watch::channel(ManagersView { addresses, ..ManagersView::default() });
        let mut tasks = JoinSet::new();
        tasks.spawn(track(endpoint.clone(), publish));
        Self { endpoint, view, kept: None, _tasks: Arc::new(tasks) }
    }

    /// Makes a key and trades `ticket` for its certificate.
    pub async fn join(Ticket(ticket): &Ticket, role: Role) -> Result<Credentials> {
        let key = PrivateKey::generate();
        let managers = Self::at(Endpoint::stranger(ticket.pin, &key)?, ticket.managers.clone());
        let joined = managers.dial().await?.call(Join { secret: ticket.secret, role }).await;
        managers.close().await;
        joined.map(|joined| Credentials {
            managers: joined.managers,
            authority: joined.authority,
            certificate: joined.certificate,
            key: key.pem(),
            authority_key: joined.authority_key,
        })
    }

    /// The connection to the active manager. It is closed when another takes over.
    pub async fn connection(&self) -> Result<Connection> {
        let mut view = self.view.clone();
        let settled =
            view.wait_for(|view| view.connection().is_some() || view.rejection().is_some());
        tokio::time::timeout(ACTIVE_MANAGER_TIMEOUT, settled).await.ok();
        let view = self.view.borrow();
        view.connection().cloned().ok_or_else(|| {
            view.rejection().cloned().unwrap_or_else(|| {
                let trouble = |at: &String| match view.troubles.get(at) {
                    Some(trouble) => trouble.to_string(),
                    None => format!("{at}: no answer"),
                };
                refusal!(
                    Unavailable,
                    "cannot reach the cluster's manager ({})\n\
                     help: check that `creel manager` or `creel up` is running there, and that \
                     nothing blocks its UDP port",
                    view.addresses.iter().map(trouble).collect::<Vec<_>>().join("; ")
                )
            })
        })
    }

    /// Tells the managers that this member is leaving, which frees what they hold for it.
    pub async fn close(&self) {
        // A short command would otherwise end before what it has learnt is written.
        if let Some(kept) = &self.kept {
            kept.change(|credentials| credentials.managers = self.view.borrow().addresses.clone());
        }
        let open = self.view.borrow().open.clone();
        self.endpoint.close().await;
        // A connection sends its closing packet in the step that closes it, so the process may end
        // right after this.
        for connection in open.values() {
            connection.closed().await;
        }
    }

    async fn keep_current(self, kept: Arc<CredentialsFile>) {
        let mut view = self.view.clone();
        while let credentials = kept.get()
            && let Ok(due) = credentials.renewal_due()
        {
            let wait = due - creel_os::now();
            tokio::select! {
                Ok(addresses) = changed_addresses(&mut view, &credentials.managers) => {
                    kept.change(|credentials| credentials.managers = addresses);
                }
                () = tokio::time::sleep(wait), if !wait.is_zero() => {}
                renewed = self.call(Renew), if wait.is_zero() => match renewed {
                    Ok(certificate) => {
                        self.endpoint.replace_certificate(&certificate);
                        kept.change(|credentials| credentials.certificate = certificate);
                    }
                    Err(refusal) => tracing::debug!("the certificate was not renewed: {refusal}"),
                },
            }
            if wait.is_zero() {
                // If this machine's clock is far ahead, even a new certificate seems due for
                // renewal.
                tokio::time::sleep(Duration::from_secs(1)).await;
            }
        }
    }
}

async fn changed_addresses(
    view: &mut watch::Receiver<ManagersView>,
    known: &[String],
) -> Result<Vec<String>, watch::error::RecvError> {
    Ok(view.wait_for(|view| view.addresses != known).await?.addresses.clone())
}

#[async_trait]
impl Dial for Managers {
    async fn dial(&self) -> Result<Stream> {
        self.connection().await?.dial().await
    }

    async fn dial_for_blobs(&self) -> Result<Stream> {
        self.connection().await?.dial_for_blobs().await
    }

    async fn dial_for_files(&self) -> Option<Stream> {
        self.connection().await.ok()?.dial_for_files().await
    }
}

type ManagerUpdate = (String, Result<(Connection, ManagerRole)>);

/// Follows each manager in the view, and folds what they say into it.
async fn track(endpoint: Endpoint, view: watch::Sender<ManagersView>) {
    let (report, mut reports) = mpsc::unbounded_channel::<ManagerUpdate>();
    let mut tasks = JoinSet::new();
    let mut followed = BTreeMap::<String, AbortHandle>::new();
    loop {
        let addresses = view.borrow().addresses.clone();
        for (_, task) in followed.extract_if(.., |address, _| !addresses.contains(address)) {
            task.abort();
        }
        for address in addresses {
            followed.entry(address).or_insert_with_key(|address| {
                tasks.spawn(follow(endpoint.clone(), address.clone(), report.clone()))
            });
        }
        let Some((address, news)) = reports.recv().await else { return };
        view.send_modify(|view| apply_update(view, address, news));
    }
}

fn apply_update(view: &mut ManagersView, address: String, news: Result<(Connection, ManagerRole)>) {
    view.claims.remove(&address);
    view.open.remove(&address);
    view.open.extend(news.iter().map(|(connection, _)| (address.clone(), connection.clone())));
    let trouble = match news {
        Ok((connection, ManagerRole { active: Some(term), managers, .. }))
            if term >= view.term || address == view.term_from =>
        {
            view.term_from.clone_from(&address);
            if std::mem::replace(&mut view.term, term) != term {
                // Calls that wait on a deposed manager fail now, and are made again.
                let deposed = std::mem::take(&mut view.claims);
                deposed.values().for_each(|old| old.close("another manager is active"));
            }
            view.troubles.remove(&address);
            view.claims.insert(address, connection);
            // An address that works from here stays, even if the manager advertises another.
            let own = view.claims.keys().filter(|at| !managers.contains(at));
            view.addresses = own.chain(&managers).cloned().collect();
            view.open.retain(|at, _| view.addresses.contains(at));
            return;
        }
        Ok((_, ManagerRole { managers, .. })) => {
            let unknown = |manager: &String| !view.addresses.contains(manager);
            let unknown: Vec<_> = managers.into_iter().filter(unknown).collect();
            view.addresses.extend(unknown);
            refusal!(Unavailable, "{address}: not the active manager")
        }
        Err(trouble) => trouble,
    };
    view.troubles.insert(address, trouble);
}

async fn follow(endpoint: Endpoint, address: String, report: mpsc::UnboundedSender<ManagerUpdate>) {
    loop {
        let listen = async {
            let connection = endpoint.connect(&address, &Member::Manager).await?;
            let (mut standing, mut stream) = connection.open(Follow).await?;
            loop {
                report.send((address.clone(), Ok((connection.clone(), standing)))).ok();
                standing = stream.reader.receive().await?;
            }
        };
        let Err::<std::convert::Infallible, Refusal>(trouble) = listen.await;
        let pause = if trouble.is_transient() { REDIAL_PAUSE } else { ACTIVE_MANAGER_TIMEOUT };
        report.send((address.clone(), Err(trouble))).ok();
        tokio::time::sleep(pause).await;
    }
}

#[cfg(test)]
mod tests {
    use std::net::Ipv4Addr;

    use creel_model::wire::ManagerCall;

    use super::*;
    use crate::bind;
    use creel_auth::Authority;

    /// A connection that ends in silence counts against its user until it times out. QUIC's pacing
    /// may delay a closing packet, which then arrives last.
    #[tokio::test]
    async fn a_command_that_exits_as_soon_as_it_has_closed_has_said_so() {
        let socket = bind((Ipv4Addr::LOCALHOST, 0).into()).unwrap();
        let (addresses, life) =
            (vec![socket.local_addr().unwrap().to_string()], ACTIVE_MANAGER_TIMEOUT * 1000);
        let issued = Credentials::issue(&Authority::generate(), &Member::Manager, addresses, life);
        let credentials = issued.unwrap();
        let manager = Endpoint::server(&credentials, socket).unwrap();
        let (tell, mut endings) = mpsc::unbounded_channel();
        let serve = move |connection: Connection| {
            let tell = tell.clone();
            async move {
                let mut stream = connection.accept().await.unwrap();
                stream.reader.receive::<ManagerCall>().await.unwrap();
                let standing = ManagerRole { active: Some(1), managers: Vec::new(), web: None };
                stream.writer.reply(standing).await.unwrap();
                tell.send(connection.closed().await).ok();
            }
        };
        tokio::spawn(async move { manager.accept(serve).await });

        for credentials in std::iter::repeat_n(credentials, 40) {
            let command = async move {
                let managers = Managers::new(Endpoint::client(&credentials)?, credentials, None);
                managers.connection().await?;
                managers.close().await;
                Result::<()>::Ok(())
            };
            let run = || tokio::runtime::Runtime::new().unwrap().block_on(command);
            tokio::task::spawn_blocking(run).await.unwrap().unwrap();
        }
        for _ in 0..32 {
            let ending = endings.recv().await.unwrap();
            assert!(ending.message.contains("closed by peer"), "{ending}");
        }
    }
}
