//! One run of the `creel` binary.

use std::io::Write;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command, Stdio};
use std::{ffi::OsStr, fs, thread};

use rustix::process::{Pid, Signal, kill_process};
use tempfile::NamedTempFile;

use super::{eventually, wait_until};

pub const CREEL: &str = env!("CARGO_BIN_EXE_creel-under-test");

/// A command that has not started yet. Its standard input is empty.
pub struct Creel {
    pub(super) command: Command,
    stdin: Option<Vec<u8>>,
}

impl Creel {
    pub(super) fn new(args: &[impl AsRef<OsStr>]) -> Self {
        Self::through(&[CREEL.into()], args)
    }

    /// `program` is a copy of the binary, or a command that ends with one.
    pub(super) fn through(program: &[String], args: &[impl AsRef<OsStr>]) -> Self {
        let mut command = Command::new(&program[0]);
        command.args(&program[1..]);
        command.args(args).env_remove("CREEL_PROFILE").stdin(Stdio::null()).process_group(0);
        Self { command, stdin: None }
    }

    pub fn args(mut self, args: &[&str]) -> Self {
        self.command.args(args);
        self
    }

    pub fn env(mut self, key: &str, value: impl AsRef<OsStr>) -> Self {
        self.command.env(key, value);
        self
    }

    /// Pipes `bytes` to it.
    pub fn stdin(mut self, bytes: impl Into<Vec<u8>>) -> Self {
        self.command.stdin(Stdio::piped());
        Self { stdin: Some(bytes.into()), ..self }
    }

    pub fn start(self) -> Process {
        self.start_with(|_| ())
    }

    /// Starts it after `adjust` has had the last word, on its streams for instance.
    pub fn start_with(mut self, adjust: impl FnOnce(&mut Command)) -> Process {
        let [stdout, stderr] = [(); 2].map(|()| NamedTempFile::new().unwrap());
        adjust(self.command.stdout(stdout.reopen().unwrap()).stderr(stderr.reopen().unwrap()));
        let mut child = self.command.spawn().unwrap();
        if let Some((bytes, mut pipe)) =
            self.stdin.and_then(|bytes| Some((bytes, child.stdin.take()?)))
        {
            thread::spawn(move || pipe.write_all(&bytes));
        }
        let line = format!("creel {:?}", Vec::from_iter(self.command.get_args()));
        Process { line, child, stdout, stderr }
    }

    /// Runs it to its end.
    #[track_caller]
    pub fn run(self) -> Ran {
        self.start().finish()
    }

    /// Runs it, and insists that it succeeds.
    #[track_caller]
    pub fn ok(self) -> Ran {
        self.run().exits(0)
    }
}

/// Is killed when dropped. If the test is failing, its standard error is shown.
pub struct Process {
    line: String,
    child: Child,
    stdout: NamedTempFile,
    stderr: NamedTempFile,
}

impl Process {
    pub fn pid(&self) -> Pid {
        Pid::from_child(&self.child)
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(self.pid(), signal).unwrap();
    }

    /// What it has printed so far.
    pub fn stdout(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.stdout).unwrap()).into()
    }

    pub fn stderr(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.stderr).unwrap()).into()
    }

    pub fn has_ended(&mut self) -> bool {
        self.child.try_wait().unwrap().is_some()
    }

    /// Waits for `text` on either stream.
    #[track_caller]
    pub fn wait_for(&mut self, text: &str) {
        wait_until(&format!("{text:?} from {}", self.line), || {
            let ended = self.has_ended();
            let found = self.stdout().contains(text) || self.stderr().contains(text);
            assert!(found || !ended, "{} ended without saying {text:?}", self.line);
            found
        });
    }

    /// Waits for its end.
    #[track_caller]
    pub fn finish(mut self) -> Ran {
        let status =
            eventually(&format!("the end of {}", self.line), || self.child.try_wait().unwrap());
        Ran {
            line: self.line.clone(),
            code: status.code().or(status.signal().map(|signal| -signal)).unwrap(),
            stdout: fs::read(&self.stdout).unwrap(),
            stderr: self.stderr(),
        }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.child.kill().ok();
        self.child.wait().ok();
        if thread::panicking() {
            eprintln!("--- {}\n{}", self.line, self.stderr());
        }
    }
}

/// A command that has ended.
pub struct Ran {
    line: String,
    /// The negated signal, if one ended it.
    pub code: i32,
    pub stdout: Vec<u8>,
    pub stderr: String,
}

impl Ran {
    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert_eq!(self.code, code, "the exit code of {}, which said:\n{}", self.line, self.stderr);
        self
    }

    /// Insists on `text` in its standard error.
    #[track_caller]
    pub fn says(self, text: &str) -> Self {
        assert!(self.stderr.contains(text), "{} did not say {text:?}:\n{}", self.line, self.stderr);
        self
    }

    /// Its standard output, as text.
    #[track_caller]
    pub fn out(&self) -> &str {
        str::from_utf8(&self.stdout).unwrap()
    }

    /// The one word that it printed: an id, a ticket or a token.
    #[track_caller]
    pub fn word(&self) -> String {
        let word = self.out().trim_end();
        assert_eq!(word.split_whitespace().count(), 1, "{} printed {word:?}", self.line);
        word.into()
    }

    #[track_caller]
    pub fn json(&self) -> serde_json::Value {
        serde_json::from_slice(&self.stdout).unwrap()
    }
}
