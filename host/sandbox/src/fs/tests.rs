//! Seeded runs of random calls on a real folder, each checked against what is on the disk.

use std::collections::BTreeMap;
use std::os::unix::fs::{FileExt, MetadataExt as _};
use std::{fs, path::PathBuf};

use cap_std::fs::OpenOptions;
use fastrand::Rng;
use futures::FutureExt;
use tempfile::TempDir;

use super::*;
use crate::bounds::OPEN_FILES;

const SEEDS: u64 = 200;
const INPUT: &[u8] = b"input";
/// The paths that the calls choose from. They are few, so that calls often meet each other's files.
const PATHS: &[&str] =
    &["a", "b", "c", "a/", "a/b", "b/c", "./c", "tmp", "tmp/a", "tmp/../b", "input", "../a", "."];

/// A task whose working directory starts with the folder `tmp` and the file `input`.
struct TestTask {
    /// This folder holds the working directory, and must never hold anything else.
    outside: TempDir,
    root: Arc<File>,
    /// `tmp` and `input` stay open, so that no other file can get their inodes.
    given: [File; 2],
    fs: TaskFs,
    open: Vec<Arc<OpenFile>>,
}

impl TestTask {
    fn new(limit: u64) -> Self {
        let outside = tempfile::tempdir().unwrap();
        let work = outside.path().join("work");
        fs::create_dir_all(work.join("tmp")).unwrap();
        fs::write(work.join("input"), INPUT).unwrap();
        let given = ["tmp", "input"].map(|name| File::open(work.join(name)).unwrap());
        let root = Arc::new(File::open(work).unwrap());
        Self { outside, root, given, fs: TaskFs::new(DiskQuota::new(limit)), open: Vec::new() }
    }

    /// Opens as wasmtime would, always following links.
    fn open(&mut self, path: &str, request: OpenRequest) -> io::Result<Arc<OpenFile>> {
        let OpenRequest { create, exclusive, truncate, write, .. } = request;
        let mut options = OpenOptions::new();
        options.read(true).write(write || create || truncate);
        options.create(create).create_new(create && exclusive).truncate(truncate);
        let at = GuestPath { folder: &self.root, path };
        let open = async { Ok(((), Arc::new(at.dir().open_with(path, &options)?.into_std()))) };
        match self.fs.open(at, request, open).now_or_never().unwrap() {
            Ok(((), file)) => Ok(file),
            Err(OpenError::Refused(error) | OpenError::Failed(error)) => Err(error),
            Err(OpenError::Unrecorded(error)) => panic!("{error}"),
        }
    }

    fn random_call(&mut self, rng: &mut Rng) -> io::Result<()> {
        let root = self.root.clone();
        let [one, other] =
            [(); 2].map(|()| GuestPath { folder: &root, path: rng.choice(PATHS).unwrap() });
        let file = rng.choice(&self.open).cloned();
        let size = rng.usize(..2 * NAME_COST as usize);
        match (rng.u8(..14), file) {
            (0, _) => self.fs.create_dir(one),
            (1, _) => self.fs.symlink(other.path, one),
            (2, _) => self.fs.hard_link(one, false, other),
            (3, _) => self.fs.remove_file(one),
            (4, _) => self.fs.remove_dir(one),
            (5, _) => self.fs.rename(one, other),
            (6 | 7, Some(file)) => file.write(None, &vec![1; size]).map(drop),
            (8, Some(file)) => file.write(Some(rng.u64(..NAME_COST)), &vec![1; size]).map(drop),
            (9, Some(file)) => file.set_len(size as u64),
            (10, Some(_)) => {
                self.open.swap_remove(rng.usize(..self.open.len()));
                Ok(())
            }
            _ => {
                let [create, exclusive, truncate, write] = [(); 4].map(|()| rng.bool());
                let request = OpenRequest { follow: true, create, exclusive, truncate, write };
                self.open(one.path, request).map(|file| self.open.push(file))
            }
        }
    }

    fn path(&self, path: &str) -> PathBuf {
        self.outside.path().join("work").join(path)
    }

    fn is_own(&self, found: &fs::Metadata) -> bool {
        self.given.iter().all(|given| given.metadata().unwrap().ino() != found.ino())
    }

    /// The metadata behind each name on the disk that the task made.
    fn own_names(&self) -> Vec<fs::Metadata> {
        let all = walkdir::WalkDir::new(self.path("")).min_depth(1).into_iter();
        let all = all.map(|entry| fs::symlink_metadata(entry.unwrap().path()).unwrap());
        all.filter(|found| self.is_own(found)).collect()
    }

    /// What the task should be charged: each name, and once each file that is named or open.
    fn cost_on_disk(&self) -> u64 {
        let names = self.own_names();
        let open = Vec::from_iter(self.open.iter().map(|open| open.file.metadata().unwrap()));
        let files = names.iter().chain(&open).filter(|it| it.is_file() && self.is_own(it));
        let sizes: BTreeMap<_, _> = files.map(|file| (file.ino(), file.len())).collect();
        NAME_COST * names.len() as u64 + sizes.values().sum::<u64>()
    }

    fn has_its_layout(&self) -> bool {
        ["tmp", "input"].into_iter().zip(&self.given).all(|(name, given)| {
            let found = fs::symlink_metadata(self.path(name));
            found.is_ok_and(|found| found.ino() == given.metadata().unwrap().ino())
        })
    }
}

fn creating() -> OpenRequest {
    OpenRequest { follow: true, create: true, exclusive: false, truncate: false, write: true }
}

#[test]
fn the_charge_is_what_is_on_the_disk_and_never_passes_the_limit() {
    let mut refused_runs = 0;
    for seed in 0..SEEDS {
        let mut rng = Rng::with_seed(seed);
        let limit = rng.u64(..20 * NAME_COST);
        let mut task = TestTask::new(limit);
        for call in 0..100 {
            task.random_call(&mut rng).ok();
            let cost = task.cost_on_disk();
            assert_eq!(task.fs.quota.used(), cost, "seed {seed}, call {call}");
            assert!(cost <= limit, "seed {seed}, call {call}");
        }
        refused_runs += u64::from(task.fs.quota.was_refused());
    }
    assert!((SEEDS / 10..SEEDS * 9 / 10).contains(&refused_runs), "{refused_runs} met the limit");
}

#[test]
fn no_calls_change_an_input_or_reach_outside() {
    for seed in 0..SEEDS {
        let mut rng = Rng::with_seed(seed);
        let mut task = TestTask::new(u64::MAX);
        for _ in 0..100 {
            task.random_call(&mut rng).ok();
        }
        let [_, input] = &task.given;
        let mut bytes = [0; 2 * INPUT.len()];
        let length = input.read_at(&mut bytes, 0).unwrap();
        assert_eq!(&bytes[..length], INPUT, "seed {seed}");
        assert!(input.metadata().unwrap().nlink() <= 1, "seed {seed}");
        assert_eq!(fs::read_dir(task.outside.path()).unwrap().count(), 1, "seed {seed}");
    }
}

#[test]
fn a_directory_that_is_called_repairable_has_its_layout_and_just_the_counted_names() {
    let mut repairable_runs = 0;
    for seed in 0..SEEDS {
        let mut rng = Rng::with_seed(seed);
        let mut task = TestTask::new(u64::MAX);
        for _ in 0..30 {
            task.random_call(&mut rng).ok();
        }
        task.open.clear();
        let quota = task.fs.quota.clone();
        let (cost, names) = (task.cost_on_disk(), task.own_names().len() as u64);
        let has_its_layout = task.has_its_layout();
        if let (_, WorkdirChanges::Added(counted)) = task.fs.finish(true) {
            assert!(has_its_layout, "seed {seed}");
            assert_eq!(counted, names, "seed {seed}");
            repairable_runs += 1;
        }
        assert_eq!(quota.used(), cost, "seed {seed}");
    }
    assert!((SEEDS / 10..SEEDS * 9 / 10).contains(&repairable_runs), "{repairable_runs}");
}

#[test]
fn a_refused_write_marks_its_file_and_a_refused_name_its_folder() {
    let mut task = TestTask::new(NAME_COST + 1);
    let file = task.open("a", creating()).unwrap();
    assert_eq!(file.write(None, b"12").unwrap_err().kind(), io::ErrorKind::StorageFull);
    assert!(task.open("tmp/b", creating()).is_err());
    let inodes = ["a", "tmp"].map(|path| fs::metadata(task.path(path)).unwrap().ino());
    assert_eq!(task.fs.finish(true).0.incomplete, FxHashSet::from_iter(inodes));
}

#[test]
fn only_a_folder_can_be_renamed_to_a_path_that_ends_in_a_slash() {
    let mut task = TestTask::new(u64::MAX);
    let at = |path| GuestPath { folder: &task.root, path };
    task.fs.symlink("tmp", at("link")).unwrap();
    for source in ["input", "link"] {
        let refusal = task.fs.rename(at(source), at("b/")).unwrap_err();
        assert_eq!(Errno::from_io_error(&refusal), Some(Errno::NOTDIR), "{source}");
    }
    task.fs.rename(at("tmp"), at("b/")).unwrap();
    assert!(task.path("b").is_dir());
}

#[test]
fn a_task_at_its_limit_of_open_files_opens_another_once_it_closes_one() {
    let mut task = TestTask::new(u64::MAX);
    let mut slots = Vec::from_iter((0..OPEN_FILES).map(|_| task.fs.take_open_slot().unwrap()));
    let refusal = task.open("a", creating()).err().unwrap();
    assert_eq!(Errno::from_io_error(&refusal), Some(Errno::MFILE));
    slots.pop();
    assert!(task.open("a", creating()).is_ok());
}
