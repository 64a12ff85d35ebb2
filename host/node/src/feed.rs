//! Sends another node a large input that this one has, or is still getting.
//!
//! The bytes are not checked here, since the receiver checks every range.

use std::{fs::File, sync::Arc};

use cap_std::fs::{Dir, OpenOptions, OpenOptionsExt};
use creel_model::token::BlobClaims;
use creel_model::wire::peer::FetchBlob;
use creel_model::{Hash, Result, Visibility, refusal, refuse};
use creel_rpc::ranges::{self, RANGE_BYTES};
use creel_rpc::{Writer, blob::BlobSource};
use tokio::{io::AsyncWriteExt, sync::watch};

use crate::{daemon::Daemon, layout::Scope};

/// Serves the node whose key is `holder`.
pub async fn serve(
    daemon: &Daemon,
    FetchBlob { token, offset }: FetchBlob,
    holder: Hash,
    writer: &mut Writer,
) -> Result<()> {
    let claims =
        daemon.check_token(|containers, now| containers.verify(&token, holder, now)).await?;
    let BlobClaims { app, blob, .. } = claims;
    let Ok(_permit) = daemon.feeds.try_acquire() else {
        refuse!(Limit, "node {} is feeding as many nodes as it may", daemon.name);
    };
    let whole = || Some((open_cached(daemon, &claims)?.into(), watch::channel(blob.size).1));
    let found: Option<(Arc<File>, _)> = daemon.downloads.find(app, blob).or_else(whole);
    let missing = || refusal!(NotFound, "node {} does not have blob {}", daemon.name, blob.hash);
    let (file, mut written) = found.ok_or_else(missing)?;
    writer.reply(()).await?;

    // From here a failure only cuts the stream short, which the reader notices.
    for start in (offset..blob.size).step_by(RANGE_BYTES as usize) {
        let length = ranges::length(blob, start);
        if written.wait_for(|written| *written >= start + length as u64).await.is_err() {
            break;
        }
        let source = BlobSource::File(file.clone(), 0);
        let read = tokio::task::spawn_blocking(move || source.read_blocking(start, length));
        let Ok(Ok(range)) = read.await else { break };
        if writer.raw().write_all(&range).await.is_err() {
            break;
        }
    }
    Ok(())
}

/// Opens any cached copy that the application itself could be given.
fn open_cached(daemon: &Daemon, BlobClaims { app, user, blob }: &BlobClaims) -> Option<File> {
    let path = |visibility| daemon.layout.blob(Scope { user, app: *app, visibility }, blob.hash);
    // The user's runner can write in its folder, so no link there may lead out of it, and a named
    // pipe must not hold up the daemon.
    let open_own = |visibility| {
        let (home, path) = (daemon.layout.user(user), path(visibility));
        let mut options = OpenOptions::new();
        options.read(true).custom_flags(rustix::fs::OFlags::NONBLOCK.bits() as i32);
        let folder = Dir::open_ambient_dir(&home, cap_std::ambient_authority()).ok()?;
        Some(folder.open_with(path.strip_prefix(home).ok()?, &options).ok()?.into_std())
    };
    File::open(path(Visibility::Public))
        .ok()
        .or_else(|| open_own(Visibility::Private))
        .or_else(|| open_own(Visibility::Application))
}
