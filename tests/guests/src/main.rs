//! A program for tests, built for both previews: `guest COMMAND ARGS [then COMMAND ARGS]...`
//!
//! The first command that fails ends it with exit code 1 and the error on standard error.
//! `try COMMAND ARGS` prints `ok` or the kind of error, and goes on.

mod files;
mod join;
mod misbehaving;
mod system;

use std::hash::{BuildHasher, RandomState};
use std::io::{self, Read, Write};
use std::{env, hint::black_box, net::TcpListener, net::TcpStream, thread, time::Duration};

fn main() {
    let args: Vec<String> = env::args().skip(1).collect();
    let args: Vec<&str> = args.iter().map(String::as_str).collect();
    for command in args.split(|word| *word == "then") {
        if let Err(error) = run(command).and_then(|()| io::stdout().flush()) {
            writeln!(io::stderr(), "guest: {}: {error}", command.join(" ")).ok();
            system::exit(1);
        }
    }
}

fn run(command: &[&str]) -> io::Result<()> {
    match *command {
        [] | ["true", ..] => {}
        ["try", ref command @ ..] => match run(command) {
            Ok(()) => println!("ok"),
            Err(error) => println!("{:?}", error.kind()),
        },
        ["echo", ref words @ ..] => println!("{}", words.join(" ")),
        ["warn", ref words @ ..] => eprintln!("{}", words.join(" ")),
        ["args", ..] => env::args().for_each(|arg| println!("{arg}")),
        ["env"] => env::vars().for_each(|(name, value)| println!("{name}={value}")),
        ["cat"] => drop(io::copy(&mut io::stdin(), &mut io::stdout())?),
        ["salt"] => {
            let salt = RandomState::new();
            for line in io::stdin().lines() {
                line.map(|line| println!("{}\t{line}", salt.hash_one(&line)))?;
            }
        }
        ["swap"] => {
            for line in io::stdin().lines() {
                println!("{}", Vec::from_iter(line?.rsplit('\t')).join("\t"));
            }
        }
        ["tag"] => join::tag()?,
        ["join", left] => join::join(left)?,
        ["print", bytes] => fill(&mut io::stdout(), number(bytes))?,
        ["exit", code] => system::exit(number(code)),
        ["trap"] => trap(),
        ["sleep", seconds] => thread::sleep(Duration::from_secs_f64(number(seconds))),
        ["sleep"] => thread::sleep(Duration::from_secs(1 << 24)),
        ["spin", rounds] => spin(number(rounds)),
        ["spin"] => spin(u64::MAX),
        ["allocate", mebibytes] => drop(black_box(vec![1_u8; number::<usize>(mebibytes) << 20])),
        ["reserve", mebibytes] => {
            black_box(&mut Vec::<u8>::new()).try_reserve(number::<usize>(mebibytes) << 20)?;
        }
        ["fetch", address] => {
            io::copy(&mut TcpStream::connect(address)?, &mut io::stdout())?;
        }
        ["listen", address] => drop(TcpListener::bind(address)?),
        _ => return files::run(command),
    }
    Ok(())
}

fn number<T: std::str::FromStr>(text: &str) -> T {
    text.parse().unwrap_or_else(|_| panic!("{text:?} is not a number"))
}

/// Writes this many `x`s.
fn fill(sink: &mut impl Write, bytes: u64) -> io::Result<()> {
    io::copy(&mut io::repeat(b'x').take(bytes), sink).map(drop)
}

fn spin(rounds: u64) {
    for round in 0..rounds {
        black_box(round);
    }
}

#[inline(never)]
fn trap() {
    panic!("the guest was asked to trap");
}
