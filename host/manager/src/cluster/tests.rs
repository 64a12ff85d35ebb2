//! Cases that are too large, too long or too brief to catch through the real binary.

use std::time::Duration;

use bytes::Bytes;
use creel_model::wire::master::{Ask, FromMaster, Resume};
use creel_model::wire::node::{FromNode, Register};
use creel_model::{units::GIB, units::MIB, wire::user::Submit, *};

use super::*;
use crate::table::{Range, Source, Visitor};

const BLOB: Blob = Blob { hash: Hash([1; 32]), size: 1 };

struct Empty;

impl Source for Empty {
    fn get(&self, _: &[u8]) -> Result<Option<Bytes>> {
        Ok(None)
    }

    fn scan(&self, _: Range, _: bool, _: Visitor) -> Result<()> {
        Ok(())
    }
}

fn start() -> (Cluster, User) {
    let cluster = Cluster::load(Arc::new(Empty), ClusterId(1), None, 1, Secret([0; 32]), Time(0));
    let user = User { name: "ann".parse().unwrap(), groups: Vec::new(), administrator: false };
    (cluster.unwrap(), user)
}

fn job_of(bytes: usize) -> Job {
    let program = Program { name: "p".into(), code: Code::BuiltIn, visibility: Default::default() };
    let resource = Resource { millicores: 1, memory: MIB, disk: 0 };
    let mut step = Step::of(Template::of(program), resource);
    step.pages = vec![Content::Inline(vec![0; bytes].into())];
    Job::of(JobKind::Tasks, vec![step])
}

#[test]
fn a_users_unfinished_jobs_are_bounded_in_size_until_one_ends() {
    let ((mut cluster, user), job) = (start(), job_of(bounds::JOB_BYTES - 1000));
    let submit = |cluster: &mut Cluster, key: u128| {
        cluster.submit(&user, Submit { key: key.into(), job: job.clone(), blobs: Vec::new() })
    };

    let most =
        bounds::UNFINISHED_JOB_BYTES.div_ceil(parts::apps::job_checks::encoded_size(&job)).into();
    let apps = Vec::from_iter((0..most).map(|key| submit(&mut cluster, key).unwrap()));
    assert!(submit(&mut cluster, most).unwrap_err().message.contains("unfinished jobs"));
    cluster.kill(&user, apps[0]).unwrap();
    submit(&mut cluster, most).unwrap();
}

/// Offers and stores [`BLOB`] for a caller of its own.
fn upload(cluster: &mut Cluster, user: &User) -> HoldId {
    let hold = cluster.blobs.open_hold(&user.name);
    cluster.blobs.pin(hold, BLOB.hash);
    cluster.record_blob(hold, &user.name, BLOB, None, false).unwrap();
    hold
}

fn is_garbage_at(cluster: &mut Cluster, user: &User, seconds: u64) -> bool {
    cluster.advance(Time(0) + Duration::from_secs(seconds));
    cluster.settle();
    cluster.begin_deletion(&(user.name.clone(), BLOB.hash), cluster.now()).unwrap()
}

#[test]
fn an_upload_is_kept_while_its_caller_is_there_and_briefly_after() {
    let (mut cluster, user) = start();
    let hold = upload(&mut cluster, &user);
    assert!(!is_garbage_at(&mut cluster, &user, 1000));
    cluster.close_hold(hold);
    assert!(!is_garbage_at(&mut cluster, &user, 1029));

    let rest = cluster.blobs.open_hold(&user.name);
    cluster.reserve_room(rest, &user.name, 1).unwrap();
    assert!(!is_garbage_at(&mut cluster, &user, 1031));
    cluster.close_hold(rest);
    assert!(is_garbage_at(&mut cluster, &user, 1061) && cluster.blobs.is_idle());
}

#[test]
fn a_refused_upload_is_freed_at_once_unless_another_caller_has_offered_it_too() {
    let (mut cluster, user) = start();
    let holds = [(); 2].map(|()| upload(&mut cluster, &user));
    let freed = holds.map(|hold| {
        cluster.refuse_upload(hold, &[BLOB.hash]);
        is_garbage_at(&mut cluster, &user, 0)
    });
    assert_eq!(freed, [false, true]);
    assert_eq!(cluster.look_up_blob(&user.name, BLOB), Ok(BlobState::BeingDeleted));
}

#[test]
fn uploads_together_leave_the_reserve_alone() {
    let (mut cluster, user) = start();
    cluster.disks.blobs = Some(DiskSpace { free: 100 * MIB, total: 160 * MIB });
    let [one, other] = [(); 2].map(|()| cluster.blobs.open_hold(&user.name));
    cluster.reserve_room(one, &user.name, 50 * MIB).unwrap();
    assert_eq!(
        cluster.reserve_room(other, &user.name, 31 * MIB).unwrap_err().kind,
        RefusalKind::StoreFull
    );
    cluster.reserve_room(other, &user.name, 30 * MIB).unwrap();
}

#[test]
fn removing_applications_is_advised_only_if_that_could_make_room() {
    let (mut cluster, user) = start();
    let limit = cluster.config().limits.stored_bytes.0;
    let hold = upload(&mut cluster, &user);

    let fits_alone = cluster.reserve_room(hold, &user.name, limit).unwrap_err().message;
    assert!(fits_alone.contains("remove finished applications"), "{fits_alone}");
    let never_fits = cluster.reserve_room(hold, &user.name, limit + 1).unwrap_err().message;
    assert!(never_fits.contains("raise that limit"), "{never_fits}");
    assert!(!never_fits.contains("remove"), "{never_fits}");
}

const NODE_KEY: Hash = Hash([2; 32]);
const NODE_SESSION: SessionId = 1;
const MASTER_SESSION: SessionId = 2;

/// Registers a node, submits an array, and connects the master that is launched for it.
fn start_array(cluster: &mut Cluster, user: &User) -> (NodeName, AttemptId) {
    let room = Resource { millicores: 1000, memory: GIB, disk: GIB };
    let offer = NodeOffer {
        rack: "r1".parse().unwrap(),
        labels: Vec::new(),
        address: ([127, 0, 0, 1], 1).into(),
        capacity: room,
        allowance: room,
    };
    let register = Register {
        offer,
        vitals: NodeVitals::default(),
        containers: Vec::new(),
        apps: Vec::new(),
        kept: Vec::new(),
        time_limit: None,
    };
    let node = "n1".parse().unwrap();
    cluster.register(&node, NODE_KEY, NODE_SESSION, register);
    let submit = Submit { key: 1_u128.into(), job: job_of(1), blobs: Vec::new() };
    let app = cluster.submit(user, submit).unwrap();
    cluster.settle();
    let token = cluster.master_token(&cluster.apps[app]).expect("its master has been placed");
    let resume = Resume { token, held: Default::default() };
    (node, cluster.resume(NODE_KEY, MASTER_SESSION, resume).unwrap().0)
}

fn ask_for_one_container() -> FromMaster {
    let need = Need { resource: job_of(1).steps[0].resource, ..Need::default() };
    FromMaster::Ask(Ask { request: 1, need, wanted: 1, received: 0 })
}

#[test]
fn an_array_is_accepted_until_a_task_has_a_container_as_its_queue_counts_it() {
    let (mut cluster, user) = start();
    let (_, attempt) = start_array(&mut cluster, &user);
    let state_and_waiting_apps = |cluster: &Cluster| {
        (cluster.status_for(&user, attempt.app).unwrap().state, cluster.queues()[0].waiting_apps)
    };
    assert_eq!(state_and_waiting_apps(&cluster), (AppState::Accepted, 1));

    cluster.handle_master_message(attempt, MASTER_SESSION, ask_for_one_container());
    cluster.settle();
    assert_eq!(state_and_waiting_apps(&cluster), (AppState::Running, 0));
}

#[test]
fn late_messages_about_a_removed_application_change_nothing() {
    let (mut cluster, user) = start();
    let (node, attempt) = start_array(&mut cluster, &user);
    let app = attempt.app;
    let container = cluster.record(app).unwrap().attempt().unwrap().container;
    let completed = || FromNode::Completed(Completion::bare(container, End::Killed));
    cluster.kill(&user, app).unwrap();
    cluster.remove(&user, app).unwrap();
    cluster.handle_node_message(&node, NODE_SESSION, completed());
    cluster.records.take_commits();

    let activity = FromNode::Activity(app, Some("compiling".into()));
    for message in [FromNode::Started(container), completed(), activity, FromNode::Kept(app, 1)] {
        cluster.handle_node_message(&node, NODE_SESSION, message);
    }
    cluster.handle_master_message(attempt, MASTER_SESSION, ask_for_one_container());
    cluster.master_disconnected(app, MASTER_SESSION);
    cluster.settle();
    assert!(!cluster.records.has_changes());
    assert_eq!(cluster.nodes()[0].containers, 0);
}
