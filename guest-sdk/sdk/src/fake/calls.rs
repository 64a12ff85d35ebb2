//! The fake's answer to each call. It ignores priority, and never waits for a preferred node.

use super::Fake;
use super::state::{FakeBlob, FakeRequest, FakeState, LARGEST};
use crate::{Cluster, Error, Result, api::*};

/// One call to the host may carry this much. The fake counts only templates against it.
const CALL_BYTES: usize = 64 << 20;

fn invalid(message: &str) -> Error {
    Error::new(ErrorKind::Invalid, message)
}

fn not_found(what: &str) -> Error {
    Error::new(ErrorKind::NotFound, format!("there is no such {what}"))
}

impl FakeState {
    fn request(&mut self, request: Request) -> Result<&mut FakeRequest> {
        self.requests.get_mut(request as usize).ok_or_else(|| not_found("request"))
    }

    fn handle_order(&mut self, Order { container, command }: Order) -> Result<()> {
        if !(1..=self.record.grants).contains(&container) {
            return Err(not_found("container"));
        }
        let Some(held) = self.containers.get_mut(&container) else { return Ok(()) };
        match (command, &held.template) {
            (Command::Start(_) | Command::Run(_), _) if held.closed => {
                return Err(invalid("the container is closed"));
            }
            (Command::Start(template), _) => held.template = Some(template),
            (_, None) => return Err(invalid("the container is not started")),
            (Command::Run(tasks), Some(template)) => {
                self.record.batches.push(tasks.len());
                held.queue.extend(tasks.into_iter().map(|task| (template.clone(), task)));
            }
            (Command::TakeBack(count), _) => {
                let kept = (held.queue.len() as u64).saturating_sub(count) as usize;
                let tasks = held.queue.drain(kept..).map(|(_, task)| task.name.id).collect();
                self.events.push(Event::Returned(Returned { container, tasks }));
            }
            (Command::Close, _) => held.closed = true,
            (Command::Stop, _) => self.end(container, End::Released),
        }
        self.advance(container);
        Ok(())
    }
}

impl Cluster for Fake {
    fn now(&self) -> std::time::Duration {
        self.0.borrow().record.elapsed
    }

    fn register(&self) -> Result<Registration> {
        let state = &mut *self.0.borrow_mut();
        state.attempt += 1;
        state.requests.clear();
        state.containers.clear();
        state.blacklist.clear();
        state.events.clear();
        state.record.finish = None;
        Ok(Registration {
            application: "app-00000000-1".into(),
            attempt: state.attempt,
            queue: "default".into(),
            largest: Some(LARGEST),
            journal_batches: state.journal.len() as u64,
            job: state.job.clone(),
        })
    }

    fn events(&self, timeout: Option<Duration>) -> Result<Vec<Event>> {
        let state = &mut *self.0.borrow_mut();
        state.wait(
            timeout.map(|nanos| state.record.elapsed + std::time::Duration::from_nanos(nanos)),
        )
    }

    fn report(&self, progress: &Progress) -> Result<()> {
        self.0.borrow_mut().record.progress = Some(progress.clone());
        Ok(())
    }

    fn answer(&self, _: u64, message: &[u8]) -> Result<()> {
        self.0.borrow_mut().record.answers.push(message.into());
        Ok(())
    }

    fn finish(&self, exit_code: u8, message: &str) -> Result<()> {
        let earlier = self.0.borrow_mut().record.finish.replace((exit_code, message.into()));
        earlier.map_or(Ok(()), |_| Err(invalid("this master has finished already")))
    }

    fn ask(&self, need: &Need, wanted: u64) -> Result<Request> {
        let state = &mut *self.0.borrow_mut();
        let Resources { millicores, memory, disk } = need.resources;
        let fits =
            millicores <= LARGEST.millicores && memory <= LARGEST.memory && disk <= LARGEST.disk;
        let request = state.requests.len() as Request;
        let nodes = need.locality.iter().flat_map(|locality| locality.nodes.clone()).collect();
        state.requests.push(FakeRequest { wanted, granted: 0, cancelled: !fits, nodes });
        if !fits {
            let (kind, message) = (ErrorKind::Invalid, "no node is that large".into());
            let error = crate::api::Error { kind, message };
            state.events.push(Event::Refused(Refusal { request, error }));
        }
        Ok(request)
    }

    fn want(&self, request: Request, total: u64) -> Result<()> {
        self.0.borrow_mut().request(request).map(|it| it.wanted = total)
    }

    fn cancel(&self, request: Request) -> Result<()> {
        self.0.borrow_mut().request(request).map(|it| it.cancelled = true)
    }

    fn blacklist(&self, nodes: &[String]) -> Result<()> {
        self.0.borrow_mut().blacklist = nodes.into();
        Ok(())
    }

    fn release(&self, containers: &[Container]) -> Result<()> {
        containers.iter().for_each(|container| self.0.borrow_mut().end(*container, End::Released));
        Ok(())
    }

    fn send(&self, orders: &[Order]) -> Result<()> {
        let weight = |order: &Order| match &order.command {
            Command::Start(template) => template.weight(),
            _ => 0,
        };
        if orders.iter().map(weight).sum::<usize>() > CALL_BYTES {
            return Err(Error::new(ErrorKind::Limit, "one call may carry at most 64 MiB"));
        }
        orders.iter().try_for_each(|order| self.0.borrow_mut().handle_order(order.clone()))
    }

    fn read(&self, content: &Content, offset: u64, length: u64) -> Result<Vec<u8>> {
        let state = self.0.borrow();
        match (content, state.stored(content)) {
            (Content::Inline(bytes), _) | (_, Some(FakeBlob::Bytes(bytes))) => {
                Ok(bytes.iter().skip(offset as usize).take(length as usize).copied().collect())
            }
            _ => Err(not_found("blob")),
        }
    }

    fn write(&self, bytes: &[u8]) -> Result<Content> {
        Ok(self.0.borrow_mut().store(FakeBlob::Bytes(bytes.into())))
    }

    fn read_folder(&self, page: &Content) -> Result<Vec<FolderEntry>> {
        match self.0.borrow().stored(page) {
            Some(FakeBlob::Folder(entries)) => Ok(entries.clone()),
            _ => Err(not_found("page")),
        }
    }

    fn write_folder(&self, entries: &[FolderEntry]) -> Result<Vec<Content>> {
        Ok(vec![self.0.borrow_mut().store(FakeBlob::Folder(entries.into()))])
    }

    fn read_tasks(&self, page: &Content) -> Result<Vec<Task>> {
        match self.0.borrow().stored(page) {
            Some(FakeBlob::Tasks(tasks)) => Ok(tasks.clone()),
            _ => Err(not_found("page")),
        }
    }

    fn append(&self, entries: &[Entry]) -> Result<()> {
        self.0.borrow_mut().journal.push(entries.into());
        Ok(())
    }

    fn flush(&self) -> Result<()> {
        Ok(())
    }

    fn read_journal(&self, batch: u64) -> Result<Vec<Entry>> {
        self.0.borrow().journal.get(batch as usize).cloned().ok_or_else(|| not_found("batch"))
    }
}
