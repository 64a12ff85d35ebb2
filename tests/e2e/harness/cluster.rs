//! Managers and nodes as processes that a test can kill and start again.

use std::path::{Path, PathBuf};
use std::{collections::BTreeMap, fs, ops::Deref};

use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;

use super::{CREEL, Creel, Process, Ran, Workstation, shared_code_cache};

/// What a node offers unless its test says otherwise, whatever the machine has.
const NODE_DEFAULTS: [[&str; 2]; 5] = [
    ["--cpu", "2"],
    ["--memory", "4GiB"],
    ["--disk", "16GiB"],
    ["--min-free-disk", "1MiB"],
    ["--orphan-limit", "3m"],
];

/// A manager or a node. Dropping it kills it and its runners.
pub struct Daemon {
    pub dir: PathBuf,
    /// What it is started with. A ticket is given at the first start only.
    pub args: Vec<String>,
    pub env: Vec<(String, String)>,
    /// What comes before the arguments.
    pub program: Vec<String>,
    process: Option<Process>,
}

impl Daemon {
    /// `creel COMMAND --dir DIR ARGS`, not yet started.
    pub fn new(command: &str, dir: PathBuf, args: &[&str]) -> Self {
        let all = [&[command, "--dir", dir.to_str().unwrap()], args].concat();
        let mut args = Vec::from_iter(all.into_iter().map(String::from));
        let cache = shared_code_cache();
        let cache = ["--code-cache", cache.to_str().unwrap()];
        for option in NODE_DEFAULTS.iter().chain([&cache]).filter(|_| command != "manager") {
            if !args.iter().any(|arg| arg == option[0]) {
                args.extend(option.map(String::from));
            }
        }
        Self { dir, args, env: Vec::new(), program: vec![CREEL.into()], process: None }
    }

    /// Changes the value of an option that it has, for its next start.
    pub fn set_option(&mut self, option: &str, value: &str) {
        let at = self.args.iter().position(|arg| arg == option).unwrap();
        self.args[at + 1] = value.into();
    }

    /// Starts it with some more arguments, and waits until it is ready.
    #[track_caller]
    pub fn start(&mut self, more: &[&str]) {
        self.launch(more);
        self.process().wait_for(" ready");
    }

    /// The same without waiting.
    pub fn launch(&mut self, more: &[&str]) {
        assert!(self.process.is_none(), "it is running already");
        let mut creel = Creel::through(&self.program, &self.args).args(more);
        creel.command.envs(self.env.iter().cloned());
        self.process = Some(creel.start());
    }

    #[track_caller]
    pub fn process(&mut self) -> &mut Process {
        self.process.as_mut().expect("it is running")
    }

    /// Sends `signal`, and waits for its end.
    #[track_caller]
    pub fn stop(&mut self, signal: Signal) -> Ran {
        self.process().signal(signal);
        self.ended()
    }

    /// Waits for its end.
    #[track_caller]
    pub fn ended(&mut self) -> Ran {
        self.process.take().expect("it is running").finish()
    }

    /// `kill -9`, which leaves a node's runners alive.
    #[track_caller]
    pub fn kill(&mut self) {
        self.stop(Signal::KILL);
    }

    /// Kills it with its runners, as when its machine fails.
    pub fn power_off(&mut self) {
        self.process = None;
        for runner in self.runners() {
            kill_process(runner, Signal::KILL).ok();
        }
    }

    /// The `HOST:PORT` that a manager serves on.
    #[track_caller]
    pub fn address(&mut self) -> String {
        let ready = self.process().stdout();
        ready.split_once(" at ").unwrap().1.split([',', '\n']).next().unwrap().into()
    }

    /// Where a manager listens, or did when it last ran.
    pub fn last_address(&self) -> String {
        fs::read_to_string(self.dir.join("manager.address")).unwrap().trim().into()
    }

    /// The runner processes that work in its folder.
    pub fn runners(&self) -> Vec<Pid> {
        runners_under(&self.dir)
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        self.power_off();
    }
}

/// The runner processes whose `--dir` is below `folder`.
pub fn runners_under(folder: &Path) -> Vec<Pid> {
    let mark = format!("\0internal\0runner\0--dir\0{}/", folder.display());
    let runner = |entry: fs::DirEntry| {
        let pid = Pid::from_raw(entry.file_name().to_str()?.parse().ok()?)?;
        fs::read_to_string(entry.path().join("cmdline")).ok()?.contains(&mark).then_some(pid)
    };
    fs::read_dir("/proc").unwrap().flatten().filter_map(runner).collect()
}

/// Derefs to its administrator's [`Workstation`].
pub struct Cluster {
    /// The founder is first.
    pub managers: Vec<Daemon>,
    pub nodes: BTreeMap<String, Daemon>,
    admin: Workstation,
    root: TempDir,
}

impl Cluster {
    /// One manager, and nodes `n1`, `n2` and so on with two vcores each.
    #[track_caller]
    pub fn start(nodes: usize) -> Self {
        Self::with_config("", nodes)
    }

    /// In `config`, `{root}` stands for the cluster's temporary folder.
    #[track_caller]
    pub fn with_config(config: &str, nodes: usize) -> Self {
        let mut cluster = Self::unfounded(config);
        cluster.add_manager();
        for number in 1..=nodes {
            cluster.add_node(&format!("n{number}"), &[]);
        }
        cluster
    }

    /// One with no daemon yet.
    pub fn unfounded(config: &str) -> Self {
        let (admin, root) = (Workstation::new(), tempfile::tempdir().unwrap());
        let cluster = Self { managers: Vec::new(), nodes: BTreeMap::new(), admin, root };
        cluster.write_config(config);
        cluster
    }

    /// The temporary folder that holds the daemons' own.
    pub fn root(&self) -> &Path {
        self.root.path()
    }

    /// Replaces the file that the managers read when they start or reload.
    pub fn write_config(&self, config: &str) {
        let config = config.replace("{root}", self.root().to_str().unwrap());
        fs::write(self.root().join("creel.toml"), config).unwrap();
    }

    #[track_caller]
    pub fn add_manager(&mut self) -> &mut Daemon {
        self.enlist(self.new_manager())
    }

    /// The next manager, not yet started.
    pub fn new_manager(&self) -> Daemon {
        let dir = self.root().join(format!("m{}", self.managers.len() + 1));
        let config = self.root().join("creel.toml");
        let args = ["--listen", "127.0.0.1:0", "--config", config.to_str().unwrap()];
        Daemon::new("manager", dir, &args)
    }

    /// Starts a manager, which founds the cluster if it is the first.
    #[track_caller]
    pub fn enlist(&mut self, mut manager: Daemon) -> &mut Daemon {
        if self.managers.is_empty() {
            manager.start(&[]);
            fs::create_dir_all(self.profile().parent().unwrap()).unwrap();
            fs::copy(manager.dir.join("admin.toml"), self.profile()).unwrap();
        } else {
            manager.start(&["--join", &self.invite(&["manager"])]);
        }
        self.managers.push_mut(manager)
    }

    /// `args` are more of `creel node`'s options.
    #[track_caller]
    pub fn add_node(&mut self, name: &str, args: &[&str]) -> &mut Daemon {
        let mut node =
            Daemon::new("node", self.root().join(name), &[&["--name", name], args].concat());
        node.start(&["--join", &self.invite(&["node"])]);
        self.nodes.entry(name.into()).insert_entry(node).into_mut()
    }

    #[track_caller]
    pub fn node(&mut self, name: &str) -> &mut Daemon {
        self.nodes.get_mut(name).expect("there is such a node")
    }

    /// The ticket from `creel admin invite ARGS`.
    #[track_caller]
    pub fn invite(&self, args: &[&str]) -> String {
        self.creel(&["admin", "invite"]).args(args).ok().word()
    }

    /// A new user, logged in. `args` are more of `creel admin invite user`'s options.
    #[track_caller]
    pub fn user(&self, name: &str, args: &[&str]) -> Workstation {
        let machine = Workstation::new();
        machine.creel(&["login", &self.invite(&[&["user", name], args].concat())]).ok();
        machine
    }

    /// An idle daemon has some megabytes of its own, and a tenant must not be able to add many.
    #[track_caller]
    pub fn assert_daemons_are_small(&self) {
        let daemons = self.managers.iter().chain(self.nodes.values());
        for process in daemons.filter_map(|daemon| daemon.process.as_ref()) {
            let memory = mebibytes(process.pid(), "status", "RssAnon:");
            assert!((1.0..100.0).contains(&memory), "a daemon has {memory} MiB");
        }
    }
}

/// A figure in KiB from one of a process's files under `/proc`, in MiB.
pub fn mebibytes(pid: Pid, file: &str, field: &str) -> f64 {
    let text = fs::read_to_string(format!("/proc/{pid}/{file}")).unwrap_or_default();
    let figure = text.lines().find_map(|line| line.strip_prefix(field)?.split_whitespace().next());
    figure.map_or(0.0, |kibibytes| kibibytes.parse::<f64>().unwrap() / 1024.0)
}

impl Deref for Cluster {
    type Target = Workstation;

    fn deref(&self) -> &Workstation {
        &self.admin
    }
}
