//! These count CPU time and turns, never wall time, so that they hold on a busy machine.

use std::{future::poll_fn, sync::mpsc};

use creel_sandbox::yield_if_due;

use super::*;

/// Runs a spinner for each lease until all have used `total` between them. Returns their shares.
fn shares<const N: usize>(
    cores: usize,
    limit: Option<u64>,
    leases: [u64; N],
    total: Duration,
) -> [f64; N] {
    let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
    let cpu = CpuExecutor::start(cores, runtime.handle()).unwrap();
    cpu.limit(limit);
    let (sender, turns) = mpsc::channel();
    for (index, millicores) in leases.into_iter().enumerate() {
        let sender = sender.clone();
        let spin = async move {
            loop {
                let start = thread_time();
                while !turn_is_over() {}
                sender.send((index, thread_time() - start)).ok();
                yield_if_due().await;
            }
        };
        cpu.spawn(millicores, spin, |_| ());
    }
    let (mut used, mut all) = ([0; N], 0);
    while all < total.as_nanos() as u64 {
        let (index, nanos) = turns.recv().unwrap();
        used[index] += nanos;
        all += nanos;
    }
    cpu.halt();
    used.map(|nanos| nanos as f64 / all as f64)
}

#[test]
fn spinners_share_the_cores_by_their_vcores() {
    let leases = [500, 500, 400, 250, 250, 100];
    for cores in [1, 2] {
        let shares = shares(cores, None, leases, Duration::from_secs(1));
        for (share, lease) in shares.into_iter().zip(leases) {
            assert!((0.9..1.1).contains(&(share * 2000.0 / lease as f64)), "{shares:?}");
        }
    }
}

#[test]
fn under_a_limit_vcores_count_even_with_a_worker_for_each_spinner() {
    let [small, _] = shares(2, Some(50), [100, 400], Duration::from_millis(200));
    assert!((0.1..0.35).contains(&small), "the smaller had {small} of the time");
}

#[test]
fn a_small_job_that_wakes_goes_before_the_spinners() {
    let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
    let cpu = CpuExecutor::start(1, runtime.handle()).unwrap();
    let (sender, turns) = mpsc::channel();
    for _ in 0..50 {
        let sender = sender.clone();
        let spin = async {
            loop {
                yield_if_due().await;
            }
        };
        cpu.spawn(1000, spin, move |_| sender.send("spinner").unwrap_or_default());
    }
    turns.iter().take(200).for_each(drop);

    let master = sender.clone();
    cpu.spawn(100, async move { master.send("master").unwrap() }, |_| ());
    sender.send("woken").unwrap();
    let after = turns.iter().take_while(|turn| *turn != "master");
    let waited = after.skip_while(|turn| *turn != "woken").count();
    cpu.halt();
    assert!(waited < 25, "it waited for {waited} turns");
}

#[test]
fn a_limit_holds_jobs_back_unless_they_are_hurried() {
    let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
    let cpu = CpuExecutor::start(1, runtime.handle()).unwrap();
    cpu.limit(Some(1));
    cpu.queue.lock().limit.as_mut().unwrap().spend(u32::MAX.into());

    let (sender, ran) = mpsc::channel();
    let [_, hurried] = ["held", "hurried"].map(|name| {
        let sender = sender.clone();
        cpu.spawn(1000, async move { sender.send(name).unwrap() }, |_| ())
    });
    hurried.hurry();
    assert_eq!(ran.recv(), Ok("hurried"));
    cpu.limit(None);
    assert_eq!(ran.recv(), Ok("held"));
}

#[test]
fn a_job_that_holds_its_own_waker_is_freed_when_it_ends() {
    let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
    let cpu = CpuExecutor::start(1, runtime.handle()).unwrap();
    let (mailbox, (sender, ended)) = (Arc::new(Mutex::new(None)), mpsc::channel());
    let own = mailbox.clone();
    let work = poll_fn(move |context| {
        *own.lock() = Some(context.waker().clone());
        sender.send(()).unwrap();
        Poll::Ready(())
    });
    let job = Arc::downgrade(&cpu.spawn(1000, work, move |_| drop(mailbox.lock())));
    ended.recv().unwrap();
    cpu.halt();
    assert_eq!(job.strong_count(), 0);
}
