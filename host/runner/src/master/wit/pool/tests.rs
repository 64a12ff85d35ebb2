//! The `pool` interface over a real session, with no manager and no nodes.

use std::{marker::PhantomData, ops::Range, path::Path, sync::Arc};

use creel_model::token::{Secret, Token};
use creel_model::wire::master::{Grant, ToMaster};
use creel_model::{self as model, AppId, AttemptId, ClusterId, ContainerId, Job, JobKind};
use creel_sandbox::start_turn;
use creel_session::{SessionEvent, SessionState};
use futures::FutureExt;

use super::*;
use crate::{daemon::DaemonClient, master::shared::SharedSession};

const MIB: usize = 1 << 20;

fn token<C>() -> Token<C> {
    Token { generation: 0, claims: <_>::default(), signature: Secret([0; 32]), kind: PhantomData }
}

/// A master that has registered. Nothing drives its session, so the daemon is never dialled.
fn registered_master() -> MasterContext {
    let attempt = AttemptId { app: AppId { number: 1, cluster: ClusterId(0) }, number: 1 };
    let daemon = DaemonClient::at(Path::new(""));
    let shared = Arc::new(SharedSession::new(daemon, attempt, SessionState::new(token())));
    let job = Arc::new(Job::of(JobKind::Master, Vec::new()));
    MasterContext { inherited_batches: Some(0), ..MasterContext::new(shared, job) }
}

fn plan() -> Plan {
    let (code, visibility) = (model::Code::PassThrough, model::Visibility::Private);
    let template = model::Template::of(model::Program { name: "task".into(), code, visibility });
    Plan {
        template: template.into(),
        need: containers::Need { resources: Job::MASTER.into(), priority: 0, locality: None },
        retries: 0,
        max_fails: None,
        max_running: None,
        reuse: true,
        speculate: false,
        merge_outputs: Vec::new(),
    }
}

fn large_task(id: u64) -> Task {
    let name = types::TaskName { id, index: id, item: "x".repeat(MIB) };
    Task { name, invocation: model::Invocation::default().into() }
}

fn without_waiting<T>(call: impl Future<Output = Result<T>>) -> T {
    call.now_or_never().expect("the call does not wait").unwrap()
}

fn grant(shared: &SharedSession, containers: Range<u64>) {
    for container in containers.map(ContainerId) {
        let grant = Grant { request: 1, container, node: "n1".parse().unwrap(), token: token() };
        shared.update(|it| it.handle_manager_message(ToMaster::Granted(grant), Instant::now()));
    }
}

#[test]
fn a_call_yields_once_the_turn_is_over() {
    let mut master = registered_master();
    let guest = &mut Some(&mut master);
    let pool = without_waiting(guest.open(plan()));
    start_turn(Duration::ZERO);
    assert!(guest.status(pool).now_or_never().is_none());
    assert!(guest.poll(Some(0)).now_or_never().is_none());
    start_turn(Duration::from_secs(3600));
    without_waiting(guest.poll(Some(0)));
}

#[test]
fn a_pool_outlives_the_sessions_back_pressure() {
    let mut master = registered_master();
    let shared = master.shared.clone();
    let guest = &mut Some(&mut master);
    let pool = without_waiting(guest.open(plan()));
    without_waiting(guest.push(pool, (0..21).map(large_task).collect(), Vec::new()));
    without_waiting(guest.poll(Some(0)));

    // Twenty tasks are sent and never acknowledged, which leaves no room for the last.
    grant(&shared, 0..20);
    without_waiting(guest.poll(Some(0)));
    grant(&shared, 20..21);
    without_waiting(guest.poll(Some(0)));
    assert!(!shared.update(|state| state.is_ready_to_send()));

    // Once the inbox is full too, the session refuses that task instead of waiting.
    let message = vec![0; 32 * MIB].into();
    let call = SessionEvent::Call { id: 1, user: "alice".parse().unwrap(), message };
    shared.update(|state| state.inbox.push(call));
    assert_eq!(without_waiting(guest.poll(Some(0))).events.len(), 1);
    assert_eq!(without_waiting(guest.status(pool)).unfinished, 21);
}
