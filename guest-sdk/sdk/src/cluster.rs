//! The calls of `wit/`, behind a trait so that a test can stand in for the cluster.

use self::api::*;
use self::bindings::creel::cluster::{containers, contents, journal, master};
use crate::{Error, Result};

mod bindings {
    wit_bindgen::generate!({ path: "../../wit", additional_derives: [PartialEq, Hash] });
}

/// The types of `wit/`.
pub mod api {
    pub use super::bindings::creel::cluster::{
        containers::{Command, Container, Locality, Need, Order, Request},
        contents::FolderEntry,
        journal::{Entry, TaskResult},
        master::{
            Call, End, Ended, Event, Grant, Job, JobKind, Notice, Outcomes, Progress, Refusal,
            Registration, Returned, Started, Step,
        },
        types::*,
    };
}

/// Declares each call once, for the trait and for the host that really makes it.
macro_rules! calls {
    ($($(#[$doc:meta])* $name:ident($($argument:ident: $type:ty),*) -> $reply:ty = $import:path;)+) => {
        /// Everything that a master can ask of the cluster. `wit/` has each call's guarantees.
        pub trait Cluster {
            $($(#[$doc])* fn $name(&self, $($argument: $type),*) -> Result<$reply>;)+
        }

        /// The cluster that this component runs in.
        pub struct Host;

        impl Cluster for Host {
            $(fn $name(&self, $($argument: $type),*) -> Result<$reply> {
                $import($($argument),*).map_err(Error::refused)
            })+
        }
    };
}

calls! {
    /// Comes before every other call.
    register() -> Registration = master::register;
    /// Waits for events, for at most `timeout` nanoseconds.
    events(timeout: Option<Duration>) -> Vec<Event> = master::events;
    /// Replaces the progress.
    report(progress: &Progress) -> () = master::report;
    /// Answers a `creel call`.
    answer(call: u64, message: &[u8]) -> () = master::answer;
    /// Sets the application's result.
    finish(exit_code: u8, message: &str) -> () = master::finish;

    /// Opens a request for containers.
    ask(need: &Need, count: u64) -> Request = containers::ask;
    /// Raises or lowers a request. `total` includes its past grants.
    want(request: Request, total: u64) -> () = containers::want;
    /// Forgets a request.
    cancel(request: Request) -> () = containers::cancel;
    /// Replaces the list of nodes to avoid.
    blacklist(nodes: &[String]) -> () = containers::blacklist;
    /// Gives containers back, started or not.
    release(containers: &[Container]) -> () = containers::release;
    /// Sends commands to containers.
    send(orders: &[Order]) -> () = containers::send;

    /// Reads at most 16 MiB of a content.
    read(content: &Content, offset: u64, length: u64) -> Vec<u8> = contents::read;
    /// Makes a content.
    write(bytes: &[u8]) -> Content = contents::write;
    /// Unpacks a page of a folder's listing.
    read_folder(page: &Content) -> Vec<FolderEntry> = contents::read_folder;
    /// Packs a folder's listing into pages.
    write_folder(entries: &[FolderEntry]) -> Vec<Content> = contents::write_folder;
    /// Unpacks one of a step's pages.
    read_tasks(page: &Content) -> Vec<Task> = contents::read_tasks;

    /// Adds entries to the journal.
    append(entries: &[Entry]) -> () = journal::append;
    /// Waits until the journal is durable.
    flush() -> () = journal::flush;
    /// Reads one batch of earlier attempts' entries.
    read_journal(batch: u64) -> Vec<Entry> = journal::read;
}

impl dyn Cluster {
    /// Reads a whole content, of any size.
    pub fn read_all(&self, content: &Content) -> Result<Vec<u8>> {
        let size = match content {
            Content::Inline(bytes) => return Ok(bytes.clone()),
            Content::Blob(blob) => blob.size,
        };
        const PART: u64 = crate::mib(4);
        let mut bytes = Vec::new();
        for offset in (0..size).step_by(PART as usize) {
            bytes.extend(self.read(content, offset, PART)?);
        }
        Ok(bytes)
    }
}

#[expect(clippy::derivable_impls, reason = "the type is generated")]
impl Default for Invocation {
    fn default() -> Self {
        Self { args: vec![], env: vec![], inputs: vec![], outputs: vec![], stdin: None, feed: None }
    }
}

impl Default for Outcome {
    /// A success that printed nothing and took no time.
    fn default() -> Self {
        Self {
            exit_code: 0,
            failure: None,
            stdout: Content::Inline(Vec::new()),
            stderr: Content::Inline(Vec::new()),
            outputs: Vec::new(),
            started: 0,
            micros: 0,
            fuel: 0,
            peak_memory: 0,
            flow: None,
        }
    }
}

impl Outcome {
    /// The outcome of a task that left nothing behind.
    pub fn failed(exit_code: u8, cause: Cause, message: impl Into<String>) -> Self {
        let failure = Some(Failure { cause, message: message.into() });
        Self { exit_code, failure, ..Self::default() }
    }
}
