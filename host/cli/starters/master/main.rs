//! A master: it starts a task for each number up to its argument, and adds up what they print.
//!
//! ```sh
//! cargo build --release --target wasm32-wasip2
//! built=target/wasm32-wasip2/release
//! creel run --input $built/task.wasm:task.wasm $built/@NAME@.wasm 100
//! ```
//!
//! `cargo test` runs it on a fake cluster, and `cargo doc --open -p creel-sdk` shows the SDK.

use creel_sdk::{Master, Result, Task, mib};

fn main() -> Result<()> {
    let count = std::env::args().nth(1).map_or(Ok(10), |text| text.parse())?;
    add_up(Master::register()?, count)
}

fn add_up(mut master: Master, count: u32) -> Result<()> {
    let tasks = (1..=count).map(|number| Task::new("task.wasm").arg(number).memory(mib(64)));
    let mut sum = 0;
    for output in master.fan_out(tasks) {
        sum += output?.text()?.trim().parse::<u64>()?;
    }
    println!("{sum}");
    master.succeed(format!("added up {count} results"))
}

#[cfg(test)]
mod tests {
    use creel_sdk::fake::{Fake, prints};

    use super::*;

    #[test]
    fn every_task_runs_once() -> Result<()> {
        let fake = Fake::new(|_| Ok(prints("1")));
        fake.input("task.wasm", b"");
        add_up(Master::register_with(fake.clone())?, 20)?;
        assert_eq!(fake.record().runs, 20);
        assert_eq!(fake.record().finish, Some((0, "added up 20 results".into())));
        Ok(())
    }
}
