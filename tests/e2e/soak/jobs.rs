//! The load: a few `creel run`s of each kind at a time, whose results are known beforehand.

use std::{collections::BTreeSet, fs};

use creel_model::bounds::CRASHES;

use crate::harness::*;

const AT_ONCE: usize = 4;
/// Two short of what fails a task, since a busy machine may add a crash of its own.
const CRASH_LIMIT: u32 = CRASHES - 2;
const ITEMS: usize = 30;
const VCORES: usize = 2 * super::NODES.len();
/// With an item's number after it, this many bytes are too many to travel inline.
const LARGE: &str = "4000";

const WORKFLOW: &str = r#"
program = "{guest}"
[steps.first]
array = "1-3"
args = ["sleep", "0.2", "then", "write", "{}.part", "{}"]
output = "{}.part"
[steps.second]
after = ["first"]
args = ["cat", "1.part", "2.part", "3.part"]
"#;

#[derive(Clone, Copy)]
enum Kind {
    Program,
    Array,
    Swarm,
    Workflow,
    Master,
    /// It fills the cluster with tasks that outlast the others', so they get paused.
    Hog,
}

const KINDS: [Kind; 7] =
    [Kind::Program, Kind::Array, Kind::Hog, Kind::Swarm, Kind::Workflow, Kind::Array, Kind::Master];

struct Job {
    name: String,
    kind: Kind,
    user: usize,
    run: Process,
    /// How many of the faults since its start may have crashed its tasks.
    crashes: u32,
}

impl Job {
    fn start(number: usize, users: &[Workstation]) -> Self {
        let (name, kind) = (format!("job{number}"), KINDS[number % KINDS.len()]);
        let user = number % users.len();
        let (machine, run) = (&users[user], format!("run --name {name} --cpu 0.5"));
        let run = match kind {
            Kind::Program => {
                machine.guest(&run, &format!("echo {name} then sleep 1 then print 50000"))
            }
            Kind::Array => machine.guest(
                &format!("{run} --array 1-{ITEMS} --output {name}/{{}}.o"),
                &format!("echo {{}} then sleep 0.2 then fill {name}/{{}}.o {LARGE}{{}}"),
            ),
            Kind::Swarm => machine.guest(&format!("{run} --array 1-1000"), "echo {}"),
            Kind::Hog => machine
                .guest(&format!("run --name {name} --array 1-{VCORES}"), "sleep 2 then echo {}"),
            Kind::Workflow => {
                let file = format!("{name}/job.toml");
                machine.write(&file, WORKFLOW.replace("{guest}", GUEST_P2));
                machine.creel(&["run", "--name", &name, &file])
            }
            Kind::Master => {
                let input = format!("{TEST_MASTER}:task.wasm");
                machine.creel(&[
                    "run",
                    "--name",
                    &name,
                    "--input",
                    &input,
                    TEST_MASTER,
                    "sum",
                    "200",
                    "per-task",
                ])
            }
        };
        Self { name, kind, user, run: run.start(), crashes: 0 }
    }

    /// Returns its name, unless it was never submitted, for want of a manager or of room.
    fn check(self, users: &[Workstation]) -> Option<String> {
        let (Self { name, kind, .. }, machine) = (&self, &users[self.user]);
        let (name, kind, ran) = (name.clone(), *kind, self.run.finish());
        let refusals =
            ["creel: cannot reach the cluster's manager", "creel: the manager's disk has"];
        if ran.code == 125 && refusals.iter().any(|refusal| ran.stderr.starts_with(refusal)) {
            return None;
        }
        let expected = match kind {
            Kind::Program => format!("{name}\n{}", "x".repeat(50_000)),
            Kind::Array => numbered(ITEMS),
            Kind::Swarm => numbered(1000),
            Kind::Hog => numbered(VCORES),
            Kind::Workflow => "123".into(),
            Kind::Master => format!("{}\n", (0..200).sum::<u32>()),
        };
        assert_eq!(ran.exits(0).out(), expected, "{name}");
        for item in (1..=ITEMS).filter(|_| matches!(kind, Kind::Array)) {
            let length = machine.read(&format!("{name}/{item}.o")).len();
            assert_eq!(length.to_string(), format!("{LARGE}{item}"), "{name}");
        }
        fs::remove_dir_all(machine.path(&name)).ok();
        Some(name)
    }
}

pub struct Jobs {
    users: [Workstation; 2],
    running: Vec<Job>,
    started: usize,
    checked: BTreeSet<String>,
}

impl Jobs {
    pub fn new(cluster: &Cluster) -> Self {
        let users = ["alice", "bob"].map(|name| cluster.user(name, &[]));
        Self { users, running: Vec::new(), started: 0, checked: BTreeSet::new() }
    }

    pub fn checked(&self) -> usize {
        self.checked.len()
    }

    pub fn top_up(&mut self) {
        while self.running.len() < AT_ONCE {
            self.running.push(Job::start(self.started, &self.users));
            self.started += 1;
        }
    }

    /// Says whether there is room for another job.
    pub fn check_finished(&mut self) -> bool {
        let finished = self.running.extract_if(.., |job| job.run.has_ended());
        self.checked.extend(finished.filter_map(|job| job.check(&self.users)));
        self.running.len() < AT_ONCE
    }

    pub fn count_crash(&mut self) {
        self.running.iter_mut().for_each(|job| job.crashes += 1);
    }

    pub fn are_at_their_limit(&self) -> bool {
        self.running.iter().any(|job| job.crashes >= CRASH_LIMIT)
    }

    /// Waits for the rest, and checks that the cluster has just the jobs that ran, each once.
    pub fn finish(&mut self) {
        self.checked.extend(self.running.drain(..).filter_map(|job| job.check(&self.users)));
        let mut listed = Vec::new();
        for user in &self.users {
            let apps = user.json(&["ls", "--state", "succeeded"]);
            assert_eq!(apps, user.json(&["ls"]));
            listed.extend(
                apps.as_array().unwrap().iter().map(|app| app["name"].as_str().unwrap().to_owned()),
            );
        }
        listed.sort();
        assert!(!listed.is_empty() && listed.iter().eq(&self.checked), "{listed:?}");
    }
}
