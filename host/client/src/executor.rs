//! An executor: one application that is given its tasks as they come.
//!
//! Its master is built in (`guest-sdk/masters/src/executor.rs`), and takes [`Order`]s as calls. The
//! results come through the journal, as any application's do. The master ignores a task that it
//! knows, so after a restart the client just sends all the unfinished ones again.

use std::collections::{BTreeMap, HashSet, btree_map::Entry};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use creel_model::token::{ClientClaims, Token};
use creel_model::wire::user::{AttachBlobs, CallMaster, GetMasterToken};
use creel_model::{AppId, Code, Content, File, Hash, Invocation, Program, RefusalKind, Result};
use creel_model::{Source, Task, TaskName, TaskPath, Visibility, bounds};
use creel_rpc::Calls;

use crate::client::Client;
use crate::prepare::{FileStager, LocalContext, PageWriter, PreparedJob};
use crate::spec::JobSpec;

/// The name of the tasks' program, which is also its path among the master's inputs.
const PROGRAM: &str = "creel-call";
/// A master's token is replaced at this age, well before it expires.
const TOKEN_AGE: Duration = Duration::from_secs(20);
const RETRY_PAUSE: Duration = Duration::from_millis(5);
const LONGEST_RETRY_PAUSE: Duration = Duration::from_millis(500);
/// The ids that fit in one order to cancel.
const CANCELLED_AT_ONCE: usize = (bounds::CALL_BYTES - 1) / size_of::<u64>();

/// The first byte of a call to the master.
#[repr(u8)]
enum Order {
    /// A page of tasks follows.
    InlinePage,
    /// The size and the hash of such a page follow.
    StoredPage,
    /// The ids follow of tasks that need not run. With none, this only shows that the client lives.
    Cancel,
    Finish,
}

/// Files that several calls need, each with its path in the task.
pub type CallFiles = Arc<[(TaskPath, Bytes)]>;

pub struct ExecutorCall {
    pub id: u64,
    /// What people see of it.
    pub item: String,
    pub stdin: Bytes,
    pub files: CallFiles,
}

impl PreparedJob {
    /// Prepares an executor whose tasks run `program`, under the limits of the one step of `spec`.
    pub fn executor(mut spec: JobSpec, program: PathBuf, context: LocalContext) -> Result<Self> {
        spec.is_master = true;
        spec.name.get_or_insert_with(|| "executor".into());
        for step in &mut spec.steps {
            (step.program, step.interpreter) = (Some(PROGRAM.into()), Some(program.clone()));
        }
        let mut prepared =
            Self::new(spec, LocalContext { attach_scripts: &|_| Ok(()), ..context })?;
        let template = &mut prepared.job.steps[0].template;
        let master = Program {
            name: "executor".into(),
            code: Code::BuiltIn,
            visibility: Visibility::Public,
        };
        if let Program { code: Code::Blob(blob), visibility, .. } =
            std::mem::replace(&mut template.program, master)
        {
            let source = Source::File(Content::Blob(blob));
            template.invocation.inputs.push(File { path: PROGRAM.parse()?, source, visibility });
        }
        Ok(prepared)
    }
}

/// Gives orders to an executor's master, and repeats each until it is taken or the application ends.
pub struct ExecutorLink<'a> {
    client: &'a Client,
    app: AppId,
    token: Option<(Token<ClientClaims>, Instant)>,
    /// The blobs of [`CallFiles`] that the application can read already.
    attached: HashSet<Hash>,
}

impl<'a> ExecutorLink<'a> {
    /// The master ends the application if it has heard nothing for several times this long.
    pub const KEEP_ALIVE: Duration = Duration::from_secs(2);

    pub fn new(client: &'a Client, app: AppId) -> Self {
        Self { client, app, token: None, attached: HashSet::new() }
    }

    pub async fn start(&mut self, calls: &[Arc<ExecutorCall>]) -> Result<()> {
        let (mut stager, mut pages) = (FileStager::default(), PageWriter::default());
        let mut staged = BTreeMap::<usize, Vec<File>>::new();
        let mut shared = Vec::new();
        for call in calls {
            let inputs = match staged.entry(Arc::as_ptr(&call.files).addr()) {
                Entry::Occupied(known) => known.into_mut(),
                Entry::Vacant(new) => {
                    let stage = |(path, bytes): &(TaskPath, Bytes)| {
                        let blob = stager.blob(bytes.clone())?;
                        shared.push(blob.hash);
                        let source = Source::File(Content::Blob(blob));
                        Ok(File { path: path.clone(), source, visibility: Visibility::Application })
                    };
                    new.insert(call.files.iter().map(stage).collect::<Result<_>>()?)
                }
            };
            let stdin = Some(stager.stream(&mut &call.stdin[..], &"a call")?);
            let invocation = Invocation { stdin, inputs: inputs.clone(), ..Invocation::default() };
            let name = TaskName { id: call.id, index: call.id + 1, item: call.item.clone() };
            pages.push(Task { name, invocation }, &mut stager)?;
        }
        let pages = pages.finish(&mut stager)?;
        let mut blobs = stager.into_blobs();
        blobs.retain(|(blob, _)| !self.attached.contains(&blob.hash));
        if !blobs.is_empty() {
            self.client.upload_blobs(&blobs, &|_| ()).await?;
            let blobs = blobs.iter().map(|(blob, _)| blob.hash).collect();
            self.client.call(AttachBlobs { app: self.app, blobs }).await?;
            self.attached.extend(shared);
        }
        for page in pages {
            match page {
                Content::Inline(bytes) => self.order(Order::InlinePage, &bytes).await?,
                Content::Blob(blob) => {
                    self.order(
                        Order::StoredPage,
                        &[&blob.size.to_be_bytes()[..], &blob.hash.0].concat(),
                    )
                    .await?;
                }
            }
        }
        Ok(())
    }

    /// Drops those of the calls that have not been handed to a container.
    pub async fn cancel(&mut self, ids: &[u64]) -> Result<()> {
        for ids in ids.chunks(CANCELLED_AT_ONCE) {
            self.order(Order::Cancel, &Vec::from_iter(ids.iter().flat_map(|id| id.to_be_bytes())))
                .await?;
        }
        Ok(())
    }

    pub async fn keep_alive(&mut self) -> Result<()> {
        self.order(Order::Cancel, &[]).await
    }

    /// Ends the application in success, and with it any task that is still running.
    pub async fn finish(&mut self) -> Result<()> {
        self.order(Order::Finish, &[]).await
    }

    async fn order(&mut self, order: Order, body: &[u8]) -> Result<()> {
        let message = Bytes::from([&[order as u8], body].concat());
        let mut pause = RETRY_PAUSE;
        loop {
            self.token.take_if(|(_, made)| made.elapsed() > TOKEN_AGE);
            let (token, _) = match &self.token {
                Some(token) => token,
                None => self
                    .token
                    .insert((self.client.call(GetMasterToken(self.app)).await?, Instant::now())),
            };
            let call = CallMaster { token: token.clone(), message: message.clone() };
            match self.client.manager().call(call).await {
                Ok(_) => return Ok(()),
                Err(refusal) if refusal.kind == RefusalKind::Limit => return Err(refusal),
                // The master may be starting or moving. If it has ended, asking for a token says so.
                Err(_) => self.token = None,
            }
            tokio::time::sleep(pause).await;
            pause = LONGEST_RETRY_PAUSE.min(pause * 5 / 4);
        }
    }
}
