//! `types`: the model's values as a guest sees them, and a guest's values checked into the model's.

use std::time::Duration;

use creel_model::{self as model, Refusal, RefusalKind, Result, bounds, clip, refusal, refuse};

use super::{MasterContext, api::types::*};

impl Host for Option<&mut MasterContext> {
    fn convert_error(&mut self, refusal: Refusal) -> wasmtime::Result<Error> {
        Ok(refusal.into())
    }
}

pub fn all_to_guest<T, U: From<T>>(values: Vec<T>) -> Vec<U> {
    values.into_iter().map(U::from).collect()
}

pub fn all_from_guest<T, U: TryFrom<T, Error = Refusal>>(values: Vec<T>) -> Result<Vec<U>> {
    values.into_iter().map(U::try_from).collect()
}

pub fn nanoseconds(span: Duration) -> u64 {
    span.as_nanos().try_into().unwrap_or(u64::MAX)
}

/// Converts both ways between two enums whose variants have the same names.
macro_rules! mirror {
    ($type:ident: $($variant:ident),+) => {
        impl From<model::$type> for $type {
            fn from(value: model::$type) -> Self {
                match value { $(model::$type::$variant => Self::$variant,)+ }
            }
        }

        impl From<$type> for model::$type {
            fn from(value: $type) -> Self {
                match value { $($type::$variant => Self::$variant,)+ }
            }
        }
    };
}

mirror!(Visibility: Public, Private, Application);
mirror!(Cause:
    Exit, Timeout, Trap, Memory, Disk, Fuel, Killed, Crashes, MissingOutput, Unrunnable, Lost, Error);

impl From<Refusal> for Error {
    fn from(Refusal { kind, message }: Refusal) -> Self {
        let kind = match kind {
            RefusalKind::Invalid => ErrorKind::Invalid,
            RefusalKind::Denied => ErrorKind::Denied,
            RefusalKind::NotFound => ErrorKind::NotFound,
            RefusalKind::Limit | RefusalKind::StoreFull => ErrorKind::Limit,
            RefusalKind::Unavailable
            | RefusalKind::Failed
            | RefusalKind::MachineFault
            | RefusalKind::StoreAway => ErrorKind::Failed,
        };
        Self { kind, message }
    }
}

impl From<model::Resource> for Resources {
    fn from(model::Resource { millicores, memory, disk }: model::Resource) -> Self {
        Self { millicores, memory, disk }
    }
}

impl From<Resources> for model::Resource {
    fn from(Resources { millicores, memory, disk }: Resources) -> Self {
        Self { millicores, memory, disk }
    }
}

impl From<model::Content> for Content {
    fn from(content: model::Content) -> Self {
        match content {
            model::Content::Inline(bytes) => Self::Inline(bytes.into()),
            model::Content::Blob(model::Blob { hash, size }) => {
                Self::Blob(Blob { hash: hash.0.into(), size })
            }
        }
    }
}

impl TryFrom<Content> for model::Content {
    type Error = Refusal;

    fn try_from(content: Content) -> Result<Self> {
        match content {
            Content::Inline(bytes) if bytes.len() > bounds::INLINE_BYTES => refuse!(
                Limit,
                "an inline content has {} bytes; the limit is {}\nhelp: make it with `write`",
                bytes.len(),
                bounds::INLINE_BYTES
            ),
            Content::Inline(bytes) => Ok(Self::Inline(bytes.into())),
            Content::Blob(Blob { hash, size }) => {
                let hash = hash.try_into().map_err(|_| refusal!(Invalid, "a hash has 32 bytes"))?;
                Ok(Self::Blob(model::Blob { hash: model::Hash(hash), size }))
            }
        }
    }
}

impl From<model::File> for File {
    fn from(file: model::File) -> Self {
        let source = match file.source {
            model::Source::File(content) => Source::File(content.into()),
            model::Source::Folder(pages) => Source::Folder(all_to_guest(pages)),
        };
        Self { path: file.path.as_str().into(), source, visibility: file.visibility.into() }
    }
}

impl TryFrom<File> for model::File {
    type Error = Refusal;

    fn try_from(file: File) -> Result<Self> {
        let source = match file.source {
            Source::File(content) => model::Source::File(content.try_into()?),
            Source::Folder(pages) => model::Source::Folder(all_from_guest(pages)?),
        };
        Ok(Self { path: file.path.parse()?, source, visibility: file.visibility.into() })
    }
}

impl From<model::Invocation> for Invocation {
    fn from(invocation: model::Invocation) -> Self {
        let model::Invocation { args, env, inputs, outputs, stdin, feed, .. } = invocation;
        let feed = feed.map(|feed| (*feed).into());
        let outputs = outputs.iter().map(|path| path.as_str().into()).collect();
        Self {
            args,
            env,
            inputs: all_to_guest(inputs),
            outputs,
            stdin: stdin.map(Into::into),
            feed,
        }
    }
}

impl TryFrom<Invocation> for model::Invocation {
    type Error = Refusal;

    fn try_from(
        Invocation { args, env, inputs, outputs, stdin, feed }: Invocation,
    ) -> Result<Self> {
        let outputs = outputs.iter().map(|path| path.parse()).collect::<Result<_>>()?;
        let stdin = stdin.map(TryInto::try_into).transpose()?;
        let feed = feed.map(TryInto::try_into).transpose()?.map(Box::new);
        let inputs = all_from_guest(inputs)?;
        Ok(Self { args, env, inputs, outputs, stdin, feed, ..Self::default() })
    }
}

impl From<model::Program> for Program {
    fn from(model::Program { name, code, visibility }: model::Program) -> Self {
        let code = match code {
            model::Code::Blob(blob) => model::Content::Blob(blob),
            // Only a first container can run the built-in master.
            model::Code::PassThrough | model::Code::BuiltIn | model::Code::PerTask => {
                model::Content::default()
            }
        };
        Self { name, code: code.into(), visibility: visibility.into() }
    }
}

impl From<model::Template> for Template {
    fn from(template: model::Template) -> Self {
        Self {
            program: template.program.into(),
            shuffle: template.shuffle.map(|shuffle| (*shuffle).into()),
            invocation: template.invocation.into(),
            fuel: template.fuel,
            timeout: template.timeout.map(nanoseconds),
            ok_exit: template.ok_exit,
            allow_net: template.allow_net,
        }
    }
}

impl MasterContext {
    /// Checks a program, and stores it if it is inline.
    pub(super) async fn check_program(&mut self, program: Program) -> Result<model::Program> {
        let code = match model::Content::try_from(program.code)? {
            content if content.size() == 0 => model::Code::PassThrough,
            content => model::Code::Blob(self.store_program(content).await?),
        };
        Ok(model::Program { name: program.name, code, visibility: program.visibility.into() })
    }

    pub(super) async fn check_template(&mut self, template: Template) -> Result<model::Template> {
        let shuffle = match template.shuffle {
            Some(shuffle) => Some(Box::new(self.check_shuffle(shuffle).await?)),
            None => None,
        };
        Ok(model::Template {
            program: self.check_program(template.program).await?,
            shuffle,
            invocation: template.invocation.try_into()?,
            fuel: template.fuel,
            timeout: template.timeout.map(Duration::from_nanos),
            ok_exit: template.ok_exit,
            allow_net: template.allow_net,
            whole_outputs: self.job.kind == model::JobKind::Master,
            stdin_on_demand: false,
        })
    }
}

impl From<model::TaskName> for TaskName {
    fn from(model::TaskName { id, index, item }: model::TaskName) -> Self {
        Self { id, index, item }
    }
}

impl From<TaskName> for model::TaskName {
    fn from(TaskName { id, index, item }: TaskName) -> Self {
        Self { id, index, item }
    }
}

impl From<model::Task> for Task {
    fn from(task: model::Task) -> Self {
        Self { name: task.name.into(), invocation: task.invocation.into() }
    }
}

impl TryFrom<Task> for model::Task {
    type Error = Refusal;

    fn try_from(task: Task) -> Result<Self> {
        Ok(Self { name: task.name.into(), invocation: task.invocation.try_into()? })
    }
}

impl From<model::Outcome> for Outcome {
    fn from(outcome: model::Outcome) -> Self {
        let failure = |model::Failure { cause, message }| Failure { cause: cause.into(), message };
        Self {
            exit_code: outcome.exit_code,
            failure: outcome.failure.map(failure),
            stdout: outcome.stdout.into(),
            stderr: outcome.stderr.into(),
            outputs: all_to_guest(outcome.outputs),
            started: outcome.started,
            micros: outcome.micros,
            fuel: outcome.fuel,
            peak_memory: outcome.peak_memory,
            flow: outcome.flow.map(|flow| (*flow).into()),
        }
    }
}

impl TryFrom<Outcome> for model::Outcome {
    type Error = Refusal;

    fn try_from(outcome: Outcome) -> Result<Self> {
        let failure = |Failure { cause, message }| model::Failure {
            cause: cause.into(),
            message: clip(message, bounds::MESSAGE_BYTES),
        };
        Ok(Self {
            exit_code: outcome.exit_code,
            failure: outcome.failure.map(failure),
            stdout: outcome.stdout.try_into()?,
            stderr: outcome.stderr.try_into()?,
            outputs: all_from_guest(outcome.outputs)?,
            started: outcome.started,
            micros: outcome.micros,
            fuel: outcome.fuel,
            peak_memory: outcome.peak_memory,
            flow: outcome.flow.map(|flow| Box::new(flow.into())),
            cached: false,
        })
    }
}
