//! The time for one task.

use std::sync::Arc;
use std::time::{Duration, Instant};

use creel_client::{Client, DefaultStdin, JobSpec, LocalContext, PreparedJob, ResultStream};
use creel_client::{StepSpec, SubmittedJob};

use crate::{harness::*, measure::*};

fn report_time(what: &str, figure: &str, time: Duration) {
    report(what, format!("{time:.2?}{}", beside_peers(figure, time.as_secs_f64() * 1000.0)));
}

/// A client with `hello.wasm` uploaded, and the job that runs it.
pub async fn ready(machine: &Workstation) -> (Client, PreparedJob) {
    let step = StepSpec { program: Some(HELLO.into()), ..StepSpec::default() };
    let spec = JobSpec { steps: vec![step], ..JobSpec::default() };
    let stdin = &mut std::io::empty();
    let context = LocalContext {
        stdin,
        default_stdin: DefaultStdin::Empty,
        delivers_here: false,
        input_cache: None,
        attach_scripts: &|_| Ok(()),
    };
    let mut prepared = PreparedJob::new(spec, context).unwrap();
    let client = Client::new(Arc::new(wire::connect(&machine.profile())));
    client.upload(&mut prepared, &|_| ()).await.unwrap();
    (client, prepared)
}

pub async fn submit_and_wait(client: &Client, prepared: &PreparedJob) {
    let journal = client.submit_and_follow(prepared).await.unwrap();
    let job = SubmittedJob::new(client, journal.app(), &prepared.job);
    let mut results = ResultStream::follow(job, journal);
    let result = results.next_result().await.unwrap().expect("a result");
    assert!(result.succeeded);
    assert_eq!((result.task.attempts, result.task.outcome.stdout.size()), (1, 14));
}

pub fn warm() {
    one_task(&warm_cluster());
}

pub fn one_task(cluster: &Cluster) {
    let mut times = block_on(async {
        let ((client, plan), mut times) = (ready(cluster).await, Vec::new());
        for _ in 0..100 {
            tokio::time::sleep(Duration::from_millis(50)).await;
            let start = Instant::now();
            submit_and_wait(&client, &plan).await;
            times.push(start.elapsed());
        }
        times
    });
    let median = percentile(&mut times, 50);
    report_time("submit to result, connected, after a 50 ms pause", "latency_ms", median);
    let command = median_of(21, || time(cluster.creel(&["run", HELLO])).0);
    report("`creel run` as a new process, on a cluster", format!("{command:.2?}"));
}

pub fn cold() {
    let machine = Workstation::new();
    let time = median_of(21, || time(machine.creel(&["run", HELLO])).0);
    report_time("`creel run` as a new process, embedded", "cold_start_ms", time);
}
