//! The process of one auxiliary service: a sandbox like a task's, that lives from event to event.
//!
//! It knows nothing of time limits or restarts. Its daemon sees to those, by killing it.

use std::{fs::File, io, os::fd::AsFd, path::Path, process::ExitCode, sync::Arc};

use creel_model::units::{Fuel, KIB, Size};
use creel_model::wire::service::{Answer, Event, METADATA_BYTES, Service};
use creel_model::{self as model, Context, Result, refusal, refuse};
use creel_rpc::Stream;
use wasmtime::{Store, component::Component};

use self::exports::creel::service::events::{Application, Container};
use crate::engine::{AddHostFunctions, WasmEngine};
use crate::fs::{DiskQuota, TaskFs};
use crate::guest::{Capabilities, Termination, new_store};
use crate::wasi::{GuestState, WasiRoot};
use crate::{confine, stdio::TaskLogs};

mod bindings {
    wasmtime::component::bindgen!({ path: "../../wit/service", exports: { default: async } });
}
use self::bindings::{ServicePre, exports};

/// What a service may print for one event.
const PRINTED_BYTES: u64 = 8 * KIB;

/// Runs a service's process to its end. Its standard input is a socket to the daemon, and it starts
/// in the service's folder. Call it while the process has one thread.
pub fn run_service(add_host_functions: AddHostFunctions) -> ExitCode {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    match runtime
        .context(|| "start")
        .and_then(|runtime| runtime.block_on(serve(add_host_functions)))
    {
        Ok(()) => ExitCode::SUCCESS,
        Err(_) => ExitCode::FAILURE,
    }
}

async fn serve(add_host_functions: AddHostFunctions) -> Result<()> {
    let Stream { mut reader, mut writer } = daemon().context(|| "reach the daemon")?;
    let loaded = ServiceSandbox::load(reader.receive().await?, add_host_functions);
    writer.send(&loaded.as_ref().map(drop)).await?;
    let mut sandbox = loaded?;
    while let Some(event) = reader.next().await? {
        tokio::select! {
            answer = sandbox.answer(event) => writer.send(&answer).await?,
            // The daemon sends nothing while it waits for an answer, so this means that it has
            // gone.
            _ = reader.next_length() => break,
        }
    }
    Ok(())
}

fn daemon() -> io::Result<Stream> {
    Stream::local(io::stdin().as_fd().try_clone_to_owned()?.into())
}

struct ServiceSandbox {
    service: Service,
    code: ServicePre<GuestState>,
    store: Store<GuestState>,
    logs: Arc<TaskLogs>,
    /// The instance is made during the first event, so that starting it counts against that event's
    /// limits.
    instance: Option<bindings::Service>,
}

impl ServiceSandbox {
    fn load(service: Service, add_host_functions: AddHostFunctions) -> Result<Self> {
        let (file, folder) = (service.file.display(), Path::new("."));
        let component = std::fs::read(&service.file).context(|| format!("read {file}"))?;
        confine::runner(folder, &[]).context(|| "confine the service")?;
        let code = compile(&component, add_host_functions).map_err(|error| {
            refusal!(
                Invalid,
                "{file} is not an auxiliary service: {}\n\
                 help: build it as a component of the world in wit/service",
                format!("{error:#}").lines().next().unwrap_or_default()
            )
        })?;

        let mut fs = TaskFs::new(DiskQuota::new(service.disk));
        adopt_existing_files(folder, &mut fs)
            .context(|| "fit what its folder holds within its `disk`")?;
        let logs = TaskLogs::new(PRINTED_BYTES);
        let capabilities = Capabilities {
            args: vec![service.name.as_str()],
            env: Vec::new(),
            stdin: None,
            stdin_on_demand: None,
            pipes: None,
            logs: &logs,
            root: &WasiRoot::open(folder)?,
            fs,
            network: None,
            extension: None,
            memory: service.memory,
            fuel: None,
        };
        let store = new_store(code.engine(), capabilities);
        Ok(Self { service, code, store, logs, instance: None })
    }

    async fn answer(&mut self, event: Event) -> Answer {
        let called = self.call(event).await.map_err(|error| self.explain(error));
        let metadata = called.and_then(|metadata| {
            if metadata.len() > METADATA_BYTES {
                refuse!(Limit, "it returned more than {} of metadata", Size(METADATA_BYTES as u64));
            }
            Ok(metadata.into())
        });
        Answer { printed: String::from_utf8_lossy(&self.logs.take_recent()).into(), metadata }
    }

    async fn call(&mut self, event: Event) -> wasmtime::Result<Vec<u8>> {
        let store = &mut self.store;
        store.set_fuel(self.service.fuel)?;
        let instance = match &mut self.instance {
            Some(instance) => instance,
            none => none.insert(self.code.instantiate_async(&mut *store).await?),
        };
        let events = instance.creel_service_events();
        match event {
            Event::Resume(apps, containers) => {
                let apps = Vec::from_iter(apps.iter().map(|(id, user)| application(*id, user)));
                let containers = Vec::from_iter(containers.into_iter().map(Container::from));
                events.call_resume(store, &apps, &containers).await?;
            }
            Event::AppStarted(id, user) => {
                events.call_application_started(store, &application(id, &user)).await?;
            }
            Event::ContainerStarted(container) => {
                return events.call_container_started(store, &container.into()).await;
            }
            Event::ContainerEnded(container) => {
                events.call_container_ended(store, &container.into()).await?;
            }
            Event::AppEnded(id, user) => {
                events.call_application_ended(store, &application(id, &user)).await?;
            }
        }
        Ok(Vec::new())
    }

    fn explain(&self, error: wasmtime::Error) -> model::Refusal {
        let Service { memory, fuel, .. } = self.service;
        match Termination::from(error) {
            Termination::OutOfFuel => refusal!(Limit, "it needed more `fuel` than {}", Fuel(fuel)),
            _ if self.store.data().limit.refused_other_than(self.store.gc_heap_capacity()) => {
                refusal!(Limit, "it needed more `memory` than {}", Size(memory))
            }
            _ if self.logs.write_error().is_some() => {
                refusal!(Limit, "it printed more than {} for one event", Size(PRINTED_BYTES))
            }
            Termination::Trap(error) => refusal!(Failed, "it trapped: {}", error.root_cause()),
            _ => refusal!(Failed, "it exited"),
        }
    }
}

fn compile(
    component: &[u8],
    add_host_functions: AddHostFunctions,
) -> wasmtime::Result<ServicePre<GuestState>> {
    let engine = WasmEngine::unpooled(add_host_functions);
    let component = Component::from_binary(engine.inner(), component)?;
    ServicePre::new(engine.component_linker()?.instantiate_pre(&component)?)
}

/// Makes the files that earlier instances left the own files of this one, so that it may change
/// them and pays for them.
fn adopt_existing_files(folder: &Path, fs: &mut TaskFs) -> io::Result<()> {
    for entry in walkdir::WalkDir::new(folder).min_depth(1) {
        let entry = entry?;
        if !entry.path_is_symlink() {
            let size = if entry.file_type().is_file() { entry.metadata()?.len() } else { 0 };
            fs.adopt(&File::open(entry.path())?, &entry.path().to_string_lossy(), size)?;
        }
    }
    Ok(())
}

fn application(id: model::AppId, user: &model::UserName) -> Application {
    Application { id: id.to_string(), user: user.to_string() }
}

impl From<model::Container> for Container {
    fn from(
        model::Container { id, attempt, user, resource, master, .. }: model::Container,
    ) -> Self {
        let model::Resource { millicores, memory, disk } = resource;
        let application = application(attempt.app, &user);
        Self { id: id.0, application, millicores, memory, disk, master }
    }
}
