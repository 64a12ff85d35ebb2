//! Runs the pools' `start` and `stop` commands. The cluster decides when, and when to give one up.
//!
//! A command has a process group of its own and writes to files. So a node that it leaves behind, or
//! runs in the foreground, outlives this manager.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::process::Stdio;
use std::{sync::Arc, time::Duration};

use creel_auth::Ticket;
use creel_model::wire::admin::Invitation;
use creel_model::{ClusterId, NodeName};
use rustix::process::{Pid, Signal, kill_process_group};
use tokio::process::Command;
use tokio::sync::{mpsc::UnboundedReceiver, oneshot};

use crate::cluster::{CommandEnd, PoolCommand, PoolEffect, PoolFailure, PoolStep};
use crate::{active::ActiveTerm, process::ManagerProcess};

/// How much is kept of the end of what a command prints.
const OUTPUT_BYTES: u64 = 2048;
/// How long a command has between SIGTERM and SIGKILL.
const GRACE: Duration = Duration::from_secs(10);

pub async fn serve(
    process: Arc<ManagerProcess>,
    active: Arc<ActiveTerm>,
    cluster: ClusterId,
    mut effects: UnboundedReceiver<PoolEffect>,
) {
    let mut killers = Vec::<(NodeName, oneshot::Sender<()>)>::new();
    while let Some(effect) = effects.recv().await {
        killers.retain(|(_, killer)| !killer.is_closed());
        match effect {
            PoolEffect::Run(wanted) => {
                let (killer, killed) = oneshot::channel();
                killers.push((wanted.node.clone(), killer));
                let command = ReadyCommand::new(&process, cluster, *wanted);
                active.spawn(command.run_and_report(active.clone(), killed));
            }
            PoolEffect::Kill(node) => {
                for (_, killer) in killers.extract_if(.., |(of, _)| *of == node) {
                    killer.send(()).ok();
                }
            }
        }
    }
}

struct ReadyCommand {
    command: Command,
    node: NodeName,
    /// Only a `start` has one.
    ticket: Option<String>,
}

impl ReadyCommand {
    fn new(process: &ManagerProcess, cluster: ClusterId, wanted: PoolCommand) -> Self {
        let PoolCommand { pool, node, words, step } = wanted;
        let ticket = match step {
            PoolStep::Start(secret, spec) => {
                let invitation = Invitation { pool_node: Some(spec), ..process.invitation(secret) };
                Some(Ticket(invitation).to_string())
            }
            PoolStep::Stop => None,
        };
        let folder = process.config_file.as_ref().and_then(|file| file.parent());
        let mut command = Command::new(&words[0]);
        command
            .args(&words[1..])
            .current_dir(folder.filter(|folder| folder.is_dir()).unwrap_or(".".as_ref()))
            .env("CREEL_CLUSTER", cluster.to_string())
            .env("CREEL_POOL", pool.as_str())
            .env("CREEL_NODE", node.as_str())
            .envs(ticket.iter().map(|ticket| (Ticket::VARIABLE, ticket)))
            .stdin(Stdio::null())
            .process_group(0);
        Self { command, node, ticket }
    }

    fn key(&self) -> &str {
        if self.ticket.is_some() { "start" } else { "stop" }
    }

    async fn run_and_report(mut self, active: Arc<ActiveTerm>, killed: oneshot::Receiver<()>) {
        let Some(ran) = self.run(killed).await.transpose() else { return };
        let end = ran.unwrap_or_else(|why| {
            let program = self.command.as_std().get_program();
            let cause = format!("`{}` could not run {program:?}: {why}", self.key());
            CommandEnd { printed: String::new(), failure: Some(cause.into()) }
        });
        active.with(|cluster| match self.ticket {
            Some(_) => cluster.start_ended(&self.node, end),
            None => cluster.stop_ended(&self.node, end.failure),
        });
    }

    /// Returns `None` if the command was killed.
    async fn run(&mut self, killed: oneshot::Receiver<()>) -> io::Result<Option<CommandEnd>> {
        let (stdout, stderr) = (tempfile::tempfile()?, tempfile::tempfile()?);
        let mut child =
            self.command.stdout(stdout.try_clone()?).stderr(stderr.try_clone()?).spawn()?;
        let status = tokio::select! {
            status = child.wait() => status?,
            Ok(()) = killed => {
                let output = read_end(&stderr, self.ticket.as_deref()).unwrap_or_default();
                tracing::info!(node = %self.node, output, "ending `{}`", self.key());
                // The child is not reaped meanwhile, so its id stays its group's.
                if let Some(group) = child.id().and_then(|id| Pid::from_raw(id as i32)) {
                    kill_process_group(group, Signal::TERM).ok();
                    tokio::time::sleep(GRACE).await;
                    kill_process_group(group, Signal::KILL).ok();
                }
                return Ok(None);
            }
        };
        let ticket = self.ticket.as_deref();
        let (printed, complaint) = (read_end(&stdout, ticket)?, read_end(&stderr, ticket)?);
        let failure = (!status.success()).then(|| PoolFailure {
            cause: format!("`{}` failed ({status})", self.key()),
            output: if complaint.is_empty() { printed.clone() } else { complaint },
        });
        Ok(Some(CommandEnd { printed, failure }))
    }
}

/// Reads the end of a command's output as text, without the ticket, which `set -x` would print.
fn read_end(file: &File, ticket: Option<&str>) -> io::Result<String> {
    let (length, ticket) = (file.metadata()?.len(), ticket.unwrap_or_default());
    // The extra bytes make sure that a ticket which reaches into the part that is kept is whole.
    let mut bytes = vec![0; length.min(OUTPUT_BYTES + ticket.len() as u64) as usize];
    let start = length - bytes.len() as u64;
    file.read_exact_at(&mut bytes, start)?;
    let text = String::from_utf8_lossy(&bytes);
    let mut cut = text.ceil_char_boundary(text.len().saturating_sub(OUTPUT_BYTES as usize));
    if ticket.is_empty() {
        return Ok(text[cut..].trim().into());
    }
    if let Some((at, _)) = text.match_indices(ticket).find(|(at, _)| at + ticket.len() > cut) {
        cut = cut.min(at);
    }
    Ok(text[cut..].replace(ticket, "(the ticket)").trim().into())
}
