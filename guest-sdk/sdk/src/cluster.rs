//! The calls of `wit/`, behind a trait so that a test can stand in for the cluster.

use std::{sync::LazyLock, time::Instant};

use crate::api::*;
use crate::bindings::creel::cluster::{containers, contents, journal, master};
use crate::{Error, Result};

/// Declares each call once, both for the trait and for its implementation by the real host.
macro_rules! calls {
    ($($(#[$doc:meta])* $name:ident($($argument:ident: $type:ty),*) -> $reply:ty = $import:path;)+) => {
        /// Everything that a master can ask of the cluster. `wit/` has each call's guarantees.
        pub trait Cluster {
            $($(#[$doc])* fn $name(&self, $($argument: $type),*) -> Result<$reply>;)+

            /// The time since any fixed moment. A stand-in with simulated time overrides it.
            fn now(&self) -> std::time::Duration {
                static START: LazyLock<Instant> = LazyLock::new(Instant::now);
                START.elapsed()
            }
        }

        /// The cluster that this component runs in.
        pub struct Host;

        impl Cluster for Host {
            $(fn $name(&self, $($argument: $type),*) -> Result<$reply> {
                $import($($argument),*).map_err(Error::from_api)
            })+
        }
    };
}

calls! {
    /// Registers the master. It must come before every other call.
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
