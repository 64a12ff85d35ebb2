//! Raft's calls between voters, both ends.
//!
//! A stream carries one call after another. A request can be larger than a frame, so it travels as
//! a [`Header`] frame and then raw bytes; the reply is one frame.

use std::{fs::File, sync::Arc, time::Duration};

use creel_model::{Doing, Refusal, Result, codec, refusal, refuse};
use creel_rpc::{Stream, Writer, broken};
use openraft::errors::{RPCError, ReplicationClosed, StreamingError, Unreachable};
use openraft::raft::{AppendEntriesRequest, AppendResult, SnapshotResponse, StreamAppendError};
use openraft::raft::{TransferLeaderRequest, TransferLeaderResponse, VoteRequest, VoteResponse};
use openraft::{BasicNode, RaftNetworkFactory, RaftNetworkV2, network::RPCOption};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use tokio::io::{AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::{net::unix::pipe, sync::RwLock};

use crate::raft::{LogId, Snapshot, SnapshotMeta, Types, Vote};
use crate::{COMMIT_BYTES, Network, disk::blocking, image::Image, voter::Voter};

const REQUEST_BYTES: u64 = 2 * COMMIT_BYTES as u64;
const CHUNK: usize = 1 << 20;
/// How long a peer may take to be dialled, to accept a chunk or to reply. Failures are noticed by
/// the lease and the election timer, so this only frees a call that would never end.
const STALL: Duration = Duration::from_secs(5);

#[derive(Serialize, Deserialize)]
struct Header {
    /// A voter that lost its folder comes back at the same address with a new id. It must not
    /// answer for the old one, whose votes and entries it has forgotten.
    to: u64,
    length: u64,
}

#[derive(Serialize, Deserialize)]
enum Request {
    Append(AppendEntriesRequest<Types>),
    PreVote(VoteRequest<Types>),
    Vote(VoteRequest<Types>),
    TakeOver(TransferLeaderRequest<Types>),
    /// After an empty reply, an [`Image`] fills the rest of the stream. A second reply follows.
    Snapshot(Vote, SnapshotMeta),
}

/// An [`AppendResult`] in the form that can be encoded.
type Appended = Result<Option<LogId>, StreamAppendError<Types>>;

#[derive(Clone)]
pub struct Peers {
    pub network: Arc<dyn Network>,
    /// Read-locked while a snapshot is sent, since its receiver will need the entries after it.
    pub transfers: Arc<RwLock<()>>,
}

impl RaftNetworkFactory<Types> for Peers {
    type Network = Peer;

    async fn new_client(&mut self, id: u64, node: &BasicNode) -> Peer {
        Peer { peers: self.clone(), id, address: node.addr.clone(), idle: None }
    }
}

pub struct Peer {
    peers: Peers,
    id: u64,
    address: String,
    /// The stream of the last call, if that ended well.
    idle: Option<Stream>,
}

async fn promptly<T>(step: impl Future<Output = Result<T>>) -> Result<T> {
    tokio::time::timeout(STALL, step).await.map_err(|_| refusal!(Unavailable, "no answer"))?
}

async fn send_raw(writer: &mut Writer, bytes: &[u8]) -> Result<()> {
    for chunk in bytes.chunks(CHUNK) {
        promptly(async { writer.raw().write_all(chunk).await.map_err(broken) }).await?;
    }
    Ok(())
}

fn unreachable(why: Refusal) -> Unreachable<Types> {
    Unreachable::new(&why)
}

impl Peer {
    async fn open<T: DeserializeOwned>(&mut self, request: Request) -> Result<(T, Stream)> {
        let mut stream = match self.idle.take() {
            Some(stream) => stream,
            None => promptly(self.peers.network.dial(&self.address)).await?,
        };
        let body = codec::encode(&request);
        promptly(stream.writer.send(&Header { to: self.id, length: body.len() as u64 })).await?;
        send_raw(&mut stream.writer, &body).await?;
        Ok((promptly(stream.reader.reply()).await?, stream))
    }

    async fn call<T: DeserializeOwned>(&mut self, request: Request) -> Result<T, RPCError<Types>> {
        let (reply, stream) = self.open(request).await.map_err(unreachable)?;
        self.idle = Some(stream);
        Ok(reply)
    }

    async fn send_snapshot(
        &mut self,
        vote: Vote,
        Snapshot { meta, snapshot: image }: Snapshot,
    ) -> Result<SnapshotResponse<Types>> {
        let ((), Stream { mut reader, mut writer }) =
            self.open(Request::Snapshot(vote, meta)).await?;
        let _transfer = self.peers.transfers.read().await;

        let sending = || "send a snapshot";
        let (sink, mut source) = pipe::pipe().doing(sending)?;
        let sink = File::from(sink.into_blocking_fd().doing(sending)?);
        let encode = blocking(move || image.write(sink).doing(sending));
        let forward = async move {
            let mut chunk = Vec::with_capacity(CHUNK);
            while source.read_buf(&mut chunk).await.doing(sending)? > 0 {
                send_raw(&mut writer, &chunk).await?;
                chunk.clear();
            }
            Ok(())
        };
        tokio::try_join!(encode, forward)?;
        reader.reply().await
    }
}

impl RaftNetworkV2<Types> for Peer {
    type SnapshotData = Image;

    async fn append_entries(
        &mut self,
        request: AppendEntriesRequest<Types>,
        _: RPCOption,
    ) -> Result<AppendResult<Types>, RPCError<Types>> {
        let reply: Appended = self.call(Request::Append(request)).await?;
        Ok(reply.map_err(Into::into))
    }

    async fn pre_vote(
        &mut self,
        request: VoteRequest<Types>,
        _: RPCOption,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        self.call(Request::PreVote(request)).await
    }

    async fn vote(
        &mut self,
        request: VoteRequest<Types>,
        _: RPCOption,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        self.call(Request::Vote(request)).await
    }

    async fn transfer_leader(
        &mut self,
        request: TransferLeaderRequest<Types>,
        _: RPCOption,
    ) -> Result<TransferLeaderResponse<Types>, RPCError<Types>> {
        self.call(Request::TakeOver(request)).await
    }

    async fn full_snapshot(
        &mut self,
        vote: Vote,
        snapshot: Snapshot,
        cancel: impl Future<Output = ReplicationClosed> + Send + 'static,
        _: RPCOption,
    ) -> Result<SnapshotResponse<Types>, StreamingError<Types>> {
        tokio::select! {
            sent = self.send_snapshot(vote, snapshot) => Ok(sent.map_err(unreachable)?),
            closed = cancel => Err(closed.into()),
        }
    }
}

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
    writer.reply(outcome.doing(|| "answer another manager")?).await
}

/// Gathers an image in a file without a name, so that a broken transfer leaves nothing behind.
async fn receive_image(voter: &Voter, stream: &mut Stream) -> Result<Image> {
    let dir = voter.disk.dir();
    let receiving = || format!("receive a snapshot in {}", dir.display());
    let mut file = tokio::fs::File::from_std(tempfile::tempfile_in(dir).doing(receiving)?);
    stream.writer.reply(()).await?;
    let mut source = BufReader::with_capacity(CHUNK, &mut stream.reader);
    tokio::io::copy_buf(&mut source, &mut file).await.doing(receiving)?;
    let file = file.into_std().await;
    blocking(|| Image::read(file, "the leader's snapshot")).await
}
