//! What the control loop and one container share: tasks going in, and outcomes coming out.

use std::{
    collections::VecDeque,
    future::poll_fn,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    sync::{Arc, OnceLock},
    task::Poll,
};

use creel_model::{End, Outcome, Refusal, Task};
use creel_sandbox::{Stopwatch, stdio::TaskLogs};
use futures::task::AtomicWaker;
use parking_lot::Mutex;

use crate::app::PreparedTemplate;

pub struct QueuedTask {
    pub prepared: Arc<PreparedTemplate>,
    pub task: Task,
    /// Roughly the bytes that it keeps in memory.
    pub weight: usize,
}

#[derive(Default)]
pub struct Mailbox {
    mail: Mutex<Mail>,
    stop: OnceLock<End>,
    /// What was wrong with the machine, if that is why it stopped.
    pub fault: OnceLock<Refusal>,
    paused: AtomicBool,
    waker: AtomicWaker,
    pub(super) stopwatch: Arc<Stopwatch>,
}

#[derive(Default)]
struct Mail {
    queue: VecDeque<QueuedTask>,
    weight: usize,
    closed: bool,
    held_back: bool,
    /// The id and output of the task that is running.
    running: Option<(u64, Arc<TaskLogs>)>,
    outcomes: Vec<(u64, Outcome)>,
    /// Whether the control loop has been told that there are outcomes to take.
    announced: bool,
}

/// The control loop's side.
impl Mailbox {
    /// Returns the weight of the whole queue.
    pub fn push(&self, tasks: impl Iterator<Item = QueuedTask>) -> usize {
        self.change(|mail| {
            for queued in tasks {
                mail.weight += queued.weight;
                mail.queue.push_back(queued);
            }
            mail.weight
        })
    }

    /// Takes up to `count` tasks off the end of the queue, and returns their ids.
    pub fn take_back(&self, count: u64) -> Vec<u64> {
        self.change(|mail| {
            let kept = (mail.queue.len() as u64).saturating_sub(count) as usize;
            let taken = mail.queue.drain(kept..).inspect(|queued| mail.weight -= queued.weight);
            taken.map(|queued| queued.task.name.id).collect()
        })
    }

    pub fn close(&self) {
        self.change(|mail| mail.closed = true);
    }

    /// While it is held back, the container starts no task.
    pub fn hold_back(&self, held_back: bool) {
        self.change(|mail| mail.held_back = held_back);
    }

    /// While it is paused, its guest does not run, and its timeout stands still.
    pub fn pause(&self, paused: bool) {
        if self.paused.swap(paused, Relaxed) != paused {
            self.stopwatch.change_holds(if paused { 1 } else { -1 });
            self.waker.wake();
        }
    }

    /// The first reason given stands.
    pub fn stop(&self, end: End) {
        self.stop.get_or_init(|| end);
        self.waker.wake();
    }

    pub fn take_outcomes(&self) -> Vec<(u64, Outcome)> {
        let mut mail = self.mail.lock();
        mail.announced = false;
        std::mem::take(&mut mail.outcomes)
    }

    pub fn running(&self) -> Option<(u64, Arc<TaskLogs>)> {
        self.mail.lock().running.clone()
    }

    fn change<T>(&self, change: impl FnOnce(&mut Mail) -> T) -> T {
        let result = change(&mut self.mail.lock());
        self.waker.wake();
        result
    }
}

/// The container's side.
impl Mailbox {
    /// The next task, or why there will be none.
    pub async fn next(&self) -> Result<QueuedTask, End> {
        poll_fn(|context| {
            self.waker.register(context.waker());
            let mut mail = self.mail.lock();
            if let Some(end) = self.stop.get() {
                Poll::Ready(Err(*end))
            } else if mail.closed && mail.queue.is_empty() {
                Poll::Ready(Err(End::Finished))
            } else if !mail.held_back
                && let Some(queued) = mail.queue.pop_front()
            {
                mail.weight -= queued.weight;
                Poll::Ready(Ok(queued))
            } else {
                Poll::Pending
            }
        })
        .await
    }

    pub async fn stopped(&self) -> End {
        poll_fn(|context| {
            self.waker.register(context.waker());
            self.stop.get().map_or(Poll::Pending, |end| Poll::Ready(*end))
        })
        .await
    }

    /// Drops `work` if the container is stopped first.
    pub async fn unless_stopped<T>(&self, work: impl Future<Output = T>) -> Result<T, End> {
        tokio::select! {
            biased;
            done = work => Ok(done),
            end = self.stopped() => Err(end),
        }
    }

    /// Runs a guest except while the container is paused. Fetching and storing go on meanwhile,
    /// since other containers may be waiting for the same files.
    pub async fn unless_paused<T>(&self, guest: impl Future<Output = T>) -> T {
        let mut guest = std::pin::pin!(guest);
        poll_fn(|context| {
            if self.paused.load(Relaxed) {
                self.waker.register(context.waker());
                if self.paused.load(Relaxed) && self.stop.get().is_none() {
                    return Poll::Pending;
                }
            }
            guest.as_mut().poll(context)
        })
        .await
    }

    pub fn revoke(&self, fault: Refusal) {
        self.fault.get_or_init(|| fault);
        self.stop(End::Revoked);
    }

    pub fn begin(&self, task: u64, logs: Arc<TaskLogs>) {
        self.mail.lock().running = Some((task, logs));
    }

    pub fn finish(&self, task: u64, outcome: Outcome) {
        let mut mail = self.mail.lock();
        mail.running.take_if(|(running, _)| *running == task);
        mail.outcomes.push((task, outcome));
    }

    /// Whether there are outcomes of which the control loop has yet to be told.
    pub fn has_news(&self) -> bool {
        let mut mail = self.mail.lock();
        !mail.outcomes.is_empty() && !std::mem::replace(&mut mail.announced, true)
    }
}
