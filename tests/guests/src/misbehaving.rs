//! Commands that try to take more than a task is given.

use std::fs::{self, File};
use std::io::{self, Read, Seek, Write};
use std::{hint::black_box, net::TcpStream};

use crate::{fill, number, system};

pub fn run(command: &[&str]) -> io::Result<()> {
    match *command {
        ["hoard-memory"] => loop {
            black_box(Vec::leak(vec![1_u8; 1 << 20]));
        },
        ["hoard-files", path] => hoard(|_| File::open(path)),
        ["hoard-sockets", address] => hoard(|_| TcpStream::connect(address)),
        ["hoard-names"] => hoard(|number| fs::create_dir(format!("name-{number}"))),
        ["hoard-removed", bytes] => hoard(|_| {
            let mut file = File::create("removed")?;
            fs::remove_file("removed")?;
            fill(&mut file, number(bytes)).map(|()| file)
        }),
        ["print-regardless", bytes] => {
            fill(&mut io::stdout(), number(bytes)).and_then(|()| io::stdout().flush()).ok();
            system::exit(0)
        }
        ["nest", depth] => nest(number(depth)),
        ["recurse"] => {
            black_box(recurse(0));
            Ok(())
        }
        ["loop-on", call] => loop_on(call),
        _ => Err(io::Error::other("there is no such command")),
    }
}

/// Takes and keeps things until it is refused, and prints how many it got.
fn hoard<T>(take: impl Fn(usize) -> io::Result<T>) -> io::Result<()> {
    let mut held = Vec::new();
    loop {
        held.push(take(held.len()).inspect_err(|_| println!("{}", held.len()))?);
    }
}

/// Makes folders within folders, deeper than any path can name.
fn nest(depth: usize) -> io::Result<()> {
    fs::create_dir("nest")?;
    (1..depth).try_for_each(|_| {
        fs::create_dir("outer")?;
        fs::rename("nest", "outer/nest")?;
        fs::rename("outer", "nest")
    })
}

/// Recurses without touching linear memory, so that it uses up the host's stack.
#[inline(never)]
fn recurse(depth: u32) -> u32 {
    if depth == u32::MAX { 0 } else { recurse(depth + 1).rotate_left(depth) ^ depth }
}

/// Makes a call that costs the host much and the guest almost no fuel, for ever.
fn loop_on(call: &str) -> io::Result<()> {
    let mut buffer = vec![0; 8 << 20];
    let mut file = File::options().read(true).write(true).create_new(true).open("scratch")?;
    file.write_all(&buffer)?;
    loop {
        file.rewind()?;
        match call {
            "read" => file.read_exact(&mut buffer)?,
            "write" => file.write_all(&buffer)?,
            "random" => system::random(&mut buffer),
            _ => fs::metadata("scratch").map(drop)?,
        }
    }
}
