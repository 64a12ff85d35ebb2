//! Runs containers on the machine's cores, each in proportion to its vcores.
//!
//! A container is a future that takes turns on a worker thread. After each turn it is charged the
//! CPU time that the thread really used, and the one that has had least for its vcores goes next,
//! so nothing idles while anything can run. This module knows nothing of WebAssembly.

use std::{
    collections::{BTreeMap, VecDeque},
    io,
    panic::{AssertUnwindSafe, catch_unwind},
    sync::Arc,
    sync::atomic::{AtomicBool, AtomicU8, AtomicU64, Ordering::*},
    task::{Context, Poll, Wake, Waker},
    thread::{self, JoinHandle},
    time::Duration,
};

use creel_model::wire::runner::CpuDemand;
use futures::future::BoxFuture;
use parking_lot::{Condvar, Mutex, MutexGuard};
use rustix::time::{ClockId, clock_gettime};
use tokio::{runtime::Handle, sync::Notify};

use creel_sandbox::{Throttle, start_turn, turn_is_over};

const TURN: Duration = Duration::from_millis(1);
/// How far behind the others a job may be when it wakes, which puts it next in line. Progress is
/// counted in microseconds of CPU for each vcore.
const WAKING_CREDIT: u64 = 1000;
/// How far behind a busy job may fall and still catch up. Without this bound, a job whose share is
/// more than a core would save up without end.
const BUSY_CREDIT: u64 = 200_000;
/// How far behind its limit a runner may fall and still catch up. The kernel knows nothing of
/// vcores, and can keep one runner's threads waiting for a long while.
const LIMIT_CREDIT: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct CpuExecutor {
    queue: Mutex<RunQueue>,
    work: Condvar,
    busy: Notify,
    serial: AtomicU64,
    workers: Mutex<Vec<JoinHandle<()>>>,
}

#[derive(Default)]
struct RunQueue {
    /// The jobs that are ready to run, by [`CpuJob::queue_key`].
    waiting: BTreeMap<(u64, u64), Arc<CpuJob>>,
    /// The jobs that have been told to stop, which go before all others.
    hurried: VecDeque<Arc<CpuJob>>,
    /// The progress of a job that has had exactly its share.
    clock: u64,
    /// The sum of the jobs that are waiting or on a core.
    demand: CpuDemand,
    /// The runner's limit, in microseconds of CPU time.
    limit: Option<Throttle>,
    halted: bool,
}

impl CpuExecutor {
    /// Starts a worker for each core. Their timers and sockets are driven by `runtime`.
    pub fn start(cores: usize, runtime: &Handle) -> io::Result<Arc<Self>> {
        let cpu = Arc::new(Self::default());
        for _ in 0..cores {
            let (shared, runtime) = (cpu.clone(), runtime.clone());
            let worker = thread::Builder::new().name("guests".into()).spawn(move || {
                let _entered = runtime.enter();
                // A runner that lost a worker would hang; one that dies is seen and replaced.
                if catch_unwind(AssertUnwindSafe(|| shared.serve())).is_err() {
                    std::process::abort();
                }
            })?;
            cpu.workers.lock().push(worker);
        }
        Ok(cpu)
    }

    /// Runs `future`, and calls `after_turn` each time that it leaves a core. The argument says
    /// whether it could have gone on, and so is sure to have another turn.
    pub fn spawn(
        self: &Arc<Self>,
        millicores: u64,
        future: impl Future<Output = ()> + Send + 'static,
        after_turn: impl Fn(bool) + Send + 'static,
    ) -> Arc<CpuJob> {
        let job = Arc::new(CpuJob {
            cpu: self.clone(),
            serial: self.serial.fetch_add(1, Relaxed),
            millicores: millicores.clamp(1, u32::MAX.into()),
            progress: AtomicU64::new(0),
            state: AtomicU8::new(0),
            hurried: AtomicBool::new(false),
            work: Mutex::new(Some(JobBody {
                future: Box::pin(future),
                after_turn: Box::new(after_turn),
            })),
        });
        job.wake_by_ref();
        job
    }

    /// Holds all jobs together to this many millicores.
    pub fn limit(&self, millicores: Option<u64>) {
        let rate = millicores.map(|millicores| millicores.saturating_mul(1000));
        self.queue.lock().limit = rate.map(|rate| Throttle::per_second(rate, LIMIT_CREDIT));
        self.work.notify_all();
    }

    pub fn demand(&self) -> CpuDemand {
        self.queue.lock().demand
    }

    /// Waits until there has been something to run since the last call.
    pub async fn busy(&self) {
        self.busy.notified().await;
    }

    /// Returns once no job is running, and none will again.
    pub fn halt(&self) {
        self.queue.lock().halted = true;
        self.work.notify_all();
        for worker in self.workers.lock().drain(..) {
            worker.join().ok();
        }
    }

    fn serve(&self) {
        let mut charged = thread_time();
        let mut queue = self.queue.lock();
        while let Some(job) = self.next(&mut queue) {
            if !queue.is_empty() {
                self.work.notify_one();
            }
            let (turn, now) = MutexGuard::unlocked(&mut queue, || (job.take_turn(), thread_time()));
            queue.charge(&job, now - std::mem::replace(&mut charged, now));
            // A finished job stays marked as on a core, so nothing queues it again.
            if turn.is_pending() && job.state.fetch_and(!ON_CORE, AcqRel) & WOKEN != 0 {
                queue.push(job, BUSY_CREDIT);
            } else {
                queue.demand.millicores -= job.millicores;
                queue.demand.containers -= 1;
            }
        }
    }

    fn next(&self, queue: &mut MutexGuard<'_, RunQueue>) -> Option<Arc<CpuJob>> {
        while !queue.halted {
            if let Some(job) = queue.hurried.pop_front() {
                return Some(job);
            }
            if let Some(until) = queue.limit.as_ref().and_then(Throttle::closed_until) {
                self.work.wait_until(queue, until);
            } else if queue.next_must_wait() {
                self.work.wait_for(queue, TURN);
            } else if let Some(((progress, _), job)) = queue.waiting.pop_first() {
                queue.clock = queue.clock.max(progress);
                return Some(job);
            } else {
                self.work.wait(queue);
            }
        }
        None
    }
}

impl RunQueue {
    fn is_empty(&self) -> bool {
        self.waiting.is_empty() && self.hurried.is_empty()
    }

    /// Whether the next job must leave a spare worker idle. Under a limit, a job that has had its
    /// share would spend time there that belongs to the jobs on the other workers.
    fn next_must_wait(&self) -> bool {
        let is_ahead = self.waiting.first_key_value().is_some_and(|((at, _), _)| *at > self.clock);
        let others_run = self.demand.containers > self.waiting.len() as u64;
        is_ahead && others_run && self.limit.as_ref().is_some_and(|limit| !limit.has_savings())
    }

    fn push(&mut self, job: Arc<CpuJob>, credit: u64) {
        job.progress.fetch_max(self.clock.saturating_sub(credit), Relaxed);
        if job.hurried.load(Relaxed) {
            self.hurried.push_back(job);
        } else {
            self.waiting.insert(job.queue_key(), job);
        }
    }

    fn charge(&mut self, job: &CpuJob, nanos: u64) {
        job.progress.fetch_add(nanos / job.millicores, Relaxed);
        self.clock += nanos / self.demand.millicores;
        if let Some(limit) = &mut self.limit {
            limit.spend(nanos / 1000);
        }
    }
}

/// Nanoseconds of CPU that this thread has used.
fn thread_time() -> u64 {
    let time = clock_gettime(ClockId::ThreadCPUTime);
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}

const WOKEN: u8 = 1;
const ON_CORE: u8 = 2;

pub struct CpuJob {
    cpu: Arc<CpuExecutor>,
    serial: u64,
    millicores: u64,
    /// The CPU time that the job has had for each of its vcores. This and `hurried` change only
    /// under the queue's lock.
    progress: AtomicU64,
    hurried: AtomicBool,
    state: AtomicU8,
    /// The body is dropped when the job ends, since it may hold a waker, which holds the job.
    work: Mutex<Option<JobBody>>,
}

struct JobBody {
    future: BoxFuture<'static, ()>,
    after_turn: Box<dyn Fn(bool) + Send>,
}

impl CpuJob {
    /// Lets a job that has been told to stop go first, whatever its share and the limit.
    pub fn hurry(&self) {
        let mut queue = self.cpu.queue.lock();
        self.hurried.store(true, Relaxed);
        if let Some(job) = queue.waiting.remove(&self.queue_key()) {
            queue.hurried.push_back(job);
            self.cpu.work.notify_one();
        }
    }

    fn queue_key(&self) -> (u64, u64) {
        (self.progress.load(Relaxed), self.serial)
    }

    /// Polls the future until it ends, has to wait, or has used up its turn.
    fn take_turn(self: &Arc<Self>) -> Poll<()> {
        start_turn(TURN);
        let waker = Waker::from(self.clone());
        let mut slot = self.work.lock();
        while let Some(JobBody { future, after_turn }) = &mut *slot {
            self.state.swap(ON_CORE, AcqRel);
            if future.as_mut().poll(&mut Context::from_waker(&waker)).is_ready() {
                *slot = None;
                break;
            }
            let can_go_on = self.state.load(Acquire) & WOKEN != 0;
            if !can_go_on || turn_is_over() {
                after_turn(can_go_on);
                return Poll::Pending;
            }
        }
        Poll::Ready(())
    }
}

impl Wake for CpuJob {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        if self.state.fetch_or(WOKEN, AcqRel) != 0 {
            return;
        }
        let mut queue = self.cpu.queue.lock();
        queue.demand.millicores += self.millicores;
        queue.demand.containers += 1;
        // Only the first job wakes a worker, and each worker that takes a job wakes the next. Two
        // workers woken from here would often be put on one core, since this thread is still on the
        // other. Under a limit the first job may be held back, so every job wakes a worker.
        let wakes = queue.is_empty() || queue.limit.is_some();
        queue.push(self.clone(), WAKING_CREDIT);
        drop(queue);
        if wakes {
            self.cpu.work.notify_one();
        }
        self.cpu.busy.notify_one();
    }
}

#[cfg(test)]
mod tests;
