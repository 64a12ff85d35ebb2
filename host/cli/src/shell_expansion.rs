//! Notices a pattern that the shell expanded, as in `--each-file *.txt p.wasm`, which makes the
//! second of its files the program.

use std::{fs::File, io::Read, path::Path};

use creel_client::OptionValues;
use creel_model::{Result, refuse};

/// Refuses a command line that looks expanded. `command` is the program and its arguments.
pub fn check(options: &OptionValues, command: &[String]) -> Result<()> {
    let [program, rest @ ..] = command else { return Ok(()) };
    let each_file = options.get("each-file").iter().map(|value| ("each-file", value));
    let given = each_file.chain(options.get("input").last().map(|value| ("input", value)));
    for (option, value) in given.filter(|(_, value)| are_neighbours(value, program)) {
        // A pattern may match programs, and then only the order of the names gives it away.
        let is_another_item = option == "each-file"
            && Path::new(value).extension() == Path::new(program).extension()
            && value < program;
        if (is_another_item || !is_runnable(program))
            && rest.iter().any(|word| word != value && word != program && is_runnable(word))
        {
            let help = match option {
                "input" => "give each file its own `--input`, or name their folder",
                _ => "quote the pattern, as in `--each-file '*.txt'`",
            };
            refuse!(
                Invalid,
                "`--{option}` takes one word, but {program} follows {value}, as if the shell had \
                 expanded a pattern\nhelp: {help}"
            );
        }
    }
    Ok(())
}

fn are_neighbours(one: &str, other: &str) -> bool {
    let (one, other) = (Path::new(one), Path::new(other));
    let is_alike = one.parent() == other.parent() || one.extension() == other.extension();
    is_alike && one.exists() && other.exists()
}

/// Whether `word` names a job file or a WebAssembly program. A pipe is not read to find out.
fn is_runnable(word: &str) -> bool {
    let (path, mut head) = (Path::new(word), [0; 4]);
    let mut is_wasm = || {
        File::open(path).and_then(|mut file| file.read_exact(&mut head)).is_ok()
            && head == *b"\0asm"
    };
    !path.is_dir() && path.exists() && (!path.is_file() || is_job_file(word) || is_wasm())
}

pub fn is_job_file(word: &str) -> bool {
    word.to_lowercase().ends_with(".toml")
}
