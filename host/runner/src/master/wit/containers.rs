//! `containers`: requests, and commands to what they were granted.

use std::str::FromStr;

use creel_model::{self as model, Refusal, Result, bounds, refuse, wire::lease};
use creel_sandbox::yield_if_due;
use creel_session::{SessionState, SizedCommand};

use super::{HostCall, MasterContext, api::containers::*, types::all_from_guest};

impl Host for Option<&mut MasterContext> {
    async fn ask(&mut self, need: Need, count: u64) -> Result<Request> {
        let guest = HostCall::begin(self).await?;
        let need = need.try_into()?;
        guest.shared.update(|state| state.requests.ask(need, count))
    }

    async fn want(&mut self, request: Request, total: u64) -> Result<()> {
        HostCall::begin(self).await?.shared.update(|state| state.requests.want(request, total))
    }

    async fn cancel(&mut self, request: Request) -> Result<()> {
        HostCall::begin(self).await?.shared.update(|state| state.requests.cancel(request))
    }

    async fn blacklist(&mut self, nodes: Vec<String>) -> Result<()> {
        let guest = HostCall::begin(self).await?;
        let nodes = names(&nodes)?;
        guest.shared.update(|state| state.set_blacklist(nodes));
        Ok(())
    }

    async fn release(&mut self, containers: Vec<Container>) -> Result<()> {
        let release =
            |state: &mut SessionState| containers.iter().try_for_each(|it| state.release(*it));
        HostCall::begin(self).await?.shared.update(release)
    }

    async fn send(&mut self, orders: Vec<Order>) -> Result<()> {
        let mut guest = HostCall::begin(self).await?;
        let mut commands = Vec::with_capacity(orders.len());
        for Order { container, command } in orders {
            yield_if_due().await;
            let command = match command {
                Command::Start(template) => {
                    lease::Command::Template(Box::new(guest.check_template(template).await?))
                }
                Command::Run(tasks) => {
                    let mut tasks = all_from_guest(tasks)?;
                    guest.restore_extras(&mut tasks).await?;
                    lease::Command::Run(tasks)
                }
                Command::TakeBack(count) => lease::Command::TakeBack(count),
                Command::Close => lease::Command::Close,
                Command::Stop => lease::Command::Stop,
            };
            commands.extend(
                SizedCommand::split(command)?.into_iter().map(|command| (container, command)),
            );
        }
        guest.shared.until(SessionState::is_ready_to_send).await?;
        guest.shared.update(|state| state.send(commands))
    }
}

fn names<T: FromStr<Err = Refusal>>(names: &[String]) -> Result<Vec<T>> {
    if names.len() > bounds::LIST_ENTRIES {
        refuse!(Limit, "a list has {} names; the limit is {}", names.len(), bounds::LIST_ENTRIES);
    }
    names.iter().map(|name| name.parse()).collect()
}

impl TryFrom<Need> for model::Need {
    type Error = Refusal;

    fn try_from(need: Need) -> Result<Self> {
        let locality = match need.locality {
            Some(Locality { nodes, racks, strict }) => {
                model::Locality { nodes: names(&nodes)?, racks: names(&racks)?, strict }
            }
            None => model::Locality::default(),
        };
        Ok(Self { resource: need.resources.into(), priority: need.priority, locality })
    }
}
