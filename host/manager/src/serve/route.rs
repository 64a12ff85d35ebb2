//! Which handler each call reaches. Every handler checks its caller's authority.

use creel_model::wire::ManagerCall;
use creel_model::{Result, refuse};
use creel_rpc::Stream;
use serde::Serialize;

use super::{RequestContext, blobs::UploadBody};

impl RequestContext<'_> {
    pub async fn route(&self, call: ManagerCall, stream: &mut Stream) -> Result<()> {
        use ManagerCall::*;
        match call {
            Join(join) => reply(stream, self.join(*join)).await,
            Renew(_) => reply(stream, self.renew()).await,
            ShareStorage(_) => reply(stream, self.share_storage()).await,
            AddManager(add) => reply(stream, self.add_manager(*add)).await,
            Follow(_) | OpenLocal(_) | Replicate(_) | CheckConfig(_) => {
                refuse!(Denied, "that is for managers")
            }

            Submit(submit) => reply(stream, self.submit(*submit)).await,
            SubmitAndWatch(submit) => self.submit_and_watch(submit.0, stream).await,
            FindSubmission(find) => {
                reply(stream, self.as_user(|c, user| c.find_submission(user, find.0))).await
            }
            AwaitStdinRead(app) => self.await_stdin_read(app.0, stream).await,
            SupplyStdin(supply) => {
                reply(stream, self.as_user(|c, user| c.supply_stdin(user, *supply))).await
            }
            ReadStdin(app) => self.read_stdin(app.0, stream).await,
            ListApps(filter) => reply(stream, self.list_apps(*filter)).await,
            GetStatus(app) => {
                reply(stream, self.as_user(|c, user| c.status_for(user, app.0))).await
            }
            GetJob(app) => reply(stream, self.as_user(|c, user| c.job_for(user, app.0))).await,
            Explain(app) => reply(stream, self.as_user(|c, user| c.explain(user, app.0))).await,
            Watch(watch) => self.watch(*watch, stream).await,
            ReadLog(read) => self.read_log(*read, stream).await,
            ListRunning(list) => self.list_running(*list, stream).await,
            Kill(app) => reply(stream, self.kill(app.0)).await,
            Remove(app) => reply(stream, self.remove(app.0)).await,
            Retry(retry) => reply(stream, self.retry(*retry)).await,
            SetPriority(set) => reply(stream, self.set_priority(*set)).await,
            GetMasterToken(app) => reply(stream, self.master_token(app.0)).await,
            CallMaster(call) => reply(stream, self.call_master(*call)).await,
            ListNodes(_) => reply(stream, self.as_user(|c, _| Ok(c.nodes()))).await,
            GetNode(node) => reply(stream, self.as_user(|c, user| c.node(user, &node.0))).await,
            ListQueues(_) => reply(stream, self.as_user(|c, user| Ok(c.queues_for(user)))).await,
            ListPools(_) => reply(stream, self.as_user(|c, user| Ok(c.pools(Some(user))))).await,
            WhoAmI(_) => reply(stream, self.as_user(|_, user| Ok(user.clone()))).await,
            CreateToken(create) => reply(stream, self.create_token(create.life)).await,
            SetSecret(set) => {
                let action = format!(
                    "{} secret {}",
                    if set.value.is_some() { "set" } else { "remove" },
                    set.name
                );
                reply(stream, self.audited(action, |c, user| c.set_secret(&user.name, *set))).await
            }
            ListSecrets(_) => {
                reply(stream, self.as_user(|c, user| c.list_secrets(&user.name))).await
            }
            ReadSecrets(app) => {
                stream.writer.reply(self.as_node(|c, node| c.read_secrets(node, app.0))?).await
            }
            AttachBlobs(attach) => reply(stream, self.attach_blobs(*attach)).await,
            ListTasks(list) => {
                let job = self.as_node(|c, node| c.list_tasks(node, *list))?;
                self.active.saved().await?;
                stream.writer.reply(job).await
            }
            CreateLink(_) => reply(stream, self.create_link()).await,
            RenewToken(token) => reply(stream, self.renew_token(token.0)).await,
            CancelToken(token) => reply(stream, self.cancel_token(token.0)).await,

            Upload(upload) => self.upload(*upload, UploadBody::Bytes, stream).await,
            UploadFiles(upload) => self.upload(upload.0, UploadBody::Files, stream).await,
            FindFiles(wanted) => reply(stream, self.find_files(wanted.0)).await,
            Download(download) => self.download(*download, stream).await,
            Authorize(ask) => reply(stream, self.authorize(*ask)).await,
            ResumeDownload(resume) => self.resume_download(*resume, stream).await,
            FindPeer(find) => reply(stream, self.find_peer(*find)).await,
            GetRangeHashes(get) => reply(stream, self.range_hashes(*get)).await,
            Locate(blobs) => reply(stream, self.locate(*blobs)).await,
            ListObjects(list) => reply(stream, self.list_objects(*list)).await,
            ReadObject(read) => self.read_object(*read, stream).await,
            AskToFetch(ask) => reply(stream, self.fetch_access(*ask)).await,

            FindResults(find) => reply(stream, self.find_results(*find)).await,
            SaveResults(save) => reply(stream, self.save_results(*save)).await,
            PeekResults(peek) => reply(stream, self.peek_results(peek.0)).await,
            ReadResultBlob(read) => reply(stream, self.read_result_blob(*read)).await,
            MeasureResults(_) => {
                reply(stream, self.as_user(|c, user| c.result_usage(&user.name))).await
            }
            ClearResults(_) => reply(stream, self.clear_results()).await,

            Invite(invite) => reply(stream, self.invite(*invite)).await,
            Revoke(whom) => reply(stream, self.revoke(*whom)).await,
            Reload(_) => reply(stream, self.reload()).await,
            SetQueueState(set) => reply(stream, self.set_queue_state(*set)).await,
            SetNodeService(set) => reply(stream, self.set_node_service(*set)).await,
            RollKeys(_) => reply(stream, self.roll_keys()).await,
            GetUsage(span) => reply(stream, self.usage(*span)).await,
            ListManagers(_) => reply(stream, self.list_managers()).await,
            HandOver(to) => reply(stream, self.hand_over(to.0)).await,
            RemoveManager(which) => reply(stream, self.remove_manager(which.0)).await,
            Backup(_) => self.backup(stream).await,

            Register(register) => self.node_session(*register, stream).await,
            Resume(resume) => self.master_session(*resume, stream).await,
        }
    }
}

async fn reply<T: Serialize>(
    stream: &mut Stream,
    answer: impl Future<Output = Result<T>>,
) -> Result<()> {
    let answer = answer.await?;
    stream.writer.reply(answer).await
}
