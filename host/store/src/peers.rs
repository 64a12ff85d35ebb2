//! Makes Raft's calls to other voters.
//!
//! A stream carries one call after another. A request can be larger than a frame, so it travels as
//! a [`Header`] frame and then raw bytes; the reply is one frame.

use std::{fs::File, sync::Arc, time::Duration};

use creel_model::{Context, Refusal, Result, codec, refusal};
use creel_rpc::{Stream, Writer, broken};
use openraft::errors::{RPCError, ReplicationClosed, StreamingError, Unreachable};
use openraft::raft::{AppendEntriesRequest, AppendResult, SnapshotResponse, StreamAppendError};
use openraft::raft::{TransferLeaderRequest, TransferLeaderResponse, VoteRequest, VoteResponse};
use openraft::{BasicNode, RaftNetworkFactory, RaftNetworkV2, network::RPCOption};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::{net::unix::pipe, sync::RwLock};

use crate::raft::{LogId, Snapshot, SnapshotMeta, Types, Vote};
use crate::{Network, disk::blocking, image::Image};

pub const CHUNK: usize = 1 << 20;
/// How long a peer may take to be dialled, to accept a chunk or to reply. Failures are noticed by
/// the lease and the election timer, so this only frees a call that would never end.
const STALL_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Serialize, Deserialize)]
pub struct Header {
    /// A voter that lost its folder comes back at the same address with a new id. It must not
    /// answer for the old one, whose votes and entries it has forgotten.
    pub to: u64,
    pub length: u64,
}

#[derive(Serialize, Deserialize)]
pub enum Request {
    Append(AppendEntriesRequest<Types>),
    PreVote(VoteRequest<Types>),
    Vote(VoteRequest<Types>),
    TakeOver(TransferLeaderRequest<Types>),
    /// After an empty reply, an [`Image`] fills the rest of the stream. A second reply follows.
    Snapshot(Vote, SnapshotMeta),
}

/// An [`AppendResult`] in the form that can be encoded.
pub type Appended = Result<Option<LogId>, StreamAppendError<Types>>;

#[derive(Clone)]
pub struct Peers {
    pub network: Arc<dyn Network>,
    /// Read-locked while a snapshot is sent, since its receiver will need the entries after it.
    pub transfers: Arc<RwLock<()>>,
}

impl RaftNetworkFactory<Types> for Peers {
    type Network = VoterClient;

    async fn new_client(&mut self, id: u64, node: &BasicNode) -> VoterClient {
        VoterClient { peers: self.clone(), id, address: node.addr.clone(), idle: None }
    }
}

pub struct VoterClient {
    peers: Peers,
    id: u64,
    address: String,
    /// The stream of the last call, if that ended well.
    idle: Option<Stream>,
}

async fn with_timeout<T>(step: impl Future<Output = Result<T>>) -> Result<T> {
    tokio::time::timeout(STALL_TIMEOUT, step)
        .await
        .map_err(|_| refusal!(Unavailable, "no answer"))?
}

async fn send_raw(writer: &mut Writer, bytes: &[u8]) -> Result<()> {
    for chunk in bytes.chunks(CHUNK) {
        with_timeout(async { writer.raw().write_all(chunk).await.map_err(broken) }).await?;
    }
    Ok(())
}

fn unreachable(why: Refusal) -> Unreachable<Types> {
    Unreachable::new(&why)
}

impl VoterClient {
    async fn open<T: DeserializeOwned>(&mut self, request: Request) -> Result<(T, Stream)> {
        let mut stream = match self.idle.take() {
            Some(stream) => stream,
            None => with_timeout(self.peers.network.dial(&self.address)).await?,
        };
        let body = codec::encode(&request);
        with_timeout(stream.writer.send(&Header { to: self.id, length: body.len() as u64 }))
            .await?;
        send_raw(&mut stream.writer, &body).await?;
        Ok((with_timeout(stream.reader.reply()).await?, stream))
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
        let (sink, mut source) = pipe::pipe().context(sending)?;
        let sink = File::from(sink.into_blocking_fd().context(sending)?);
        let encode = blocking(move || image.write(sink).context(sending));
        let forward = async move {
            let mut chunk = Vec::with_capacity(CHUNK);
            while source.read_buf(&mut chunk).await.context(sending)? > 0 {
                send_raw(&mut writer, &chunk).await?;
                chunk.clear();
            }
            Ok(())
        };
        tokio::try_join!(encode, forward)?;
        reader.reply().await
    }
}

impl RaftNetworkV2<Types> for VoterClient {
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
