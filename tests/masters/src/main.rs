//! Masters for the end-to-end tests. The first argument picks one.
//!
//! Their tasks are this program too, so it must be an input named `task.wasm`.

mod misbehaving;
mod well_behaved;

use std::io::{self, Write};

use creel_sdk::{Master, Result, Task};

fn main() -> Result<()> {
    let args: Vec<String> = std::env::args().skip(1).collect();
    let args: Vec<&str> = args.iter().map(String::as_str).collect();
    match args[..] {
        ["task", "print", text] => Ok(writeln!(io::stdout(), "{text}")?),
        ["task", "copy"] => Ok(io::copy(&mut io::stdin(), &mut io::stdout()).map(drop)?),
        ["task", "register"] => Master::register().map(drop),
        ["task", "sleep"] => misbehaving::sleep(),
        [name, ref args @ ..] => run(Master::register()?, name, args),
        [] => panic!("name a master"),
    }
}

fn run(master: Master, name: &str, args: &[&str]) -> Result<()> {
    match (name, args) {
        ("describe", []) => well_behaved::describe(master),
        ("serve", []) => well_behaved::serve(master),
        ("sum", [tasks, options @ ..]) => well_behaved::sum(master, tasks.parse()?, options),
        ("pipe", [bytes]) => well_behaved::pipe(master, bytes.parse()?),
        ("relay", []) => well_behaved::relay(master),
        ("switch", []) => well_behaved::switch(master),
        ("reorder", []) => well_behaved::reorder(master),
        ("linger", []) => well_behaved::linger(master),
        ("nap", []) => well_behaved::nap(master),
        ("keep", []) => well_behaved::keep(master),
        ("listen", []) => well_behaved::listen(master),

        ("quit", []) => Ok(()),
        ("sleep", []) => misbehaving::sleep(),
        ("spin", []) => misbehaving::spin(),
        ("hoard", []) => misbehaving::hoard(master),
        ("flood", [what]) => misbehaving::flood(master, what),
        ("shout", []) => misbehaving::shout(master),
        ("shrink", []) => misbehaving::shrink(master),
        ("steal", [hash, size]) => misbehaving::steal(master, hash, size.parse()?),
        ("delegate", []) => misbehaving::delegate(master),
        _ => panic!("there is no master `{name} {args:?}`"),
    }
}

fn task(name: &str) -> Task {
    Task::new("task.wasm").arg("task").arg(name)
}
