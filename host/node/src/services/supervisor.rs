//! Keeps each service's process running, feeds it events, and holds it to its time limit.

use std::{convert::Infallible, io, os::fd::OwnedFd, path::Path, process::Stdio};
use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use creel_model::wire::service::{Answer, Event, Service};
use creel_model::{Doing, Refusal, Result, refusal, refuse, units::Span};
use creel_rpc::Stream;
use tokio::process::{Child, Command};
use tokio::time::{Instant, sleep, timeout};

use super::BACKLOG;
use crate::{daemon::Daemon, process};

/// The pause before a restart doubles from the first to the longest. It begins again once a
/// process has lasted for the longest.
const FIRST_PAUSE: Duration = Duration::from_millis(250);
const LONGEST_PAUSE: Duration = Duration::from_secs(64);
const COMPILE_LIMIT: Duration = Duration::from_secs(600);

/// Starts the node's services, and refuses one that cannot be loaded. A node that already has
/// containers does not wait to find that out, since it would lose them by registering late.
pub async fn start(daemon: &Arc<Daemon>) -> Result<()> {
    let services = &daemon.options.services;
    for (at, Service { name, .. }) in services.iter().enumerate() {
        if services[..at].iter().any(|earlier| earlier.name == *name) {
            refuse!(Invalid, "two services are named {name}\nhelp: give each its own name");
        }
    }
    let is_busy = daemon.state.lock().containers.running().next().is_some();
    let mut all = Vec::new();
    for service in services {
        let loaded = if is_busy { None } else { Some(Instance::load(daemon, service).await) };
        let named = |why: Refusal| refusal!(Invalid, "service {}: {why}", service.name);
        all.push((service.clone(), loaded.transpose().map_err(named)?));
    }
    if !all.is_empty() {
        let state = &mut *daemon.state.lock();
        let services = state.services.insert(Default::default());
        state.containers.running().for_each(|container| services.started(container));
    }
    for (service, loaded) in all {
        daemon.spawn(supervise(daemon.clone(), service, loaded));
    }
    Ok(())
}

async fn supervise(daemon: Arc<Daemon>, service: Service, mut loaded: Option<Instance>) {
    let mut pause = FIRST_PAUSE;
    loop {
        let mut since = None;
        let Err(trouble) = async {
            let instance = match loaded.take() {
                Some(instance) => instance,
                None => Instance::load(&daemon, &service).await?,
            };
            since = Some(Instant::now());
            instance.serve(&daemon).await
        }
        .await;
        if since.is_some_and(|since| since.elapsed() >= LONGEST_PAUSE) {
            pause = FIRST_PAUSE;
        }
        tracing::warn!("service {} restarts in {}: {trouble}", service.name, Span(pause));
        sleep(pause).await;
        pause = LONGEST_PAUSE.min(pause * 2);
    }
}

/// One process of a service. Dropping it kills the process.
struct Instance {
    service: Service,
    child: Child,
    stream: Stream,
}

impl Instance {
    async fn load(daemon: &Daemon, service: &Service) -> Result<Self> {
        let folder = daemon.layout.service(&service.name);
        creel_os::create_private_folder(&folder)?;
        let file = std::path::absolute(&service.file).doing(|| "find its file")?;
        let (child, mut stream) = spawn(&folder).doing(|| "start its process")?;
        let service = Service { file, ..service.clone() };
        stream.writer.send(&service).await?;
        let Ok(loaded) = timeout(COMPILE_LIMIT, stream.reader.reply::<()>()).await else {
            refuse!(Limit, "it took more than {} to compile", Span(COMPILE_LIMIT));
        };
        loaded.map(|()| Self { service, child, stream })
    }

    async fn serve(mut self, daemon: &Daemon) -> Result<Infallible> {
        let (resume, mut letters) =
            daemon.state.lock().services.get_or_insert_default().subscribe(&self.service);
        self.tell(resume).await?;
        tracing::info!("service {} is running", self.service.name);
        loop {
            let letter = tokio::select! {
                letter = letters.recv() => letter,
                _ = self.child.wait() => return Err(died()),
            };
            let Some((event, reply)) = letter.filter(|_| !letters.is_closed()) else {
                refuse!(Limit, "it fell {BACKLOG} events behind");
            };
            reply.send_replace(Some(self.tell(event).await?));
        }
    }

    async fn tell(&mut self, event: Event) -> Result<Bytes> {
        let Self { service, stream, .. } = self;
        let exchange = async {
            stream.writer.send(&event).await?;
            stream.reader.receive().await
        };
        let Ok(answer) = timeout(service.timeout, exchange).await else {
            refuse!(Limit, "it passed its `timeout` of {}", Span(service.timeout));
        };
        let Answer { printed, metadata } = answer.map_err(|_| died())?;
        if !printed.is_empty() {
            tracing::info!("service {} says {:?}", service.name, printed.trim());
        }
        metadata
    }
}

fn died() -> Refusal {
    refusal!(Failed, "its process died")
}

fn spawn(folder: &Path) -> io::Result<(Child, Stream)> {
    let (near, far) = std::os::unix::net::UnixStream::pair()?;
    let mut command = Command::from(process::internal("self", "service"));
    command.stdin(OwnedFd::from(far)).stdout(Stdio::null()).stderr(Stdio::null());
    Ok((command.current_dir(folder).kill_on_drop(true).spawn()?, Stream::local(near)?))
}
