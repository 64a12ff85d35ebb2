//! Keeps each service's process running, feeds it events, and holds it to its time limit.

use std::{convert::Infallible, io, os::fd::OwnedFd, path::Path, path::PathBuf, process::Stdio};
use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use creel_model::wire::service::{Answer, Event, Service};
use creel_model::{Context, Refusal, Result, refusal, refuse, units::Span};
use creel_rpc::Stream;
use parking_lot::Mutex;
use tokio::process::{Child, Command};
use tokio::time::{Instant, sleep, timeout};

use super::events::{MAX_BACKLOG, Services};
use crate::{layout::Layout, process};

/// The pause before a restart doubles from the first to the longest. It begins again once a
/// process has lasted for the longest.
const FIRST_PAUSE: Duration = Duration::from_millis(250);
const LONGEST_PAUSE: Duration = Duration::from_secs(64);
const COMPILE_TIMEOUT: Duration = Duration::from_secs(600);

pub struct ServiceSupervisor {
    service: Service,
    folder: PathBuf,
    /// The process that was started to check that the service loads.
    loaded: Option<Instance>,
}

impl ServiceSupervisor {
    /// Makes a supervisor for each service, and refuses a service that cannot be loaded. A node that
    /// `has_containers` does not wait to find that out, since it would lose them by registering late.
    pub async fn load_all(
        services: &[Service],
        layout: &Layout,
        has_containers: bool,
    ) -> Result<Vec<Self>> {
        for (at, Service { name, .. }) in services.iter().enumerate() {
            if services[..at].iter().any(|earlier| earlier.name == *name) {
                refuse!(Invalid, "two services are named {name}\nhelp: give each its own name");
            }
        }
        let mut all = Vec::new();
        for service in services {
            let folder = layout.service(&service.name);
            let loaded =
                if has_containers { None } else { Some(Instance::load(service, &folder).await) };
            let named = |why: Refusal| refusal!(Invalid, "service {}: {why}", service.name);
            all.push(Self {
                service: service.clone(),
                loaded: loaded.transpose().map_err(named)?,
                folder,
            });
        }
        Ok(all)
    }

    /// Runs the service, and restarts it whenever it fails.
    pub async fn run(mut self, services: Arc<Mutex<Services>>) {
        let mut pause = FIRST_PAUSE;
        loop {
            let mut since = None;
            let Err(error) = async {
                let instance = match self.loaded.take() {
                    Some(instance) => instance,
                    None => Instance::load(&self.service, &self.folder).await?,
                };
                since = Some(Instant::now());
                instance.serve(&services).await
            }
            .await;
            if since.is_some_and(|since| since.elapsed() >= LONGEST_PAUSE) {
                pause = FIRST_PAUSE;
            }
            tracing::warn!("service {} restarts in {}: {error}", self.service.name, Span(pause));
            sleep(pause).await;
            pause = LONGEST_PAUSE.min(pause * 2);
        }
    }
}

/// One process of a service. Dropping it kills the process.
struct Instance {
    service: Service,
    child: Child,
    stream: Stream,
}

impl Instance {
    async fn load(service: &Service, folder: &Path) -> Result<Self> {
        creel_os::create_private_folder(folder)?;
        let file = std::path::absolute(&service.file).context(|| "find its file")?;
        let (child, mut stream) = spawn(folder).context(|| "start its process")?;
        let service = Service { file, ..service.clone() };
        stream.writer.send(&service).await?;
        let Ok(loaded) = timeout(COMPILE_TIMEOUT, stream.reader.reply::<()>()).await else {
            refuse!(Limit, "it took more than {} to compile", Span(COMPILE_TIMEOUT));
        };
        loaded.map(|()| Self { service, child, stream })
    }

    async fn serve(mut self, services: &Mutex<Services>) -> Result<Infallible> {
        let (resume, mut events) = services.lock().subscribe(&self.service);
        self.deliver(resume).await?;
        tracing::info!("service {} is running", self.service.name);
        loop {
            let next = tokio::select! {
                next = events.recv() => next,
                _ = self.child.wait() => return Err(died()),
            };
            let Some((event, reply)) = next.filter(|_| !events.is_closed()) else {
                refuse!(Limit, "it fell {MAX_BACKLOG} events behind");
            };
            reply.send_replace(Some(self.deliver(event).await?));
        }
    }

    async fn deliver(&mut self, event: Event) -> Result<Bytes> {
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
    let mut command = Command::from(process::internal_command("self", "service"));
    command.stdin(OwnedFd::from(far)).stdout(Stdio::null()).stderr(Stdio::null());
    Ok((command.current_dir(folder).kill_on_drop(true).spawn()?, Stream::local(near)?))
}
