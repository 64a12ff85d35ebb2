// A master that counts the words in its arguments, with a task for each file.
//
//     creel run --input count-words.wasm --input books fan-out.wasm books/*.txt

use creel_sdk::{Master, Result, Task, mib};

fn main() -> Result<()> {
    let mut master = Master::register()?;
    let tasks = std::env::args().skip(1).map(|file| {
        Task::new("count-words.wasm").input(&file).arg(&file).memory(mib(64)).attempts(3)
    });
    let mut words = 0;
    for output in master.fan_out(tasks) {
        words += output?.text()?.trim().parse::<u64>()?;
    }
    println!("{words}");
    master.succeed(format!("counted {words} words"))
}
