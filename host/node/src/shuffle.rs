//! The shuffle service: it answers for the outputs that runners keep, serves them to the other
//! nodes of the same application, and removes them when that ends. It never looks at their lines.

use std::time::{Duration, Instant};
use std::{collections::BTreeMap, collections::BTreeSet, fs, path::Path, sync::Arc};

use cap_std::{ambient_authority, fs::Dir};
use creel_auth::Member;
use creel_model::wire::node::FromNode;
use creel_model::wire::shuffle::{AskToFetch, Fetch, FetchAccess, Gather, KEPT, Kept, kept_path};
use creel_model::{
    AppId, Doing, Hash, KeptId, NODE_FAULT, Result, UserName, refusal, refuse, units::Size,
};
use creel_rpc::{Calls, Stream, Writer, broken};
use creel_shuffle::Run;
use tokio::io::AsyncWriteExt;

use crate::{daemon::Daemon, layout, layout::Layout, runners::Tenant, sessions::patiently};

/// One user's kept outputs may take the node's `--disk` divided by this.
const DISK_SHARE: u64 = 2;
/// What an output counts for at least.
const LEAST_BYTES: u64 = 4 << 10;
/// How much of an output is in memory at a time, for each reader.
const CHUNK: u64 = 256 << 10;
const REDIAL_PAUSE: Duration = Duration::from_millis(200);

/// What is kept on this node.
#[derive(Default)]
pub struct Ledger(BTreeMap<AppId, Holding>);

struct Holding {
    user: UserName,
    outputs: BTreeSet<KeptId>,
    bytes: u64,
}

impl Ledger {
    /// Takes stock of what was kept under earlier daemons.
    pub fn open(layout: &Layout) -> Self {
        let mut ledger = Self::default();
        let entries = |folder: &Path| fs::read_dir(folder).into_iter().flatten().flatten();
        for home in entries(&layout.dir.join("users")) {
            let Some(Ok(user)) = home.file_name().to_str().map(str::parse) else { continue };
            for kept in entries(&home.path().join(KEPT)).filter_map(|file| identify(&file)) {
                ledger.add(&user, &kept);
            }
        }
        ledger
    }

    pub fn apps(&self) -> Vec<AppId> {
        self.0.keys().copied().collect()
    }

    /// Returns whether the output is new.
    fn add(&mut self, user: &UserName, kept: &Kept) -> bool {
        let new = || Holding { user: user.clone(), outputs: Default::default(), bytes: 0 };
        let holding = self.0.entry(kept.app).or_insert_with(new);
        let is_new = holding.outputs.insert(kept.id);
        if is_new {
            holding.bytes = holding.bytes.saturating_add(kept.size.max(LEAST_BYTES));
        }
        is_new
    }

    fn bytes_of(&self, user: &UserName) -> u64 {
        self.0.values().filter(|holding| holding.user == *user).map(|holding| holding.bytes).sum()
    }

    pub fn end(&mut self, app: AppId, layout: &Layout) {
        let Some(Holding { user, outputs, .. }) = self.0.remove(&app) else { return };
        let Ok(home) = Dir::open_ambient_dir(layout.user(&user), ambient_authority()) else {
            return;
        };
        tokio::task::spawn_blocking(move || {
            outputs.into_iter().for_each(|id| drop(home.remove_file(kept_path(app, id))));
        });
    }
}

fn identify(file: &fs::DirEntry) -> Option<Kept> {
    let path = file.path();
    let id = KeptId::from_str_radix(path.extension()?.to_str()?, 16).ok()?;
    Some(Kept { app: layout::owner_of(&path)?, id, size: file.metadata().ok()?.len() })
}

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
        state.tell_manager(FromNode::Kept(kept.app, kept.size));
    }
    Ok(())
}

/// Joins a runner to the node that it wants outputs from.
pub async fn gather(tenant: &Tenant, wanted: Gather, runner: &mut Stream) -> Result<()> {
    let (daemon, Gather { app, node: name, partition, outputs }) = (&tenant.daemon, wanted);
    tenant.check_owns(app)?;
    if name == daemon.name {
        return send(daemon, app, partition, outputs, &mut runner.writer).await;
    }
    // Its daemon may only be restarting. The manager says when it is lost, unless it is only from
    // here that it cannot be reached.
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

/// Serves a node whose key is `holder`.
pub async fn serve(
    daemon: &Arc<Daemon>,
    fetch: Fetch,
    holder: Hash,
    stream: &mut Stream,
) -> Result<()> {
    let Fetch { token, partition, outputs } = fetch;
    let claims =
        patiently(daemon, |state, now| state.containers.verify(&token, holder, now)).await?;
    send(daemon, claims.app, partition, outputs, &mut stream.writer).await
}

async fn send(
    daemon: &Daemon,
    app: AppId,
    partition: u32,
    outputs: Vec<KeptId>,
    writer: &mut Writer,
) -> Result<()> {
    let user = daemon.state.lock().kept.0.get(&app).map(|holding| holding.user.clone());
    let home =
        user.map(|user| Dir::open_ambient_dir(daemon.layout.user(&user), ambient_authority()));
    let home = home.transpose().doing(|| "open the kept outputs")?;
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
