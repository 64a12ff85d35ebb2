//! What the control loop and one container share: tasks going in, and outcomes coming out.

use std::{
    collections::VecDeque,
    future::poll_fn,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    sync::{Arc, OnceLock},
    task::Poll,
    time::Duration,
};

use creel_model::bounds::{BATCH_BLOBS, RESULTS_PER_CALL};
use creel_model::{Blob, End, Invocation, NodeTasks, Outcome, Refusal, RunningTask, Task};
use creel_model::{TaskName, TaskPhase, Visibility, clip};
use creel_sandbox::{Stopwatch, stdio::TaskLogs};
use futures::task::AtomicWaker;
use parking_lot::Mutex;

use crate::{app::PreparedTemplate, bounds::LOOKAHEAD_BYTES};

/// A report wakes two processes and the master, which costs as much as several short tasks. So a
/// busy container lets outcomes gather for up to this many turns on a core.
const GATHER_TURNS: u32 = 8;

pub struct QueuedTask {
    pub prepared: Arc<PreparedTemplate>,
    pub task: Task,
    /// What the task counts for against the queue's limit.
    pub weight: usize,
}

#[derive(Default)]
pub struct Mailbox {
    state: Mutex<MailboxState>,
    stop: OnceLock<End>,
    /// The fault of the machine, if one is why the container stopped.
    pub fault: OnceLock<Refusal>,
    /// How long its task needs, if the node's time limit is why the container stopped.
    pub time_needed: OnceLock<Duration>,
    paused: AtomicBool,
    waker: AtomicWaker,
    pub(super) stopwatch: Arc<Stopwatch>,
    /// Unlike `stopwatch`, this runs on while a task waits for its input.
    unpaused_time: Stopwatch,
}

#[derive(Default)]
struct MailboxState {
    queue: VecDeque<QueuedTask>,
    weight: usize,
    closed: bool,
    held_back: bool,
    running: Option<CurrentTask>,
    outcomes: Vec<(u64, Outcome)>,
    /// Whether the control loop has been told that there are outcomes to take.
    announced: bool,
    /// How many turns have ended with the outcomes unannounced.
    gathered_turns: u32,
}

struct CurrentTask {
    name: TaskName,
    logs: Arc<TaskLogs>,
    phase: TaskPhase,
    /// When it began, in milliseconds since the Unix epoch and by `unpaused_time`.
    began: (u64, Duration),
}

/// The control loop's side.
impl Mailbox {
    /// Queues tasks, and returns the weight of the whole queue.
    pub fn push(&self, tasks: impl Iterator<Item = QueuedTask>) -> usize {
        self.change(|state| {
            for queued in tasks {
                state.weight += queued.weight;
                state.queue.push_back(queued);
            }
            state.weight
        })
    }

    /// Takes up to `count` tasks off the end of the queue, and returns their ids.
    pub fn take_back(&self, count: u64) -> Vec<u64> {
        self.change(|state| {
            let kept = (state.queue.len() as u64).saturating_sub(count) as usize;
            let taken = state.queue.drain(kept..).inspect(|queued| state.weight -= queued.weight);
            taken.map(|queued| queued.task.name.id).collect()
        })
    }

    pub fn close(&self) {
        self.change(|state| state.closed = true);
    }

    /// While the container is held back, it starts no task.
    pub fn hold_back(&self, held_back: bool) {
        self.change(|state| state.held_back = held_back);
    }

    /// While the container is paused, its guest does not run and its timeout stands still.
    pub fn pause(&self, paused: bool) {
        if self.paused.swap(paused, Relaxed) != paused {
            for clock in [&*self.stopwatch, &self.unpaused_time] {
                clock.add_pauses(if paused { 1 } else { -1 });
            }
            self.waker.wake();
        }
    }

    /// Stops the container. If it is stopped twice, the first reason stands.
    pub fn stop(&self, end: End) {
        self.stop.get_or_init(|| end);
        self.waker.wake();
    }

    pub fn take_outcomes(&self) -> Vec<(u64, Outcome)> {
        let mut state = self.state.lock();
        state.announced = false;
        state.gathered_turns = 0;
        std::mem::take(&mut state.outcomes)
    }

    /// Describes the task that is running, and returns its output.
    pub fn running(&self) -> Option<(RunningTask, Arc<TaskLogs>)> {
        let state = self.state.lock();
        let CurrentTask { name, logs, phase, began } = state.running.as_ref()?;
        let paused = self.paused.load(Relaxed);
        let awaits_input = *phase == TaskPhase::Executing && !paused && self.stopwatch.is_stopped();
        let task = RunningTask {
            name: TaskName { item: clip(name.item.clone(), NodeTasks::ITEM_BYTES), ..*name },
            phase: if awaits_input { TaskPhase::Fetching } else { *phase },
            paused,
            started: began.0,
            micros: (self.unpaused_time.elapsed() - began.1).as_micros() as u64,
            fuel: logs.meter.fuel(),
            peak_memory: logs.meter.peak_memory(),
        };
        Some((task, logs.clone()))
    }

    fn change<T>(&self, change: impl FnOnce(&mut MailboxState) -> T) -> T {
        let result = change(&mut self.state.lock());
        self.waker.wake();
        result
    }
}

/// The container's side.
impl Mailbox {
    /// Waits for the next task, or returns why there will be none.
    pub async fn next(&self) -> Result<QueuedTask, End> {
        poll_fn(|context| {
            self.waker.register(context.waker());
            let mut state = self.state.lock();
            if let Some(end) = self.stop.get() {
                Poll::Ready(Err(*end))
            } else if state.closed && state.queue.is_empty() {
                Poll::Ready(Err(End::Finished))
            } else if !state.held_back
                && let Some(queued) = state.queue.pop_front()
            {
                state.weight -= queued.weight;
                Poll::Ready(Ok(queued))
            } else {
                Poll::Pending
            }
        })
        .await
    }

    pub fn has_queued(&self) -> bool {
        !self.state.lock().queue.is_empty()
    }

    /// The blobs that the queued tasks name as their own inputs, in order, up to one batch.
    pub fn upcoming_inputs(&self) -> Vec<(Blob, Visibility)> {
        let state = self.state.lock();
        let tasks = state.queue.iter().take(BATCH_BLOBS);
        tasks.flat_map(|queued| queued.task.invocation.input_blobs()).take(BATCH_BLOBS).collect()
    }

    /// Copies of the queued tasks that come next and have this template, up to one lookup's worth.
    pub fn upcoming_tasks(&self, prepared: &Arc<PreparedTemplate>) -> Vec<Invocation> {
        let state = self.state.lock();
        let mut weight = 0;
        let is_wanted = |queued: &&QueuedTask| {
            weight += queued.weight;
            weight <= LOOKAHEAD_BYTES && Arc::ptr_eq(&queued.prepared, prepared)
        };
        let tasks = state.queue.iter().take(RESULTS_PER_CALL - 1).take_while(is_wanted);
        tasks.map(|queued| queued.task.invocation.clone()).collect()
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

    pub fn begin(&self, name: TaskName, logs: Arc<TaskLogs>) {
        let began = (creel_os::now().0, self.unpaused_time.elapsed());
        let task = CurrentTask { name, logs, phase: TaskPhase::default(), began };
        self.state.lock().running = Some(task);
    }

    pub fn enter(&self, phase: TaskPhase) {
        if let Some(task) = &mut self.state.lock().running {
            task.phase = phase;
        }
    }

    pub fn finish(&self, task: u64, outcome: Outcome) {
        let mut state = self.state.lock();
        state.running.take_if(|running| running.name.id == task);
        state.outcomes.push((task, outcome));
    }

    /// Called after each turn. Returns true if the caller must now tell the control loop that there
    /// are outcomes. Those may wait only while the container `can_go_on`, and has more tasks queued
    /// than outcomes, so that it does not run dry before its master hears.
    pub fn take_announcement(&self, can_go_on: bool) -> bool {
        let mut state = self.state.lock();
        if state.outcomes.is_empty() || state.announced {
            return false;
        }
        state.gathered_turns += 1;
        let is_busy = can_go_on && state.queue.len() > state.outcomes.len();
        state.announced = !is_busy || state.gathered_turns >= GATHER_TURNS;
        state.announced
    }
}
