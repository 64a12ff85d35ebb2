//! Bounds that are too large, or too long, to reach through the real binary.

use std::time::Duration;

use bytes::Bytes;
use creel_model::{units::MIB, wire::user::Submit, *};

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

    let most = bounds::UNFINISHED_JOB_BYTES.div_ceil(admission::weigh(&job)).into();
    let apps = Vec::from_iter((0..most).map(|key| submit(&mut cluster, key).unwrap()));
    assert!(submit(&mut cluster, most).unwrap_err().message.contains("unfinished jobs"));
    cluster.kill(&user, apps[0]).unwrap();
    submit(&mut cluster, most).unwrap();
}

/// Offers and stores [`BLOB`] for a caller of its own.
fn upload(cluster: &mut Cluster, user: &User) -> HoldId {
    let hold = cluster.blobs.open_hold(&user.name);
    cluster.blobs.pin(hold, BLOB.hash);
    cluster.stored(hold, &user.name, BLOB).unwrap();
    hold
}

fn is_garbage_at(cluster: &mut Cluster, user: &User, seconds: u64) -> bool {
    cluster.advance(Time(0) + Duration::from_secs(seconds));
    cluster.settle();
    cluster.condemn(&user.name, BLOB.hash, cluster.now()).unwrap()
}

#[test]
fn an_upload_is_kept_while_its_caller_is_there_and_briefly_after() {
    let (mut cluster, user) = start();
    let hold = upload(&mut cluster, &user);
    assert!(!is_garbage_at(&mut cluster, &user, 1000));
    cluster.close_hold(hold);
    assert!(!is_garbage_at(&mut cluster, &user, 1029));

    let rest = cluster.blobs.open_hold(&user.name);
    cluster.make_room(rest, &user.name, 1).unwrap();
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
    assert_eq!(cluster.look_up(&user.name, BLOB), Ok(Offered::BeingDeleted));
}

#[test]
fn uploads_together_leave_the_reserve_alone() {
    let (mut cluster, user) = start();
    cluster.disks.blobs = Some(DiskSpace { free: 100 * MIB, total: 160 * MIB });
    let [one, other] = [(); 2].map(|()| cluster.blobs.open_hold(&user.name));
    cluster.make_room(one, &user.name, 50 * MIB).unwrap();
    assert_eq!(
        cluster.make_room(other, &user.name, 31 * MIB).unwrap_err().kind,
        RefusalKind::StoreFull
    );
    cluster.make_room(other, &user.name, 30 * MIB).unwrap();
}
