//! A runner's only way out: the calls that it makes on its daemon's socket.
//!
//! The daemon speaks to the cluster with the node's key, so each call is checked to be on behalf
//! of one of that runner's own applications.

use std::sync::Arc;
use std::{net::IpAddr, time::Duration};

use bytes::Bytes;
use creel_auth::Member;
use creel_model::wire::runner::{CallBack, Tunnel};
use creel_model::wire::{DaemonCall, ManagerCall, NodeCall};
use creel_model::{Context, Result, refuse};
use creel_rpc::{Dial, Stream};
use tokio::net::UnixListener;

use crate::{
    compile, local_results, localize, master_session, shared_files, shuffle, tenant::Tenant,
};

/// How long to wait after `accept` fails, as it does when the daemon is out of file descriptors.
const ACCEPT_PAUSE: Duration = Duration::from_millis(50);

pub async fn serve(tenant: &Arc<Tenant>, listener: UnixListener) {
    loop {
        let Ok((socket, _)) = listener.accept().await else {
            tokio::time::sleep(ACCEPT_PAUSE).await;
            continue;
        };
        if socket.peer_cred().is_ok_and(|peer| peer.pid() == Some(tenant.process.pid()))
            && let Ok(stream) = socket.into_std().and_then(Stream::local)
        {
            tenant.daemon.spawn(handle_call(tenant.clone(), stream));
        }
    }
}

async fn handle_call(tenant: Arc<Tenant>, mut stream: Stream) {
    let Ok(call) = stream.reader.receive().await else { return };
    let answered = match call {
        DaemonCall::Attach(attach) => return drop(tenant.attachments.try_send((*attach, stream))),
        DaemonCall::CallBack(answer) => {
            return connect_asker(&tenant, *answer, stream).await;
        }
        DaemonCall::Tunnel(to) => tunnel(&tenant, *to, &mut stream).await,
        DaemonCall::Gather(wanted) => shuffle::gather(&tenant, *wanted, &mut stream).await,
        DaemonCall::Kept(kept) => stream.writer.send(&shuffle::keep(&tenant, *kept)).await,
        DaemonCall::Resolve(host) => stream.writer.send(&resolve(&host.0).await).await,
        DaemonCall::TrustedRoots(_) => stream.writer.send(&trusted_roots().await).await,
        DaemonCall::Localize(wanted) => {
            reply_unless_hung_up(&mut stream, localize::for_runner(&tenant, *wanted)).await
        }
        DaemonCall::Prefetch(wanted) => {
            reply_unless_hung_up(&mut stream, localize::prefetch(&tenant, *wanted)).await
        }
        DaemonCall::StoreFiles(files) => {
            reply_unless_hung_up(&mut stream, shared_files::store(&tenant, *files)).await
        }
        DaemonCall::Compile(wanted) => {
            reply_unless_hung_up(&mut stream, compile::compile(&tenant, *wanted)).await
        }
    };
    if let Err(refusal) = answered {
        stream.writer.refuse(refusal).await;
    }
}

async fn resolve(host: &str) -> Result<Vec<IpAddr>> {
    let found = tokio::net::lookup_host((host, 0)).await.context(|| format!("resolve {host}"))?;
    Ok(found.map(|address| address.ip()).collect())
}

async fn trusted_roots() -> Result<Vec<Bytes>> {
    let found = tokio::task::spawn_blocking(rustls_native_certs::load_native_certs).await;
    let roots = found.context(|| "read the trusted certificates")?.certs;
    Ok(roots.iter().map(|root| Bytes::copy_from_slice(root)).collect())
}

/// Gives `work` up if the caller hangs up, as it does when its task is killed.
async fn reply_unless_hung_up<T: serde::Serialize>(
    caller: &mut Stream,
    work: impl Future<Output = Result<T>>,
) -> Result<()> {
    tokio::select! {
        biased;
        answer = work => caller.writer.reply(answer?).await,
        _ = caller.reader.next::<()>() => Ok(()),
    }
}

async fn connect_asker(tenant: &Tenant, CallBack(number): CallBack, mut stream: Stream) {
    let reader = tenant.daemon.state.lock().askers.remove(&number);
    if let Some(reader) = reader
        && stream.writer.reply(()).await.is_ok()
    {
        reader.send(stream).ok();
    }
}

/// Checks the runner's next call, passes it to a manager or a node, and then copies bytes both ways.
/// The runner reads an error from here as the answer to that call.
async fn tunnel(tenant: &Tenant, to: Tunnel, runner: &mut Stream) -> Result<()> {
    let daemon = &tenant.daemon;
    runner.writer.reply(()).await?;
    let peer = match to {
        Tunnel::Manager => {
            let call = runner.reader.receive().await?;
            match &call {
                // The manager checks the master's token in this call.
                ManagerCall::Resume(_) => {}
                ManagerCall::Download(download) => tenant.check_owns(download.app)?,
                ManagerCall::ReadObject(read) => tenant.check_owns(read.app)?,
                ManagerCall::ReadStdin(read) => tenant.check_owns(read.0)?,
                ManagerCall::ReadSecrets(read) => tenant.check_owns(read.0)?,
                ManagerCall::ListTasks(list) => tenant.check_owns(list.app)?,
                ManagerCall::Authorize(ask) => tenant.check_owns(ask.app)?,
                ManagerCall::FindResults(find) => tenant.check_owns(find.app)?,
                ManagerCall::SaveResults(save) => tenant.check_owns(save.app)?,
                ManagerCall::Watch(watch) => tenant.check_owns(watch.app)?,
                ManagerCall::Upload(upload) if let Some(app) = upload.app => {
                    tenant.check_owns(app)?;
                }
                _ => refuse!(Denied, "a runner may not ask that of the manager"),
            }
            let mut manager = match call {
                ManagerCall::FindResults(find) if let Some(folder) = &daemon.options.results => {
                    let found = local_results::find(daemon, folder, *find).await?;
                    return runner.writer.reply(found).await;
                }
                ManagerCall::SaveResults(save) if let Some(folder) = &daemon.options.results => {
                    local_results::save(daemon, folder, *save).await?;
                    return runner.writer.reply(()).await;
                }
                ManagerCall::Download(_) | ManagerCall::Upload(_) => {
                    daemon.managers.dial_for_blobs().await?
                }
                _ => daemon.managers.dial().await?,
            };
            manager.writer.send(&call).await?;
            manager
        }
        Tunnel::Node(node) => {
            let NodeCall::OpenSession(open) = runner.reader.receive().await? else {
                refuse!(Denied, "a runner may not ask that of a node");
            };
            if node.name == daemon.name {
                return master_session::serve(daemon, *open, daemon.key, runner).await;
            }
            let (address, member) = (node.address.to_string(), Member::Node(node.name));
            let mut node = daemon.peers.dial(&address, member).await?;
            node.writer.send(&NodeCall::OpenSession(open)).await?;
            node
        }
    };
    runner.splice(peer).await.ok();
    Ok(())
}
