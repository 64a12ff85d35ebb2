//! Replays `console` blocks in one bash, in a folder that holds each example as `NAME.wasm`.
//!
//! - In what a command is shown to print, `...` stands for any text, or alone on a line for any
//!   lines. Creel's own remarks need not be shown, since a slow machine gets more of them.
//! - A command must exit 0, unless the next one is `echo $?`.
//! - One that ends in `&` is a daemon. The next waits for its `ready` line, and its log is ignored.

use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::{env, fs, io::Write, path::Path};

use rustix::process::{Pid, Signal, kill_process, kill_process_group};

use super::page::root;
use crate::harness::{HELLO, Workstation, eventually, files_under, runners_under};

pub struct Shell {
    pub machine: Workstation,
    bash: Child,
    /// How many commands it has run.
    count: usize,
}

struct Step<'a> {
    command: String,
    shown: Vec<&'a str>,
}

impl Shell {
    pub fn start() -> Self {
        let machine = Workstation::new();
        let programs = Path::new(HELLO).ancestors().nth(2).unwrap();
        for program in files_under(programs) {
            let name = program.file_name().unwrap();
            if root().join("examples/src/bin").join(name).with_extension("rs").exists() {
                fs::copy(&program, machine.path("").join(name)).unwrap();
            }
        }
        let bin = Path::new(env!("CARGO_TARGET_TMPDIR")).join("bin");
        fs::create_dir_all(&bin).unwrap();
        // An earlier test has usually made the link.
        std::os::unix::fs::symlink(crate::harness::CREEL, bin.join("creel")).ok();
        let mut bash = Command::new("bash");
        bash.env_clear().env("HOME", machine.path("").parent().unwrap());
        bash.env("PATH", format!("{}:{}", bin.display(), env::var("PATH").unwrap()));
        bash.current_dir(machine.path("")).stdin(Stdio::piped()).process_group(0);
        Self { bash: bash.spawn().unwrap(), machine, count: 0 }
    }

    /// Stops at the first command that does not do what `block` shows.
    pub fn replay(&mut self, block: &str) -> Result<(), String> {
        let steps = steps(block);
        for (index, Step { command, shown }) in steps.iter().enumerate() {
            let (code, printed) = self.run(command);
            if code != 0 && steps.get(index + 1).is_none_or(|next| next.command != "echo $?") {
                return Err(format!("$ {command}\nexited {code}, and printed:\n{printed}"));
            }
            if !shows(shown, &Vec::from_iter(printed.lines())) {
                return Err(format!(
                    "$ {command}\n{}\nbut it printed:\n{printed}",
                    shown.join("\n")
                ));
            }
        }
        Ok(())
    }

    /// Its exit code, and what it printed.
    fn run(&mut self, command: &str) -> (u8, String) {
        self.count += 1;
        let [out, log, code] = ["out", "log", "code"].map(|end| format!("{}.{end}", self.count));
        let script = match command.strip_suffix('&') {
            Some(daemon) => format!(
                "{daemon} >~/{out} 2>~/{log} &
                until grep -qs ready ~/{out} || ! kill -0 $!; do sleep 0.05; done
                kill -0 $! || {{ cat ~/{log} >>~/{out}; false; }}"
            ),
            None => format!("(exit $last); {{ {command}\n}} </dev/null >~/{out} 2>&1"),
        };
        let typed = self.bash.stdin.as_mut().unwrap();
        writeln!(typed, "{script}\nlast=$?; echo $last >~/{code}").unwrap();
        let read = |name: &str| fs::read_to_string(self.machine.path("..").join(name));
        let code = eventually(&format!("the end of `{command}`"), || {
            assert!(self.bash.try_wait().unwrap().is_none(), "`{command}` ended the shell");
            read(&code).ok()?.strip_suffix('\n')?.parse().ok()
        });
        (code, read(&out).unwrap())
    }
}

impl Drop for Shell {
    fn drop(&mut self) {
        kill_process_group(Pid::from_child(&self.bash), Signal::KILL).ok();
        self.bash.wait().ok();
        for runner in runners_under(self.machine.path("").parent().unwrap()) {
            kill_process(runner, Signal::KILL).ok();
        }
    }
}

fn steps(block: &str) -> Vec<Step<'_>> {
    let mut steps = Vec::<Step>::new();
    for line in block.lines() {
        match (steps.last_mut(), line.strip_prefix("$ ")) {
            (Some(step), _) if step.command.ends_with('\\') => step.command += &format!("\n{line}"),
            (_, Some(command)) => steps.push(Step { command: command.into(), shown: Vec::new() }),
            (Some(step), None) => step.shown.push(line),
            (None, None) => panic!("a console block starts with `$ `, not {line:?}"),
        }
    }
    steps
}

fn shows(shown: &[&str], printed: &[&str]) -> bool {
    let is_remark = |line: &str| line.starts_with("creel: ") || line.starts_with("help: ");
    match (shown, printed) {
        ([], []) => true,
        (["...", rest @ ..], _) => (0..=printed.len()).any(|skip| shows(rest, &printed[skip..])),
        ([first, rest @ ..], [line, more @ ..]) if fits(first, line) && shows(rest, more) => true,
        (_, [line, more @ ..]) => is_remark(line) && shows(shown, more),
        (_, []) => false,
    }
}

/// White space counts only as a gap, since tables are padded to fit their contents.
fn fits(pattern: &str, line: &str) -> bool {
    let squeeze = |text: &str| Vec::from_iter(text.split_whitespace()).join(" ");
    let (pattern, line) = (squeeze(pattern), squeeze(line));
    let Some((start, rest)) = pattern.split_once("...") else { return pattern == line };
    line.strip_prefix(start).is_some_and(|tail| {
        (0..=tail.len()).filter_map(|skip| tail.get(skip..)).any(|tail| fits(rest, tail))
    })
}

#[test]
fn a_walk_through_that_is_not_true_fails() {
    let mut shell = Shell::start();
    shell
        .replay("$ x=3\n$ seq $x; echo a b \\\n c\n1\n...\na ... c\n$ false\n$ echo $?\n1")
        .unwrap();
    for untrue in ["$ echo a\nb", "$ echo a", "$ true\na", "$ echo ab\na...c", "$ false"] {
        assert!(shell.replay(untrue).is_err(), "{untrue}");
    }
}
