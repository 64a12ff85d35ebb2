//! Turning programs into native code, in a child process, once for all who may share them.
//!
//! A file of code ends with the hash of what comes before, since damaged code must never run.

use std::{
    fs::File,
    io::{self, Read, Seek, Write},
    os::unix::{fs::FileExt, process::ExitStatusExt},
    path::{Path, PathBuf},
    process::Stdio,
    time::Duration,
};

use creel_model::wire::node::FromNode;
use creel_model::wire::runner::{Compile, UNRUNNABLE};
use creel_model::{
    AppId, Code, Context, Hash, Result, Visibility, bounds, clip, refuse, units::Span,
};
use rustix::process::Signal;

use crate::{cache::PARTIAL, compile_lock::CompileLock};
use crate::{layout::Scope, localize, tenant::Tenant, uplink::Uplink};

pub async fn compile(tenant: &Tenant, wanted: Compile) -> Result<PathBuf> {
    let (daemon, Compile { app, program, damaged }) = (&tenant.daemon, wanted);
    tenant.check_owns(app)?;
    let (hash, visibility) = match program.code {
        Code::BuiltIn => (Hash::of(daemon.options.built_in), Visibility::Public),
        Code::PassThrough | Code::PerTask => refuse!(Invalid, "there is no program to run"),
        Code::Blob(blob) => {
            localize::authorize(daemon, app, vec![blob]).await?;
            (blob.hash, program.visibility)
        }
    };
    let scope = Scope { user: &tenant.user, app, visibility };
    let path = daemon.layout.compiled(scope, hash, &tenant.process.code_version);
    if damaged {
        daemon.cache.remove(&path);
    }
    let name = clip(program.name, bounds::TITLE_BYTES);
    let is_missing = !path.exists();
    let show =
        || Activity::show(&daemon.uplink, app, format!("compiling {name} on {}", daemon.name));
    let _activity = is_missing.then(show);
    let make = async |code: File| {
        tracing::debug!(%app, program = %hash, "compiling");
        let Code::Blob(blob) = program.code else {
            return run_compiler(tenant, &name, in_memory(daemon.options.built_in)?, code).await;
        };
        let source = localize::fetch(daemon, scope, blob).await?;
        let source = File::open(source).context(|| format!("read {name}"))?;
        let _permits = (tenant.compiling.lock().await, daemon.compilers.acquire().await);
        run_compiler(tenant, &name, source, code).await
    };
    let ensure =
        daemon.cache.ensure(&path, |code| has_valid_checksum(&code).unwrap_or(false), make);
    let lock = if is_missing { lock_beside(&path).await } else { None };
    match lock {
        Some(lock) => lock.during(ensure).await?,
        None => ensure.await?,
    };
    Ok(path)
}

async fn lock_beside(code: &Path) -> Option<CompileLock> {
    let folder = code.parent()?;
    creel_os::create_private_folder(folder).ok()?;
    CompileLock::acquire(&folder.join(format!("{PARTIAL}-{}.lock", code.file_name()?.display())))
        .await
}

async fn run_compiler(tenant: &Tenant, name: &str, source: File, code: File) -> Result<()> {
    let daemon = &tenant.daemon;
    daemon.cache.count(|vitals| &mut vitals.compilations);
    let compiling = || format!("compile {name}");
    let terms = daemon.state.lock().containers.terms().map(|terms| terms.compile_limit);
    let limit = terms.unwrap_or(Duration::MAX);

    let mut command = tokio::process::Command::from(tenant.process.compiler());
    command.stdin(source).stdout(code.try_clone().context(compiling)?).stderr(Stdio::piped());
    let child = command.kill_on_drop(true).spawn().context(compiling)?;
    let Ok(ended) = tokio::time::timeout(limit, child.wait_with_output()).await else {
        refuse!(
            Invalid,
            "{name} took more than {} to compile\n\
             help: build it smaller, or have an administrator raise `timing.compile-limit`",
            Span(limit)
        );
    };
    let ended = ended.context(compiling)?;
    let said = clip(String::from_utf8_lossy(&ended.stderr).trim().into(), bounds::MESSAGE_BYTES);
    let signal = ended.status.signal().and_then(Signal::from_named_raw);
    match ended.status.code() {
        Some(0) => {}
        Some(UNRUNNABLE) => refuse!(Invalid, "{name}: {said}"),
        // This machine ran out of disk or memory, or is shutting down, so another may do better.
        code if code == Some(1) || matches!(signal, Some(Signal::KILL | Signal::TERM)) => {
            refuse!(
                MachineFault,
                "{} could not compile {name} ({}): {said}",
                daemon.name,
                ended.status
            )
        }
        _ => refuse!(Invalid, "{name} could not be compiled ({}): {said}", ended.status),
    }
    tokio::task::spawn_blocking(move || append_checksum(code))
        .await
        .context(compiling)?
        .context(compiling)
}

fn in_memory(bytes: &[u8]) -> Result<File> {
    let make = || {
        let file = rustix::fs::memfd_create("creel-master", rustix::fs::MemfdFlags::CLOEXEC)?;
        let file = File::from(file);
        file.write_all_at(bytes, 0).map(|()| file)
    };
    make().context(|| "hand the built-in master to the compiler")
}

fn hash_of_first(mut file: &File, bytes: u64) -> io::Result<blake3::Hash> {
    file.rewind()?;
    Ok(blake3::Hasher::new().update_reader(file.take(bytes))?.finalize())
}

fn append_checksum(mut code: File) -> io::Result<()> {
    let hash = hash_of_first(&code, u64::MAX)?;
    code.write_all(hash.as_bytes())
}

fn has_valid_checksum(code: &File) -> io::Result<bool> {
    let mut checksum = [0; blake3::OUT_LEN];
    let body = code.metadata()?.len().saturating_sub(checksum.len() as u64);
    code.read_exact_at(&mut checksum, body)?;
    Ok(hash_of_first(code, body)? == checksum)
}

/// Lets the application's owner see what it is waiting for, until this is dropped.
struct Activity<'a> {
    uplink: &'a Uplink,
    app: AppId,
}

impl<'a> Activity<'a> {
    fn show(uplink: &'a Uplink, app: AppId, text: String) -> Self {
        uplink.send(FromNode::Activity(app, Some(text)));
        Self { uplink, app }
    }
}

impl Drop for Activity<'_> {
    fn drop(&mut self) {
        self.uplink.send(FromNode::Activity(self.app, None));
    }
}
