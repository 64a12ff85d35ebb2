//! The time for one task.

use std::sync::Arc;
use std::time::{Duration, Instant};

use creel_client::{Client, News, Options, Piped, Plan, Request, Stdin};
use creel_model::wire::user::Watch;
use creel_model::{AppState, journal::Entry};
use futures::TryStreamExt;

use crate::{harness::*, measure::*};

fn report_time(what: &str, figure: &str, time: Duration) {
    report(what, format!("{time:.2?}{}", beside_peers(figure, time.as_secs_f64() * 1000.0)));
}

/// A client with `hello.wasm` uploaded, and the job that runs it.
pub async fn ready(desk: &Desk) -> (Client, Plan) {
    let mut options = Options::default();
    options.program = Some(HELLO.into());
    let request = Request::new(options);
    let plan = Plan::new(&request, Stdin { source: &mut std::io::empty(), piped: Piped::Nothing })
        .unwrap();
    let client = Client::new(Arc::new(wire::connect(&desk.profile())));
    client.upload(&plan, &|_| ()).await.unwrap();
    (client, plan)
}

pub async fn submit_and_wait(client: &Client, plan: &Plan) {
    let app = client.submit(plan).await.unwrap();
    let news = client.watch(Watch { app, journal: Some(0), follow: true });
    let news: Vec<_> = news.try_collect().await.unwrap();
    let [.., News::Entries(entries), News::Status(status)] = &news[..] else { panic!("no result") };
    assert_eq!(status.state, AppState::Succeeded);
    assert!(
        matches!(&entries[..], [Entry::Attempt { outcome, .. }] if outcome.stdout.size() == 14)
    );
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
    let desk = Desk::new();
    let time = median_of(21, || time(desk.creel(&["run", HELLO])).0);
    report_time("`creel run` as a new process, embedded", "cold_start_ms", time);
}
