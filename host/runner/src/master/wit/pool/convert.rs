//! Moves values between wasmtime's bindings of `wit/` and the SDK's.
//!
//! Both are generated from the same files, so each pair of types has the same fields or variants.
//! The lists below only name them, and the compiler refuses a list that leaves one out.

/// The types that wasmtime generates.
mod host {
    pub use super::super::super::api::{
        containers::{Command, Locality, Need, Order},
        journal::TaskResult,
        master::{Call, End, Ended, Event, Grant, Notice, Outcomes, Refusal, Returned, Started},
        pool::Plan,
        types::*,
    };
}

/// The types that the SDK's pools use.
mod sdk {
    pub use creel_sdk::{Plan, api::*};
}

pub trait Convert<T> {
    fn convert(self) -> T;
}

impl<A: Convert<B>, B> Convert<Vec<B>> for Vec<A> {
    fn convert(self) -> Vec<B> {
        self.into_iter().map(A::convert).collect()
    }
}

impl<A: Convert<B>, B> Convert<Option<B>> for Option<A> {
    fn convert(self) -> Option<B> {
        self.map(A::convert)
    }
}

impl<A: Convert<C>, B: Convert<D>, C, D> Convert<(C, D)> for (A, B) {
    fn convert(self) -> (C, D) {
        (self.0.convert(), self.1.convert())
    }
}

macro_rules! unchanged {
    ($($type:ty),+) => {$(
        impl Convert<$type> for $type {
            fn convert(self) -> $type {
                self
            }
        }
    )+};
}

macro_rules! records {
    ($($type:ident $fields:tt)+) => {$(
        records!(@one host sdk $type $fields);
        records!(@one sdk host $type $fields);
    )+};
    (@one $from:ident $to:ident $type:ident { $($field:ident),+ }) => {
        impl Convert<$to::$type> for $from::$type {
            fn convert(self) -> $to::$type {
                $to::$type { $($field: self.$field.convert()),+ }
            }
        }
    };
}

macro_rules! variants {
    ($($type:ident $variants:tt)+) => {$(
        variants!(@one host sdk $type $variants);
        variants!(@one sdk host $type $variants);
    )+};
    (@one $from:ident $to:ident $type:ident { $($variant:ident $(($value:ident))?),+ }) => {
        impl Convert<$to::$type> for $from::$type {
            fn convert(self) -> $to::$type {
                match self {
                    $(Self::$variant $(($value))? => $to::$type::$variant $(($value.convert()))?,)+
                }
            }
        }
    };
}

unchanged!(bool, u8, u32, i32, u64, String);

records! {
    Error { kind, message }
    Resources { millicores, memory, disk }
    Blob { hash, size }
    File { path, source, visibility }
    Program { name, code, visibility }
    Invocation { args, env, inputs, outputs, stdin, feed }
    Template { program, invocation, fuel, timeout, ok_exit, allow_net, shuffle }
    Split { content, visibility, nodes }
    Object { url, size, etag, start, end }
    Merge { partition, outputs }
    Keep { partitions, boundaries, combiner }
    Flow { read, printed, kept, lost }
    Volume { lines, bytes }
    TaskName { id, index, item }
    Task { name, invocation }
    Outcome { exit_code, failure, stdout, stderr, outputs, started, micros, fuel, peak_memory, flow }
    Failure { cause, message }

    Need { resources, priority, locality }
    Locality { nodes, racks, strict }
    Order { container, command }
    TaskResult { name, attempts, node, outcome }
    Plan { template, need, retries, max_fails, max_running, reuse, speculate, merge_outputs }

    Grant { request, container, node, rack }
    Refusal { request, error }
    Started { container, metadata }
    Outcomes { container, tasks }
    Returned { container, tasks }
    Notice { container, grace }
    Ended { container, end }
    Call { id, user, message }
}

variants! {
    ErrorKind { Invalid, Denied, NotFound, Limit, Failed }
    Content { Inline(it), Blob(it) }
    Visibility { Public, Private, Application }
    Source { File(it), Folder(it) }
    Feed { Split(it), Object(it), Merge(it) }
    Shuffle { Keep(it), Sample(it) }
    Cause {
        Exit, Timeout, Trap, Memory, Disk, Fuel, Killed, Crashes, MissingOutput, Unrunnable, Lost,
        Error
    }
    Command { Start(it), Run(it), TakeBack(it), Close, Stop }
    Event {
        Granted(it), Refused(it), Started(it), Outcomes(it), Returned(it), Notice(it), Ended(it),
        Call(it)
    }
    End { Finished, Released, Expired, Preempted, Killed, Revoked, NodeLost, Crashed }
}
