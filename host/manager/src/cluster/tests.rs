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

#[test]
fn an_offered_blob_waits_a_day_for_its_job_and_an_hour_once_another_has_named_it() {
    for (offers, submissions, minutes) in [(1, 0, 24 * 60), (2, 1, 60), (1, 1, 0)] {
        let (mut cluster, user) = start();
        (0..offers).for_each(|_| _ = cluster.offer(&user.name, BLOB).unwrap());
        cluster.stored(&user.name, BLOB).unwrap();
        for key in 0..submissions {
            cluster
                .submit(&user, Submit { key: key.into(), job: job_of(1), blobs: vec![BLOB.hash] })
                .unwrap();
        }
        let is_garbage = [minutes, minutes + 1].map(|minutes| {
            cluster.condemn(&user.name, BLOB.hash, Time(0) + Duration::from_mins(minutes)).unwrap()
        });
        assert_eq!(is_garbage, [false, true], "{offers} offers, {submissions} submissions");
    }
}

#[test]
fn offers_that_come_to_nothing_leave_nothing() {
    let (mut cluster, user) = start();
    (0..2).for_each(|_| _ = cluster.offer(&user.name, BLOB).unwrap());
    let left = [(); 2].map(|()| {
        cluster.withdraw(&user.name, BLOB.hash);
        cluster.pins.len()
    });
    assert_eq!(left, [1, 0]);
}
