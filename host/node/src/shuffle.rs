//! The shuffle service: it takes over the outputs that runners keep, serves them to the other
//! nodes of the same application, and removes them when that ends. It never looks at their lines.

use std::sync::Arc;
use std::time::{Duration, Instant};

use cap_std::{ambient_authority, fs::Dir};
use creel_auth::Member;
use creel_model::wire::node::FromNode;
use creel_model::wire::shuffle::{AskToFetch, Fetch, FetchAccess, Gather, Kept, kept_path};
use creel_model::{AppId, Context, Hash, KeptId, NODE_FAULT, Result, refusal, refuse, units::Size};
use creel_rpc::{Calls, Stream, Writer, broken};
use creel_shuffle::Run;
use tokio::io::AsyncWriteExt;

use crate::{daemon::Daemon, tenant::Tenant};

/// One user's kept outputs may take the node's `--disk` divided by this.
const DISK_SHARE: u64 = 2;
/// How much of an output is in memory at a time, for each reader.
const CHUNK: u64 = 256 << 10;
const REDIAL_PAUSE: Duration = Duration::from_millis(200);

/// Takes over an output that a runner has written, unless its user's share of the disk is used up.
pub fn keep(tenant: &Tenant, kept: Kept) -> Result<()> {
    let (daemon, user) = (&tenant.daemon, &tenant.user);
    tenant.check_attached()?;
    let mut state = daemon.state.lock();
    if state.containers.user_of(kept.app) != Some(user) {
        refuse!(Denied, "{} has ended", kept.app);
    }
    let limit = daemon.offer.capacity.disk / DISK_SHARE;
    if state.kept.bytes_of(user).saturating_add(kept.size) > limit {
        refuse!(
            Limit,
            "{NODE_FAULT}: {user}'s map outputs on {} would pass {}, half of that node's disk\n\
             help: add a `--combiner`, or more nodes",
            daemon.name,
            Size(limit)
        );
    }
    if state.kept.add(user, &kept) {
        daemon.uplink.send(FromNode::Kept(kept.app, kept.size));
    }
    Ok(())
}

/// Connects a runner to the node that keeps the outputs that it wants.
pub async fn gather(tenant: &Tenant, wanted: Gather, runner: &mut Stream) -> Result<()> {
    let (daemon, Gather { app, node: name, partition, outputs }) = (&tenant.daemon, wanted);
    tenant.check_owns(app)?;
    if name == daemon.name {
        return send(daemon, app, partition, outputs, &mut runner.writer).await;
    }
    // The other node's daemon may only be restarting, so keep trying. If that node is lost, the manager
    // refuses the access. The deadline is for a node that the manager can reach and this one cannot.
    let expiry = daemon.state.lock().containers.terms().map(|terms| terms.node_expiry);
    let deadline = Instant::now() + expiry.unwrap_or_default();
    let source = loop {
        let ask = AskToFetch { app, node: name.clone() };
        let FetchAccess { node, token } = daemon.managers.call(ask).await?;
        let fetch = async {
            let mut source =
                daemon.peers.dial(&node.address.to_string(), Member::Node(node.name)).await?;
            source.call(Fetch { token, partition, outputs: outputs.clone() }).await.map(|()| source)
        };
        match fetch.await {
            Ok(source) => break source,
            Err(why) if Instant::now() > deadline => {
                refuse!(NotFound, "{name} cannot be reached: {why}")
            }
            Err(_) => tokio::time::sleep(REDIAL_PAUSE).await,
        }
    };
    runner.writer.reply(()).await?;
    runner.splice(source).await.ok();
    Ok(())
}

/// Sends outputs to another node, whose key is `holder`.
pub async fn serve(
    daemon: &Arc<Daemon>,
    fetch: Fetch,
    holder: Hash,
    stream: &mut Stream,
) -> Result<()> {
    let Fetch { token, partition, outputs } = fetch;
    let claims =
        daemon.check_token(|containers, now| containers.verify(&token, holder, now)).await?;
    send(daemon, claims.app, partition, outputs, &mut stream.writer).await
}

async fn send(
    daemon: &Daemon,
    app: AppId,
    partition: u32,
    outputs: Vec<KeptId>,
    writer: &mut Writer,
) -> Result<()> {
    let user = daemon.state.lock().kept.owner_of(app);
    let home =
        user.map(|user| Dir::open_ambient_dir(daemon.layout.user(&user), ambient_authority()));
    let home = home.transpose().context(|| "open the kept outputs")?;
    writer.reply(()).await?;
    for id in outputs {
        let file = home.as_ref().and_then(|home| home.open(kept_path(app, id)).ok());
        let run = file.and_then(|file| Run::open(file.into_std(), partition, id).ok());
        // From here a failure only cuts the stream short, which the reader notices.
        if send_one(run, writer).await.is_err() {
            break;
        }
    }
    Ok(())
}

async fn send_one(run: Option<Run>, writer: &mut Writer) -> Result<()> {
    let Some(((index, part), run)) = run.and_then(|run| Some((run.export().ok()?, Arc::new(run))))
    else {
        return writer.send(&None::<u64>).await;
    };
    writer.send(&Some(index.len() as u64 + part.end - part.start)).await?;
    writer.raw().write_all(&index).await.map_err(broken)?;
    for offset in part.clone().step_by(CHUNK as usize) {
        let (run, mut chunk) = (run.clone(), vec![0; CHUNK.min(part.end - offset) as usize]);
        let read =
            tokio::task::spawn_blocking(move || run.read_at(&mut chunk, offset).map(|()| chunk));
        let chunk = read.await.ok().and_then(Result::ok);
        let chunk = chunk.ok_or_else(|| refusal!(Failed, "a kept output could not be read"))?;
        writer.raw().write_all(&chunk).await.map_err(broken)?;
    }
    Ok(())
}
