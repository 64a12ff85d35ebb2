//! The jobs that are submitted, and what must be true of each in the end.

use creel_manager::schema;
use creel_model::units::MIB;
use creel_model::wire::user::Submit;
use creel_model::{
    AppId, AppState, Code, Job, JobKind, Program, Resource, Step, Template, Time, User,
};

use crate::blobs::{BlobStore, Upload};
use crate::manager::{AfterCommit, Manager};
use crate::{disk::Disk, names, network::Network};

pub struct Submission {
    key: u128,
    pub user: User,
    job: Job,
    /// When it is next submitted, if it has had no answer.
    due: Time,
    pub app: Option<AppId>,
    pub may_be_killed: bool,
}

impl Submission {
    pub fn random(key: u128, network: &mut Network) -> Self {
        let rng = &mut network.rng;
        let (kind, tasks) =
            if rng.u8(..3) == 0 { (JobKind::Program, 1) } else { (JobKind::Tasks, rng.u64(1..25)) };
        let millicores = *rng.choice(&[500, 1000, 2000]).unwrap();
        let job = job(
            kind,
            tasks,
            Resource { millicores, memory: rng.choice([256, 256, 1024]).unwrap() * MIB, disk: MIB },
        );
        let user = User {
            name: rng.choice(names::users()).unwrap(),
            groups: Vec::new(),
            administrator: false,
        };
        Self { key, user, job, due: network.after(0..30_000), app: None, may_be_killed: false }
    }

    /// Submits the job until it is answered, and now and then once more after that.
    pub fn tick(&mut self, manager: &mut Manager, store: &mut BlobStore, network: &mut Network) {
        for (_, app) in manager.acknowledged.iter().filter(|(key, _)| *key == self.key) {
            assert_eq!(*self.app.get_or_insert(*app), *app, "one submission made two applications");
        }
        if self.due > network.now {
            return;
        }
        let Manager { cluster, uploads, .. } = manager;
        cluster.advance(network.now);
        let upload = uploads.entry(self.key);
        let upload = upload.or_insert_with(|| Upload::start(&self.user.name, cluster, network));
        if upload.advance(cluster, store, network) {
            self.due = network.after(if self.app.is_some() { 20_000..90_000 } else { 100..2000 });
            let blobs = vec![upload.blob.hash];
            let submit = Submit { key: self.key.into(), job: self.job.clone(), blobs };
            let app = cluster.submit(&self.user, submit).unwrap();
            uploads.remove(&self.key).unwrap().close(true, cluster);
            manager.after_commit.push(AfterCommit::Submitted(self.key, app));
        }
    }

    /// Whether the application has settled, and that is durable.
    pub fn is_done(&self, disk: &Disk) -> bool {
        self.app.is_some_and(|app| {
            let record = schema::APPS.get(disk, &app.number).unwrap();
            let record = record.expect("an acknowledged application is never lost");
            record.verdict().is_some() && record.attempt().is_none()
        })
    }

    /// `machines_failed` says whether runners and whole machines were among the faults.
    pub fn check(&self, disk: &Disk, machines_failed: bool) {
        let app = self.app.unwrap();
        let record = schema::APPS.get(disk, &app.number).unwrap().unwrap();
        let verdict = record.verdict().unwrap();
        let mut results = disk.results(app);
        results.sort_unstable();
        assert!(results.is_sorted_by(|a, b| a < b), "{app} has a result twice: {results:?}");
        assert_eq!(record.journal.tally.succeeded, results.len() as u64);
        match verdict.state {
            AppState::Succeeded if self.job.has_master() => {
                assert_eq!(results, Vec::from_iter(0..self.job.steps[0].tasks), "{app}");
            }
            AppState::Succeeded => {}
            AppState::Killed if self.may_be_killed => {}
            AppState::Failed if machines_failed && verdict.ending.message.contains("crashes") => {}
            _ => panic!("{app} ended with {verdict:?}"),
        }
    }
}

fn job(kind: JobKind, tasks: u64, resource: Resource) -> Job {
    let program =
        Program { name: "task".into(), code: Code::BuiltIn, visibility: Default::default() };
    let template = Template::of(program);
    Job::of(kind, vec![Step { tasks, ..Step::of(template, resource) }])
}
