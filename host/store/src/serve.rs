//! Answers the Raft calls that other voters make, in the form that `peers` sends them.

use creel_model::{Context, Result, codec, refuse};
use creel_rpc::{Stream, Writer, broken};
use serde::Serialize;
use tokio::io::{AsyncReadExt, BufReader};

use crate::peers::{Appended, CHUNK, Header, Request};
use crate::{COMMIT_BYTES, disk::blocking, image::Image, raft::Snapshot, voter::Voter};

const REQUEST_BYTES: u64 = 2 * COMMIT_BYTES as u64;

/// Answers the calls on one stream.
pub async fn serve(voter: &Voter, mut stream: Stream) -> Result<()> {
    while let Some(header) = stream.reader.next().await? {
        if let Err(why) = answer(voter, header, &mut stream).await {
            stream.writer.refuse(why.clone()).await;
            return Err(why);
        }
    }
    Ok(())
}

async fn answer(voter: &Voter, Header { to, length }: Header, stream: &mut Stream) -> Result<()> {
    if to != voter.id {
        refuse!(NotFound, "voter {to} is no longer at this address");
    }
    if length > REQUEST_BYTES {
        refuse!(Limit, "a request of {length} bytes is past the limit of {REQUEST_BYTES}");
    }
    let mut body = Vec::new();
    (&mut stream.reader).take(length).read_to_end(&mut body).await.map_err(broken)?;
    let request = codec::decode(&body)?;
    drop(body);

    let (raft, writer) = (&voter.raft, &mut stream.writer);
    match request {
        Request::Append(request) => {
            let appended = raft.append_entries(request).await;
            reply(writer, appended.map(|it| -> Appended { it.map_err(Into::into) })).await
        }
        Request::PreVote(request) => reply(writer, raft.pre_vote(request).await).await,
        Request::Vote(request) => reply(writer, raft.vote(request).await).await,
        Request::TakeOver(ask) => reply(writer, raft.handle_transfer_leader(ask).await).await,
        Request::Snapshot(vote, meta) => {
            let snapshot = Snapshot { meta, snapshot: receive_image(voter, stream).await? };
            reply(&mut stream.writer, raft.install_full_snapshot(vote, snapshot).await).await
        }
    }
}

async fn reply(
    writer: &mut Writer,
    outcome: Result<impl Serialize, impl std::error::Error + 'static>,
) -> Result<()> {
    writer.reply(outcome.context(|| "answer another manager")?).await
}

/// Gathers an image in a file without a name, so that a broken transfer leaves nothing behind.
async fn receive_image(voter: &Voter, stream: &mut Stream) -> Result<Image> {
    let dir = voter.disk.dir();
    let receiving = || format!("receive a snapshot in {}", dir.display());
    let mut file = tokio::fs::File::from_std(tempfile::tempfile_in(dir).context(receiving)?);
    stream.writer.reply(()).await?;
    let mut source = BufReader::with_capacity(CHUNK, &mut stream.reader);
    tokio::io::copy_buf(&mut source, &mut file).await.context(receiving)?;
    let file = file.into_std().await;
    blocking(|| Image::read(file, "the leader's snapshot")).await
}
