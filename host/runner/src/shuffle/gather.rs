//! Brings one partition of many kept outputs together: in place if they are on this node, and
//! otherwise as copies on its disk.

use std::{fs::File, io};

use creel_model::wire::shuffle::{Gather, kept_path};
use creel_model::{KeptId, LineOrder, NodeName, RefusalKind};
use creel_rpc::{Calls, Reader, broken};
use creel_sandbox::yield_if_due;
use creel_shuffle::{Run, RunSet, Scratch, SortBudget};
use tokio::io::AsyncReadExt;

use super::{CHUNK, ShuffleError, ShuffleResult};
use crate::daemon::{AppClient, retry_transient};

/// A node's outputs are lost once this many streams in a row have broken within one of them.
const MAX_BROKEN_STREAMS: u32 = 3;

pub async fn gather(
    app: &AppClient,
    partition: u32,
    outputs: &[(NodeName, Vec<KeptId>)],
    order: LineOrder,
    room: SortBudget,
) -> ShuffleResult<RunSet> {
    let pile = RunSet::new(room.clone(), order);
    let mut gatherer = PartitionGatherer { app, partition, pile, room };
    // Each partition starts at another node, so that they do not all ask one at once.
    let (late, early) = outputs.split_at(partition as usize % outputs.len().max(1));
    for (node, ids) in early.iter().chain(late) {
        let elsewhere = gatherer.open_local(ids).await?;
        gatherer.fetch(node, elsewhere).await?;
    }
    Ok(gatherer.pile)
}

struct PartitionGatherer<'a> {
    app: &'a AppClient,
    partition: u32,
    room: SortBudget,
    pile: RunSet,
}

impl PartitionGatherer<'_> {
    /// Adds the outputs that are on this node, and returns the ids of the rest.
    async fn open_local(&mut self, ids: &[KeptId]) -> ShuffleResult<Vec<KeptId>> {
        let mut elsewhere = Vec::new();
        for &id in ids {
            match File::open(kept_path(self.app.id, id)) {
                Ok(file) => self.pile.add(Run::open(file, self.partition, id)?).await?,
                Err(error) if error.kind() == io::ErrorKind::NotFound => elsewhere.push(id),
                Err(error) => return Err(error.into()),
            }
            yield_if_due().await;
        }
        Ok(elsewhere)
    }

    async fn fetch(&mut self, node: &NodeName, ids: Vec<KeptId>) -> ShuffleResult {
        let (mut wanted, mut breaks, mut missing) = (&ids[..], 0, Vec::new());
        while !wanted.is_empty() {
            let before = wanted.len();
            match self.fetch_some(node, &mut wanted, &mut missing).await {
                Err(ShuffleError::Refused(refusal)) if refusal.is_transient() => {
                    breaks = if wanted.len() < before { 1 } else { breaks + 1 };
                    if breaks == MAX_BROKEN_STREAMS {
                        return Err(ShuffleError::Lost(ids, format!("{node} keeps breaking off")));
                    }
                }
                Err(ShuffleError::Refused(refusal)) if refusal.kind == RefusalKind::NotFound => {
                    return Err(ShuffleError::Lost(ids, refusal.message));
                }
                other => other?,
            }
        }
        match missing.is_empty() {
            true => Ok(()),
            false => Err(ShuffleError::Lost(missing, format!("{node} does not have it"))),
        }
    }

    /// Takes outputs off the front of `wanted` for as long as one stream lasts.
    async fn fetch_some(
        &mut self,
        node: &NodeName,
        wanted: &mut &[KeptId],
        missing: &mut Vec<KeptId>,
    ) -> ShuffleResult {
        let (app, partition, daemon) = (self.app.id, self.partition, &self.app.daemon);
        let call = Gather { app, node: node.clone(), partition, outputs: wanted.to_vec() };
        let ((), mut stream) = retry_transient(|| daemon.open(call.clone())).await?;
        while let Some((&id, rest)) = wanted.split_first() {
            match stream.reader.receive().await? {
                Some(size) => {
                    let copy = copy(&mut stream.reader, size, &self.room).await?;
                    self.pile.add(Run::import(copy, id)?).await?;
                }
                None => missing.push(id),
            }
            *wanted = rest;
        }
        Ok(())
    }
}

async fn copy(reader: &mut Reader, size: u64, room: &SortBudget) -> ShuffleResult<Scratch> {
    let (mut source, mut scratch) = (reader.take(size), Scratch::new(room)?);
    let mut chunk = Vec::with_capacity(CHUNK);
    while source.limit() > 0 {
        chunk.clear();
        if source.read_buf(&mut chunk).await.map_err(broken)? == 0 {
            return Err(broken("an output was cut short").into());
        }
        scratch.append(&chunk)?;
        yield_if_due().await;
    }
    Ok(scratch)
}
